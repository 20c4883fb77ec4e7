#include "engine/model.h"

#include "engine/file.h"
#include "import/identify.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_BATCH_SIZES 256

/* `files` are the model and its weights, or the model alone. Only those on disk may lack bytes. */
static kiln_status read_model(kiln_model *model, const kiln_source_file *files, int count,
                              bool is_on_disk) {
    const char *name = files[0].name, *suffix = strrchr(name, '.');
    model->name = kiln_arena_strdup(&model->arena, name);
    if (!model->name)
        return kiln_no_memory();
    if (files[0].bytes && kiln_is_engine_file(files[0].bytes)) {
        if (count > 1)
            return kiln_fail(KILN_BAD_ARGUMENT,
                             "%s is an engine file, which holds its own weights, so "
                             "%s cannot go with it",
                             name, files[1].name);
        return kiln_annotate(kiln_engine_file_read(files[0].bytes, model), "%s", name);
    }
    if (files[0].bytes && suffix && strcasecmp(suffix, ".kiln") == 0) {
        KILN_TRY(kiln_refuse_impostor(&files[0]));
        return kiln_fail(KILN_BAD_INPUT, "%s is not an engine file, or its first bytes are damaged",
                         name);
    }
    if (is_on_disk)
        return kiln_source_open(name, count > 1 ? files[1].name : NULL, &model->source);
    return kiln_source_create(files, count, &model->source);
}

static kiln_status open_model(const kiln_source_file *files, int count, bool is_on_disk,
                              kiln_model **out_model) {
    kiln_model *model = calloc(1, sizeof *model);
    kiln_status status = model ? read_model(model, files, count, is_on_disk) : kiln_no_memory();
    if (status)
        kiln_model_close(model);
    else
        *out_model = model;
    return status;
}

kiln_status kiln_model_open(const char *path, const char *weights_path, kiln_model **out_model) {
    KILN_NEED(out_model);
    *out_model = NULL;
    if (!path || !*path)
        return kiln_fail(KILN_BAD_ARGUMENT, "no model was named");
    if (weights_path && !*weights_path)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s: the name of its weights is empty", path);
    kiln_source_file files[] = {{KILN_FILE_MODEL, path}, {KILN_FILE_WEIGHTS, weights_path}};
    /* A path that cannot be read may be a built-in name. If not, the source says what is wrong. */
    kiln_status status = kiln_blob_map_file(path, &files[0].bytes);
    if (kiln_status_code(status) == KILN_NO_MEMORY)
        return status;
    kiln_status_free(status);
    status = open_model(files, weights_path ? 2 : 1, true, out_model);
    kiln_blob_release(files[0].bytes);
    return status;
}

static kiln_status copy_memory_file(const kiln_memory_file *file, kiln_source_file *out_file) {
    if (!file || !file->name || !file->data)
        return kiln_fail(KILN_BAD_ARGUMENT, "a file in memory needs a name and data");
    out_file->name = file->name;
    KILN_TRY(kiln_blob_create(file->size, &out_file->bytes));
    memcpy(out_file->bytes->data, file->data, file->size);
    return NULL;
}

kiln_status kiln_model_open_memory(const kiln_memory_file *file, const kiln_memory_file *weights,
                                   kiln_model **out_model) {
    KILN_NEED(out_model);
    *out_model = NULL;
    kiln_source_file files[] = {{.role = KILN_FILE_MODEL}, {.role = KILN_FILE_WEIGHTS}};
    kiln_status status = copy_memory_file(file, &files[0]);
    if (!status && weights)
        status = copy_memory_file(weights, &files[1]);
    if (!status)
        status = open_model(files, weights ? 2 : 1, false, out_model);
    kiln_blob_release(files[0].bytes);
    kiln_blob_release(files[1].bytes);
    return status;
}

void kiln_model_close(kiln_model *model) {
    if (!model)
        return;
    kiln_source_close(model->source);
    for (int i = 0; i < model->kernels.count; i++)
        kiln_blob_release(model->kernels.items[i].bytes);
    kiln_arena_free(&model->arena);
    free(model);
}

kiln_status kiln_model_check_files(const kiln_model *model) {
    for (int i = 0; i < kiln_source_file_count(model->source); i++)
        KILN_TRY(kiln_blob_check_unchanged(kiln_source_file_at(model->source, i).bytes));
    return NULL;
}

