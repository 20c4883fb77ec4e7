/* Activations, arithmetic, logic and casts. */
#include "import/onnx/onnx.h"

#include <float.h>

static kiln_tensor *activate(kiln_onnx_node *n, kiln_activation_kind kind, float alpha,
                             float beta) {
    return kiln_emit_activation(n->b, n->inputs[0], (kiln_activation){kind, alpha, beta});
}

static bool is_float(const kiln_onnx_node *n) {
    return n->inputs[0]->dtype == KILN_FLOAT32;
}

/* `number` op x, in x's type. */
static kiln_tensor *number_and(kiln_builder *b, double number, kiln_binary_kind kind,
                               kiln_tensor *x) {
    return kiln_emit_binary(b, kind, kiln_onnx_scalar(b, x->dtype, number), x);
}

kiln_tensor *kiln_onnx_with_number(kiln_builder *b, kiln_tensor *x, kiln_binary_kind kind,
                                   double number) {
    return kiln_emit_binary(b, kind, x, kiln_onnx_scalar(b, x->dtype, number));
}

static kiln_tensor *function(kiln_onnx_node *n) {
    return activate(n, n->op->variant, 0, 0);
}

static kiln_tensor *relu(kiln_onnx_node *n) {
    return is_float(n) ? function(n) : number_and(n->b, 0, KILN_BINARY_MAX, n->inputs[0]);
}

static kiln_tensor *negative(kiln_onnx_node *n) {
    return is_float(n) ? activate(n, KILN_ACT_LINEAR, -1, -0.0f)
                       : number_and(n->b, 0, KILN_BINARY_SUB, n->inputs[0]);
}

static kiln_tensor *absolute(kiln_onnx_node *n) {
    if (n->inputs[0]->dtype == KILN_UINT8)
        return n->inputs[0];
    return is_float(n) ? function(n)
                       : kiln_emit_binary(n->b, KILN_BINARY_MAX, n->inputs[0], negative(n));
}

static kiln_tensor *reciprocal(kiln_onnx_node *n) {
    return number_and(n->b, 1, KILN_BINARY_DIV, n->inputs[0]);
}

static kiln_tensor *softsign(kiln_onnx_node *n) {
    kiln_tensor *divisor = kiln_emit_linear(n->b, activate(n, KILN_ACT_ABS, 0, 0), 1, 1);
    return kiln_emit_binary(n->b, KILN_BINARY_DIV, n->inputs[0], divisor);
}

/* Zero and NaN stay as they are. */
static kiln_tensor *sign(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *x = n->inputs[0], *one = kiln_onnx_scalar(b, x->dtype, 1);
    kiln_tensor *y = kiln_onnx_where(b, number_and(b, 0, KILN_BINARY_LESS, x), one, x);
    kiln_tensor *minus_one = kiln_onnx_scalar(b, x->dtype, -1);
    return kiln_onnx_where(b, kiln_onnx_with_number(b, x, KILN_BINARY_LESS, 0), minus_one, y);
}

static kiln_tensor *tangent(kiln_onnx_node *n) {
    kiln_tensor *sine = activate(n, KILN_ACT_SIN, 0, 0);
    return kiln_emit_binary(n->b, KILN_BINARY_DIV, sine, activate(n, KILN_ACT_COS, 0, 0));
}

static kiln_tensor *swish(kiln_onnx_node *n) {
    return activate(n, KILN_ACT_SWISH, kiln_onnx_float(n, "alpha", 1), 0);
}

static kiln_tensor *leaky_relu(kiln_onnx_node *n) {
    return activate(n, KILN_ACT_LEAKY, kiln_onnx_float(n, "alpha", 0.01f), 0);
}

static kiln_tensor *elu(kiln_onnx_node *n) {
    return activate(n, KILN_ACT_ELU, kiln_onnx_float(n, "alpha", 1), 1);
}

static kiln_tensor *selu(kiln_onnx_node *n) {
    return activate(n, KILN_ACT_ELU, kiln_onnx_float(n, "alpha", 1.67326319f),
                    kiln_onnx_float(n, "gamma", 1.05070102f));
}

