/* Convolutions, transposed ones and fully connected layers, with FP32 arithmetic. */
#include "backend/gpu/portable/gemm.h"
#include "backend/gpu/portable/panels.h"

#include <math.h>

#define MAX_DIRECT_CHANNELS 8 /* in a group */
#define MAX_DIRECT_SPAN 16
#define MAX_DIRECT_SUMS 64
#define MAX_KEPT_WEIGHTS 104 /* in the registers of a thread */
#define MAX_STREAMED_ROWS 8
#define WEIGHTS_IN_FLIGHT 32 /* for each thread of a Winograd kernel */

/* `starts_are_aligned` if a thread's first output channel is a multiple of how many it has. */
static void define_conv(kiln_draft *d, const kiln_conv_sizes *sizes, int unrolled_axes,
                        bool starts_are_aligned) {
    const kiln_node *node = d->node;
    kiln_draft_window(d, sizes->sweeps, unrolled_axes);
    kiln_draft_define(d, "IN_PER_GROUP", sizes->in_per_group);
    kiln_draft_define(d, "OUT_PER_GROUP", sizes->out_per_group);
    kiln_gpu_define_activation(&d->definitions, "BEFORE_RESIDUAL",
                               node->attrs.conv.before_residual);
    kiln_gpu_define_activation(&d->definitions, "ACTIVATE", node->activation);
    kiln_draft_read(d, "X", kiln_draft_input_view(d, KILN_CONV_X), KILN_CHANNEL_AXIS);
    d->moves_single_lanes = !starts_are_aligned;
    kiln_draft_read(d, "BIAS", kiln_draft_input_view(d, KILN_CONV_BIAS), 0);
    kiln_draft_read(d, "SLOPE", kiln_draft_input_view(d, KILN_CONV_SLOPE), 0);
    kiln_draft_read(d, "RESIDUAL", kiln_draft_input_view(d, KILN_CONV_RESIDUAL), KILN_CHANNEL_AXIS);
    kiln_draft_write(d, "Y", kiln_draft_output_view(d, 0), KILN_CHANNEL_AXIS);
    d->moves_single_lanes = false;
}

static void propose_direct(kiln_draft *d, int width, int tile_h, int tile_w) {
    kiln_conv_sizes sizes = kiln_conv_sizes_of(d->node);
    const int64_t *out = d->node->outputs[0]->shape.dims;
    int64_t span = kiln_ceil_div(width, sizes.out_per_group) * sizes.in_per_group;
    if ((width % sizes.out_per_group && sizes.out_per_group % width) || span > MAX_DIRECT_SPAN ||
        tile_h * tile_w * width > MAX_DIRECT_SUMS)
        return;
    sizes.sweeps[0].tile = tile_h;
    sizes.sweeps[1].tile = tile_w;
    int tile = tile_h * tile_w;
    double rows = (double)kiln_sweep_cells(&sizes.sweeps[0]);
    double cells = rows * (double)kiln_sweep_cells(&sizes.sweeps[1]);
    const kiln_view *x = kiln_draft_input_view(d, KILN_CONV_X);
    int64_t loads =
        kiln_ceil_div(span, kiln_min(kiln_lowest_bit(span), kiln_view_run(x, KILN_CHANNEL_AXIS)));
    double per_cell = (double)(10 * loads + (x->dtype == KILN_FLOAT16 ? span : 0)) +
                      (double)sizes.depth * width * tile / cells;
    int unrolled = kiln_sweep_unrolled_axes(sizes.sweeps, per_cell);
    if (tile > 1 && (d->node->op == KILN_OP_DECONV || tile_h > out[2] || tile_w > out[3] ||
                     cells > (double)tile * sizes.sweeps[0].taps * sizes.sweeps[1].taps ||
                     unrolled < (tile_h > 1 ? 2 : 1)))
        return;

    int64_t items = kiln_draft_pixel_items(d, width, tile_h, tile_w);
    bool keeps_weights = unrolled == 2 && sizes.depth * width <= MAX_KEPT_WEIGHTS;
    kiln_draft_define(d, "KEEPS_WEIGHTS", keeps_weights);
    define_conv(d, &sizes, unrolled, true);
    kiln_draft_panels(
        d, (kiln_panel_layout){kiln_round_up(out[1], width), sizes.out_per_group, sizes.depth});
    double weights = 8.0 * (double)sizes.depth * (double)kiln_ceil_div(width, 4);
    kiln_draft_launch launch =
        kiln_draft_spread(d, items, 50 + cells * per_cell + weights + tile * (15 + 4 * width));
    launch.round_trips = unrolled == 2 ? 1 + cells / 32 : unrolled ? rows : cells;
    launch.round_trips += !keeps_weights;
    launch.registers = (int)kiln_min(255, 30 + (sizes.depth + 2 * tile) * width);
    kiln_draft_propose(d, "conv_direct.cl", launch, "conv direct %dx%dx%d", tile_h, tile_w, width);
}

