/* Activations, and the layers that keep their input's size and store nothing. */
#include "import/darknet/darknet.h"

#include <string.h>

/* A line of `inner_slope` from `low` to `high`, which continues both ways with `outer_slope`. */
static kiln_tensor *bent_line(kiln_builder *b, kiln_tensor *x, float low, float high,
                              float inner_slope, float outer_slope, float at_zero) {
    kiln_tensor *inner = kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_CLIP, low, high});
    inner = kiln_emit_linear(b, inner, inner_slope - outer_slope, at_zero);
    return kiln_emit_binary(b, KILN_BINARY_ADD, inner, kiln_emit_linear(b, x, outer_slope, 0));
}

static kiln_tensor *plse(kiln_builder *b, kiln_tensor *x) {
    return bent_line(b, x, -4, 4, 0.125f, 0.01f, 0.5f);
}

static kiln_tensor *lhtan(kiln_builder *b, kiln_tensor *x) {
    return bent_line(b, x, 0, 1, 1, 0.001f, 0);
}

static kiln_tensor *loggy(kiln_builder *b, kiln_tensor *x) {
    return kiln_emit_linear(b, kiln_emit_function(b, x, KILN_ACT_SIGMOID), 2, -1);
}

static kiln_tensor *ramp(kiln_builder *b, kiln_tensor *x) {
    x = kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_LEAKY, 1.0f / 11});
    return kiln_emit_linear(b, x, 1.1f, 0);
}

/* With step = floor(x / 2), this is step + max(x - 2 * step - 1, 0). */
static kiln_tensor *stair(kiln_builder *b, kiln_tensor *x) {
    kiln_tensor *step = kiln_emit_function(b, kiln_emit_linear(b, x, 0.5f, 0), KILN_ACT_FLOOR);
    kiln_tensor *rise = kiln_emit_binary(b, KILN_BINARY_SUB, x, kiln_emit_linear(b, step, 2, 1));
    return kiln_emit_binary(b, KILN_BINARY_ADD, step, kiln_emit_function(b, rise, KILN_ACT_RELU));
}

static kiln_tensor *share_of_channels(kiln_builder *b, kiln_tensor *x) {
    kiln_tensor *sum = kiln_emit_reduce(b, KILN_REDUCE_SUM, x, KILN_CHANNEL_AXIS);
    return kiln_emit_binary(b, KILN_BINARY_DIV, x, kiln_emit_linear(b, sum, 1, 1e-4f));
}

static kiln_tensor *share_of_positives(kiln_builder *b, kiln_tensor *x) {
    return share_of_channels(b, kiln_emit_function(b, x, KILN_ACT_RELU));
}

static kiln_tensor *share_of_exponentials(kiln_builder *b, kiln_tensor *x) {
    return share_of_channels(b, kiln_emit_function(b, x, KILN_ACT_EXP));
}

static kiln_tensor *share_of_shifted_exponentials(kiln_builder *b, kiln_tensor *x) {
    kiln_tensor *largest = kiln_emit_reduce(b, KILN_REDUCE_MAX, x, KILN_CHANNEL_AXIS);
    return share_of_exponentials(b, kiln_emit_binary(b, KILN_BINARY_SUB, x, largest));
}

static const struct {
    const char *name;
    kiln_activation function;
    kiln_tensor *(*compose)(kiln_builder *b, kiln_tensor *x); /* where no one function does it */
} activations[] = {
    {"linear", {KILN_ACT_NONE}},
    {"relu", {KILN_ACT_RELU}},
    {"leaky", {KILN_ACT_LEAKY, 0.1f}},
    {"revleaky", {KILN_ACT_LEAKY, 0.1f}},
    {"relie", {KILN_ACT_LEAKY, 0.01f}},
    {"logistic", {KILN_ACT_SIGMOID}},
    {"tanh", {KILN_ACT_TANH}},
    {"hardtan", {KILN_ACT_CLIP, -1, 1}},
    {"relu6", {KILN_ACT_CLIP, 0, 6}},
    {"elu", {KILN_ACT_ELU, 1, 1}},
    {"selu", {KILN_ACT_ELU, 1.6732f, 1.0507f}},
    {"swish", {KILN_ACT_SWISH, 1}},
    {"gelu", {KILN_ACT_GELU_TANH}},
    {"mish", {KILN_ACT_MISH}},
    {"hard_mish", {KILN_ACT_HARD_MISH}},
    {"loggy", .compose = loggy},
    {"ramp", .compose = ramp},
    {"plse", .compose = plse},
    {"lhtan", .compose = lhtan},
    {"stair", .compose = stair},
    {"normalize_channels", .compose = share_of_positives},
    {"normalize_channels_softmax", .compose = share_of_exponentials},
    {"normalize_channels_softmax_maxval", .compose = share_of_shifted_exponentials},
};

kiln_tensor *kiln_darknet_activate(kiln_darknet *d, kiln_tensor *x, const char *fallback) {
    const char *name = kiln_darknet_text(d, "activation", fallback);
    for (size_t i = 0; i < KILN_COUNT_OF(activations); i++)
        if (strcmp(activations[i].name, name) == 0)
            return activations[i].compose ? activations[i].compose(d->b, x)
                                          : kiln_emit_activation(d->b, x, activations[i].function);
    return kiln_builder_fail(d->b,
                             "unknown activation '%.60s'; Darknet would silently use relu (its "
                             "names for sigmoid and silu are logistic and swish)",
                             name);
}

kiln_tensor *kiln_darknet_activation(kiln_darknet *d) {
    d->layers[d->index].why_not_image = d->layers[d->index - 1].why_not_image;
    return kiln_darknet_activate(d, kiln_darknet_read(d, d->index - 1), "linear");
}

kiln_tensor *kiln_darknet_logistic(kiln_darknet *d) {
    return kiln_emit_function(d->b, kiln_darknet_read_image(d, d->index - 1), KILN_ACT_SIGMOID);
}

kiln_tensor *kiln_darknet_softmax(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_flat(d, d->index - 1);
    kiln_shape flat = x->shape;
    int groups = kiln_darknet_int(d, "groups", 1, 1);
    float temperature = kiln_darknet_float(d, "temperature", 1);
    if (flat.dims[1] % groups)
        return kiln_builder_fail(d->b, "groups=%d does not divide its %d inputs", groups,
                                 (int)flat.dims[1]);
    if (temperature == 0)
        return kiln_builder_fail(d->b, "temperature=0 is impossible");
    x = kiln_emit_linear(d->b, x, 1 / temperature, 0);
    x = kiln_emit_reshape(d->b, x, KILN_SHAPE(flat.dims[0] * groups, flat.dims[1] / groups));
    return kiln_emit_reshape(d->b, kiln_darknet_class_softmax(d, x), flat);
}

kiln_tensor *kiln_darknet_lrn(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int size = kiln_darknet_int(d, "size", 5, 1);
    kiln_lrn_attrs lrn = {
        .before = (size - 1) / 2,
        .after = size / 2,
        .alpha = kiln_darknet_float(d, "alpha", 0.0001f),
        .beta = kiln_darknet_float(d, "beta", 0.75f),
        .bias = kiln_darknet_float(d, "kappa", 1),
        .subtracted_channel = size / 2 < x->shape.dims[1] ? size / 2 : -1,
    };
    return kiln_emit(d->b, KILN_OP_LRN, &(kiln_attrs){.lrn = lrn}, &x, 1);
}

kiln_tensor *kiln_darknet_l2norm(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_L2, KILN_CHANNEL_AXIS}};
    return kiln_emit(d->b, KILN_OP_NORMALIZE, &attrs, &x, 1);
}
