/* Where the batch lies in each input and output, so that a smaller batch can run padded. */
#ifndef KILN_ENGINE_BATCH_AXIS_H
#define KILN_ENGINE_BATCH_AXIS_H

#include "graph/graph.h"

/* The port is the same whatever the batch. */
#define KILN_NO_BATCH_AXIS (-1)

/* Along its batch axis, a port is one equal part for each picture. */
typedef struct kiln_batch_axes {
    int *inputs, *outputs; /* by port; an input's is 0 or none */
    bool mixes_pictures;   /* an output draws on several, so padding would change it */
} kiln_batch_axes;

kiln_status kiln_find_batch_axes(const kiln_graph *graph, int batch, kiln_arena *arena,
                                 kiln_batch_axes *out_axes);

#endif
