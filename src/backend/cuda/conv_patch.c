/* Tilings of kernels/conv_patch.cu, and their cost. */
#include "backend/cuda/conv.h"

#include <math.h>

enum {
    WINDOW_NONE,
    WINDOW_MAX,
    WINDOW_DEPTHWISE
};
enum {
    MAX_WIDE_STEPS = 20,
    TOO_MANY_PIXELS = 1 << 20 /* for any shared memory, yet safe to count with */
};

/* The sizes that follow from a tiling, as the kernel works them out. */
typedef struct geometry {
    int conv_h, conv_w, patch_pixels, patch_items, columns, threads;
    int64_t tiles, column_tiles;
} geometry;

int kiln_cuda_patch_steps(const kiln_window *taps, int in_c) {
    int64_t row =
        in_c <= 4 ? kiln_ceil_div(taps->size[1], 4) : taps->size[1] * kiln_ceil_div(in_c, 16);
    return (int)kiln_min(taps->size[0] * row, INT32_MAX);
}

static int window_kind(const kiln_cuda_conv *conv) {
    return !conv->window                      ? WINDOW_NONE
           : conv->window->op == KILN_OP_POOL ? WINDOW_MAX
                                              : WINDOW_DEPTHWISE;
}

static kiln_window window_of(const kiln_cuda_conv *conv) {
    if (!conv->window)
        return (kiln_window){.size = {1, 1}, .stride = {1, 1}};
    const kiln_attrs *attrs = &conv->window->attrs;
    return window_kind(conv) == WINDOW_MAX ? attrs->pool.window : attrs->conv.window;
}

static geometry geometry_of(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling) {
    const kiln_cuda_patch_tiling *t = &tiling->patch;
    const kiln_window window = window_of(conv), *taps = &conv->taps;
    geometry g = {
        .conv_h = (t->tile_h - 1) * window.stride[0] + window.size[0],
        .conv_w = (t->tile_w - 1) * window.stride[0] + window.size[0],
        .columns = t->warps_n * t->warp_columns,
        .threads = 32 * t->warps_m * t->warps_n,
        .tiles = conv->batch * kiln_ceil_div(conv->out_h, t->tile_h) *
                 kiln_ceil_div(conv->out_w, t->tile_w),
    };
    int64_t taps_across = conv->is_narrow ? kiln_round_up(taps->size[1], 4) : taps->size[1];
    int64_t height =
        (g.conv_h - 1L) * taps->stride[0] + (taps->size[0] - 1L) * taps->dilation[0] + 1;
    int64_t width = (g.conv_w - 1L) * taps->stride[1] + (taps_across - 1) * taps->dilation[1] + 1;
    g.patch_pixels = (int)kiln_min(
        kiln_min(height, TOO_MANY_PIXELS) * kiln_min(width, TOO_MANY_PIXELS), TOO_MANY_PIXELS);
    g.patch_items = g.patch_pixels * (conv->is_narrow ? 1 : 2 * (int)kiln_ceil_div(conv->in_c, 16));
    g.column_tiles = kiln_ceil_div(conv->out_c, g.columns);
    return g;
}

static int shared_bytes(const kiln_cuda_conv *conv, const geometry *g) {
    int64_t patch_pitch = conv->is_narrow ? 4 : 16 * (kiln_ceil_div(conv->in_c, 16) | 1);
    int64_t conv_pitch = conv->window ? 32 * (kiln_ceil_div(g->columns, 32) | 1) : 0;
    return 2 * (int)(kiln_round_up(g->patch_pixels * patch_pitch, 8) +
                     g->conv_h * g->conv_w * conv_pitch);
}

/* [step][product][lane], where a lane is a column and a quarter of a step. */
static int64_t place(const kiln_cuda_conv *conv, const kiln_cuda_weight_layout *layout, int column,
                     int tap, int channel) {
    int across = conv->taps.size[1];
    int quarter = conv->is_narrow ? tap / across * ((across + 3) / 4 * 4) + tap % across
                                  : tap * ((conv->in_c + 15) / 16 * 4) + channel / 4;
    return 4 * ((quarter / 4 * layout->tile_columns + column) * 4 + quarter % 4);
}

