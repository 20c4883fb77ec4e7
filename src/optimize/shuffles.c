/* A channel shuffle is spelled with reshapes, a transpose and slices, and no view can express it.
 * This makes it one GATHER of channels, which channel_picks.c then merges with its neighbours. */
#include "graph/ops/loops.h"
#include "optimize/channel_picks.h"

enum {
    MAX_SPELLING_NODES = 6,
    MAX_PLANES = 1 << 18,
};

/* From the last node back to the one that reads x. */
typedef struct spelling {
    const kiln_node *nodes[MAX_SPELLING_NODES];
    int count;
    kiln_tensor *x;
} spelling;

/* Whether a node is a view that moves runs of `plane` elements as they are. */
static bool keeps_planes(const kiln_node *node, int64_t plane) {
    if (node->op != KILN_OP_TRANSPOSE && node->op != KILN_OP_SLICE)
        return node->op == KILN_OP_RESHAPE;
    const kiln_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    int64_t run = 1;
    for (int axis = to->rank - 1; axis >= 0 && run < plane; axis--) {
        bool stays = node->op == KILN_OP_SLICE ? node->attrs.slice.step[axis] == 1
                                               : node->attrs.order[axis] == axis;
        if (!stays || from->dims[axis] != to->dims[axis])
            return false;
        run *= to->dims[axis];
    }
    return run == plane;
}

static bool differs_only_in_channels(const kiln_shape *a, const kiln_shape *b) {
    kiln_shape same = *b;
    same.dims[1] = a->dims[1];
    return kiln_shape_equal(a, &same);
}

/* Goes back over views, one of them a transpose, to a picture of y's size. */
static bool find_spelling(const kiln_tensor *y, spelling *out_found) {
    bool transposes = false;
    out_found->count = 0;
    for (const kiln_node *node = y->producer; node && out_found->count < MAX_SPELLING_NODES;
         node = out_found->x->producer) {
        if (!keeps_planes(node, kiln_shape_span(&y->shape, 2, 4)))
            return false;
        out_found->nodes[out_found->count++] = node;
        out_found->x = node->inputs[0];
        transposes |= node->op == KILN_OP_TRANSPOSE;
        if (differs_only_in_channels(&y->shape, &out_found->x->shape))
            return transposes && kiln_is_narrow_picture(out_found->x);
    }
    return false;
}

/* Where an element of a view's output lies in its input. */
static int64_t position_before(const kiln_node *node, int64_t position) {
    if (node->op == KILN_OP_RESHAPE)
        return position;
    kiln_cursor at = kiln_cursor_at(&node->outputs[0]->shape, position);
    kiln_strides strides = kiln_broadcast_strides(&node->inputs[0]->shape);
    const kiln_slice_attrs *slice = &node->attrs.slice;
    int64_t source = 0;
    for (int axis = 0; axis < at.shape->rank; axis++)
        source +=
            node->op == KILN_OP_SLICE
                ? (slice->start[axis] + at.index[axis] * slice->step[axis]) * strides.along[axis]
                : at.index[axis] * strides.along[node->attrs.order[axis]];
    return source;
}

/* False unless every image takes the same channels of its own, and no slice would do. */
static bool trace_channels(const spelling *found, const kiln_shape *y, int32_t *out_picks) {
    int64_t plane = kiln_shape_span(y, 2, 4), channels = found->x->shape.dims[1];
    bool is_range = true;
    for (int64_t i = 0; i < kiln_shape_span(y, 0, 2); i++) {
        int64_t image = i / y->dims[1], c = i % y->dims[1], position = i * plane;
        for (int step = 0; step < found->count; step++)
            position = position_before(found->nodes[step], position);
        int64_t pick = position / plane - image * channels;
        if (pick < 0 || pick >= channels || (image > 0 && pick != out_picks[c]))
            return false;
        out_picks[c] = (int32_t)pick;
        is_range &= pick == out_picks[0] + c;
    }
    return !is_range;
}

kiln_status kiln_recognize_shuffle(kiln_rewriter *r, kiln_node *node) {
    const kiln_tensor *y = node->outputs[0];
    spelling found;
    int32_t picks[KILN_MAX_PICKED_CHANNELS];
    if (!kiln_is_narrow_picture(y) || kiln_shape_span(&y->shape, 0, 2) > MAX_PLANES ||
        !find_spelling(y, &found) || !trace_channels(&found, &y->shape, picks))
        return NULL;
    for (int step = 1; step < found.count; step++)
        KILN_TRY(kiln_node_inherit_layers(r->graph, node, found.nodes[step]));
    return kiln_recast_as_picks(r, node, found.x, picks);
}
