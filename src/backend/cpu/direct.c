/* Convolution as a matrix product whose rows are read from the image where they lie. */
#include "backend/cpu/conv.h"

#include <string.h>

/* Below this share of inputs that are not zero, passing over the zeros is faster. */
#define SPARSE_DENSITY 0.6
#define STEM_CHANNELS 4
#define MOST_PIXELS 384
#define MOST_TABLE_ENTRIES 8192

static bool is_pointwise(const kiln_cpu_stage *stage) {
    const kiln_window *w = &stage->window;
    return w->size[0] == 1 && w->size[1] == 1 && w->stride[0] == 1 && w->stride[1] == 1 &&
           w->pad_before[0] == 0 && w->pad_before[1] == 0 && w->pad_after[0] == 0 &&
           w->pad_after[1] == 0;
}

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
    bool suits = conv->taps == 1 && conv->groups == 1 && conv->depth >= KILN_CPU_WORD_BITS / 2 &&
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
    int64_t words = sparse_panels(conv) ? kiln_ceil_div(conv->depth, KILN_CPU_WORD_BITS) : 0;
    return marks_offset(conv) + words * conv->stage.most_units * sizeof(uint64_t) / sizeof(float);
}

/* Looks at a few rows before it marks them all. */
static bool has_many_zeros(const kiln_cpu_kernels *kernels, kiln_cpu_gemm gemm, uint64_t *marks) {
    kiln_cpu_gemm sample = gemm;
    sample.rows = kiln_min(gemm.rows, 4);
    double most = SPARSE_DENSITY * gemm.depth;
    return kernels->mark_nonzero(&sample, marks) < 1.2 * most * sample.rows &&
           kernels->mark_nonzero(&gemm, marks) < most * gemm.rows;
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
        gemm.prefetch = panel.weights + (int64_t)conv->depth * columns;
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
    kiln_cpu_gemm gemm = {.rows = part->end - part->first, .depth = conv->depth};
    if (is_pointwise(stage)) {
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

static void cut_tap_panels(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    kiln_cpu_cut_panels(program, conv, stage->kernels->panel_vectors,
                        (int64_t)conv->taps * conv->depth);
    double pixels = (double)stage->batch * stage->out.height * stage->out.width;
    stage->cycles = pixels * conv->groups * conv->group_vectors * (conv->column_floats + 4) / 2;
}

void kiln_cpu_use_direct(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    const kiln_cpu_kernels *kernels = stage->kernels;
    int64_t cache = program->machine.l2_floats;
    stage->name = is_pointwise(stage) ? "pointwise" : "direct";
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
    cut_tap_panels(program, conv);
    conv->is_light = stage->weight_floats < cache / 8;
    stage->panel_multiple = kiln_max(1, sparse_panels(conv));
    stage->scratch_floats = table_offset(conv) + (int64_t)stage->most_units * conv->taps *
                                                     sizeof(float *) / sizeof(float);
}

/* A first layer has too few channels to loop over, and its input is seldom channels-last. So its
 * rows are copied, padded, into the scratch, where a whole row of a window is one run of floats. */
bool kiln_cpu_is_stem(const kiln_node *node) {
    const kiln_window *w = &node->attrs.conv.window;
    bool is_compact = true;
    for (int axis = 0; axis < 2; axis++)
        is_compact &= w->dilation[axis] == 1 && w->pad_before[axis] >= 0 &&
                      w->pad_before[axis] < w->size[axis] && w->pad_after[axis] < w->size[axis];
    int64_t channels = node->inputs[KILN_CONV_X]->shape.dims[1];
    bool is_depthwise = channels == 1 && node->outputs[0]->shape.dims[1] == 1;
    return node->op == KILN_OP_CONV && node->attrs.conv.groups == 1 && is_compact &&
           !is_depthwise && channels <= STEM_CHANNELS && w->size[1] > 1;
}

static int64_t staged_width(const kiln_cpu_stage *stage) {
    return (stage->out.width - 1LL) * stage->window.stride[1] + stage->window.size[1];
}

static void stage_row(const kiln_cpu_stage *stage, const kiln_cpu_part *part, int64_t image,
                      int64_t y, float *out) {
    const int64_t *strides = stage->in_view->strides;
    int64_t channels = stage->in.channels, width = staged_width(stage);
    int64_t left = stage->window.pad_before[1], count = kiln_min(stage->in.width, width - left);
    if (y < 0 || y >= stage->in.height) {
        memset(out, 0, width * channels * sizeof(float));
        return;
    }
    memset(out, 0, left * channels * sizeof(float));
    stage->kernels->copy(&(kiln_cpu_copy){.rows = count,
                                          .columns = channels,
                                          .out = out + left * channels,
                                          .in = part->in.data + image * strides[0] + y * strides[2],
                                          .out_strides = {channels, 1},
                                          .in_strides = {strides[3], strides[1]}});
    memset(out + (left + count) * channels, 0, (width - left - count) * channels * sizeof(float));
}

static void compute_stem(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    const kiln_window *w = &stage->window;
    kiln_cpu_gemm gemm = {.rows = stage->out.width,
                          .taps = w->size[0],
                          .depth = w->size[1] * conv->depth,
                          .row_stride = (int64_t)w->stride[1] * conv->depth,
                          .tap_stride = staged_width(stage) * conv->depth};
    int64_t staged = 0; /* rows; a window's rows are the last of them */
    for (int64_t unit = part->first; unit < part->end; unit++) {
        int64_t y = unit % stage->out.height, top = y * w->stride[0] - w->pad_before[0];
        int fresh = y == 0 || staged == 0 ? w->size[0] : kiln_min(w->stride[0], w->size[0]);
        for (int i = w->size[0] - fresh; i < w->size[0]; i++)
            stage_row(stage, part, unit / stage->out.height, top + i,
                      part->scratch + staged++ * gemm.tap_stride);
        gemm.a = part->scratch + (staged - w->size[0]) * gemm.tap_stride;
        for (int p = part->first_panel; p < part->end_panel; p++) {
            kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
            gemm.columns = panel.columns;
            gemm.b = panel.weights;
            gemm.target = kiln_cpu_target_at(conv, part, &panel, unit * stage->out.width, 1);
            stage->kernels->gemm(&gemm);
        }
    }
}

void kiln_cpu_use_stem(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    int64_t window_floats = staged_width(stage) * conv->depth * stage->window.size[0];
    stage->name = "stem";
    stage->compute = compute_stem;
    stage->must_lead = true;
    stage->most_units = kiln_max(1, kiln_min(program->machine.l2_floats / 2 / window_floats, 32));
    stage->least_units = kiln_min(2, stage->most_units);
    stage->scratch_floats = stage->most_units * window_floats;
    cut_tap_panels(program, conv);
}
