/* One group of threads computes each result of a reduction, so a few results of many terms each
 * leave the device idle: a global pool of a large map, above all. Such a reduction becomes two. */
#include "backend/gpu/rewrites.h"
#include "optimize/rewrite.h"

#define MIN_TERMS 3000   /* with fewer, the second step costs more than is gained */
#define MAX_RESULTS 1024 /* more fill the device as they are */

/* For these the first step's results are of the size of the inputs, and so as safe in FP16. */
static bool can_repeat(kiln_reduce_kind kind) {
    return kind == KILN_REDUCE_MEAN || kind == KILN_REDUCE_MAX || kind == KILN_REDUCE_MIN;
}

static kiln_status split(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_REDUCE || !can_repeat(node->attrs.reduce.kind) ||
        node->inputs[0]->dtype != KILN_FLOAT32)
        return NULL;
    const kiln_shape *shape = &node->inputs[0]->shape;
    int64_t results = kiln_shape_elements(&node->outputs[0]->shape);
    if (!results || results > MAX_RESULTS || kiln_shape_elements(shape) < results * MIN_TERMS)
        return NULL;
    int last = shape->rank - 1;
    while (!(node->attrs.reduce.axes >> last & 1) || shape->dims[last] == 1)
        last--;
    if (results * shape->dims[last] == kiln_shape_elements(shape))
        return NULL;

    kiln_attrs attrs = node->attrs;
    attrs.reduce.axes &= ~(1U << last);
    kiln_node *first;
    KILN_TRY(kiln_graph_make_node(r->graph, KILN_OP_REDUCE, &attrs, node->inputs, 1, &first));
    KILN_TRY(kiln_node_inherit_layers(r->graph, first, node));
    node->inputs[0] = first->outputs[0];
    return kiln_place_node(r, first);
}

kiln_status kiln_gpu_split_long_reductions(kiln_graph *graph) {
    return kiln_run_pass(graph, split);
}