static void propose_directs(kiln_draft *d, const kiln_conv_sizes *sizes) {
    static const int tiles[][2] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {4, 2}, {4, 4}};
    int widest = kiln_draft_channel_run(d), narrowest = widest / 2;
    while (narrowest > 2 && narrowest * sizes->depth > MAX_KEPT_WEIGHTS)
        narrowest /= 2;
    for (int width = widest; width >= 1; width /= 2) {
        if (width < narrowest && d->task->candidates.count)
            break;
        for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++)
            propose_direct(d, width, tiles[i][0], tiles[i][1]);
    }
}

static bool is_fully_connected(const kiln_node *node) {
    const kiln_window *window = &node->attrs.conv.window;
    bool covers = node->op == KILN_OP_CONV && node->attrs.conv.groups == 1;
    for (int axis = 0; axis < 2; axis++) {
        covers &= window->size[axis] == node->inputs[KILN_CONV_X]->shape.dims[2 + axis] &&
                  window->dilation[axis] == 1 && window->pad_before[axis] == 0 &&
                  node->outputs[0]->shape.dims[2 + axis] == 1;
    }
    return covers;
}

/* Orders the inputs as X's memory does. */
static kiln_row_order define_input_order(kiln_draft *d) {
    const kiln_view *x = kiln_draft_input_view(d, KILN_CONV_X);
    const int64_t *dims = x->shape.dims;
    bool is_channel_major = kiln_view_fastest_axis(x) != KILN_CHANNEL_AXIS;
    const int axes[2][3] = {{1, 3, 2}, {3, 2, 1}}; /* fastest first */
    int64_t span = 1;
    bool is_dense = true;
    for (int i = 0; i < 3; i++) {
        int axis = axes[is_channel_major][i];
        is_dense &= dims[axis] == 1 || x->strides[axis] == span;
        span *= dims[axis];
    }
    kiln_draft_define(d, "X_IS_DENSE", is_dense);
    kiln_draft_define(d, "X_IS_CHANNEL_MAJOR", is_channel_major);
    return is_channel_major ? KILN_ROWS_BY_CHANNEL_AND_TAP : KILN_ROWS_BY_TAP_AND_CHANNEL;
}

static void propose_stream(kiln_draft *d, int across, int threads) {
    const int width = 4;
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(d->node);
    int64_t batch = d->node->outputs[0]->shape.dims[0], rows = kiln_min(batch, MAX_STREAMED_ROWS);
    int along = threads / across, panel = across * width;
    if (!kiln_draft_fits(d, threads, rows * width * (threads + across) * sizeof(float)) ||
        (threads > 64 && along > sizes.depth) || panel / 2 >= kiln_max(sizes.out_per_group, width))
        return;
    int64_t rounds = kiln_ceil_div(sizes.depth, along);
    int64_t turns = kiln_ceil_div(rounds, rows > 4 ? 4 : 8), ahead = kiln_ceil_div(rounds, turns);

    kiln_draft_define(d, "WIDTH", width);
    kiln_draft_define(d, "ROWS", rows);
    kiln_draft_define(d, "ALONG", along);
    kiln_draft_define(d, "PARTS_ARE_ADJACENT", false);
    kiln_draft_define(d, "AHEAD", ahead);
    define_conv(d, &sizes, 0, true);
    /* Halves need a row for their exponents. A whole round keeps the next panel aligned. */
    bool has_halves = d->lowering->plan->rules.float_type == KILN_FLOAT16;
    kiln_draft_define(d, "HAS_HALVES", has_halves);
    kiln_draft_define(d, "TURNS", turns);
    kiln_draft_panels(d, (kiln_panel_layout){panel, sizes.out_per_group,
                                             (turns * ahead + has_halves) * along,
                                             define_input_order(d), has_halves});
    double per_round = 32 + (double)rows * (width + 8.0 / across);
    const kiln_draft_launch launch = {
        .groups = kiln_ceil_div(sizes.out_per_group, panel) * kiln_ceil_div(batch, rows),
        .threads = threads,
        .instructions = 60 + (double)rounds * per_round + 4 * sqrt(along) + 16.0 * (double)rows,
        .round_trips = (double)turns,
        .registers = (int)(40 + 2 * ahead * width + rows * (ahead + width)),
        .is_pipelined = true,
    };
    kiln_draft_propose(d, "conv_stream.cl", launch, "fully connected %dx%d", along, panel);
}

static bool may_overhang(const kiln_node *node) {
    const kiln_window *window = &node->attrs.conv.window;
    return node->op == KILN_OP_DECONV || window->pad_before[0] || window->pad_before[1] ||
           window->pad_after[0] || window->pad_after[1];
}

static bool starts_in_fours(const kiln_conv_sizes *sizes) {
    return sizes->groups == 1 || sizes->out_per_group % 4 == 0;
}

