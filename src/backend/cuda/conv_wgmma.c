/* Tilings of kernels/conv_wgmma.cu, and their cost. */
#include "backend/cuda/conv_feed.h"

#include <math.h>

/* The sizes that follow from a tiling, as the kernel works them out. */
typedef struct geometry {
    kiln_cuda_feed feed;
    int weight_stage_bytes;
    int chunks, weight_loads, input_loads; /* per tile */
    int blocks, warpgroups, threads;
    int64_t column_tiles;
} geometry;

static geometry geometry_of(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling) {
    const kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    geometry g = {.blocks = t->team_warpgroups * t->row_blocks,
                  .warpgroups = t->teams * t->team_warpgroups};
    g.feed = kiln_cuda_plan_feed(conv, t->feed, 64 * g.blocks, t->blocks_across);
    g.chunks = g.feed.chunks / t->split;
    g.weight_stage_bytes = 2 * g.feed.map.chunk * t->tile_columns * t->stage_taps;
    g.weight_loads = g.chunks * kiln_cuda_tap_count(conv) / t->stage_taps;
    g.input_loads = g.chunks * g.feed.chunk_copies;
    g.threads = 128 * g.warpgroups + (t->rebalances ? 128 : 64);
    g.column_tiles = conv->groups * kiln_ceil_div(conv->out_c, t->tile_columns);
    return g;
}

/* [chunk][tap][column][channel], with each row's vectors swizzled by the row's address. */
static int64_t place(const kiln_cuda_conv *conv, const kiln_cuda_weight_layout *layout, int column,
                     int tap, int channel) {
    int chunk = layout->chunk, within = channel & (chunk - 1);
    int64_t stage = (int64_t)(channel - within) * kiln_cuda_tap_count(conv) + (int64_t)tap * chunk;
    return stage * layout->tile_columns + column * chunk +
           (within ^ (column * chunk / 8 & (chunk - 8)));
}

/* With a whole warpgroup of feeders, those can hand most of their registers to the others. */
static int feed_registers(int warpgroups) {
    return warpgroups == 2 ? 40 : 32;
}

static int math_registers(int warpgroups) {
    int at_launch = 512 / (warpgroups + 1) / 8 * 8;
    return (at_launch * (warpgroups + 1) - feed_registers(warpgroups)) / warpgroups / 8 * 8;
}

static void describe(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                     kiln_cuda_conv_launch *launch) {
    const kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    geometry g = geometry_of(conv, tiling);
    launch->file = "conv_wgmma.cu";
    launch->groups = (int)(tiling->row_groups * g.column_tiles * t->split);
    launch->threads = g.threads;
    launch->layout = (kiln_cuda_weight_layout){
        .tile_columns = t->tile_columns,
        .group_columns = (int)kiln_round_up(conv->out_c, t->tile_columns),
        .lane_channels = 8,
        .pixels_are_rows = true,
        .vector = 8,
        .spread = {0, 1, 2, 3, 4, 5, 6, 7},
        .column_halves = g.chunks * t->split * kiln_cuda_tap_count(conv) * g.feed.map.chunk,
        .chunk = g.feed.map.chunk,
        .place = place,
    };
    kiln_text_printf(&launch->name, "wgmma %s %dx%d, teams %dx%d, split %d, rings %d+%d%s%s",
                     kiln_cuda_feed_name(t->feed), 64 * g.blocks, t->tile_columns, t->teams,
                     t->team_warpgroups, t->split, t->input_stages,
                     t->weight_stages * t->stage_taps, t->resident ? "r" : "",
                     tiling->groups_per_unit > 1 ? ", half" : "");
    kiln_text *text = &launch->definitions;
    kiln_cuda_describe_feed(&g.feed, t->tile_columns, launch);
    kiln_gpu_define(text, "TEAMS", t->teams);
    kiln_gpu_define(text, "TEAM_WARPGROUPS", t->team_warpgroups);
    kiln_gpu_define(text, "ROW_BLOCKS", t->row_blocks);
    kiln_gpu_define(text, "TILE_COLUMNS", t->tile_columns);
    kiln_gpu_define(text, "SPLIT", t->split);
    kiln_gpu_define(text, "INPUT_STAGES", t->input_stages);
    kiln_gpu_define(text, "WEIGHT_STAGES", t->weight_stages);
    kiln_gpu_define(text, "STAGE_TAPS", t->stage_taps);
    kiln_gpu_define(text, "RESIDENT", t->resident);
    kiln_gpu_define(text, "ROW_TILES", g.feed.tiles);
    kiln_gpu_define(text, "ROW_GROUPS", tiling->row_groups);
    kiln_gpu_define(text, "MATH_REGISTERS", t->rebalances ? math_registers(g.warpgroups) : 0);
    kiln_gpu_define(text, "FEED_REGISTERS", feed_registers(g.warpgroups));
}

