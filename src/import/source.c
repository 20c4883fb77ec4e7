#include "import/source.h"

#include "base/embedded.h"
#include "base/text.h"
#include "import/format.h"
#include "import/identify.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

extern const kiln_embedded_file kiln_built_in_models[];

/* Without a weights file nothing else bounds what a few lines of text can ask for. */
#define MAX_SEEDED_VALUES ((int64_t)1 << 31)

/* Grows as imports read side files. */
typedef struct file_list {
    pthread_mutex_t lock;
    kiln_arena arena;
    KILN_LIST(kiln_source_file) files;
} file_list;

struct kiln_source {
    kiln_format format;
    kiln_source_file model, weights;
    const char *folder; /* the model's, resolved; NULL if it is not on disk */
    file_list *list;
};

/* ---- Files ---- */

static kiln_status list_file(file_list *list, kiln_source_file file) {
    file.name = kiln_arena_strndup(&list->arena, file.name, strlen(file.name));
    if (!file.name)
        return kiln_no_memory();
    kiln_blob *given = file.bytes;
    if (given->size && (uintptr_t)given->data % sizeof(double) != 0) {
        KILN_TRY(kiln_blob_create(given->size, &file.bytes));
        memcpy(file.bytes->data, given->data, given->size);
    } else {
        kiln_blob_retain(given);
    }
    kiln_status status = KILN_APPEND(&list->arena, list->files, file);
    if (status)
        kiln_blob_release(file.bytes);
    return status;
}

/* Lists the files in the order of their roles. */
static kiln_status adopt_files(kiln_source *source, const kiln_source_file *files, int count) {
    int role_counts[KILN_FILE_SIDE + 1] = {0};
    for (kiln_file_role role = KILN_FILE_MODEL; role <= KILN_FILE_SIDE; role++)
        for (int i = 0; i < count; i++)
            if (files[i].role == role) {
                KILN_TRY(list_file(source->list, files[i]));
                role_counts[role]++;
            }
    if (role_counts[KILN_FILE_MODEL] != 1 || role_counts[KILN_FILE_WEIGHTS] > 1)
        return kiln_fail(KILN_BAD_ARGUMENT, "a source has one model and at most one weights file");
    source->model = source->list->files.items[0];
    if (role_counts[KILN_FILE_WEIGHTS])
        source->weights = source->list->files.items[1];
    return kiln_identify_format(&source->model, &source->weights, &source->format);
}

kiln_status kiln_source_create(const kiln_source_file *files, int count, kiln_source **out_source) {
    *out_source = NULL;
    kiln_source *source = calloc(1, sizeof *source);
    file_list *list = source ? calloc(1, sizeof *list) : NULL;
    if (!list) {
        free(source);
        return kiln_no_memory();
    }
    pthread_mutex_init(&list->lock, NULL);
    source->list = list;
    kiln_status status = adopt_files(source, files, count);
    if (status)
        kiln_source_close(source);
    else
        *out_source = source;
    return status;
}

/* A built-in model's name is its file's without the extension. A real file of that name wins. */
static const kiln_embedded_file *find_built_in(const char *name) {
    struct stat info;
    if (stat(name, &info) == 0 && !S_ISDIR(info.st_mode))
        return NULL;
    for (const kiln_embedded_file *file = kiln_built_in_models; file->name; file++) {
        size_t length = strcspn(file->name, ".");
        if (strlen(name) == length && strncmp(name, file->name, length) == 0)
            return file;
    }
    return NULL;
}

static kiln_status record_folder(kiln_source *source, const char *model) {
    const char *slash = strrchr(model, '/');
    kiln_arena *arena = &source->list->arena;
    char *folder = kiln_arena_printf(arena, "%.*s.", slash ? (int)(slash - model + 1) : 0, model);
    char *resolved = KILN_NEW(arena, char, PATH_MAX);
    if (!folder || !resolved)
        return kiln_no_memory();
    source->folder = realpath(folder, resolved);
    return NULL;
}