static void describe(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                     kiln_cuda_conv_launch *launch) {
    const kiln_cuda_patch_tiling *t = &tiling->patch;
    const int64_t *mid = conv->siblings[0]->outputs[0]->shape.dims;
    kiln_window window = window_of(conv);
    geometry g = geometry_of(conv, tiling);
    launch->file = "conv_patch.cu";
    launch->groups = (int)(tiling->row_groups * g.column_tiles);
    launch->threads = g.threads;
    launch->layout = (kiln_cuda_weight_layout){
        .tile_columns = t->warp_columns,
        .group_columns = (int)(g.column_tiles * g.columns),
        .lane_channels = t->warp_columns / 4,
        .pixels_are_rows = true,
        .vector = 4,
        .spread = {0, 1, 2, 3},
        .column_halves = 16 * kiln_cuda_patch_steps(&conv->taps, conv->in_c),
        .place = place,
    };
    kiln_text_printf(&launch->name, "patch %dx%dx%d, warps %dx%d, %d per unit", t->tile_h,
                     t->tile_w, g.columns, t->warps_m, t->warps_n, tiling->groups_per_unit);
    kiln_text *text = &launch->definitions;
    kiln_gpu_define(text, "TILE_H", t->tile_h);
    kiln_gpu_define(text, "TILE_W", t->tile_w);
    kiln_gpu_define(text, "WARP_COLUMNS", t->warp_columns);
    kiln_gpu_define(text, "WARPS_M", t->warps_m);
    kiln_gpu_define(text, "WARPS_N", t->warps_n);
    kiln_gpu_define(text, "ROW_GROUPS", tiling->row_groups);
    kiln_gpu_define(text, "RUN", t->run);
    kiln_gpu_define(text, "WINDOW_LANES", t->window_lanes);
    kiln_gpu_define(text, "WINDOW", window_kind(conv));
    kiln_gpu_define(text, "WINDOW_SIZE", window.size[0]);
    kiln_gpu_define(text, "WINDOW_STRIDE", window.stride[0]);
    kiln_gpu_define(text, "WINDOW_PAD_H", window.pad_before[0]);
    kiln_gpu_define(text, "WINDOW_PAD_W", window.pad_before[1]);
    kiln_gpu_define(text, "MID_H", mid[2]);
    kiln_gpu_define(text, "MID_W", mid[3]);
}

/* One thread's instructions for the window of one tile, when it slides down `run` outputs. */
static double window_instructions(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                                  int run) {
    const kiln_cuda_patch_tiling *t = &tiling->patch;
    kiln_window window = window_of(conv);
    int size = window.size[0], cells = ((run - 1) * window.stride[0] + size) * size;
    int64_t turns = kiln_ceil_div(t->tile_h / run * t->tile_w,
                                  32 * t->window_lanes * t->warps_m / t->warp_columns);
    return conv->window ? (double)turns * (20 + (1 + t->window_lanes) * cells +
                                           run * (t->window_lanes * (size * size + 4) + 8))
                        : 0;
}

static int choose_run(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling) {
    int best = 1;
    for (int run = 2; run <= 8; run++)
        if (tiling->patch.tile_h % run == 0 &&
            window_instructions(conv, tiling, run) < window_instructions(conv, tiling, best))
            best = run;
    return best;
}

static int registers_needed(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                            const geometry *g) {
    int size = window_of(conv).size[0], columns = tiling->patch.warp_columns;
    return 32 + (kiln_cuda_patch_steps(&conv->taps, conv->in_c) + 5) * columns / 4 +
           5 * (int)kiln_ceil_div(g->patch_items, g->threads) +
           (window_kind(conv) == WINDOW_DEPTHWISE ? tiling->patch.window_lanes * (size * size + 3)
                                                  : 0);
}

