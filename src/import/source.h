/* A model's files, and their import at a chosen shape. Formats decide padding, anchors and reshapes
 * from the sizes that they meet, so each input shape is a fresh import of the same bytes. */
#ifndef KILN_IMPORT_SOURCE_H
#define KILN_IMPORT_SOURCE_H

#include "graph/graph.h"
#include "import/nvinfer.h"

/* Safe across threads. */
typedef struct kiln_source kiln_source;

/* Engine files store these numbers. A source has at most one file of each role but SIDE. */
typedef enum kiln_file_role {
    KILN_FILE_MODEL,
    KILN_FILE_WEIGHTS,
    KILN_FILE_SIDE, /* one that the model refers to by name, such as ONNX's external data */
    KILN_FILE_NVINFER,
    KILN_FILE_LABELS,
    KILN_FILE_MEAN,
    KILN_FILE_RECIPE, /* options for pictures; see vision/stored_options.h */
    KILN_FILE_ROLES
} kiln_file_role;

typedef struct kiln_source_file {
    kiln_file_role role;
    const char *name; /* for messages; a side file's is as the model gives it */
    kiln_blob *bytes;
} kiln_source_file;

/* `model` is a path or a built-in name, and `weights` a path or NULL. An nvinfer configuration
 * stands for the files that it names. Recognises the format, and names what is wrong with swapped
 * arguments, Git LFS pointers and saved web pages. */
kiln_status kiln_source_open(const char *model, const char *weights, kiln_source **out_source);
/* The same from memory: a model, and any other files. Copies the names and retains the bytes, which
 * should start at a multiple of 8 to be used in place. Never opens a file. */
kiln_status kiln_source_create(const kiln_source_file *files, int count, kiln_source **out_source);
/* Accepts NULL. Imported graphs stay valid. */
void kiln_source_close(kiln_source *source);

bool kiln_source_has_weights(const kiln_source *source);

/* All that kiln_source_create needs to make this source again, owned by the source. The model is
 * first. Side files are listed once an import has read them. */
int kiln_source_file_count(const kiln_source *source);
kiln_source_file kiln_source_file_at(const kiln_source *source, int index);
/* Its bytes are NULL if there is none. */
kiln_source_file kiln_source_find(const kiln_source *source, kiln_file_role role);
/* NULL if it was not opened through one. */
const kiln_nvinfer *kiln_source_nvinfer(const kiln_source *source);

/* Adds or replaces the labels, the mean or the recipe. No other thread may be using the source. */
kiln_status kiln_source_attach(kiln_source *source, kiln_source_file file);
kiln_status kiln_source_attach_path(kiln_source *source, kiln_file_role role, const char *path);

/* A file in the model's folder or below it, which the source owns and from now on lists. It may be
 * a link to a file beside the one that the model is a link to. */
kiln_status kiln_source_side_file(const kiln_source *source, const char *name,
                                  kiln_blob **out_bytes);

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
