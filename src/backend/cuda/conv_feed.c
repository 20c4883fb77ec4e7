#include "backend/cuda/conv_feed.h"

enum {
    MAX_REACH = 127, /* what a tensor map's corners can hold */
    MAX_HALO_TAPS = 49,
    PRODUCT_OPERANDS = 6
};

/* How far the last tap lies from the first. Axis 0 is the height. */
static int reach(const kiln_cuda_conv *conv, int axis) {
    return (conv->taps.size[axis] - 1) * conv->taps.dilation[axis];
}

bool kiln_cuda_can_feed(const kiln_cuda_conv *conv, kiln_cuda_feed_kind kind) {
    const kiln_window *taps = &conv->taps;
    bool is_strided = taps->stride[0] > 1 || taps->stride[1] > 1;
    bool is_pointwise = kiln_cuda_is_pointwise(taps);
    if (reach(conv, 0) > MAX_REACH || reach(conv, 1) > MAX_REACH ||
        (conv->pool > 1 && kind != KILN_CUDA_FEED_PATCH))
        return false;
    if (kiln_cuda_has_halo(kind))
        return !is_strided && (!is_pointwise || conv->pool > 1) &&
               kiln_cuda_tap_count(conv) <= MAX_HALO_TAPS;
    return (kind == KILN_CUDA_FEED_ROWS) == is_pointwise;
}

static void plan_rows(kiln_cuda_feed *feed) {
    kiln_cuda_tensor_map *map = &feed->map;
    map->width *= map->height * map->images;
    map->height = map->images = map->box[1] = 1;
    map->box[0] = feed->input_rows = feed->pixels;
    feed->tiles = kiln_ceil_div(map->width, feed->pixels);
}

static void plan_patch(const kiln_cuda_conv *conv, kiln_cuda_feed *feed) {
    int tile_w = 8 * feed->blocks_across, tile_h = feed->pixels / tile_w;
    feed->map.box[0] = feed->grid_w = tile_w + reach(conv, 1);
    feed->map.box[1] = feed->grid_h = tile_h + reach(conv, 0);
    feed->input_rows = feed->grid_h * feed->grid_w;
    feed->tiles =
        conv->batch * kiln_ceil_div(conv->out_h, tile_h) * kiln_ceil_div(conv->out_w, tile_w);
}

/* Taps, or a strip, in which the padding after a row or an image is that before the next. */
static void plan_run(const kiln_cuda_conv *conv, kiln_cuda_feed *feed) {
    const kiln_window *taps = &conv->taps;
    const int in[2] = {conv->in_h, conv->in_w}, out[2] = {conv->out_h, conv->out_w};
    const bool is_strip = feed->kind == KILN_CUDA_FEED_STRIP;
    kiln_cuda_tensor_map *map = &feed->map;
    int grid[2];
    for (int axis = 0; axis < 2; axis++) {
        int padding = (int)kiln_max(taps->pad_before[axis], taps->pad_after[axis]);
        grid[axis] = is_strip ? (int)kiln_max(in[axis] + padding, out[axis]) : out[axis];
        map->stride[1 - axis] = taps->stride[axis];
        map->first[1 - axis] = -taps->pad_before[axis];
        map->beyond[1 - axis] =
            (grid[axis] - 1) * taps->stride[axis] - taps->pad_before[axis] - (in[axis] - 1);
    }
    feed->grid_h = grid[0];
    feed->grid_w = grid[1];
    int64_t halo = is_strip ? (int64_t)reach(conv, 0) * grid[1] + reach(conv, 1) : 0;
    map->run = feed->input_rows = (int)kiln_min(feed->pixels + halo, INT16_MAX);
    feed->tiles =
        kiln_ceil_div(((conv->batch - 1L) * grid[0] + out[0] - 1) * grid[1] + out[1], feed->pixels);
}

kiln_cuda_feed kiln_cuda_plan_feed(const kiln_cuda_conv *conv, kiln_cuda_feed_kind kind, int pixels,
                                   int blocks_across) {
    kiln_cuda_feed feed = {
        .kind = kind,
        .pixels = pixels,
        .blocks_across = blocks_across,
        .map = {conv->groups * conv->in_c, conv->in_w, conv->in_h, conv->batch, conv->in_pitch,
                kiln_cuda_chunk(conv)},
        .grid_h = 1,
        .grid_w = 1,
        .chunks = (int)kiln_ceil_div(conv->in_c, kiln_cuda_chunk(conv)),
        .chunk_copies = kiln_cuda_has_halo(kind) ? 1 : kiln_cuda_tap_count(conv),
    };
    if (kind == KILN_CUDA_FEED_ROWS)
        plan_rows(&feed);
    else if (kind == KILN_CUDA_FEED_PATCH)
        plan_patch(conv, &feed);
    else
        plan_run(conv, &feed);
    feed.stage_bytes = (int)kiln_round_up(2 * feed.map.chunk * feed.input_rows, 1024);
    return feed;
}

const char *kiln_cuda_feed_name(kiln_cuda_feed_kind kind) {
    static const char *const names[] = {"rows", "taps", "strip", "patch"};
    return names[kind];
}

/* Inline assembly has no loops, so the list of a thread's sums is written out here. */
static void define_product(kiln_text *text, int width) {
    kiln_text_printf(text, "#define PRODUCT_SHAPE \"m64n%dk16\"\n#define PRODUCT_SUMS", width);
    for (int i = 0; i < width / 2; i++)
        kiln_text_printf(text, "%s \"+f\"(sums[%d])", i ? "," : "", i);
    kiln_text_printf(text, "\n#define PRODUCT_SUM_NAMES \"");
    for (int i = 0; i < width / 2; i++)
        kiln_text_printf(text, "%s%%%d", i ? "," : "", i);
    kiln_text_printf(text, "\"\n");
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        kiln_text_printf(text, "#define OPERAND_%d \"%%%d\"\n", i, width / 2 + i);
}

void kiln_cuda_describe_feed(const kiln_cuda_feed *feed, int width, kiln_cuda_conv_launch *launch) {
    kiln_text *text = &launch->definitions;
    launch->map = feed->map;
    kiln_gpu_define(text, "FEED", feed->kind);
    kiln_gpu_define(text, "TILE_PIXELS", feed->pixels);
    kiln_gpu_define(text, "BLOCKS_ACROSS", feed->blocks_across);
    kiln_gpu_define(text, "CHUNK", feed->map.chunk);
    kiln_gpu_define(text, "GRID_H", feed->grid_h);
    kiln_gpu_define(text, "GRID_W", feed->grid_w);
    kiln_gpu_define(text, "INPUT_ROWS", feed->input_rows);
    define_product(text, width);
}
