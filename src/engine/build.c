/* Building and destroying engines, and the FP32 fallback. */
#include "base/clock.h"
#include "base/sort.h"
#include "engine/engine.h"
#include "optimize/optimize.h"

#include <stdlib.h>
#include <string.h>

static bool copy_name(kiln_arena *arena, const char **name) {
    if (!*name)
        return true;
    *name = kiln_arena_strdup(arena, *name);
    return *name != NULL;
}

/* Makes the options own all that they point to, with their batches ascending and distinct. */
static bool own_options(kiln_arena *arena, kiln_build_options *options) {
    int *batches = kiln_arena_copy(arena, options->batches, options->batch_count, sizeof *batches);
    kiln_named_shape *shapes =
        kiln_arena_copy(arena, options->shapes, options->shape_count, sizeof *shapes);
    const char **outputs =
        kiln_arena_copy(arena, options->outputs, options->output_count, sizeof *outputs);
    if (!batches || !shapes || !outputs)
        return false;

    bool copied = copy_name(arena, &options->device);
    for (int i = 0; i < options->shape_count; i++)
        copied &= copy_name(arena, &shapes[i].name);
    for (int i = 0; i < options->output_count; i++)
        copied &= copy_name(arena, &outputs[i]);
    options->batches = batches;
    options->batch_count = kiln_sort_distinct(batches, options->batch_count);
    options->shapes = shapes;
    options->outputs = outputs;
    return copied;
}

/* Readies an engine whose name and options are still borrowed for its variants. */
static kiln_status prepare(kiln_engine *engine) {
    kiln_arena *arena = &engine->arena;
    if (!copy_name(arena, &engine->name) || !own_options(arena, &engine->options))
        return kiln_no_memory();
    int count = kiln_max(engine->options.batch_count, 1);
    engine->variants = KILN_NEW(arena, kiln_variant, count);
    engine->batches = KILN_NEW(arena, int, count);
    engine->recovery = KILN_NEW(arena, struct kiln_recovery, 1);
    if (!engine->variants || !engine->batches || !engine->recovery)
        return kiln_no_memory();
    pthread_mutex_init(&engine->recovery->lock, NULL);
    engine->variant_count = count;
    return NULL;
}

static kiln_status open_device(kiln_engine *engine) {
    const kiln_build_options *options = &engine->options;
    if (engine->device)
        return NULL;
    engine->owns_device = true;
    return kiln_device_open(options->device, options->threads, &options->observer, &engine->device);
}

static kiln_precision choose_precision(const kiln_engine *engine) {
    kiln_precision asked = engine->options.precision;
    bool wants_fp16 =
        asked == KILN_PRECISION_AUTO ? engine->device->prefers_fp16 : asked == KILN_PRECISION_FP16;
    return wants_fp16 && engine->device->has_fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
}

/* Takes the graph. */
static kiln_status compile(const kiln_engine *engine, kiln_graph *graph,
                           kiln_compile_options options, kiln_program **out_program) {
    const kiln_backend *backend = engine->device->backend;
    options.skip_tuning = engine->options.skip_tuning;
    options.without_winograd = engine->options.without_winograd;
    kiln_status status = backend->wants_optimized_graph ? kiln_optimize(graph) : NULL;
    if (status)
        kiln_graph_destroy(graph);
    else
        status = backend->compile(engine->device, graph, &options, out_program);
    return kiln_annotate(status, "%s", engine->name);
}

static int batch_of(const kiln_graph *graph) {
    const kiln_shape *shape = graph->inputs.count ? &graph->inputs.items[0].tensor->shape : NULL;
    return shape && shape->rank >= 2 ? kiln_max(shape->dims[0], 1) : 1;
}

static const kiln_blob *stored_kernels(const kiln_engine *engine, const kiln_model *model,
                                       int batch) {
    if (!model || engine->options.ignore_stored_kernels)
        return NULL;
    for (int i = 0; i < model->kernels.count; i++)
        if (model->kernels.items[i].batch == batch)
            return model->kernels.items[i].bytes;
    return NULL;
}

/* For a graph whose weights outlive the build. Training may rewrite their file at any time. */
static kiln_status copy_mapped_weights(kiln_graph *graph) {
    for (int i = 0; i < graph->tensors.count; i++) {
        kiln_tensor *tensor = graph->tensors.items[i];
        kiln_blob *mapped = tensor->values, *copy = NULL;
        if (!mapped || (mapped->parent ? mapped->parent : mapped)->storage != KILN_BLOB_FILE)
            continue;
        if (tensor->readers.count || tensor->is_output) {
            KILN_TRY(kiln_blob_create(mapped->size, &copy));
            memcpy(copy->data, mapped->data, mapped->size);
        }
        tensor->values = copy;
        kiln_blob_release(mapped);
    }
    return NULL;
}

/* Compiles the graph that the variant holds. Only FP16 needs it afterwards: without it, the back
 * end frees each weight as soon as it has packed it. */
static kiln_status compile_variant(kiln_engine *engine, const kiln_model *model_or_null,
                                   kiln_variant *variant) {
    KILN_TRY(kiln_progress(&engine->options.observer, "compiling", 0, 1));
    KILN_TRY(open_device(engine));
    kiln_graph *graph = variant->graph;
    variant->batch = batch_of(graph);
    engine->batches[variant - engine->variants] = variant->batch;
    KILN_TRY(kiln_find_batch_axes(graph, variant->batch, &engine->arena, &variant->axes));

    kiln_compile_options options = {
        .precision = choose_precision(engine),
        .observer = &engine->options.observer,
        .kernels = stored_kernels(engine, model_or_null, variant->batch),
    };
    if (options.precision == KILN_PRECISION_FP16 || !engine->device->backend->wants_optimized_graph)
        KILN_TRY(copy_mapped_weights(graph));
    if (options.precision == KILN_PRECISION_FP16)
        KILN_TRY(kiln_graph_clone(variant->graph, &graph));
    else
        variant->graph = NULL;
    KILN_TRY(compile(engine, graph, options, &variant->program));
    if (variant->program->precision != KILN_PRECISION_FP16) {
        kiln_graph_destroy(variant->graph);
        variant->graph = NULL;
    }
    return NULL;
}

