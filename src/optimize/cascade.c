/* The maximum over a large window is the maximum of maxima over small ones. So pools of 5, 9 and 13
 * cells of one tensor, as in spatial pyramid pooling, become three pools of 5 in a row. */
#include "optimize/rewrite.h"

/* Only the first readers of a tensor are looked at, which keeps the pass linear. */
enum {
    MAX_SIBLINGS = 16
};

/* A max pool with one window around each cell. */
static bool is_sliding_maximum(const kiln_node *node) {
    if (node->op != KILN_OP_POOL || node->attrs.pool.kind != KILN_POOL_MAX)
        return false;
    const kiln_window *window = &node->attrs.pool.window;
    for (int i = 0; i < 2; i++)
        if (window->stride[i] != 1 || window->dilation[i] != 1 || node->attrs.pool.overhang[i] ||
            window->pad_before[i] + window->pad_after[i] != window->size[i] - 1)
            return false;
    return true;
}

static int64_t area_of(const kiln_window *window) {
    return (int64_t)window->size[0] * window->size[1];
}

/* The window that, applied after `small`, gives `large`. */
static bool find_remainder(const kiln_window *large, const kiln_window *small,
                           kiln_window *out_rest) {
    *out_rest = *large;
    for (int i = 0; i < 2; i++) {
        out_rest->size[i] -= small->size[i] - 1;
        out_rest->pad_before[i] -= small->pad_before[i];
        out_rest->pad_after[i] -= small->pad_after[i];
        if (out_rest->pad_before[i] < 0 || out_rest->pad_after[i] < 0)
            return false;
    }
    return area_of(small) > 1;
}

/* The sliding maxima of a tensor that have not had their turn, from the smallest window up. */
static int find_siblings(const kiln_tensor *x, kiln_node **out_pools) {
    int count = 0;
    for (int i = 0; i < x->readers.count && i < MAX_SIBLINGS; i++) {
        kiln_node *pool = x->readers.items[i];
        if (pool->index != KILN_NODE_PENDING || !is_sliding_maximum(pool))
            continue;
        int64_t area = area_of(&pool->attrs.pool.window);
        int place = count++;
        for (; place > 0 && area_of(&out_pools[place - 1]->attrs.pool.window) > area; place--)
            out_pools[place] = out_pools[place - 1];
        out_pools[place] = pool;
    }
    return count;
}

kiln_status kiln_cascade_pools(kiln_rewriter *r, kiln_node *node) {
    if (!is_sliding_maximum(node))
        return NULL;
    kiln_node *pools[MAX_SIBLINGS];
    int count = find_siblings(node->inputs[0], pools);
    /* From the largest down, so that the smaller one still has its own window. */
    for (int i = count - 1; i > 0; i--) {
        kiln_window rest;
        if (find_remainder(&pools[i]->attrs.pool.window, &pools[i - 1]->attrs.pool.window, &rest)) {
            pools[i]->attrs.pool.window = rest;
            pools[i]->inputs[0] = pools[i - 1]->outputs[0];
        }
    }
    for (int i = 0; i < count; i++)
        KILN_TRY(kiln_place_node(r, pools[i]));
    return NULL;
}
