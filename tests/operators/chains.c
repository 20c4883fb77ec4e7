/* Short chains that passes and back ends may fuse, and views around convolutions. */
#include "operators/case.h"

typedef struct chain_row {
    kiln_tensor *(*emit)(case_builder *c, kiln_tensor *x, int width);
    case_dims in;
    int width; /* the channels of the inner layers */
} chain_row;

static void build_chain(case_builder *c, const void *data) {
    const chain_row *row = data;
    case_output(c, row->emit(c, case_floats(c, row->in), row->width));
}

static int channels_of(const kiln_tensor *x) {
    return (int)x->shape.dims[1];
}

static kiln_tensor *activate(case_builder *c, kiln_tensor *x, kiln_activation_kind kind) {
    return kiln_emit_activation(c->b, x, case_activation(kind));
}

static kiln_tensor *grouped(case_builder *c, kiln_tensor *x, int filters, int size, int stride,
                            int groups) {
    kiln_tensor *weights =
        case_weights(c, KILN_SHAPE(filters, channels_of(x) / groups, size, size));
    kiln_tensor *bias = case_weights(c, KILN_SHAPE(filters));
    return kiln_emit_conv(c->b, x, weights, bias, kiln_square_window(size, stride, size / 2),
                          groups);
}

static kiln_tensor *conv(case_builder *c, kiln_tensor *x, int filters, int size) {
    return grouped(c, x, filters, size, 1, 1);
}

static kiln_tensor *conv_relu(case_builder *c, kiln_tensor *x, int filters, int size) {
    return activate(c, conv(c, x, filters, size), KILN_ACT_RELU);
}

static kiln_tensor *batch_norm(case_builder *c, kiln_tensor *x) {
    kiln_tensor *scale = case_constant(c, KILN_SHAPE(channels_of(x)), -1.5f, 1.5f);
    return kiln_emit_affine(c->b, x, scale, case_weights(c, scale->shape));
}

static kiln_tensor *max_pool(case_builder *c, kiln_tensor *x, int size, int stride) {
    kiln_pool_attrs pool = {KILN_POOL_MAX, kiln_square_window(size, stride, (size - 1) / 2)};
    pool.window.pad_after[0] = pool.window.pad_after[1] = size / 2;
    return kiln_emit_pool(c->b, x, pool);
}

static kiln_tensor *add(case_builder *c, kiln_tensor *a, kiln_tensor *b) {
    return kiln_emit_binary(c->b, KILN_BINARY_ADD, a, b);
}

static kiln_tensor *join(case_builder *c, kiln_tensor *a, kiln_tensor *b) {
    return kiln_emit_concat(c->b, (kiln_tensor *[]){a, b}, 2, 1);
}

static kiln_tensor *global_mean(case_builder *c, kiln_tensor *x) {
    return kiln_emit_reduce(c->b, KILN_REDUCE_MEAN, x, 0xc);
}

static kiln_tensor *dense(case_builder *c, kiln_tensor *x, int axis, int outputs) {
    int64_t depth = kiln_shape_span(&x->shape, axis, x->shape.rank);
    return kiln_emit_dense(c->b, x, axis, case_weights(c, KILN_SHAPE(outputs, depth)), NULL);
}

static kiln_tensor *conv_pool(case_builder *c, kiln_tensor *x, int width) {
    return max_pool(c, activate(c, batch_norm(c, conv(c, x, width, 3)), KILN_ACT_LEAKY), 2, 2);
}

static kiln_tensor *stem(case_builder *c, kiln_tensor *x, int width) {
    return max_pool(c, activate(c, grouped(c, x, width, 7, 2, 1), KILN_ACT_RELU), 3, 2);
}

/* The convolution's result has a second reader, so a fused kernel must still write it. */
static kiln_tensor *conv_pool_shared(case_builder *c, kiln_tensor *x, int width) {
    x = conv_relu(c, x, width, 3);
    case_output(c, x);
    return max_pool(c, x, 2, 2);
}

