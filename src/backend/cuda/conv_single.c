/* Tilings of kernels/conv_single.cu, and their cost. */
#include "backend/cuda/conv_feed.h"

enum {
    TILE_COLUMNS = 64,
    MAX_PIXELS = 256,
    MAX_STEPS = 160, /* they are all unrolled, and more weights come faster through a ring */
    PAIR_BYTES = 16 * (TILE_COLUMNS / 2 + 1),
};

static kiln_cuda_feed feed_of(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling) {
    return kiln_cuda_plan_feed(conv, tiling->single.feed, tiling->single.pixels, 1);
}

/* Of 16 channels of one tap. */
static int step_count(const kiln_cuda_conv *conv, const kiln_cuda_feed *feed) {
    return feed->chunks * kiln_cuda_tap_count(conv) * (feed->map.chunk / 16);
}

static int batch_steps(const kiln_cuda_conv *conv, const kiln_cuda_feed *feed, int warpgroups) {
    return (kiln_cuda_has_halo(feed->kind) ? conv->taps.size[1] : 1) * feed->map.chunk / 16 /
           warpgroups;
}

/* [chunk][tap][step][warp][lane][half of the step][row][pair], where a lane has two rows. */
static int64_t place(const kiln_cuda_conv *conv, const kiln_cuda_weight_layout *layout, int column,
                     int tap, int channel) {
    int within = channel % layout->chunk;
    int64_t k =
        (int64_t)(channel - within) * kiln_cuda_tap_count(conv) + tap * layout->chunk + within;
    return k / 16 * 1024 + column / 16 * 256 + column % 8 * 32 + k % 16 / 8 * 4 +
           column % 16 / 8 * 2;
}

static void describe(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                     kiln_cuda_conv_launch *launch) {
    const kiln_cuda_single_tiling *t = &tiling->single;
    kiln_cuda_feed feed = feed_of(conv, tiling);
    launch->file = "conv_single.cu";
    launch->groups = (int)(feed.tiles * kiln_ceil_div(conv->out_c, TILE_COLUMNS));
    launch->threads = 128 * t->warpgroups;
    launch->layout = (kiln_cuda_weight_layout){
        .tile_columns = TILE_COLUMNS,
        .group_columns = (int)kiln_round_up(conv->out_c, TILE_COLUMNS),
        .lane_channels = 2,
        .vector = 8,
        .spread = {0, 1, 8, 9, 16, 17, 24, 25},
        .column_halves = 16 * step_count(conv, &feed),
        .chunk = feed.map.chunk,
        .place = place,
    };
    kiln_text_printf(&launch->name, "single %s %dx%d, warpgroups %d, depth %d",
                     kiln_cuda_feed_name(t->feed), t->pixels, TILE_COLUMNS, t->warpgroups,
                     t->depth);
    kiln_cuda_describe_feed(&feed, t->pixels, launch);
    kiln_gpu_define(&launch->definitions, "WARPGROUPS", t->warpgroups);
    kiln_gpu_define(&launch->definitions, "DEPTH", t->depth);
}

static double estimate(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                       const kiln_cuda_feed *feed) {
    const kiln_cuda_single_tiling *t = &tiling->single;
    double steps = step_count(conv, feed), warpgroup_steps = steps / t->warpgroups;
    double batches = warpgroup_steps / batch_steps(conv, feed, t->warpgroups);
    double multiply = 0.55 * steps * t->pixels + 6 * warpgroup_steps + 60 * batches;
    double late_weights = 32 * steps * (1 - t->depth / batches);
    double finish = t->pixels * (13 + 0.7 * kiln_cuda_epilogue_instructions(conv)) +
                    (t->warpgroups > 2 ? 360 : 0);
    return 2700 + multiply + late_weights + finish;
}

/* A group's weights take most of the registers, or leave half for the layers on either side. */
static void propose_depths(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                           kiln_cuda_tiling tiling, const kiln_cuda_feed *feed,
                           kiln_cuda_shortlist *shortlist) {
    static const int group_registers[] = {52 << 10, 32 << 10};
    kiln_cuda_single_tiling *t = &tiling.single;
    int stages = feed->chunks * feed->chunk_copies, steps = step_count(conv, feed) / t->warpgroups;
    int per_batch = batch_steps(conv, feed, t->warpgroups), batches = steps / per_batch;
    int64_t bytes = kiln_max((int64_t)stages * feed->stage_bytes,
                             t->warpgroups * (t->pixels / 2) * PAIR_BYTES) +
                    8 * stages;
    if (step_count(conv, feed) > MAX_STEPS || stages > 128 || bytes > device->dynamic_shared_bytes)
        return;
    tiling.shared_bytes = (int)bytes;
    for (size_t i = 0; i < KILN_COUNT_OF(group_registers); i++) {
        int registers = (int)kiln_min(group_registers[i] / (128 * t->warpgroups), 248);
        int depth = (int)kiln_min((registers - t->pixels / 2 - 20) / (4 * per_batch), batches);
        if (depth < kiln_min(batches, 3) || depth == t->depth)
            continue;
        t->depth = depth;
        tiling.variety = t->warpgroups;
        tiling.clocks = estimate(conv, &tiling, feed);
        kiln_cuda_propose(shortlist, &tiling);
    }
}

void kiln_cuda_propose_single(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                              kiln_cuda_shortlist *shortlist) {
    if (conv->groups > 1 || conv->pool > 1 || conv->prologue ||
        !kiln_cuda_has_aligned_channels(conv->out[0]))
        return;
    kiln_cuda_tiling tiling = {.describe = describe, .groups_per_unit = 1};
    kiln_cuda_single_tiling *t = &tiling.single;
    for (t->feed = 0; t->feed < KILN_CUDA_FEED_KINDS; t->feed++) {
        /* A tile is worth trying only if it is the smallest that gives its number of groups. */
        int64_t most_tiles = device->gpu.compute_units / kiln_ceil_div(conv->out_c, TILE_COLUMNS);
        for (t->pixels = 16; t->pixels <= MAX_PIXELS && kiln_cuda_can_feed(conv, t->feed);
             t->pixels += 8) {
            kiln_cuda_feed feed = feed_of(conv, &tiling);
            if (feed.tiles > most_tiles || !kiln_cuda_tensor_map_is_valid(&feed.map))
                continue;
            most_tiles = feed.tiles - 1;
            for (t->warpgroups = 1; t->warpgroups <= feed.map.chunk / 16; t->warpgroups *= 2)
                propose_depths(device, conv, tiling, &feed, shortlist);
        }
    }
}
