/* The blobs of a .caffemodel of any generation, by layer name. */
#ifndef KILN_IMPORT_CAFFE_CAFFEMODEL_H
#define KILN_IMPORT_CAFFE_CAFFEMODEL_H

#include "base/map.h"
#include "base/shape.h"
#include "import/protobuf.h"

typedef struct Kiln__Caffe__Blob kiln_stored_blob;

typedef struct kiln_stored_layer {
    kiln_stored_blob **blobs;
    int blob_count; /* at least 1 */
    int position;   /* in the file */
    bool is_claimed;
} kiln_stored_layer;

/* Starts as {0}. */
typedef struct kiln_caffemodel {
    ProtobufCMessage *message;
    kiln_map layers; /* of kiln_stored_layer */
} kiln_caffemodel;

kiln_status kiln_caffemodel_read(kiln_arena *arena, const kiln_blob *bytes, kiln_caffemodel *model);
void kiln_caffemodel_free(kiln_caffemodel *model);

kiln_status kiln_stored_blob_shape(const kiln_stored_blob *blob, kiln_shape *out_shape);
/* As float32. The result outlives the model. */
kiln_status kiln_stored_blob_values(const kiln_stored_blob *blob, kiln_blob **out_values);

/* A .binaryproto file, which is one bare blob. */
kiln_status kiln_read_binaryproto(const kiln_blob *bytes, kiln_shape *out_shape,
                                  kiln_blob **out_values);

#endif
