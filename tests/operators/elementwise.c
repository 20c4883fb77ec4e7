/* Activations, arithmetic, casts and detection heads. */
#include "operators/case.h"

static kiln_tensor *stretch(case_builder *c, kiln_tensor *x, float factor, float offset) {
    return kiln_emit_activation(c->b, x, (kiln_activation){KILN_ACT_LINEAR, factor, offset});
}

typedef struct activation_row {
    kiln_activation_kind kind;
    case_dims in;
    float reach; /* the inputs' largest magnitude; by default 4 */
} activation_row, affine_row;

static void build_activation(case_builder *c, const void *data) {
    const activation_row *row = data;
    bool needs_positive =
        row->kind == KILN_ACT_LOG || row->kind == KILN_ACT_SQRT || row->kind == KILN_ACT_POWER;
    kiln_tensor *x = case_floats(c, row->in);
    x = stretch(c, x, row->reach ? row->reach : 4, needs_positive ? 4.25f : 0);
    case_output(c, kiln_emit_activation(c->b, x, case_activation(row->kind)));
}

static void build_affine(case_builder *c, const void *data) {
    const affine_row *row = data;
    kiln_tensor *inputs[KILN_AFFINE_SLOTS] = {case_floats(c, row->in)};
    int count = row->kind == KILN_ACT_PRELU ? KILN_AFFINE_SLOTS : KILN_AFFINE_SLOPE;
    for (int slot = 1; slot < count; slot++)
        inputs[slot] = case_constant(c, KILN_SHAPE(row->in[1]), -1.5f, 1.5f);
    case_output(c, kiln_emit_activated(c->b, KILN_OP_AFFINE, NULL, case_activation(row->kind),
                                       inputs, count));
}

typedef struct binary_row {
    kiln_binary_kind kind;
    case_dims a, b;
    kiln_dtype dtype;
    kiln_activation_kind act;
    bool constant_a, constant_b;
} binary_row;

static void build_binary(case_builder *c, const void *data) {
    const binary_row *row = data;
    kiln_shape a_shape = case_shape(row->a), b_shape = case_shape(row->b);
    kiln_tensor *a =
        row->constant_a ? case_constant(c, a_shape, -1, 1) : case_input(c, row->dtype, a_shape);
    kiln_tensor *b =
        row->constant_b ? case_constant(c, b_shape, -1, 1) : case_input(c, row->dtype, b_shape);
    bool divides = row->kind == KILN_BINARY_DIV || row->kind == KILN_BINARY_MOD ||
                   row->kind == KILN_BINARY_FMOD;
    if (row->dtype == KILN_FLOAT32 && row->kind == KILN_BINARY_POW)
        a = stretch(c, a, 1, 1.5f);
    if (row->dtype == KILN_FLOAT32 && divides) { /* both stay exact in FP16 */
        a = stretch(c, a, 8, 0);
        b = stretch(c, kiln_emit_activation(c->b, b, (kiln_activation){KILN_ACT_FLOOR}), 2.75f,
                    1.5f);
    }
    case_output(c, kiln_emit_activated(c->b, KILN_OP_BINARY, &(kiln_attrs){.binary = row->kind},
                                       case_activation(row->act), (kiln_tensor *[]){a, b}, 2));
}

typedef struct where_row {
    case_dims condition, a, b;
    kiln_dtype dtype;
} where_row;

static void build_where(case_builder *c, const void *data) {
    const where_row *row = data;
    kiln_tensor *inputs[3];
    inputs[0] = case_input(c, KILN_BOOL, case_shape(row->condition));
    inputs[1] = case_input(c, row->dtype, case_shape(row->a));
    inputs[2] = case_input(c, row->dtype, case_shape(row->b));
    case_output(c, kiln_emit(c->b, KILN_OP_WHERE, NULL, inputs, 3));
}

typedef struct cast_row {
    kiln_dtype from, to;
} cast_row;

static void build_cast(case_builder *c, const void *data) {
    const cast_row *row = data;
    kiln_tensor *x = case_input(c, row->from, KILN_SHAPE(1, 3, 5, 7));
    if (row->from == KILN_FLOAT32)
        x = stretch(c, x, 64, row->to == KILN_UINT8 ? 64 : 0);
    case_output(c, kiln_emit_cast(c->b, x, row->to));
}

typedef struct yolo_row {
    case_dims in;
    kiln_yolo_attrs yolo;
} yolo_row;

static void build_yolo(case_builder *c, const void *data) {
    const yolo_row *row = data;
    kiln_tensor *x = case_floats(c, row->in);
    case_output(c, kiln_emit(c->b, KILN_OP_YOLO, &(kiln_attrs){.yolo = row->yolo}, &x, 1));
}

