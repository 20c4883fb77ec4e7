/* Functions of one element: activations, the per-channel affine map and detection heads. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

/* Keeps NaN. */
static double clip(double x, double low, double high) {
    double raised = x < low ? low : x;
    return raised > high ? high : raised;
}

double kiln_activate(kiln_activation activation, double x) {
    double alpha = activation.alpha, beta = activation.beta;
    switch (activation.kind) {
    case KILN_ACT_LINEAR:
        return alpha * x + beta;
    case KILN_ACT_RELU:
        return x < 0 ? 0 : x;
    case KILN_ACT_LEAKY:
    case KILN_ACT_PRELU:
        return x > 0 ? x : alpha * x;
    case KILN_ACT_CLIP:
        return clip(x, alpha, beta);
    case KILN_ACT_SIGMOID:
        return sigmoid(x);
    case KILN_ACT_TANH:
        return tanh(x);
    case KILN_ACT_ELU:
        return beta * (x >= 0 ? x : alpha * expm1(x));
    case KILN_ACT_SWISH:
        return x * sigmoid(alpha * x);
    case KILN_ACT_MISH:
        return x * tanh(softplus(x));
    case KILN_ACT_HARD_MISH:
        return x * clip(x / 2 + 1, 0, 1);
    case KILN_ACT_HARD_SIGMOID:
        return clip(alpha * x + beta, 0, 1);
    case KILN_ACT_HARD_SWISH:
        return x * clip(x / 6 + 0.5, 0, 1);
    case KILN_ACT_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    case KILN_ACT_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case KILN_ACT_SOFTPLUS:
        return softplus(x);
    case KILN_ACT_THRESHOLD:
        return x > alpha;
    case KILN_ACT_EXP:
        return exp(x);
    case KILN_ACT_LOG:
        return log(x);
    case KILN_ACT_SQRT:
        return sqrt(x);
    case KILN_ACT_POWER:
        return pow(x, alpha);
    case KILN_ACT_ABS:
        return fabs(x);
    case KILN_ACT_FLOOR:
        return floor(x);
    case KILN_ACT_CEIL:
        return ceil(x);
    case KILN_ACT_ROUND:
        return roundeven(x);
    case KILN_ACT_ERF:
        return erf(x);
    case KILN_ACT_SIN:
        return sin(x);
    case KILN_ACT_COS:
        return cos(x);
    case KILN_ACT_ATAN:
        return atan(x);
    case KILN_ACT_NONE:
    case KILN_ACT_COUNT:
        break;
    }
    return x;
}

const char *kiln_activation_name(kiln_activation_kind kind) {
    static const char *const names[KILN_ACT_COUNT] = {
        [KILN_ACT_NONE] = "none",
        [KILN_ACT_LINEAR] = "linear",
        [KILN_ACT_RELU] = "relu",
        [KILN_ACT_LEAKY] = "leaky",
        [KILN_ACT_PRELU] = "prelu",
        [KILN_ACT_CLIP] = "clip",
        [KILN_ACT_SIGMOID] = "sigmoid",
        [KILN_ACT_TANH] = "tanh",
        [KILN_ACT_ELU] = "elu",
        [KILN_ACT_SWISH] = "swish",
        [KILN_ACT_MISH] = "mish",
        [KILN_ACT_HARD_MISH] = "hard_mish",
        [KILN_ACT_HARD_SIGMOID] = "hard_sigmoid",
        [KILN_ACT_HARD_SWISH] = "hard_swish",
        [KILN_ACT_GELU] = "gelu",
        [KILN_ACT_GELU_TANH] = "gelu_tanh",
        [KILN_ACT_SOFTPLUS] = "softplus",
        [KILN_ACT_THRESHOLD] = "threshold",
        [KILN_ACT_EXP] = "exp",
        [KILN_ACT_LOG] = "log",
        [KILN_ACT_SQRT] = "sqrt",
        [KILN_ACT_POWER] = "power",
        [KILN_ACT_ABS] = "abs",
        [KILN_ACT_FLOOR] = "floor",
        [KILN_ACT_CEIL] = "ceil",
        [KILN_ACT_ROUND] = "round",
        [KILN_ACT_ERF] = "erf",
        [KILN_ACT_SIN] = "sin",
        [KILN_ACT_COS] = "cos",
        [KILN_ACT_ATAN] = "atan",
    };
    return names[kind];
}

static void activation_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                             int64_t end) {
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    for (int64_t i = first; i < end; i++)
        y[i] = (float)kiln_activate(node->activation, x[i]);
}

static kiln_status activation_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, activation_range);
}

const kiln_op_info kiln_activation_op = {
    .name = "activation",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .takes_activation = true,
    .infer = kiln_infer_float_map,
    .flops = kiln_one_flop_per_output,
    .separate_axes = kiln_every_axis,
    .reference = activation_reference,
};

static kiln_status affine_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[KILN_AFFINE_X];
    KILN_TRY(kiln_require_axis(x, 1));
    kiln_shape channels = KILN_SHAPE(x->shape.dims[1]);
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_AFFINE_SCALE], "scale", channels));
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_AFFINE_SHIFT], "shift", channels));
    KILN_TRY(kiln_require_parameter(node->inputs[KILN_AFFINE_SLOPE], "slope", channels));
    return kiln_infer_float_map(node);
}

static int64_t affine_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 2);
}

static void affine_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    const float *x = operands->inputs[KILN_AFFINE_X], *slope = operands->inputs[KILN_AFFINE_SLOPE];
    const float *scale = operands->inputs[KILN_AFFINE_SCALE];
    const float *shift = operands->inputs[KILN_AFFINE_SHIFT];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        int64_t c = at.index[1];
        double value = (double)x[at.position] * scale[c] + shift[c];
        y[at.position] = (float)kiln_activate_channel(node->activation, slope, c, value);
    }
}

static kiln_status affine_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, affine_range);
}

const kiln_op_info kiln_affine_op = {
    .name = "affine",
    .required_inputs = 3,
    .input_slots = KILN_AFFINE_SLOTS,
    .output_count = 1,
    .takes_activation = true,
    .infer = affine_infer,
    .flops = affine_flops,
    .separate_axes = kiln_every_axis,
    .reference = affine_reference,
};

static kiln_status yolo_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    int entries = node->attrs.yolo.entries;
    KILN_TRY(kiln_require_feature_map(x));
    KILN_REQUIRE(entries > 0 && x->shape.dims[1] % entries == 0,
                 "%" PRId64 " channels do not hold boxes of %d values", x->shape.dims[1], entries);
    return kiln_infer_float_map(node);
}

static void yolo_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                       int64_t end) {
    const kiln_yolo_attrs *yolo = &node->attrs.yolo;
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        int64_t entry = at.index[1] % yolo->entries;
        double value = x[at.position];
        if (yolo->sigmoid_entries >> kiln_min(entry, 31) & 1)
            value = sigmoid(value);
        if (entry < 32 && yolo->centre_entries >> entry & 1)
            value = value * yolo->scale_xy - (yolo->scale_xy - 1.0) / 2;
        y[at.position] = (float)value;
    }
}

static kiln_status yolo_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, yolo_range);
}

const kiln_op_info kiln_yolo_op = {
    .name = "yolo",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = yolo_infer,
    .flops = kiln_one_flop_per_output,
    .separate_axes = kiln_image_axis,
    .reference = yolo_reference,
};
