/* Runs: padding a smaller batch, and redoing what overflowed. */
#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

/* A request as it was submitted, with arrays that the context owns. */
typedef struct run {
    kiln_request request;
    kiln_variant *variant;
    const void **inputs;
    void **outputs;
} run;

struct kiln_context {
    const kiln_engine *engine;
    const kiln_backend *backend;
    kiln_arena arena;
    int input_count, output_count;
    struct lane {
        kiln_session *session;
        kiln_session *retired; /* replaced by the fallback's; the caller may hold its buffers */
        bool is_busy;          /* it has runs that nothing has waited for */
    } * lanes;                 /* by variant */

    /* A ring. One more than can be redone, since a submit that fails has filled its place too. */
    run runs[KILN_MAX_REDONE_RUNS + 1];
    int64_t pending; /* runs submitted since the last wait */

    /* What one padded run is bound to. */
    const void **padded_inputs;
    void **padded_outputs;
    size_t *real_bytes; /* inputs, then outputs */

    kiln_array *results;
    bool has_results;
};

static kiln_status allocate(kiln_context *context) {
    const kiln_engine *engine = context->engine;
    kiln_arena *arena = &context->arena;
    int inputs = context->input_count, outputs = context->output_count;
    size_t runs = KILN_COUNT_OF(context->runs);
    const void **run_inputs = kiln_arena_alloc(arena, runs * inputs, sizeof *run_inputs);
    void **run_outputs = kiln_arena_alloc(arena, runs * outputs, sizeof *run_outputs);
    context->lanes = KILN_NEW(arena, struct lane, engine->variant_count);
    context->padded_inputs = KILN_NEW(arena, const void *, inputs);
    context->padded_outputs = KILN_NEW(arena, void *, outputs);
    context->real_bytes = KILN_NEW(arena, size_t, inputs + outputs);
    context->results = KILN_NEW(arena, kiln_array, outputs);
    if (!run_inputs || !run_outputs || !context->lanes || !context->padded_inputs ||
        !context->padded_outputs || !context->real_bytes || !context->results)
        return kiln_no_memory();

    for (size_t i = 0; i < runs; i++) {
        context->runs[i].inputs = run_inputs + i * inputs;
        context->runs[i].outputs = run_outputs + i * outputs;
    }
    for (int i = 0; i < engine->variant_count; i++)
        KILN_TRY(context->backend->create_session(kiln_variant_program(&engine->variants[i]),
                                                  &context->lanes[i].session));
    return NULL;
}

kiln_status kiln_context_create(const kiln_engine *engine, kiln_context **out_context) {
    KILN_NEED(out_context);
    *out_context = NULL;
    KILN_NEED(engine);
    KILN_TRY(kiln_device_check_not_lost(engine->device));
    kiln_context *context = calloc(1, sizeof *context);
    if (!context)
        return kiln_no_memory();
    kiln_engine_info info = kiln_engine_describe(engine);
    context->engine = engine;
    context->backend = engine->device->backend;
    context->input_count = info.input_count;
    context->output_count = info.output_count;
    kiln_status status = allocate(context);
    if (status)
        kiln_context_destroy(context);
    else
        *out_context = context;
    return kiln_annotate(status, "%s", engine->name);
}

void kiln_context_destroy(kiln_context *context) {
    if (!context || kiln_device_is_lost(context->engine->device))
        return;
    for (int i = 0; context->lanes && i < context->engine->variant_count; i++) {
        struct lane *lane = &context->lanes[i];
        int overflow_step;
        if (lane->is_busy)
            kiln_status_free(context->backend->wait(lane->session, &overflow_step));
        if (lane->session)
            context->backend->destroy_session(lane->session);
        if (lane->retired)
            context->backend->destroy_session(lane->retired);
    }
    kiln_arena_free(&context->arena);
    free(context);
}

static struct lane *lane_of(const kiln_context *context, const kiln_variant *variant) {
    return &context->lanes[variant - context->engine->variants];
}

kiln_session *kiln_context_session(const kiln_context *context, int batch) {
    return lane_of(context, kiln_engine_variant(context->engine, batch))->session;
}

