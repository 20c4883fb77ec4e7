/* Sliding windows, and the operators that need no more than one: pools, resizing and LRN. */
#include "backend/gpu/portable/window.h"

#include "graph/element.h"

#include <math.h>
#include <stdlib.h>

#define MAX_UNROLLED_INSTRUCTIONS 2500

kiln_sweep kiln_sweep_of(const kiln_window *window, int axis, bool is_transposed) {
    int stride = window->stride[axis], dilation = window->dilation[axis];
    int size = window->size[axis], pad = window->pad_before[axis];
    if (!is_transposed)
        return (kiln_sweep){size, stride, dilation, pad, .phases = 1, .tile = 1};
    int shift = (pad % stride + stride) % stride;
    int taps = (int)kiln_ceil_div((int64_t)dilation * (size - 1) + 1, stride);
    return (kiln_sweep){taps, 1, -1, (shift - pad) / stride, stride, shift, .tile = 1};
}

static int64_t grid_of(const kiln_sweep *sweep) {
    return sweep->tile > 1 ? kiln_common_divisor(sweep->stride, sweep->dilation) : sweep->dilation;
}

int64_t kiln_sweep_cells(const kiln_sweep *sweep) {
    int64_t reach =
        (int64_t)(sweep->tile - 1) * sweep->stride + (int64_t)(sweep->taps - 1) * sweep->dilation;
    return reach / grid_of(sweep) + 1;
}

int kiln_sweep_unrolled_axes(const kiln_sweep sweeps[2], double cell_instructions) {
    double row = (double)kiln_sweep_cells(&sweeps[1]) * cell_instructions;
    return (row <= MAX_UNROLLED_INSTRUCTIONS) +
           (row * (double)kiln_sweep_cells(&sweeps[0]) <= MAX_UNROLLED_INSTRUCTIONS);
}

void kiln_draft_window(kiln_draft *d, const kiln_sweep sweeps[2], int unrolled_axes) {
    const kiln_sweep *h = &sweeps[0], *w = &sweeps[1];
    kiln_draft_define_pair(d, "TAPS", h->taps, w->taps);
    kiln_draft_define_pair(d, "STRIDE", h->stride, w->stride);
    kiln_draft_define_pair(d, "DILATION", h->dilation, w->dilation);
    kiln_draft_define_pair(d, "PAD", h->pad, w->pad);
    kiln_draft_define_pair(d, "PHASES", h->phases, w->phases);
    kiln_draft_define_pair(d, "PHASE_SHIFT", h->phase_shift, w->phase_shift);
    kiln_draft_define_pair(d, "TILE", h->tile, w->tile);
    kiln_draft_define_pair(d, "GRID", grid_of(h), grid_of(w));
    kiln_draft_define(d, "UNROLLED_AXES", unrolled_axes);
}

int64_t kiln_draft_pixel_items(kiln_draft *d, int width, int tile_h, int tile_w) {
    const kiln_view *x = kiln_draft_input_view(d, 0), *y = kiln_draft_output_view(d, 0);
    const kiln_view *leader =
        kiln_shape_elements(&x->shape) >= kiln_shape_elements(&y->shape) ? x : y;
    const kiln_walk walk = {y->shape, leader->strides, {1, width, tile_h, tile_w}};
    kiln_draft_define(d, "WIDTH", width);
    kiln_draft_walk(d, "ITEM", &walk);
    return kiln_walk_count(&walk);
}

int kiln_draft_channel_run(const kiln_draft *d) {
    int run = kiln_view_run(kiln_draft_input_view(d, 0), KILN_CHANNEL_AXIS);
    return run > 1 ? run : kiln_view_run(kiln_draft_output_view(d, 0), KILN_CHANNEL_AXIS);
}

static void add_input_and_output(kiln_draft *d) {
    kiln_draft_read(d, "X", kiln_draft_input_view(d, 0), KILN_CHANNEL_AXIS);
    kiln_draft_write(d, "Y", kiln_draft_output_view(d, 0), KILN_CHANNEL_AXIS);
}

static void define_divisor(kiln_draft *d) {
    const kiln_pool_attrs *pool = &kiln_draft_last_node(d)->attrs.pool;
    const kiln_window *window = &pool->window;
    const int64_t *in = d->node->inputs[0]->shape.dims;
    int padded = pool->kind == KILN_POOL_MEAN_PADDED;
    kiln_draft_define_pair(d, "COUNT_FROM", -padded * window->pad_before[0],
                           -padded * window->pad_before[1]);
    kiln_draft_define_pair(d, "COUNT_TO", in[2] + padded * window->pad_after[0],
                           in[3] + padded * window->pad_after[1]);
}

