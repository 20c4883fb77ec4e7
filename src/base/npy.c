#include "base/npy.h"

#include "base/file.h"
#include "base/half.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAGIC_LENGTH 6
#define MAX_HEADER_BYTES (1 << 20)

static char kind_of(kiln_dtype dtype) {
    static const char kinds[] = {[KILN_FLOAT32] = 'f', [KILN_FLOAT16] = 'f', [KILN_INT32] = 'i',
                                 [KILN_INT64] = 'i',   [KILN_UINT8] = 'u',   [KILN_BOOL] = 'b'};
    return kinds[dtype];
}

static kiln_status damaged_header(void) {
    return kiln_fail(KILN_BAD_INPUT, "the .npy header is damaged");
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* The header is a Python dictionary. Gives the text of a key's value, or "". */
static const char *find_value(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found || (found[strlen(key)] != '\'' && found[strlen(key)] != '"'))
        return "";
    const char *colon = skip_spaces(found + strlen(key) + 1);
    return *colon == ':' ? skip_spaces(colon + 1) : "";
}

static kiln_status parse_type(const char *text, kiln_npy *array) {
    if (*text == '[')
        return kiln_fail(KILN_UNSUPPORTED, "holds records; save a plain array of numbers");
    if (*text != '\'' && *text != '"')
        return damaged_header();
    const char *name = text + 1, *code = name + (*name && strchr("<>|=", *name));
    int length = (int)kiln_min(strcspn(name, "'\""), 16);
    static const char *const known[] = {"f2", "f4", "f8", "i1", "i2", "i4",
                                        "i8", "u1", "u2", "u4", "u8", "b1"};
    for (size_t i = 0; i < KILN_COUNT_OF(known); i++) {
        if (strncmp(code, known[i], 2) != 0 || code + 2 != name + length)
            continue;
        array->kind = code[0];
        array->item_size = code[1] - '0';
        array->is_big_endian = *name == '>';
        return NULL;
    }
    return kiln_fail(KILN_UNSUPPORTED, "holds values of NumPy type '%.*s'; save them as float32",
                     length, name);
}

static kiln_status parse_shape(const char *text, kiln_shape *shape) {
    if (*text != '(')
        return damaged_header();
    for (text = skip_spaces(text + 1); *text != ')'; shape->rank++) {
        char *end;
        long long size = strtoll(text, &end, 10);
        if (end == text)
            return damaged_header();
        if (shape->rank < KILN_MAX_RANK)
            shape->dims[shape->rank] = size;
        text = skip_spaces(end + (*end == 'L')); /* Python 2 wrote 3L */
        text = skip_spaces(text + (*text == ','));
    }
    return kiln_shape_check(shape);
}

static kiln_status parse_header(const char *header, kiln_npy *array) {
    KILN_TRY(parse_type(find_value(header, "descr"), array));
    const char *order = find_value(header, "fortran_order");
    array->is_fortran_order = strncmp(order, "True", 4) == 0;
    if (!array->is_fortran_order && strncmp(order, "False", 5) != 0)
        return damaged_header();
    return parse_shape(find_value(header, "shape"), &array->shape);
}

static uint64_t read_unsigned(const unsigned char *bytes, int size, bool is_big_endian) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++)
        value = value << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return value;
}

kiln_status kiln_npy_parse(kiln_blob *file, kiln_npy *out_array) {
    *out_array = (kiln_npy){.file = file};
    const unsigned char *bytes = file->data;
    if (file->size >= 2 && memcmp(bytes, "PK", 2) == 0)
        return kiln_fail(KILN_BAD_INPUT, "is a zip or .npz archive; save one array with np.save");
    if (file->size < MAGIC_LENGTH + 6 || memcmp(bytes, MAGIC, MAGIC_LENGTH) != 0)
        return kiln_fail(KILN_BAD_INPUT, "is not a NumPy .npy file");
    int version = bytes[MAGIC_LENGTH];
    if (version < 1 || version > 3)
        return kiln_fail(KILN_UNSUPPORTED, "is a .npy file of unknown version %d", version);

    int length_size = version == 1 ? 2 : 4;
    size_t start = MAGIC_LENGTH + 2 + length_size;
    size_t length = read_unsigned(bytes + MAGIC_LENGTH + 2, length_size, false);
    if (length > MAX_HEADER_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "the .npy header is past the limit of 1 MiB");
    if (length > file->size - start)
        return kiln_fail(KILN_BAD_INPUT, "is truncated inside its header");
    char *header = strndup((const char *)bytes + start, length);
    kiln_status status = header ? parse_header(header, out_array) : kiln_no_memory();
    free(header);
    KILN_TRY(status);

    out_array->offset = start + length;
    size_t needed = kiln_shape_elements(&out_array->shape) * out_array->item_size;
    size_t found = file->size - out_array->offset;
    if (found != needed)
        return kiln_fail(KILN_BAD_INPUT,
                         "%s: shape %s needs %zu bytes of values, and %zu are there",
                         found < needed ? "is truncated" : "has bytes left over",
                         kiln_shape_name(&out_array->shape).text, needed, found);
    return NULL;
}