static kiln_tensor *hard_sigmoid(kiln_onnx_node *n) {
    return activate(n, KILN_ACT_HARD_SIGMOID, kiln_onnx_float(n, "alpha", 0.2f),
                    kiln_onnx_float(n, "beta", 0.5f));
}

static kiln_tensor *gelu(kiln_onnx_node *n) {
    bool is_approximate = kiln_onnx_string_is(n, "approximate", "tanh");
    return activate(n, is_approximate ? KILN_ACT_GELU_TANH : KILN_ACT_GELU, 0, 0);
}

/* Bounds that are plain numbers make one activation; others are applied as arithmetic. */
static kiln_tensor *clip(kiln_onnx_node *n) {
    double bounds[2] = {kiln_onnx_float(n, "min", -FLT_MAX), kiln_onnx_float(n, "max", FLT_MAX)};
    kiln_tensor *x = n->inputs[0], *low = n->inputs[1], *high = n->inputs[2];
    if (n->stored->n_attribute && (low || high || !is_float(n)))
        return kiln_builder_fail(n->b, "bounds as attributes need floats, and no other inputs");
    if (is_float(n) && (!low || kiln_onnx_is_number(low, &bounds[0])) &&
        (!high || kiln_onnx_is_number(high, &bounds[1]))) {
        if (bounds[0] == 0 && bounds[1] >= FLT_MAX)
            return activate(n, KILN_ACT_RELU, 0, 0);
        return activate(n, KILN_ACT_CLIP, (float)fmin(bounds[0], bounds[1]), (float)bounds[1]);
    }
    x = low ? kiln_emit_binary(n->b, KILN_BINARY_MAX, x, low) : x;
    return high ? kiln_emit_binary(n->b, KILN_BINARY_MIN, x, high) : x;
}

/* Any number of operands, from the left. */
static kiln_tensor *arithmetic(kiln_onnx_node *n) {
    kiln_tensor *result = n->inputs[0];
    for (int i = 1; i < n->input_count; i++)
        result = kiln_emit_binary(n->b, n->op->variant, result, n->inputs[i]);
    return result;
}

static kiln_tensor *swapped(kiln_onnx_node *n) {
    return kiln_emit_binary(n->b, n->op->variant, n->inputs[1], n->inputs[0]);
}

static kiln_tensor *mean(kiln_onnx_node *n) {
    return kiln_emit_linear(n->b, arithmetic(n), 1.0f / (float)n->input_count, 0);
}

static kiln_tensor *modulo(kiln_onnx_node *n) {
    kiln_binary_kind kind = kiln_onnx_int(n, "fmod", 0) ? KILN_BINARY_FMOD : KILN_BINARY_MOD;
    return kiln_emit_binary(n->b, kind, n->inputs[0], n->inputs[1]);
}

/* The exponent may have a type of its own; the result has the base's. */
static kiln_tensor *power(kiln_onnx_node *n) {
    kiln_tensor *base = n->inputs[0], *exponent = n->inputs[1];
    double number;
    if (kiln_onnx_is_number(exponent, &number) && exponent->shape.rank <= base->shape.rank) {
        if (number == 2)
            return kiln_emit_binary(n->b, KILN_BINARY_MUL, base, base);
        if (is_float(n))
            return activate(n, number == 0.5 ? KILN_ACT_SQRT : KILN_ACT_POWER, (float)number, 0);
        if (number == floor(number)) /* in floats, a large power of an integer would be rounded */
            return kiln_onnx_with_number(n->b, base, KILN_BINARY_POW, number);
    }
    kiln_dtype common = exponent->dtype == KILN_FLOAT32 ? KILN_FLOAT32 : base->dtype;
    kiln_tensor *left = kiln_emit_cast(n->b, base, common);
    kiln_tensor *result =
        kiln_emit_binary(n->b, KILN_BINARY_POW, left, kiln_emit_cast(n->b, exponent, common));
    return kiln_emit_cast(n->b, result, base->dtype);
}

