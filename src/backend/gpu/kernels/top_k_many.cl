/* The K best members of each line, in order, for a large K. A group has one line. */
#include "top_k.h"

#include "selection.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY selection_board board;
    const position line = LINE_AT(LINE);
    AWAIT_INPUTS();
    stock members;
    open_stock(IN_CONTEXT, OFFSET(X, line), &members);
    NO_UNROLL
    for (int done = 0; done < K; done += BATCH) {
        const int count = take_best(IN_CONTEXT, &members, LESSER(K - done, BATCH), &board);
        if (THREAD_ID < count)
            write_member(IN_CONTEXT, line, done + THREAD_ID, board.best[THREAD_ID]);
    }
}
