/* What the operators' shape rules and costs share. */
#ifndef KILN_GRAPH_OPS_RULES_H
#define KILN_GRAPH_OPS_RULES_H

#include "graph/ops/rows.h"

#include <inttypes.h>

/* Returns a KILN_BAD_INPUT failure with this message unless the condition holds. */
#define KILN_REQUIRE(condition, ...)                       \
    do {                                                   \
        if (!(condition))                                  \
            return kiln_fail(KILN_BAD_INPUT, __VA_ARGS__); \
    } while (0)

/* A tensor's shape as an argument for "%s". */
#define KILN_SHAPE_OF(tensor) (kiln_shape_name(&(tensor)->shape).text)

kiln_status kiln_require_type(const kiln_tensor *tensor, kiln_dtype dtype);
/* Float32 of shape N, C, H, W, and not empty. */
kiln_status kiln_require_feature_map(const kiln_tensor *tensor);
kiln_status kiln_require_axis(const kiln_tensor *tensor, int axis);
/* A float32 constant of this shape, or absent. `role` names it in the message. */
kiln_status kiln_require_parameter(const kiln_tensor *tensor_or_null, const char *role,
                                   kiln_shape shape);

/* Broadcasts `other` into `shape`. They must have one rank. */
kiln_status kiln_broadcast_shape(kiln_shape *shape, const kiln_shape *other);

/* Checks that the window's numbers are in range. Negative padding is the caller's to refuse. */
kiln_status kiln_check_window(const kiln_window *window);
/* The cells that a window spans along H (axis 0) or W (1). */
int64_t kiln_window_extent(const kiln_window *window, int axis);
/* The shape that a window leaves when it slides over x, with x's own channels. */
kiln_status kiln_slide_window(const kiln_tensor *x, const kiln_window *window,
                              const int overhang[2], kiln_shape *out_shape);

/* Sets the first output's type and shape. Always succeeds, so that a rule can end with it. */
kiln_status kiln_set_output(kiln_node *node, kiln_dtype dtype, kiln_shape shape);
/* The rule of an operator that maps one float32 tensor to another of its shape. */
kiln_status kiln_infer_float_map(kiln_node *node);

/* Values of `separate_axes`. */
unsigned kiln_every_axis(const kiln_node *node);
unsigned kiln_image_axis(const kiln_node *node);
unsigned kiln_unchanged_axes(const kiln_node *node); /* in size, from the first input */

/* Operations for each of a tensor's elements, in all. Saturates. */
int64_t kiln_flops_each(const kiln_tensor *tensor, int64_t operations);
int64_t kiln_one_flop_per_output(const kiln_node *node);
int64_t kiln_one_flop_per_input(const kiln_node *node);

#endif
