/* Protobuf's text format, read without a schema into a tree of fields. */
#ifndef KILN_IMPORT_CAFFE_PROTOTXT_H
#define KILN_IMPORT_CAFFE_PROTOTXT_H

#include "base/arena.h"
#include "base/blob.h"

/* A list, `dim: [1, 2]`, becomes one field per item. */
typedef struct kiln_field {
    const char *name;
    const char *value;           /* unquoted; NULL for a message */
    struct kiln_field *children; /* a message's first field */
    struct kiln_field *next;
    int line;
    bool is_read; /* for whoever walks the tree */
} kiln_field;

/* The root is a message with no name. */
kiln_status kiln_prototxt_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_field **out_root);

#endif
