/* GATHER nodes that pick a picture's channels by a constant list. */
#ifndef KILN_OPTIMIZE_CHANNEL_PICKS_H
#define KILN_OPTIMIZE_CHANNEL_PICKS_H

#include "optimize/rewrite.h"

/* Wider pictures are left alone, so a list fits on the stack. */
#define KILN_MAX_PICKED_CHANNELS 8192

static inline bool kiln_is_narrow_picture(const kiln_tensor *x) {
    return x->dtype == KILN_FLOAT32 && x->shape.rank == 4 &&
           x->shape.dims[1] <= KILN_MAX_PICKED_CHANNELS;
}

/* Makes channel c of the node's output channel picks[c] of x. Copies `picks`. */
kiln_status kiln_recast_as_picks(kiln_rewriter *r, kiln_node *node, kiln_tensor *x,
                                 const int32_t *picks);

#endif
