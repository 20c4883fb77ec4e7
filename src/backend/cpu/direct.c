/* Convolution as a matrix product whose rows are read from the image where they lie. */
#include "backend/cpu/conv.h"

/* Below this share of inputs that are not zero, passing over the zeros is faster. */
#define SPARSE_DENSITY 0.6
#define MOST_PIXELS 384
#define MOST_TABLE_ENTRIES 8192

/* For each tap and each pixel of the part, the input pixel that it reads. */
static void fill_table(const kiln_cpu_conv *conv, const kiln_cpu_part *part, const float **table) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    int64_t count = part->end - part->first, pitch = part->in.pitch;
    for (int64_t done = 0, run; done < count; done += run) {
        int64_t pixel = part->first + done, x = pixel % stage->out.width;
        kiln_cpu_rows rows = kiln_cpu_rows_under(stage, part, pixel / stage->out.width);
        run = kiln_min(count - done, stage->out.width - x);
        const float **entries = table + done;
        for (int y = -rows.taps.first; y < w->size[0] - rows.taps.first; y++) {
            uint64_t width = y >= 0 && y < rows.taps.count ? stage->in.width : 0;
            for (int64_t tap = 0; tap < w->size[1]; tap++, entries += count) {
                int64_t column = x * w->stride[1] - w->pad_before[1] + tap * w->dilation[1];
                for (int64_t i = 0; i < run; i++, column += w->stride[1])
                    entries[i] = (uint64_t)column < width
                                     ? rows.data + y * rows.stride + column * pitch
                                     : conv->zeros;
            }
        }
    }
}

/* The panels that a sparse product takes together, or 0 if the layer does not suit one. */
static int sparse_panels(const kiln_cpu_conv *conv) {
    int vectors = conv->stage.kernels->panel_vectors;
    bool suits = conv->groups == 1 && conv->depth >= KILN_CPU_WORD_BITS / 2 &&
                 conv->group_vectors >= KILN_CPU_SPARSE_VECTORS &&
                 conv->group_vectors == conv->group_panels * vectors;
    return suits ? KILN_CPU_SPARSE_VECTORS / vectors : 0;
}

/* The scratch holds the sums of a sparse product, its marks, and the table. */
static int64_t marks_offset(const kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    return sparse_panels(conv) * stage->kernels->panel_vectors * stage->kernels->lanes *
           (int64_t)stage->most_units;
}

static int64_t table_offset(const kiln_cpu_conv *conv) {
    int64_t words =
        sparse_panels(conv) ? conv->taps * kiln_ceil_div(conv->depth, KILN_CPU_WORD_BITS) : 0;
    return marks_offset(conv) + words * conv->stage.most_units * sizeof(uint64_t) / sizeof(float);
}

/* Looks at a few rows of the middle tap before it marks them all. */
static bool has_many_zeros(const kiln_cpu_kernels *kernels, kiln_cpu_gemm gemm, uint64_t *marks) {
    kiln_cpu_gemm sample = gemm;
    sample.rows = kiln_min(gemm.rows, 4);
    sample.taps = 1;
    if (gemm.table)
        sample.table += (int64_t)(gemm.taps / 2) * gemm.rows;
    double most = SPARSE_DENSITY * gemm.depth;
    return kernels->mark_nonzero(&sample, marks) < 1.2 * most * sample.rows &&
           kernels->mark_nonzero(&gemm, marks) < most * gemm.rows * gemm.taps;
}

/* Returns the first panel that is still to do. */
static int multiply_sparse(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                           kiln_cpu_gemm gemm) {
    const kiln_cpu_kernels *kernels = conv->stage.kernels;
    uint64_t *marks = (uint64_t *)(part->scratch + marks_offset(conv));
    int together = sparse_panels(conv), p = part->first_panel;
    int columns = KILN_CPU_SPARSE_VECTORS * kernels->lanes;
    if (!together || p + together > part->end_panel || !has_many_zeros(kernels, gemm, marks))
        return p;
    for (; p + together <= part->end_panel; p += together) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
        if (panel.channel + columns > conv->stage.out.channels)
            break;
        gemm.b = panel.weights;
        gemm.prefetch = panel.weights + conv->column_floats * columns;
        gemm.target = kiln_cpu_target_at(conv, part, &panel, part->first, 1);
        kernels->sparse_gemm(&gemm, marks, part->scratch);
    }
    return p;
}

