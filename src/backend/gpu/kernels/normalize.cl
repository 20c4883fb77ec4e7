/* Softmax and the normalisations. Each finds a line's centre, sums a term of the distances from it,
 * then scales them. */
#include "activation.h"
#include "lines.h"

enum {
    STANDARD,
    L2,
    SOFTMAX,
    LOG_SOFTMAX
};

#define IS_SOFTMAX (KIND == SOFTMAX || KIND == LOG_SOFTMAX)
#define CENTRE_BY (IS_SOFTMAX ? BY_MAX : BY_SUM)

FUNCTION float term(float distance) {
    return IS_SOFTMAX ? fast_exp2(distance * LOG2_OF_E) : distance * distance;
}

FUNCTION float factor_of(float sum) {
    if (IS_SOFTMAX)
        return KIND == SOFTMAX ? 1.0f / sum : log(sum);
    return rsqrt((KIND == STANDARD ? sum / LINE_LENGTH : sum) + EPSILON);
}

FUNCTION float scaled(float distance, float factor) {
    return KIND == LOG_SOFTMAX ? distance - factor
                               : (IS_SOFTMAX ? term(distance) : distance) * factor;
}

/* A thread keeps its members in registers if they are few, and otherwise reads them each time. */
#define IS_KEPT (ROUNDS(MEMBER_COUNT) <= 8)
#define SLOT (IS_KEPT ? round_ : 0)
#define LOAD_MEMBER(values) LOAD(values, X, OFFSET(X, line) + OFFSET(X, p), WIDTH, lanes)

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float board[RESULTS * ROW_PITCH];
    const position line = LINE_AT(LINE);
    const int lanes = LANES_OF(line);
    float x[IS_KEPT ? ROUNDS(MEMBER_COUNT) : 1][WIDTH], centre[WIDTH], sums[WIDTH];
    EACH (lane, WIDTH) {
        centre[lane] = neutral(CENTRE_BY);
        sums[lane] = 0.0f;
    }
    AWAIT_INPUTS();

    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        LOAD_MEMBER(x[SLOT]);
        EACH (lane, WIDTH) {
            if (KIND != L2 && IS_MEMBER(member, MEMBER_COUNT))
                centre[lane] = merge(CENTRE_BY, centre[lane], x[SLOT][lane]);
        }
    }
    if (KIND != L2)
        merge_lanes(CENTRE_BY, centre, board);
    EACH (lane, WIDTH)
        centre[lane] = KIND == STANDARD ? centre[lane] / LINE_LENGTH : centre[lane];

    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        if (!IS_KEPT)
            LOAD_MEMBER(x[0]);
        EACH (lane, WIDTH)
            sums[lane] +=
                IS_MEMBER(member, MEMBER_COUNT) ? term(x[SLOT][lane] - centre[lane]) : 0.0f;
    }
    merge_lanes(BY_SUM, sums, board);
    EACH (lane, WIDTH)
        sums[lane] = factor_of(sums[lane]);

    EACH_MEMBER (member, MEMBER_COUNT) {
        const position p = MEMBER_AT(member);
        float y[WIDTH], other[WIDTH];
        if (!IS_KEPT)
            LOAD_MEMBER(x[0]);
        EACH (lane, WIDTH)
            y[lane] = scaled(x[SLOT][lane] - centre[lane], sums[lane]);
#ifdef SCALE_TYPE
        LOAD(other, SCALE, OFFSET(SCALE, line) + OFFSET(SCALE, p), WIDTH, lanes);
        EACH (lane, WIDTH)
            y[lane] *= other[lane];
#endif
#ifdef SHIFT_TYPE
        LOAD(other, SHIFT, OFFSET(SHIFT, line) + OFFSET(SHIFT, p), WIDTH, lanes);
        EACH (lane, WIDTH)
            y[lane] += other[lane];
#endif
        if (LINE < LINE_COUNT && IS_MEMBER(member, MEMBER_COUNT))
            STORE(Y, OFFSET(Y, line) + OFFSET(Y, p), y, WIDTH, lanes);
    }
}
