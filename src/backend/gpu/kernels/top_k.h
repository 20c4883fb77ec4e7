/* What the kernels of TOP_K share. */
#define MEMBER_PITCH JOIN(X_S, AXIS)
#include "ranking.h"

FUNCTION void write_member(CONTEXT, position line, int place, rank r) {
    const number value = value_of(IN_CONTEXT, OFFSET(X, line), member_of(r));
    STORE(Y, OFFSET(Y, line) + place * JOIN(Y_S, AXIS), &value, 1, 1);
    INDICES[OFFSET(INDICES, line) + place * JOIN(INDICES_S, AXIS)] = member_of(r);
}