static double estimate(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                       const kiln_cuda_tiling *tiling, const geometry *g) {
    const kiln_cuda_patch_tiling *t = &tiling->patch;
    int steps = kiln_cuda_patch_steps(&conv->taps, conv->in_c), products = t->warp_columns / 8;
    double warps = g->threads / 32.0;
    double blocks = (double)kiln_ceil_div(g->conv_h * g->conv_w, 16 * t->warps_m);
    double items = (double)kiln_ceil_div(g->patch_items, g->threads);
    double finish = 4 * products * (conv->window ? 4 : kiln_cuda_epilogue_instructions(conv));

    /* For one tile: a warp's instructions, then what the multiprocessor's units must do. */
    double instructions = 60 + items * 24 + blocks * (30 + steps * (4 + products) + finish) +
                          window_instructions(conv, tiling, t->run);
    double busy =
        fmax(instructions * warps / 4, blocks * warps * steps * fmax(4.5, 1.7 * products));
    double chain = 300 + 2.2 * instructions + blocks * steps * 12;
    double turns = (double)kiln_ceil_div(g->tiles, tiling->row_groups);
    double groups =
        (double)kiln_ceil_div(tiling->row_groups * g->column_tiles, device->gpu.compute_units);
    double l2 = groups * turns * g->patch_items * (conv->is_narrow ? 16 : 18) / 40;
    double work = turns * hypot(chain, 1.1 * busy * groups), memory = kiln_cuda_memory_clocks(conv);
    return 1900 + hypot(work, hypot(memory, l2)) + groups * warps * steps * products * 2;
}

static void propose_tiling(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                           kiln_cuda_tiling tiling, kiln_cuda_shortlist *shortlist) {
    geometry g = geometry_of(conv, &tiling);
    int registers = registers_needed(conv, &tiling, &g);
    tiling.shared_bytes = shared_bytes(conv, &g);
    tiling.patch.run = choose_run(conv, &tiling);
    tiling.variety = (tiling.patch.tile_h * 64 + tiling.patch.tile_w) * 1024 + g.columns;
    int by_memory = (device->dynamic_shared_bytes + 1024) / (tiling.shared_bytes + 1024);
    if (g.threads > 512 || g.threads < 64 || by_memory == 0)
        return;
    int limit = (int)kiln_min(512 / kiln_ceil_div(g.threads, 128), 255);
    int by_registers = (int)kiln_max(512 / kiln_round_up(registers, 8) * 128 / g.threads, 1);
    int most = (int)kiln_min(kiln_min(by_memory, by_registers), 1024 / g.threads);
    tiling.groups_per_unit =
        (int)kiln_min(most, kiln_ceil_div(g.tiles * g.column_tiles, device->gpu.compute_units));
    int64_t room = kiln_max(tiling.groups_per_unit * device->gpu.compute_units / g.column_tiles, 1);
    tiling.row_groups = (int)kiln_ceil_div(g.tiles, kiln_ceil_div(g.tiles, room));
    /* A tiling that spills still runs, and may be all that there is. */
    tiling.clocks =
        estimate(device, conv, &tiling, &g) * (registers > limit ? 3.0 * registers / limit : 1);
    kiln_cuda_propose(shortlist, &tiling);
}

/* The next tile size: about twice `size`, and cutting `extent` evenly. 0 at the end. */
static int next_size(int size, int extent, int multiple) {
    for (int target = 2; target <= 64; target *= 2) {
        int even =
            (int)kiln_round_up(kiln_ceil_div(extent, kiln_ceil_div(extent, target)), multiple);
        if (even > size)
            return even;
    }
    return 0;
}

void kiln_cuda_propose_patch(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                             kiln_cuda_shortlist *shortlist) {
    bool is_flattened =
        conv->in_h * conv->in_w != conv->in->shape.dims[2] * conv->in->shape.dims[3];
    if (!conv->is_narrow &&
        (conv->groups > 1 || conv->prologue || conv->in_c <= 4 || is_flattened ||
         kiln_cuda_patch_steps(&conv->taps, conv->in_c) > MAX_WIDE_STEPS))
        return;
    kiln_cuda_tiling tiling = {.describe = describe};
    kiln_cuda_patch_tiling *t = &tiling.patch;
    /* A large window's weights would fill the registers. */
    t->window_lanes = window_of(conv).size[0] > 3 ? 2 : 4;
    while ((t->tile_h = next_size(t->tile_h, conv->out_h, conv->window ? 1 : 2)))
        while ((t->tile_w = next_size(t->tile_w, conv->out_w, conv->window ? 1 : 8)))
            for (t->warp_columns = 16; t->warp_columns <= 32; t->warp_columns *= 2)
                for (t->warps_n = 1;
                     t->warps_n <= kiln_min(kiln_ceil_div(conv->out_c, t->warp_columns), 6);
                     t->warps_n++)
                    for (t->warps_m = 1; t->warps_m <= 8; t->warps_m *= 2)
                        propose_tiling(device, conv, tiling, shortlist);
}
