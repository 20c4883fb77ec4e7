/* What a model file says beyond its arithmetic. */
#ifndef KILN_GRAPH_METADATA_H
#define KILN_GRAPH_METADATA_H

#include "base/arena.h"

typedef struct kiln_metadata {
    KILN_LIST(const char *) labels;
} kiln_metadata;

/* A deep copy into `arena`. */
kiln_status kiln_metadata_copy(kiln_arena *arena, const kiln_metadata *from, kiln_metadata *to);

#endif
