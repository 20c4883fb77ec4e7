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

/* The positions from the cursor to the end of its row (the last axis), or to `end` if that is
 * first. */
static inline int64_t kiln_run_length(const kiln_cursor *cursor, int64_t end) {
    int last = cursor->shape->rank - 1;
    return last < 0
               ? 1
               : kiln_min(cursor->shape->dims[last] - cursor->index[last], end - cursor->position);
}

static inline void kiln_cursor_pass_run(kiln_cursor *cursor, int64_t end) {
    int64_t skipped = kiln_run_length(cursor, end) - 1;
    cursor->position += skipped;
    cursor->index[kiln_max(cursor->shape->rank - 1, 0)] += skipped;
    kiln_cursor_advance(cursor);
}

/* Visits the start of each such run. */
#define KILN_FOR_EACH_RUN(cursor, shape, first, end)                                   \
    for (kiln_cursor cursor = kiln_cursor_at(shape, first); (cursor).position < (end); \
         kiln_cursor_pass_run(&(cursor), end))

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

/* Where an operand's part of a run starts, and the distance between its elements. */
typedef struct kiln_run {
    int64_t start, step;
} kiln_run;

static inline kiln_run kiln_run_in(const kiln_cursor *cursor, const kiln_strides *strides) {
    return (kiln_run){kiln_cursor_offset(cursor, strides),
                      strides->along[kiln_max(cursor->shape->rank - 1, 0)]};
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
