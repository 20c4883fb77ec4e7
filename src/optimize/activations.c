/* Moves an activation into the node before it. */
#include "graph/ops.h"
#include "optimize/affine_map.h"

/* A PReLU is an AFFINE that changes nothing before its activation. */
static kiln_status fuse_prelu(kiln_rewriter *r, kiln_node *node) {
    kiln_host host = kiln_find_host(node->inputs[0]);
    kiln_affine_map map;
    if (!host.node || !kiln_has_conv_slots(host.node) ||
        host.node->activation.kind != KILN_ACT_NONE || host.node->inputs[KILN_CONV_SLOPE] ||
        !kiln_host_has_channels_on(host, 1) || !kiln_find_affine_map(node, &map) ||
        !kiln_affine_map_is_identity(&map))
        return NULL;
    host.node->activation = node->activation;
    host.node->inputs[KILN_CONV_SLOPE] = node->inputs[KILN_AFFINE_SLOPE];
    return kiln_absorb(r, host, node);
}

/* Detection heads transpose and flatten a convolution's result before they activate it. */
static kiln_status fuse_into_head(kiln_rewriter *r, kiln_node *node, kiln_host views) {
    kiln_node *conv = kiln_private_producer(views.node->inputs[0]);
    if (!conv || !kiln_has_conv_slots(conv) || conv->activation.kind != KILN_ACT_NONE)
        return NULL;
    conv->activation = node->activation;
    KILN_TRY(kiln_renew_output(r, conv, &conv->outputs[0]->shape));
    KILN_TRY(kiln_node_inherit_layers(r->graph, conv, node));
    return kiln_absorb(r, views, node);
}

kiln_status kiln_fuse_activation(kiln_rewriter *r, kiln_node *node) {
    if (node->op == KILN_OP_AFFINE && node->activation.kind == KILN_ACT_PRELU)
        return fuse_prelu(r, node);
    /* One that jumps keeps its own step, so that it can be checked on its own inputs. */
    if (node->op != KILN_OP_ACTIVATION || kiln_activation_jumps(node->activation.kind))
        return NULL;
    kiln_host host = kiln_find_host(node->inputs[0]);
    if (host.node && host.node->op == KILN_OP_TRANSPOSE)
        return fuse_into_head(r, node, host);
    if (!host.node || !kiln_op_info_of(host.node->op)->takes_activation)
        return NULL;
    kiln_activation own = host.node->activation;
    if (kiln_is_activation(host.node, KILN_ACT_LINEAR) && host.node->inputs[0]->shape.rank > 1)
        KILN_TRY(kiln_recast_as_affine(r, host.node, host.node->inputs[0],
                                       (kiln_linear){own.alpha, own.beta}));
    if (host.node->activation.kind != KILN_ACT_NONE)
        return NULL;
    host.node->activation = node->activation;
    return kiln_absorb(r, host, node);
}
