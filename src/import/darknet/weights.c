/* A .weights file is a header and then bare float32 arrays, which are used where they lie. */
#include "import/darknet/darknet.h"

#include <string.h>

kiln_status kiln_darknet_read_header(kiln_blob *file, kiln_darknet_weights *out_weights) {
    int32_t version[2] = {0};
    if (file->size >= sizeof version)
        memcpy(version, file->data, sizeof version);
    /* Three version numbers, then the count of images seen, which grew to 64 bits in 0.2. */
    size_t header_size = (int64_t)version[0] * 10 + version[1] >= 2 ? 20 : 16;
    if (file->size < header_size)
        return kiln_fail(KILN_BAD_INPUT, "is truncated: its %zu bytes do not hold a whole header",
                         file->size);
    *out_weights = (kiln_darknet_weights){
        .file = file,
        .header_size = header_size,
        .transposed_connected = version[0] > 1000 || version[1] > 1000,
        .available = (int64_t)((file->size - header_size) / sizeof(float)),
    };
    return NULL;
}

const float *kiln_darknet_take_floats(kiln_darknet *d, int64_t count) {
    kiln_darknet_weights *weights = &d->weights;
    if (kiln_darknet_flag(d, "dontload")) {
        if (weights->file)
            kiln_builder_fail(d->b, "dontload=1 leaves this layer without values");
        return NULL;
    }
    int64_t start = weights->consumed;
    weights->consumed += count;
    if (d->b->status || !weights->file || weights->consumed > weights->available)
        return NULL;
    return (const float *)weights->file->data + weights->header_size / sizeof(float) + start;
}

kiln_tensor *kiln_darknet_take_weights(kiln_darknet *d, kiln_shape shape) {
    kiln_blob *slice = NULL;
    if (kiln_builder_check(d->b, kiln_shape_check(&shape))) {
        int64_t count = kiln_shape_elements(&shape);
        const float *values = kiln_darknet_take_floats(d, count);
        if (values) {
            size_t offset = (const char *)values - (const char *)d->weights.file->data;
            kiln_builder_check(
                d->b, kiln_blob_slice(d->weights.file, offset, count * sizeof(float), &slice));
        }
    }
    kiln_tensor *tensor = kiln_add_weights(d->b, KILN_FLOAT32, shape, slice);
    kiln_blob_release(slice);
    return tensor;
}
