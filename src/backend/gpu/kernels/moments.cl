/* Each line's mean, into Y, and its variance. If X holds the means of equal parts, their own
 * variances are in PARTS. The second pass finds the line in the cache, and loses no digits to a
 * large mean. */
#include "lines.h"

FUNCTION void average(float *sums, LOCAL float *board) {
    merge_lanes(BY_SUM, sums, board);
    EACH (lane, WIDTH)
        sums[lane] /= LINE_LENGTH;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float board[RESULTS * ROW_PITCH];
    const position line = LINE_AT(LINE);
    const int lanes = LANES_OF(line);
    float x[WIDTH], means[WIDTH] = {0.0f}, variances[WIDTH] = {0.0f};
    AWAIT_INPUTS();
    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        LOAD(x, X, OFFSET(X, line) + OFFSET(X, p), WIDTH,
             IS_MEMBER(member, MEMBER_COUNT) ? lanes : 0);
        EACH (lane, WIDTH)
            means[lane] += x[lane];
    }
    average(means, board);

    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        float own[WIDTH] = {0.0f};
        LOAD(x, X, OFFSET(X, line) + OFFSET(X, p), WIDTH, lanes);
#ifdef PARTS_TYPE
        LOAD(own, PARTS, OFFSET(PARTS, line) + OFFSET(PARTS, p), WIDTH, lanes);
#endif
        EACH (lane, WIDTH) {
            const float away = x[lane] - means[lane];
            variances[lane] += IS_MEMBER(member, MEMBER_COUNT) ? own[lane] + away * away : 0.0f;
        }
    }
    average(variances, board);
    if (PART == 0 && LINE < LINE_COUNT) {
        STORE(Y, OFFSET(Y, line), means, RESULTS, LESSER(lanes, RESULTS));
        STORE(VARIANCE, OFFSET(VARIANCE, line), variances, RESULTS, LESSER(lanes, RESULTS));
    }
}