static kiln_tensor *conv_yolo(case_builder *c, kiln_tensor *x, int width) {
    x = conv(c, x, width, 1);
    return kiln_emit(c->b, KILN_OP_YOLO, &(kiln_attrs){.yolo = {width / 3, ~0xcU, 3, 1.1f}}, &x, 1);
}

static kiln_tensor *expand_and_project(case_builder *c, kiln_tensor *x, int width, int stride) {
    kiln_tensor *y = activate(c, conv(c, x, width, 1), KILN_ACT_CLIP);
    y = activate(c, grouped(c, y, width, 3, stride, width), KILN_ACT_CLIP);
    return conv(c, y, channels_of(x), 1);
}

static kiln_tensor *inverted_residual(case_builder *c, kiln_tensor *x, int width) {
    return add(c, x, expand_and_project(c, x, width, 1));
}

static kiln_tensor *inverted_strided(case_builder *c, kiln_tensor *x, int width) {
    return expand_and_project(c, x, width, 2);
}

static kiln_tensor *separable(case_builder *c, kiln_tensor *x, int width) {
    x = grouped(c, x, channels_of(x), 3, 1, channels_of(x));
    return conv_relu(c, activate(c, batch_norm(c, x), KILN_ACT_RELU), width, 1);
}

static kiln_tensor *bottleneck(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *y = conv_relu(c, conv_relu(c, x, width, 1), width, 3);
    y = batch_norm(c, conv(c, y, 4 * width, 1));
    y = activate(c, add(c, y, conv(c, x, 4 * width, 1)), KILN_ACT_RELU);
    return conv_relu(c, y, width, 1);
}

static kiln_tensor *inception(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *branches[4];
    branches[0] = conv_relu(c, x, width, 1);
    branches[1] = conv_relu(c, conv_relu(c, x, width + 8, 1), 2 * width, 3);
    branches[2] = conv_relu(c, conv_relu(c, x, width / 2, 1), width, 5);
    branches[3] = conv_relu(c, max_pool(c, x, 3, 1), width, 1);
    return kiln_emit_concat(c->b, branches, 4, 1);
}

static kiln_tensor *dense_block(case_builder *c, kiln_tensor *x, int width) {
    for (int i = 0; i < 3; i++)
        x = join(c, x, conv(c, activate(c, batch_norm(c, x), KILN_ACT_RELU), width, i % 2 ? 3 : 1));
    return x;
}

static kiln_tensor *squeeze_excite(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *gate = conv(c, conv_relu(c, global_mean(c, x), width, 1), channels_of(x), 1);
    x = kiln_emit_binary(c->b, KILN_BINARY_MUL, x, activate(c, gate, KILN_ACT_SIGMOID));
    return conv(c, x, width, 1);
}

static kiln_tensor *classifier(case_builder *c, kiln_tensor *x, int width) {
    x = global_mean(c, conv_relu(c, x, width, 1));
    return kiln_emit_softmax(c->b, dense(c, x, 1, 100), 1);
}

static kiln_tensor *pyramid_pool(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *levels[4] = {conv(c, x, width, 1)};
    for (int i = 1; i < 4; i++)
        levels[i] = max_pool(c, levels[0], 1 + 4 * i, 1);
    return conv(c, kiln_emit_concat(c->b, levels, 4, 1), width, 1);
}

static kiln_tensor *upsample_join(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *coarse = grouped(c, x, width, 3, 2, 1);
    return conv(c, join(c, kiln_emit_upsample(c->b, coarse, 2, 2), x), width, 3);
}

/* Half the channels go round a convolution, and the halves are then interleaved. */
static kiln_tensor *split_shuffle(case_builder *c, kiln_tensor *x, int width) {
    x = conv(c, x, 2 * width, 1);
    kiln_tensor *kept = kiln_emit_slice(c->b, x, 1, 0, width);
    x = join(c, kept, conv_relu(c, kiln_emit_slice(c->b, x, 1, width, width), width, 3));
    const int64_t *dims = x->shape.dims;
    kiln_tensor *pairs =
        kiln_emit_reshape(c->b, x, KILN_SHAPE(dims[0], 2, width, dims[2], dims[3]));
    pairs = kiln_emit_transpose(c->b, pairs, (int[]){0, 2, 1, 3, 4});
    return conv(c, kiln_emit_reshape(c->b, pairs, x->shape), width, 1);
}