static double lrn_instructions(const kiln_draft *d, int width) {
    return 20 + width * (10.0 + d->node->attrs.lrn.before + d->node->attrs.lrn.after);
}

static void define_lrn(kiln_draft *d, int width) {
    const kiln_lrn_attrs *lrn = &d->node->attrs.lrn;
    const kiln_view *x = kiln_draft_input_view(d, 0);
    kiln_draft_define(d, "CHUNK", kiln_min(width, kiln_view_run(x, KILN_CHANNEL_AXIS)));
    kiln_draft_define(d, "BEFORE", kiln_min(lrn->before, x->shape.dims[1]));
    kiln_draft_define(d, "AFTER", kiln_min(lrn->after, x->shape.dims[1]));
    kiln_draft_define(d, "SUBTRACTED_CHANNEL", lrn->subtracted_channel);
    kiln_draft_define_float(d, "ALPHA", lrn->alpha);
    kiln_draft_define_float(d, "BETA", lrn->beta);
    kiln_draft_define_float(d, "BIAS", lrn->bias);
}

static void propose_pool(kiln_draft *d, int width, int tile_h, int tile_w) {
    const kiln_pool_attrs *pool = &kiln_draft_last_node(d)->attrs.pool;
    const kiln_view *x = kiln_draft_input_view(d, 0), *y = kiln_draft_output_view(d, 0);
    kiln_sweep sweeps[] = {kiln_sweep_of(&pool->window, 0, false),
                           kiln_sweep_of(&pool->window, 1, false)};
    sweeps[0].tile = tile_h;
    sweeps[1].tile = tile_w;
    int64_t rows = kiln_sweep_cells(&sweeps[0]), cells = rows * kiln_sweep_cells(&sweeps[1]);
    bool is_max = pool->kind == KILN_POOL_MAX, normalizes = d->node->op == KILN_OP_LRN;
    bool may_pack = is_max && !normalizes && x->dtype == KILN_FLOAT16 && width > 1 &&
                    kiln_view_run(x, KILN_CHANNEL_AXIS) >= width;
    double per_cell = 8 + (may_pack ? 0.5 : 2) * width * kiln_min(tile_w, sweeps[1].taps);
    per_cell += normalizes ? lrn_instructions(d, width) : 0;
    int unrolled = kiln_sweep_unrolled_axes(sweeps, fmax(per_cell, 28)); /* or registers run out */
    bool shares_cells = (double)cells <= (double)tile_h * tile_w * sweeps[0].taps * sweeps[1].taps;
    if (tile_h * tile_w > 1 &&
        (tile_h > y->shape.dims[2] || tile_w > y->shape.dims[3] || !shares_cells || !unrolled))
        return;

    int64_t items = kiln_draft_pixel_items(d, width, tile_h, tile_w);
    kiln_draft_window(d, sweeps, unrolled);
    kiln_draft_define(d, "IS_MAX", is_max);
    kiln_draft_define(d, "MAY_PACK", may_pack);
    define_divisor(d);
    if (normalizes)
        define_lrn(d, width);
    add_input_and_output(d);
    kiln_draft_launch launch =
        kiln_draft_spread(d, items, 40 + (double)cells * per_cell + 30 * tile_h * tile_w);
    launch.round_trips = (double)(unrolled == 2 ? 1 + cells / 32 : unrolled ? rows : cells);
    kiln_draft_propose(d, "pool.cl", launch, "%spool %dx%dx%d", normalizes ? "lrn and " : "",
                       tile_h, tile_w, width);
}

static void propose_pools(kiln_draft *d, int width) {
    static const int tiles[][2] = {{1, 1}, {2, 1}, {2, 2}, {4, 2}};
    for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++)
        propose_pool(d, width, tiles[i][0], tiles[i][1]);
}

void kiln_draft_pool(kiln_draft *d) {
    const int *size = d->node->attrs.pool.window.size;
    int width = kiln_draft_channel_run(d);
    propose_pools(d, width);
    if (width > 2 && (int64_t)size[0] * size[1] > 16) /* a large window needs more threads */
        propose_pools(d, 2);
}

void kiln_draft_pool_index(kiln_draft *d) {
    const kiln_window *window = &d->node->attrs.pool.window;
    const kiln_sweep sweeps[] = {kiln_sweep_of(window, 0, false), kiln_sweep_of(window, 1, false)};
    int64_t items = kiln_draft_pixel_items(d, 1, 1, 1);
    kiln_draft_window(d, sweeps, kiln_sweep_unrolled_axes(sweeps, 50));
    add_input_and_output(d);
    double instructions = 40 + 16.0 * window->size[0] * window->size[1];
    kiln_draft_propose(d, "pool_index.cl", kiln_draft_spread(d, items, instructions), "pool index");
}