/* Moves an idle lane to its variant's fallback, once there is one. */
static kiln_status update_lane(const kiln_context *context, const kiln_variant *variant) {
    struct lane *lane = lane_of(context, variant);
    const kiln_program *program = kiln_variant_program(variant);
    if (lane->session->program == program || lane->is_busy)
        return NULL;
    kiln_session *session;
    KILN_TRY(context->backend->create_session(program, &session));
    lane->retired = lane->session;
    lane->session = session;
    return NULL;
}

static void *own_input(const kiln_context *context, const kiln_variant *variant, int port) {
    return context->backend->host_buffer(lane_of(context, variant)->session, false, port);
}

static void *own_output(const kiln_context *context, const kiln_variant *variant, int port) {
    return context->backend->host_buffer(lane_of(context, variant)->session, true, port);
}

void *kiln_context_input_buffer(kiln_context *context, int index, int batch) {
    const kiln_variant *variant = context ? kiln_engine_variant(context->engine, batch) : NULL;
    bool exists = variant && index >= 0 && index < context->input_count;
    return exists ? own_input(context, variant, index) : NULL;
}

static bool is_padded(const run *job) {
    return job->request.batch != job->variant->batch;
}

/* The padding repeats the first picture: zeros could overflow where real pictures do not. */
static void pad_on_host(kiln_context *context, const run *job, kiln_bindings *bindings) {
    int batch = job->request.batch;
    for (int i = 0; i < context->input_count; i++) {
        context->padded_inputs[i] = job->inputs[i];
        size_t bytes = kiln_engine_input(context->engine, i, batch).bytes;
        if (job->variant->axes.inputs[i] == KILN_NO_BATCH_AXIS || !bytes)
            continue;
        char *padded = own_input(context, job->variant, i);
        size_t picture = bytes / batch;
        if (padded != job->inputs[i])
            memmove(padded, job->inputs[i], bytes);
        for (int n = batch; n < job->variant->batch; n++)
            memcpy(padded + n * picture, padded, picture);
        context->padded_inputs[i] = padded;
    }
    for (int i = 0; i < context->output_count; i++)
        context->padded_outputs[i] = own_output(context, job->variant, i);
    bindings->inputs = context->padded_inputs;
    bindings->outputs = context->padded_outputs;
}

static void pad_on_device(kiln_context *context, const run *job, kiln_bindings *bindings) {
    size_t *input_bytes = context->real_bytes, *output_bytes = input_bytes + context->input_count;
    for (int i = 0; i < context->input_count; i++)
        input_bytes[i] = kiln_engine_input(context->engine, i, job->request.batch).bytes;
    for (int i = 0; i < context->output_count; i++)
        output_bytes[i] = kiln_engine_output(context->engine, i, job->request.batch).bytes;
    bindings->input_bytes = input_bytes;
    bindings->output_bytes = output_bytes;
}

static kiln_status start(kiln_context *context, const run *job) {
    struct lane *lane = lane_of(context, job->variant);
    kiln_bindings bindings = {
        .inputs = job->inputs,
        .outputs = job->outputs,
        .on_device = job->request.on_device,
        .has_stream = job->request.has_stream,
        .stream = job->request.stream,
    };
    if (is_padded(job) && job->request.on_device)
        pad_on_device(context, job, &bindings);
    else if (is_padded(job))
        pad_on_host(context, job, &bindings);
    KILN_TRY(context->backend->submit(lane->session, &bindings));
    lane->is_busy = true;
    return NULL;
}

/* Waits for every lane, and makes sure of a fallback for each that overflowed. */
static kiln_status drain(kiln_context *context, bool *out_overflowed) {
    const kiln_engine *engine = context->engine;
    kiln_status first_failure = NULL;
    *out_overflowed = false;
    for (int i = 0; i < engine->variant_count; i++) {
        struct lane *lane = &context->lanes[i];
        if (!lane->is_busy)
            continue;
        lane->is_busy = false;
        int step = KILN_NO_OVERFLOW;
        kiln_status status = context->backend->wait(lane->session, &step);
        if (!status && step != KILN_NO_OVERFLOW &&
            lane->session->program->precision == KILN_PRECISION_FP16) {
            *out_overflowed = true;
            status = kiln_engine_fall_back(engine, &engine->variants[i], step);
        }
        first_failure = kiln_first_failure(first_failure, status);
    }
    return first_failure;
}