const operator_case elementwise_cases[] = {
    CASE(activation, KILN_ACT_LINEAR, {1, 3, 5, 7}),
    CASE(activation, KILN_ACT_RELU, {2, 17, 3, 3}),
    CASE(activation, KILN_ACT_LEAKY, {1, 32, 4, 5}),
    CASE(activation, KILN_ACT_CLIP, {1, 65, 3, 1}),
    CASE(activation, KILN_ACT_SIGMOID, {3, 37}),
    CASE(activation, KILN_ACT_TANH, {1, 3, 5, 7}),
    CASE(activation, KILN_ACT_SIN, {1, 9, 5, 7}, 64),
    CASE(activation, KILN_ACT_COS, {3, 37}, 64),
    CASE(activation, KILN_ACT_ELU, {2, 17, 3, 3}),
    CASE(activation, KILN_ACT_SWISH, {1, 32, 4, 5}),
    CASE(activation, KILN_ACT_MISH, {1, 65, 3, 1}),
    CASE(activation, KILN_ACT_HARD_MISH, {3, 37}),
    CASE(activation, KILN_ACT_HARD_SIGMOID, {1, 3, 5, 7}),
    CASE(activation, KILN_ACT_HARD_SWISH, {2, 17, 3, 3}),
    CASE(activation, KILN_ACT_GELU, {1, 32, 4, 5}),
    CASE(activation, KILN_ACT_GELU_TANH, {1, 65, 3, 1}),
    CASE(activation, KILN_ACT_SOFTPLUS, {3, 37}),
    CASE(activation, KILN_ACT_EXP, {1, 3, 5, 7}),
    CASE(activation, KILN_ACT_ABS, {2, 17, 3, 3}),
    CASE(activation, KILN_ACT_ERF, {1, 32, 4, 5}),
    CASE(activation, KILN_ACT_THRESHOLD, {1, 65, 3, 1}),
    CASE(activation, KILN_ACT_LOG, {3, 37}),
    CASE(activation, KILN_ACT_SQRT, {1, 3, 5, 7}),
    CASE(activation, KILN_ACT_POWER, {2, 17, 3, 3}),
    CASE(activation, KILN_ACT_FLOOR, {1, 32, 4, 5}),
    CASE(activation, KILN_ACT_CEIL, {1, 65, 3, 1}),
    CASE(activation, KILN_ACT_ROUND, {1, 33, 9, 9}, 256),
    CASE(activation, KILN_ACT_ATAN, {3, 37}),

    /* Far from zero, where a formula with e^x overflows. */
    CASE(activation, KILN_ACT_SIGMOID, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_TANH, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_ELU, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_SWISH, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_MISH, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_GELU, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_GELU_TANH, {1, 9, 7, 7}, 200),
    CASE(activation, KILN_ACT_SOFTPLUS, {1, 9, 7, 7}, 200),

    CASE(affine, KILN_ACT_NONE, {1, 1, 9, 9}),
    CASE(affine, KILN_ACT_RELU, {2, 33, 5, 3}),
    CASE(affine, KILN_ACT_PRELU, {1, 130, 3, 3}),
    CASE(affine, KILN_ACT_PRELU, {3, 15}),
    CASE(affine, KILN_ACT_SWISH, {2, 7, 11}),

    CASE(binary, KILN_BINARY_ADD, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_SUB, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_MUL, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_DIV, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_MAX, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_MIN, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_POW, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_MOD, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_FMOD, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_PRELU, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_EQUAL, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_LESS, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_LESS_EQUAL, {2, 9, 3, 5}, {2, 9, 3, 5}),
    CASE(binary, KILN_BINARY_ADD, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_SUB, {7, 9}, {1, 9}, KILN_INT32),
    CASE(binary, KILN_BINARY_MUL, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_DIV, {7, 9}, {1, 9}, KILN_INT32),
    CASE(binary, KILN_BINARY_MAX, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_MIN, {7, 9}, {1, 9}, KILN_INT32),
    CASE(binary, KILN_BINARY_MOD, {7, 9}, {1, 9}, KILN_INT32),
    CASE(binary, KILN_BINARY_FMOD, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_EQUAL, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_LESS, {7, 9}, {1, 9}, KILN_INT32),
    CASE(binary, KILN_BINARY_LESS_EQUAL, {7, 9}, {1, 9}, KILN_INT64),
    CASE(binary, KILN_BINARY_ADD, {33}, {33}, KILN_UINT8),
    CASE(binary, KILN_BINARY_MIN, {5, 7}, {5, 1}, KILN_BOOL),
    CASE(binary, KILN_BINARY_ADD, {1, 64, 7, 7}, {1, 64, 7, 7}, .act = KILN_ACT_RELU),
    CASE(binary, KILN_BINARY_MUL, {2, 31, 5, 5}, {2, 31, 1, 1}, .act = KILN_ACT_LEAKY),
    CASE(binary, KILN_BINARY_SUB, {1, 1, 5, 5}, {1, 16, 5, 5}),
    CASE(binary, KILN_BINARY_SUB, {1, 1, 1, 1}, {1, 17, 3, 3}, .constant_a = true),
    CASE(binary, KILN_BINARY_MUL, {2, 8, 3, 3}, {1, 8, 1, 1}, .constant_b = true),
    CASE(binary, KILN_BINARY_ADD, {2, 8, 3, 5}, {1, 8, 3, 5}, .constant_b = true),
    CASE(binary, KILN_BINARY_MAX, {2, 1, 3, 1, 2, 5}, {1, 3, 3, 4, 1, 1}),
    CASE(binary, KILN_BINARY_ADD, {0}, {0}),

    CASE(where, {1, 9, 3, 5}, {1, 9, 3, 5}, {1, 9, 1, 1}),
    CASE(where, {5, 1}, {1, 7}, {1, 1}, KILN_INT64),

    CASE(cast, KILN_FLOAT32, KILN_INT32),
    CASE(cast, KILN_FLOAT32, KILN_INT64),
    CASE(cast, KILN_FLOAT32, KILN_UINT8),
    CASE(cast, KILN_FLOAT32, KILN_BOOL),
    CASE(cast, KILN_UINT8, KILN_FLOAT32),
    CASE(cast, KILN_INT64, KILN_FLOAT32),
    CASE(cast, KILN_BOOL, KILN_FLOAT32),
    CASE(cast, KILN_INT32, KILN_INT64),
    CASE(cast, KILN_INT64, KILN_BOOL),

    CASE(yolo, {1, 255, 3, 3}, {85, ~0xcU, 3, 1}),
    CASE(yolo, {2, 18, 5, 7}, {6, ~0xcU, 3, 1.2f}),
    CASE(yolo, {1, 21, 4, 4}, {7, 0, 3, 2}),
    {0},
};
