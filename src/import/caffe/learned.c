/* Layers that have blobs. */
#include "import/caffe/caffe.h"

#include <math.h>

static kiln_tensor *take(kiln_caffe *c, kiln_block settings, kiln_shape shape,
                         const char *filler_key, float default_value) {
    return kiln_caffe_take_blob(
        c, shape, (kiln_caffe_filler){kiln_block_child(settings, filler_key), default_value});
}

static int read_outputs(kiln_block settings) {
    if (!kiln_block_has(settings, "num_output"))
        kiln_builder_fail(settings.b, "num_output is missing");
    return kiln_block_int(settings, "num_output", 1, 1);
}

static kiln_tensor *take_bias(kiln_caffe *c, kiln_block settings, int64_t outputs) {
    if (!kiln_block_bool(settings, "bias_term", true))
        return NULL;
    return take(c, settings, KILN_SHAPE(outputs), "bias_filler", 0);
}

/* ---- Convolutions ---- */

/* Fewer than two spatial axes become an image of height 1, and axes before `axis` the batch. */
typedef struct convolution {
    kiln_op op;
    int axis, spatial_axes;
    int64_t channels, outputs;
    kiln_conv_attrs attrs;
} convolution;

static convolution read_convolution(kiln_op op, kiln_block settings, const kiln_tensor *x) {
    convolution conv = {op, kiln_block_axis(settings, "axis", 1, x)};
    conv.spatial_axes = x->shape.rank - conv.axis - 1;
    conv.channels = x->shape.dims[conv.axis];
    conv.attrs.groups = kiln_block_int(settings, "group", 1, 1);
    kiln_window *window = &conv.attrs.window;
    kiln_caffe_read_pair(settings, "kernel_size", "kernel", 0, window->size);
    kiln_caffe_read_pair(settings, "stride", "stride", 1, window->stride);
    kiln_caffe_read_pair(settings, "dilation", "dilation", 1, window->dilation);
    kiln_caffe_read_pair(settings, "pad", "pad", 0, window->pad_before);
    for (int axis = 0; axis < 2; axis++) {
        if (axis < 2 - conv.spatial_axes) {
            window->size[axis] = window->stride[axis] = 1;
            window->pad_before[axis] = 0;
        }
        window->pad_after[axis] = window->pad_before[axis];
    }
    if (conv.spatial_axes > 2)
        kiln_builder_check(settings.b, kiln_fail(KILN_UNSUPPORTED,
                                                 "a convolution over %d axes is not supported",
                                                 conv.spatial_axes));
    if (!window->size[0] || !window->size[1])
        kiln_builder_fail(settings.b, "kernel_size is missing or 0");
    return conv;
}

static kiln_tensor *take_filters(kiln_caffe *c, kiln_block settings, const convolution *conv) {
    const int *size = conv->attrs.window.size;
    int groups = conv->attrs.groups;
    kiln_shape shape = conv->op == KILN_OP_CONV
                           ? KILN_SHAPE(conv->outputs, conv->channels / groups, size[0], size[1])
                           : KILN_SHAPE(conv->channels, conv->outputs / groups, size[0], size[1]);
    kiln_shape stored = shape;
    stored.rank = 2 + conv->spatial_axes;
    stored.dims[2] = conv->spatial_axes == 1 ? size[1] : size[0];
    return kiln_emit_reshape(c->b, take(c, settings, stored, "weight_filler", 0), shape);
}

static kiln_tensor *convolve(kiln_builder *b, const convolution *conv, kiln_tensor *x,
                             kiln_tensor *weights, kiln_tensor *bias) {
    kiln_shape shape = x->shape;
    kiln_shape image = KILN_SHAPE(kiln_shape_span(&shape, 0, conv->axis), conv->channels, 1, 1);
    for (int i = 1; i <= conv->spatial_axes; i++)
        image.dims[4 - i] = shape.dims[shape.rank - i];
    kiln_tensor *inputs[] = {kiln_emit_reshape(b, x, image), weights, bias};
    kiln_tensor *y = kiln_emit(b, conv->op, &(kiln_attrs){.conv = conv->attrs}, inputs, 3);
    shape.dims[conv->axis] = conv->outputs;
    for (int i = 1; i <= conv->spatial_axes; i++)
        shape.dims[shape.rank - i] = y->shape.dims[4 - i];
    return kiln_emit_reshape(b, y, shape);
}