/* Two heads as SSD gathers them: channels last, flattened, and joined. */
static kiln_tensor *flattened_heads(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *heads[2];
    for (int i = 0; i < 2; i++) {
        kiln_tensor *y =
            kiln_emit_transpose(c->b, grouped(c, x, width, 3, 1 + i, 1), (int[]){0, 2, 3, 1});
        heads[i] = kiln_emit_reshape(
            c->b, y, KILN_SHAPE(y->shape.dims[0], kiln_shape_span(&y->shape, 1, 4)));
    }
    return join(c, heads[0], heads[1]);
}

static kiln_tensor *attention(case_builder *c, kiln_tensor *x, int width) {
    const int64_t *dims = x->shape.dims;
    kiln_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = kiln_emit_reshape(c->b, dense(c, x, 2, 2 * width),
                                     KILN_SHAPE(dims[0], dims[1], 2, width));
        parts[i] =
            kiln_emit_transpose(c->b, parts[i], i == 1 ? (int[]){0, 2, 3, 1} : (int[]){0, 2, 1, 3});
    }
    kiln_tensor *scores = kiln_emit(c->b, KILN_OP_MATMUL, NULL, parts, 2);
    scores = kiln_emit_activation(c->b, scores, (kiln_activation){KILN_ACT_LINEAR, 0.25f});
    parts[1] = kiln_emit_softmax(c->b, scores, 3);
    kiln_tensor *mixed = kiln_emit(c->b, KILN_OP_MATMUL, NULL, parts + 1, 2);
    mixed = kiln_emit_transpose(c->b, mixed, (int[]){0, 2, 1, 3});
    return add(c, x, dense(c, mixed, 2, (int)dims[2]));
}

/* As in Swin: the heads are the channels, and every image shares one bias for each. */
static kiln_tensor *biased_attention(case_builder *c, kiln_tensor *x, int width) {
    const int64_t *dims = x->shape.dims;
    kiln_tensor *keys =
        kiln_emit_transpose(c->b, dense(c, x, 3, (int)dims[3]), (int[]){0, 1, 3, 2});
    kiln_tensor *scores = kiln_emit(c->b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){x, keys}, 2);
    scores = add(c, scores, case_constant(c, KILN_SHAPE(1, dims[1], dims[2], dims[2]), -4, 4));
    kiln_tensor *weights = kiln_emit_softmax(c->b, scores, 3);
    return kiln_emit(c->b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){weights, dense(c, x, 3, width)},
                     2);
}

/* Products of feature maps, over their pixels and then over their channels. */
static kiln_tensor *channel_mixing(case_builder *c, kiln_tensor *x, int width) {
    const int64_t *dims = x->shape.dims;
    const kiln_shape flat = KILN_SHAPE(dims[0], width, dims[2] * dims[3]);
    kiln_tensor *left = kiln_emit_reshape(c->b, conv(c, x, width, 1), flat);
    kiln_tensor *right = kiln_emit_reshape(c->b, conv(c, x, width, 1), flat);
    kiln_tensor *pair[] = {left, kiln_emit_transpose(c->b, right, (int[]){0, 2, 1})};
    pair[0] = kiln_emit(c->b, KILN_OP_MATMUL, NULL, pair, 2);
    pair[1] = right;
    x = kiln_emit(c->b, KILN_OP_MATMUL, NULL, pair, 2);
    return conv(c, kiln_emit_reshape(c->b, x, KILN_SHAPE(dims[0], width, dims[2], dims[3])), 8, 1);
}

