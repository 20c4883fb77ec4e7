/* The place in its plane of each window's first maximum, or -1. */
#include "window.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;
    float largest = -3.402823466e38f;
    int place = -1;
    EACH_ROW (row) {
        EACH_COLUMN (column) {
            const int y = ORIGIN(H, p.at[2], 0) + row * GRID_H;
            const int x = ORIGIN(W, p.at[3], 0) + column * GRID_W;
            const bool is_inside = is_within(y, X_D2) && is_within(x, X_D3);
            float value;
            LOAD(&value, X, OFFSET_NCHW(X, p.at[0], p.at[1], y, x), 1, is_inside);
            if (is_inside && value > largest) {
                largest = value;
                place = y * X_D3 + x;
            }
        }
    }
    Y[OFFSET(Y, p)] = place;
}
