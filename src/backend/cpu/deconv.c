/* Transposed convolution. Along each axis, a tap reaches only the outputs of one remainder by the
 * stride. So the outputs of one row that lie a stride apart are a matrix product over a class of
 * the taps, and the weights are packed class by class. */
#include "backend/cpu/conv.h"

static int64_t tap_offset(const kiln_window *w, int axis, int tap) {
    return (int64_t)tap * w->dilation[axis];
}

/* How far, in input cells, a tap looks back from an output; false if it does not reach it. */
static bool find_input(const kiln_window *w, int axis, int tap, int64_t output,
                       int64_t *out_input) {
    int64_t place = output + w->pad_before[axis] - tap_offset(w, axis, tap);
    *out_input = place / w->stride[axis];
    return place % w->stride[axis] == 0;
}

/* Fills the table for `gemm->rows` outputs from (y, x) on, and gives the place of its first tap. */
static int fill_table(const kiln_cpu_conv *conv, const kiln_cpu_part *part, int64_t unit, int x,
                      const float **table, kiln_cpu_gemm *gemm) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    int64_t top = unit / stage->out.height * stage->in.height, row, column;
    int first_place = 0;
    gemm->taps = 0;
    for (int down = 0; down < w->size[0]; down++) {
        if (!find_input(w, 0, down, unit % stage->out.height, &row))
            continue;
        uint64_t width = row >= 0 && row < stage->in.height ? stage->in.width : 0;
        for (int across = 0; across < w->size[1]; across++) {
            if (!find_input(w, 1, across, x, &column))
                continue;
            if (gemm->taps++ == 0)
                first_place = conv->tap_places[down * w->size[1] + across];
            for (int i = 0; i < gemm->rows; i++, column++)
                *table++ = (uint64_t)column < width
                               ? kiln_cpu_pixel(&part->in, (top + row) * stage->in.width + column)
                               : conv->zeros;
        }
    }
    return first_place;
}

static void compute_deconv(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    const float **table = (const float **)part->scratch;
    int stride = stage->window.stride[1];
    kiln_cpu_gemm gemm = {.depth = conv->depth, .table = table};
    for (int p = part->first_panel; p < part->end_panel; p++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
        gemm.columns = panel.columns;
        gemm.table_offset = (int64_t)panel.group * conv->depth;
        for (int x = 0; x < kiln_min(stride, stage->out.width); x++) {
            gemm.rows = kiln_ceil_div(stage->out.width - x, stride);
            for (int64_t unit = part->first; unit < part->end; unit++) {
                int64_t place = fill_table(conv, part, unit, x, table, &gemm);
                gemm.b = panel.weights + place * conv->depth * panel.width;
                gemm.target =
                    kiln_cpu_target_at(conv, part, &panel, unit * stage->out.width + x, stride);
                stage->kernels->gemm(&gemm);
            }
        }
    }
}

/* Taps this many apart are of one class. */
static int class_period(const kiln_window *w, int axis) {
    int period = 1;
    while (period < w->size[axis] && tap_offset(w, axis, period) % w->stride[axis] != 0)
        period++;
    return period;
}

kiln_status kiln_cpu_use_deconv(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    int *places = KILN_NEW(kiln_cpu_arena(program), int, conv->taps), next = 0;
    if (!places)
        return kiln_no_memory();
    int periods[2] = {class_period(w, 0), class_period(w, 1)};
    for (int i = 0; i < periods[0] * periods[1]; i++) {
        for (int y = i / periods[1]; y < w->size[0]; y += periods[0]) {
            for (int x = i % periods[1]; x < w->size[1]; x += periods[1])
                places[y * w->size[1] + x] = next++;
        }
    }
    conv->tap_places = places;

    kiln_cpu_cut_panels(program, conv, stage->kernels->panel_vectors,
                        (int64_t)conv->taps * conv->depth);
    int64_t class_taps =
        kiln_ceil_div(w->size[0], periods[0]) * kiln_ceil_div(w->size[1], periods[1]);
    int64_t entries = class_taps * kiln_ceil_div(stage->out.width, w->stride[1]);
    stage->name = "deconv";
    stage->compute = compute_deconv;
    stage->must_lead = true;
    stage->scratch_floats = entries * sizeof(float *) / sizeof(float);
    stage->cycles = (double)stage->batch * stage->out.height * stage->out.width * conv->groups *
                    conv->group_vectors * (class_taps * conv->depth + 4) / 2;
    return NULL;
}
