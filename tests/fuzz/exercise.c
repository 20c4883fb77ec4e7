#include "fuzz/exercise.h"

#include "graph/ops.h"
#include "vision/pipeline.h"

enum {
    SMALL_ELEMENTS = 30000, /* of all tensors together */
    SMALL_FLOPS = 300000,
    SHORT_AXIS = 1 << 20, /* a build makes tables as long as an axis */
    PICTURE_WIDTH = 7,
    PICTURE_HEIGHT = 5,
};

/* How far a model can be taken quickly. */
typedef enum reach {
    REACH_SHAPES,
    REACH_BUILD, /* its weights are small, though its activations are not */
    REACH_RUN,
} reach;

static reach reach_of(const kiln_graph *graph) {
    int64_t elements = 0, weights = 0, flops = 0, longest = 0;
    for (int i = 0; i < graph->tensors.count; i++) {
        const kiln_tensor *tensor = graph->tensors.items[i];
        elements += kiln_shape_elements(&tensor->shape);
        weights += tensor->is_constant ? kiln_shape_elements(&tensor->shape) : 0;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            longest = kiln_max(longest, tensor->shape.dims[axis]);
    }
    for (int i = 0; i < graph->nodes.count; i++)
        flops += kiln_node_flops(graph->nodes.items[i]);
    if (elements <= SMALL_ELEMENTS && flops <= SMALL_FLOPS)
        return REACH_RUN;
    return weights <= SMALL_ELEMENTS && longest <= SHORT_AXIS ? REACH_BUILD : REACH_SHAPES;
}

/* Floats of both signs; and zeros for the other types, since those are valid indices. */
static kiln_status run_on_pattern(const kiln_engine *engine, kiln_context *context,
                                  kiln_arena *arena) {
    int count = kiln_engine_describe(engine).input_count;
    const void **inputs = KILN_NEW(arena, const void *, count);
    if (!inputs)
        return kiln_no_memory();
    for (int i = 0; i < count; i++) {
        kiln_array port = kiln_engine_input(engine, i, 0);
        float *values = kiln_arena_alloc(arena, port.bytes, 1);
        if (!values)
            return kiln_no_memory();
        for (size_t k = 0; port.dtype == KILN_FLOAT32 && k < port.bytes / sizeof(float); k++)
            values[k] = (float)(k * 7 % 11) / 4 - 1;
        inputs[i] = values;
    }
    return kiln_context_run(context, &(kiln_request){.inputs = inputs});
}

static kiln_status run_engine(const kiln_model *model, const kiln_build_options *options) {
    kiln_engine *engine;
    KILN_TRY(kiln_engine_build(model, options, &engine));
    kiln_context *context = NULL;
    kiln_arena arena = {0};
    kiln_status status = kiln_context_create(engine, &context);
    if (!status)
        status = run_on_pattern(engine, context, &arena);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    kiln_arena_free(&arena);
    return status;
}

static kiln_status look_at_picture(kiln_lane *lane) {
    uint8_t bytes[PICTURE_HEIGHT * PICTURE_WIDTH * 3];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i * 37);
    kiln_image *image;
    KILN_TRY(kiln_image_from_pixels(&(kiln_pixels){bytes, PICTURE_WIDTH, PICTURE_HEIGHT}, &image));
    kiln_arena arena = {0};
    kiln_findings findings;
    kiln_status status = kiln_lane_put(lane, 0, image);
    if (!status)
        status = kiln_lane_run(lane, 1, &arena, &findings);
    kiln_arena_free(&arena);
    kiln_image_free(image);
    return status;
}

static kiln_status run_pipeline(const kiln_model *model, const kiln_build_options *options) {
    kiln_pipeline *pipeline;
    KILN_TRY(kiln_pipeline_create(model, options, NULL, KILN_TASK_EITHER, 1, &pipeline));
    kiln_lane *lane = NULL;
    kiln_status status = kiln_lane_create(pipeline, &lane);
    if (!status)
        status = look_at_picture(lane);
    kiln_lane_destroy(lane);
    kiln_pipeline_destroy(pipeline);
    return status;
}

/* An engine file may list batch sizes, of which only the first is imported here. */
static kiln_status inspect(const kiln_model *model, reach *out_reach) {
    kiln_arena arena = {0};
    kiln_build_options options;
    kiln_graph *graph = NULL;
    kiln_status status = kiln_model_resolve_options(model, NULL, &arena, &options);
    if (!status)
        status = kiln_model_import(model, &options, KILN_IMPORT_TO_INSPECT, &graph);
    *out_reach = status ? REACH_SHAPES : reach_of(graph);
    for (int i = 1; !status && i < options.batch_count; i++)
        if (options.batches[i] > 4)
            *out_reach = REACH_SHAPES;
    kiln_graph_destroy(graph);
    kiln_arena_free(&arena);
    return status;
}

kiln_status kiln_exercise_model(const kiln_model *model) {
    reach furthest;
    KILN_TRY(inspect(model, &furthest));
    if (furthest == REACH_SHAPES)
        return NULL;
    kiln_build_options options = {.device = "cpu", .threads = 1, .allow_seeded_weights = true};
    if (furthest == REACH_BUILD) {
        kiln_engine *engine;
        KILN_TRY(kiln_engine_build(model, &options, &engine));
        kiln_engine_destroy(engine);
        return NULL;
    }
    kiln_status_free(run_pipeline(model, &options)); /* few networks take pictures */
    KILN_TRY(run_engine(model, &options));
    options.device = "reference";
    return run_engine(model, &options);
}
