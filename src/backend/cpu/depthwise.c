/* Convolutions, plain and transposed, in which each channel is a group of its own, and those in
 * which a vector holds several groups. The weights are one panel of all the channels,
 * but for a sliding layer with too few rows for the threads. */
#include "backend/cpu/conv.h"

#include <limits.h>

/* Rows that slide together, before their curve is applied. */
#define SLIDING_ROWS 4

static void compute_depthwise(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    const kiln_window *w = &stage->window;
    kiln_cpu_panel panel = kiln_cpu_panel_at(conv, 0);
    kiln_cpu_depthwise_row row = {.pitch = part->in.pitch,
                                  .in_width = stage->in.width,
                                  .out_width = stage->out.width,
                                  .channels = panel.columns,
                                  .size = w->size[1],
                                  .stride = w->stride[1],
                                  .dilation = w->dilation[1],
                                  .pad = w->pad_before[1],
                                  .depth = conv->depth,
                                  .weight_row_stride =
                                      (int64_t)w->size[1] * conv->depth * panel.width,
                                  .weight_tap_stride = (int64_t)conv->depth * panel.width,
                                  .weight_depth_stride = panel.width};
    for (int64_t unit = part->first; unit < part->end; unit++) {
        kiln_cpu_rows rows = kiln_cpu_rows_under(stage, part, unit);
        row.in = rows.data;
        row.row_stride = rows.stride;
        row.rows = rows.taps.count;
        row.weights = panel.weights + rows.taps.first * row.weight_row_stride;
        row.target = kiln_cpu_target_at(conv, part, &panel, unit * stage->out.width, 1);
        stage->kernels->depthwise_row(&row);
    }
}

static bool can_slide(const kiln_cpu_conv *conv) {
    const kiln_window *w = &conv->stage.window;
    int size = w->size[0], stride = w->stride[0];
    bool is_dilated = w->dilation[0] > 1 || w->dilation[1] > 1;
    bool is_common = stride == 1 ? size == 3 || size == 5 || size == 7
                                 : stride == 2 && (size == 3 || size == 5) && !is_dilated;
    return is_common && conv->depth == 1 && w->size[1] == size && w->stride[1] == stride;
}

/* A dilated convolution is a plain one on each of several interleaved grids. This is the grid with
 * output row `unit` and column `x`, from there on. */
static void slide_grid(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                       const kiln_cpu_panel *panel, int64_t unit, int64_t end, int x) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    const int *dilation = w->dilation;
    int out_rows = kiln_ceil_div(end - unit, dilation[0]);
    int64_t top = unit % stage->out.height * w->stride[0] - w->pad_before[0];
    int64_t left = x - w->pad_before[1];
    kiln_cpu_taps down = kiln_cpu_taps_inside(top, (out_rows - 1) * w->stride[0] + w->size[0],
                                              dilation[0], stage->in.height);
    kiln_cpu_taps across = kiln_cpu_taps_inside(left, INT_MAX, dilation[1], stage->in.width);
    int64_t row = unit / stage->out.height * stage->in.height + top + down.first * dilation[0];
    int64_t pixel = row * stage->in.width + left + across.first * dilation[1];
    kiln_cpu_sliding sliding = {
        .in = down.count && across.count ? kiln_cpu_pixel(&part->in, pixel) + panel->channel : NULL,
        .zeros = conv->zeros,
        .row_stride = part->in.pitch * stage->in.width * dilation[0],
        .pitch = part->in.pitch * dilation[1],
        .out_row_stride = part->out.pitch * stage->out.width * dilation[0],
        .rows_above = down.first,
        .in_rows = across.count ? down.count : 0,
        .in_width = across.count,
        .out_rows = out_rows,
        .out_width = kiln_ceil_div(stage->out.width - x, dilation[1]),
        .channels = panel->columns,
        .size = w->size[0],
        .stride = w->stride[0],
        .pad = across.first,
        .weights = panel->weights,
        .tap_stride = panel->width,
        .target = kiln_cpu_target_at(conv, part, panel, unit * stage->out.width + x, dilation[1]),
    };
    if (!conv->epilogue.has_curve)
        sliding.activation = conv->epilogue.after;
    stage->kernels->sliding(&sliding);
}

