/* Matrix products. One with constant weights is a convolution, which has the fastest kernels and
 * takes on the bias and activation after it. */
#include "import/onnx/onnx.h"

/* Swaps the last two axes, if there are two. */
static kiln_tensor *transposed(kiln_builder *b, kiln_tensor *x) {
    int order[KILN_MAX_RANK] = {0, 1, 2, 3, 4, 5}, last = x->shape.rank - 1;
    if (last > 0) {
        order[last] = last - 1;
        order[last - 1] = last;
    }
    return kiln_emit_transpose(b, x, order);
}

/* Checks that the rows of `left` are as long as an axis of `right`. */
static bool check_depth(kiln_builder *b, const kiln_tensor *left, const kiln_tensor *right,
                        int axis) {
    if (left->shape.rank == 0 || right->shape.rank == 0 ||
        left->shape.dims[left->shape.rank - 1] != right->shape.dims[axis])
        kiln_builder_fail(b, "matrices of shapes %s and %s cannot be multiplied",
                          kiln_shape_name(&left->shape).text, kiln_shape_name(&right->shape).text);
    return !b->status;
}

static bool are_weights(const kiln_tensor *x) {
    return x->is_constant && x->shape.rank == 2 && kiln_shape_elements(&x->shape) > 0;
}

/* Weights are [out][in]. A channels-last picture stays a picture, so that the layer can take on a
 * scale and a residual that come once it is channels-first again. */
static kiln_tensor *dense(kiln_builder *b, kiln_tensor *x, kiln_tensor *weights) {
    if (x->shape.rank != 4)
        return kiln_emit_dense(b, x, x->shape.rank - 1, weights, NULL);
    const int64_t *dims = weights->shape.dims;
    weights = kiln_emit_reshape(b, weights, KILN_SHAPE(dims[0], dims[1], 1, 1));
    x = kiln_emit_transpose(b, x, (int[]){0, 3, 1, 2});
    x = kiln_emit_conv(b, x, weights, NULL, kiln_square_window(1, 1, 0), 1);
    return kiln_emit_transpose(b, x, (int[]){0, 2, 3, 1});
}

/* As in NumPy, a vector is a row on the left and a column on the right. */
static kiln_tensor *multiply(kiln_builder *b, kiln_tensor *left, kiln_tensor *right) {
    int left_rank = left->shape.rank, right_rank = right->shape.rank;
    if (!check_depth(b, left, right, right_rank > 1 ? right_rank - 2 : 0))
        return kiln_builder_placeholder(b);
    if (are_weights(right)) {
        kiln_tensor *weights = transposed(b, right);
        /* The originals, if they lie in an external file, need no longer be resident. */
        kiln_blob_evict(right->values, 0, right->values->size);
        return dense(b, left, weights);
    }

    if (right_rank == 1)
        right = kiln_emit_reshape(b, right, KILN_SHAPE(right->shape.dims[0], 1));
    int rank = (int)kiln_max(kiln_max(left_rank, right_rank), 2);
    left = kiln_emit_raise_rank(b, left, rank);
    right = kiln_emit_raise_rank(b, right, rank);
    kiln_tensor *product = kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){left, right}, 2);
    unsigned added_row = left_rank == 1 ? 1U << (rank - 2) : 0;
    unsigned added_column = right_rank == 1 ? 1U << (rank - 1) : 0;
    return kiln_onnx_drop_axes(b, product, added_row | added_column);
}

static kiln_tensor *matmul(kiln_onnx_node *n) {
    return multiply(n->b, n->inputs[0], n->inputs[1]);
}

