/* Nearest, bilinear and bicubic resizing, with TAPS of 1, 2 or 4 along each axis. A thread computes
 * REPEATS pixels of WIDTH channels. */
#include "operands.h"

typedef struct {
    int cell[TAPS];
    float weight[TAPS];
} taps;

/* Keys's kernel. */
FUNCTION float cubic_weight(float distance) {
    if (distance <= 1.0f)
        return ((CUBIC_A + 2.0f) * distance - (CUBIC_A + 3.0f)) * distance * distance + 1.0f;
    return CUBIC_A * (((distance - 5.0f) * distance + 8.0f) * distance - 4.0f);
}

/* The coordinate is an exact fraction. COORDINATE is int where that can hold it, else long. */
#define TAPS_AT(A, i, size) taps_at((COORDINATE)(i)*STEP_##A + ORIGIN_##A, DENOMINATOR_##A, size)

FUNCTION taps taps_at(COORDINATE numerator, COORDINATE denominator, int size) {
    const COORDINATE whole = numerator / denominator - (numerator % denominator < 0);
    const float fraction = (float)(numerator - whole * denominator) * (1.0f / (float)denominator);
    taps result;
    EACH (i, TAPS) {
        const int offset = TAPS == 4 ? i - 1 : i;
        const float distance = fabs(offset - fraction);
        result.cell[i] = (int)GREATER(LESSER(whole + offset, size - 1), 0);
        result.weight[i] = TAPS == 1 ? 1.0f : TAPS == 2 ? 1.0f - distance : cubic_weight(distance);
    }
    return result;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint first = GROUP_ID * (THREADS * REPEATS) + THREAD_ID;
    float sums[REPEATS][WIDTH];
    AWAIT_INPUTS();
    EACH (r, REPEATS) {
        const position p = ITEM_AT(first + r * THREADS);
        const taps rows = TAPS_AT(H, p.at[2], X_D2), columns = TAPS_AT(W, p.at[3], X_D3);
        EACH (i, TAPS * TAPS) {
            const float weight = rows.weight[i / TAPS] * columns.weight[i % TAPS];
            float cell[WIDTH];
            LOAD(cell, X,
                 OFFSET_NCHW(X, p.at[0], p.at[1], rows.cell[i / TAPS], columns.cell[i % TAPS]),
                 WIDTH, lanes_before(Y_D1, p.at[1], WIDTH));
            EACH (lane, WIDTH)
                sums[r][lane] = i ? sums[r][lane] + weight * cell[lane] : weight * cell[lane];
        }
    }
    EACH (r, REPEATS) {
        const position p = ITEM_AT(first + r * THREADS);
        if (first + r * THREADS < ITEM_COUNT)
            STORE(Y, OFFSET(Y, p), sums[r], WIDTH, lanes_before(Y_D1, p.at[1], WIDTH));
    }
}
