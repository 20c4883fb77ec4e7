/* Sliding windows. Each name ends in _H or _W, which the macros take as `A`.
 *
 * Output i reads TAPS input cells, DILATION apart, from i * STRIDE - PAD. A transposed convolution
 * is PHASES interleaved ordinary ones with their own weights: output i * PHASES + phase reads from
 * one cell further on if phase + PHASE_SHIFT reaches PHASES.
 *
 * A thread that computes a TILE of neighbouring outputs reads each cell under it once. Those lie on
 * a grid with a spacing of GRID. */
#include "operands.h"

#define ORIGIN(A, i, phase) \
    ((i)*STRIDE_##A - PAD_##A + (int)(((uint)(phase) + PHASE_SHIFT_##A) / PHASES_##A))
#define CELLS(A) (((TILE_##A - 1) * STRIDE_##A + (TAPS_##A - 1) * DILATION_##A) / GRID_##A + 1)

/* Which tap of the tile's output `i` reads a cell of the grid, or -1. */
#define TAP(A, cell, i) tap_at((cell)*GRID_##A - (i)*STRIDE_##A, DILATION_##A, TAPS_##A)

FUNCTION int tap_at(int distance, int dilation, int taps) {
    return distance % dilation == 0 && is_within(distance / dilation, taps) ? distance / dilation
                                                                            : -1;
}

/* Small windows are unrolled whole, so that all their loads are in flight at once. */
#if UNROLLED_AXES > 1
#define EACH_ROW(i) EACH (i, CELLS(H))
#else
#define EACH_ROW(i) \
    NO_UNROLL       \
    for (int i = 0; i < CELLS(H); i++)
#endif
#if UNROLLED_AXES > 0
#define EACH_COLUMN(i) EACH (i, CELLS(W))
#else
#define EACH_COLUMN(i) \
    NO_UNROLL          \
    for (int i = 0; i < CELLS(W); i++)
#endif
