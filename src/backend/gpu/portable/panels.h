/* The weights of the portable convolutions, packed as kernels/conv.h describes. */
#ifndef KILN_BACKEND_GPU_PORTABLE_PANELS_H
#define KILN_BACKEND_GPU_PORTABLE_PANELS_H

#include "backend/gpu/portable/window.h"

/* A CONV or DECONV node's sizes. */
typedef struct kiln_conv_sizes {
    kiln_sweep sweeps[2];
    int64_t groups, in_per_group, out_per_group, depth;
} kiln_conv_sizes;

kiln_conv_sizes kiln_conv_sizes_of(const kiln_node *node);

/* The place in the node's own window of a phase's tap, or -1 if nothing is there. */
int64_t kiln_conv_window_index(const kiln_node *node, const kiln_sweep *sweep, int axis,
                               int64_t phase, int64_t tap);

#define KILN_WINOGRAD_POINTS 16

/* How a panel's rows go, the slower first. */
typedef enum kiln_row_order {
    KILN_ROWS_BY_TAP_AND_CHANNEL,
    KILN_ROWS_BY_CHANNEL_AND_TAP,
    KILN_ROWS_BY_CHANNEL_AND_POINT, /* of a 3 x 3 filter's Winograd transform */
} kiln_row_order;

typedef struct kiln_panel_layout {
    int64_t width;       /* columns in a panel */
    int64_t group_pitch; /* columns from one group's first to the next's */
    int64_t depth_room;  /* rows in a panel */
    kiln_row_order order;
    /* Each column is then scaled into FP16's range, and the last row has the exponent of two that
     * scales it back. */
    bool has_halves;
} kiln_panel_layout;

/* Adds the operand W, and defines PANEL and DEPTH_ROOM. */
void kiln_draft_panels(kiln_draft *d, kiln_panel_layout layout);

#endif