static kiln_tensor *logical_not(kiln_onnx_node *n) {
    return number_and(n->b, 0, KILN_BINARY_EQUAL, n->inputs[0]);
}

static kiln_tensor *logical_xor(kiln_onnx_node *n) {
    return number_and(n->b, 0, KILN_BINARY_EQUAL, arithmetic(n));
}

kiln_tensor *kiln_onnx_is_nan(kiln_builder *b, kiln_tensor *x) {
    return number_and(b, 0, KILN_BINARY_EQUAL, kiln_emit_binary(b, KILN_BINARY_EQUAL, x, x));
}

static kiln_tensor *is_nan(kiln_onnx_node *n) {
    return kiln_onnx_is_nan(n->b, n->inputs[0]);
}

/* If neither sign counts, this compares |x| with -infinity, which it never is. */
static kiln_tensor *is_infinite(kiln_onnx_node *n) {
    bool counts_high = kiln_onnx_int(n, "detect_positive", 1);
    bool counts_low = kiln_onnx_int(n, "detect_negative", 1);
    kiln_tensor *x = counts_high == counts_low ? activate(n, KILN_ACT_ABS, 0, 0) : n->inputs[0];
    return number_and(n->b, counts_high ? INFINITY : -INFINITY, KILN_BINARY_EQUAL, x);
}

kiln_tensor *kiln_onnx_where(kiln_builder *b, kiln_tensor *condition, kiln_tensor *if_true,
                             kiln_tensor *if_false) {
    kiln_tensor *inputs[] = {condition, if_true, if_false};
    int rank = 0;
    for (int i = 0; i < 3; i++)
        rank = (int)kiln_max(rank, inputs[i]->shape.rank);
    for (int i = 0; i < 3; i++)
        inputs[i] = kiln_emit_raise_rank(b, inputs[i], rank);
    return kiln_emit(b, KILN_OP_WHERE, NULL, inputs, 3);
}

static kiln_tensor *where(kiln_onnx_node *n) {
    return kiln_onnx_where(n->b, n->inputs[0], n->inputs[1], n->inputs[2]);
}

/* `round_mode` and `saturate` concern only 8-bit floats, which are refused. */
static kiln_tensor *cast(kiln_onnx_node *n) {
    return kiln_emit_cast(n->b, n->inputs[0], kiln_onnx_dtype(n->b, kiln_onnx_int(n, "to", 0)));
}

static kiln_tensor *cast_like(kiln_onnx_node *n) {
    return kiln_emit_cast(n->b, n->inputs[0], n->inputs[1]->dtype);
}

static kiln_tensor *identity(kiln_onnx_node *n) {
    return n->inputs[0];
}

/* The ratio and the seed concern only training. */
static kiln_tensor *dropout(kiln_onnx_node *n) {
    double is_training = 0, ratio = 0.5;
    kiln_onnx_is_number(kiln_onnx_constant_input(n, 2), &is_training);
    kiln_onnx_is_number(n->inputs[1], &ratio);
    if (is_training != 0 && ratio != 0)
        return kiln_onnx_refuse(n->b,
                                "it is in training mode; export the model in evaluation mode");
    if (kiln_onnx_wants_output(n, 1)) {
        kiln_tensor *kept =
            kiln_onnx_scalar(n->b, n->onnx->opset < 10 ? KILN_FLOAT32 : KILN_BOOL, 1);
        n->outputs[1] = kiln_onnx_fill(n->b, kept, n->inputs[0]->shape);
    }
    return n->inputs[0];
}

