/* The depthwise convolutions that sliding.c does not take, and those with small groups: a vector of
 * channels for a run of neighbouring pixels at a time. */
#include "backend/cpu/kernels/epilogue.h"

#define RUN 8
#define GROUP_TAPS 3

/* For a constant stride. Each input is loaded once for each member of its group, and meets every
 * tap that needs it. Bit j of `inside` is set if the run's input column j exists. */
INLINE void group_run(const kiln_cpu_depthwise_row *row, tile t, uint32_t inside, int stride) {
    vec sums[RUN];
    start_tile(sums, t, &row->target);
    const int64_t pitch = row->pitch, tap_stride = row->weight_tap_stride;
    const int depth = row->depth;
    for (int y = 0, k = 0; y < row->rows; k = k + 1 < depth ? k + 1 : 0, y += k == 0) {
        const float *weights =
            row->weights + y * row->weight_row_stride + k * row->weight_depth_stride;
        const ivec members = (vec_lane_numbers() & -depth) + k; /* each lane's group's k-th input */
        vec taps[GROUP_TAPS];
        UNROLL
        for (int tap = 0; tap < GROUP_TAPS; tap++)
            taps[tap] = vec_load(weights + tap * tap_stride + t.column);
        int64_t at = y * row->row_stride + (t.row * stride - row->pad) * pitch + t.column;
        UNROLL
        for (int j = 0; j < (RUN - 1) * stride + GROUP_TAPS; j++, at += pitch) {
            if (__builtin_expect(!(inside >> j & 1), 0))
                continue;
            vec input = vec_permute(vec_load_part(row->in + at, t.last_lanes), members);
            UNROLL
            for (int x = 0; x < RUN; x++) {
                if (j >= x * stride && j < x * stride + GROUP_TAPS)
                    sums[x] = vec_fma(input, taps[j - x * stride], sums[x]);
            }
        }
    }
    store_tile(sums, t, &row->target);
}

/* Bits from `first` up to `end`, which may lie outside 0 to 31. */
INLINE uint32_t bit_range(int first, int end) {
    uint32_t below_end = end >= 31 ? INT32_MAX : end <= 0 ? 0 : (1U << end) - 1;
    return first <= 0 ? below_end : first >= 31 ? 0 : below_end >> first << first;
}

INLINE void group_row(const kiln_cpu_depthwise_row *row, int stride) {
    for (int x = 0; x < row->out_width; x += RUN) {
        int pixels = row->out_width - x < RUN ? row->out_width - x : RUN;
        int left = x * stride - row->pad, c = 0;
        uint32_t inside = bit_range(-left, row->in_width - left);
        for (; c + LANES <= row->channels; c += LANES)
            group_run(row, (tile){RUN, 1, pixels, LANES, x, c}, inside, stride);
        if (c < row->channels)
            group_run(row, (tile){RUN, 1, pixels, row->channels - c, x, c}, inside, stride);
        finish_curves(&row->target, x, pixels, row->channels);
    }
}

/* For any window. */
static void gather_run(const kiln_cpu_depthwise_row *row, int first, int pixels, int channel) {
    tile t = {RUN, 1, pixels, lanes_of(row->channels - channel), first, channel};
    vec sums[RUN];
    start_tile(sums, t, &row->target);
    for (int y = 0; y < row->rows; y++) {
        const float *in = row->in + y * row->row_stride + channel;
        const float *weights = row->weights + y * row->weight_row_stride + channel;
        for (int tap = 0; tap < row->size; tap++) {
            vec weight = vec_load(weights + tap * row->weight_tap_stride);
            int64_t column = (int64_t)first * row->stride - row->pad + tap * row->dilation;
            UNROLL
            for (int x = 0; x < RUN; x++, column += row->stride) {
                if ((uint64_t)column < (uint64_t)row->in_width)
                    sums[x] = vec_fma(vec_load_part(in + column * row->pitch, t.last_lanes), weight,
                                      sums[x]);
            }
        }
    }
    store_tile(sums, t, &row->target);
}

static void gather_row(const kiln_cpu_depthwise_row *row) {
    for (int x = 0; x < row->out_width; x += RUN) {
        int pixels = row->out_width - x < RUN ? row->out_width - x : RUN;
        for (int c = 0; c < row->channels; c += LANES)
            gather_run(row, x, pixels, c);
        finish_curves(&row->target, x, pixels, row->channels);
    }
}

void KERNEL(depthwise_row)(const kiln_cpu_depthwise_row *row) {
    if (row->depth <= 1)
        gather_row(row);
    else if (row->stride == 1)
        group_row(row, 1);
    else
        group_row(row, 2);
}
