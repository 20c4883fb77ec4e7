/* Reductions, and the operators that scale each element by one: softmax and the normalisations. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

/* A shape as groups of elements. The members of a group differ only along the reduced axes. */
typedef struct grouping {
    kiln_shape groups, members; /* each has 1 along the other's axes */
    int64_t member_count;
    kiln_strides strides;
} grouping;

static grouping group_by(const kiln_shape *shape, unsigned axes) {
    grouping result = {*shape, *shape, .strides = kiln_broadcast_strides(shape)};
    for (int axis = 0; axis < shape->rank; axis++)
        (axes >> axis & 1 ? &result.groups : &result.members)->dims[axis] = 1;
    result.member_count = kiln_shape_elements(&result.members);
    return result;
}

static kiln_status run_groups(const kiln_node *node, const kiln_operands *operands, unsigned axes,
                              kiln_range_kernel *kernel) {
    grouping split = group_by(&node->inputs[0]->shape, axes);
    return kiln_run_ranges(node, operands, kiln_shape_elements(&split.groups), kernel);
}

static kiln_status require_axes(const kiln_tensor *x, unsigned axes) {
    return axes ? kiln_require_axis(x, 31 - __builtin_clz(axes)) : NULL;
}

/* Reduces x - `centre` over the group that starts at x. */
static double reduce_reals(kiln_reduce_kind kind, const grouping *split, const float *x,
                           double centre) {
    static const double starts[KILN_REDUCE_COUNT] = {
        [KILN_REDUCE_MAX] = -INFINITY, [KILN_REDUCE_MIN] = INFINITY, [KILN_REDUCE_PRODUCT] = 1};
    double result = starts[kind];
    KILN_FOR_EACH (member, &split->members, 0, split->member_count) {
        double value = x[kiln_cursor_offset(&member, &split->strides)] - centre;
        if (kind == KILN_REDUCE_MAX)
            result = fmax(result, value);
        else if (kind == KILN_REDUCE_MIN)
            result = fmin(result, value);
        else if (kind == KILN_REDUCE_PRODUCT)
            result *= value;
        else if (kind == KILN_REDUCE_SUM_ABS)
            result += fabs(value);
        else
            result += kind == KILN_REDUCE_SUM_SQUARES ? value * value : value;
    }
    return kind == KILN_REDUCE_MEAN ? result / (double)split->member_count : result;
}

/* What an empty group of integers gives. */
static int64_t neutral_integer(kiln_reduce_kind kind, kiln_dtype dtype) {
    int64_t largest = dtype == KILN_INT64 ? INT64_MAX : dtype == KILN_INT32 ? INT32_MAX : UINT8_MAX;
    if (kind == KILN_REDUCE_MAX)
        return largest > UINT8_MAX ? -largest - 1 : 0;
    return kind == KILN_REDUCE_MIN ? largest : kind == KILN_REDUCE_PRODUCT;
}

/* Sums and products wrap, and a mean rounds towards zero. */
static int64_t reduce_integers(kiln_reduce_kind kind, const grouping *split, kiln_dtype dtype,
                               const void *x, int64_t start) {
    uint64_t result = (uint64_t)neutral_integer(kind, dtype);
    KILN_FOR_EACH (member, &split->members, 0, split->member_count) {
        int64_t value =
            kiln_load_integer(dtype, x, start + kiln_cursor_offset(&member, &split->strides));
        uint64_t bits = (uint64_t)value;
        if (kind == KILN_REDUCE_MAX)
            result = (uint64_t)kiln_max(value, (int64_t)result);
        else if (kind == KILN_REDUCE_MIN)
            result = (uint64_t)kiln_min(value, (int64_t)result);
        else if (kind == KILN_REDUCE_PRODUCT)
            result *= bits;
        else if (kind == KILN_REDUCE_SUM_ABS)
            result += value < 0 ? -bits : bits;
        else
            result += kind == KILN_REDUCE_SUM_SQUARES ? bits * bits : bits;
    }
    return (int64_t)result / (kind == KILN_REDUCE_MEAN ? kiln_max(split->member_count, 1) : 1);
}

