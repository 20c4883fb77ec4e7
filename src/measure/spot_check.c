/* An engine's answers against those of another device. */
#include "engine/engine.h"
#include "measure/agreement.h"
#include "measure/inputs.h"

#include <kiln/profile.h>

#include <math.h>
#include <string.h>

typedef struct checker {
    kiln_arena arena;
    const kiln_variant *variant;
    const kiln_engine *engine;
    kiln_engine *peer;
    kiln_context *context, *peer_context;
    int parts; /* the runs of the peer that would make up one of the engine's */
} checker;

/* One picture at a time is far quicker, where the network allows it. */
static kiln_status build_peer(checker *c, const kiln_model *model, const char *device) {
    static const int one = 1;
    kiln_build_options whole = c->engine->options, single;
    whole.device = device;
    whole.precision = KILN_PRECISION_FP32;
    whole.skip_tuning = whole.ignore_stored_kernels = true;
    if (whole.batch_count > 1)
        KILN_TRY(kiln_options_for_batch(&whole, &c->variant->batch, &c->arena, &whole));
    KILN_TRY(kiln_options_for_batch(&whole, &one, &c->arena, &single));
    c->parts = c->variant->batch;
    if (c->parts > 1 && !c->variant->axes.mixes_pictures)
        kiln_status_free(kiln_engine_build(model, &single, &c->peer)); /* the batch may be fixed */
    if (c->peer)
        return NULL;
    c->parts = 1;
    return kiln_engine_build(model, &whole, &c->peer);
}

/* Gathers a picture's share of an array. NULL without memory. */
static const void *cut_part(checker *c, kiln_array whole, int axis, int part) {
    if (c->parts == 1 || axis == KILN_NO_BATCH_AXIS || !whole.bytes)
        return whole.data;
    int64_t pieces = kiln_shape_span(&whole.shape, 0, axis);
    size_t piece_bytes = whole.bytes / pieces / c->parts;
    char *bytes = kiln_arena_alloc(&c->arena, pieces, piece_bytes);
    for (int64_t i = 0; bytes && i < pieces; i++)
        memcpy(bytes + i * piece_bytes,
               (const char *)whole.data + (i * c->parts + part) * piece_bytes, piece_bytes);
    return bytes;
}

static kiln_status check_part(checker *c, const void *const *inputs, int part, double *error) {
    const kiln_graph *graph = c->variant->program->plan->graph;
    const void **peer_inputs = KILN_NEW(&c->arena, const void *, graph->inputs.count);
    if (!peer_inputs)
        return kiln_no_memory();
    for (int i = 0; i < graph->inputs.count; i++) {
        kiln_array input = kiln_engine_input(c->engine, i, 0);
        input.data = inputs[i];
        if (!(peer_inputs[i] = cut_part(c, input, c->variant->axes.inputs[i], part)))
            return kiln_no_memory();
    }
    KILN_TRY(kiln_context_run(c->peer_context, &(kiln_request){.inputs = peer_inputs}));
    for (int i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.items[i].tensor->is_ragged)
            continue;
        kiln_array peer = kiln_context_output(c->peer_context, i);
        kiln_values expected = {peer.dtype, peer.data, kiln_shape_elements(&peer.shape)};
        kiln_values actual = expected;
        actual.data =
            cut_part(c, kiln_context_output(c->context, i), c->variant->axes.outputs[i], part);
        if (!actual.data)
            return kiln_no_memory();
        *error = fmax(*error, kiln_disagreement(actual, expected));
    }
    return NULL;
}

static kiln_status check(checker *c, const kiln_model *model, const void *const *inputs,
                         kiln_spot_check *out_check) {
    if (!inputs)
        KILN_TRY(kiln_seeded_inputs(c->variant->program->plan->graph, &c->arena, &inputs));
    KILN_TRY(kiln_context_create(c->engine, &c->context));
    KILN_TRY(kiln_context_run(c->context, &(kiln_request){.inputs = inputs}));
    *out_check = (kiln_spot_check){
        .device = strcmp(c->engine->device->id, "cpu") == 0 ? "reference" : "cpu",
        .bound = kiln_tolerance(kiln_variant_program(c->variant)->precision),
    };
    KILN_TRY(build_peer(c, model, out_check->device));
    KILN_TRY(kiln_context_create(c->peer, &c->peer_context));
    KILN_TRY(check_part(c, inputs, 0, &out_check->error));
    return c->parts > 1 ? check_part(c, inputs, c->parts - 1, &out_check->error) : NULL;
}

kiln_status kiln_engine_check(const kiln_engine *engine, const kiln_model *model,
                              const void *const *inputs, kiln_spot_check *out_check) {
    KILN_NEED(engine);
    KILN_NEED(model);
    KILN_NEED(out_check);
    checker c = {.engine = engine, .variant = kiln_engine_variant(engine, 0)};
    kiln_status status = check(&c, model, inputs, out_check);
    kiln_context_destroy(c.peer_context);
    kiln_context_destroy(c.context);
    kiln_engine_destroy(c.peer);
    kiln_arena_free(&c.arena);
    return status;
}
