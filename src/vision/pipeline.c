#include "backend/host_threads.h"
#include "vision/setup.h"
#include "vision/stored_options.h"

#include <stdlib.h>
#include <string.h>

/* From this many pictures on, a GPU takes them in batches. */
enum {
    MANY_PICTURES = 256,
    GPU_BATCH = 4
};

/* With enough pictures a processor does best with one on each core, where no core waits for
 * another. With few, all cores work on each, while a second lane decodes the next. A GPU needs
 * every core to decode for it. */
static kiln_status open_device(kiln_pipeline *pipeline, const kiln_build_options *build,
                               int64_t pictures) {
    int threads = build->threads ? build->threads : kiln_available_threads();
    KILN_TRY(kiln_device_open(build->device, build->threads, &build->observer, &pipeline->device));
    bool is_cpu = strcmp(pipeline->device->backend->name, "cpu") == 0;
    bool splits_cores = is_cpu && threads > 1 && pictures >= 2 * (int64_t)threads;
    pipeline->samples_on_device = !is_cpu;
    pipeline->lanes =
        pipeline->device->is_gpu || splits_cores ? threads : (int)kiln_min(threads, 2);
    if (!splits_cores)
        return NULL;
    kiln_device_close(pipeline->device);
    pipeline->device = NULL;
    return kiln_device_open("cpu", 1, NULL, &pipeline->device);
}

/* A model may have a fixed batch, a batch of 1 written into a reshape, or statistics over the
 * batch. */
static bool keeps_pictures_apart(const kiln_graph *graph, kiln_arena *arena) {
    kiln_batch_axes axes;
    kiln_status status = kiln_find_batch_axes(graph, GPU_BATCH, arena, &axes);
    bool are_apart = !status && !axes.mixes_pictures;
    kiln_status_free(status);
    for (int i = 0; i < graph->outputs.count && are_apart; i++) {
        const kiln_tensor *output = graph->outputs.items[i].tensor;
        are_apart =
            output->is_ragged || (axes.outputs[i] == 0 && output->shape.dims[0] == GPU_BATCH);
    }
    return are_apart;
}

/* NULL if the model cannot run in batches, or at all. */
static kiln_graph *import_batched(const kiln_model *model, kiln_build_options build,
                                  kiln_arena *arena) {
    kiln_graph *graph;
    build.batches = (const int[]){GPU_BATCH};
    build.batch_count = 1;
    kiln_status_free(kiln_model_import(model, &build, KILN_IMPORT_TO_RUN, &graph));
    if (!graph || keeps_pictures_apart(graph, arena))
        return graph;
    kiln_graph_destroy(graph);
    return NULL;
}

static kiln_status import_graph(kiln_setup *setup, const kiln_model *model,
                                kiln_build_options build, int64_t pictures) {
    kiln_pipeline *pipeline = setup->pipeline;
    kiln_graph **graph = &setup->builder.graph;
    if (pipeline->task == KILN_TASK_DETECT) /* whatever outputs an engine file was built for */
        build.output_count = 0;
    bool has_chosen_batch =
        build.batch_count || build.shape_count || (setup->nvinfer && setup->nvinfer->batch);
    if (pipeline->device->is_gpu && pictures >= MANY_PICTURES && !has_chosen_batch)
        *graph = import_batched(model, build, &pipeline->arena);
    if (!*graph)
        KILN_TRY(kiln_model_import(model, &build, KILN_IMPORT_TO_RUN, graph));
    if (build.output_count) /* the heads may be gone */
        (*graph)->metadata.heads.count = 0;
    return NULL;
}

static kiln_status adapt_graph(kiln_setup *setup) {
    KILN_TRY(kiln_setup_measure_input(setup));
    KILN_TRY(kiln_setup_outputs(setup));
    KILN_TRY(kiln_setup_fit_labels(setup));
    return kiln_setup_inputs(setup);
}

static kiln_status assemble(kiln_setup *setup, const kiln_model *model,
                            const kiln_build_options *given, int64_t pictures) {
    kiln_pipeline *pipeline = setup->pipeline;
    kiln_build_options build;
    KILN_TRY(kiln_model_check_files(model));
    KILN_TRY(kiln_complete_vision_options(model->source, &setup->options));
    KILN_TRY(kiln_model_resolve_options(model, given, &pipeline->arena, &build));
    setup->observer = build.observer;
    KILN_TRY(open_device(pipeline, &build, pictures));
    KILN_TRY(import_graph(setup, model, build, pictures));
    KILN_TRY(kiln_setup_read_labels(setup));
    KILN_TRY(kiln_annotate(adapt_graph(setup), "%s", model->name));
    kiln_graph *graph = setup->builder.graph;
    setup->builder.graph = NULL;
    KILN_TRY(
        kiln_engine_build_graph(pipeline->device, model->name, graph, &build, &pipeline->engine));
    pipeline->info.engine = pipeline->engine;
    pipeline->lanes =
        (int)kiln_min(pipeline->lanes, kiln_max(1, kiln_ceil_div(pictures, pipeline->info.batch)));
    return NULL;
}

kiln_status kiln_pipeline_create(const kiln_model *model, const kiln_build_options *build,
                                 const kiln_vision_options *options, kiln_task task,
                                 int64_t pictures, kiln_pipeline **out_pipeline) {
    *out_pipeline = NULL;
    kiln_pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline)
        return kiln_no_memory();
    pipeline->task = task;
    kiln_setup setup = {pipeline, model->source, kiln_source_nvinfer(model->source)};
    if (options)
        setup.options = *options;
    kiln_status status = assemble(&setup, model, build, pictures);
    kiln_graph_destroy(setup.builder.graph);
    if (status)
        kiln_pipeline_destroy(pipeline);
    else
        *out_pipeline = pipeline;
    return status;
}

void kiln_pipeline_destroy(kiln_pipeline *pipeline) {
    if (!pipeline)
        return;
    kiln_engine_destroy(pipeline->engine);
    kiln_device_close(pipeline->device);
    kiln_arena_free(&pipeline->arena);
    free(pipeline);
}
