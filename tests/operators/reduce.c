/* Reductions, normalisations and rankings. In `axes`, bit i stands for axis i. */
#include "operators/case.h"

typedef struct reduce_row {
    kiln_reduce_kind kind;
    case_dims in;
    unsigned axes;
    kiln_dtype dtype;
} reduce_row;

static void build_reduce(case_builder *c, const void *data) {
    const reduce_row *row = data;
    kiln_tensor *x = case_input(c, row->dtype, case_shape(row->in));
    case_output(c, kiln_emit_reduce(c->b, row->kind, x, row->axes));
}

typedef struct softmax_row {
    case_dims in;
    kiln_softmax_attrs softmax;
    float reach; /* the inputs' largest magnitude; by default 4 */
} softmax_row;

static void build_softmax(case_builder *c, const void *data) {
    const softmax_row *row = data;
    kiln_activation stretch = {KILN_ACT_LINEAR, row->reach ? row->reach : 4};
    kiln_tensor *x = kiln_emit_activation(c->b, case_floats(c, row->in), stretch);
    case_output(c, kiln_emit(c->b, KILN_OP_SOFTMAX, &(kiln_attrs){.softmax = row->softmax}, &x, 1));
}

typedef struct normalize_row {
    case_dims in;
    unsigned axes;
    case_dims scale, shift;
    bool l2;
} normalize_row;

static void build_normalize(case_builder *c, const void *data) {
    const normalize_row *row = data;
    kiln_attrs attrs = {
        .normalize = {row->l2 ? KILN_NORMALIZE_L2 : KILN_NORMALIZE_STANDARD, row->axes, 1e-3f}};
    kiln_tensor *inputs[3] = {case_floats(c, row->in)};
    inputs[1] = row->scale[0] ? case_constant(c, case_shape(row->scale), -2, 2) : NULL;
    inputs[2] = row->shift[0] ? case_constant(c, case_shape(row->shift), -1, 1) : NULL;
    case_output(c, kiln_emit(c->b, KILN_OP_NORMALIZE, &attrs, inputs, 3));
}

typedef struct lrn_row {
    case_dims in;
    kiln_lrn_attrs lrn;
} lrn_row;

static void build_lrn(case_builder *c, const void *data) {
    const lrn_row *row = data;
    kiln_tensor *x = case_floats(c, row->in);
    case_output(c, kiln_emit(c->b, KILN_OP_LRN, &(kiln_attrs){.lrn = row->lrn}, &x, 1));
}

typedef struct top_k_row {
    case_dims in;
    kiln_top_k_attrs top;
    kiln_dtype dtype;
} top_k_row;

static void build_top_k(case_builder *c, const void *data) {
    const top_k_row *row = data;
    kiln_tensor *x = case_input(c, row->dtype, case_shape(row->in));
    kiln_tensor *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(c->b, KILN_OP_TOP_K, &(kiln_attrs){.top_k = row->top}, &x, 1, outputs);
    case_output(c, outputs[0]);
    case_output(c, outputs[1]);
}