/* Every bottom has its own top, from the same weights. */
static kiln_tensor *add_convolution(kiln_caffe *c, kiln_block settings, const convolution *conv) {
    if (c->layer->bottom_count != c->layer->top_count)
        kiln_builder_fail(c->b, "needs as many tops as bottoms");
    if (!c->b->status &&
        (conv->channels % conv->attrs.groups || conv->outputs % conv->attrs.groups))
        kiln_builder_fail(c->b, "group: %d does not divide its %d channels and %d outputs",
                          conv->attrs.groups, (int)conv->channels, (int)conv->outputs);
    if (c->b->status)
        return c->bottoms[0];
    kiln_tensor *weights = take_filters(c, settings, conv);
    kiln_tensor *bias = take_bias(c, settings, conv->outputs);
    for (int i = 0; i < c->layer->top_count; i++) {
        if (!kiln_shape_equal(&c->bottoms[i]->shape, &c->bottoms[0]->shape))
            return kiln_builder_fail(c->b, "its bottoms differ in shape");
        c->tops[i] = convolve(c->b, conv, c->bottoms[i], weights, bias);
    }
    return c->tops[0];
}

kiln_tensor *kiln_caffe_convolution(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    convolution conv = read_convolution(KILN_OP_CONV, settings, x);
    conv.outputs = read_outputs(settings);
    return add_convolution(c, settings, &conv);
}

kiln_tensor *kiln_caffe_deconvolution(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    convolution conv = read_convolution(KILN_OP_DECONV, settings, x);
    conv.outputs = read_outputs(settings);
    return add_convolution(c, settings, &conv);
}

/* One fork ignores num_output and group, and another obeys them. The weights tell which. */
kiln_tensor *kiln_caffe_depthwise(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    convolution conv = read_convolution(KILN_OP_CONV, settings, x);
    conv.outputs = kiln_block_int(settings, "num_output", (int)conv.channels, 1);
    bool one_per_channel = conv.attrs.groups == 1;
    kiln_shape stored;
    if (c->stored && kiln_builder_check(c->b, kiln_stored_blob_shape(c->stored->blobs[0], &stored)))
        one_per_channel = stored.dims[0] == conv.channels && stored.dims[1] == 1;
    if (one_per_channel)
        conv.outputs = conv.attrs.groups = (int)conv.channels;
    return add_convolution(c, settings, &conv);
}

kiln_tensor *kiln_caffe_inner_product(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int outputs = read_outputs(settings), axis = kiln_block_axis(settings, "axis", 1, x);
    int64_t inputs = kiln_shape_span(&x->shape, axis, x->shape.rank);
    bool transposed = kiln_block_bool(settings, "transpose", false);
    kiln_shape shape = KILN_SHAPE(outputs, inputs);
    kiln_tensor *weights =
        take(c, settings, transposed ? KILN_SHAPE(inputs, outputs) : shape, "weight_filler", 0);
    if (transposed)
        weights = kiln_transpose_weights(c->b, weights, shape);
    return kiln_emit_dense(c->b, x, axis, weights, take_bias(c, settings, outputs));
}

/* ---- Values per channel ---- */

static bool require_channels(kiln_caffe *c, const kiln_tensor *x) {
    if (x->shape.rank < 2)
        kiln_builder_fail(c->b, "its input, %s, has no channel axis",
                          kiln_shape_name(&x->shape).text);
    return !c->b->status;
}

/* BatchNorm's blobs. The third is the weight of the sums that the first two are. */
enum {
    MEAN,
    VARIANCE,
    SUM_WEIGHT,
    GAMMA,
    BETA,
    BATCH_NORM_BLOBS
};

/* NVCaffe can keep the Scale layer's blobs in the BatchNorm. */
static bool has_own_scale(kiln_block settings) {
    return kiln_block_bool(settings, "scale_bias", false) ||
           kiln_block_has(settings, "scale_filler");
}

static kiln_tensor *normalize_by_batch(kiln_builder *b, kiln_tensor *x, float epsilon) {
    unsigned axes = kiln_caffe_axes_from(x, 0) & ~KILN_CHANNEL_AXIS;
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, axes, epsilon}};
    return kiln_emit(b, KILN_OP_NORMALIZE, &attrs, &x, 1);
}

