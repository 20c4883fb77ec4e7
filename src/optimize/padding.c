/* Moves a border of zeros into the window of the convolution or the average that reads it. */
#include "graph/ops/rules.h"
#include "optimize/rewrite.h"

static bool is_zero_border(const kiln_node *node) {
    if (!node || node->op != KILN_OP_PAD)
        return false;
    const kiln_pad_attrs *pad = &node->attrs.pad;
    return pad->kind == KILN_PAD_CONSTANT && pad->value == 0 &&
           pad->before[0] + pad->after[0] + pad->before[1] + pad->after[1] == 0;
}

/* The window whose padding counts as zeros, or NULL. */
static kiln_window *zero_padded_window(kiln_node *node) {
    if (node->op == KILN_OP_CONV)
        return &node->attrs.conv.window;
    kiln_pool_attrs *pool = &node->attrs.pool;
    if (node->op != KILN_OP_POOL || pool->kind == KILN_POOL_MAX)
        return NULL;
    const int *before = pool->window.pad_before, *after = pool->window.pad_after;
    bool has_padding = before[0] || before[1] || after[0] || after[1];
    return pool->kind == KILN_POOL_MEAN_PADDED || !has_padding ? &pool->window : NULL;
}

kiln_status kiln_fold_padding(kiln_rewriter *r, kiln_node *node) {
    kiln_window *window = zero_padded_window(node);
    kiln_node *pad = window ? kiln_private_producer(node->inputs[0]) : NULL;
    if (!is_zero_border(pad))
        return NULL;
    /* Only borders that every window reaches across: kernels are fastest on those. */
    kiln_window wider = *window;
    for (int i = 0; i < 2; i++) {
        int64_t extent = kiln_window_extent(window, i);
        int64_t before = window->pad_before[i] + pad->attrs.pad.before[2 + i];
        int64_t after = window->pad_after[i] + pad->attrs.pad.after[2 + i];
        if (before >= extent || after >= extent)
            return NULL;
        wider.pad_before[i] = (int)before;
        wider.pad_after[i] = (int)after;
    }
    *window = wider;
    if (node->op == KILN_OP_POOL)
        node->attrs.pool.kind = KILN_POOL_MEAN_PADDED;
    node->inputs[0] = pad->inputs[0];
    return kiln_node_inherit_layers(r->graph, node, pad);
}
