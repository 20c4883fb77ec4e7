/* The files of a source. Their import is in import.c. */
#include "import/source.h"

#include "base/embedded.h"
#include "base/text.h"
#include "import/identify.h"
#include "import/paths.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const kiln_embedded_file kiln_built_in_models[];

/* Grows as imports read side files. */
typedef struct file_list {
    pthread_mutex_t lock;
    kiln_arena arena;
    KILN_LIST(kiln_source_file) files;
    kiln_map side_files; /* their bytes, by name */
} file_list;

struct kiln_source {
    kiln_format format;
    kiln_source_file model, weights;
    kiln_nvinfer *nvinfer;
    /* Both resolved, and NULL if the model is not on disk. They differ if its file is a link. */
    const char *folder, *real_path;
    file_list *list;
};

static kiln_status list_file(file_list *list, kiln_source_file file) {
    file.name = kiln_arena_strdup(&list->arena, file.name);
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
    else if (file.role == KILN_FILE_SIDE)
        status = kiln_map_put(&list->arena, &list->side_files, file.name, file.bytes);
    return status;
}

static kiln_status read_nvinfer(kiln_source *source, kiln_source_file file) {
    source->nvinfer = KILN_NEW(&source->list->arena, kiln_nvinfer, 1);
    if (!source->nvinfer)
        return kiln_no_memory();
    return kiln_annotate(kiln_nvinfer_parse(&source->list->arena, file.bytes, source->nvinfer),
                         "%s", file.name);
}

/* Lists the files in the order of their roles. */
static kiln_status adopt_files(kiln_source *source, const kiln_source_file *files, int count) {
    for (kiln_file_role role = KILN_FILE_MODEL; role < KILN_FILE_ROLES; role++)
        for (int i = 0; i < count; i++) {
            if (files[i].role != role)
                continue;
            if (role != KILN_FILE_SIDE && kiln_source_find(source, role).bytes)
                return kiln_fail(KILN_BAD_INPUT, "%s: the model has such a file already",
                                 files[i].name);
            KILN_TRY(list_file(source->list, files[i]));
        }
    source->model = kiln_source_find(source, KILN_FILE_MODEL);
    source->weights = kiln_source_find(source, KILN_FILE_WEIGHTS);
    if (!source->model.bytes)
        return kiln_fail(KILN_BAD_INPUT, "there is no model among the files");
    kiln_source_file nvinfer = kiln_source_find(source, KILN_FILE_NVINFER);
    if (nvinfer.bytes)
        KILN_TRY(read_nvinfer(source, nvinfer));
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
    if (kiln_path_exists(name) && !kiln_is_folder(name))
        return NULL;
    for (const kiln_embedded_file *file = kiln_built_in_models; file->name; file++) {
        size_t length = strcspn(file->name, ".");
        if (strlen(name) == length && strncmp(name, file->name, length) == 0)
            return file;
    }
    return NULL;
}

/* A bare word that names nothing was probably meant as a built-in model. */
static kiln_status map_model(const char *name, kiln_blob **out_bytes) {
    if (strpbrk(name, "./") || kiln_path_exists(name))
        return kiln_blob_map_file(name, out_bytes);
    kiln_text names = {0};
    for (const kiln_embedded_file *file = kiln_built_in_models; file->name; file++)
        kiln_text_printf(&names, "%s%.*s", names.length ? ", " : "", (int)strcspn(file->name, "."),
                         file->name);
    kiln_status status =
        names.failed
            ? kiln_no_memory()
            : kiln_fail(KILN_BAD_INPUT, "%s: there is no such file, and the built-in models are %s",
                        name, names.data);
    kiln_text_free(&names);
    return status;
}

static kiln_status record_folder(kiln_source *source, const char *model) {
    kiln_arena *arena = &source->list->arena;
    const char *folder = kiln_path_beside(arena, model, ".");
    char *resolved = KILN_NEW(arena, char, 2 * PATH_MAX);
    if (!folder || !resolved)
        return kiln_no_memory();
    source->folder = realpath(folder, resolved);
    source->real_path = realpath(model, resolved + PATH_MAX);
    return NULL;
}

/* Relative paths start from the configuration's folder. */
static kiln_status name_file(kiln_arena *arena, const char *config, const char *path,
                             kiln_source_file *file) {
    if (!path || file->name)
        return NULL;
    file->name = kiln_path_beside(arena, config, path);
    return file->name ? NULL : kiln_no_memory();
}

/* The model turned out to be a configuration: names the files that it stands for. */
static kiln_status follow_nvinfer(kiln_arena *arena, kiln_source_file files[KILN_FILE_ROLES]) {
    kiln_source_file *own = &files[KILN_FILE_NVINFER];
    *own = files[KILN_FILE_MODEL];
    files[KILN_FILE_MODEL] = (kiln_source_file){0};
    kiln_nvinfer config;
    KILN_TRY(kiln_nvinfer_parse(arena, own->bytes, &config));
    const char *definition = config.caffe_path ? config.caffe_path : config.darknet_path;
    KILN_TRY(name_file(arena, own->name, config.onnx_path ? config.onnx_path : definition,
                       &files[KILN_FILE_MODEL]));
    KILN_TRY(name_file(arena, own->name, config.onnx_path ? NULL : config.weights_path,
                       &files[KILN_FILE_WEIGHTS]));
    KILN_TRY(name_file(arena, own->name, config.labels_path, &files[KILN_FILE_LABELS]));
    return name_file(arena, own->name, config.mean_path, &files[KILN_FILE_MEAN]);
}