static kiln_tensor *normalize_by_blobs(kiln_builder *b, kiln_tensor *x, kiln_tensor *const *blobs,
                                       double statistics_factor, float epsilon) {
    for (int i = 0; i < BATCH_NORM_BLOBS; i++)
        if (blobs[i] && !blobs[i]->values)
            return kiln_emit_batch_norm(b, x, NULL);
    kiln_batch_norm norm = {.mean = kiln_tensor_floats(blobs[MEAN]),
                            .variance = kiln_tensor_floats(blobs[VARIANCE]),
                            .gamma = kiln_tensor_floats(blobs[GAMMA]),
                            .beta = kiln_tensor_floats(blobs[BETA]),
                            .statistics_factor = statistics_factor,
                            .epsilon = epsilon};
    return kiln_emit_batch_norm(b, x, &norm);
}

kiln_tensor *kiln_caffe_batch_norm(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!require_channels(c, x))
        return x;
    float epsilon = kiln_block_float(settings, "eps", 1e-5f);
    /* Other forks ignore that filler, so the weights have the last word. */
    bool scales = has_own_scale(settings) && (!c->stored || c->stored->blob_count != GAMMA);
    bool uses_stored = kiln_block_bool(settings, "use_global_stats", true) || scales;
    kiln_tensor *blobs[BATCH_NORM_BLOBS] = {0};
    int count = scales ? BATCH_NORM_BLOBS : GAMMA;
    for (int i = 0; i < count && (uses_stored || c->stored || !c->job->weights.bytes); i++)
        blobs[i] = kiln_caffe_take_blob(c, KILN_SHAPE(i == SUM_WEIGHT ? 1 : x->shape.dims[1]),
                                        (kiln_caffe_filler){{c->b}});
    if (!uses_stored)
        return normalize_by_batch(c->b, x, epsilon);
    if (scales) /* NVCaffe stores averages, and has a least epsilon */
        return normalize_by_blobs(c->b, x, blobs, 1, fmaxf(epsilon, 1e-5f));
    float weight = blobs[SUM_WEIGHT]->values ? kiln_tensor_floats(blobs[SUM_WEIGHT])[0] : 1;
    return normalize_by_blobs(c->b, x, blobs, weight == 0 ? 0 : 1.0 / weight, epsilon);
}

/* SegNet's BN, with its statistics already folded in. */
static kiln_tensor *folded_bn(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    kiln_shape stored = KILN_SHAPE(1, x->shape.dims[1], 1, 1), flat = KILN_SHAPE(x->shape.dims[1]);
    kiln_tensor *scale =
        kiln_emit_reshape(c->b, take(c, settings, stored, "scale_filler", 1), flat);
    kiln_tensor *shift =
        kiln_emit_reshape(c->b, take(c, settings, stored, "shift_filler", 0), flat);
    return kiln_emit_affine(c->b, x, scale, shift);
}

/* The BN of PSPNet, ICNet and TSN. Its blobs are 1 x C in some versions, and 1 x C x 1 x 1 in
 * others. */
static kiln_tensor *frozen_bn(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    static const int order[] = {GAMMA, BETA, MEAN, VARIANCE};
    kiln_shape shape = KILN_SHAPE(1, x->shape.dims[1], 1, 1), stored;
    if (c->stored && kiln_builder_check(c->b, kiln_stored_blob_shape(c->stored->blobs[0], &stored)))
        shape.rank = stored.rank == 2 ? 2 : 4;
    kiln_tensor *blobs[BATCH_NORM_BLOBS] = {0};
    for (size_t i = 0; i < KILN_COUNT_OF(order); i++)
        blobs[order[i]] = kiln_caffe_take_blob(c, shape, (kiln_caffe_filler){{c->b}});
    return normalize_by_blobs(c->b, x, blobs, 1, kiln_block_float(settings, "eps", 1e-5f));
}

