/* Bilinear sampling of X at the places in GRID. A thread computes one pixel of WIDTH channels. */
#include "bilinear.h"

/* In cells, and no further out than where nothing is read. NaN counts as far before the first. */
FUNCTION float coordinate_of(float place, int size) {
    const float coordinate = 0.5f * (place * (float)(size - ALIGNS_CORNERS) + (float)(size - 1));
    return fmin(fmax(coordinate, REPEATS_EDGE ? 0.0f : -2.0f), (float)(size - REPEATS_EDGE));
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    const int lanes = lanes_before(Y_D1, p.at[1], WIDTH);
    AWAIT_INPUTS();
    float place[2], sums[WIDTH] = {0.0f};
    EACH (i, 2)
        LOAD(place + i, GRID, OFFSET_NCHW(GRID, p.at[0], p.at[2], p.at[3], i), 1, 1);
    const float across = coordinate_of(place[0], X_D3), down = coordinate_of(place[1], X_D2);
    add_sample(IN_CONTEXT, sums, p.at[0], p.at[1], down, across);
    if (item < ITEM_COUNT)
        STORE(Y, OFFSET(Y, p), sums, WIDTH, lanes);
}
