/* One group of threads computes each result of a reduction, so a few results of many terms each
 * leave the device idle: a global pool of a large map, above all. Such a reduction becomes two, of
 * which the first leaves one axis. Likewise for the statistics of an instance norm. */
#include "backend/gpu/rewrites.h"

#define MIN_TERMS 3000            /* with fewer, the second step costs more than is gained */
#define MIN_NORMALIZED_TERMS 8192 /* likewise for two more steps */
#define MAX_RESULTS 1024          /* more fill the device as they are */

/* For these the first step's results are of the size of the inputs, and so as safe in FP16. */
static bool can_repeat(kiln_reduce_kind kind) {
    return kind == KILN_REDUCE_MEAN || kind == KILN_REDUCE_MAX || kind == KILN_REDUCE_MIN;
}

/* The axes for the first step: all but the last. None if the work is better done in one. */
static unsigned first_axes(const kiln_shape *shape, unsigned axes, int64_t min_terms) {
    int64_t terms = 1;
    int last = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axes >> axis & 1 && shape->dims[axis] != 1) {
            terms *= shape->dims[axis];
            last = axis;
        }
    }
    bool pays = terms >= min_terms && terms > shape->dims[last] &&
                kiln_shape_elements(shape) <= terms * MAX_RESULTS;
    return pays ? axes & ~(1U << last) : 0;
}

static kiln_status split_reduction(kiln_rewriter *r, kiln_node *node) {
    kiln_attrs attrs = node->attrs;
    attrs.reduce.axes = first_axes(&node->inputs[0]->shape, attrs.reduce.axes, MIN_TERMS);
    if (!attrs.reduce.axes || !can_repeat(attrs.reduce.kind) ||
        node->inputs[0]->dtype != KILN_FLOAT32)
        return NULL;
    kiln_node *first;
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_REDUCE, &attrs, node->inputs, 1, &first));
    node->inputs[0] = first->outputs[0];
    return NULL;
}

static kiln_status split_normalization(kiln_rewriter *r, kiln_node *node) {
    kiln_attrs attrs = node->attrs;
    attrs.normalize.axes =
        first_axes(&node->inputs[0]->shape, attrs.normalize.axes, MIN_NORMALIZED_TERMS);
    if (!attrs.normalize.axes || attrs.normalize.kind != KILN_NORMALIZE_STANDARD)
        return NULL;
    kiln_node *parts, *whole;
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_MOMENTS, &attrs, node->inputs, 1, &parts));
    KILN_TRY(
        kiln_gpu_place_part(r, node, KILN_OP_MOMENTS, &node->attrs, parts->outputs, 2, &whole));
    node->inputs[KILN_NORMALIZE_MEAN] = whole->outputs[0];
    node->inputs[KILN_NORMALIZE_VARIANCE] = whole->outputs[1];
    return NULL;
}

static kiln_status split(kiln_rewriter *r, kiln_node *node) {
    if (node->op == KILN_OP_REDUCE)
        return split_reduction(r, node);
    return node->op == KILN_OP_NORMALIZE ? split_normalization(r, node) : NULL;
}

kiln_status kiln_gpu_split_long_reductions(kiln_graph *graph) {
    return kiln_run_pass(graph, split);
}
