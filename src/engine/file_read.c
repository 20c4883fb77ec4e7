#include "engine/file.h"

#include "base/json.h"
#include "engine/device.h"
#include "engine/file_format.h"

#include <inttypes.h>
#include <string.h>

#define MAX_MANIFEST_BYTES (16 << 20)
#define MAX_MANIFEST_VALUES 500000

typedef struct reader {
    kiln_blob *file;
    kiln_model *model;
    size_t offset;    /* of the next section */
    bool is_own_code; /* this release wrote it, so its kernels may fit */
    KILN_LIST(kiln_source_file) files;
} reader;

bool kiln_is_engine_file(const kiln_blob *file) {
    return file->size >= 2 && memcmp(file->data, KILN_FILE_MAGIC, kiln_min(file->size, 5)) == 0;
}

static kiln_status damaged(const char *what) {
    return kiln_fail(KILN_BAD_INPUT, "the engine file is damaged: %s", what);
}

/* The header of a file that was cut inside its manifest cannot be checked. */
static bool may_be_intact(const kiln_blob *file, const kiln_file_header *header) {
    if (header->manifest_bytes > file->size - sizeof *header)
        return file->size != header->file_bytes;
    return header->checksum == kiln_header_checksum(header, (char *)file->data + sizeof *header);
}

static kiln_status read_header(const kiln_blob *file, kiln_file_header *header) {
    if (file->size < sizeof *header)
        return kiln_fail(KILN_BAD_INPUT, "the engine file is truncated inside its header");
    memcpy(header, file->data, sizeof *header);
    if (memcmp(header->magic, KILN_FILE_MAGIC, sizeof header->magic) != 0)
        return damaged("its first bytes have changed, as they do when it is copied as text");
    if (header->version == 0 || header->version > KILN_FILE_VERSION)
        return kiln_fail(KILN_UNSUPPORTED,
                         "the engine file has format version %" PRIu32
                         ", and this kiln reads up to %d; it is from a later release, or damaged",
                         header->version, KILN_FILE_VERSION);
    if (header->manifest_bytes > MAX_MANIFEST_BYTES)
        return damaged("its manifest is past the limit of 16 MiB");
    if (!may_be_intact(file, header))
        return damaged("its header fails its checksum");
    if (file->size != header->file_bytes)
        return kiln_fail(KILN_BAD_INPUT,
                         "the engine file %s: it has %zu bytes, and should have %" PRIu64,
                         file->size < header->file_bytes ? "is truncated" : "has bytes left over",
                         file->size, header->file_bytes);
    return NULL;
}

static kiln_status read_whole(double value, double low, double high, int64_t *out_value) {
    if (!(value >= low && value <= high) || value != (double)(int64_t)value)
        return damaged("its manifest holds an impossible number");
    *out_value = (int64_t)value;
    return NULL;
}

/* Leaves NULL if the entry has no name. */
static kiln_status read_name(reader *r, const cJSON *entry, const char **out_name) {
    const char *name = kiln_json_get_string(entry, "name");
    *out_name = name ? kiln_arena_strdup(&r->model->arena, name) : NULL;
    return name && !*out_name ? kiln_no_memory() : NULL;
}

static kiln_status read_shape(reader *r, const cJSON *entry, kiln_named_shape *named) {
    const cJSON *dims = kiln_json_get_array(entry, "shape"), *dim;
    if (!dims || cJSON_GetArraySize(dims) > KILN_MAX_RANK)
        return damaged("its manifest holds an impossible shape");
    cJSON_ArrayForEach(dim, dims) {
        KILN_TRY(read_whole(cJSON_GetNumberValue(dim), 0, KILN_MAX_ELEMENTS,
                            &named->shape.dims[named->shape.rank++]));
    }
    return read_name(r, entry, &named->name);
}

static kiln_status read_options(reader *r, const cJSON *manifest) {
    kiln_build_options *options = &r->model->defaults;
    kiln_arena *arena = &r->model->arena;
    const char *precision = kiln_json_get_string(manifest, "precision");
    for (int known = KILN_PRECISION_FP32; precision && known <= KILN_PRECISION_FP16; known++)
        if (strcmp(precision, kiln_precision_name(known)) == 0)
            options->precision = known;

    const cJSON *batch_list = kiln_json_get_array(manifest, "batches"), *entry;
    const cJSON *shape_list = kiln_json_get_array(manifest, "shapes");
    const cJSON *output_list = kiln_json_get_array(manifest, "outputs");
    int *batches = KILN_NEW(arena, int, cJSON_GetArraySize(batch_list));
    kiln_named_shape *shapes = KILN_NEW(arena, kiln_named_shape, cJSON_GetArraySize(shape_list));
    const char **outputs = KILN_NEW(arena, const char *, cJSON_GetArraySize(output_list));
    if (!batches || !shapes || !outputs)
        return kiln_no_memory();
    options->batches = batches;
    options->shapes = shapes;
    options->outputs = outputs;

    cJSON_ArrayForEach(entry, batch_list) {
        int64_t batch = 0;
        KILN_TRY(read_whole(cJSON_GetNumberValue(entry), 1, INT32_MAX, &batch));
        batches[options->batch_count++] = (int)batch;
    }
    cJSON_ArrayForEach(entry, shape_list) {
        KILN_TRY(read_shape(r, entry, &shapes[options->shape_count++]));
    }
    cJSON_ArrayForEach(entry, output_list) {
        KILN_TRY(read_name(r, entry, &outputs[options->output_count]));
        if (!outputs[options->output_count++])
            return damaged("its manifest holds an output with no name");
    }
    return NULL;
}