static void slide_panel(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                        const kiln_cpu_panel *panel) {
    const kiln_cpu_stage *stage = &conv->stage;
    const int *dilation = stage->window.dilation;
    int64_t width = stage->out.width, most = (int64_t)SLIDING_ROWS * dilation[0];
    for (int64_t first = part->first, end; first < part->end; first = end) {
        int64_t image_end = kiln_round_up(first + 1, stage->out.height);
        end = kiln_min(kiln_min(part->end, first + most), image_end);
        for (int64_t unit = first; unit < kiln_min(end, first + dilation[0]); unit++) {
            for (int x = 0; x < kiln_min(dilation[1], width); x++)
                slide_grid(conv, part, panel, unit, end, x);
        }
        if (conv->epilogue.has_curve) {
            kiln_cpu_target target = kiln_cpu_target_at(conv, part, panel, first * width, 1);
            stage->kernels->apply_epilogue(&target, 0, (end - first) * width, panel->columns);
        }
    }
}

static void compute_sliding(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    for (int p = part->first_panel; p < part->end_panel; p++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, p);
        slide_panel(conv, part, &panel);
    }
}

/* The inputs that reach one output of a transposed convolution, along an axis. They are `count`
 * neighbours from `start` on; the first meets `tap`, and each next one the tap a stride lower. */
typedef struct reach {
    int64_t start, count, tap;
} reach;

static reach reach_of(const kiln_window *w, int axis, int64_t output) {
    int64_t stride = w->stride[axis], place = output + w->pad_before[axis];
    int64_t lowest_tap = (place % stride + stride) % stride;
    int64_t count = kiln_ceil_div(w->size[axis] - lowest_tap, stride);
    return (reach){(place - lowest_tap) / stride - (count - 1), count,
                   lowest_tap + (count - 1) * stride};
}

/* Outputs that lie a stride apart use the same taps, so they are a plain depthwise row. */
static void compute_transposed(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    const kiln_window *w = &stage->window;
    kiln_cpu_panel panel = kiln_cpu_panel_at(conv, 0);
    kiln_cpu_depthwise_row row = {.row_stride = stage->in.width * part->in.pitch,
                                  .pitch = part->in.pitch,
                                  .in_width = stage->in.width,
                                  .channels = panel.columns,
                                  .stride = 1,
                                  .dilation = 1,
                                  .weight_row_stride =
                                      -(int64_t)w->stride[0] * w->size[1] * panel.width,
                                  .weight_tap_stride = -(int64_t)w->stride[1] * panel.width};
    for (int64_t unit = part->first; unit < part->end; unit++) {
        reach down = reach_of(w, 0, unit % stage->out.height);
        kiln_cpu_taps inside = kiln_cpu_taps_inside(down.start, down.count, 1, stage->in.height);
        int64_t first_row = unit / stage->out.height * stage->in.height + down.start + inside.first;
        for (int x = 0; x < kiln_min(w->stride[1], stage->out.width); x++) {
            reach across = reach_of(w, 1, x);
            row.rows = across.count ? inside.count : 0;
            if (row.rows) {
                int64_t tap_row = down.tap - (int64_t)inside.first * w->stride[0];
                row.in = kiln_cpu_pixel(&part->in, first_row * stage->in.width);
                row.weights = panel.weights + (tap_row * w->size[1] + across.tap) * panel.width;
            }
            row.size = across.count;
            row.pad = -across.start;
            row.out_width = kiln_ceil_div(stage->out.width - x, w->stride[1]);
            row.target =
                kiln_cpu_target_at(conv, part, &panel, unit * stage->out.width + x, w->stride[1]);
            stage->kernels->depthwise_row(&row);
        }
    }
}

bool kiln_cpu_is_depthwise(const kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    if ((conv->groups == 1 && conv->depth > 1) || stage->in.channels != stage->out.channels)
        return false;
    if (stage->node->op == KILN_OP_DECONV)
        return conv->depth == 1 && w->dilation[0] == 1 && w->dilation[1] == 1;
    return conv->depth == 1 || (stage->kernels->lanes / 2 % conv->depth == 0 && w->size[1] == 3 &&
                                w->stride[1] <= 2 && w->dilation[1] == 1);
}

void kiln_cpu_use_depthwise(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    bool is_transposed = stage->node->op == KILN_OP_DECONV;
    conv->groups = 1;
    kiln_cpu_cut_panels(program, conv, stage->out.channels, (int64_t)conv->taps * conv->depth);
    stage->name = is_transposed     ? "depthwise deconv"
                  : conv->depth > 1 ? "small groups"
                                    : "depthwise";
    stage->compute = is_transposed ? compute_transposed : compute_depthwise;
    if (!is_transposed && can_slide(conv)) {
        stage->compute = compute_sliding;
        conv->epilogue.has_curve |= stage->residual_view != NULL; /* it takes the second pass too */
    } else {
        conv->group_panels = stage->panels = 1;
    }
    stage->must_lead = is_transposed;
    stage->cycles = (double)stage->batch * stage->out.height * stage->out.width *
                    conv->group_vectors * (conv->column_floats + 2);
}
