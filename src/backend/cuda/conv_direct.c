/* Tilings of kernels/conv_direct.cu, and their cost. */
#include "backend/cuda/conv.h"

#include <math.h>

static int warp_steps(const kiln_cuda_conv *conv, int warps_k) {
    return (int)kiln_ceil_div(kiln_cuda_tap_count(conv) * kiln_ceil_div(conv->in_c, 8),
                              4 * warps_k);
}

/* [step][product][half of the step][lane][pair][row], where a step is four vectors, a product has
 * 16 rows, and a lane has two rows and one of the vectors. */
static int64_t place(const kiln_cuda_conv *conv, const kiln_cuda_weight_layout *layout, int column,
                     int tap, int channel) {
    int64_t vector = (int64_t)tap * ((conv->in_c + 7) / 8) + channel / 8;
    int64_t product = vector / 4 * (layout->tile_columns / 16) + column / 16;
    return 512 * product + 8 * (column % 8 * 4 + vector % 4) + column % 16 / 8 * 2;
}

static int64_t group_count(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling) {
    return tiling->row_groups * conv->groups *
           kiln_ceil_div(conv->out_c, tiling->direct.warps_n * tiling->direct.warp_columns);
}

static void describe(const kiln_cuda_conv *conv, const kiln_cuda_tiling *tiling,
                     kiln_cuda_conv_launch *launch) {
    const kiln_cuda_direct_tiling *t = &tiling->direct;
    launch->file = "conv_direct.cu";
    launch->groups = (int)group_count(conv, tiling);
    launch->threads = 32 * t->warps_m * t->warps_n * t->warps_k;
    launch->layout = (kiln_cuda_weight_layout){
        .tile_columns = t->warp_columns,
        .group_columns = (int)kiln_round_up(conv->out_c, t->warps_n * t->warp_columns),
        .lane_channels = (int)kiln_min(t->warp_columns / 8, t->warps_k > 1 ? 4 : 8),
        .vector = 8,
        .spread = {0, 1, 4, 5, 256, 257, 260, 261},
        .column_halves = 32 * t->warps_k * warp_steps(conv, t->warps_k),
        .place = place,
    };
    kiln_text_printf(&launch->name, "direct %dx%d, warps %dx%dx%d, depth %d", 8 * t->row_blocks,
                     t->warp_columns, t->warps_m, t->warps_n, t->warps_k, t->weight_depth);
    kiln_text *text = &launch->definitions;
    kiln_gpu_define(text, "ROW_BLOCKS", t->row_blocks);
    kiln_gpu_define(text, "WARP_COLUMNS", t->warp_columns);
    kiln_gpu_define(text, "WARPS_M", t->warps_m);
    kiln_gpu_define(text, "WARPS_N", t->warps_n);
    kiln_gpu_define(text, "WARPS_K", t->warps_k);
    kiln_gpu_define(text, "WEIGHT_DEPTH", t->weight_depth);
    kiln_gpu_define(text, "INPUT_DEPTH", t->input_depth);
}

/* Puts as many steps in flight as fit. Returns the registers that a thread then needs, or 0. */
static int choose_depths(const kiln_cuda_conv *conv, kiln_cuda_tiling *tiling, int steps,
                         int warps) {
    kiln_cuda_direct_tiling *t = &tiling->direct;
    int limit = (int)kiln_min(512 / kiln_ceil_div(warps, 4), 248);
    int per_weights = t->warp_columns / 2, per_input = 4 * t->row_blocks + 1;
    int fixed =
        (conv->prologue ? 56 : 32) + t->row_blocks * t->warp_columns / 4 + 3 * t->row_blocks;
    int room = limit - fixed;
    if (steps <= 12 && steps * per_weights + kiln_min(steps, 2) * per_input <= room) {
        t->weight_depth = steps;
        t->input_depth = (int)kiln_min(steps, (room - steps * per_weights) / per_input);
    } else {
        t->weight_depth = t->input_depth = (int)kiln_min(room / (per_weights + per_input), 8);
        if (t->weight_depth < 2)
            return 0;
    }
    return fixed + t->weight_depth * per_weights + t->input_depth * per_input;
}