/* `files` go by role, and start with the names that the caller gave. */
static kiln_status open_files(kiln_arena *arena, kiln_source_file files[KILN_FILE_ROLES],
                              kiln_source **out_source) {
    const char *given = files[KILN_FILE_MODEL].name;
    const kiln_embedded_file *built_in = find_built_in(given);
    kiln_blob **bytes = &files[KILN_FILE_MODEL].bytes;
    KILN_TRY(built_in ? kiln_blob_borrow(built_in->data, built_in->size, bytes)
                      : map_model(given, bytes));
    bool is_nvinfer = kiln_is_nvinfer(*bytes);
    if (is_nvinfer)
        KILN_TRY(kiln_annotate(follow_nvinfer(arena, files), "%s", given));
    kiln_source_file present[KILN_FILE_ROLES];
    int count = 0;
    for (kiln_file_role role = KILN_FILE_MODEL; role < KILN_FILE_ROLES; role++) {
        kiln_source_file *file = &files[role];
        kiln_status status =
            file->name && !file->bytes ? kiln_blob_map_file(file->name, &file->bytes) : NULL;
        KILN_TRY(is_nvinfer ? kiln_annotate(status, "%s", given) : status);
        if (file->name)
            present[count++] = (kiln_source_file){role, file->name, file->bytes};
    }
    KILN_TRY(kiln_source_create(present, count, out_source));
    return built_in ? NULL : record_folder(*out_source, files[KILN_FILE_MODEL].name);
}

kiln_status kiln_source_open(const char *model, const char *weights, kiln_source **out_source) {
    *out_source = NULL;
    kiln_source_file files[KILN_FILE_ROLES] = {
        [KILN_FILE_MODEL].name = model, [KILN_FILE_WEIGHTS].name = weights};
    kiln_arena arena = {0};
    kiln_status status = open_files(&arena, files, out_source);
    for (int role = 0; role < KILN_FILE_ROLES; role++)
        kiln_blob_release(files[role].bytes);
    kiln_arena_free(&arena);
    if (status) {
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

kiln_format kiln_source_format(const kiln_source *source) {
    return source->format;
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

kiln_source_file kiln_source_find(const kiln_source *source, kiln_file_role role) {
    for (int i = 0; i < kiln_source_file_count(source); i++)
        if (kiln_source_file_at(source, i).role == role)
            return kiln_source_file_at(source, i);
    return (kiln_source_file){role};
}

const kiln_nvinfer *kiln_source_nvinfer(const kiln_source *source) {
    return source->nvinfer;
}

kiln_status kiln_source_attach(kiln_source *source, kiln_source_file file) {
    KILN_TRY(list_file(source->list, file));
    kiln_source_file *files = source->list->files.items;
    for (int i = 0; i < source->list->files.count - 1; i++)
        if (files[i].role == file.role) {
            kiln_blob_release(files[i].bytes);
            files[i] = files[--source->list->files.count];
        }
    return NULL;
}

kiln_status kiln_source_attach_path(kiln_source *source, kiln_file_role role, const char *path) {
    kiln_source_file file = {role, path};
    KILN_TRY(kiln_blob_map_file(path, &file.bytes));
    kiln_status status = kiln_source_attach(source, file);
    kiln_blob_release(file.bytes);
    return status;
}

/* In Hugging Face's cache, each of a model's files is a link into one other folder. */
static bool may_read(const kiln_source *source, const char *resolved) {
    size_t length = strcmp(source->folder, "/") == 0 ? 0 : strlen(source->folder);
    if (strncmp(resolved, source->folder, length) == 0 && resolved[length] == '/')
        return true;
    const char *model = source->real_path;
    length = kiln_base_name(resolved) - resolved;
    return model && (size_t)(kiln_base_name(model) - model) == length &&
           strncmp(resolved, model, length) == 0;
}

/* Follows links and dots first, so that neither leads out of the folder. */
static kiln_status map_inside(const kiln_source *source, const char *name, kiln_blob **out_bytes) {
    char path[PATH_MAX], resolved[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", source->folder, name) < (int)sizeof path;
    if (name[0] != '/' && (!fits || !realpath(path, resolved)))
        return kiln_fail(KILN_BAD_INPUT, "%s is missing from the model's folder", name);
    if (name[0] == '/' || !may_read(source, resolved))
        return kiln_fail(KILN_BAD_INPUT, "%s lies outside the model's folder", name);
    return kiln_blob_map_file(resolved, out_bytes);
}

static kiln_status find_side_file(const kiln_source *source, const char *name,
                                  kiln_blob **out_bytes) {
    file_list *list = source->list;
    *out_bytes = kiln_map_get(&list->side_files, name);
    if (*out_bytes)
        return NULL;
    if (!source->folder)
        return kiln_fail(KILN_BAD_INPUT, "%s was not given with the model", name);
    kiln_source_file file = {KILN_FILE_SIDE, name};
    KILN_TRY(map_inside(source, name, &file.bytes));
    kiln_status status = list_file(list, file);
    kiln_blob_release(file.bytes);
    *out_bytes = kiln_map_get(&list->side_files, name);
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
