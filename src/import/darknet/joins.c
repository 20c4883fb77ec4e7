/* Layers that read earlier layers by reference. */
#include "import/darknet/darknet.h"

#include <math.h>
#include <string.h>

/* ---- route ---- */

/* Maps of unequal size can only be joined end to end, for a flat layer to read. */
static bool joins_flat(kiln_darknet *d, const int *sources, int count) {
    const kiln_shape *first = &d->layers[sources[0]].output->shape;
    for (int i = 0; i < count; i++) {
        const kiln_darknet_layer *source = &d->layers[sources[i]];
        const kiln_shape *shape = &source->output->shape;
        bool same_size =
            kiln_shape_span(shape, 2, shape->rank) == kiln_shape_span(first, 2, first->rank) &&
            kiln_shape_span(shape, 3, shape->rank) == kiln_shape_span(first, 3, first->rank);
        if (same_size && !source->why_not_image)
            continue;
        const char *why = source->why_not_image;
        if (!why)
            why = kiln_arena_printf(d->scratch,
                                    "the [route] at line %d joins maps of different sizes: %s from "
                                    "layer %d and %s from layer %d; the input's height and width "
                                    "may need to be multiples of the network's stride",
                                    d->section->line, kiln_shape_name(first).text, sources[0],
                                    kiln_shape_name(shape).text, sources[i]);
        if (!why)
            kiln_builder_check(d->b, kiln_no_memory());
        d->layers[d->index].why_not_image = why;
        return true;
    }
    return false;
}

kiln_tensor *kiln_darknet_route(kiln_darknet *d) {
    const int *sources;
    int count = kiln_darknet_references(d, "layers", &sources);
    int groups = kiln_darknet_int(d, "groups", 1, 1), group = kiln_darknet_int(d, "group_id", 0, 0);
    if (group >= groups)
        return kiln_builder_fail(d->b, "group_id=%d is not one of its %d groups", group, groups);
    kiln_tensor **parts = KILN_NEW(d->scratch, kiln_tensor *, count);
    if (!parts) {
        kiln_builder_check(d->b, kiln_no_memory());
        return kiln_builder_placeholder(d->b);
    }
    bool flat = joins_flat(d, sources, count);
    for (int i = 0; i < count; i++) {
        kiln_tensor *x =
            flat ? kiln_darknet_read_flat(d, sources[i]) : kiln_darknet_read_image(d, sources[i]);
        if (x->shape.dims[1] % groups)
            return kiln_builder_fail(d->b, "groups=%d does not divide the %d channels of layer %d",
                                     groups, (int)x->shape.dims[1], sources[i]);
        int64_t length = x->shape.dims[1] / groups;
        parts[i] = kiln_emit_slice(d->b, x, 1, group * length, length);
    }
    return kiln_emit_concat(d->b, parts, count, 1);
}

/* ---- shortcut ---- */

/* The cells that a shortcut adds: the common channels, and every n-th pixel of the larger map. */
typedef struct overlap {
    kiln_shape shape;
    int64_t source_step, output_step;
} overlap;

static overlap find_overlap(kiln_builder *b, const kiln_shape *output, const kiln_shape *source) {
    overlap cells = {*output, source->dims[3] / output->dims[3], output->dims[3] / source->dims[3]};
    if (cells.source_step != source->dims[2] / output->dims[2] ||
        cells.output_step != output->dims[2] / source->dims[2])
        kiln_builder_fail(b, "cannot add %s to %s: their heights and widths are not in proportion",
                          kiln_shape_name(source).text, kiln_shape_name(output).text);
    cells.source_step = kiln_max(cells.source_step, 1);
    cells.output_step = kiln_max(cells.output_step, 1);
    for (int axis = 1; axis < 4; axis++)
        cells.shape.dims[axis] = kiln_min(output->dims[axis], source->dims[axis]);
    return cells;
}

static kiln_tensor *sample(kiln_builder *b, kiln_tensor *x, kiln_shape shape, int64_t step) {
    if (kiln_shape_equal(&x->shape, &shape))
        return x;
    kiln_attrs attrs = {.slice = {.shape = shape, .step = {1, 1, step, step}}};
    return kiln_emit(b, KILN_OP_SLICE, &attrs, &x, 1);
}

static kiln_tensor *extend_with_zeros(kiln_builder *b, kiln_tensor *x, kiln_shape shape) {
    if (kiln_shape_equal(&x->shape, &shape))
        return x;
    kiln_attrs attrs = {.pad = {.kind = KILN_PAD_CONSTANT}};
    for (int axis = 0; axis < shape.rank; axis++)
        attrs.pad.after[axis] = shape.dims[axis] - x->shape.dims[axis];
    return kiln_emit(b, KILN_OP_PAD, &attrs, &x, 1);
}

/* The reverse of `sample`, with zeros in the other cells. */
static kiln_tensor *spread(kiln_builder *b, kiln_tensor *x, kiln_shape shape, int64_t step) {
    if (step > 1) {
        int64_t n = x->shape.dims[0];
        int64_t c = x->shape.dims[1];
        int64_t h = x->shape.dims[2];
        int64_t w = x->shape.dims[3];
        x = kiln_emit_reshape(b, x, KILN_SHAPE(n * c * h, 1, w, 1));
        x = extend_with_zeros(b, x, KILN_SHAPE(n * c * h, step, w, step));
        x = kiln_emit_reshape(b, x, KILN_SHAPE(n, c, h * step, w * step));
    }
    return extend_with_zeros(b, x, shape);
}

/* What adding `source` changes in `sum`. Where they overlap, sum becomes alpha * sum + beta *
 * source. */