static double estimate(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                       const kiln_cuda_tiling *tiling, int steps, int registers) {
    const kiln_cuda_direct_tiling *t = &tiling->direct;
    int warps = t->warps_m * t->warps_n * t->warps_k, products = t->warp_columns / 16;
    double groups = (double)kiln_ceil_div(group_count(conv, tiling), device->gpu.compute_units);
    double resident = fmax(1, floor(2048.0 / (warps * registers))), waves = ceil(groups / resident);
    double rows = fmin(8.0 * t->row_blocks, (double)kiln_cuda_pixel_count(conv));
    double early_steps = t->weight_depth / waves; /* whose weights come during the last layer */
    double sums = t->row_blocks * t->warp_columns / 4.0;

    /* What one multiprocessor's units must do, and the chain that one warp cannot shorten. */
    double warp_turns = groups * warps * steps;
    double tensor = warp_turns * 2 * t->row_blocks * products * 1.7;
    double l1 = warp_turns * (rows + 8 * products * (1 - early_steps / steps));
    double l2 = groups * t->warps_k * 64 *
                (steps * rows * t->warps_m / fmin(kiln_cuda_tap_count(conv), 2.5) +
                 (steps - early_steps) * t->warp_columns * t->warps_n) /
                40;
    double trips = ceil((double)steps / t->input_depth);
    double chain = 350 * trips + 2 * steps * fmax(18, 7.0 * t->row_blocks * products);
    if (conv->prologue) /* a loop that is not unrolled cannot fetch its terms ahead */
        chain += steps * (25.0 * t->row_blocks + (t->weight_depth < steps ? 250 : 10));
    double gather = t->warps_k > 1 ? 120 + groups * warps * sums * 2 : 0;
    double finish = fmax(8, sums / t->warps_k) * kiln_cuda_epilogue_instructions(conv) *
                    fmax(2, groups * warps / 4);
    double throughput = fmax(fmax(tensor, l1), fmax(l2, kiln_cuda_memory_clocks(conv)));
    double crowding = groups * warps * registers > 1024 ? 250 : 0; /* no room for the next layer */
    return 1500 + hypot(waves * chain, throughput) + 0.3 * (tensor + l1 + l2) + gather + finish +
           crowding + (waves - 1) * 700 + 4 * groups * warps + 90 * fmin(groups - 1, 6) +
           groups * warps * early_steps * t->warp_columns * 64 / 150;
}

static void propose_warps(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                          kiln_cuda_tiling tiling, kiln_cuda_shortlist *shortlist) {
    static const int splits[] = {1, 2, 3, 4, 5, 6, 8, 9, 12, 16};
    kiln_cuda_direct_tiling *t = &tiling.direct;
    int rows = 8 * t->row_blocks * t->warps_m, columns = t->warp_columns * t->warps_n;
    if (rows >= 2 * kiln_round_up(kiln_cuda_pixel_count(conv), 8) ||
        columns >= 2 * kiln_round_up(conv->out_c, 16))
        return;
    tiling.row_groups = (int)kiln_ceil_div(kiln_cuda_pixel_count(conv), rows);
    tiling.variety = rows << 16 | columns;
    for (size_t i = 0, previous_steps = 0; i < KILN_COUNT_OF(splits); i++) {
        t->warps_k = splits[i];
        int warps = t->warps_m * t->warps_n * t->warps_k, steps = warp_steps(conv, t->warps_k);
        if (warps > 16 || (size_t)steps == previous_steps)
            continue;
        previous_steps = steps;
        int registers = choose_depths(conv, &tiling, steps, warps);
        tiling.shared_bytes = t->warps_k > 1 ? warps * 8 * t->row_blocks * t->warp_columns * 4 : 0;
        if (!registers || tiling.shared_bytes > device->dynamic_shared_bytes)
            continue;
        tiling.clocks = estimate(device, conv, &tiling, steps, registers);
        kiln_cuda_propose(shortlist, &tiling);
    }
}

void kiln_cuda_propose_direct(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                              kiln_cuda_shortlist *shortlist) {
    kiln_cuda_tiling tiling = {.describe = describe, .groups_per_unit = 1};
    kiln_cuda_direct_tiling *t = &tiling.direct;
    for (t->row_blocks = 1; t->row_blocks <= 8; t->row_blocks += t->row_blocks < 4 ? 1 : 4)
        for (t->warp_columns = 16; t->warp_columns <= 64; t->warp_columns *= 2)
            for (t->warps_m = 1; t->warps_m <= 8; t->warps_m *= 2)
                for (t->warps_n = 1; t->warps_n <= 4; t->warps_n *= 2)
                    propose_warps(device, conv, tiling, shortlist);
}
