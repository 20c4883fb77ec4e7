/* Reductions: merges TERM(v) of a line's members by MERGE, and stores DIVIDE of the result. */
#include "lines.h"

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY number board[RESULTS * ROW_PITCH];
    const position line = LINE_AT(LINE);
    const int lanes = LANES_OF(line);
    number results[WIDTH];
    EACH (lane, WIDTH)
        results[lane] = neutral(MERGE);
    AWAIT_INPUTS();
    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        const bool exists = IS_MEMBER(member, MEMBER_COUNT);
        number values[WIDTH];
        LOAD(values, X, OFFSET(X, line) + OFFSET(X, p), WIDTH, exists ? lanes : 0);
        EACH (lane, WIDTH) {
            if (exists || MERGE == BY_SUM)
                results[lane] = merge(MERGE, results[lane], TERM(values[lane]));
        }
    }
    merge_lanes(MERGE, results, board);
    if (PART == 0 && LINE < LINE_COUNT) {
        EACH (lane, WIDTH)
            results[lane] = DIVIDE(results[lane]);
        STORE(Y, OFFSET(Y, line), results, RESULTS, LESSER(lanes, RESULTS));
    }
}