/* EfficientNet's block. */
static kiln_tensor *gated_residual(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *wide = activate(c, conv(c, x, width, 1), KILN_ACT_SWISH);
    wide = activate(c, grouped(c, wide, width, 5, 1, width), KILN_ACT_SWISH);
    return add(c, x, squeeze_excite(c, wide, channels_of(x)));
}

/* Darknet-53's. */
static kiln_tensor *darknet_residual(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *y = conv(c, conv_relu(c, x, width, 1), channels_of(x), 3);
    return add(c, x, activate(c, y, KILN_ACT_LEAKY));
}

/* One tensor as two outputs, and an input as a third. */
static kiln_tensor *shared_ports(case_builder *c, kiln_tensor *x, int width) {
    kiln_tensor *y = conv(c, x, width, 1);
    case_output(c, x);
    case_output(c, y);
    return y;
}

const operator_case chain_cases[] = {
    CASE(chain, conv_pool, {1, 3, 32, 32}, 16),
    CASE(chain, conv_pool, {2, 16, 13, 15}, 33),
    CASE(chain, conv_pool, {1, 64, 26, 26}, 64),
    CASE(chain, conv_pool_shared, {1, 32, 12, 12}, 32),
    CASE(chain, stem, {1, 3, 45, 48}, 64),
    CASE(chain, conv_yolo, {1, 64, 13, 13}, 255),
    CASE(chain, conv_yolo, {2, 17, 5, 3}, 18),
    CASE(chain, inverted_residual, {1, 24, 14, 14}, 144),
    CASE(chain, inverted_residual, {2, 9, 7, 5}, 33),
    CASE(chain, inverted_strided, {1, 16, 29, 28}, 96),
    CASE(chain, separable, {1, 32, 15, 15}, 64),
    CASE(chain, separable, {2, 17, 5, 5}, 31),
    CASE(chain, bottleneck, {1, 64, 14, 14}, 64),
    CASE(chain, bottleneck, {2, 15, 5, 7}, 9),
    CASE(chain, inception, {1, 64, 14, 14}, 16),
    CASE(chain, inception, {2, 17, 5, 5}, 7),
    CASE(chain, dense_block, {1, 32, 7, 7}, 16),
    CASE(chain, dense_block, {2, 9, 5, 5}, 3),
    CASE(chain, dense_block, {2, 200, 9, 9}, 40),
    CASE(chain, dense_block, {1, 512, 9, 9}, 64),
    CASE(chain, squeeze_excite, {2, 72, 7, 7}, 18),
    CASE(chain, classifier, {1, 64, 7, 7}, 130),
    CASE(chain, classifier, {3, 9, 3, 3}, 16),
    CASE(chain, pyramid_pool, {1, 16, 13, 13}, 32),
    CASE(chain, upsample_join, {1, 32, 10, 10}, 16),
    CASE(chain, upsample_join, {2, 7, 6, 4}, 9),
    CASE(chain, split_shuffle, {1, 16, 7, 7}, 32),
    CASE(chain, split_shuffle, {2, 8, 5, 5}, 29),
    CASE(chain, flattened_heads, {2, 32, 5, 5}, 12),
    CASE(chain, attention, {2, 17, 32}, 16),
    CASE(chain, attention, {1, 197, 24}, 64),
    CASE(chain, attention, {2, 290, 9}, 21),
    CASE(chain, attention, {1, 40, 16}, 136),
    CASE(chain, biased_attention, {2, 3, 49, 32}, 24),
    CASE(chain, channel_mixing, {2, 16, 8, 17}, 72),
    CASE(chain, channel_mixing, {1, 9, 5, 7}, 133),
    CASE(chain, gated_residual, {3, 40, 7, 9}, 232),
    CASE(chain, gated_residual, {19, 16, 2, 3}, 24),
    CASE(chain, darknet_residual, {1, 80, 13, 11}, 256),
    CASE(chain, darknet_residual, {2, 130, 9, 9}, 100),
    CASE(chain, shared_ports, {1, 8, 3, 3}, 9),
    {0},
};
