/* The order of TOP_K, as unsigned keys of which no two in a line are equal. NaN is the largest. */
#include "lines.h"

#ifdef ON_INTEGERS
typedef ulong key;
#else
typedef uint key;
#endif

typedef struct {
    key value;
    uint tie; /* 1 to MEMBER_COUNT */
} rank;

FUNCTION bool outranks(rank a, rank b) {
    return a.value > b.value || (a.value == b.value && a.tie > b.tie);
}

FUNCTION key key_of(number value) {
#ifdef ON_INTEGERS
    return (ulong)value ^ (1UL << 63);
#else
    const uint bits = value == 0.0f ? 0 : as_uint(value);
    return value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
#endif
}

FUNCTION rank rank_of(CONTEXT, position line, uint member) {
    number value;
    LOAD(&value, X, OFFSET(X, line) + (int)member * JOIN(X_S, AXIS), 1, 1);
    const rank result = {SMALLEST ? ~key_of(value) : key_of(value),
                         LAST_WINS ? member + 1 : MEMBER_COUNT - member};
    return result;
}

FUNCTION int member_of(rank r) {
    return LAST_WINS ? r.tie - 1 : MEMBER_COUNT - r.tie;
}

FUNCTION void write_member(CONTEXT, position line, int place, int member) {
    number value;
    LOAD(&value, X, OFFSET(X, line) + member * JOIN(X_S, AXIS), 1, 1);
    STORE(Y, OFFSET(Y, line) + place * JOIN(Y_S, AXIS), &value, 1, 1);
    INDICES[OFFSET(INDICES, line) + place * JOIN(INDICES_S, AXIS)] = member;
}
