/* What the import of every format shares: options before it, and linking and seeding after it. */
#include "import/format.h"
#include "import/identify.h"

#include <string.h>

/* Without a weights file nothing else bounds what a few lines of text can ask for. */
#define MAX_SEEDED_VALUES ((int64_t)1 << 31)

const kiln_shape *kiln_chosen_shape(const kiln_import_options *options, const char *input_name) {
    for (int i = options->shape_count - 1; i >= 0; i--)
        if (!options->shapes[i].name || strcmp(options->shapes[i].name, input_name) == 0)
            return &options->shapes[i].shape;
    return NULL;
}

void kiln_note_other_shape(const kiln_import_job *job, const char *input_name, kiln_shape chosen,
                           kiln_shape declared) {
    if (chosen.rank == declared.rank)
        declared.dims[0] = chosen.dims[0];
    if (declared.rank && !kiln_shape_equal(&chosen, &declared) && !job->shape_note->length)
        kiln_text_printf(job->shape_note, "'%s' is given as %s, but the file has %s", input_name,
                         kiln_shape_name(&chosen).text, kiln_shape_name(&declared).text);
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
    if (kiln_source_format(job->source) == KILN_FORMAT_DARKNET)
        return kiln_import_darknet(job);
    if (kiln_source_format(job->source) == KILN_FORMAT_CAFFE)
        return kiln_import_caffe(job);
    return kiln_import_onnx(job);
}

/* The configuration's batch and size hold where the caller chooses none. */
static kiln_import_options with_nvinfer(const kiln_nvinfer *config, kiln_import_options options,
                                        kiln_input_shape *storage) {
    if (!config || options.shape_count)
        return options;
    if (!options.batch)
        options.batch = config->batch;
    if (config->input_dims.count) {
        const double *dims = config->input_dims.items;
        *storage =
            (kiln_input_shape){NULL, KILN_SHAPE(kiln_chosen_batch(&options), (int64_t)dims[0],
                                                (int64_t)dims[1], (int64_t)dims[2])};
        /* infer-dims has the channels first, though some files follow the model's order. */
        bool starts_with_channels = dims[0] == 1 || dims[0] == 3;
        if (config->onnx_path && config->input_order == KILN_NVINFER_NHWC && starts_with_channels) {
            const int64_t *nchw = storage->shape.dims;
            storage->shape = KILN_SHAPE(nchw[0], nchw[2], nchw[3], nchw[1]);
        }
        options.shapes = storage;
        options.shape_count = 1;
    }
    return options;
}

kiln_status kiln_source_import(const kiln_source *source, const kiln_import_options *options,
                               kiln_graph **out_graph) {
    *out_graph = NULL;
    kiln_source_file model = kiln_source_find(source, KILN_FILE_MODEL);
    kiln_source_file weights = kiln_source_find(source, KILN_FILE_WEIGHTS);
    kiln_input_shape configured_shape;
    kiln_import_options configured =
        with_nvinfer(kiln_source_nvinfer(source), *options, &configured_shape);
    options = &configured;
    KILN_TRY(kiln_annotate(check_options(options), "%s", model.name));
    kiln_builder builder = {0};
    KILN_TRY(kiln_graph_create(&builder.graph));
    kiln_arena scratch = {0};
    kiln_text shape_note = {0};
    kiln_import_job job = {source, model, weights, options, &builder, &scratch, &shape_note};
    kiln_status status = run_importer(&job);
    if (shape_note.length)
        status = kiln_annotate(status, "%s", shape_note.data);
    kiln_text_free(&shape_note);
    kiln_arena_free(&scratch);
    if (!status && kiln_builder_check(&builder, NULL))
        kiln_builder_check(&builder, finish_graph(source, options, builder.graph));
    status = kiln_first_failure(
        status, kiln_annotate(kiln_builder_take_status(&builder), "%s", model.name));
    if (status)
        kiln_graph_destroy(builder.graph);
    else
        *out_graph = builder.graph;
    return status;
}
