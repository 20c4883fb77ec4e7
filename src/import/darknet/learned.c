/* Layers that store values in the weights file. */
#include "import/darknet/darknet.h"

/* Darknet ignores `eps`, but DeepStream-Yolo obeys it, and its converted models rely on that. */
static double read_epsilon(kiln_darknet *d) {
    bool is_chosen = kiln_source_nvinfer(d->source) && kiln_cfg_find(d->section, "eps");
    return is_chosen ? kiln_darknet_float(d, "eps", 0) : 1e-5;
}

/* With batch normalisation, the bias is its beta. */
static kiln_darknet_parameters take_bias(kiln_darknet *d, int64_t channels, bool normalizes) {
    kiln_darknet_parameters parameters = {
        .normalizes = normalizes, .norm = {.statistics_factor = 1, .epsilon = read_epsilon(d)}};
    if (normalizes)
        parameters.norm.beta = kiln_darknet_take_floats(d, channels);
    else
        parameters.bias = kiln_darknet_take_weights(d, KILN_SHAPE(channels));
    return parameters;
}

static void take_statistics(kiln_darknet *d, int64_t channels,
                            kiln_darknet_parameters *parameters) {
    if (!parameters->normalizes || kiln_darknet_flag(d, "dontloadscales"))
        return;
    parameters->norm.gamma = kiln_darknet_take_floats(d, channels);
    parameters->norm.mean = kiln_darknet_take_floats(d, channels);
    parameters->norm.variance = kiln_darknet_take_floats(d, channels);
}

static kiln_tensor *normalize(kiln_darknet *d, kiln_tensor *x,
                              const kiln_darknet_parameters *parameters) {
    if (!parameters->normalizes)
        return x;
    return kiln_emit_batch_norm(d->b, x, parameters->norm.beta ? &parameters->norm : NULL);
}

static bool normalizes_filters(kiln_darknet *d) {
    return kiln_darknet_flag(d, "batch_normalize") || kiln_darknet_flag(d, "cbn");
}

static kiln_darknet_parameters take_filters(kiln_darknet *d, int filters, kiln_shape shape) {
    int loaded = kiln_darknet_int(d, "numload", 0, 0);
    if (loaded && loaded != filters)
        kiln_builder_fail(d->b, "numload=%d does not give values to its %d filters", loaded,
                          filters);
    kiln_darknet_parameters parameters = take_bias(d, filters, normalizes_filters(d));
    take_statistics(d, filters, &parameters);
    parameters.weights = kiln_darknet_take_weights(d, shape);
    if (kiln_darknet_flag(d, "flipped"))
        parameters.weights = kiln_transpose_weights(d->b, parameters.weights, shape);
    return parameters;
}

static kiln_darknet_parameters share_filters(kiln_darknet *d, kiln_shape shape) {
    int reference = kiln_darknet_int(d, "share_index", 0, -KILN_DARKNET_MAX_SETTING);
    int owner = kiln_darknet_resolve(d, "share_index", reference);
    kiln_darknet_parameters parameters = d->layers[owner].parameters;
    bool normalizes = normalizes_filters(d);
    if (!parameters.weights || !kiln_shape_equal(&parameters.weights->shape, &shape) ||
        parameters.normalizes != normalizes)
        parameters.weights = kiln_builder_fail(
            d->b, "share_index: layer %d is not a convolution with %s weights, %s batch_normalize",
            owner, kiln_shape_name(&shape).text, normalizes ? "with" : "without");
    return parameters;
}

/* `pad` is a flag, and `padding` a count of pixels. */
static int read_padding(kiln_darknet *d, int size) {
    return kiln_darknet_flag(d, "pad") ? size / 2 : kiln_darknet_int(d, "padding", 0, 0);
}

static kiln_window convolution_window(kiln_darknet *d, const int stride[2]) {
    int size = kiln_darknet_int(d, "size", 1, 1);
    int64_t dilation = size == 1 ? 1 : kiln_darknet_int(d, "dilation", 1, 1);
    int64_t padding = read_padding(d, size);
    /* Dilation scales the padding before the image, and never changes the output's size. */
    int64_t before = padding * dilation;
    int64_t after = 2 * padding - before + (dilation - 1) * (size - 1);
    if (before > KILN_DARKNET_MAX_SETTING || after < 0 || after > KILN_DARKNET_MAX_SETTING) {
        kiln_builder_fail(d->b, "its size, padding and dilation do not fit each other");
        before = after = 0;
    }
    return (kiln_window){{size, size},
                         {stride[0], stride[1]},
                         {dilation, dilation},
                         {before, before},
                         {after, after}};
}

