/* A first layer has too few channels to loop over, and its input is seldom channels-last. So its
 * rows are copied, padded, into the scratch, where a whole row of a window is one run of floats. */
#include "backend/cpu/conv.h"

#include <string.h>

#define STEM_CHANNELS 4

bool kiln_cpu_is_stem(const kiln_node *node) {
    const kiln_window *w = &node->attrs.conv.window;
    bool is_compact = true;
    for (int axis = 0; axis < 2; axis++)
        is_compact &= w->dilation[axis] == 1 && w->pad_before[axis] < w->size[axis] &&
                      w->pad_after[axis] < w->size[axis];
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
    kiln_cpu_matrix pixels = {part->in.data + image * strides[0] + y * strides[2], strides[3],
                              strides[1]};
    stage->kernels->copy(count, channels, &(kiln_cpu_matrix){out + left * channels, channels, 1},
                         &pixels);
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
    kiln_cpu_cut_tap_panels(program, conv);
}