/* Copies the real pictures' part of a padded output. `result` may be the padded memory itself. */
static void cut_padding(const kiln_context *context, const run *job, int port, kiln_array result) {
    int axis = job->variant->axes.outputs[port];
    size_t whole = kiln_engine_output(context->engine, port, job->variant->batch).bytes;
    int64_t parts = axis == KILN_NO_BATCH_AXIS ? 1 : kiln_shape_span(&result.shape, 0, axis);
    const char *from = context->padded_outputs[port];
    for (int64_t i = 0; i < parts && result.bytes; i++)
        memmove((char *)job->outputs[port] + i * (result.bytes / parts), from + i * (whole / parts),
                result.bytes / parts);
}

/* A row starts with its picture's index, or with -1 once the real rows have ended. */
static void cut_ragged_rows(int batch, float *values, kiln_array *result) {
    int64_t *rows = &result->shape.dims[result->shape.rank - 2];
    int64_t width = result->shape.dims[result->shape.rank - 1], real = 0;
    while (real < *rows && values[real * width] >= 0 && values[real * width] < (float)batch)
        real++;
    for (int64_t row = real; row < *rows; row++)
        values[row * width] = -1;
    *rows = real;
    result->bytes = real * width * sizeof *values;
}

static void collect(kiln_context *context, const run *job) {
    const kiln_graph *graph = job->variant->program->plan->graph;
    for (int i = 0; i < context->output_count; i++) {
        kiln_array *result = &context->results[i];
        *result = kiln_engine_output(context->engine, i, job->request.batch);
        result->data = job->outputs[i];
        if (job->request.on_device)
            continue;
        if (is_padded(job))
            cut_padding(context, job, i, *result);
        if (graph->outputs.items[i].tensor->is_ragged)
            cut_ragged_rows(job->request.batch, job->outputs[i], result);
    }
    context->has_results = true;
}

/* All are redone, in order, since one run's output may be the next one's input. */
static kiln_status redo(kiln_context *context, int64_t count) {
    if (count > KILN_MAX_REDONE_RUNS)
        return kiln_fail(KILN_DEVICE_ERROR,
                         "%s: FP16 overflowed with more than %d runs queued, which is too many to "
                         "redo; submit them again, and they will run in FP32",
                         context->engine->name, KILN_MAX_REDONE_RUNS);
    for (int64_t i = 0; i < count; i++) {
        for (bool overflowed = true; overflowed;) {
            KILN_TRY(update_lane(context, context->runs[i].variant));
            KILN_TRY(start(context, &context->runs[i]));
            KILN_TRY(drain(context, &overflowed));
        }
    }
    return NULL;
}

static run *last_run(kiln_context *context) {
    return &context->runs[(context->pending - 1) % KILN_COUNT_OF(context->runs)];
}

static kiln_status finish(kiln_context *context, bool recovers, bool *out_overflowed) {
    *out_overflowed = false;
    if (!context->pending)
        return NULL;
    KILN_TRY(kiln_device_check_not_lost(context->engine->device));
    kiln_status status = drain(context, out_overflowed);
    if (!status && *out_overflowed && recovers)
        status = redo(context, context->pending);
    if (!status && recovers)
        collect(context, last_run(context));
    context->pending = 0;
    return status;
}

kiln_status kiln_context_wait(kiln_context *context) {
    KILN_NEED(context);
    bool overflowed;
    return finish(context, true, &overflowed);
}

kiln_status kiln_context_check_overflow(kiln_context *context, bool *out_overflowed) {
    KILN_NEED(context);
    KILN_NEED(out_overflowed);
    return finish(context, false, out_overflowed);
}

static kiln_status check_padding(const kiln_context *context, const kiln_variant *variant,
                                 const kiln_request *request) {
    const char *obstacle = variant->axes.mixes_pictures ? "the network mixes its pictures" : NULL;
    for (int i = 0; i < context->output_count && request->on_device; i++) {
        kiln_shape shape = kiln_engine_output(context->engine, i, request->batch).shape;
        if (kiln_shape_span(&shape, 0, variant->axes.outputs[i]) > 1)
            obstacle = "an output in device memory does not have the batch first";
    }
    if (!obstacle)
        return NULL;
    return kiln_fail(KILN_BAD_ARGUMENT,
                     "a batch of %d cannot be padded to %d, because %s; build for that size too",
                     request->batch, variant->batch, obstacle);
}

