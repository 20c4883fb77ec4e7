/* The stages without weights: pools, local response normalisation, resizing and sampling. */
#include "backend/cpu/stage.h"
#include "graph/element.h"
#include "graph/ops.h"

#define LRN_PIXELS 16
#define SAMPLED_PIXELS 256

static double output_vectors(const kiln_cpu_stage *stage) {
    return (double)stage->batch * stage->out.height * stage->out.width *
           kiln_ceil_div(stage->out.channels, stage->kernels->lanes);
}

/* A large window is cheaper as a pass down the columns, into the scratch, and one along the row. */
static bool is_separable(const kiln_cpu_stage *stage) {
    const kiln_window *w = &stage->window;
    return (int64_t)w->size[0] * w->size[1] > (w->size[0] + 4LL) * w->stride[1] + w->size[1];
}

static void pool_columns(const kiln_cpu_stage *stage, kiln_cpu_pool_row *row, float *scratch) {
    kiln_cpu_pool_row first = *row;
    first.out = scratch;
    first.out_pitch = row->channels;
    first.out_width = first.counted_end = row->in_width;
    first.size = first.stride = first.dilation = 1;
    first.pad = first.counted_first = 0;
    stage->kernels->pool_row(&first);
    row->in = scratch;
    row->in_pitch = row->channels;
    row->rows = row->counted_rows = 1;
}

static void compute_pool(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_window *w = &stage->window;
    int counts_pads = stage->node->attrs.pool.kind == KILN_POOL_MEAN_PADDED;
    int64_t padded_height = (int64_t)stage->in.height + w->pad_before[0] + w->pad_after[0];
    int lanes = stage->kernels->lanes, channels = stage->out.channels;
    int first = kiln_cpu_cut_at(lanes, channels, stage->panels, part->first_panel);
    int end = kiln_cpu_cut_at(lanes, channels, stage->panels, part->end_panel);
    for (int64_t unit = part->first; unit < part->end; unit++) {
        kiln_cpu_rows rows = kiln_cpu_rows_under(stage, part, unit);
        kiln_cpu_taps counted =
            counts_pads ? kiln_cpu_taps_inside(rows.start + w->pad_before[0], w->size[0],
                                               w->dilation[0], padded_height)
                        : rows.taps;
        kiln_cpu_pool_row row = {.in = rows.data ? rows.data + first : NULL,
                                 .out = kiln_cpu_pixel(&part->out, unit * stage->out.width) + first,
                                 .row_stride = rows.stride,
                                 .in_pitch = part->in.pitch,
                                 .out_pitch = part->out.pitch,
                                 .rows = rows.taps.count,
                                 .in_width = stage->in.width,
                                 .out_width = stage->out.width,
                                 .channels = end - first,
                                 .size = w->size[1],
                                 .stride = w->stride[1],
                                 .dilation = w->dilation[1],
                                 .pad = w->pad_before[1],
                                 .is_max = stage->node->attrs.pool.kind == KILN_POOL_MAX,
                                 .counted_rows = counted.count,
                                 .counted_first = -counts_pads * w->pad_before[1],
                                 .counted_end = stage->in.width + counts_pads * w->pad_after[1]};
        if (is_separable(stage))
            pool_columns(stage, &row, part->scratch);
        stage->kernels->pool_row(&row);
    }
}

kiln_status kiln_cpu_make_pool(kiln_cpu_program *program, const kiln_node *node,
                               kiln_cpu_stage **out_stage) {
    kiln_cpu_stage *stage = *out_stage = kiln_cpu_new_stage(program, node, sizeof *stage);
    if (!stage)
        return kiln_no_memory();
    stage->name = "pool";
    stage->compute = compute_pool;
    stage->panels = kiln_min(program->threads / kiln_cpu_unit_shares(program, stage),
                             kiln_ceil_div(stage->out.channels, stage->kernels->lanes));
    stage->window = node->attrs.pool.window;
    stage->scratch_floats = is_separable(stage) ? (int64_t)stage->in.width * stage->in.channels : 0;
    stage->cycles = output_vectors(stage) * stage->window.size[0] * (stage->window.size[1] + 2);
    return NULL;
}

static void compute_lrn(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    kiln_cpu_block block = kiln_cpu_pixel_block(stage, part);
    kiln_lrn_attrs lrn = stage->node->attrs.lrn;
    lrn.before = kiln_min(lrn.before, block.columns);
    lrn.after = kiln_min(lrn.after, block.columns);
    stage->kernels->lrn(&lrn, &block, part->scratch);
}

kiln_status kiln_cpu_make_lrn(kiln_cpu_program *program, const kiln_node *node,
                              kiln_cpu_stage **out_stage) {
    kiln_cpu_stage *stage = *out_stage = kiln_cpu_new_stage(program, node, sizeof *stage);
    if (!stage)
        return kiln_no_memory();
    stage->name = "lrn";
    stage->compute = compute_lrn;
    stage->band_units = stage->out.width;
    stage->most_units = LRN_PIXELS;
    stage->scratch_floats = 3LL * LRN_PIXELS * stage->out.channels;
    stage->cycles = output_vectors(stage) * 25;
    return NULL;
}

typedef struct resize_stage {
    kiln_cpu_stage stage;
    int taps;
    kiln_cpu_sample *samples[2]; /* for each output row, and each column */
} resize_stage;

