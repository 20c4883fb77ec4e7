/* Layers that work on each element alone. */
#include "import/caffe/caffe.h"

#include <float.h>
#include <math.h>

static kiln_tensor *activate(kiln_caffe *c, kiln_tensor *x, kiln_activation_kind kind, float alpha,
                             float beta) {
    return kiln_emit_activation(c->b, x, (kiln_activation){kind, alpha, beta});
}

kiln_tensor *kiln_caffe_relu(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    float slope = kiln_block_float(settings, "negative_slope", 0);
    return activate(c, x, slope == 0 ? KILN_ACT_RELU : KILN_ACT_LEAKY, slope, 0);
}

kiln_tensor *kiln_caffe_relu6(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (kiln_block_float(settings, "negative_slope", 0) == 0)
        return activate(c, x, KILN_ACT_CLIP, 0, 6);
    return activate(c, kiln_caffe_relu(c, settings, x), KILN_ACT_CLIP, -FLT_MAX, 6);
}

kiln_tensor *kiln_caffe_elu(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return activate(c, x, KILN_ACT_ELU, kiln_block_float(settings, "alpha", 1), 1);
}

kiln_tensor *kiln_caffe_swish(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return activate(c, x, KILN_ACT_SWISH, kiln_block_float(settings, "beta", 1), 0);
}

kiln_tensor *kiln_caffe_clip(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (!kiln_block_has(settings, "min") || !kiln_block_has(settings, "max"))
        return kiln_builder_fail(c->b, "needs both min and max");
    return activate(c, x, KILN_ACT_CLIP, kiln_block_float(settings, "min", 0),
                    kiln_block_float(settings, "max", 0));
}

kiln_tensor *kiln_caffe_function(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)settings;
    return kiln_emit_function(c->b, x, c->layer->kind->function);
}

kiln_tensor *kiln_caffe_threshold(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return activate(c, x, KILN_ACT_THRESHOLD, kiln_block_float(settings, "threshold", 0), 0);
}

/* factor * (shift + scale * x) */
static kiln_tensor *inner_line(kiln_block settings, kiln_tensor *x, float factor) {
    return kiln_emit_linear(settings.b, x, factor * kiln_block_float(settings, "scale", 1),
                            factor * kiln_block_float(settings, "shift", 0));
}

static float log_of_base(kiln_block settings) {
    float base = kiln_block_float(settings, "base", -1);
    if (base != -1 && (base <= 0 || base == 1))
        kiln_builder_fail(settings.b, "base: %g is impossible", base);
    return base == -1 ? 1 : logf(base);
}

kiln_tensor *kiln_caffe_power(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    float power = kiln_block_float(settings, "power", 1);
    x = inner_line(settings, x, 1);
    return power == 1 ? x : activate(c, x, KILN_ACT_POWER, power, 0);
}

kiln_tensor *kiln_caffe_exp(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return kiln_emit_function(c->b, inner_line(settings, x, log_of_base(settings)), KILN_ACT_EXP);
}

kiln_tensor *kiln_caffe_log(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    x = kiln_emit_function(c->b, inner_line(settings, x, 1), KILN_ACT_LOG);
    return kiln_emit_linear(c->b, x, 1 / log_of_base(settings), 0);
}

/* Faster R-CNN's fork can scale at inference instead of in training. */
kiln_tensor *kiln_caffe_dropout(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (kiln_block_bool(settings, "scale_train", true))
        return x;
    return kiln_emit_linear(c->b, x, 1 - kiln_block_float(settings, "dropout_ratio", 0.5f), 0);
}

static void require_shape_of(kiln_caffe *c, const kiln_tensor *x, const kiln_tensor *other) {
    if (!kiln_shape_equal(&x->shape, &other->shape))
        kiln_builder_fail(c->b, "its bottoms differ in shape: %s and %s",
                          kiln_shape_name(&x->shape).text, kiln_shape_name(&other->shape).text);
}

kiln_tensor *kiln_caffe_eltwise(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    static const kiln_binary_kind kinds[] = {KILN_BINARY_MUL, KILN_BINARY_ADD, KILN_BINARY_MAX};
    kiln_binary_kind kind = kinds[kiln_block_enum(settings, "operation", "PROD SUM MAX", 1)];
    int count = kiln_block_count(settings, "coeff");
    if (count && (count != c->layer->bottom_count || kind == KILN_BINARY_MUL))
        return kiln_builder_fail(c->b, "coeff is for SUM, with one for each bottom");
    const kiln_field *coeff = kind == KILN_BINARY_ADD ? kiln_block_first(settings, "coeff") : NULL;
    for (int i = 0; i < c->layer->bottom_count; i++) {
        kiln_tensor *term = c->bottoms[i];
        require_shape_of(c, c->bottoms[0], term);
        if (coeff) {
            term = kiln_emit_linear(c->b, term, kiln_field_float(settings, coeff), 0);
            coeff = kiln_field_next(coeff);
        }
        x = i == 0 ? term : kiln_emit_binary(c->b, kind, x, term);
    }
    return x;
}

/* a * x + y, with an `a` for each channel of each image. */
kiln_tensor *kiln_caffe_axpy(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    (void)settings;
    kiln_tensor *factors = x, *image = c->bottoms[1];
    require_shape_of(c, image, c->bottoms[2]);
    if (!kiln_caffe_require_image(c, image))
        return x;
    factors = kiln_emit_reshape(c->b, factors,
                                KILN_SHAPE(image->shape.dims[0], image->shape.dims[1], 1, 1));
    return kiln_emit_binary(c->b, KILN_BINARY_ADD,
                            kiln_emit_binary(c->b, KILN_BINARY_MUL, image, factors), c->bottoms[2]);
}