kiln_status kiln_source_open(const char *model, const char *weights, kiln_source **out_source) {
    *out_source = NULL;
    kiln_source_file files[] = {{KILN_FILE_MODEL, model}, {KILN_FILE_WEIGHTS, weights}};
    const kiln_embedded_file *built_in = find_built_in(model);
    kiln_status status = built_in
                             ? kiln_blob_borrow(built_in->data, built_in->size, &files[0].bytes)
                             : kiln_blob_map_file(model, &files[0].bytes);
    if (!status && weights)
        status = kiln_blob_map_file(weights, &files[1].bytes);
    if (!status)
        status = kiln_source_create(files, weights ? 2 : 1, out_source);
    kiln_blob_release(files[0].bytes);
    kiln_blob_release(files[1].bytes);
    if (*out_source && !built_in && (status = record_folder(*out_source, model))) {
        kiln_source_close(*out_source);
        *out_source = NULL;
    }
    return status;
}

void kiln_source_close(kiln_source *source) {
    if (!source)
        return;
    for (int i = 0; i < source->list->files.count; i++)
        kiln_blob_release(source->list->files.items[i].bytes);
    pthread_mutex_destroy(&source->list->lock);
    kiln_arena_free(&source->list->arena);
    free(source->list);
    free(source);
}

const char *kiln_source_name(const kiln_source *source) {
    return source->model.name;
}

bool kiln_source_has_weights(const kiln_source *source) {
    return source->weights.bytes || source->format == KILN_FORMAT_ONNX;
}

int kiln_source_file_count(const kiln_source *source) {
    pthread_mutex_lock(&source->list->lock);
    int count = source->list->files.count;
    pthread_mutex_unlock(&source->list->lock);
    return count;
}

kiln_source_file kiln_source_file_at(const kiln_source *source, int index) {
    pthread_mutex_lock(&source->list->lock);
    kiln_source_file file = source->list->files.items[index];
    pthread_mutex_unlock(&source->list->lock);
    return file;
}