kiln_tensor *kiln_darknet_convolutional(kiln_darknet *d) {
    static const char *const other_arithmetic[] = {"binary", "xnor", "bin_output", "coordconv"};
    for (size_t i = 0; i < KILN_COUNT_OF(other_arithmetic); i++)
        kiln_darknet_refuse(d, other_arithmetic[i]);
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int filters = kiln_darknet_int(d, "filters", 1, 1);
    int groups = (int)kiln_max(1, kiln_darknet_int(d, "groups", 1, 0));
    int64_t channels = x->shape.dims[1];
    if (channels % groups || filters % groups)
        return kiln_builder_fail(d->b, "groups=%d does not divide its %d channels and %d filters",
                                 groups, (int)channels, filters);
    kiln_darknet_stride stride = kiln_darknet_read_stride(d);
    kiln_window window = convolution_window(d, stride.own);
    kiln_shape shape = KILN_SHAPE(filters, channels / groups, window.size[0], window.size[1]);
    kiln_darknet_parameters *parameters = &d->layers[d->index].parameters;
    *parameters = kiln_cfg_find(d->section, "share_index") ? share_filters(d, shape)
                                                           : take_filters(d, filters, shape);
    x = kiln_emit_conv(d->b, x, parameters->weights, parameters->bias, window, groups);
    x = kiln_darknet_activate(d, normalize(d, x, parameters), "logistic");
    return kiln_darknet_antialias(d, x, stride);
}

kiln_tensor *kiln_darknet_deconvolutional(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int filters = kiln_darknet_int(d, "filters", 1, 1), size = kiln_darknet_int(d, "size", 1, 1);
    int stride = kiln_darknet_int(d, "stride", 1, 1);
    kiln_darknet_refuse(d, "flipped");
    kiln_attrs attrs = {.conv = {kiln_square_window(size, stride, read_padding(d, size)), 1}};
    kiln_darknet_parameters parameters =
        take_filters(d, filters, KILN_SHAPE(x->shape.dims[1], filters, size, size));
    x = kiln_emit(d->b, KILN_OP_DECONV, &attrs,
                  (kiln_tensor *[]){x, parameters.weights, parameters.bias}, 3);
    return kiln_darknet_activate(d, normalize(d, x, &parameters), "logistic");
}

kiln_tensor *kiln_darknet_connected(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read(d, d->index - 1);
    int outputs = kiln_darknet_int(d, "output", 1, 1);
    kiln_shape shape = KILN_SHAPE(outputs, kiln_shape_span(&x->shape, 1, x->shape.rank));
    kiln_darknet_parameters parameters =
        take_bias(d, outputs, kiln_darknet_flag(d, "batch_normalize"));
    kiln_tensor *weights = kiln_darknet_take_weights(d, shape);
    take_statistics(d, outputs, &parameters);
    if (d->weights.transposed_connected)
        weights = kiln_transpose_weights(d->b, weights, shape);
    x = kiln_emit_dense(d->b, x, 1, weights, parameters.bias);
    return kiln_darknet_activate(d, normalize(d, x, &parameters), "logistic");
}

kiln_tensor *kiln_darknet_local(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    int filters = kiln_darknet_int(d, "filters", 1, 1), size = kiln_darknet_int(d, "size", 1, 1);
    int stride = kiln_darknet_int(d, "stride", 1, 1);
    int padding = kiln_darknet_flag(d, "pad") ? size - 1 : 0;
    kiln_attrs attrs = {.conv = {kiln_square_window(size, stride, padding / 2), 1}};
    int64_t out[2];
    for (int axis = 0; axis < 2; axis++) {
        attrs.conv.window.pad_after[axis] = padding - padding / 2;
        if (x->shape.dims[2 + axis] + padding < size)
            return kiln_builder_fail(d->b, "size=%d is larger than its input, %s", size,
                                     kiln_shape_name(&x->shape).text);
        out[axis] = (x->shape.dims[2 + axis] + padding - size) / stride + 1;
    }
    kiln_tensor *bias = kiln_darknet_take_weights(d, KILN_SHAPE(1, filters, out[0], out[1]));
    kiln_tensor *weights = kiln_darknet_take_weights(
        d, KILN_SHAPE(out[0], out[1], filters, x->shape.dims[1], size, size));
    x = kiln_emit(d->b, KILN_OP_LOCAL, &attrs, (kiln_tensor *[]){x, weights}, 2);
    return kiln_darknet_activate(d, kiln_emit_binary(d->b, KILN_BINARY_ADD, x, bias), "logistic");
}

kiln_tensor *kiln_darknet_batchnorm(kiln_darknet *d) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    kiln_darknet_parameters parameters = take_bias(d, x->shape.dims[1], true);
    take_statistics(d, x->shape.dims[1], &parameters);
    return normalize(d, x, &parameters);
}

kiln_tensor *kiln_darknet_implicit(kiln_darknet *d) {
    int filters = kiln_darknet_int(d, "filters", 128, 1);
    int atoms = kiln_darknet_int(d, "atoms", 1, 1);
    kiln_tensor *values = kiln_darknet_take_weights(d, KILN_SHAPE(1, filters, atoms, 1));
    int64_t batch = d->layers[-1].output->shape.dims[0];
    kiln_attrs attrs = {.shape = KILN_SHAPE(batch, filters, atoms, 1)};
    return batch == 1 ? values : kiln_emit(d->b, KILN_OP_TILE, &attrs, &values, 1);
}
