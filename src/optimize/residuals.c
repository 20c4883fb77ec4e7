/* Moves the sum of two tensors into the convolution that computes one of them. */
#include "optimize/rewrite.h"

static kiln_host find_convolution(const kiln_tensor *tensor) {
    kiln_host host = kiln_find_host(tensor);
    bool is_free =
        host.node && kiln_has_conv_slots(host.node) && !host.node->inputs[KILN_CONV_RESIDUAL];
    return is_free ? host : (kiln_host){0};
}

kiln_status kiln_fuse_residual(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_BINARY || node->attrs.binary != KILN_BINARY_ADD)
        return NULL;
    kiln_tensor *left = node->inputs[0], *right = node->inputs[1];
    if (left->is_constant || right->is_constant || !kiln_shape_equal(&left->shape, &right->shape))
        return NULL;
    /* Of two convolutions the later one is the better host: the other's result is there by then. */
    kiln_host host = find_convolution(left), other = find_convolution(right);
    kiln_tensor *residual = right;
    if (other.node && (!host.node || other.node->index > host.node->index)) {
        host = other;
        residual = left;
    }
    if (!host.node)
        return NULL;

    kiln_node *conv = host.node;
    kiln_attrs own_shape = {.shape = conv->outputs[0]->shape};
    if (host.reshape)
        KILN_TRY(kiln_insert_node(r, KILN_OP_RESHAPE, &own_shape, &residual, 1, &residual));
    if (residual->producer && residual->producer->index > conv->index) {
        KILN_TRY(kiln_place_node(r, conv));
        if (host.reshape)
            KILN_TRY(kiln_place_node(r, host.reshape));
    }
    conv->inputs[KILN_CONV_RESIDUAL] = residual;
    conv->attrs.conv.before_residual = conv->activation;
    conv->activation = node->activation;
    return kiln_absorb(r, host, node);
}
