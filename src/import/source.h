/* A model's files, and their import at a chosen shape. Formats decide padding, anchors and reshapes
 * from the sizes that they meet, so each input shape is a fresh import of the same bytes. */
#ifndef KILN_IMPORT_SOURCE_H
#define KILN_IMPORT_SOURCE_H

#include "graph/graph.h"

/* Safe across threads. */
typedef struct kiln_source kiln_source;

typedef enum kiln_file_role {
    KILN_FILE_MODEL,
    KILN_FILE_WEIGHTS,
    KILN_FILE_SIDE, /* one that the model refers to by name, such as ONNX's external data */
} kiln_file_role;

typedef struct kiln_source_file {
    kiln_file_role role;
    const char *name; /* for messages; a side file's is as the model gives it */
    kiln_blob *bytes;
} kiln_source_file;

/* `model` is a path or a built-in name, and `weights` a path or NULL. Recognises the format, and
 * names what is wrong with swapped arguments, Git LFS pointers and saved web pages. */
kiln_status kiln_source_open(const char *model, const char *weights, kiln_source **out_source);
/* The same from memory: one model, at most one weights file, and any side files. Copies the names
 * and retains the bytes, which should start at a multiple of 8 to be used in place. Never opens a
 * file. */
kiln_status kiln_source_create(const kiln_source_file *files, int count, kiln_source **out_source);
/* Accepts NULL. Imported graphs stay valid. */
void kiln_source_close(kiln_source *source);

const char *kiln_source_name(const kiln_source *source);
bool kiln_source_has_weights(const kiln_source *source);

/* All that kiln_source_create needs to make this source again, owned by the source. The model is
 * first. Side files are listed once an import has read them. */
int kiln_source_file_count(const kiln_source *source);
kiln_source_file kiln_source_file_at(const kiln_source *source, int index);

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