static void compute_resize(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const resize_stage *resize = (const resize_stage *)stage;
    for (int64_t unit = part->first; unit < part->end; unit++) {
        int64_t image = unit / stage->out.height;
        stage->kernels->resize_row(&(kiln_cpu_resize_row){
            .in = kiln_cpu_pixel(&part->in, image * stage->in.height * stage->in.width),
            .out = kiln_cpu_pixel(&part->out, unit * stage->out.width),
            .row_stride = stage->in.width * part->in.pitch,
            .in_pitch = part->in.pitch,
            .out_pitch = part->out.pitch,
            .out_width = stage->out.width,
            .in_width = stage->in.width,
            .scratch = part->scratch,
            .channels = stage->out.channels,
            .taps = resize->taps,
            .row = &resize->samples[0][unit % stage->out.height],
            .columns = resize->samples[1]});
    }
}

kiln_status kiln_cpu_make_resize(kiln_cpu_program *program, const kiln_node *node,
                                 kiln_cpu_stage **out_stage) {
    resize_stage *resize = kiln_cpu_new_stage(program, node, sizeof *resize);
    if (!resize)
        return kiln_no_memory();
    kiln_cpu_stage *stage = *out_stage = &resize->stage;
    for (int axis = 0; axis < 2; axis++) {
        int outputs = node->attrs.resize.size[axis];
        resize->samples[axis] = KILN_NEW(kiln_cpu_arena(program), kiln_cpu_sample, outputs);
        if (!resize->samples[axis])
            return kiln_no_memory();
        for (int i = 0; i < outputs; i++) {
            kiln_resize_taps taps = kiln_resize_taps_of(node, axis, i);
            resize->taps = taps.count;
            for (int tap = 0; tap < taps.count; tap++) {
                resize->samples[axis][i].cells[tap] = taps.cell[tap];
                resize->samples[axis][i].weights[tap] = (float)taps.weight[tap];
            }
        }
    }
    stage->name = "resize";
    stage->compute = compute_resize;
    stage->must_lead = true;
    stage->cycles = output_vectors(stage) * (resize->taps + 3);
    if (resize->taps > 1)
        stage->scratch_floats =
            stage->in.width * kiln_round_up(stage->in.channels, stage->kernels->lanes);
    return NULL;
}

typedef struct grid_stage {
    kiln_cpu_stage stage;
    const kiln_view *grid;
} grid_stage;

/* The four input pixels around the place of an output pixel. One outside has no weight. */
static kiln_cpu_sample sample_at(const grid_stage *g, const float *grid, int pixel) {
    const kiln_cpu_extent in = g->stage.in, out = g->stage.out;
    const kiln_grid_sample_attrs *attrs = &g->stage.node->attrs.grid_sample;
    const int64_t *strides = g->grid->strides;
    int image = pixel / out.width / out.height;
    grid += image * strides[0] + pixel / out.width % out.height * strides[1] +
            pixel % out.width * strides[2];
    double across = kiln_grid_coordinate(attrs, grid[0], in.width);
    double down = kiln_grid_coordinate(attrs, grid[strides[3]], in.height);
    /* Neither is below -2, so this rounds down without a call of floor. */
    int64_t top = (int64_t)(down + 2) - 2, left = (int64_t)(across + 2) - 2;
    kiln_cpu_sample sample;
    for (int corner = 0; corner < 4; corner++) {
        int64_t y = top + corner / 2, x = left + corner % 2;
        int64_t row = kiln_clamp_index(y, in.height), column = kiln_clamp_index(x, in.width);
        double weight = (1 - fabs(down - (double)y)) * (1 - fabs(across - (double)x));
        sample.cells[corner] = ((int64_t)image * in.height + row) * in.width + column;
        sample.weights[corner] = row == y && column == x ? (float)weight : 0;
    }
    return sample;
}

static void compute_grid_sample(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const grid_stage *g = (const grid_stage *)stage;
    const float *grid = kiln_host_address(part->session, g->grid);
    kiln_cpu_sample *samples = (kiln_cpu_sample *)part->scratch;
    for (int64_t pixel = part->first; pixel < part->end; pixel++)
        samples[pixel - part->first] = sample_at(g, grid, pixel);
    stage->kernels->mix_rows(samples,
                             &(kiln_cpu_block){.rows = part->end - part->first,
                                               .columns = stage->out.channels,
                                               .out = kiln_cpu_pixel(&part->out, part->first),
                                               .in = {part->in.data},
                                               .out_stride = part->out.pitch,
                                               .in_strides = {part->in.pitch}});
}

kiln_layout kiln_cpu_grid_sample_layout(const kiln_node *node, int slot) {
    (void)node;
    return slot == 1 ? KILN_LAYOUT_ANY : KILN_LAYOUT_PIXELS;
}

kiln_status kiln_cpu_make_grid_sample(kiln_cpu_program *program, const kiln_node *node,
                                      kiln_cpu_stage **out_stage) {
    grid_stage *g = kiln_cpu_new_stage(program, node, sizeof *g);
    if (!g)
        return kiln_no_memory();
    kiln_cpu_stage *stage = *out_stage = &g->stage;
    g->grid = kiln_cpu_view(program, node->inputs[1]);
    stage->name = "grid_sample";
    stage->compute = compute_grid_sample;
    stage->must_lead = true;
    stage->band_units = stage->out.width;
    stage->most_units = SAMPLED_PIXELS;
    stage->scratch_floats = SAMPLED_PIXELS * sizeof(kiln_cpu_sample) / sizeof(float);
    stage->cycles =
        output_vectors(stage) * 8 + 60.0 * stage->batch * stage->out.height * stage->out.width;
    return NULL;
}