const operator_case reduce_cases[] = {
    CASE(reduce, KILN_REDUCE_MEAN, {1, 1, 1, 1}, 0xc),
    CASE(reduce, KILN_REDUCE_MEAN, {2, 17, 5, 3}, 0xc),
    CASE(reduce, KILN_REDUCE_MEAN, {1, 130, 7, 7}, 0xc),
    CASE(reduce, KILN_REDUCE_MEAN, {1, 16, 47, 47}, 0xc),
    CASE(reduce, KILN_REDUCE_MEAN, {2, 19, 23, 29}, 0xc),
    CASE(reduce, KILN_REDUCE_SUM, {2, 700, 3}, 0x2),
    CASE(reduce, KILN_REDUCE_MEAN, {2, 9, 65}, 0x4),
    CASE(reduce, KILN_REDUCE_SUM, {2, 33, 3, 5}, 0x2),
    CASE(reduce, KILN_REDUCE_SUM, {3, 2, 4, 2, 5, 3}, 0x15),
    CASE(reduce, KILN_REDUCE_MAX, {1, 64, 5, 5}, 0xc),
    CASE(reduce, KILN_REDUCE_MAX, {3, 1030}, 0x3),
    CASE(reduce, KILN_REDUCE_MIN, {2, 7, 9, 4}, 0x1),
    CASE(reduce, KILN_REDUCE_PRODUCT, {2, 8, 3, 5}, 0x4),
    CASE(reduce, KILN_REDUCE_SUM_ABS, {2, 15, 3, 3}, 0xe),
    CASE(reduce, KILN_REDUCE_SUM_SQUARES, {1, 31, 3, 3}, 0x2),
    CASE(reduce, KILN_REDUCE_SUM_SQUARES, {4, 5}, 0),
    CASE(reduce, KILN_REDUCE_SUM, {5, 70}, 0x2, KILN_INT64),
    CASE(reduce, KILN_REDUCE_MAX, {5, 3}, 0x2, KILN_INT32),
    CASE(reduce, KILN_REDUCE_MIN, {9, 2}, 0x2, KILN_BOOL),

    CASE(softmax, {1, 1}, {1}),
    CASE(softmax, {3, 1000}, {1}),
    CASE(softmax, {2, 130, 1, 1}, {1}),
    CASE(softmax, {2, 21, 5, 7}, {1}),
    CASE(softmax, {1, 70, 2}, {2}),
    CASE(softmax, {1, 3, 17, 33}, {3}),
    CASE(softmax, {5, 9}, {0, .logarithm = true}),
    CASE(softmax, {2, 65}, {1}, .reach = 512),
    CASE(softmax, {2, 16, 3, 3}, {1, .logarithm = true}, .reach = 512),

    /* Input, axes, scale, shift. */
    CASE(normalize, {1, 3, 91, 93}, 0xc, {1, 3, 1, 1}, {1, 3, 1, 1}),
    CASE(normalize, {2, 17, 5, 7}, 0xc),
    CASE(normalize, {2, 9, 3, 3}, 0xe),
    CASE(normalize, {1, 32, 9, 9}, 0xc, {1, 32, 1, 1}, {1, 32, 1, 1}),
    CASE(normalize, {1, 65, 5, 5}, 0x2, {1, 65, 1, 1}, {1, 65, 1, 1}),
    CASE(normalize, {2, 7, 130}, 0x4, {1, 1, 130}, {1, 1, 130}),
    CASE(normalize, {2, 3, 4, 25}, 0xc, .shift = {1, 3, 4, 1}),
    CASE(normalize, {1, 64, 5, 5}, 0x2, {1, 64, 1, 1}, .l2 = true),
    CASE(normalize, {2, 7, 3, 3}, 0xe, .l2 = true),

    CASE(lrn, {1, 3, 5, 5}, {2, 2, 0.4f, 0.75f, 1, -1}),
    CASE(lrn, {2, 33, 3, 5}, {1, 2, 0.3f, 0.6f, 2, -1}),
    CASE(lrn, {1, 64, 5, 5}, {2, 2, 0.2f, 0.75f, 1, 2}),

    /* Axis and k. */
    CASE(top_k, {2, 1000}, {1, 5}),
    CASE(top_k, {2, 21, 5, 3}, {1, 1}),
    CASE(top_k, {3, 9000}, {1, 1, .last_wins = true}),
    CASE(top_k, {3, 9000}, {1, 1, .smallest = true}),
    CASE(top_k, {1, 3, 700, 19}, {2, 1, .smallest = true, .last_wins = true}),
    CASE(top_k, {3, 33}, {1, 33, .smallest = true}),
    CASE(top_k, {40, 3}, {0, 7, .last_wins = true}, KILN_INT64),
    CASE(top_k, {2, 65}, {1, 9}, KILN_INT32),
    CASE(top_k, {700, 2}, {0, 300, .last_wins = true}, KILN_INT64),
    {0},
};