static kiln_status check_request(const kiln_context *context, const kiln_variant *variant,
                                 const kiln_request *request) {
    if (!variant)
        return kiln_fail(KILN_BAD_ARGUMENT, "the engine serves batches of 1 to %d, not %d",
                         kiln_engine_variant(context->engine, 0)->batch, request->batch);
    if (request->on_device && !request->outputs)
        return kiln_fail(KILN_BAD_ARGUMENT, "a run on device memory needs the caller's outputs");
    for (int i = 0; i < context->input_count; i++)
        if (!request->inputs || !request->inputs[i])
            return kiln_fail(KILN_BAD_ARGUMENT, "input '%s' was not given",
                             kiln_engine_input(context->engine, i, 0).name);
    for (int i = 0; i < context->output_count && request->outputs; i++)
        if (!request->outputs[i])
            return kiln_fail(KILN_BAD_ARGUMENT, "output '%s' was given no memory",
                             kiln_engine_output(context->engine, i, 0).name);
    bool is_exact = request->batch == 0 || request->batch == variant->batch;
    return is_exact ? NULL : check_padding(context, variant, request);
}

/* Runs on the host share the context's buffers. Two variants have a queue each, which only the
 * caller's stream keeps in order. */
static bool can_queue_behind(const run *earlier, const kiln_variant *variant,
                             const kiln_request *request) {
    return earlier->request.on_device && request->on_device &&
           (earlier->variant == variant || request->has_stream);
}

static bool is_overwritten(const kiln_context *context, const run *job, const void *input,
                           size_t bytes) {
    uintptr_t start = (uintptr_t)input;
    for (int i = 0; i < context->output_count; i++) {
        uintptr_t output = (uintptr_t)job->outputs[i];
        size_t output_bytes = kiln_engine_output(context->engine, i, job->request.batch).bytes;
        if (bytes && output_bytes && start < output + output_bytes && output < start + bytes)
            return true;
    }
    return false;
}

/* A result that is fed back in lies where the next one goes. Kernels would write it while they read
 * it, and a run that overflows needs it again, so it moves to the context's own buffer. */
static kiln_status move_inputs_aside(const kiln_context *context, run *job) {
    for (int i = 0; i < context->input_count; i++) {
        kiln_array input = kiln_engine_input(context->engine, i, job->request.batch);
        if (!is_overwritten(context, job, job->inputs[i], input.bytes))
            continue;
        void *own = job->request.on_device ? NULL : own_input(context, job->variant, i);
        if (!own || (job->request.outputs && is_overwritten(context, job, own, input.bytes)))
            return kiln_fail(KILN_BAD_ARGUMENT, "%s: an output would overwrite input '%s'",
                             context->engine->name, input.name);
        job->inputs[i] = memmove(own, job->inputs[i], input.bytes);
    }
    return NULL;
}

kiln_status kiln_context_submit(kiln_context *context, const kiln_request *request) {
    static const kiln_request empty;
    KILN_NEED(context);
    KILN_TRY(kiln_device_check_not_lost(context->engine->device));
    request = request ? request : &empty;
    kiln_variant *variant = kiln_engine_variant(context->engine, request->batch);
    KILN_TRY(kiln_annotate(check_request(context, variant, request), "%s", context->engine->name));
    if (context->pending && !can_queue_behind(last_run(context), variant, request))
        KILN_TRY(kiln_context_wait(context));
    KILN_TRY(update_lane(context, variant));

    run *job = &context->runs[context->pending % KILN_COUNT_OF(context->runs)];
    job->variant = variant;
    job->request = *request;
    job->request.batch = request->batch ? request->batch : variant->batch;
    for (int i = 0; i < context->input_count; i++)
        job->inputs[i] = request->inputs[i];
    for (int i = 0; i < context->output_count; i++)
        job->outputs[i] = request->outputs ? request->outputs[i] : own_output(context, variant, i);
    KILN_TRY(move_inputs_aside(context, job));
    context->has_results = false;
    KILN_TRY(start(context, job));
    context->pending++;
    return NULL;
}

kiln_status kiln_context_run(kiln_context *context, const kiln_request *request) {
    KILN_TRY(kiln_context_submit(context, request));
    return kiln_context_wait(context);
}

kiln_array kiln_context_output(const kiln_context *context, int index) {
    bool exists = context && context->has_results && index >= 0 && index < context->output_count;
    return exists ? context->results[index] : (kiln_array){0};
}
