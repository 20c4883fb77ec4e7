#include "fuzz/targets.h"

#include "base/json.h"
#include "base/npy.h"
#include "engine/file_format.h"
#include "fuzz/exercise.h"
#include "measure/compare.h"
#include "measure/optest/case.h"
#include "vision/dataset.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_FILES = 8
};

typedef struct files {
    kiln_memory_file items[MAX_FILES];
    int count;
} files;

static files split(const char *bytes, size_t size, int most) {
    static const char separator[] = KILN_FUZZ_SEPARATOR;
    files parts = {0};
    for (const char *end = bytes + size; bytes; parts.count++) {
        const char *stop = parts.count + 1 < most
                               ? memmem(bytes, end - bytes, separator, sizeof separator - 1)
                               : NULL;
        parts.items[parts.count] = (kiln_memory_file){NULL, bytes, (stop ? stop : end) - bytes};
        bytes = stop ? stop + sizeof separator - 1 : NULL;
    }
    return parts;
}

/* A copy of its own, so that AddressSanitizer sees a read past the end. */
static kiln_status copy_to_blob(const kiln_memory_file *file, kiln_blob **out_blob) {
    KILN_TRY(kiln_blob_create(file->size, out_blob));
    memcpy((*out_blob)->data, file->data, file->size);
    return NULL;
}

/* ---- Models ---- */

/* `roles` says what each part is, and ends with a NULL name. Empty parts are left out. */
static kiln_status try_source(const files *parts, const kiln_source_file *roles) {
    kiln_source_file present[MAX_FILES] = {0};
    int count = 0;
    kiln_status status = NULL;
    for (int i = 0; i < parts->count && roles[i].name && !status; i++)
        if (parts->items[i].size) {
            present[count] = roles[i];
            status = copy_to_blob(&parts->items[i], &present[count++].bytes);
        }
    kiln_model model = {.name = roles[0].name};
    if (!status)
        status = kiln_source_create(present, count, &model.source);
    if (!status)
        status = kiln_exercise_model(&model);
    kiln_source_close(model.source);
    for (int i = 0; i < count; i++)
        kiln_blob_release(present[i].bytes);
    return status;
}

static kiln_status try_pair(const void *bytes, size_t size, const char *name, kiln_file_role role,
                            const char *second_name) {
    files parts = split(bytes, size, 2);
    return try_source(&parts,
                      (kiln_source_file[]){{KILN_FILE_MODEL, name}, {role, second_name}, {0}});
}

static kiln_status try_cfg(const void *bytes, size_t size) {
    return try_pair(bytes, size, "net.cfg", KILN_FILE_SIDE, "tree");
}

static kiln_status try_weights(const void *bytes, size_t size) {
    return try_pair(bytes, size, "net.cfg", KILN_FILE_WEIGHTS, "net.weights");
}

static kiln_status try_prototxt(const void *bytes, size_t size) {
    return try_pair(bytes, size, "net.prototxt", KILN_FILE_MEAN, "mean.binaryproto");
}

static kiln_status try_caffemodel(const void *bytes, size_t size) {
    return try_pair(bytes, size, "net.prototxt", KILN_FILE_WEIGHTS, "net.caffemodel");
}

static kiln_status try_onnx(const void *bytes, size_t size) {
    return try_pair(bytes, size, "net.onnx", KILN_FILE_SIDE, "data");
}

static kiln_status try_nvinfer(const void *bytes, size_t size) {
    files parts = split(bytes, size, 4);
    kiln_blob *config;
    KILN_TRY(copy_to_blob(&parts.items[0], &config));
    bool is_nvinfer = kiln_is_nvinfer(config);
    kiln_blob_release(config);
    if (!is_nvinfer)
        return kiln_fail(KILN_BAD_INPUT, "has no [property] section");
    return try_source(&parts, (kiln_source_file[]){{KILN_FILE_NVINFER, "config.txt"},
                                                   {KILN_FILE_MODEL, "net"},
                                                   {KILN_FILE_LABELS, "labels.txt"},
                                                   {KILN_FILE_MEAN, "mean.ppm"},
                                                   {0}});
}

