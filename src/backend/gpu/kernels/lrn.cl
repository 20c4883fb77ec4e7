/* Local response normalisation. A thread computes WIDTH channels of one pixel. */
#include "lrn.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;
    float values[WIDTH];
    load_normalized(IN_CONTEXT, values, OFFSET(X, p), p.at[1], true);
    STORE(Y, OFFSET(Y, p), values, WIDTH, WIDTH);
}
