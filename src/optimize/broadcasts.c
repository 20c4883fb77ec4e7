/* Exporters expand an operand to the other's shape, where arithmetic would broadcast it anyway. */
#include "optimize/rewrite.h"

/* Whether a TILE only repeats dimensions of 1, and `other` has their full size. */
static bool is_needless(const kiln_node *tile, const kiln_tensor *other) {
    const kiln_shape *from = &tile->inputs[0]->shape, *to = &tile->outputs[0]->shape;
    for (int i = 0; i < to->rank; i++)
        if (from->dims[i] != to->dims[i] &&
            (from->dims[i] != 1 || other->shape.dims[i] != to->dims[i]))
            return false;
    return true;
}

kiln_status kiln_drop_expansion(kiln_rewriter *r, kiln_node *node) {
    for (int slot = 0; node->op == KILN_OP_BINARY && slot < 2; slot++) {
        const kiln_node *tile = node->inputs[slot]->producer;
        if (!tile || tile->op != KILN_OP_TILE || !is_needless(tile, node->inputs[1 - slot]))
            continue;
        node->inputs[slot] = tile->inputs[0];
        KILN_TRY(kiln_node_inherit_layers(r->graph, node, tile));
    }
    return NULL;
}
