/* An engine's profile: what its steps are, and what they took. */
#include "base/clock.h"
#include "measure/ceilings.h"
#include "measure/inputs.h"
#include "measure/timing.h"

#include <stdlib.h>
#include <string.h>

typedef struct owned_profile {
    kiln_profile profile;
    kiln_arena arena;
} owned_profile;

/* Fills a profile's strings and lists, and remembers a failed allocation. */
typedef struct describer {
    kiln_arena *arena, *scratch;
    const kiln_plan *plan;
    int *producer; /* by tensor id: one more than the step that writes it, or 0 */
    int *visitor;  /* by tensor id: one more than the last step that traced it */
    int *listed;   /* by step: one more than the last step that listed it as a source */
    const kiln_tensor **stack;
    int *sources;
    bool failed;
} describer;

static void *keep(describer *d, void *allocation) {
    d->failed |= !allocation;
    return allocation;
}

static const char *copy_text(describer *d, const char *text) {
    return keep(d, kiln_arena_strdup(d->arena, text));
}

static const kiln_shape *copy_shapes(describer *d, const kiln_tensor *const *tensors, int count) {
    kiln_shape *shapes = keep(d, KILN_NEW(d->arena, kiln_shape, count));
    for (int i = 0; shapes && i < count; i++)
        shapes[i] = tensors[i]->shape;
    return shapes;
}

static void push_once(describer *d, const kiln_tensor *tensor, int mark, int *depth) {
    if (!tensor || d->visitor[tensor->id] == mark)
        return;
    d->visitor[tensor->id] = mark;
    d->stack[(*depth)++] = tensor;
}

/* Follows the step's inputs back through views, to the steps that wrote them. */
static void find_sources(describer *d, int index, kiln_step_profile *row) {
    const kiln_step *step = d->plan->steps.items[index];
    int mark = index + 1, depth = 0;
    for (int i = 0; i < step->inputs.count; i++)
        push_once(d, step->inputs.items[i], mark, &depth);
    while (depth > 0) {
        const kiln_tensor *tensor = d->stack[--depth];
        int source = d->producer[tensor->id] - 1;
        if (source >= 0 && d->listed[source] != mark) {
            d->listed[source] = mark;
            d->sources[row->source_count++] = source;
        }
        for (int i = 0; source < 0 && tensor->producer && i < tensor->producer->input_count; i++)
            push_once(d, tensor->producer->inputs[i], mark, &depth);
    }
    row->sources = keep(d, kiln_arena_copy(d->arena, d->sources, row->source_count, sizeof(int)));
    for (int i = 0; i < step->outputs.count; i++)
        d->producer[step->outputs.items[i]->id] = mark;
}

static kiln_step_profile describe_step(describer *d, int index) {
    const kiln_step *step = d->plan->steps.items[index];
    const char **layers = keep(d, KILN_NEW(d->arena, const char *, step->layers.count));
    for (int i = 0; layers && i < step->layers.count; i++)
        layers[i] = copy_text(d, d->plan->graph->layers.items[step->layers.items[i]].name);
    kiln_step_profile row = {
        .name = keep(d, (void *)kiln_step_name(d->arena, d->plan, step)),
        .kernel = copy_text(d, step->kernel),
        .precision = step->precision,
        .layers = layers,
        .layer_count = step->layers.count,
        .input_shapes = copy_shapes(d, step->inputs.items, step->inputs.count),
        .output_shapes = copy_shapes(d, step->outputs.items, step->outputs.count),
        .input_count = step->inputs.count,
        .output_count = step->outputs.count,
        .flops = step->flops,
        .bytes = step->bytes,
    };
    find_sources(d, index, &row);
    return row;
}

static kiln_status describe_steps(describer *d, kiln_step_profile *rows) {
    int tensor_count = d->plan->graph->tensors.count, step_count = d->plan->steps.count;
    d->producer = keep(d, KILN_NEW(d->scratch, int, tensor_count));
    d->visitor = keep(d, KILN_NEW(d->scratch, int, tensor_count));
    d->stack = keep(d, KILN_NEW(d->scratch, const kiln_tensor *, tensor_count));
    d->listed = keep(d, KILN_NEW(d->scratch, int, step_count));
    d->sources = keep(d, KILN_NEW(d->scratch, int, step_count));
    for (int i = 0; i < step_count && !d->failed; i++)
        rows[i] = describe_step(d, i);
    return d->failed ? kiln_no_memory() : NULL;
}

static kiln_profile describe_run(describer *d, const kiln_engine *engine,
                                 const kiln_session *session) {
    const kiln_graph *graph = d->plan->graph;
    kiln_named_shape *inputs = keep(d, KILN_NEW(d->arena, kiln_named_shape, graph->inputs.count));
    for (int i = 0; inputs && i < graph->inputs.count; i++) {
        kiln_port port = graph->inputs.items[i];
        inputs[i] = (kiln_named_shape){copy_text(d, port.name), port.tensor->shape};
    }
    return (kiln_profile){
        .model = copy_text(d, engine->name),
        .device = copy_text(d, engine->device->id),
        .device_description = copy_text(d, engine->device->description),
        .precision = session->program->precision,
        .inputs = inputs,
        .input_count = graph->inputs.count,
        .has_seeded_weights = graph->has_seeded_weights,
        .build_ms = engine->build_ms,
        .weight_bytes = session->program->weight_bytes,
        .activation_bytes = session->bytes,
        .step_count = d->plan->steps.count,
    };
}

