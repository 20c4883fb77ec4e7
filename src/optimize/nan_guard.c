/* PyTorch follows attention's softmax with "0 where it is NaN", for rows whose every score is
 * masked with -infinity. Without a mask, or with one that holds no such value, that guard goes. */
#include "optimize/rewrite.h"

#include <math.h>

static bool is_binary(const kiln_node *node, kiln_binary_kind kind) {
    return node && node->op == KILN_OP_BINARY && node->attrs.binary == kind;
}

/* The importer's form of IsNaN is false == (x == x). */
static bool tests_for_nan(const kiln_node *negation, const kiln_tensor *x) {
    if (!is_binary(negation, KILN_BINARY_EQUAL))
        return false;
    const kiln_tensor *no = negation->inputs[0];
    const kiln_node *comparison = negation->inputs[1]->producer;
    return no->is_constant && kiln_tensor_bytes(no) == 1 && !*(const uint8_t *)no->values->data &&
           is_binary(comparison, KILN_BINARY_EQUAL) && comparison->inputs[0] == x &&
           comparison->inputs[1] == x;
}

static bool is_finite_constant(const kiln_tensor *tensor) {
    for (int64_t i = 0; tensor->is_constant && i < kiln_shape_elements(&tensor->shape); i++)
        if (!isfinite(kiln_tensor_floats(tensor)[i]))
            return false;
    return tensor->is_constant;
}

static bool has_finite_scores(const kiln_node *softmax) {
    const kiln_node *source = softmax->inputs[0]->producer;
    if (is_binary(source, KILN_BINARY_ADD) && is_finite_constant(source->inputs[1]))
        source = source->inputs[0]->producer;
    return source && source->op == KILN_OP_MATMUL;
}

kiln_status kiln_drop_nan_guard(kiln_rewriter *r, kiln_node *node) {
    kiln_tensor *weights = node->op == KILN_OP_WHERE ? node->inputs[2] : NULL;
    if (!weights || !weights->producer || weights->producer->op != KILN_OP_SOFTMAX ||
        !kiln_shape_equal(&weights->shape, &node->outputs[0]->shape) ||
        !tests_for_nan(node->inputs[0]->producer, weights) || !has_finite_scores(weights->producer))
        return NULL;
    const kiln_node *negation = node->inputs[0]->producer;
    const kiln_node *guard[] = {negation->inputs[1]->producer, negation, node};
    for (size_t i = 0; i < KILN_COUNT_OF(guard); i++)
        KILN_TRY(kiln_node_inherit_layers(r->graph, weights->producer, guard[i]));
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_RESHAPE, &weights, 1));
    node->attrs.shape = weights->shape;
    return NULL;
}
