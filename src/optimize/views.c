/* Merges two reshapes in a row, and two transposes. */
#include "optimize/rewrite.h"

kiln_status kiln_merge_views(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_RESHAPE && node->op != KILN_OP_TRANSPOSE)
        return NULL;
    kiln_node *first = kiln_private_producer(node->inputs[0]);
    if (!first || first->op != node->op)
        return NULL;
    kiln_attrs merged = node->attrs;
    if (node->op == KILN_OP_TRANSPOSE)
        for (int i = 0; i < node->outputs[0]->shape.rank; i++)
            merged.order[i] = first->attrs.order[node->attrs.order[i]];
    first->attrs = merged;
    return kiln_absorb(r, (kiln_host){first}, node);
}
