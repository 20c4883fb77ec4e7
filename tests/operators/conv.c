/* Convolutions and matrix products. */
#include "operators/case.h"

typedef struct conv_row {
    case_dims in;
    int filters;
    case_window window;
    int groups;
    kiln_activation_kind act, before; /* `before` comes before the residual */
    bool no_bias, scale, residual;
} conv_row, deconv_row, local_row;

static void build_windowed(case_builder *c, kiln_op op, const conv_row *row) {
    int groups = row->groups ? row->groups : 1;
    kiln_attrs attrs = {.conv = {case_make_window(&row->window), groups}};
    const int *size = attrs.conv.window.size;
    kiln_shape filters = KILN_SHAPE(row->filters);
    kiln_tensor *inputs[KILN_CONV_SLOTS] = {case_floats(c, row->in)};
    inputs[KILN_CONV_WEIGHTS] = case_weights(
        c, op == KILN_OP_CONV ? KILN_SHAPE(row->filters, row->in[1] / groups, size[0], size[1])
                              : KILN_SHAPE(row->in[1], row->filters / groups, size[0], size[1]));
    if (!row->no_bias)
        inputs[KILN_CONV_BIAS] = case_constant(c, filters, -1, 1);
    if (row->scale)
        inputs[KILN_CONV_SCALE] = case_constant(c, filters, -1.5f, 1.5f);
    if (row->act == KILN_ACT_PRELU || row->before == KILN_ACT_PRELU)
        inputs[KILN_CONV_SLOPE] = case_constant(c, filters, -0.5f, 1.5f);
    kiln_node *trial; /* only to learn the output's shape */
    if (row->residual && kiln_builder_check(c->b, kiln_graph_make_node(c->b->graph, op, &attrs,
                                                                       inputs, 2, &trial))) {
        inputs[KILN_CONV_RESIDUAL] = case_input(c, KILN_FLOAT32, trial->outputs[0]->shape);
        trial->outputs[0]->producer = NULL;
        attrs.conv.before_residual = case_activation(row->before);
    }
    case_output(c, kiln_emit_activated(c->b, op, &attrs, case_activation(row->act), inputs,
                                       KILN_CONV_SLOTS));
}

static void build_conv(case_builder *c, const void *row) {
    build_windowed(c, KILN_OP_CONV, row);
}

static void build_deconv(case_builder *c, const void *row) {
    build_windowed(c, KILN_OP_DECONV, row);
}

/* These rows have square maps and windows. */
static void build_local(case_builder *c, const void *data) {
    const local_row *row = data;
    kiln_attrs attrs = {.conv = {case_make_window(&row->window), 1}};
    int size = attrs.conv.window.size[0];
    int64_t side = (row->in[2] + 2 * row->window.pad - size) / attrs.conv.window.stride[0] + 1;
    kiln_tensor *inputs[2] = {case_floats(c, row->in)};
    inputs[1] = case_weights(c, KILN_SHAPE(side, side, row->filters, row->in[1], size, size));
    case_output(c, kiln_emit(c->b, KILN_OP_LOCAL, &attrs, inputs, 2));
}

typedef struct dense_row {
    case_dims in;
    int outputs, axis;
} dense_row;

static void build_dense(case_builder *c, const void *data) {
    const dense_row *row = data;
    kiln_tensor *x = case_floats(c, row->in);
    int64_t depth = kiln_shape_span(&x->shape, row->axis, x->shape.rank);
    kiln_tensor *weights = case_weights(c, KILN_SHAPE(row->outputs, depth));
    kiln_tensor *bias = case_weights(c, KILN_SHAPE(row->outputs));
    case_output(c, kiln_emit_dense(c->b, x, row->axis, weights, bias));
}

typedef struct matmul_row {
    case_dims a, b;
    bool constant_a, constant_b, transposed_b;
    float scale;
} matmul_row;

