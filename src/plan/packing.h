/* Sizes and lifetimes in, offsets out. */
#ifndef KILN_PLAN_PACKING_H
#define KILN_PLAN_PACKING_H

#include "base/status.h"

typedef struct kiln_block {
    size_t bytes;    /* above zero; offsets are sums of these, and so share their alignment */
    int first, last; /* the times at which it is alive, both included; not negative */
    size_t offset;   /* the result */
} kiln_block;

typedef struct kiln_packing {
    size_t bytes;      /* the end of the highest block */
    size_t peak_bytes; /* the most that is alive at once, which no packing can beat */
} kiln_packing;

/* Gives offsets at which no two blocks that are alive together overlap. */
kiln_status kiln_pack_blocks(kiln_block *blocks, int count, kiln_packing *out_packing);

#endif