/* After the last panel of few weights, the next part's inputs are what is wanted soonest. */
static bool prefetches_inputs(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel,
                              const kiln_cpu_gemm *gemm) {
    const kiln_cpu_stage *stage = &conv->stage;
    return !gemm->table && gemm->row_stride <= 2LL * conv->depth &&
           panel->channel + panel->columns == stage->out.channels &&
           stage->weight_floats < kiln_cpu_floats(stage, stage->in) / 4;
}

/* Takes the weights a block at a time: several taps, or a part of one. `all` gives the rows. */
static void multiply_panel(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                           const kiln_cpu_panel *panel, const kiln_cpu_gemm *all) {
    kiln_cpu_gemm gemm = {.rows = all->rows,
                          .columns = panel->columns,
                          .row_stride = all->row_stride,
                          .zeros = conv->zeros,
                          .target = kiln_cpu_target_at(conv, part, panel, part->first, 1)};
    bool wants_inputs = prefetches_inputs(conv, panel, all);
    for (int64_t done = 0, count; done < conv->column_floats; done += count) {
        int tap = done / conv->depth, k = done % conv->depth;
        gemm.taps = kiln_min(conv->block_taps, conv->taps - tap);
        gemm.depth = kiln_min(conv->block_depth, conv->depth - k);
        count = (int64_t)gemm.taps * gemm.depth;
        gemm.table_offset = (int64_t)panel->group * conv->depth + k;
        gemm.table = all->table ? all->table + (int64_t)tap * gemm.rows : NULL;
        gemm.a = all->table ? NULL : all->a + gemm.table_offset;
        gemm.b = panel->weights + done * panel->width;
        gemm.prefetch_count = wants_inputs ? gemm.rows * gemm.row_stride : count * panel->width;
        if (!conv->is_light)
            gemm.prefetch = (wants_inputs ? all->a : gemm.b) + gemm.prefetch_count;
        gemm.accumulates = done > 0;
        gemm.target.epilogue = done + count < conv->column_floats ? NULL : &conv->epilogue;
        conv->stage.kernels->gemm(&gemm);
        gemm.target.bias = NULL;
    }
}

static void compute_direct(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    kiln_cpu_gemm gemm = {
        .rows = part->end - part->first, .taps = conv->taps, .depth = conv->depth};
    if (kiln_cpu_is_pointwise(stage->node)) {
        gemm.a = kiln_cpu_pixel(&part->in, part->first);
        gemm.row_stride = part->in.pitch;
    } else {
        const float **table = (const float **)(part->scratch + table_offset(conv));
        if (!part->has_same_units)
            fill_table(conv, part, table);
        gemm.table = table;
    }
    for (int p = multiply_sparse(conv, part, gemm); p < part->end_panel; p++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
        multiply_panel(conv, part, &panel, &gemm);
    }
}

void kiln_cpu_use_direct(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    const kiln_cpu_kernels *kernels = stage->kernels;
    int64_t cache = program->machine.l2_floats;
    stage->name = kiln_cpu_is_pointwise(stage->node) ? "pointwise" : "direct";
    stage->compute = compute_direct;
    stage->band_units = stage->out.width;

    /* A quarter of the cache each: the inputs, the weights in use, and the weights to come. */
    int64_t tap_floats = (int64_t)conv->depth * kernels->panel_vectors * kernels->lanes;
    int64_t blocks = kiln_ceil_div(conv->taps, kiln_max(1, cache / 4 / tap_floats));
    conv->block_taps = kiln_ceil_div(conv->taps, blocks);
    conv->block_depth = kiln_ceil_div(conv->depth, kiln_ceil_div(tap_floats, cache / 4));
    int64_t pixels = kiln_max(cache / 4 / stage->in.channels, 16 * kernels->strip_rows);
    pixels = kiln_min(kiln_min(pixels, MOST_PIXELS), kiln_max(MOST_TABLE_ENTRIES / conv->taps, 1));
    stage->unit_multiple = kernels->strip_rows;
    stage->most_units = kiln_round_up(pixels, stage->unit_multiple);
    bool has_few_weights = (int64_t)conv->taps * conv->depth * stage->out.channels < cache / 2;
    stage->least_units =
        kiln_min((has_few_weights ? 3 : 6) * kernels->strip_rows, stage->most_units);
    kiln_cpu_cut_tap_panels(program, conv);
    conv->is_light = stage->weight_floats < cache / 8;
    stage->panel_multiple = kiln_max(1, sparse_panels(conv));
    stage->scratch_floats = table_offset(conv) + (int64_t)stage->most_units * conv->taps *
                                                     sizeof(float *) / sizeof(float);
}
