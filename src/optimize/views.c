/* Merges two reshapes in a row, and two transposes. */
#include "optimize/rewrite.h"

kiln_status kiln_merge_views(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_RESHAPE && node->op != KILN_OP_TRANSPOSE)
        return NULL;
    kiln_node *first = node->inputs[0]->producer;
    if (!first || first->op != node->op)
        return NULL;
    if (node->op == KILN_OP_TRANSPOSE)
        for (int i = 0; i < node->outputs[0]->shape.rank; i++)
            node->attrs.order[i] = first->attrs.order[node->attrs.order[i]];
    if (!kiln_private_producer(node->inputs[0])) {
        node->inputs[0] = first->inputs[0];
        return NULL;
    }
    first->attrs = node->attrs;
    return kiln_absorb(r, (kiln_host){first}, node);
}
