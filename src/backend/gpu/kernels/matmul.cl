/* Y = FACTOR X W for each position of the walk BATCH. The host moves the two axes of the matrices
 * to the last of six. */
#include "operands.h"

typedef int row_source;

FUNCTION row_source locate_row(uint batch, uint row) {
    const position p = BATCH_AT(batch);
    return OFFSET(X, p) + (int)LESSER(row, ROW_COUNT - 1) * X_S4;
}

FUNCTION void read_left(CONTEXT, float *values, row_source source, uint first, uint i) {
    const uint k = first + i;
    const bool exists = DEPTH > 0 && (DEPTH % STAGE == 0 || k < DEPTH);
    LOAD(values, X, source + (int)k * X_S5, LEFT_WIDTH, exists ? LEFT_WIDTH : 0);
}

FUNCTION void read_right(CONTEXT, float *values, uint batch, uint k, uint first, uint i) {
    const position p = BATCH_AT(batch);
    const int column = first + i;
    const bool exists = DEPTH > 0 && (DEPTH % STAGE == 0 || k < DEPTH) &&
                        (COLUMN_COUNT % GROUP_COLUMNS == 0 || column < COLUMN_COUNT);
    LOAD(values, W, OFFSET(W, p) + (int)k * W_S4 + column * W_S5, 4,
         exists ? lanes_before(COLUMN_COUNT, column, 4) : 0);
}

FUNCTION void write_result(CONTEXT, const float *sums, uint batch, uint row, uint column) {
    const position p = BATCH_AT(batch);
    float values[4];
    EACH (i, 4)
        values[i] = sums[i] * FACTOR;
    STORE(Y, OFFSET(Y, p) + (int)row * Y_S4 + (int)column * Y_S5, values, 4,
          lanes_before(COLUMN_COUNT, column, 4));
}

#include "gemm.h"
