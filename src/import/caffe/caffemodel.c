#include "import/caffe/caffemodel.h"

#include "base/half.h"

#include <caffemodel.pb-c.h>

static kiln_status index_layer(kiln_arena *arena, kiln_caffemodel *model, const char *name,
                               kiln_stored_layer layer) {
    if (!name || !layer.blob_count)
        return NULL;
    kiln_stored_layer *copy = kiln_arena_copy(arena, &layer, 1, sizeof layer);
    return copy ? kiln_map_put(arena, &model->layers, name, copy) : kiln_no_memory();
}

kiln_status kiln_caffemodel_read(kiln_arena *arena, const kiln_blob *bytes,
                                 kiln_caffemodel *model) {
    KILN_TRY(kiln_protobuf_unpack(&kiln__caffe__net__descriptor, bytes, "a caffemodel",
                                  &model->message));
    const Kiln__Caffe__Net *net = (const Kiln__Caffe__Net *)model->message;
    if (!net->n_v1_layers && !net->n_v2_layers)
        return kiln_fail(KILN_BAD_INPUT,
                         "holds no layers, so it is truncated or is not a caffemodel");
    int position = 0;
    for (size_t i = 0; i < net->n_v1_layers; i++, position++) {
        const Kiln__Caffe__LayerV1 *v1 = net->v1_layers[i];
        const Kiln__Caffe__LayerV0 *v0 = v1->v0;
        kiln_stored_layer layer = {v0 ? v0->blobs : v1->blobs,
                                   (int)(v0 ? v0->n_blobs : v1->n_blobs), position};
        KILN_TRY(index_layer(arena, model, v0 ? v0->name : v1->name, layer));
    }
    for (size_t i = 0; i < net->n_v2_layers; i++, position++) {
        const Kiln__Caffe__LayerV2 *v2 = net->v2_layers[i];
        KILN_TRY(index_layer(arena, model, v2->name,
                             (kiln_stored_layer){v2->blobs, (int)v2->n_blobs, position}));
    }
    return NULL;
}

void kiln_caffemodel_free(kiln_caffemodel *model) {
    kiln_protobuf_free(model->message);
    *model = (kiln_caffemodel){0};
}

kiln_status kiln_stored_blob_shape(const kiln_stored_blob *blob, kiln_shape *out_shape) {
    *out_shape = (kiln_shape){0};
    if (blob->has_num || blob->has_channels || blob->has_height || blob->has_width) {
        *out_shape = KILN_SHAPE(blob->num, blob->channels, blob->height, blob->width);
    } else if (blob->shape) {
        out_shape->rank = (int)blob->shape->n_dim;
        for (int i = 0; i < out_shape->rank && i < KILN_MAX_RANK; i++)
            out_shape->dims[i] = blob->shape->dim[i];
    }
    return kiln_shape_check(out_shape);
}

/* A blob's values in whichever field has them. */
typedef struct stored_values {
    const void *data;
    size_t bytes, item_size; /* an item size of 0 is a type that is not a float */
} stored_values;

static stored_values find_values(const kiln_stored_blob *blob) {
    static const size_t raw_sizes[] = {sizeof(double), sizeof(float), sizeof(uint16_t)};
    if (blob->n_double_data)
        return (stored_values){blob->double_data, blob->n_double_data * sizeof(double),
                               sizeof(double)};
    if (blob->n_data || !blob->raw_data.len)
        return (stored_values){blob->data, blob->n_data * sizeof(float), sizeof(float)};
    size_t type = (size_t)blob->raw_data_type;
    return (stored_values){blob->raw_data.data, blob->raw_data.len,
                           type < KILN_COUNT_OF(raw_sizes) ? raw_sizes[type] : 0};
}

kiln_status kiln_stored_blob_values(const kiln_stored_blob *blob, kiln_blob **out_values) {
    *out_values = NULL;
    kiln_shape shape;
    KILN_TRY(kiln_stored_blob_shape(blob, &shape));
    stored_values stored = find_values(blob);
    size_t count = (size_t)kiln_shape_elements(&shape);
    if (!stored.item_size)
        return kiln_fail(KILN_UNSUPPORTED, "a blob has raw_data_type %d, which is not a float's",
                         blob->raw_data_type);
    if (stored.bytes != count * stored.item_size)
        return kiln_fail(KILN_BAD_INPUT, "a blob of shape %s holds %zu values",
                         kiln_shape_name(&shape).text, stored.bytes / stored.item_size);
    if (stored.item_size == sizeof(float))
        return kiln_protobuf_share(stored.data, stored.bytes, out_values);
    KILN_TRY(kiln_blob_create(count * sizeof(float), out_values));
    float *values = (*out_values)->data;
    for (size_t i = 0; i < count; i++)
        values[i] = stored.item_size == sizeof(double)
                        ? (float)((const double *)stored.data)[i]
                        : kiln_half_to_float(((const uint16_t *)stored.data)[i]);
    return NULL;
}

kiln_status kiln_read_binaryproto(const kiln_blob *bytes, kiln_shape *out_shape,
                                  kiln_blob **out_values) {
    *out_values = NULL;
    ProtobufCMessage *message;
    KILN_TRY(
        kiln_protobuf_unpack(&kiln__caffe__blob__descriptor, bytes, "a .binaryproto", &message));
    kiln_status status = kiln_stored_blob_shape((const kiln_stored_blob *)message, out_shape);
    if (!status)
        status = kiln_stored_blob_values((const kiln_stored_blob *)message, out_values);
    kiln_protobuf_free(message);
    return status;
}