/* ---- Engine files ---- */

static void pad(kiln_text *text, size_t offset, char filler) {
    while (!text->failed && (offset + text->length) % KILN_FILE_ALIGNMENT)
        kiln_text_append(text, &filler, 1);
}

static kiln_status describe_section(const kiln_memory_file *part, kiln_json *json, cJSON *entry) {
    kiln_blob *bytes;
    KILN_TRY(kiln_blob_borrow(part->data, part->size, &bytes));
    kiln_checksum_text checksum = {0};
    kiln_status status = kiln_section_checksum(bytes, 0, part->size, &checksum);
    kiln_blob_release(bytes);
    kiln_json_number(json, entry, "bytes", (double)part->size);
    kiln_json_string(json, entry, "xxh3", checksum.text);
    return status;
}

/* The first part is the manifest. Its sections gain the sizes and checksums that they lack. */
static kiln_status complete_manifest(const files *parts, kiln_text *out) {
    kiln_json json = {0};
    KILN_TRY(kiln_json_parse(parts->items[0].data, parts->items[0].size, &json.root));
    const cJSON *sections = kiln_json_get_array(json.root, "sections");
    kiln_status status = NULL;
    for (int i = 1; i < parts->count && !status; i++) {
        cJSON *entry = cJSON_GetArrayItem(sections, i - 1);
        if (cJSON_IsObject(entry))
            status = describe_section(&parts->items[i], &json, entry);
    }
    kiln_json_finish(&json, out);
    pad(out, sizeof(kiln_file_header), ' ');
    return status || !out->failed ? status : kiln_no_memory();
}

static void seal(const files *parts, const kiln_text *manifest, kiln_text *out) {
    kiln_file_header header = {.version = KILN_FILE_VERSION, .manifest_bytes = manifest->length};
    kiln_text_append(out, &header, sizeof header);
    kiln_text_append(out, manifest->data, manifest->length);
    for (int i = 1; i < parts->count; i++) {
        kiln_text_append(out, parts->items[i].data, parts->items[i].size);
        pad(out, 0, 0);
    }
    memcpy(header.magic, KILN_FILE_MAGIC, sizeof header.magic);
    header.file_bytes = out->length;
    header.checksum = kiln_header_checksum(&header, manifest->data);
    if (!out->failed)
        memcpy(out->data, &header, sizeof header);
}

static kiln_status try_engine_bytes(const void *bytes, size_t size) {
    kiln_model *model;
    KILN_TRY(kiln_model_open_memory(&(kiln_memory_file){"net.kiln", bytes, size}, NULL, &model));
    kiln_status status = kiln_exercise_model(model);
    kiln_model_close(model);
    return status;
}

/* No mutation gets past a checksum. So unless the input starts as an engine file does, it is a
 * manifest and its sections, which are sealed here. */
static kiln_status try_engine(const void *bytes, size_t size) {
    if (size && *(const char *)bytes == KILN_FILE_MAGIC[0])
        return try_engine_bytes(bytes, size);
    files parts = split(bytes, size, MAX_FILES);
    kiln_text manifest = {0}, file = {0};
    kiln_status status = complete_manifest(&parts, &manifest);
    if (!status) {
        seal(&parts, &manifest, &file);
        status = file.failed ? kiln_no_memory() : try_engine_bytes(file.data, file.length);
    }
    kiln_text_free(&manifest);
    kiln_text_free(&file);
    return status;
}

/* ---- Arrays ---- */

static kiln_status try_npy(const void *bytes, size_t size) {
    static const kiln_dtype types[] = {KILN_FLOAT32, KILN_INT32, KILN_INT64, KILN_UINT8, KILN_BOOL};
    kiln_blob *file;
    KILN_TRY(copy_to_blob(&(kiln_memory_file){NULL, bytes, size}, &file));
    kiln_npy array;
    kiln_status status = kiln_npy_parse(file, &array);
    for (size_t i = 0; !status && i < KILN_COUNT_OF(types); i++) {
        kiln_blob *values = NULL;
        kiln_status_free(kiln_npy_values(&array, types[i], &values));
        kiln_blob_release(values);
    }
    kiln_blob_release(file);
    return status;
}

