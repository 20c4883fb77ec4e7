/* The geometry of views. A view without a buffer describes a layout that has no memory yet. */
#ifndef KILN_PLAN_VIEW_H
#define KILN_PLAN_VIEW_H

#include "plan/plan.h"

kiln_view kiln_view_dense(kiln_dtype dtype, const kiln_shape *shape);
/* Rank 4, with the pitch padded to `alignment`. */
kiln_view kiln_view_channels_last(kiln_dtype dtype, const kiln_shape *shape, int alignment);
/* A fresh layout with the axis order of `model`, which has the same rank. */
kiln_view kiln_view_like(const kiln_view *model, kiln_dtype dtype, const kiln_shape *shape,
                         int alignment);

/* The view of a RESHAPE's, TRANSPOSE's or SLICE's output. False if no strides describe it. */
bool kiln_view_forward(const kiln_node *node, const kiln_view *input, kiln_view *out_output);
/* The view that a RESHAPE's or TRANSPOSE's input must have. False if there is none, and for every
 * other operator. */
bool kiln_view_backward(const kiln_node *node, const kiln_view *output, kiln_view *out_input);
/* Indices start to start + length - 1 of one axis. */
kiln_view kiln_view_part(const kiln_view *whole, int axis, int64_t start, int64_t length,
                         int alignment);

/* Whether both name the same elements in the same order. */
bool kiln_view_equal(const kiln_view *a, const kiln_view *b);
/* One more than the highest element offset. */
int64_t kiln_view_extent(const kiln_view *view);
/* Like kiln_view_has_layout, for a kernel that only reads, and so cannot harm a neighbour. */
bool kiln_view_reads_as(const kiln_plan *plan, const kiln_view *view, kiln_layout layout);
/* If the view is KILN_LAYOUT_PIXELS, gives its dimensions of size 1 that layout's strides too. */
void kiln_view_normalize(const kiln_plan *plan, kiln_view *view);

#endif
