/* Layers that normalise, rank or sum along axes. */
#include "import/caffe/caffe.h"

kiln_tensor *kiln_caffe_softmax(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    return kiln_emit_softmax(c->b, x, kiln_block_axis(settings, "axis", 1, x));
}

static kiln_tensor *square(kiln_builder *b, kiln_tensor *x) {
    return kiln_emit_binary(b, KILN_BINARY_MUL, x, x);
}

kiln_tensor *kiln_caffe_lrn(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    int size = kiln_block_int(settings, "local_size", 5, 1);
    float alpha = kiln_block_float(settings, "alpha", 1);
    float beta = kiln_block_float(settings, "beta", 0.75f);
    float bias = kiln_block_float(settings, "k", 1);
    if (size % 2 == 0)
        kiln_builder_fail(c->b, "local_size: %d is not odd", size);
    if (!kiln_caffe_require_image(c, x))
        return x;
    if (!kiln_block_enum(settings, "norm_region", "ACROSS_CHANNELS WITHIN_CHANNEL", 0)) {
        kiln_attrs attrs = {.lrn = {size / 2, size / 2, alpha / (float)size, beta, bias, -1}};
        return kiln_emit(c->b, KILN_OP_LRN, &attrs, &x, 1);
    }
    /* Within a channel, Caffe ignores k. */
    kiln_pool_attrs mean = {KILN_POOL_MEAN_PADDED, kiln_square_window(size, 1, size / 2)};
    kiln_tensor *energy =
        kiln_emit_linear(c->b, kiln_emit_pool(c->b, square(c->b, x), mean), alpha, 1);
    kiln_tensor *factor =
        kiln_emit_activation(c->b, energy, (kiln_activation){KILN_ACT_POWER, -beta});
    return kiln_emit_binary(c->b, KILN_BINARY_MUL, x, factor);
}

kiln_tensor *kiln_caffe_mvn(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    kiln_builder *b = c->b;
    unsigned axes =
        kiln_caffe_axes_from(x, kiln_block_bool(settings, "across_channels", false) ? 1 : 2);
    bool divides = kiln_block_bool(settings, "normalize_variance", true);
    float epsilon = kiln_block_float(settings, "eps", 1e-9f);
    /* One this small only guards against 0 / 0, and does so inside the root too. */
    if (divides && epsilon <= 1e-9f) {
        kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, axes, epsilon * epsilon}};
        return kiln_emit(b, KILN_OP_NORMALIZE, &attrs, &x, 1);
    }
    x = kiln_emit_binary(b, KILN_BINARY_SUB, x, kiln_emit_reduce(b, KILN_REDUCE_MEAN, x, axes));
    if (!divides)
        return x;
    kiln_tensor *variance = kiln_emit_reduce(b, KILN_REDUCE_MEAN, square(b, x), axes);
    kiln_tensor *deviation = kiln_emit_function(b, variance, KILN_ACT_SQRT);
    return kiln_emit_binary(b, KILN_BINARY_DIV, x, kiln_emit_linear(b, deviation, 1, epsilon));
}

kiln_tensor *kiln_caffe_normalize(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    if (x->shape.rank < 2)
        return kiln_builder_fail(c->b, "its input has no channel axis");
    bool whole_sample = kiln_block_bool(settings, "across_spatial", true);
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_L2,
                                      whole_sample ? kiln_caffe_axes_from(x, 1) : KILN_CHANNEL_AXIS,
                                      kiln_block_float(settings, "eps", 1e-10f)}};
    int64_t count = kiln_block_bool(settings, "channel_shared", true) ? 1 : x->shape.dims[1];
    kiln_caffe_filler filler = {kiln_block_child(settings, "scale_filler"), 1};
    kiln_tensor *scale = kiln_caffe_take_blob(c, KILN_SHAPE(count), filler);
    kiln_shape aligned = {x->shape.rank, {1, count, 1, 1, 1, 1}};
    return kiln_emit(c->b, KILN_OP_NORMALIZE, &attrs,
                     (kiln_tensor *[]){x, kiln_emit_reshape(c->b, scale, aligned)}, 2);
}

kiln_tensor *kiln_caffe_argmax(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    kiln_builder *b = c->b;
    bool has_axis = kiln_block_has(settings, "axis");
    bool gives_values = kiln_block_bool(settings, "out_max_val", false);
    kiln_attrs attrs = {.top_k = {has_axis ? kiln_block_axis(settings, "axis", 0, x) : 1,
                                  kiln_block_int(settings, "top_k", 1, 1), .last_wins = true}};
    kiln_shape in = x->shape;
    if (!has_axis)
        x = kiln_emit_reshape(b, x, KILN_SHAPE(in.dims[0], kiln_shape_span(&in, 1, in.rank)));
    kiln_tensor *best[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(b, KILN_OP_TOP_K, &attrs, &x, 1, best);
    if (has_axis && gives_values)
        return best[0];
    kiln_tensor *y = kiln_emit_cast(b, best[1], KILN_FLOAT32);
    if (has_axis)
        return y;
    if (gives_values)
        y = kiln_emit_concat(b, (kiln_tensor *[]){y, best[0]}, 2, 1);
    kiln_shape shape = {(int)kiln_max(in.rank, 3),
                        {in.dims[0], 1 + gives_values, attrs.top_k.k, 1, 1, 1}};
    return kiln_emit_reshape(b, y, shape);
}

kiln_tensor *kiln_caffe_reduction(kiln_caffe *c, kiln_block settings, kiln_tensor *x) {
    static const kiln_reduce_kind kinds[] = {KILN_REDUCE_SUM, KILN_REDUCE_SUM, KILN_REDUCE_SUM_ABS,
                                             KILN_REDUCE_SUM_SQUARES, KILN_REDUCE_MEAN};
    kiln_reduce_kind kind =
        kinds[kiln_block_enum(settings, "operation", "- SUM ASUM SUMSQ MEAN", 1)];
    kiln_shape kept = x->shape;
    kept.rank = kiln_block_axis(settings, "axis", 0, x);
    x = kiln_emit_reduce(c->b, kind, x, kiln_caffe_axes_from(x, kept.rank));
    x = kiln_emit_linear(c->b, x, kiln_block_float(settings, "coeff", 1), 0);
    return kiln_emit_reshape(c->b, x, kept);
}