static kiln_status check_options(const kiln_build_options *options) {
    if ((unsigned)options->precision > KILN_PRECISION_FP16)
        return kiln_fail(KILN_BAD_ARGUMENT, "unknown precision %d", (int)options->precision);
    if (options->threads < 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "%d threads are impossible", options->threads);
    if (options->batch_count < 0 || options->shape_count < 0 || options->output_count < 0 ||
        (options->batch_count && !options->batches) || (options->shape_count && !options->shapes) ||
        (options->output_count && !options->outputs))
        return kiln_fail(KILN_BAD_ARGUMENT, "a list in the options does not match its count");
    if (options->batch_count > MAX_BATCH_SIZES)
        return kiln_fail(KILN_BAD_ARGUMENT, "%d batch sizes are past the limit of %d",
                         options->batch_count, MAX_BATCH_SIZES);
    for (int i = 0; i < options->batch_count; i++)
        if (options->batches[i] < 1)
            return kiln_fail(KILN_BAD_ARGUMENT, "a batch of %d is impossible", options->batches[i]);
    for (int i = 0; i < options->shape_count; i++)
        KILN_TRY(kiln_shape_check(&options->shapes[i].shape));
    for (int i = 0; i < options->output_count; i++)
        if (!options->outputs[i])
            return kiln_fail(KILN_BAD_ARGUMENT, "output %d in the options has no name", i);
    return NULL;
}

kiln_status kiln_options_for_batch(const kiln_build_options *options, const int *batch,
                                   kiln_arena *arena, kiln_build_options *out_options) {
    kiln_named_shape *shapes =
        kiln_arena_copy(arena, options->shapes, options->shape_count, sizeof *shapes);
    if (!shapes)
        return kiln_no_memory();
    /* An input whose first dimension is not that of the first input has no batch. */
    for (int i = 0; i < options->shape_count; i++)
        if (shapes[i].shape.rank > 0 && shapes[i].shape.dims[0] == options->shapes->shape.dims[0])
            shapes[i].shape.dims[0] = *batch;
    *out_options = *options;
    out_options->batches = batch;
    out_options->batch_count = 1;
    out_options->shapes = shapes;
    return NULL;
}

kiln_status kiln_model_resolve_options(const kiln_model *model, const kiln_build_options *options,
                                       kiln_arena *arena, kiln_build_options *out_options) {
    const kiln_build_options *defaults = &model->defaults;
    kiln_build_options resolved = options ? *options : (kiln_build_options){0};
    KILN_TRY(check_options(&resolved));
    if (resolved.precision == KILN_PRECISION_AUTO)
        resolved.precision = defaults->precision;
    if (resolved.precision == KILN_PRECISION_AUTO)
        resolved.precision =
            kiln_nvinfer_precision(kiln_source_nvinfer(model->source), &resolved.observer);
    if (!resolved.output_count) {
        resolved.outputs = defaults->outputs;
        resolved.output_count = defaults->output_count;
    }
    /* A caller's shapes hold a batch; a caller's batch overrides the one in the default shapes. */
    if (!resolved.shape_count) {
        resolved.shapes = defaults->shapes;
        resolved.shape_count = defaults->shape_count;
        if (!resolved.batch_count) {
            resolved.batches = defaults->batches;
            resolved.batch_count = defaults->batch_count;
        }
        if (resolved.batch_count == 1)
            KILN_TRY(kiln_options_for_batch(&resolved, resolved.batches, arena, &resolved));
    }
    *out_options = resolved;
    return kiln_annotate(check_options(&resolved), "%s", model->name); /* now with the defaults */
}

static kiln_status import_graph(const kiln_model *model, const kiln_build_options *options,
                                kiln_import_purpose purpose, kiln_arena *arena,
                                kiln_graph **out_graph) {
    kiln_build_options own = *options;
    if (options->batch_count > 1)
        KILN_TRY(kiln_options_for_batch(options, options->batches, arena, &own));
    kiln_input_shape *shapes = KILN_NEW(arena, kiln_input_shape, own.shape_count);
    if (!shapes)
        return kiln_no_memory();
    for (int i = 0; i < own.shape_count; i++)
        shapes[i] = (kiln_input_shape){own.shapes[i].name, own.shapes[i].shape};
    kiln_import_options import = {
        .batch = own.batch_count ? own.batches[0] : 0,
        .shapes = shapes,
        .shape_count = own.shape_count,
        .structure_only = purpose == KILN_IMPORT_TO_INSPECT,
    };
    KILN_TRY(kiln_source_import(model->source, &import, out_graph));
    if (!own.output_count)
        return NULL;
    kiln_status status = kiln_graph_select_outputs(*out_graph, own.outputs, own.output_count);
    return kiln_annotate(status ? status : kiln_graph_prune(*out_graph), "%s", model->name);
}

kiln_status kiln_model_import(const kiln_model *model, const kiln_build_options *options,
                              kiln_import_purpose purpose, kiln_graph **out_graph) {
    *out_graph = NULL;
    KILN_TRY(kiln_model_check_files(model));
    kiln_arena arena = {0};
    kiln_status status = import_graph(model, options, purpose, &arena, out_graph);
    kiln_arena_free(&arena);
    /* Only the import can tell: a network may have no layer that needs weights. */
    if (!status && purpose == KILN_IMPORT_TO_RUN && (*out_graph)->has_seeded_weights &&
        !options->allow_seeded_weights)
        status = kiln_fail(KILN_BAD_ARGUMENT,
                           "%s has no weights, so its answers would mean nothing; give its "
                           ".caffemodel or .weights file too",
                           model->name);
    if (status) {
        kiln_graph_destroy(*out_graph);
        *out_graph = NULL;
    }
    return status;
}
