/* A model's files, and their import at a chosen shape. Formats decide padding, anchors and reshapes
 * from the sizes that they meet, so each input shape is a fresh import of the same bytes. */
#ifndef KILN_IMPORT_SOURCE_H
#define KILN_IMPORT_SOURCE_H

#include "graph/graph.h"

/* Immutable, and safe across threads. */
typedef struct kiln_source kiln_source;

/* `model` is a path or a built-in name, and `weights` a path or NULL. Recognises the format, and
 * names what is wrong with swapped arguments, Git LFS pointers and saved web pages. */
kiln_status kiln_source_open(const char *model, const char *weights, kiln_source **out_source);
void kiln_source_close(kiln_source *source);
const char *kiln_source_name(const kiln_source *source);
bool kiln_source_has_weights(const kiln_source *source);

typedef struct kiln_input_shape {
    const char *name; /* NULL for the only input */
    kiln_shape shape;
} kiln_input_shape;

/* {0} is batch 1 at the file's own size. */
typedef struct kiln_import_options {
    int batch;                      /* 0 if not chosen; must agree with any shape given */
    const kiln_input_shape *shapes; /* whole shapes, batch included */
    int shape_count;
    bool structure_only; /* for the layer table: missing weights need not be seeded */
} kiln_import_options;

/* Gives a linked graph. Without weights they are seeded, and graph->has_seeded_weights says so. */
kiln_status kiln_source_import(const kiln_source *source, const kiln_import_options *options,
                               kiln_graph **out_graph);

#endif