static kiln_tensor *shortcut_term(kiln_builder *b, kiln_tensor *sum, kiln_tensor *source,
                                  float alpha, float beta) {
    overlap cells = find_overlap(b, &sum->shape, &source->shape);
    kiln_tensor *term =
        kiln_emit_linear(b, sample(b, source, cells.shape, cells.source_step), beta, 0);
    if (alpha != 1) {
        kiln_tensor *own = sample(b, sum, cells.shape, cells.output_step);
        term = kiln_emit_binary(b, KILN_BINARY_ADD, term, kiln_emit_linear(b, own, alpha - 1, 0));
    }
    return spread(b, term, sum->shape, cells.output_step);
}

typedef struct shortcut_weights {
    int64_t per_input; /* 0 for none, 1, or the channel count */
    float *values;     /* [input][per_input], normalised across the inputs */
} shortcut_weights;

static void normalize_weights(const float *stored, int inputs, bool softmax,
                              shortcut_weights weights) {
    int64_t step = weights.per_input, end = inputs * step;
    for (int64_t c = 0; c < step; c++) {
        float *column = weights.values + c, largest = -INFINITY, sum = 1e-4f;
        for (int64_t i = 0; i < end; i += step) {
            column[i] = stored ? stored[i + c] : 1; /* training starts from 1 */
            largest = fmaxf(largest, column[i]);
        }
        for (int64_t i = 0; i < end; i += step) {
            column[i] = softmax ? expf(column[i] - largest) : fmaxf(column[i], 0.001f);
            sum += column[i];
        }
        for (int64_t i = 0; i < end; i += step)
            column[i] /= sum;
    }
}

static shortcut_weights take_shortcut_weights(kiln_darknet *d, int inputs, int64_t channels) {
    const char *type = kiln_darknet_text(d, "weights_type", "none");
    const char *method = kiln_darknet_text(d, "weights_normalization", "none");
    if (strcmp(type, "none") == 0)
        return (shortcut_weights){0};
    bool per_channel = strcmp(type, "per_channel") == 0, softmax = strcmp(method, "softmax") == 0;
    if (!per_channel && strcmp(type, "per_feature") != 0 && strcmp(type, "per_layer") != 0)
        kiln_builder_fail(d->b, "weights_type=%.60s is unknown", type);
    if (!softmax && strcmp(method, "relu") != 0 && strcmp(method, "avg_relu") != 0)
        kiln_builder_fail(d->b, "weights_normalization is %.60s, but must be relu or softmax",
                          method);
    shortcut_weights weights = {per_channel ? channels : 1};
    const float *stored = kiln_darknet_take_floats(d, inputs * weights.per_input);
    kiln_tensor *table;
    weights.values = kiln_add_floats(d->b, KILN_SHAPE(inputs, weights.per_input), &table);
    if (!weights.values)
        return (shortcut_weights){0};
    normalize_weights(stored, inputs, softmax, weights);
    return weights;
}

static kiln_tensor *weigh(kiln_builder *b, kiln_tensor *x, shortcut_weights weights, int input) {
    if (!weights.per_input)
        return x;
    kiln_tensor *scale;
    float *values = kiln_add_floats(b, KILN_SHAPE(x->shape.dims[1]), &scale);
    for (int64_t c = 0; values && c < x->shape.dims[1]; c++)
        values[c] = weights.values[input * weights.per_input + c % weights.per_input];
    return kiln_emit_affine(b, x, scale, NULL);
}

kiln_tensor *kiln_darknet_shortcut(kiln_darknet *d) {
    const int *sources;
    int count = kiln_darknet_references(d, "from", &sources);
    kiln_tensor *sum = kiln_darknet_read_image(d, d->index - 1);
    shortcut_weights weights = take_shortcut_weights(d, count + 1, sum->shape.dims[1]);
    float alpha = kiln_darknet_float(d, "alpha", 1), beta = kiln_darknet_float(d, "beta", 1);
    sum = weigh(d->b, sum, weights, 0);
    for (int i = 0; i < count; i++) {
        kiln_tensor *term =
            shortcut_term(d->b, sum, kiln_darknet_read_image(d, sources[i]), alpha, beta);
        sum = kiln_emit_binary(d->b, KILN_BINARY_ADD, sum, weigh(d->b, term, weights, i + 1));
    }
    return kiln_darknet_activate(d, sum, "linear");
}

/* ---- Products ---- */

/* The previous layer has the source's shape, but for a size of 1 on `broadcast_axes`. */
static kiln_tensor *multiply(kiln_darknet *d, unsigned broadcast_axes) {
    const int *sources;
    kiln_darknet_references(d, "from", &sources);
    kiln_tensor *factor = kiln_darknet_read_image(d, d->index - 1);
    kiln_tensor *source = kiln_darknet_read_image(d, sources[0]);
    kiln_shape expected = source->shape;
    for (int axis = 0; axis < 4; axis++)
        if (broadcast_axes >> axis & 1)
            expected.dims[axis] = 1;
    if (!kiln_shape_equal(&factor->shape, &expected))
        return kiln_builder_fail(
            d->b, "to multiply layer %d, the previous layer must be %s, not %s", sources[0],
            kiln_shape_name(&expected).text, kiln_shape_name(&factor->shape).text);
    return kiln_darknet_activate(d, kiln_emit_binary(d->b, KILN_BINARY_MUL, source, factor),
                                 "linear");
}

kiln_tensor *kiln_darknet_sam(kiln_darknet *d) {
    return multiply(d, 0);
}

kiln_tensor *kiln_darknet_scale_channels(kiln_darknet *d) {
    return multiply(d, kiln_darknet_flag(d, "scale_wh") ? KILN_CHANNEL_AXIS : KILN_SPATIAL_AXES);
}
