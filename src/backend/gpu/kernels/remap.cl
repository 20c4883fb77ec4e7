/* Operators whose every output is one input element, or a constant: PAD, TILE and the gathers.
 * SOURCE(p) initialises the position in X for output position p, with -1 for the constant. */
#include "operands.h"

FUNCTION int clamp_index(long index, int size) {
    return (int)GREATER(LESSER(index, size - 1), 0);
}

FUNCTION int wrap(int index, int size) {
    const int rest = index % size;
    return rest < 0 ? rest + size : rest;
}

FUNCTION int reflect(int index, int size) {
    const int period = GREATER(2 * (size - 1), 1), phase = wrap(index, period);
    return phase < size ? phase : period - phase;
}

FUNCTION int inside_or_none(int index, int size) {
    return is_within(index, size) ? index : -1;
}

/* A negative index counts from the end. */
FUNCTION int gathered(long index, int size) {
    return clamp_index(index < 0 ? index + size : index, size);
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    const int valid = lanes_before(LANE_COUNT, p.at[LANE_AXIS], WIDTH);
#ifdef INDICES_TYPE
    const long known_index = INDICES_IS_CONSTANT ? INDICES[OFFSET(INDICES, p)] : 0;
#endif
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;
#ifdef INDICES_TYPE
    const long index = INDICES_IS_CONSTANT ? known_index : INDICES[OFFSET(INDICES, p)];
#endif
    const position source = SOURCE(p);
    number values[WIDTH];
#ifdef FILL
    bool is_inside = true;
    EACH (axis, 6)
        is_inside &= source.at[axis] >= 0;
    LOAD(values, X, OFFSET(X, source), WIDTH, is_inside ? valid : 0);
    EACH (lane, WIDTH)
        values[lane] = is_inside ? values[lane] : FILL;
#else
    LOAD(values, X, OFFSET(X, source), WIDTH, valid);
#endif
    STORE(Y, OFFSET(Y, p), values, WIDTH, valid);
}
