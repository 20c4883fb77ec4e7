/* Y = ACTIVATE(FORMULA) of a to e, from operands A to E: the node's inputs, where it has them.
 *
 * A thread takes REPEATS items of WIDTH lanes along LANE_AXIS. A transposing copy lays its lanes
 * along one operand's fastest axis and its threads along the other's, so that one side moves whole
 * sectors and the other is coalesced. */
#include "activation.h"
#include "arithmetic.h"

/* What a scale and a shift apply to. A normalisation has its mean in D and its variance in E. */
#ifdef EPSILON
#define MAPPED ((a - d) * rsqrt(e + EPSILON))
#else
#define MAPPED a
#endif

typedef struct {
    number a[WIDTH], b[WIDTH], c[WIDTH], d[WIDTH], e[WIDTH];
} inputs;

FUNCTION void fetch(CONTEXT, inputs *in, position p, bool is_constant) {
    const int valid = lanes_before(LANE_COUNT, p.at[LANE_AXIS], WIDTH);
#ifdef A_TYPE
    if (A_IS_CONSTANT == is_constant)
        LOAD(in->a, A, OFFSET(A, p), WIDTH, valid);
#endif
#ifdef B_TYPE
    if (B_IS_CONSTANT == is_constant)
        LOAD(in->b, B, OFFSET(B, p), WIDTH, valid);
#endif
#ifdef C_TYPE
    if (C_IS_CONSTANT == is_constant)
        LOAD(in->c, C, OFFSET(C, p), WIDTH, valid);
#endif
#ifdef D_TYPE
    if (D_IS_CONSTANT == is_constant)
        LOAD(in->d, D, OFFSET(D, p), WIDTH, valid);
#endif
#ifdef E_TYPE
    if (E_IS_CONSTANT == is_constant)
        LOAD(in->e, E, OFFSET(E, p), WIDTH, valid);
#endif
}

#ifdef ENTRIES
FUNCTION float yolo(float value, uint channel) {
    const uint entry = channel % ENTRIES;
    if (SIGMOID_ENTRIES >> LESSER(entry, 31) & 1)
        value = sigmoid(value);
    if (entry < 32 && (CENTRE_ENTRIES >> entry & 1))
        value = value * SCALE_XY - (SCALE_XY - 1.0f) * 0.5f;
    return value;
}
#endif

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint first = GROUP_ID * (THREADS * REPEATS) + THREAD_ID;
    position places[REPEATS];
    inputs in[REPEATS];
    EACH (r, REPEATS) {
        const position p = ITEM_AT(first + r * THREADS);
        places[r] = p;
        fetch(IN_CONTEXT, &in[r], p, true);
    }
    AWAIT_INPUTS();
    EACH (r, REPEATS)
        fetch(IN_CONTEXT, &in[r], places[r], false);

    EACH (r, REPEATS) {
        const position p = places[r];
        number y[WIDTH];
        EACH (lane, WIDTH) {
            const number a = in[r].a[lane], b = in[r].b[lane], c = in[r].c[lane];
            const number d = in[r].d[lane], e = in[r].e[lane], slope = d, value = FORMULA;
            y[lane] = ACTIVATE(value);
        }
        if (first + r * THREADS < ITEM_COUNT)
            STORE(Y, OFFSET(Y, p), y, WIDTH, lanes_before(LANE_COUNT, p.at[LANE_AXIS], WIDTH));
    }
}