static kiln_status reduce_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    KILN_REQUIRE((unsigned)node->attrs.reduce.kind < KILN_REDUCE_COUNT, "unknown reduction");
    KILN_TRY(kiln_require_type(x, x->dtype == KILN_FLOAT16 ? KILN_FLOAT32 : x->dtype));
    KILN_TRY(require_axes(x, node->attrs.reduce.axes));
    return kiln_set_output(node, x->dtype, group_by(&x->shape, node->attrs.reduce.axes).groups);
}

static void reduce_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    kiln_reduce_kind kind = node->attrs.reduce.kind;
    kiln_dtype dtype = node->inputs[0]->dtype;
    grouping split = group_by(&node->inputs[0]->shape, node->attrs.reduce.axes);
    const void *x = operands->inputs[0];
    KILN_FOR_EACH (group, &split.groups, first, end) {
        int64_t start = kiln_cursor_offset(&group, &split.strides);
        if (dtype == KILN_FLOAT32)
            kiln_store_real(dtype, operands->outputs[0], group.position,
                            reduce_reals(kind, &split, (const float *)x + start, 0));
        else
            kiln_store_integer(dtype, operands->outputs[0], group.position,
                               reduce_integers(kind, &split, dtype, x, start));
    }
}

static kiln_status reduce_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, reduce_range);
}

static unsigned reduce_separate_axes(const kiln_node *node) {
    return ~node->attrs.reduce.axes;
}

const kiln_op_info kiln_reduce_op = {
    .name = "reduce",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = reduce_infer,
    .flops = kiln_one_flop_per_input,
    .separate_axes = reduce_separate_axes,
    .reference = reduce_reference,
};

static kiln_status softmax_infer(kiln_node *node) {
    KILN_TRY(kiln_require_axis(node->inputs[0], node->attrs.softmax.axis));
    return kiln_infer_float_map(node);
}

/* Two passes of sums, and two operations to apply them. */
static int64_t normalize_flops(const kiln_node *node) {
    return kiln_flops_each(node->outputs[0], 5);
}

static void softmax_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                          int64_t end) {
    const kiln_softmax_attrs *softmax = &node->attrs.softmax;
    grouping split = group_by(&node->inputs[0]->shape, 1U << softmax->axis);
    int64_t stride = split.strides.along[softmax->axis];
    KILN_FOR_EACH (group, &split.groups, first, end) {
        int64_t start = kiln_cursor_offset(&group, &split.strides);
        const float *x = (const float *)operands->inputs[0] + start;
        float *y = (float *)operands->outputs[0] + start;
        double largest = reduce_reals(KILN_REDUCE_MAX, &split, x, 0), sum = 0;
        for (int64_t i = 0; i < split.member_count; i++)
            sum += exp(x[i * stride] - largest);
        for (int64_t i = 0; i < split.member_count; i++) {
            /* The sum is rounded as in FP32 frameworks, so that scores tie where theirs do. */
            double shifted = x[i * stride] - largest;
            y[i * stride] =
                (float)(softmax->logarithm ? shifted - log(sum) : exp(shifted) / (float)sum);
        }
    }
}

static kiln_status softmax_reference(const kiln_node *node, const kiln_operands *operands) {
    return run_groups(node, operands, 1U << node->attrs.softmax.axis, softmax_range);
}

static unsigned softmax_separate_axes(const kiln_node *node) {
    return ~(1U << node->attrs.softmax.axis);
}

const kiln_op_info kiln_softmax_op = {
    .name = "softmax",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = softmax_infer,
    .flops = normalize_flops,
    .separate_axes = softmax_separate_axes,
    .reference = softmax_reference,
};

