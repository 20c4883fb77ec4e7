/* OUT = SCALE * A B for each of a batch of matrices, where A is ROWS by DEPTH. A group of 2 by 2
 * warps computes a square of TILE results, and takes STAGE of the depth at a time. */
#include "matrices.cuh"

constexpr int SQUARES = TILE / 32; /* of a warp, each way */
constexpr int ROW_TILES = ceil_div(ROWS, TILE), COLUMN_TILES = ceil_div(COLUMNS, TILE);

using Left = BLOCK_OF(A, TILE, STAGE);
using Right = BLOCK_OF(B, TILE, STAGE);
static_assert(2 * (Left::HALVES + Right::HALVES) <= SHARED_BYTES,
              "the launch gives too little shared memory");

KERNEL run(STEP_PARAMETERS, const A_TYPE *a, const B_TYPE *b, OUT_TYPE *out) {
    START_STEP();
    const uint batch = blockIdx.x / (ROW_TILES * COLUMN_TILES), warp = warp_index();
    const int top = blockIdx.x / COLUMN_TILES % ROW_TILES * TILE;
    const int first_column = blockIdx.x % COLUMN_TILES * TILE;
    const int warp_row = warp / 2 * (TILE / 2), warp_column = warp % 2 * (TILE / 2);
    Narrower narrower;
    Left left = {shared};
    Right right = {shared + Left::HALVES};
    auto fetch = [&](int k) {
        left.fetch(a + A_OFFSET(batch), top, k, ROWS, DEPTH, narrower);
        right.fetch(b + B_OFFSET(batch), first_column, k, COLUMNS, DEPTH, narrower);
    };

    WAIT_FOR_INPUTS();
    fetch(0);
    const Result result = BEGIN_RESULT(batch);
    float sums[SQUARES][SQUARES][8] = {};
    NO_UNROLL
    for (int next = STAGE; next - STAGE < DEPTH; next += STAGE) {
        left.stage();
        right.stage();
        __syncthreads();
        if (next < DEPTH)
            fetch(next);
        UNROLL
        for (int k = 0; k < STAGE; k += 16) {
            Halves<8> rows[SQUARES];
            UNROLL
            for (int i = 0; i < SQUARES; i++) {
                rows[i] = left.square(warp_row + 16 * i, k);
            }
            UNROLL
            for (int j = 0; j < SQUARES; j++) {
                const Halves<8> columns = right.square(warp_column + 16 * j, k);
                UNROLL
                for (int i = 0; i < SQUARES; i++) {
                    multiply_squares(sums[i][j], rows[i], columns);
                }
            }
        }
        if (next < DEPTH)
            __syncthreads();
    }

    UNROLL
    for (int i = 0; i < SQUARES * SQUARES * 4; i++) {
        const int down = i / 4 / SQUARES, across = i / 4 % SQUARES;
        const float *pair = &sums[down][across][i % 4 * 2];
        result.store(top + warp_row + 16 * down + i % 2 * 8 + lane_index() / 4,
                     first_column + warp_column + 16 * across + i / 2 % 2 * 8 +
                         lane_index() % 4 * 2,
                     SCALE * pair[0], SCALE * pair[1], narrower);
    }
    if (narrower.overflowed())
        REPORT_OVERFLOW();
}
