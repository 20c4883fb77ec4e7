/* A pool whose one window is the whole picture is a REDUCE, which devices split among threads. */
#include "optimize/rewrite.h"

static bool covers_axis(const kiln_node *node, int axis) {
    const kiln_pool_attrs *pool = &node->attrs.pool;
    const kiln_window *window = &pool->window;
    if (pool->kind == KILN_POOL_MEAN_PADDED &&
        (window->pad_before[axis] || window->pad_after[axis]))
        return false;
    return node->outputs[0]->shape.dims[2 + axis] == 1 && window->dilation[axis] == 1 &&
           window->size[axis] - window->pad_before[axis] >= node->inputs[0]->shape.dims[2 + axis];
}

kiln_status kiln_reduce_whole_pool(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_POOL || !covers_axis(node, 0) || !covers_axis(node, 1))
        return NULL;
    bool is_max = node->attrs.pool.kind == KILN_POOL_MAX;
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_REDUCE, node->inputs, 1));
    node->attrs.reduce =
        (kiln_reduce_attrs){is_max ? KILN_REDUCE_MAX : KILN_REDUCE_MEAN, 1U << 2 | 1U << 3};
    return NULL;
}