/* Each step's own median would leave out the delays that land on a different step in every run, and
 * the rows would then fall short of the latency. */
static kiln_status summarize_steps(const kiln_samples *samples, int step_count, kiln_arena *scratch,
                                   kiln_step_profile *rows) {
    int runs = samples->step_runs;
    double *totals = KILN_NEW(scratch, double, runs), *column = KILN_NEW(scratch, double, runs);
    if (!totals || !column)
        return kiln_no_memory();
    for (int run = 0; run < runs; run++) {
        for (int step = 0; step < step_count; step++)
            totals[run] += samples->steps[(size_t)run * step_count + step];
        column[run] = totals[run];
    }
    const double *sorted = kiln_summarize(column, runs).samples;
    int trimmed = (runs + 1) / 4;
    double low = sorted[trimmed], high = sorted[runs - 1 - trimmed];

    for (int step = 0; step < step_count; step++) {
        double typical_sum = 0;
        int typical_runs = 0;
        for (int run = 0; run < runs; run++) {
            column[run] = samples->steps[(size_t)run * step_count + step];
            bool is_typical = totals[run] >= low && totals[run] <= high;
            typical_sum += is_typical ? column[run] : 0;
            typical_runs += is_typical;
        }
        kiln_latency all = kiln_summarize(column, runs);
        rows[step].time_ms = typical_sum / typical_runs;
        rows[step].mean_ms = all.mean;
        rows[step].median_ms = all.median;
    }
    return NULL;
}

static kiln_status measure(const kiln_engine *engine, kiln_context *context,
                           const kiln_profile_options *options, kiln_arena *scratch,
                           owned_profile *owner) {
    const kiln_variant *variant = kiln_engine_variant(engine, options->batch);
    kiln_request request = {.inputs = options->inputs, .batch = variant->batch};
    if (!request.inputs)
        KILN_TRY(kiln_seeded_inputs(variant->program->plan->graph, scratch, &request.inputs));
    /* If these inputs overflow FP16, this run brings in the fallback, which is then timed. */
    double start_ms = kiln_now_ms();
    KILN_TRY(kiln_context_run(context, &request));
    kiln_samples samples;
    KILN_TRY(kiln_take_samples(context, &request, options, kiln_now_ms() - start_ms, &owner->arena,
                               &samples));

    const kiln_session *session = kiln_context_session(context, variant->batch);
    describer d = {.arena = &owner->arena, .scratch = scratch, .plan = session->program->plan};
    kiln_profile *profile = &owner->profile;
    *profile = describe_run(&d, engine, session);
    kiln_step_profile *rows = KILN_NEW(&owner->arena, kiln_step_profile, profile->step_count);
    if (!rows)
        return kiln_no_memory();
    KILN_TRY(describe_steps(&d, rows));
    profile->batch = variant->batch;
    profile->latency = kiln_summarize(samples.queued, samples.queued_count);
    profile->host_latency = kiln_summarize(samples.host, samples.host_count);
    profile->steps = rows;
    profile->step_runs = samples.step_runs;
    return summarize_steps(&samples, profile->step_count, scratch, rows);
}

static kiln_status check_options(const kiln_engine *engine, const kiln_profile_options *options) {
    const kiln_variant *variant = kiln_engine_variant(engine, options->batch);
    if (!variant || (options->batch && options->batch != variant->batch))
        return kiln_fail(KILN_BAD_ARGUMENT, "%s: the engine was not built for a batch of %d",
                         engine->name, options->batch);
    if (options->runs < 0 || options->runs > KILN_MAX_TIMED_RUNS)
        return kiln_fail(KILN_BAD_ARGUMENT, "the number of timed runs must be 1 to %d, not %d",
                         KILN_MAX_TIMED_RUNS, options->runs);
    if (options->warmup_runs < 0 || !(options->duration_ms >= 0))
        return kiln_fail(KILN_BAD_ARGUMENT, "the warm-up and the duration cannot be negative");
    return NULL;
}

kiln_status kiln_engine_profile(const kiln_engine *engine, const kiln_profile_options *options,
                                kiln_profile **out_profile) {
    static const kiln_profile_options defaults;
    KILN_NEED(out_profile);
    *out_profile = NULL;
    KILN_NEED(engine);
    options = options ? options : &defaults;
    KILN_TRY(check_options(engine, options));
    owned_profile *owner = calloc(1, sizeof *owner);
    if (!owner)
        return kiln_no_memory();

    kiln_arena scratch = {0};
    kiln_context *context;
    kiln_status status = kiln_context_create(engine, &context);
    if (!status)
        status = measure(engine, context, options, &scratch, owner);
    kiln_context_destroy(context);
    kiln_arena_free(&scratch);
    if (!status && !options->skip_ceilings)
        status = kiln_profile_add_ceilings(&owner->profile, engine->device, &options->observer);
    if (status)
        kiln_profile_free(&owner->profile);
    else
        *out_profile = &owner->profile;
    return status;
}

void kiln_profile_free(kiln_profile *profile) {
    if (!profile)
        return;
    kiln_arena_free(&((owned_profile *)profile)->arena);
    free(profile);
}