/* The passes fold alpha and a constant C into the convolution. */
static kiln_tensor *gemm(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *left = n->inputs[0], *right = n->inputs[1], *addend = n->inputs[2], *product;
    if (right->shape.rank != 2 || (left->shape.rank != 2 && n->onnx->opset < 29))
        return kiln_builder_fail(b, "its inputs must be matrices");
    left = kiln_onnx_int(n, "transA", 0) ? transposed(b, left) : left;
    if (!kiln_onnx_int(n, "transB", 0))
        product = multiply(b, left, right);
    else if (are_weights(right) && check_depth(b, left, right, 1))
        product = dense(b, left, right);
    else
        product = multiply(b, left, transposed(b, right));
    product = kiln_emit_linear(b, product, kiln_onnx_float(n, "alpha", 1), 0);
    float beta = kiln_onnx_float(n, "beta", 1);
    if (!addend || beta == 0)
        return product;
    return kiln_emit_binary(b, KILN_BINARY_ADD, product, kiln_emit_linear(b, addend, beta, 0));
}

/* Gives [image][head][token][value], also for an input with the heads side by side. */
static kiln_tensor *by_head(kiln_onnx_node *n, int slot) {
    kiln_tensor *x = n->inputs[slot];
    const int64_t *dims = x->shape.dims;
    int64_t heads = kiln_onnx_int(n, slot == 0 ? "q_num_heads" : "kv_num_heads", 0);
    if (x->shape.rank == 4)
        return x;
    if (x->shape.rank != 3 || heads < 1)
        return kiln_builder_fail(n->b, "shape %s cannot be split into %" PRId64 " heads",
                                 kiln_shape_name(&x->shape).text, heads);
    x = kiln_emit_reshape(n->b, x, KILN_SHAPE(dims[0], dims[1], heads, dims[2] / heads));
    return kiln_emit_transpose(n->b, x, (int[]){0, 2, 1, 3});
}

/* A query whose every key is masked gets no weights. */
static kiln_tensor *masked_softmax(kiln_builder *b, kiln_tensor *scores, kiln_tensor *mask) {
    kiln_tensor *zero = kiln_onnx_scalar(b, KILN_FLOAT32, 0);
    if (mask->dtype == KILN_BOOL)
        mask = kiln_onnx_where(b, mask, zero, kiln_onnx_scalar(b, KILN_FLOAT32, -INFINITY));
    kiln_tensor *weights =
        kiln_emit_softmax(b, kiln_emit_binary(b, KILN_BINARY_ADD, scores, mask), 3);
    return kiln_onnx_where(b, kiln_onnx_is_nan(b, weights), zero, weights);
}

/* As encoders use it: with no cache, and a key head for each query head. */
static kiln_tensor *attention(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *parts[3], *mask = n->inputs[3];
    for (int slot = 0; slot < 3; slot++)
        parts[slot] = by_head(n, slot);
    const int64_t *queries = parts[0]->shape.dims;
    if (n->inputs[4] || n->inputs[5] || n->inputs[6] || kiln_onnx_float(n, "softcap", 0) != 0 ||
        queries[1] != parts[1]->shape.dims[1])
        return kiln_onnx_refuse(b, "a cache, a soft cap and grouped queries are not supported");
    kiln_tensor *y = multiply(b, parts[0], transposed(b, parts[1]));
    y = kiln_emit_linear(b, y, kiln_onnx_float(n, "scale", 1 / sqrtf((float)queries[3])), 0);
    y = multiply(b, mask ? masked_softmax(b, y, mask) : kiln_emit_softmax(b, y, 3), parts[2]);
    if (n->inputs[0]->shape.rank == 4)
        return y;
    y = kiln_emit_transpose(b, y, (int[]){0, 2, 1, 3});
    const int64_t *dims = y->shape.dims;
    return kiln_emit_reshape(b, y, KILN_SHAPE(dims[0], dims[1], dims[2] * dims[3]));
}

const kiln_onnx_operator kiln_onnx_products[] = {
    {"Attention", attention, 3, 7,
     "is_causal=0 kv_num_heads left_window_size=-1 q_num_heads qk_matmul_output_mode=0 "
     "right_window_size=-1 scale softcap softmax_precision=1|10|11|16"},
    {"Einsum", kiln_onnx_einsum, 1, 2, "equation"},
    {"Gemm", gemm, 2, 3, "alpha beta transA transB"},
    {"MatMul", matmul, 2, 2},
    {0},
};
