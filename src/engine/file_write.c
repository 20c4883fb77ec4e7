/* Writing engine files. */
#include "base/file.h"
#include "base/json.h"
#include "engine/engine.h"
#include "engine/file_format.h"

#include <string.h>

typedef struct writer {
    kiln_arena arena;
    kiln_json json;
    cJSON *section_list;
    KILN_LIST(const kiln_blob *) sections;
} writer;

/* A name has to find its tensor or file again, so its bytes stay as they are, UTF-8 or not. */
static void add_name(writer *w, cJSON *object, const char *name) {
    if (name && !cJSON_AddStringToObject(object, "name", name))
        w->json.failed = true;
}

static void add_options(writer *w, const kiln_engine *engine) {
    const kiln_build_options *options = &engine->options;
    kiln_json *json = &w->json;
    kiln_precision precision =
        engine->recovery->has_reported ? KILN_PRECISION_FP32 : options->precision;
    kiln_json_string(json, json->root, "precision", kiln_precision_name(precision));
    cJSON *batches = kiln_json_array(json, json->root, "batches");
    for (int i = 0; i < options->batch_count; i++)
        kiln_json_number(json, batches, NULL, options->batches[i]);
    cJSON *shapes = kiln_json_array(json, json->root, "shapes");
    for (int i = 0; i < options->shape_count; i++) {
        cJSON *shape = kiln_json_object(json, shapes, NULL);
        add_name(w, shape, options->shapes[i].name);
        kiln_json_shape(json, shape, "shape", &options->shapes[i].shape);
    }
    cJSON *outputs = kiln_json_array(json, json->root, "outputs");
    for (int i = 0; i < options->output_count; i++)
        add_name(w, kiln_json_object(json, outputs, NULL), options->outputs[i]);
}

static kiln_status add_section(writer *w, const char *kind, const kiln_blob *bytes,
                               cJSON **out_entry) {
    kiln_checksum_text checksum;
    KILN_TRY(kiln_section_checksum(bytes, 0, bytes->size, &checksum));
    *out_entry = kiln_json_object(&w->json, w->section_list, NULL);
    kiln_json_string(&w->json, *out_entry, "kind", kind);
    kiln_json_number(&w->json, *out_entry, "bytes", (double)bytes->size);
    kiln_json_string(&w->json, *out_entry, "xxh3", checksum.text);
    return KILN_APPEND(&w->arena, w->sections, bytes);
}

static kiln_status add_sections(writer *w, const kiln_engine *engine, const kiln_source *source) {
    cJSON *entry;
    w->section_list = kiln_json_array(&w->json, w->json.root, "sections");
    for (int i = 0; i < kiln_source_file_count(source); i++) {
        kiln_source_file file = kiln_source_file_at(source, i);
        KILN_TRY(add_section(w, "file", file.bytes, &entry));
        kiln_json_number(&w->json, entry, "role", file.role);
        /* The author's folders are nobody else's business. */
        add_name(w, entry, file.role == KILN_FILE_SIDE ? file.name : basename(file.name));
    }
    for (int i = 0; i < engine->variant_count; i++) {
        const kiln_blob *kernels = kiln_variant_program(&engine->variants[i])->kernels;
        if (!kernels)
            continue;
        KILN_TRY(add_section(w, "kernels", kernels, &entry));
        kiln_json_number(&w->json, entry, "batch", engine->variants[i].batch);
    }
    return NULL;
}

static size_t padding_after(size_t size) {
    return kiln_round_up(size, KILN_FILE_ALIGNMENT) - size;
}

static void write_section(const kiln_blob *section, FILE *stream) {
    static const char zeros[KILN_FILE_ALIGNMENT];
    for (size_t offset = 0; offset < section->size; offset += KILN_FILE_PIECE) {
        size_t piece = kiln_min(section->size - offset, KILN_FILE_PIECE);
        fwrite((const char *)section->data + offset, 1, piece, stream);
        kiln_blob_evict(section, offset, piece);
    }
    fwrite(zeros, 1, padding_after(section->size), stream);
}

static kiln_status write_file(const writer *w, kiln_text *manifest, const char *path) {
    int spaces = (int)padding_after(sizeof(kiln_file_header) + manifest->length);
    kiln_text_printf(manifest, "%*s", spaces, "");
    if (manifest->failed)
        return kiln_no_memory();
    kiln_file_header header = {
        .version = KILN_FILE_VERSION,
        .manifest_bytes = manifest->length,
        .file_bytes = sizeof header + manifest->length,
    };
    memcpy(header.magic, KILN_FILE_MAGIC, sizeof header.magic);
    for (int i = 0; i < w->sections.count; i++)
        header.file_bytes += kiln_round_up(w->sections.items[i]->size, KILN_FILE_ALIGNMENT);
    header.checksum = kiln_header_checksum(&header, manifest->data);

    kiln_output_file file;
    KILN_TRY(kiln_output_file_open(path, &file));
    fwrite(&header, sizeof header, 1, file.stream);
    fwrite(manifest->data, 1, manifest->length, file.stream);
    for (int i = 0; i < w->sections.count; i++)
        write_section(w->sections.items[i], file.stream);
    return kiln_output_file_commit(&file);
}

/* An engine file may replace the one that the model came from, whose parts its files are. */
static kiln_status protect_files(const kiln_source *source, const char *path) {
    for (int i = 0; i < kiln_source_file_count(source); i++) {
        const kiln_blob *bytes = kiln_source_file_at(source, i).bytes;
        if (!bytes->parent && kiln_blob_maps(bytes, path))
            return kiln_fail(KILN_BAD_ARGUMENT, "%s is part of the model, and would be overwritten",
                             path);
    }
    return NULL;
}

kiln_status kiln_engine_save(const kiln_engine *engine, const kiln_model *model, const char *path) {
    KILN_NEED(engine);
    KILN_NEED(model);
    KILN_NEED(path);
    KILN_TRY(kiln_model_check_files(model));
    KILN_TRY(protect_files(model->source, path));
    if (strcmp(engine->name, model->name) != 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "the engine was built from %s, not from %s",
                         engine->name, model->name);
    writer w = {0};
    cJSON *root = kiln_json_object(&w.json, NULL, NULL);
    kiln_json_string(&w.json, root, "kiln", kiln_version());
    kiln_json_string(&w.json, root, "device", engine->device->description);
    pthread_mutex_lock(&engine->recovery->lock);
    add_options(&w, engine);
    kiln_status status = add_sections(&w, engine, model->source);
    pthread_mutex_unlock(&engine->recovery->lock);

    kiln_text manifest = {0};
    kiln_json_finish(&w.json, &manifest);
    if (!status)
        status = write_file(&w, &manifest, path);
    kiln_text_free(&manifest);
    kiln_arena_free(&w.arena);
    return status;
}
