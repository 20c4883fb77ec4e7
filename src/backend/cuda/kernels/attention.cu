/* OUT = OUT_SCALE * softmax(SCALE * A B + BIAS) VALUES for each of a batch of matrices. A is ROWS
 * queries of DEPTH, B has KEYS columns, and VALUES is KEYS by COLUMNS. The scores stay in
 * registers, in FP32.
 *
 * A warp has 16 queries. The group goes through the keys in blocks, and WARPS_K warps share each
 * block, WARP_KEYS to a warp. A warp keeps its sums relative to the largest score that it has seen,
 * and rescales them when that grows. */
#include "activation.h"
#include "matrices.cuh"

constexpr int TILE_ROWS = 16 * WARPS_M, ROW_TILES = ceil_div(ROWS, TILE_ROWS);
constexpr int BLOCK_KEYS = WARPS_K * WARP_KEYS;
/* In squares of 16. */
constexpr int DEPTH_SQUARES = ceil_div(DEPTH, 16), COLUMN_SQUARES = ceil_div(COLUMNS, 16);
constexpr int KEY_SQUARES = WARP_KEYS / 16;

using Queries = BLOCK_OF(A, TILE_ROWS, 16 * DEPTH_SQUARES);
using Keys = BLOCK_OF(B, BLOCK_KEYS, 16 * DEPTH_SQUARES);
using Values = BLOCK_OF(VALUES, 16 * COLUMN_SQUARES, BLOCK_KEYS);

/* What one warp found for one query. They replace the blocks in shared memory. */
struct alignas(8) Part {
    float mixed[16 * COLUMN_SQUARES], peak, total, padding[6];
};
static_assert(2 * (Queries::HALVES + Keys::HALVES + Values::HALVES) <= SHARED_BYTES &&
                  WARPS_K * TILE_ROWS * sizeof(Part) <= SHARED_BYTES,
              "the launch gives too little shared memory");

#define NO_SCORE as_float(0xff800000u) /* minus infinity */

/* A score's weight beside that of the largest one, of which there may be none yet. */
FUNCTION float weight_of(float score, float peak) {
    return fast_exp2((score - (peak == NO_SCORE ? 0 : peak)) * LOG2_OF_E);
}

/* Of a square's eight sums in a lane: the i-th one's row, as upper or lower, and its column. */
FUNCTION int half_of(int i) {
    return i / 2 % 2;
}

FUNCTION int column_of(int i) {
    return i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
}

FUNCTION float widen(float value) {
    return value;
}

FUNCTION float widen(ushort half) {
    return half_at<2>({{half}}, 0);
}

/* One lane's share of a warp's 16 queries: two rows. */
struct Attention {
    float peak[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, mixed[COLUMN_SQUARES][8] = {};
    float scores[KEY_SQUARES][8];

    FUNCTION void score(const Queries &queries, int row, const Keys &keys, int key) {
        UNROLL
        for (int i = 0; i < 8 * KEY_SQUARES; i++) {
            scores[i / 8][i % 8] = 0;
        }
        UNROLL
        for (int k = 0; k < 16 * DEPTH_SQUARES; k += 16) {
            const Halves<8> rows = queries.square(row, k);
            UNROLL
            for (int i = 0; i < KEY_SQUARES; i++) {
                multiply_squares(scores[i], rows, keys.square(key + 16 * i, k));
            }
        }
    }

    /* `row` and `key` count through the whole matrix. */
    FUNCTION void adjust(const BIAS_TYPE *bias, int row, int key) {
        UNROLL
        for (int i = 0; i < 8 * KEY_SQUARES; i++) {
            int down = min(row + half_of(i) * 8 + lane_index() / 4, ROWS - 1);
            int across = key + i / 8 * 16 + column_of(i % 8);
            float &score = scores[i / 8][i % 8];
            if (KEYS % BLOCK_KEYS != 0 && across >= KEYS)
                score = NO_SCORE;
            else if (HAS_BIAS)
                score = SCALE * score +
                        widen(bias[down * BIAS_OUTER_STRIDE + across * BIAS_INNER_STRIDE]);
            else
                score *= SCALE;
        }
    }

    /* Turns the scores into weights. A row lies in four neighbouring lanes. */
    FUNCTION void weigh() {
        float earlier[2] = {peak[0], peak[1]}, fading[2];
        UNROLL
        for (int i = 0; i < 8 * KEY_SQUARES; i++) {
            peak[half_of(i)] = fmaxf(peak[half_of(i)], scores[i / 8][i % 8]);
        }
        UNROLL
        for (int half = 0; half < 2; half++) {
            peak[half] = fmaxf(peak[half], __shfl_xor_sync(~0u, peak[half], 1));
            peak[half] = fmaxf(peak[half], __shfl_xor_sync(~0u, peak[half], 2));
            fading[half] = KEYS > BLOCK_KEYS ? weight_of(earlier[half], peak[half]) : 1;
            total[half] *= fading[half];
        }
        UNROLL
        for (int i = 0; i < 8 * COLUMN_SQUARES; i++) {
            mixed[i / 8][i % 8] *= fading[half_of(i)];
        }
        UNROLL
        for (int i = 0; i < 8 * KEY_SQUARES; i++) {
            scores[i / 8][i % 8] = weight_of(scores[i / 8][i % 8], peak[half_of(i)]);
            total[half_of(i)] += scores[i / 8][i % 8];
        }
    }

    /* A square of sums has the order that a square of operands needs. */
    FUNCTION void mix(const Values &values, int key) {
        UNROLL
        for (int i = 0; i < KEY_SQUARES; i++) {
            const Halves<8> weights = Narrower{}.vector(scores[i]);
            UNROLL
            for (int j = 0; j < COLUMN_SQUARES; j++) {
                multiply_squares(mixed[j], weights, values.square(16 * j, key + 16 * i));
            }
        }
    }

    FUNCTION void publish(Part *rows) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            Part &part = rows[8 * half + lane_index() / 4];
            total[half] += __shfl_xor_sync(~0u, total[half], 1);
            total[half] += __shfl_xor_sync(~0u, total[half], 2);
            if (lane_index() % 4 == 0) {
                part.peak = peak[half];
                part.total = total[half];
            }
        }
        UNROLL
        for (int i = 0; i < 8 * COLUMN_SQUARES; i++) {
            rows[8 * half_of(i) + lane_index() / 4].mixed[i / 8 * 16 + column_of(i % 8)] =
                mixed[i / 8][i % 8];
        }
    }
};

