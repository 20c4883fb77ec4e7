/* Matrix products. One with constant weights is a convolution, which has the fastest kernels and
 * takes on the bias and activation after it. */
#include "import/onnx/onnx.h"

static kiln_tensor *transposed(kiln_builder *b, kiln_tensor *matrix) {
    return kiln_emit_transpose(b, matrix, (int[]){1, 0});
}

static bool check_depth(kiln_onnx_node *n, int64_t left, int64_t right) {
    if (left != right)
        kiln_builder_fail(n->b, "matrices of shapes %s and %s cannot be multiplied",
                          kiln_shape_name(&n->inputs[0]->shape).text,
                          kiln_shape_name(&n->inputs[1]->shape).text);
    return !n->b->status;
}

static bool is_bias(const kiln_tensor *addend, int64_t columns) {
    const kiln_shape *shape = &addend->shape;
    return addend->is_constant && shape->rank > 0 && shape->dims[shape->rank - 1] == columns &&
           kiln_shape_elements(shape) == columns;
}

static kiln_tensor *gemm(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *left = n->inputs[0], *right = n->inputs[1], *addend = n->inputs[2], *product;
    if (left->shape.rank != 2 || right->shape.rank != 2 || (addend && addend->shape.rank > 2))
        return kiln_builder_fail(b, "its inputs must be matrices");
    bool is_by_column = kiln_onnx_int(n, "transB", 0);
    float alpha = kiln_onnx_float(n, "alpha", 1), beta = kiln_onnx_float(n, "beta", 1);
    left = kiln_onnx_int(n, "transA", 0) ? transposed(b, left) : left;
    addend = addend && beta != 0 ? kiln_emit_linear(b, addend, beta, 0) : NULL;
    if (!check_depth(n, left->shape.dims[1], right->shape.dims[is_by_column]))
        return kiln_onnx_failed(b);

    int64_t columns = right->shape.dims[!is_by_column];
    if (right->is_constant) {
        kiln_tensor *weights = is_by_column ? right : transposed(b, right);
        if (addend && alpha == 1 && is_bias(addend, columns))
            return kiln_emit_dense(b, left, 1, weights,
                                   kiln_emit_reshape(b, addend, KILN_SHAPE(columns)));
        product = kiln_emit_dense(b, left, 1, weights, NULL);
    } else {
        kiln_tensor *inputs[] = {left, is_by_column ? transposed(b, right) : right};
        product = kiln_emit(b, KILN_OP_MATMUL, NULL, inputs, 2);
    }
    product = kiln_emit_linear(b, product, alpha, 0);
    return addend ? kiln_emit_binary(b, KILN_BINARY_ADD, product, addend) : product;
}

/* As in NumPy, a vector is a row on the left and a column on the right. */
static kiln_tensor *matmul(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    kiln_tensor *left = n->inputs[0], *right = n->inputs[1];
    int left_rank = left->shape.rank, right_rank = right->shape.rank;
    if (left_rank == 0 || right_rank == 0)
        return kiln_builder_fail(b, "a scalar is no matrix");
    if (!check_depth(n, left->shape.dims[left_rank - 1],
                     right->shape.dims[kiln_max(right_rank - 2, 0)]))
        return kiln_onnx_failed(b);
    if (right->is_constant && right_rank == 2)
        return kiln_emit_dense(b, left, left_rank - 1, transposed(b, right), NULL);

    if (right_rank == 1)
        right = kiln_emit_reshape(b, right, KILN_SHAPE(right->shape.dims[0], 1));
    int rank = (int)kiln_max(left_rank, right->shape.rank);
    left = kiln_emit_raise_rank(b, left, rank);
    right = kiln_emit_raise_rank(b, right, rank);
    kiln_tensor *product = kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){left, right}, 2);
    unsigned added = (unsigned)(left_rank == 1) << (rank - 2) | (unsigned)(right_rank == 1)
                                                                    << (rank - 1);
    return kiln_onnx_drop_axes(b, product, added);
}

const kiln_onnx_operator kiln_onnx_products[] = {
    {"Gemm", gemm, 2, 3, "alpha beta transA transB"},
    {"MatMul", matmul, 2, 2},
    {0},
};