/* Follows links and dots first, so that neither leads out of the folder. */
static kiln_status map_inside(const char *folder, const char *name, kiln_blob **out_bytes) {
    char path[PATH_MAX], resolved[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    if (name[0] != '/' && (!fits || !realpath(path, resolved)))
        return kiln_fail(KILN_BAD_INPUT, "%s is missing from the model's folder", name);
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    if (name[0] == '/' || strncmp(resolved, folder, length) != 0 || resolved[length] != '/')
        return kiln_fail(KILN_BAD_INPUT, "%s lies outside the model's folder", name);
    return kiln_blob_map_file(resolved, out_bytes);
}

static kiln_status find_side_file(const kiln_source *source, const char *name,
                                  kiln_blob **out_bytes) {
    file_list *list = source->list;
    for (int i = 0; i < list->files.count; i++) {
        const kiln_source_file *file = &list->files.items[i];
        if (file->role == KILN_FILE_SIDE && strcmp(file->name, name) == 0) {
            *out_bytes = file->bytes;
            return NULL;
        }
    }
    if (!source->folder)
        return kiln_fail(KILN_BAD_INPUT, "%s was not given with the model", name);
    kiln_source_file file = {KILN_FILE_SIDE, name};
    KILN_TRY(map_inside(source->folder, name, &file.bytes));
    kiln_status status = list_file(list, file);
    kiln_blob_release(file.bytes);
    if (!status)
        *out_bytes = list->files.items[list->files.count - 1].bytes;
    return status;
}

kiln_status kiln_source_side_file(const kiln_source *source, const char *name,
                                  kiln_blob **out_bytes) {
    *out_bytes = NULL;
    pthread_mutex_lock(&source->list->lock);
    kiln_status status = find_side_file(source, name, out_bytes);
    pthread_mutex_unlock(&source->list->lock);
    return status;
}

/* ---- Import ---- */

const kiln_shape *kiln_chosen_shape(const kiln_import_options *options, const char *input_name) {
    for (int i = options->shape_count - 1; i >= 0; i--)
        if (!options->shapes[i].name || strcmp(options->shapes[i].name, input_name) == 0)
            return &options->shapes[i].shape;
    return NULL;
}

int64_t kiln_chosen_batch(const kiln_import_options *options) {
    if (options->batch)
        return options->batch;
    bool has_shape = options->shape_count && options->shapes[0].shape.rank;
    return has_shape ? options->shapes[0].shape.dims[0] : 1;
}

static kiln_status check_options(const kiln_import_options *options) {
    if (options->batch < 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "a batch of %d is impossible", options->batch);
    for (int i = 0; i < options->shape_count; i++) {
        const kiln_shape *shape = &options->shapes[i].shape;
        KILN_TRY(kiln_shape_check(shape));
        if (i == 0 && options->batch && shape->rank && shape->dims[0] != options->batch)
            return kiln_fail(KILN_BAD_ARGUMENT, "a batch of %d conflicts with the input shape %s",
                             options->batch, kiln_shape_name(shape).text);
    }
    return NULL;
}

static kiln_status check_shape_name(const kiln_graph *graph, const char *name) {
    if (!name && graph->inputs.count == 1)
        return NULL;
    for (int i = 0; name && i < graph->inputs.count; i++)
        if (strcmp(graph->inputs.items[i].name, name) == 0)
            return NULL;
    kiln_text names = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        kiln_text_printf(&names, "%s'%s'", i ? ", " : "", graph->inputs.items[i].name);
    const char *inputs = names.data ? names.data : "none";
    kiln_status status =
        name ? kiln_fail(KILN_BAD_ARGUMENT, "no input is named '%s'; the inputs are %s", name,
                         inputs)
             : kiln_fail(KILN_BAD_ARGUMENT, "a shape or array must name its input: %s", inputs);
    kiln_text_free(&names);
    return status;
}

static kiln_status seed_weights(kiln_graph *graph, bool structure_only) {
    int64_t stored = 0, missing = 0;
    for (int i = 0; i < graph->layers.count; i++)
        stored += graph->layers.items[i].parameters;
    for (int i = 0; i < graph->tensors.count; i++) {
        const kiln_tensor *tensor = graph->tensors.items[i];
        if (tensor->is_constant && !tensor->values)
            missing += kiln_shape_elements(&tensor->shape);
    }
    graph->has_seeded_weights = stored || missing;
    if (structure_only || !missing)
        return NULL;
    if (kiln_max(stored, missing / 2) > MAX_SEEDED_VALUES) /* a reshaped constant counts twice */
        return kiln_fail(KILN_UNSUPPORTED, "its weights are past the limit of %lld seeded values",
                         (long long)MAX_SEEDED_VALUES);
    return kiln_graph_seed_weights(graph, 0);
}

static kiln_status finish_graph(const kiln_source *source, const kiln_import_options *options,
                                kiln_graph *graph) {
    for (int i = 0; i < options->shape_count; i++)
        KILN_TRY(check_shape_name(graph, options->shapes[i].name));
    KILN_TRY(kiln_graph_link(graph));
    return kiln_source_has_weights(source) ? NULL : seed_weights(graph, options->structure_only);
}

static kiln_status run_importer(const kiln_import_job *job) {
    if (job->source->format == KILN_FORMAT_DARKNET)
        return kiln_import_darknet(job);
    if (job->source->format == KILN_FORMAT_CAFFE)
        return kiln_import_caffe(job);
    return kiln_fail(KILN_UNSUPPORTED, "%s: this format is not supported", job->model.name);
}

kiln_status kiln_source_import(const kiln_source *source, const kiln_import_options *options,
                               kiln_graph **out_graph) {
    *out_graph = NULL;
    KILN_TRY(kiln_annotate(check_options(options), "%s", source->model.name));
    kiln_builder builder = {0};
    KILN_TRY(kiln_graph_create(&builder.graph));
    kiln_arena scratch = {0};
    kiln_import_job job = {source, source->model, source->weights, options, &builder, &scratch};
    kiln_status status = run_importer(&job);
    kiln_arena_free(&scratch);
    if (!status && kiln_builder_check(&builder, NULL))
        kiln_builder_check(&builder, finish_graph(source, options, builder.graph));
    kiln_status late = kiln_annotate(kiln_builder_take_status(&builder), "%s", source->model.name);
    if (!status && !late) {
        *out_graph = builder.graph;
        return NULL;
    }
    kiln_graph_destroy(builder.graph);
    if (!status)
        return late;
    kiln_status_free(late);
    return status;
}