const kiln_onnx_operator kiln_onnx_elementwise[] = {
    {"Relu", relu, 1, 1, NULL, KILN_ACT_RELU},
    {"Abs", absolute, 1, 1, NULL, KILN_ACT_ABS},
    {"Atan", function, 1, 1, NULL, KILN_ACT_ATAN},
    {"Ceil", function, 1, 1, NULL, KILN_ACT_CEIL},
    {"Cos", function, 1, 1, NULL, KILN_ACT_COS},
    {"Erf", function, 1, 1, NULL, KILN_ACT_ERF},
    {"Exp", function, 1, 1, NULL, KILN_ACT_EXP},
    {"Floor", function, 1, 1, NULL, KILN_ACT_FLOOR},
    {"HardSwish", function, 1, 1, NULL, KILN_ACT_HARD_SWISH},
    {"Log", function, 1, 1, NULL, KILN_ACT_LOG},
    {"Mish", function, 1, 1, NULL, KILN_ACT_MISH},
    {"Round", function, 1, 1, NULL, KILN_ACT_ROUND},
    {"Sigmoid", function, 1, 1, NULL, KILN_ACT_SIGMOID},
    {"Sin", function, 1, 1, NULL, KILN_ACT_SIN},
    {"Softplus", function, 1, 1, NULL, KILN_ACT_SOFTPLUS},
    {"Sqrt", function, 1, 1, NULL, KILN_ACT_SQRT},
    {"Tanh", function, 1, 1, NULL, KILN_ACT_TANH},
    {"Clip", clip, 1, 3, "min max"},
    {"Elu", elu, 1, 1, "alpha"},
    {"Gelu", gelu, 1, 1, "approximate=none|tanh"},
    {"HardSigmoid", hard_sigmoid, 1, 1, "alpha beta"},
    {"LeakyRelu", leaky_relu, 1, 1, "alpha"},
    {"Neg", negative, 1, 1},
    {"Reciprocal", reciprocal, 1, 1},
    {"Selu", selu, 1, 1, "alpha gamma"},
    {"Sign", sign, 1, 1},
    {"Softsign", softsign, 1, 1},
    {"Swish", swish, 1, 1, "alpha"},
    {"Tan", tangent, 1, 1},

    {"Add", arithmetic, 2, 2, NULL, KILN_BINARY_ADD},
    {"Sub", arithmetic, 2, 2, NULL, KILN_BINARY_SUB},
    {"Mul", arithmetic, 2, 2, NULL, KILN_BINARY_MUL},
    {"Div", arithmetic, 2, 2, NULL, KILN_BINARY_DIV},
    {"PRelu", arithmetic, 2, 2, NULL, KILN_BINARY_PRELU},
    {"And", arithmetic, 2, 2, NULL, KILN_BINARY_MIN},
    {"Or", arithmetic, 2, 2, NULL, KILN_BINARY_MAX},
    {"Equal", arithmetic, 2, 2, NULL, KILN_BINARY_EQUAL},
    {"Less", arithmetic, 2, 2, NULL, KILN_BINARY_LESS},
    {"LessOrEqual", arithmetic, 2, 2, NULL, KILN_BINARY_LESS_EQUAL},
    {"Greater", swapped, 2, 2, NULL, KILN_BINARY_LESS},
    {"GreaterOrEqual", swapped, 2, 2, NULL, KILN_BINARY_LESS_EQUAL},
    {"Max", arithmetic, 1, KILN_ONNX_ANY_INPUTS, NULL, KILN_BINARY_MAX},
    {"Min", arithmetic, 1, KILN_ONNX_ANY_INPUTS, NULL, KILN_BINARY_MIN},
    {"Sum", arithmetic, 1, KILN_ONNX_ANY_INPUTS, NULL, KILN_BINARY_ADD},
    {"Mean", mean, 1, KILN_ONNX_ANY_INPUTS, NULL, KILN_BINARY_ADD},
    {"Mod", modulo, 2, 2, "fmod=0|1"},
    {"Pow", power, 2, 2},
    {"IsInf", is_infinite, 1, 1, "detect_negative detect_positive"},
    {"IsNaN", is_nan, 1, 1},
    {"Not", logical_not, 1, 1},
    {"Xor", logical_xor, 2, 2, NULL, KILN_BINARY_EQUAL},
    {"Where", where, 3, 3},

    {"Cast", cast, 1, 1, "to=1|2|6|7|9|10|11 round_mode saturate"},
    {"CastLike", cast_like, 2, 2, "round_mode saturate"},
    {"Dropout", dropout, 1, 3, "ratio seed"},
    {"Identity", identity, 1, 1},
    {0},
};