/* Many forks have a BN, with different blobs and formulas. The settings tell two of them. */
kiln_tensor *kiln_caffe_bn(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!kiln_caffe_require_image(c, x))
        return x;
    if (kiln_block_enum(settings, "bn_mode", "LEARN INFERENCE", 0))
        return folded_bn(c, settings, x);
    if (kiln_block_has(settings, "frozen") || kiln_block_has(settings, "slope_filler"))
        return frozen_bn(c, settings, x);
    kiln_builder_check(c->b,
                       kiln_fail(KILN_UNSUPPORTED,
                                 "this fork's BN is not supported; SegNet's is, with bn_mode: "
                                 "INFERENCE, and PSPNet's, with frozen or slope_filler"));
    return x;
}

/* The run of x's axes that a Scale's or a Bias's operand covers. */
typedef struct span {
    int axis;
    kiln_shape shape;
} span;

static span read_span(kiln_caffe *c, kiln_block settings, const kiln_tensor *x) {
    const kiln_tensor *operand = c->layer->bottom_count == 2 ? c->bottoms[1] : NULL;
    int rank = kiln_block_int(settings, "num_axes", 1, -1);
    if (operand)
        rank = operand->shape.rank;
    kiln_block_has(settings, "axis"); /* a scalar may give one, which means nothing */
    span covered = {rank ? kiln_block_axis(settings, "axis", 1, x) : 0};
    int available = x->shape.rank - covered.axis;
    covered.shape.rank = rank < 0 ? available : (int)kiln_min(rank, available);
    for (int i = 0; i < covered.shape.rank; i++)
        covered.shape.dims[i] = x->shape.dims[covered.axis + i];
    if (operand && !kiln_shape_equal(&operand->shape, &covered.shape))
        kiln_builder_fail(c->b, "its second bottom, %s, does not match its first, %s, from axis %d",
                          kiln_shape_name(&operand->shape).text, kiln_shape_name(&x->shape).text,
                          covered.axis);
    if (rank > available)
        kiln_builder_fail(c->b, "num_axes: %d runs past the end of its input", rank);
    return covered;
}

static kiln_tensor *combine(kiln_builder *b, kiln_binary_kind kind, kiln_tensor *x,
                            kiln_tensor *operand, span covered) {
    if (!operand || b->status)
        return x;
    kiln_shape aligned = x->shape;
    for (int axis = 0; axis < aligned.rank; axis++)
        if (axis < covered.axis || axis >= covered.axis + covered.shape.rank)
            aligned.dims[axis] = 1;
    return kiln_emit_binary(b, kind, x, kiln_emit_reshape(b, operand, aligned));
}

static kiln_tensor *scale_and_shift(kiln_builder *b, kiln_tensor *x, kiln_tensor *scale,
                                    kiln_tensor *shift, span covered) {
    bool per_channel = covered.axis == 1 && covered.shape.rank == 1;
    if (per_channel && (!scale || scale->is_constant) && (!shift || shift->is_constant))
        return kiln_emit_affine(b, x, scale, shift);
    return combine(b, KILN_BINARY_ADD, combine(b, KILN_BINARY_MUL, x, scale, covered), shift,
                   covered);
}

kiln_tensor *kiln_caffe_scale(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    span covered = read_span(c, settings, x);
    kiln_tensor *scale =
        c->layer->bottom_count == 2 ? c->bottoms[1] : take(c, settings, covered.shape, "filler", 1);
    bool has_bias = kiln_block_bool(settings, "bias_term", false);
    kiln_tensor *shift = has_bias ? take(c, settings, covered.shape, "bias_filler", 0) : NULL;
    return scale_and_shift(c->b, x, scale, shift, covered);
}

kiln_tensor *kiln_caffe_bias(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    span covered = read_span(c, settings, x);
    kiln_tensor *shift =
        c->layer->bottom_count == 2 ? c->bottoms[1] : take(c, settings, covered.shape, "filler", 0);
    return scale_and_shift(c->b, x, NULL, shift, covered);
}

kiln_tensor *kiln_caffe_prelu(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!require_channels(c, x))
        return x;
    bool is_shared = kiln_block_bool(settings, "channel_shared", false);
    kiln_tensor *slope =
        take(c, settings, KILN_SHAPE(is_shared ? 1 : x->shape.dims[1]), "filler", 0.25f);
    if (!is_shared)
        return kiln_emit_prelu(c->b, x, slope);
    float shared = slope->values ? kiln_tensor_floats(slope)[0] : 0.25f;
    return kiln_emit_activation(c->b, x, (kiln_activation){KILN_ACT_LEAKY, shared});
}