/* Shares `budget` bytes between the rings. False if either would be too short to hide a copy. */
static bool choose_stages(kiln_cuda_tiling *tiling, const geometry *g, int64_t turns, int budget) {
    enum {
        MAX_STAGES = 16,
        BARRIER_BYTES = 16 * (2 * MAX_STAGES + 1)
    };
    kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    int fixed = BARRIER_BYTES +
                4 * t->tile_columns * (KILN_CUDA_TABLE_ROWS + (t->split > 1 ? 64 * g->blocks : 0));
    int64_t room = budget - fixed, a = g->feed.stage_bytes, b = g->weight_stage_bytes;
    int64_t input_loads = kiln_min(turns * g->input_loads, MAX_STAGES);
    int64_t weight_loads = kiln_min(turns * g->weight_loads, MAX_STAGES);
    int64_t least_inputs = kiln_min(input_loads, kiln_cuda_has_halo(t->feed) ? 2 : 3);
    int64_t inputs, weights = g->weight_loads;
    t->resident = weights * b + least_inputs * a <= room;
    if (t->resident) {
        inputs = kiln_min(input_loads, (room - weights * b) / a);
    } else {
        inputs = kiln_cuda_has_halo(t->feed) ? least_inputs : kiln_min(input_loads, room / (a + b));
        weights = kiln_min(weight_loads, (room - inputs * a) / b);
        if (inputs < least_inputs || weights < kiln_min(weight_loads, 3))
            return false;
    }
    t->input_stages = (int)inputs;
    t->weight_stages = (int)weights;
    tiling->shared_bytes = (int)(fixed + inputs * a + weights * b);
    return true;
}

/* Tries the most taps to a weight stage first: all of them if the weights can then stay, a row of
 * them if a single tap would be too brief, or one. */
static bool choose_rings(const kiln_cuda_conv *conv, kiln_cuda_tiling *tiling, int64_t turns,
                         int budget, geometry *g) {
    kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    bool is_brief = g->blocks * t->tile_columns * g->feed.map.chunk <= 128 * 64;
    const int choices[] = {kiln_cuda_tap_count(conv), is_brief ? conv->taps.size[1] : 1, 1};
    for (size_t i = kiln_cuda_has_halo(t->feed) ? 0 : 2; i < KILN_COUNT_OF(choices); i++) {
        t->stage_taps = choices[i];
        *g = geometry_of(conv, tiling);
        if (choose_stages(tiling, g, turns, budget) && (i > 0 || t->resident))
            return true;
    }
    return false;
}