static kiln_status build_variant(kiln_engine *engine, const kiln_model *model, int index) {
    kiln_variant *variant = &engine->variants[index];
    kiln_build_options options = engine->options;
    if (options.batch_count > 1)
        KILN_TRY(
            kiln_options_for_batch(&options, &options.batches[index], &engine->arena, &options));
    KILN_TRY(kiln_progress(&options.observer, "importing", index, engine->variant_count));
    KILN_TRY(kiln_model_import(model, &options, KILN_IMPORT_TO_RUN, &variant->graph));
    return compile_variant(engine, model, variant);
}

static kiln_status build_variants(kiln_engine *engine, const kiln_model *model,
                                  const kiln_build_options *options) {
    KILN_TRY(kiln_model_resolve_options(model, options, &engine->arena, &engine->options));
    KILN_TRY(prepare(engine));
    for (int i = 0; i < engine->variant_count; i++)
        KILN_TRY(build_variant(engine, model, i));
    return NULL;
}

/* Hands the engine over, or destroys it. */
static kiln_status finish(kiln_engine *engine, kiln_status status, double start_ms,
                          kiln_engine **out_engine) {
    if (status) {
        kiln_engine_destroy(engine);
        return status;
    }
    if (engine->options.precision == KILN_PRECISION_FP16 && !engine->device->has_fp16)
        kiln_notice(&engine->options.observer, "device %s has no FP16, so it runs FP32",
                    engine->device->id);
    engine->options.observer.progress = NULL;
    engine->build_ms = kiln_now_ms() - start_ms;
    *out_engine = engine;
    return NULL;
}

kiln_status kiln_engine_build_on(kiln_device *device, const kiln_model *model,
                                 const kiln_build_options *options, kiln_engine **out_engine) {
    *out_engine = NULL;
    double start_ms = kiln_now_ms();
    kiln_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return kiln_no_memory();
    *engine = (kiln_engine){.name = model->name, .device = device};
    return finish(engine, build_variants(engine, model, options), start_ms, out_engine);
}

kiln_status kiln_engine_build(const kiln_model *model, const kiln_build_options *options,
                              kiln_engine **out_engine) {
    KILN_NEED(out_engine);
    *out_engine = NULL;
    KILN_NEED(model);
    return kiln_engine_build_on(NULL, model, options, out_engine);
}

kiln_status kiln_engine_build_graph(kiln_device *device, const char *name, kiln_graph *graph,
                                    const kiln_build_options *options, kiln_engine **out_engine) {
    *out_engine = NULL;
    double start_ms = kiln_now_ms();
    kiln_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        kiln_graph_destroy(graph);
        return kiln_no_memory();
    }
    *engine = (kiln_engine){.name = name, .device = device};
    if (options)
        engine->options = *options;
    engine->options.batch_count = engine->options.shape_count = engine->options.output_count = 0;
    kiln_status status = prepare(engine);
    if (status) {
        kiln_graph_destroy(graph);
    } else {
        engine->variants->graph = graph;
        status = kiln_graph_link(graph);
    }
    if (!status)
        status = compile_variant(engine, NULL, engine->variants);
    return finish(engine, status, start_ms, out_engine);
}

void kiln_engine_destroy(kiln_engine *engine) {
    if (!engine || kiln_device_is_lost(engine->device))
        return;
    for (int i = 0; i < engine->variant_count; i++) {
        kiln_variant *variant = &engine->variants[i];
        if (variant->fallback)
            engine->device->backend->destroy_program(variant->fallback);
        if (variant->program)
            engine->device->backend->destroy_program(variant->program);
        kiln_graph_destroy(variant->graph);
    }
    if (engine->variant_count)
        pthread_mutex_destroy(&engine->recovery->lock);
    if (engine->owns_device)
        kiln_device_close(engine->device);
    kiln_arena_free(&engine->arena);
    free(engine);
}

static kiln_status build_fallback(const kiln_engine *engine, kiln_variant *variant) {
    kiln_graph *graph;
    kiln_program *program = NULL;
    KILN_TRY(kiln_graph_clone(variant->graph, &graph));
    kiln_compile_options options = {KILN_PRECISION_FP32, .observer = &engine->options.observer};
    KILN_TRY(compile(engine, graph, options, &program));
    kiln_graph_destroy(variant->graph);
    variant->graph = NULL;
    variant->fallback = program;
    return NULL;
}

kiln_status kiln_engine_fall_back(const kiln_engine *engine, kiln_variant *variant, int step) {
    struct kiln_recovery *recovery = engine->recovery;
    pthread_mutex_lock(&recovery->lock);
    kiln_status status = variant->fallback ? NULL : build_fallback(engine, variant);
    bool reports = !status && !recovery->has_reported;
    recovery->has_reported |= reports;
    pthread_mutex_unlock(&recovery->lock);

    const kiln_plan *plan = variant->program->plan;
    kiln_arena arena = {0};
    const char *name = kiln_step_name(&arena, plan, plan->steps.items[step]);
    if (reports && name)
        kiln_notice(&engine->options.observer,
                    "%s: FP16 overflowed in layer '%s', so it runs in FP32 from here on",
                    engine->name, name);
    if (name)
        status = kiln_annotate(status, "recovering from an FP16 overflow in layer '%s'", name);
    kiln_arena_free(&arena);
    return status;
}