static kiln_status normalize_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0];
    KILN_REQUIRE((unsigned)node->attrs.normalize.kind <= KILN_NORMALIZE_L2,
                 "unknown normalisation");
    KILN_TRY(require_axes(x, node->attrs.normalize.axes));
    for (int slot = 1; slot < KILN_NORMALIZE_SLOTS; slot++) {
        const kiln_tensor *factor = node->inputs[slot];
        if (!factor)
            continue;
        kiln_shape shape = x->shape;
        KILN_TRY(kiln_require_type(factor, KILN_FLOAT32));
        KILN_TRY(kiln_broadcast_shape(&shape, &factor->shape));
        KILN_REQUIRE(kiln_shape_equal(&shape, &x->shape),
                     "a scale or shift of shape %s is larger than the input's %s",
                     KILN_SHAPE_OF(factor), KILN_SHAPE_OF(x));
    }
    return kiln_infer_float_map(node);
}

static double variance_about(double mean, const grouping *split, const float *x) {
    return reduce_reals(KILN_REDUCE_SUM_SQUARES, split, x, mean) / (double)split->member_count;
}

static void normalize_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                            int64_t end) {
    const kiln_normalize_attrs *normalize = &node->attrs.normalize;
    bool is_standard = normalize->kind == KILN_NORMALIZE_STANDARD;
    grouping split = group_by(&node->inputs[0]->shape, normalize->axes);
    kiln_strides strides[3] = {split.strides};
    for (int slot = 1; slot < 3; slot++)
        if (node->inputs[slot])
            strides[slot] = kiln_broadcast_strides(&node->inputs[slot]->shape);
    const float *x = operands->inputs[0], *scale = operands->inputs[1];
    const float *shift = operands->inputs[2], *means = operands->inputs[KILN_NORMALIZE_MEAN];
    const float *variances = operands->inputs[KILN_NORMALIZE_VARIANCE];
    float *y = operands->outputs[0];

    KILN_FOR_EACH (group, &split.groups, first, end) {
        const float *start = x + kiln_cursor_offset(&group, &split.strides);
        double mean = 0, squares;
        if (means) {
            mean = means[group.position];
            squares = variances[group.position];
        } else if (is_standard) {
            mean = reduce_reals(KILN_REDUCE_MEAN, &split, start, 0);
            squares = variance_about(mean, &split, start);
        } else {
            squares = reduce_reals(KILN_REDUCE_SUM_SQUARES, &split, start, 0);
        }
        double norm = sqrt(squares + normalize->epsilon);
        KILN_FOR_EACH (member, &split.members, 0, split.member_count) {
            int64_t offsets[3];
            for (int slot = 0; slot < 3; slot++)
                offsets[slot] = kiln_cursor_offset(&group, &strides[slot]) +
                                kiln_cursor_offset(&member, &strides[slot]);
            double value = (x[offsets[0]] - mean) / norm * (scale ? scale[offsets[1]] : 1);
            y[offsets[0]] = (float)(value + (shift ? shift[offsets[2]] : 0));
        }
    }
}

static kiln_status normalize_reference(const kiln_node *node, const kiln_operands *operands) {
    return run_groups(node, operands, node->attrs.normalize.axes, normalize_range);
}

static unsigned normalize_separate_axes(const kiln_node *node) {
    return ~node->attrs.normalize.axes;
}

const kiln_op_info kiln_normalize_op = {
    .name = "normalize",
    .required_inputs = 1,
    .input_slots = KILN_NORMALIZE_SLOTS,
    .output_count = 1,
    .fp32_slots = 1U << KILN_NORMALIZE_MEAN | 1U << KILN_NORMALIZE_VARIANCE,
    .infer = normalize_infer,
    .flops = normalize_flops,
    .separate_axes = normalize_separate_axes,
    .reference = normalize_reference,
};

/* The mean and the variance along the axes of `attrs.normalize`. Given variances too, x holds the
 * means of equal parts, and the results are those of the whole. */