static double estimate(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                       const kiln_cuda_tiling *tiling, const geometry *g, int64_t turns) {
    const kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    /* Large clusters do not fit evenly, and leave some multiprocessors idle. */
    double units = ceil(device->gpu.compute_units * (t->split > 2 ? 0.905 : 1));
    double all_groups = (double)tiling->row_groups * g->column_tiles * t->split;
    double groups = ceil(all_groups / units), together = fmin(groups, tiling->groups_per_unit);

    /* For one tile. A narrow product is bound by its operands' way through shared memory. */
    double products = (double)kiln_cuda_tap_count(conv) * kiln_ceil_div(conv->in_c, 16) / t->split;
    double refill = t->resident ? 0 : t->tile_columns / 4.0 / g->blocks;
    double tensor = 1.1 * products * g->blocks *
                    fmax(t->tile_columns / 2.0, 17 + t->tile_columns / 4.0 + 0.6 * refill);
    double prologue = conv->prologue ? g->chunks * (150.0 + 130 * t->row_blocks) : 0;
    double multiply = hypot(tensor, 110.0 * g->weight_loads) + prologue + 150;
    double input_bytes =
        (double)g->input_loads * g->feed.input_rows * 2 * fmax(g->feed.map.chunk, 40);
    double weight_bytes = (double)g->weight_loads * g->weight_stage_bytes;
    double early_bytes = fmin(weight_bytes, (double)t->weight_stages * g->weight_stage_bytes);
    double copied = input_bytes + (t->resident ? 0 : weight_bytes - early_bytes / (double)turns);
    double in_flight =
        (double)t->input_stages * g->feed.stage_bytes + (t->resident ? 0 : early_bytes);
    double copy = copied / fmin(fmin(56, 4400 / fmin(all_groups, units)),
                                together * in_flight / fmin(1100, copied / 56));
    double issue =
        t->row_blocks * t->tile_columns / 2.0 / t->split * kiln_cuda_epilogue_instructions(conv);
    double finish = 150 + issue * fmax(2, 1.15 * t->team_warpgroups);
    if (t->split > 1)
        finish += 500 + 256.0 * g->blocks * t->tile_columns * (1 - 1.0 / t->split) / 11;

    /* Teams, and groups that share a multiprocessor, hide each other's epilogues. */
    double busiest =
        fmax(fmax(copy, together > 1 ? tensor : multiply - 100), issue * t->team_warpgroups * 1.3);
    double alone = fmax(multiply, copy) + finish;
    double per_tile = fmax(busiest + 0.1 * fmin(copy, tensor),
                           (multiply + finish) / (t->teams * (0.3 + 0.7 * together)));
    double work = alone + (groups * (double)turns - 1) * per_tile;
    double memory = kiln_cuda_memory_clocks(conv);
    /* A group that fills the multiprocessor cannot start, nor fetch weights, during the last layer.
     * One that leaves room risks sharing it with a twin while another multiprocessor idles. */
    bool fills = tiling->groups_per_unit == 1 || groups > 1;
    return 2200 + fmax(work, memory) + 0.25 * fmin(work, memory) +
           (fills ? 900 + early_bytes / 100 : 0.08 * work + 0.35 * fmax(work - 9000, 0));
}

static bool has_registers(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                          const geometry *g) {
    const kiln_cuda_wgmma_tiling *t = &tiling->wgmma;
    int sums = t->row_blocks * t->tile_columns / 2;
    int needed = 40 + sums + (conv->residual ? sums / 2 / t->split : 0) +
                 (conv->prologue ? 16 + 18 * t->row_blocks : 0);
    int limit = 512 / (int)kiln_ceil_div(g->threads * tiling->groups_per_unit, 128) / 8 * 8;
    /* The assembler wants one product to fit before any registers are handed over. */
    return t->tile_columns / 2 + 28 <= limit &&
           needed <= (t->rebalances ? math_registers(g->warpgroups) : kiln_min(limit, 248));
}

/* A group takes a whole multiprocessor, or half with the other half left to the next layer, or half
 * beside a second group. */
