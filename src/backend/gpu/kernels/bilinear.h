/* Bilinear sampling of the picture X. */
#include "operands.h"

/* Adds WIDTH channels at a place, in cells, to `sums`. Cells outside the picture add nothing. */
FUNCTION void add_sample(CONTEXT, float *sums, int image, int channel, float down, float across) {
    const int lanes = lanes_before(X_D1, channel, WIDTH);
    EACH (corner, 4) {
        const int row = (int)floor(down) + corner / 2, column = (int)floor(across) + corner % 2;
        const bool is_inside = is_within(row, X_D2) && is_within(column, X_D3);
        const float weight = (1.0f - fabs(down - row)) * (1.0f - fabs(across - column));
        float cell[WIDTH];
        LOAD(cell, X, OFFSET_NCHW(X, image, channel, row, column), WIDTH, is_inside ? lanes : 0);
        EACH (lane, WIDTH)
            sums[lane] += is_inside ? weight * cell[lane] : 0.0f;
    }
}