static void build_matmul(case_builder *c, const void *data) {
    const matmul_row *row = data;
    kiln_tensor *inputs[2];
    inputs[0] =
        row->constant_a ? case_constant(c, case_shape(row->a), -1, 1) : case_floats(c, row->a);
    inputs[1] =
        row->constant_b ? case_constant(c, case_shape(row->b), -1, 1) : case_floats(c, row->b);
    if (row->transposed_b)
        inputs[1] = kiln_emit_transpose(c->b, inputs[1], (int[]){0, 1, 3, 2});
    kiln_activation scaling = {row->scale != 0 ? KILN_ACT_LINEAR : KILN_ACT_NONE, row->scale};
    case_output(c, kiln_emit_activated(c->b, KILN_OP_MATMUL, NULL, scaling, inputs, 2));
}

const operator_case conv_cases[] = {
    /* Pointwise: input, filters, window. */
    CASE(conv, {1, 1, 1, 1}, 1),
    CASE(conv, {1, 3, 5, 7}, 7),
    CASE(conv, {1, 7, 3, 3}, 9),
    CASE(conv, {1, 8, 4, 4}, 8),
    CASE(conv, {2, 9, 5, 3}, 15),
    CASE(conv, {1, 15, 7, 7}, 16),
    CASE(conv, {1, 16, 8, 8}, 17),
    CASE(conv, {3, 17, 5, 5}, 31),
    CASE(conv, {1, 31, 13, 5}, 32),
    CASE(conv, {1, 32, 7, 9}, 33),
    CASE(conv, {1, 33, 1, 67}, 63),
    CASE(conv, {1, 63, 43, 3}, 64),
    CASE(conv, {1, 64, 14, 14}, 65),
    CASE(conv, {2, 65, 7, 7}, 130),
    CASE(conv, {1, 130, 9, 9}, 1),
    CASE(conv, {1, 520, 7, 7}, 136),
    CASE(conv, {1, 64, 16, 16}, 256),
    CASE(conv, {2, 32, 9, 7}, 24, {.stride = {2}}),
    CASE(conv, {1, 16, 5, 6}, 16, {.pad = 1}),

    /* 3x3. */
    CASE(conv, {1, 1, 9, 9}, 8, {{3}, .pad = 1}),
    CASE(conv, {1, 3, 33, 31}, 16, {{3}, .pad = 1}),
    CASE(conv, {2, 3, 17, 17}, 32, {{3}, {2}, .pad = 1}),
    CASE(conv, {1, 7, 6, 5}, 3, {{3}}),
    CASE(conv, {1, 8, 1, 1}, 9, {{3}, .pad = 1}),
    CASE(conv, {1, 9, 2, 19}, 17, {{3}, .pad = 1}),
    CASE(conv, {1, 16, 13, 13}, 33, {{3}, .pad = 1}),
    CASE(conv, {2, 17, 11, 9}, 15, {{3}, {2}, .pads = {0, 0, 1, 1}}),
    CASE(conv, {1, 32, 26, 26}, 64, {{3}, .pad = 1}),
    CASE(conv, {3, 33, 7, 7}, 31, {{3}, .pad = 1}),
    CASE(conv, {1, 63, 10, 15}, 65, {{3}, .pads = {2, 0, 0, 1}}),
    CASE(conv, {1, 64, 28, 28}, 64, {{3}, .pad = 1}),
    CASE(conv, {2, 64, 15, 15}, 130, {{3}, {2}, .pad = 1}),
    CASE(conv, {1, 65, 17, 18}, 63, {{3}}),
    CASE(conv, {1, 130, 7, 7}, 72, {{3}, .pad = 1}),
    CASE(conv, {1, 256, 7, 7}, 128, {{3}, .pad = 1}),
    CASE(conv, {1, 16, 4, 4}, 16, {{3}, .pad = 4}),
    CASE(conv, {1, 32, 13, 11}, 32, {{3}, .dilation = {2}, .pad = 2}),
    CASE(conv, {1, 64, 9, 9}, 24, {{3}, .dilation = {12}, .pad = 12}),
    CASE(conv, {1, 9, 15, 17}, 8, {{3}, {2, 3}, {3, 2}, .pad = 1}),

    /* Other windows. In the first three, some taps meet only padding. */
    CASE(conv, {1, 16, 5, 9}, 17, {{3}, .dilation = {6}, .pad = 6}),
    CASE(conv, {2, 9, 2, 2}, 9, {{7}, .pad = 3}, .groups = 9),
    CASE(conv, {1, 8, 3, 2}, 8, {{5}, {2}, {3}, .pads = {7, 5, 4, 9}}),
    CASE(conv, {1, 3, 37, 35}, 64, {{7}, {2}, .pad = 3}),
    CASE(conv, {1, 3, 39, 39}, 17, {{11}, {4}}),
    CASE(conv, {1, 3, 32, 32}, 16, {{6}, {2}, .pad = 2}),
    CASE(conv, {2, 3, 32, 48}, 48, {{16}, {16}}),
    CASE(conv, {1, 4, 12, 12}, 20, {{5}}),
    CASE(conv, {1, 16, 9, 9}, 32, {{5}, .pad = 2}),
    CASE(conv, {1, 32, 8, 10}, 64, {{2}, {2}}),
    CASE(conv, {1, 32, 9, 9}, 33, {{1, 7}, .pads = {0, 3, 0, 3}}),
    CASE(conv, {1, 31, 9, 9}, 32, {{7, 1}, .pads = {3, 0, 3, 0}}),
    CASE(conv, {2, 15, 1, 40}, 9, {{1, 5}, {1, 2}}),

    CASE(conv, {1, 16, 1, 1500}, 24, {{1, 17}, .dilation = {1, 64}}),

    /* Groups. */
    CASE(conv, {1, 6, 7, 7}, 10, {{3}, .pad = 1}, .groups = 2),
    CASE(conv, {1, 24, 7, 5}, 60, .groups = 3),
    CASE(conv, {2, 32, 9, 9}, 64, {{3}, {2}, .pad = 1}, .groups = 2),
    CASE(conv, {1, 128, 7, 7}, 128, {{3}, .pad = 1}, .groups = 32),
    CASE(conv, {1, 72, 9, 9}, 72, {{3}, {2}, .pad = 1}, .groups = 9),
    CASE(conv, {1, 130, 5, 5}, 66, {{5}, .pad = 2}, .groups = 2),
    CASE(conv, {1, 16, 6, 6}, 8, {{3}, .pad = 1}, .groups = 8),

    /* Depthwise. */
    CASE(conv, {1, 3, 9, 9}, 3, {{3}, .pad = 1}, .groups = 3),
    CASE(conv, {2, 7, 9, 7}, 7, {{3}, {2}, .pad = 1}, .groups = 7),
    CASE(conv, {1, 8, 1, 1}, 8, {{3}, .pad = 1}, .groups = 8),
    CASE(conv, {1, 15, 8, 8}, 15, {{3}, {2}, .pads = {0, 0, 1, 1}}, .groups = 15),
    CASE(conv, {1, 16, 19, 21}, 16, {{3}, .pad = 1}, .groups = 16),
    CASE(conv, {1, 17, 7, 7}, 17, {{5}, .pad = 2}, .groups = 17),
    CASE(conv, {1, 33, 13, 13}, 33, {{5}, {2}, .pad = 2}, .groups = 33),
    CASE(conv, {1, 64, 7, 9}, 64, {{7}, .pad = 3}, .groups = 64),
    CASE(conv, {3, 65, 9, 9}, 65, {{3}, .dilation = {2}, .pad = 2}, .groups = 65),
    CASE(conv, {1, 130, 7, 7}, 130, {{7}}, .groups = 130),
    CASE(conv, {1, 31, 5, 5}, 31, .groups = 31),
    CASE(conv, {1, 9, 7, 7}, 27, {{3}, .pad = 1}, .groups = 9),

    /* Epilogues. */
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_LINEAR),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_RELU),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_LEAKY),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_PRELU),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_CLIP),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_SIGMOID),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_TANH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_ELU),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_SWISH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_MISH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_HARD_MISH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_HARD_SIGMOID),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_HARD_SWISH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_GELU),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_GELU_TANH),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_SOFTPLUS),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_EXP),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_ABS),
    CASE(conv, {1, 9, 5, 5}, 17, .act = KILN_ACT_ERF),
    CASE(conv, {1, 16, 5, 5}, 33, .no_bias = true),
    CASE(conv, {1, 16, 5, 5}, 33, .no_bias = true, .scale = true),
    CASE(conv, {2, 32, 7, 7}, 65, .residual = true, .act = KILN_ACT_RELU),
    CASE(conv, {1, 64, 9, 9}, 64, {{3}, .pad = 1}, .residual = true, .before = KILN_ACT_LEAKY),
    CASE(conv, {1, 64, 18, 18}, 63, {{3}, .pad = 1}, .scale = true, .act = KILN_ACT_PRELU),
    CASE(conv, {1, 17, 6, 6}, 31, .residual = true, .before = KILN_ACT_PRELU, .act = KILN_ACT_TANH),
    CASE(conv, {1, 32, 6, 6}, 32, .residual = true, .before = KILN_ACT_MISH, .act = KILN_ACT_PRELU),
    CASE(conv, {1, 3, 17, 17}, 9, {{3}, {2}}, .scale = true, .act = KILN_ACT_PRELU),
    CASE(conv, {1, 17, 7, 7}, 17, {{3}}, .groups = 17, .scale = true, .act = KILN_ACT_PRELU),
    CASE(conv, {1, 32, 7, 7}, 32, {{3}}, .groups = 32, .residual = true, .before = KILN_ACT_CLIP),
    CASE(conv, {1, 24, 5, 5}, 36, .groups = 4, .scale = true, .residual = true,
         .act = KILN_ACT_SWISH),

    CASE(deconv, {1, 1, 3, 3}, 1, {{2}, {2}}),
    CASE(deconv, {2, 16, 5, 7}, 17, {{2}, {2}}),
    CASE(deconv, {1, 64, 6, 6}, 32, {{2}, {2}}, .scale = true, .act = KILN_ACT_RELU),
    CASE(deconv, {1, 33, 5, 5}, 15, {{4}, {2}, .pad = 1}),
    CASE(deconv, {1, 9, 4, 5}, 8, {{3}, {2}, .pads = {1, 1, 0, 0}}),
    CASE(deconv, {1, 8, 4, 4}, 7, {{3}, .pad = 1}),
    CASE(deconv, {1, 7, 3, 4}, 9, {{2}, {3}, .pads = {0, 0, -2, -1}}),
    CASE(deconv, {1, 8, 4, 3}, 6, {{3, 2}, {2, 1}, {2, 3}, .pad = 1}, .groups = 2),
    CASE(deconv, {1, 17, 5, 5}, 17, {{4}, {2}, .pad = 1}, .groups = 17, .no_bias = true),
    CASE(deconv, {1, 21, 3, 3}, 21, {{16}, {8}}),
    CASE(deconv, {1, 16, 4, 4}, 9, {{3}, {2}}, .residual = true, .before = KILN_ACT_PRELU),

    CASE(local, {2, 3, 5, 5}, 7, {{3}, .pad = 1}),
    CASE(local, {1, 17, 7, 7}, 9, {{3}, {2}}),

    /* Input, outputs, axis. */
    CASE(dense, {1, 7}, 3, 1),
    CASE(dense, {1, 1030}, 130, 1),
    CASE(dense, {5, 65}, 33, 1),
    CASE(dense, {1, 64, 1, 1}, 1000, 1),
    CASE(dense, {1, 17, 3, 3}, 31, 1),
    CASE(dense, {3, 32, 6, 6}, 65, 1),
    CASE(dense, {2, 50, 48}, 64, 2),
    CASE(dense, {1, 7, 7, 40}, 24, 3),

    CASE(matmul, {1, 1}, {1, 1}),
    CASE(matmul, {7, 9}, {9, 15}),
    CASE(matmul, {65, 33}, {33, 130}, .constant_b = true),
    CASE(matmul, {1, 17, 64}, {3, 64, 31}, .constant_a = true),
    CASE(matmul, {2, 3, 17, 16}, {2, 3, 16, 17}, .scale = -0.3f),
    CASE(matmul, {1, 3, 50, 64}, {1, 3, 50, 64}, .transposed_b = true),
    CASE(matmul, {2, 1, 8, 63}, {1, 3, 63, 1}),
    CASE(matmul, {1, 2, 1, 130}, {1, 2, 130, 260}),
    {0},
};
