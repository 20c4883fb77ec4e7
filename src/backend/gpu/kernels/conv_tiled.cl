/* Any convolution, as matrix products whose left side is gathered from X on the fly. There is one
 * for each group and phase, with a row for each of the phase's pixels. */
#define WIDTH 4
#include "conv.h"

#define PHASE_COUNT (PHASES_H * PHASES_W)
#define GROUPS (BATCHES / PHASE_COUNT)
#define ROWS_H CEIL_DIV(Y_D2, PHASES_H)
#define ROWS_W CEIL_DIV(Y_D3, PHASES_W)

typedef struct {
    int offset, top, left; /* of the window's first tap */
} row_source;

FUNCTION row_source locate_row(uint batch, uint row) {
    const uint phase = batch / GROUPS;
    row_source source;
    source.top = ORIGIN(H, (int)(row / ROWS_W % ROWS_H), phase / PHASES_W);
    source.left = ORIGIN(W, (int)(row % ROWS_W), phase % PHASES_W);
    source.offset = OFFSET_NCHW(X, (int)(row / (ROWS_H * ROWS_W) % Y_D0),
                                (int)(batch % GROUPS * IN_PER_GROUP), source.top, source.left);
    return source;
}

FUNCTION void read_left(CONTEXT, float *values, row_source source, uint first, uint i) {
    /* A stage that lies within one tap needs less arithmetic. */
    const bool has_one_tap = IN_PER_GROUP % STAGE == 0;
    const uint k = first + i, tap = (has_one_tap ? first : k) / IN_PER_GROUP % (TAPS_H * TAPS_W);
    const int channel = has_one_tap ? first % IN_PER_GROUP + i : k % IN_PER_GROUP;
    const int dy = (int)(tap / TAPS_W) * DILATION_H, dx = (int)(tap % TAPS_W) * DILATION_W;
    const bool exists =
        (DEPTH % STAGE == 0 || k < DEPTH) &&
        (!MAY_OVERHANG || (is_within(source.top + dy, X_D2) && is_within(source.left + dx, X_D3)));
    LOAD(values, X, source.offset + OFFSET_NCHW(X, 0, channel, dy, dx), LEFT_WIDTH,
         exists ? LEFT_WIDTH : 0);
}

FUNCTION void read_right(CONTEXT, float *values, uint batch, uint k, uint first, uint i) {
    const uint panel = batch * CEIL_DIV(OUT_PER_GROUP, PANEL) + first / PANEL;
    LOAD(values, W, (panel * DEPTH_ROOM + k) * PANEL + i, 4, 4);
}

FUNCTION void write_result(CONTEXT, const float *sums, uint batch, uint row, uint column) {
    const uint phase = batch / GROUPS;
    const position p = {{(int)(row / (ROWS_H * ROWS_W)),
                         (int)(batch % GROUPS * OUT_PER_GROUP + column),
                         (int)(row / ROWS_W % ROWS_H * PHASES_H + phase / PHASES_W),
                         (int)(row % ROWS_W * PHASES_W + phase % PHASES_W)}};
    const int lanes = lanes_before(OUT_PER_GROUP, column, 4);
    const channel_terms terms = load_terms(IN_CONTEXT, p.at[1], lanes);
    if (PHASE_COUNT == 1 || (p.at[2] < Y_D2 && p.at[3] < Y_D3))
        finish(IN_CONTEXT, sums, &terms, p, lanes);
}

#include "gemm.h"