static void define_tiled(kiln_draft *d, const kiln_gemm_tiling *tiling) {
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(d->node);
    kiln_draft_define(d, "MAY_OVERHANG", may_overhang(d->node));
    define_conv(d, &sizes, 0, starts_in_fours(&sizes));
    kiln_draft_panels(d, (kiln_panel_layout){tiling->columns,
                                             kiln_round_up(sizes.out_per_group, tiling->columns),
                                             kiln_round_up(sizes.depth, tiling->stage)});
}

static void propose_tiled(kiln_draft *d, const kiln_conv_sizes *sizes) {
    const kiln_view *x = kiln_draft_input_view(d, KILN_CONV_X), *y = kiln_draft_output_view(d, 0);
    const int64_t *out = y->shape.dims;
    int phases_h = sizes->sweeps[0].phases, phases_w = sizes->sweeps[1].phases;
    /* Also where channels are not adjacent, several share one window's arithmetic. */
    int64_t multiples = sizes->in_per_group | 4;
    kiln_draft_gemm(
        d, &(kiln_gemm){
               .name = "conv tiled",
               .file = "conv_tiled.cl",
               .method = &kiln_gemm_plain,
               .batches = sizes->groups * phases_h * phases_w,
               .rows = out[0] * kiln_ceil_div(out[2], phases_h) * kiln_ceil_div(out[3], phases_w),
               .columns = sizes->out_per_group,
               .depth = sizes->depth,
               .left_width = kiln_lowest_bit(multiples),
               .left_run = kiln_view_fastest_axis(x) == KILN_CHANNEL_AXIS ? 4 : 1,
               .rows_are_adjacent = kiln_view_fastest_axis(y) != KILN_CHANNEL_AXIS,
               .define_own = define_tiled,
           });
}

static bool suits_winograd(const kiln_draft *d, const kiln_conv_sizes *sizes) {
    bool suits = !d->lowering->without_winograd && d->node->op == KILN_OP_CONV &&
                 sizes->in_per_group > MAX_DIRECT_CHANNELS;
    for (const kiln_sweep *sweep = sizes->sweeps; sweep < sizes->sweeps + 2; sweep++)
        suits &= sweep->taps == 3 && sweep->stride == 1 && sweep->dilation == 1;
    return suits;
}

static void define_winograd(kiln_draft *d, const kiln_gemm_tiling *tiling) {
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(d->node);
    kiln_draft_define(
        d, "AHEAD",
        kiln_min(tiling->stage / tiling->slices, WEIGHTS_IN_FLIGHT / tiling->thread_columns));
    define_conv(d, &sizes, 0, starts_in_fours(&sizes));
    kiln_draft_panels(
        d,
        (kiln_panel_layout){tiling->columns, kiln_round_up(sizes.out_per_group, tiling->columns),
                            kiln_round_up(sizes.in_per_group, tiling->stage) * KILN_WINOGRAD_POINTS,
                            KILN_ROWS_BY_CHANNEL_AND_POINT});
}

static void propose_winograd(kiln_draft *d, const kiln_conv_sizes *sizes) {
    const kiln_view *x = kiln_draft_input_view(d, KILN_CONV_X), *y = kiln_draft_output_view(d, 0);
    const int64_t *out = y->shape.dims;
    const kiln_gemm gemm = {
        .name = "conv winograd",
        .file = "conv_winograd.cl",
        .method = &kiln_gemm_winograd,
        .batches = sizes->groups,
        .rows = out[0] * kiln_ceil_div(out[2], 2) * kiln_ceil_div(out[3], 2),
        .columns = sizes->out_per_group,
        .depth = sizes->in_per_group,
        .left_width = 1,
        .left_run = kiln_view_fastest_axis(x) == KILN_CHANNEL_AXIS ? 16 : 1,
        .rows_are_adjacent = kiln_view_fastest_axis(y) != KILN_CHANNEL_AXIS,
        .define_own = define_winograd,
    };
    kiln_draft_gemm(d, &gemm);
    kiln_draft_keep_best(d, kiln_gemm_candidates(d));
}

void kiln_draft_conv(kiln_draft *d) {
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(d->node);
    int64_t batch = d->node->outputs[0]->shape.dims[0];
    if (is_fully_connected(d->node) && batch <= 4 * MAX_STREAMED_ROWS) {
        for (int threads = 64; threads <= 256; threads *= 2) {
            for (int across = 1; across <= 8; across *= 2)
                propose_stream(d, across, threads);
        }
        if (d->task->candidates.count && batch <= MAX_STREAMED_ROWS)
            return;
    }
    if (sizes.in_per_group <= MAX_DIRECT_CHANNELS)
        propose_directs(d, &sizes);
    if (!d->task->candidates.count || sizes.out_per_group >= 8)
        propose_tiled(d, &sizes);
    if (suits_winograd(d, &sizes))
        propose_winograd(d, &sizes);
}
