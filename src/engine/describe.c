/* What an engine says about itself. */
#include "engine/engine.h"
#include "graph/ops.h"

const char *kiln_version(void) {
    return KILN_VERSION;
}

kiln_variant *kiln_engine_variant(const kiln_engine *engine, int batch) {
    if (!engine)
        return NULL;
    if (batch == 0)
        return &engine->variants[engine->variant_count - 1];
    for (int i = 0; i < engine->variant_count && batch > 0; i++)
        if (engine->variants[i].batch >= batch)
            return &engine->variants[i];
    return NULL;
}

kiln_engine_info kiln_engine_describe(const kiln_engine *engine) {
    if (!engine)
        return (kiln_engine_info){0};
    const kiln_graph *graph = engine->variants->program->plan->graph;
    kiln_engine_info info = {
        .model = engine->name,
        .device = engine->device->id,
        .device_description = engine->device->description,
        .precision = KILN_PRECISION_FP16,
        .batches = engine->batches,
        .batch_count = engine->variant_count,
        .input_count = graph->inputs.count,
        .output_count = graph->outputs.count,
        .has_seeded_weights = graph->has_seeded_weights,
        .build_ms = engine->build_ms,
    };
    for (int i = 0; i < engine->variant_count; i++)
        if (kiln_variant_program(&engine->variants[i])->precision == KILN_PRECISION_FP32)
            info.precision = KILN_PRECISION_FP32;
    return info;
}

static kiln_array describe_port(const kiln_variant *variant, kiln_port port, int axis, int batch) {
    kiln_array array = {port.name, port.tensor->dtype, port.tensor->shape};
    if (batch && axis != KILN_NO_BATCH_AXIS)
        array.shape.dims[axis] = array.shape.dims[axis] / variant->batch * batch;
    array.bytes = kiln_shape_elements(&array.shape) * kiln_dtype_size(array.dtype);
    return array;
}

kiln_array kiln_engine_input(const kiln_engine *engine, int index, int batch) {
    const kiln_variant *variant = kiln_engine_variant(engine, batch);
    const kiln_graph *graph = variant ? variant->program->plan->graph : NULL;
    if (!graph || index < 0 || index >= graph->inputs.count)
        return (kiln_array){0};
    return describe_port(variant, graph->inputs.items[index], variant->axes.inputs[index], batch);
}

kiln_array kiln_engine_output(const kiln_engine *engine, int index, int batch) {
    const kiln_variant *variant = kiln_engine_variant(engine, batch);
    const kiln_graph *graph = variant ? variant->program->plan->graph : NULL;
    if (!graph || index < 0 || index >= graph->outputs.count)
        return (kiln_array){0};
    return describe_port(variant, graph->outputs.items[index], variant->axes.outputs[index], batch);
}

const char *kiln_step_name(kiln_arena *arena, const kiln_plan *plan, const kiln_step *step) {
    if (!step->layers.count)
        return kiln_arena_printf(arena, "(%s)", kiln_op_info_of(step->nodes.items[0]->op)->name);
    kiln_text joined = {0};
    for (int i = 0; i < step->layers.count; i++)
        kiln_text_printf(&joined, "%s%s", i ? " + " : "",
                         plan->graph->layers.items[step->layers.items[i]].name);
    bool only_copies = true;
    for (int i = 0; i < step->nodes.count; i++)
        only_copies &= step->nodes.items[i]->op == KILN_OP_COPY;
    if (only_copies)
        kiln_text_printf(&joined, KILN_COPY_SUFFIX);
    return kiln_arena_take_text(arena, &joined);
}
