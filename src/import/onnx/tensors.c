/* Stored tensors: raw, in typed fields, or in a file beside the model. */
#include "import/onnx/onnx.h"
#include "import/protobuf.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    TYPE_FLOAT = 1,
    TYPE_INT64 = 7,
    TYPE_BOOL = 9,
    TYPE_FLOAT16 = 10,
    TYPE_DOUBLE = 11,
    LOCATION_EXTERNAL = 1,
};

static const struct element_type {
    const char *name;
    size_t size; /* as stored raw; 0 if it is not supported */
    kiln_dtype held_as;
} element_types[] = {
    {"undefined"},
    {"float", 4, KILN_FLOAT32},
    {"uint8", 1, KILN_UINT8},
    {"int8"},
    {"uint16"},
    {"int16"},
    {"int32", 4, KILN_INT32},
    {"int64", 8, KILN_INT64},
    {"string"},
    {"bool", 1, KILN_BOOL},
    {"float16", 2, KILN_FLOAT32},
    {"double", 8, KILN_FLOAT32},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16"},
};

kiln_dtype kiln_onnx_dtype(kiln_builder *b, int64_t element_type) {
    if (element_type < 0 || element_type >= (int64_t)KILN_COUNT_OF(element_types))
        kiln_onnx_refuse(b, "element type %" PRId64 " is not supported", element_type);
    else if (!element_types[element_type].size)
        kiln_onnx_refuse(b, "the type %s is not supported", element_types[element_type].name);
    else
        return element_types[element_type].held_as;
    return KILN_FLOAT32;
}

static kiln_status parse_size(const Kiln__Onnx__Entry *entry, size_t *out_size) {
    char *end;
    errno = 0;
    long long value = strtoll(entry->value, &end, 10);
    if (errno || end == entry->value || *end || value < 0)
        return kiln_fail(KILN_BAD_INPUT, "its %s, '%s', is no count of bytes", entry->key,
                         entry->value);
    *out_size = (size_t)value;
    return NULL;
}

static kiln_status map_external(const kiln_onnx *onnx, const Kiln__Onnx__Tensor *stored,
                                size_t size, kiln_blob **out_bytes) {
    const char *location = "";
    size_t offset = 0, length = 0; /* a length of 0 is not stated */
    for (size_t i = 0; i < stored->n_external_data; i++) {
        const Kiln__Onnx__Entry *entry = stored->external_data[i];
        if (strcmp(entry->key, "location") == 0)
            location = entry->value;
        else if (strcmp(entry->key, "offset") == 0)
            KILN_TRY(parse_size(entry, &offset));
        else if (strcmp(entry->key, "length") == 0)
            KILN_TRY(parse_size(entry, &length));
    }
    size = length ? length : size;
    if (!*location)
        return kiln_fail(KILN_BAD_INPUT, "its values are external, but it names no file");
    kiln_blob *file;
    KILN_TRY(kiln_source_side_file(onnx->job->source, location, &file));
    if (offset > file->size || size > file->size - offset)
        return kiln_fail(KILN_BAD_INPUT,
                         "%s is truncated: it has %zu bytes, and %zu are needed from byte %zu",
                         location, file->size, size, offset);
    return kiln_blob_slice(file, offset, size, out_bytes);
}

/* Gives the stored elements, and the size of each. int32_data also holds the narrower types, each
 * in the low bytes of an item. */
static kiln_status find_bytes(const kiln_onnx *onnx, const Kiln__Onnx__Tensor *stored,
                              int64_t count, kiln_blob **out_bytes, size_t *out_pitch) {
    size_t size = *out_pitch = element_types[stored->data_type].size;
    if (stored->data_location == LOCATION_EXTERNAL)
        return map_external(onnx, stored, count * size, out_bytes);
    if (stored->has_raw_data)
        return kiln_protobuf_share(stored->raw_data.data, stored->raw_data.len, out_bytes);
    if (stored->data_type == TYPE_FLOAT)
        return kiln_protobuf_share(stored->float_data, stored->n_float_data * size, out_bytes);
    if (stored->data_type == TYPE_INT64)
        return kiln_protobuf_share(stored->int64_data, stored->n_int64_data * size, out_bytes);
    if (stored->data_type == TYPE_DOUBLE)
        return kiln_protobuf_share(stored->double_data, stored->n_double_data * size, out_bytes);
    *out_pitch = sizeof(int32_t);
    return kiln_protobuf_share(stored->int32_data, stored->n_int32_data * sizeof(int32_t),
                               out_bytes);
}

/* `from` may be unaligned. */
static void convert_element(int element_type, const unsigned char *from, void *values,
                            int64_t index) {
    if (element_type == TYPE_FLOAT16) {
        ((float *)values)[index] = kiln_half_to_float((uint16_t)(from[0] | from[1] << 8));
    } else if (element_type == TYPE_DOUBLE) {
        double value;
        memcpy(&value, from, sizeof value);
        ((float *)values)[index] = (float)value;
    } else if (element_type == TYPE_BOOL) {
        ((uint8_t *)values)[index] = *from != 0;
    } else {
        kiln_copy_element(element_types[element_type].size, values, index, from, 0);
    }
}

/* Shares the stored bytes where they can be used as they are. */
static kiln_status make_values(int element_type, kiln_blob *bytes, size_t pitch,
                               const kiln_shape *shape, kiln_blob **out_values) {
    int64_t count = kiln_shape_elements(shape);
    if (bytes->size != count * pitch)
        return kiln_fail(KILN_BAD_INPUT, "%s values of shape %s take %zu bytes, but it has %zu",
                         element_types[element_type].name, kiln_shape_name(shape).text,
                         count * pitch, bytes->size);
    size_t size = kiln_dtype_size(element_types[element_type].held_as);
    if (pitch == size && (uintptr_t)bytes->data % size == 0 && element_type != TYPE_FLOAT16 &&
        element_type != TYPE_BOOL) {
        *out_values = kiln_blob_retain(bytes);
        return NULL;
    }
    KILN_TRY(kiln_blob_create(count * size, out_values));
    for (int64_t i = 0; i < count; i++)
        convert_element(element_type, (const unsigned char *)bytes->data + i * pitch,
                        (*out_values)->data, i);
    return NULL;
}

kiln_tensor *kiln_onnx_load_tensor(kiln_onnx *onnx, const Kiln__Onnx__Tensor *stored) {
    kiln_builder *b = onnx->b;
    kiln_dtype dtype = kiln_onnx_dtype(b, stored->data_type);
    kiln_shape shape =
        kiln_onnx_shape(b, (kiln_onnx_list){stored->dims, .count = (int)stored->n_dims});
    kiln_blob *bytes = NULL, *values = NULL;
    size_t pitch = 0;
    if (kiln_builder_check(b, kiln_shape_check(&shape)))
        b->status = find_bytes(onnx, stored, kiln_shape_elements(&shape), &bytes, &pitch);
    if (!b->status && bytes)
        b->status = make_values(stored->data_type, bytes, pitch, &shape, &values);
    kiln_tensor *tensor = kiln_add_weights(b, dtype, shape, values);
    kiln_blob_release(bytes);
    kiln_blob_release(values);
    return tensor;
}

kiln_tensor *kiln_onnx_scalar(kiln_builder *b, kiln_dtype dtype, double value) {
    union {
        float real;
        int32_t narrow;
        int64_t wide;
    } element = {.wide = 0};
    kiln_store_real(dtype, &element, 0, value);
    return kiln_add_constant(b, dtype, (kiln_shape){0}, &element);
}
