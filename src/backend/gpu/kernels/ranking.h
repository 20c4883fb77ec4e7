/* The order of a line of X, as unsigned keys of which no two are equal. NaN is the largest value.
 * A line has MEMBER_COUNT members, MEMBER_PITCH apart. Large values come first unless SMALLEST, and
 * among equal ones the first member unless LAST_WINS. If ABOVE is defined, only floats that
 * exceed it take part. */
#include "lines.h"

#ifndef SMALLEST
#define SMALLEST 0
#define LAST_WINS 0
#endif

#ifdef ON_INTEGERS
typedef ulong key;
#else
typedef uint key;
#endif

typedef struct {
    uint tie; /* 1 to MEMBER_COUNT */
    key value;
} rank;

FUNCTION bool outranks(rank a, rank b) {
#ifdef ON_INTEGERS
    return a.value > b.value || (a.value == b.value && a.tie > b.tie);
#else
    return ((ulong)a.value << 32 | a.tie) > ((ulong)b.value << 32 | b.tie);
#endif
}

FUNCTION key key_of(number value) {
#ifdef ON_INTEGERS
    const key ascending = (ulong)value ^ (1UL << 63);
#else
    const uint bits = as_uint(value + 0.0f); /* -0 becomes 0 */
    const key ascending = value != value ? ~0u : bits ^ (-(bits >> 31) | 1u << 31);
#endif
    return SMALLEST ? ~ascending : ascending;
}

/* `start` is the line's offset in X. */
FUNCTION number value_of(CONTEXT, int start, int member) {
    number value;
    LOAD(&value, X, start + member * MEMBER_PITCH, 1, 1);
    return value;
}

FUNCTION rank rank_of(key value, uint member) {
    const rank result = {LAST_WINS ? member + 1 : MEMBER_COUNT - member, value};
    return result;
}

/* Past the line's end, that of its last member. */
FUNCTION key load_key(CONTEXT, int start, uint member) {
    const number value = value_of(IN_CONTEXT, start, LESSER(member, MEMBER_COUNT - 1));
#ifdef ABOVE
    if (!(value > ABOVE))
        return 0;
#endif
    return key_of(value);
}

FUNCTION int member_of(rank r) {
    return LAST_WINS ? r.tie - 1 : MEMBER_COUNT - r.tie;
}