/* Merges the warps' parts, which are [warp][row]. Each row has its own few threads. */
FUNCTION void finish(const Part *parts, int top, const Result &result, Narrower &narrower) {
    constexpr int ROW_THREADS = THREADS / TILE_ROWS;
    const int row = threadIdx.x / ROW_THREADS;
    float peak = NO_SCORE, total = 0, weights[WARPS_K];
    UNROLL
    for (int k = 0; k < WARPS_K; k++) {
        peak = fmaxf(peak, parts[k * TILE_ROWS + row].peak);
    }
    UNROLL
    for (int k = 0; k < WARPS_K; k++) {
        weights[k] = weight_of(parts[k * TILE_ROWS + row].peak, peak);
        total += weights[k] * parts[k * TILE_ROWS + row].total;
    }
    const float factor = OUT_SCALE * fast_reciprocal(total);
    UNROLL
    for (int round = 0; round < ceil_div(COLUMNS, 2 * ROW_THREADS); round++) {
        const int column = 2 * (round * ROW_THREADS + threadIdx.x % ROW_THREADS);
        float pair[2] = {};
        UNROLL
        for (int i = 0; i < 2 * WARPS_K && column < COLUMNS; i++) {
            pair[i % 2] += weights[i / 2] * parts[i / 2 * TILE_ROWS + row].mixed[column + i % 2];
        }
        result.store(top + row, column, factor * pair[0], factor * pair[1], narrower);
    }
}

KERNEL run(STEP_PARAMETERS, const A_TYPE *a, const B_TYPE *b, OUT_TYPE *out, const VALUES_TYPE *v,
           const BIAS_TYPE *bias) {
    START_STEP();
    const uint batch = blockIdx.x / ROW_TILES, warp = warp_index();
    const int top = blockIdx.x % ROW_TILES * TILE_ROWS;
    const int warp_row = warp % WARPS_M * 16, warp_key = warp / WARPS_M * WARP_KEYS;
    Narrower narrower;
    Queries queries = {shared};
    Keys keys = {shared + Queries::HALVES};
    Values values = {shared + Queries::HALVES + Keys::HALVES};
    auto fetch = [&](int key) {
        keys.fetch(b + B_OFFSET(batch), key, 0, KEYS, DEPTH, narrower);
        values.fetch(v + VALUES_OFFSET(batch), 0, key, COLUMNS, KEYS, narrower);
    };

    WAIT_FOR_INPUTS();
    queries.fetch(a + A_OFFSET(batch), top, 0, ROWS, DEPTH, narrower);
    fetch(0);
    const Result result = BEGIN_RESULT(batch);
    queries.stage();
    Attention attention;
    NO_UNROLL
    for (int key = 0; key < KEYS; key += BLOCK_KEYS) {
        keys.stage();
        values.stage();
        __syncthreads();
        if (key + BLOCK_KEYS < KEYS)
            fetch(key + BLOCK_KEYS);
        if (key + warp_key < KEYS && top + warp_row < ROWS) {
            attention.score(queries, warp_row, keys, warp_key);
            attention.adjust(bias + BIAS_OFFSET(batch), top + warp_row, key + warp_key);
            attention.weigh();
            attention.mix(values, warp_key);
        }
        __syncthreads();
    }

    Part *parts = reinterpret_cast<Part *>(shared);
    attention.publish(parts + 16 * warp);
    __syncthreads();
    finish(parts, top, result, narrower);
    if (narrower.overflowed())
        REPORT_OVERFLOW();
}