/* ---- JSON ---- */

static kiln_status try_profile(const cJSON *root, kiln_arena *arena) {
    kiln_saved_profile profiles[2];
    KILN_TRY(kiln_read_saved_profile(root, arena, &profiles[0]));
    profiles[1] = profiles[0];
    profiles[1].rows.count = (profiles[1].rows.count + 1) / 2;
    kiln_layer_groups groups = {0};
    return kiln_line_up(profiles, arena, &groups);
}

/* Building a case allocates them, and a valid one may have gigabytes. */
static bool has_few_weights(const kiln_op_case *c) {
    double count = (double)c->filters * c->window.size[0] * c->window.size[1];
    for (int axis = 1; axis < c->input.rank; axis++)
        count *= (double)c->input.dims[axis];
    return count < 1e7;
}

static kiln_status try_operator_case(const char *path, kiln_arena *arena) {
    kiln_op_cases cases = {0};
    int skipped = 0;
    KILN_TRY(kiln_add_dataset_cases(arena, path, KILN_CASE_SOFTMAX, &cases, &skipped));
    if (!cases.count || !has_few_weights(&cases.items[0]))
        return NULL;
    kiln_case_graph built = {0};
    KILN_TRY(kiln_case_build(&cases.items[0], &built));
    kiln_graph_destroy(built.graph);
    return NULL;
}

static kiln_status try_coco(const char *path) {
    static const char *const labels[] = {"cat", "dog, hound", "2"};
    kiln_pipeline pipeline = {.task = KILN_TASK_DETECT,
                              .info = {.class_count = KILN_COUNT_OF(labels), .labels = labels},
                              .has_labels = true};
    kiln_dataset dataset = {.pipeline = &pipeline};
    kiln_status status = kiln_dataset_read_coco(&dataset, "tests/data", path);
    kiln_arena_free(&dataset.arena);
    return status;
}

static kiln_status try_recipe(const void *bytes, size_t size) {
    static const char network[] = "[net]\nwidth=2\nheight=1\nchannels=3\n[softmax]\n";
    files parts = {{{NULL, network, sizeof network - 1}, {NULL, bytes, size}}, 2};
    return try_source(&parts, (kiln_source_file[]){
                                  {KILN_FILE_MODEL, "net.cfg"}, {KILN_FILE_RECIPE, "recipe"}, {0}});
}

static kiln_status try_json_paths(const void *bytes, size_t size, kiln_arena *arena) {
    int descriptor = memfd_create("input", 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    bool is_written = write(descriptor, bytes, size) == (ssize_t)size;
    if (is_written) {
        kiln_status_free(try_operator_case(path, arena));
        kiln_status_free(try_coco(path));
    }
    close(descriptor);
    return is_written ? NULL : kiln_fail(KILN_IO_ERROR, "cannot hold the input as a file");
}

/* One document goes to every reader of JSON. */
static kiln_status try_json(const void *bytes, size_t size) {
    cJSON *root;
    KILN_TRY(kiln_json_parse(bytes, size, &root));
    kiln_arena arena = {0};
    kiln_status_free(try_profile(root, &arena));
    if (kiln_json_get_string(root, "resize")) /* every recipe has it, and this reader is slow */
        kiln_status_free(try_recipe(bytes, size));
    kiln_status status = try_json_paths(bytes, size, &arena);
    kiln_arena_free(&arena);
    cJSON_Delete(root);
    return status;
}

kiln_fuzz_target *kiln_find_fuzz_target(const char *name) {
    static const struct {
        const char *name;
        kiln_fuzz_target *target;
    } targets[] = {
        {"cfg", try_cfg},           {"weights", try_weights}, {"onnx", try_onnx},
        {"prototxt", try_prototxt}, {"npy", try_npy},         {"caffemodel", try_caffemodel},
        {"engine", try_engine},     {"nvinfer", try_nvinfer}, {"json", try_json},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return targets[i].target;
    return NULL;
}
