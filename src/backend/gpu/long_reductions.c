/* One group of threads computes each result of a reduction, so a few results of many terms each
 * leave the device idle: a global pool of a large map, above all. Such a reduction becomes two, of
 * which the first leaves one axis. Likewise for the statistics of an instance norm. */
#include "backend/gpu/rewrites.h"

#include "backend/gpu/kernel.h"

#define MAX_RESULTS 1024 /* more fill the device as they are */

/* With fewer terms, the extra steps cost more than is gained. One group is quicker along one axis.
 */
#define MIN_REDUCED_TERMS 3000
#define MIN_NORMALIZED_TERMS 2048
#define MIN_FOLDED_TERMS 65536
#define MIN_FIRST_TERMS 16 /* of each result of a normalisation's first step */

#define MIN_FOLD_WIDTH 16
#define MAX_FOLD_WIDTH 256

/* For these the first step's results are of the size of the inputs, and so as safe in FP16. */
static bool can_repeat(kiln_reduce_kind kind) {
    return kind == KILN_REDUCE_MEAN || kind == KILN_REDUCE_MAX || kind == KILN_REDUCE_MIN;
}

static int64_t terms_along(const kiln_shape *shape, unsigned axes) {
    int64_t terms = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        terms *= axes >> axis & 1 ? shape->dims[axis] : 1;
    return terms;
}

/* The axes for the first step: all but the last. None if the work is better done in one. */
static unsigned first_axes(const kiln_shape *shape, unsigned axes, int64_t min_terms) {
    int64_t terms = terms_along(shape, axes);
    if (shape->rank < 2 || terms < min_terms || kiln_shape_elements(shape) > terms * MAX_RESULTS)
        return 0;
    int last = shape->rank - 1;
    while (last > 0 && (!(axes >> last & 1) || shape->dims[last] == 1))
        last--;
    return terms > shape->dims[last] ? axes & ~(1U << last) : 0;
}

static kiln_status split_reduction(kiln_rewriter *r, kiln_node *node) {
    kiln_attrs attrs = node->attrs;
    attrs.reduce.axes = first_axes(&node->inputs[0]->shape, attrs.reduce.axes, MIN_REDUCED_TERMS);
    if (!attrs.reduce.axes || !can_repeat(attrs.reduce.kind) ||
        node->inputs[0]->dtype != KILN_FLOAT32)
        return NULL;
    kiln_node *first;
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_REDUCE, &attrs, node->inputs, 1, &first));
    node->inputs[0] = first->outputs[0];
    return NULL;
}

/* A group norm comes with most of each group in one long last axis. That is folded into two. */
static void fold_last_axis(kiln_shape *shape, unsigned *axes) {
    int last = shape->rank - 1;
    int64_t terms = terms_along(shape, *axes);
    if (terms < MIN_FOLDED_TERMS || !(*axes >> last & 1) || shape->rank == KILN_MAX_RANK ||
        terms >= MIN_FIRST_TERMS * shape->dims[last])
        return;
    int width = kiln_lowest_bit(shape->dims[last] | MAX_FOLD_WIDTH);
    if (width < MIN_FOLD_WIDTH)
        return;
    shape->dims[last] /= width;
    shape->dims[shape->rank++] = width;
    *axes |= 2U << last;
}

static kiln_status reshape(kiln_rewriter *r, const kiln_shape *shape, kiln_tensor **tensor) {
    if (kiln_shape_equal(&(*tensor)->shape, shape))
        return NULL;
    return kiln_insert_node(r, KILN_OP_RESHAPE, &(kiln_attrs){.shape = *shape}, tensor, 1, tensor);
}

static kiln_status split_normalization(kiln_rewriter *r, kiln_node *node) {
    kiln_tensor *x = node->inputs[KILN_NORMALIZE_X];
    kiln_shape shape = x->shape;
    kiln_attrs first = node->attrs, second = node->attrs;
    fold_last_axis(&shape, &second.normalize.axes);
    first.normalize.axes = first_axes(&shape, second.normalize.axes, MIN_NORMALIZED_TERMS);
    if (terms_along(&shape, first.normalize.axes) < MIN_FIRST_TERMS ||
        first.normalize.kind != KILN_NORMALIZE_STANDARD)
        return NULL;
    kiln_node *parts, *whole;
    KILN_TRY(reshape(r, &shape, &x));
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_MOMENTS, &first, &x, 1, &parts));
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_MOMENTS, &second, parts->outputs, 2, &whole));
    shape = whole->outputs[0]->shape;
    shape.rank = node->outputs[0]->shape.rank;
    for (int i = 0; i < 2; i++) {
        node->inputs[KILN_NORMALIZE_MEAN + i] = whole->outputs[i];
        KILN_TRY(reshape(r, &shape, &node->inputs[KILN_NORMALIZE_MEAN + i]));
    }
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