static kiln_status moments_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0], *variances = node->inputs[1];
    KILN_TRY(kiln_require_type(x, KILN_FLOAT32));
    KILN_TRY(require_axes(x, node->attrs.normalize.axes));
    KILN_REQUIRE(!variances || kiln_shape_equal(&variances->shape, &x->shape),
                 "each mean needs a variance");
    KILN_TRY(kiln_set_output(node, KILN_FLOAT32,
                             group_by(&x->shape, node->attrs.normalize.axes).groups));
    node->outputs[1]->dtype = KILN_FLOAT32;
    node->outputs[1]->shape = node->outputs[0]->shape;
    return NULL;
}

static void moments_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                          int64_t end) {
    grouping split = group_by(&node->inputs[0]->shape, node->attrs.normalize.axes);
    const float *x = operands->inputs[0], *parts = operands->inputs[1];
    float *means = operands->outputs[0], *variances = operands->outputs[1];
    KILN_FOR_EACH (group, &split.groups, first, end) {
        int64_t start = kiln_cursor_offset(&group, &split.strides);
        double mean = reduce_reals(KILN_REDUCE_MEAN, &split, x + start, 0);
        double within = parts ? reduce_reals(KILN_REDUCE_MEAN, &split, parts + start, 0) : 0;
        means[group.position] = (float)mean;
        variances[group.position] = (float)(within + variance_about(mean, &split, x + start));
    }
}

static kiln_status moments_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, moments_range);
}

const kiln_op_info kiln_moments_op = {
    .name = "moments",
    .required_inputs = 1,
    .input_slots = 2,
    .output_count = 2,
    .infer = moments_infer,
    .flops = kiln_one_flop_per_input,
    .separate_axes = normalize_separate_axes,
    .reference = moments_reference,
};

static kiln_status lrn_infer(kiln_node *node) {
    const kiln_lrn_attrs *lrn = &node->attrs.lrn;
    KILN_TRY(kiln_require_feature_map(node->inputs[0]));
    int64_t channels = node->inputs[0]->shape.dims[1];
    KILN_REQUIRE(lrn->before >= 0 && lrn->after >= 0 &&
                     channels + lrn->before + lrn->after <= KILN_MAX_ELEMENTS,
                 "the window's size is impossible");
    KILN_REQUIRE(lrn->subtracted_channel >= -1 && lrn->subtracted_channel < channels,
                 "the window is too wide for %" PRId64 " channels", channels);
    return kiln_infer_float_map(node);
}

static int64_t lrn_flops(const kiln_node *node) {
    int64_t window = (int64_t)node->attrs.lrn.before + node->attrs.lrn.after + 1;
    window = kiln_min(window, node->inputs[0]->shape.dims[1]);
    return kiln_flops_each(node->outputs[0], 2 * window + 3);
}

static void lrn_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                      int64_t end) {
    const kiln_lrn_attrs *lrn = &node->attrs.lrn;
    const kiln_shape *shape = &node->outputs[0]->shape;
    int64_t plane = kiln_shape_span(shape, 2, 4);
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, shape, first, end) {
        int64_t channel = at.index[1], last = kiln_min(channel + lrn->after, shape->dims[1] - 1);
        const float *pixel = (const float *)operands->inputs[0] + at.position - channel * plane;
        double sum = 0;
        for (int64_t c = kiln_max(channel - lrn->before, 0); c <= last; c++)
            sum += (double)pixel[c * plane] * pixel[c * plane];
        if (lrn->subtracted_channel >= 0)
            sum -= pow(pixel[lrn->subtracted_channel * plane], 2);
        y[at.position] =
            (float)(pixel[channel * plane] * pow(lrn->bias + lrn->alpha * sum, -lrn->beta));
    }
}

static kiln_status lrn_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, lrn_range);
}

const kiln_op_info kiln_lrn_op = {
    .name = "lrn",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = lrn_infer,
    .flops = lrn_flops,
    .separate_axes = kiln_image_axis,
    .reference = lrn_reference,
};
