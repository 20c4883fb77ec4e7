/* Scatters each plane, a line, into zeros. So that the last writer wins on every run, members first
 * bid for their places in WINNERS, which is left zeroed again. */
#include "lines.h"

#define PLANE (Y_D2 * Y_D3)

KERNEL run(PARAMETERS) {
    BEGIN();
    const position line = LINE_AT(LINE);
    GLOBAL int *bids = WINNERS + LINE % LINE_COUNT * PLANE;
    AWAIT_INPUTS();
    EACH_REAL_MEMBER (member, X_D2 * X_D3) {
        const int place = INDICES[OFFSET_NCHW(INDICES, line.at[0], line.at[1], (int)(member / X_D3),
                                              (int)(member % X_D3))];
        if (is_within(place, PLANE))
            ATOMIC_MAX(bids + place, (int)member + 1);
    }
    GLOBAL_BARRIER();
    EACH_REAL_MEMBER (place, PLANE) {
        const int member = ((volatile GLOBAL int *)bids)[place] - 1;
        bids[place] = 0;
        float value;
        LOAD(&value, X, OFFSET_NCHW(X, line.at[0], line.at[1], member / X_D3, member % X_D3), 1,
             member >= 0);
        STORE(Y, OFFSET_NCHW(Y, line.at[0], line.at[1], (int)(place / Y_D3), (int)(place % Y_D3)),
              &value, 1, 1);
    }
}
