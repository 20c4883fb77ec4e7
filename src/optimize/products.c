/* Attention multiplies its queries, its keys or its scores by a number. All such factors become the
 * scale of the matrix product. */
#include "graph/ops.h"
#include "optimize/affine_map.h"

#include <math.h>

/* Within this, moving a factor cannot take a sum of ordinary values out of float's range. */
#define LARGEST_SCALE 0x1p20

/* If `node` only multiplies by a number, gives the product that factor too, and returns the node's
 * input. Else NULL. */
static kiln_tensor *take_factor(kiln_node *product, const kiln_node *node) {
    kiln_affine_map map;
    if (!node || !kiln_find_uniform_map(node, &map))
        return NULL;
    kiln_linear factor = kiln_affine_map_at(&map, 0);
    double scale = kiln_matmul_scale(product) * factor.scale;
    if (factor.shift != 0 || !(fabs(scale) <= LARGEST_SCALE && fabs(scale) >= 1 / LARGEST_SCALE))
        return NULL;
    product->activation = (kiln_activation){KILN_ACT_LINEAR, (float)scale};
    return map.x;
}

/* The factor may also come before a transpose, which then moves unscaled values. */
static kiln_status scale_by_operand(kiln_rewriter *r, kiln_node *product, int slot) {
    kiln_node *view = kiln_private_producer(product->inputs[slot]);
    bool is_transposed = view && view->op == KILN_OP_TRANSPOSE;
    kiln_tensor **operand = is_transposed ? &view->inputs[0] : &product->inputs[slot];
    const kiln_node *scaling = kiln_private_producer(*operand);
    kiln_tensor *unscaled = take_factor(product, scaling);
    if (!unscaled)
        return NULL;
    *operand = unscaled;
    KILN_TRY(kiln_node_inherit_layers(r->graph, product, scaling));
    return is_transposed ? kiln_renew_output(r, view, &view->outputs[0]->shape) : NULL;
}

kiln_status kiln_scale_product(kiln_rewriter *r, kiln_node *node) {
    if (node->op == KILN_OP_MATMUL) {
        KILN_TRY(scale_by_operand(r, node, 0));
        return scale_by_operand(r, node, 1);
    }
    kiln_affine_map map;
    kiln_node *product = kiln_find_uniform_map(node, &map) ? kiln_private_producer(map.x) : NULL;
    if (!product || product->op != KILN_OP_MATMUL || !take_factor(product, node))
        return NULL;
    return kiln_absorb(r, (kiln_host){product}, node);
}