static void define_coordinates(kiln_draft *d) {
    const kiln_resize_attrs *resize = &d->node->attrs.resize;
    bool fits_int = true;
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = resize->size[axis] * resize->step[axis] + llabs(resize->origin[axis]);
        fits_int &= kiln_max(reach, resize->denominator[axis]) < INT32_MAX / 4;
    }
    kiln_text_printf(&d->definitions, "#define COORDINATE %s\n", fits_int ? "int" : "long");
    kiln_draft_define_pair(d, "STEP", resize->step[0], resize->step[1]);
    kiln_draft_define_pair(d, "ORIGIN", resize->origin[0], resize->origin[1]);
    kiln_draft_define_pair(d, "DENOMINATOR", resize->denominator[0], resize->denominator[1]);
    kiln_draft_define_float(d, "CUBIC_A", resize->cubic_a);
}

void kiln_draft_resize(kiln_draft *d) {
    int kind = d->node->attrs.resize.kind, width = kiln_draft_channel_run(d);
    int taps = kind == KILN_RESIZE_CUBIC ? 4 : kind == KILN_RESIZE_LINEAR ? 2 : 1;
    for (int repeats = 1; repeats * taps <= 4; repeats *= 2) {
        int64_t items = kiln_draft_pixel_items(d, width, 1, 1);
        define_coordinates(d);
        kiln_draft_define(d, "TAPS", taps);
        kiln_draft_define(d, "REPEATS", repeats);
        add_input_and_output(d);
        kiln_draft_launch launch = kiln_draft_spread(
            d, kiln_ceil_div(items, repeats), repeats * (60 + taps * taps * (8 + 2 * width)));
        launch.round_trips = 1;
        kiln_draft_propose(d, "resize.cl", launch, "resize %dx%d", width, repeats);
    }
}

void kiln_draft_grid_sample(kiln_draft *d) {
    int width = kiln_draft_channel_run(d);
    int64_t items = kiln_draft_pixel_items(d, width, 1, 1);
    kiln_draft_define(d, "ALIGNS_CORNERS", d->node->attrs.grid_sample.aligns_corners);
    kiln_draft_define(d, "REPEATS_EDGE", d->node->attrs.grid_sample.repeats_edge);
    kiln_draft_read(d, "GRID", kiln_draft_input_view(d, 1), KILN_NO_LANES);
    add_input_and_output(d);
    kiln_draft_propose(d, "grid_sample.cl", kiln_draft_spread(d, items, 120 + 8 * width),
                       "grid_sample");
}

void kiln_draft_roi_align(kiln_draft *d) {
    const kiln_roi_align_attrs *roi = &d->node->attrs.roi_align;
    int width = kiln_draft_channel_run(d), samples = roi->samples ? roi->samples : 2;
    int64_t items = kiln_draft_pixel_items(d, width, 1, 1);
    kiln_draft_define(d, "SAMPLES", roi->samples);
    kiln_draft_define(d, "IS_CENTRED", roi->is_centred);
    kiln_draft_define_float(d, "SCALE", roi->scale);
    kiln_draft_read(d, "BOXES", kiln_draft_input_view(d, 1), KILN_NO_LANES);
    kiln_draft_read(d, "IMAGES", kiln_draft_input_view(d, 2), KILN_NO_LANES);
    add_input_and_output(d);
    double instructions = 100 + samples * samples * (100 + 8.0 * width);
    kiln_draft_propose(d, "roi_align.cl", kiln_draft_spread(d, items, instructions), "roi_align");
}

void kiln_draft_lrn(kiln_draft *d) {
    bool pools = d->task->nodes.count > 1;
    int64_t channels = d->node->inputs[0]->shape.dims[1];
    int widest = (int)kiln_min(kiln_lowest_bit(channels), pools ? 8 : 16);
    for (int width = widest; width >= kiln_max(widest / 2, 1); width /= 2) {
        if (pools) {
            propose_pools(d, width);
            continue;
        }
        int64_t items = kiln_draft_pixel_items(d, width, 1, 1);
        define_lrn(d, width);
        add_input_and_output(d);
        kiln_draft_propose(d, "lrn.cl",
                           kiln_draft_spread(d, items, 40 + lrn_instructions(d, width)), "lrn %d",
                           width);
    }
}
