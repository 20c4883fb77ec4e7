/* What the reference kernels share: threads, and walks over a shape. */
#ifndef KILN_GRAPH_OPS_LOOPS_H
#define KILN_GRAPH_OPS_LOOPS_H

#include "graph/element.h"
#include "graph/ops.h"

/* Computes items first to end - 1, where an item is whatever the operator splits its work into. */
typedef void kiln_range_kernel(const kiln_node *node, const kiln_operands *operands, int64_t first,
                               int64_t end);

/* Shares `count` items among the threads. Always succeeds, so that a kernel can end with it. */
kiln_status kiln_run_ranges(const kiln_node *node, const kiln_operands *operands, int64_t count,
                            kiln_range_kernel *kernel);
/* The same, with the first output's elements as the items. */
kiln_status kiln_run_elements(const kiln_node *node, const kiln_operands *operands,
                              kiln_range_kernel *kernel);

/* A place in a shape, which advances in C order. */
typedef struct kiln_cursor {
    const kiln_shape *shape;
    int64_t position; /* counted in elements */
    int64_t index[KILN_MAX_RANK];
} kiln_cursor;

kiln_cursor kiln_cursor_at(const kiln_shape *shape, int64_t position);

static inline void kiln_cursor_advance(kiln_cursor *cursor) {
    cursor->position++;
    for (int axis = cursor->shape->rank - 1; axis >= 0; axis--) {
        if (++cursor->index[axis] < cursor->shape->dims[axis])
            return;
        cursor->index[axis] = 0;
    }
}

/* Visits positions first to end - 1 of a shape. */
#define KILN_FOR_EACH(cursor, shape, first, end)                                       \
    for (kiln_cursor cursor = kiln_cursor_at(shape, first); (cursor).position < (end); \
         kiln_cursor_advance(&(cursor)))

typedef struct kiln_strides {
    int64_t along[KILN_MAX_RANK];
} kiln_strides;

/* The strides of C order, but 0 for dimensions of 1, so that those broadcast. */
kiln_strides kiln_broadcast_strides(const kiln_shape *shape);

static inline int64_t kiln_cursor_offset(const kiln_cursor *cursor, const kiln_strides *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < cursor->shape->rank; axis++)
        offset += cursor->index[axis] * strides->along[axis];
    return offset;
}

/* Bilinear, at a place in cells. Cells outside the plane add nothing. */
double kiln_sample_plane(const float *plane, int64_t height, int64_t width, double down,
                         double across);

/* Applies an activation, taking PReLU's slope from slopes[channel]. */
static inline double kiln_activate_channel(kiln_activation activation, const float *slopes,
                                           int64_t channel, double x) {
    if (activation.kind == KILN_ACT_PRELU && slopes)
        activation.alpha = slopes[channel];
    return activation.kind == KILN_ACT_NONE ? x : kiln_activate(activation, x);
}

#endif