/* An element, with `integer` exact where `is_integer`. */
typedef struct number {
    double real;
    int64_t integer;
    bool is_integer;
} number;

static number read_number(const kiln_npy *array, int64_t position) {
    int size = array->item_size;
    const unsigned char *bytes = (unsigned char *)array->file->data + array->offset;
    uint64_t bits = read_unsigned(bytes + position * size, size, array->is_big_endian);
    if (array->kind == 'u' && bits > INT64_MAX)
        return (number){.real = (double)bits};
    if (array->kind != 'f') {
        uint64_t sign = array->kind == 'i' ? (uint64_t)1 << (8 * size - 1) : 0;
        int64_t integer = array->kind == 'b' ? bits != 0 : (int64_t)((bits ^ sign) - sign);
        return (number){(double)integer, integer, true};
    }
    double real;
    if (size == 2)
        real = kiln_half_to_float((uint16_t)bits);
    else if (size == 4)
        real = (kiln_float_bits){.bits = (uint32_t)bits}.value;
    else
        memcpy(&real, &bits, sizeof real);
    bool is_integer = fabs(real) < 0x1p63 && real == (double)(int64_t)real;
    return (number){real, is_integer ? (int64_t)real : 0, is_integer};
}

/* False if the type cannot hold the value. */
static bool store_number(number value, kiln_dtype dtype, void *values, int64_t index) {
    switch (dtype) {
    case KILN_FLOAT32:
        ((float *)values)[index] = (float)value.real;
        return true;
    case KILN_INT64:
        ((int64_t *)values)[index] = value.integer;
        return value.is_integer;
    case KILN_INT32:
        ((int32_t *)values)[index] = (int32_t)value.integer;
        return value.is_integer && value.integer == (int32_t)value.integer;
    default:
        ((uint8_t *)values)[index] = (uint8_t)value.integer;
        return value.is_integer && (uint64_t)value.integer <= (dtype == KILN_BOOL ? 1 : UINT8_MAX);
    }
}

/* Where the element at `index` of C order lies in Fortran order. */
static int64_t fortran_position(const kiln_shape *shape, int64_t index) {
    int64_t position = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        position = position * shape->dims[axis] + index % shape->dims[axis];
        index /= shape->dims[axis];
    }
    return position;
}

kiln_status kiln_npy_values(const kiln_npy *array, kiln_dtype dtype, kiln_blob **out_values) {
    int64_t count = kiln_shape_elements(&array->shape);
    size_t item_size = kiln_dtype_size(dtype);
    KILN_TRY(kiln_blob_create(count * item_size, out_values));
    if (array->kind == kind_of(dtype) && array->item_size == (int)item_size && dtype != KILN_BOOL &&
        !array->is_big_endian && !array->is_fortran_order) {
        memcpy((*out_values)->data, (char *)array->file->data + array->offset, count * item_size);
        kiln_blob_evict(array->file, 0, array->file->size);
        return NULL;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t position = array->is_fortran_order ? fortran_position(&array->shape, i) : i;
        number value = read_number(array, position);
        if (store_number(value, dtype, (*out_values)->data, i))
            continue;
        kiln_blob_release(*out_values);
        *out_values = NULL;
        return kiln_fail(KILN_BAD_INPUT, "element %" PRId64 " is %g, which %s cannot hold", i,
                         value.real, kiln_dtype_name(dtype));
    }
    return NULL;
}

static void format_header(kiln_text *header, kiln_dtype dtype, const kiln_shape *shape) {
    enum {
        PREFIX = MAGIC_LENGTH + 4,
        ALIGNMENT = 64
    };
    size_t item_size = kiln_dtype_size(dtype);
    kiln_text_append(header, MAGIC "\x01\x00\x00\x00", PREFIX);
    kiln_text_printf(header, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                     item_size == 1 ? '|' : '<', kind_of(dtype), item_size);
    for (int i = 0; i < shape->rank; i++)
        kiln_text_printf(header, "%" PRId64 ", ", shape->dims[i]);
    kiln_text_printf(header, "), }");
    int padding = (int)(kiln_round_up(header->length + 1, ALIGNMENT) - header->length - 1);
    kiln_text_printf(header, "%*s\n", padding, "");
    if (header->failed)
        return;
    header->data[PREFIX - 2] = (char)((header->length - PREFIX) & 0xff);
    header->data[PREFIX - 1] = (char)((header->length - PREFIX) >> 8);
}

kiln_status kiln_npy_write(const char *path, kiln_dtype dtype, const kiln_shape *shape,
                           const void *values) {
    kiln_text header = {0};
    format_header(&header, dtype, shape);
    kiln_output_file file;
    kiln_status status = header.failed ? kiln_no_memory() : kiln_output_file_open(path, &file);
    if (!status) {
        file.is_expendable = true; /* waiting for the disk takes longer than a small network */
        fwrite(header.data, 1, header.length, file.stream);
        fwrite(values, kiln_dtype_size(dtype), kiln_shape_elements(shape), file.stream);
        status = kiln_output_file_commit(&file);
    }
    kiln_text_free(&header);
    return status;
}