static void propose_occupancies(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                                kiln_cuda_tiling tiling, kiln_cuda_shortlist *shortlist) {
    static const struct { int fit, launched; } occupancies[] = {{1, 1}, {2, 1}, {2, 2}};
    kiln_cuda_wgmma_tiling *t = &tiling.wgmma;
    int previous_groups = 0;
    for (int i = KILN_COUNT_OF(occupancies) - 1; i >= 0; i--) {
        tiling.groups_per_unit = occupancies[i].fit;
        t->rebalances = false;
        t->stage_taps = 1;
        geometry g = geometry_of(conv, &tiling);
        if (!has_registers(conv, &tiling, &g) && tiling.groups_per_unit == 1 && g.warpgroups > 1) {
            t->rebalances = true;
            g = geometry_of(conv, &tiling);
        }
        int64_t room =
            kiln_max(occupancies[i].launched * device->gpu.compute_units / g.column_tiles, 1);
        int64_t turns = t->split > 1 ? 1 : kiln_ceil_div(g.feed.tiles, room);
        tiling.row_groups = (int)kiln_ceil_div(g.feed.tiles, turns);
        int budget = (device->dynamic_shared_bytes + 1024) / tiling.groups_per_unit - 1024;
        if (turns < t->teams || !has_registers(conv, &tiling, &g) ||
            !kiln_cuda_tensor_map_is_valid(&g.feed.map) ||
            !choose_rings(conv, &tiling, turns, budget, &g) ||
            (tiling.groups_per_unit > 1 && tiling.row_groups == previous_groups))
            continue;
        previous_groups = tiling.row_groups;
        if (tiling.groups_per_unit == 1)
            tiling.shared_bytes = (int)kiln_max(tiling.shared_bytes, budget / 2 + 1);
        tiling.variety = ((g.blocks * 512 + t->tile_columns) * 4 + t->feed) * 16 + t->split;
        tiling.clocks = estimate(device, conv, &tiling, &g, turns);
        kiln_cuda_propose(shortlist, &tiling);
    }
}

static void propose_shapes(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                           kiln_cuda_tiling tiling, kiln_cuda_shortlist *shortlist) {
    kiln_cuda_wgmma_tiling *t = &tiling.wgmma;
    int blocks = t->team_warpgroups * t->row_blocks, fragments = 4 * blocks * t->tile_columns / 32;
    int64_t chunks = kiln_ceil_div(conv->in_c, kiln_cuda_chunk(conv));
    int64_t tiles = kiln_ceil_div(kiln_cuda_pixel_count(conv), 64 * blocks) * conv->groups *
                    kiln_ceil_div(conv->out_c, t->tile_columns);
    for (t->blocks_across = 1; t->blocks_across <= (t->feed == KILN_CUDA_FEED_PATCH ? blocks : 1);
         t->blocks_across++)
        for (t->split = 1; t->split <= (t->teams == 1 ? 8 : 1); t->split++)
            if (blocks % t->blocks_across == 0 && chunks % t->split == 0 &&
                fragments % t->split == 0 &&
                (t->split == 1 || tiles * t->split <= 2 * device->gpu.compute_units))
                propose_occupancies(device, conv, tiling, shortlist);
}

void kiln_cuda_propose_wgmma(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                             kiln_cuda_shortlist *shortlist) {
    static const struct {
        int teams, team_warpgroups;
    } crews[] = {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 2}, {3, 1}, {4, 1}};
    kiln_cuda_tiling tiling = {.describe = describe};
    kiln_cuda_wgmma_tiling *t = &tiling.wgmma;
    int widest = (int)kiln_min(kiln_round_up(conv->out_c, 32), 256);
    for (t->feed = 0; t->feed < KILN_CUDA_FEED_KINDS; t->feed++) {
        for (size_t i = 0; kiln_cuda_can_feed(conv, t->feed) && i < KILN_COUNT_OF(crews); i++) {
            t->teams = crews[i].teams;
            t->team_warpgroups = crews[i].team_warpgroups;
            for (t->tile_columns = 32; t->tile_columns <= widest; t->tile_columns += 32)
                for (t->row_blocks = 1;
                     t->row_blocks <= 4 && t->row_blocks * t->tile_columns <= 384; t->row_blocks++)
                    propose_shapes(device, conv, tiling, shortlist);
        }
    }
}
