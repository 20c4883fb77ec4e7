/* The K best members of each line, in order, for a small K. Each round finds the best that ranks
 * below the last. */
#include "top_k.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY rank board[THREADS];
    const position line = LINE_AT(LINE);
    AWAIT_INPUTS();
    rank last = {0, 0};
    for (int k = 0; k < K; k++) {
        rank best = {0, 0};
        EACH_MEMBER (member, MEMBER_COUNT) {
            const rank next = rank_of(load_key(IN_CONTEXT, OFFSET(X, line), member), member);
            if (member < MEMBER_COUNT && (k == 0 || outranks(last, next)) && outranks(next, best))
                best = next;
        }
        for (uint span = ALONG / 2; span > 0; span /= 2) {
            board[THREAD_ID] = best;
            BARRIER();
            /* After exchanging with every partner, all parts have the line's best. */
            const rank other = board[THREAD_ID ^ (span * PART_PITCH)];
            best = outranks(other, best) ? other : best;
            BARRIER();
        }
        if (PART == 0 && LINE < LINE_COUNT)
            write_member(IN_CONTEXT, line, k, best);
        last = best;
    }
}