/* Checks the next section, and steps past it. */
static kiln_status check_section(reader *r, const cJSON *entry, const char *label,
                                 size_t *out_size) {
    size_t room = (r->file->size - r->offset) / KILN_FILE_ALIGNMENT * KILN_FILE_ALIGNMENT;
    int64_t size = 0;
    KILN_TRY(read_whole(kiln_json_get_number(entry, "bytes"), 0, (double)room, &size));
    const char *bytes = (char *)r->file->data + r->offset;
    const char *checksum = kiln_json_get_string(entry, "xxh3");
    kiln_checksum_text actual;
    KILN_TRY(kiln_section_checksum(r->file, r->offset, size, &actual));
    bool is_intact = checksum && strcmp(checksum, actual.text) == 0;
    int64_t padded = kiln_round_up(size, KILN_FILE_ALIGNMENT);
    for (int64_t i = size; i < padded; i++)
        is_intact &= bytes[i] == 0;
    if (!is_intact)
        return kiln_fail(KILN_BAD_INPUT,
                         "the engine file is damaged: section '%s' fails its checksum", label);
    r->offset += padded;
    *out_size = size;
    return NULL;
}

static kiln_status read_section(reader *r, const cJSON *entry) {
    kiln_model *model = r->model;
    const char *kind = kiln_json_get_string(entry, "kind"), *name;
    KILN_TRY(read_name(r, entry, &name));
    if (!kind)
        return damaged("its manifest holds a section of no kind");
    size_t offset = r->offset, size = 0;
    KILN_TRY(check_section(r, entry, name ? name : kind, &size));

    int64_t number = 0;
    if (strcmp(kind, "kernels") == 0) {
        if (!r->is_own_code)
            return NULL;
        KILN_TRY(read_whole(kiln_json_get_number(entry, "batch"), 1, INT32_MAX, &number));
        KILN_TRY(KILN_APPEND(&model->arena, model->kernels, (kiln_stored_kernels){(int)number}));
        return kiln_blob_slice(r->file, offset, size,
                               &model->kernels.items[model->kernels.count - 1].bytes);
    }
    KILN_TRY(read_whole(kiln_json_get_number(entry, "role"), 0, INT32_MAX, &number));
    if (strcmp(kind, "file") != 0 || !name || number >= KILN_FILE_ROLES)
        return kiln_fail(KILN_UNSUPPORTED, "the engine file has a section that this kiln does not "
                                           "know; it is from a later release");
    KILN_TRY(KILN_APPEND(&model->arena, r->files, (kiln_source_file){number, name}));
    return kiln_blob_slice(r->file, offset, size, &r->files.items[r->files.count - 1].bytes);
}

static kiln_status read_manifest(reader *r, const cJSON *manifest) {
    const char *release = kiln_json_get_string(manifest, "kiln");
    r->is_own_code = release && strcmp(release, kiln_version()) == 0;
    KILN_TRY(read_options(r, manifest));
    const cJSON *sections = kiln_json_get_array(manifest, "sections"), *entry;
    cJSON_ArrayForEach(entry, sections) {
        KILN_TRY(read_section(r, entry));
    }
    if (r->offset != r->file->size)
        return damaged("its sections do not fill it");
    return kiln_source_create(r->files.items, r->files.count, &r->model->source);
}

/* Parsing makes 80 bytes of one character, so the values are counted first, roughly. */
static kiln_status parse_manifest(const char *text, size_t size, cJSON **out_manifest) {
    size_t values = 0;
    for (size_t i = 0; i < size; i++)
        values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    if (values > MAX_MANIFEST_VALUES)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of %d values", MAX_MANIFEST_VALUES);
    return kiln_json_parse(text, size, out_manifest);
}

kiln_status kiln_engine_file_read(kiln_blob *file, kiln_model *model) {
    kiln_file_header header = {0};
    KILN_TRY(read_header(file, &header));
    cJSON *manifest;
    KILN_TRY(kiln_annotate(
        parse_manifest((char *)file->data + sizeof header, header.manifest_bytes, &manifest),
        "the engine file's manifest"));
    reader r = {file, model, sizeof header + header.manifest_bytes};
    kiln_status status = read_manifest(&r, manifest);
    for (int i = 0; i < r.files.count; i++)
        kiln_blob_release(r.files.items[i].bytes);
    cJSON_Delete(manifest);
    return status;
}
