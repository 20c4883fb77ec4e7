/* The probes are ordinary graphs, so every back end can be measured, with the kernels that it would
 * give a network. Each starts small and grows until it is long enough to show a rate. */
#include "measure/ceilings.h"

#include "base/cache.h"
#include "base/clock.h"
#include "base/random.h"
#include "engine/engine.h"
#include "graph/builder.h"
#include "measure/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define SHELF "ceilings"

enum {
    PROBE_MS = 30,
    MIN_PROBE_RUNS = 3,
    MAX_PROBE_RUNS = 200,
    CHAIN_LENGTH = 16,
    /* Figures from a moment when the machine was busy must not stay for good. */
    LIFETIME_SECONDS = 60 * 60,
};

/* What a probe's busiest step reached. */
typedef struct probe_result {
    kiln_ceilings best;
    double run_ms;
} probe_result;

typedef struct probe {
    kiln_device *device;
    kiln_precision precision;
    const kiln_observer *observer;
} probe;

/* 1x1, since a larger window could run as Winograd and count arithmetic that it never does. */
static kiln_tensor *emit_product(kiln_builder *b, kiln_tensor *x, int channels) {
    kiln_shape shape = KILN_SHAPE(channels, x->shape.dims[1], 1, 1);
    size_t count = kiln_shape_elements(&shape);
    kiln_blob *values = NULL;
    if (kiln_builder_check(b, kiln_blob_create(count * sizeof(float), &values))) {
        float bound = sqrtf(6.0f / (float)shape.dims[1]); /* keeps the values near unit size */
        kiln_random_fill(b->graph->tensors.count, -bound, bound, values->data, count);
    }
    kiln_begin_layer(b, "probe", "probe");
    kiln_tensor *weights = kiln_add_weights(b, KILN_FLOAT32, shape, values);
    kiln_blob_release(values);
    x = kiln_emit_conv(b, x, weights, NULL, kiln_square_window(1, 1, 0), 1);
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_RELU});
}

/* Narrow ends keep the ports small, and leave the middle product in the device's own layout. */
static kiln_tensor *emit_compute_probe(kiln_builder *b, int size) {
    int channels = 256 << size, side = 16 << size;
    kiln_tensor *x = kiln_add_input(b, "x", KILN_FLOAT32, KILN_SHAPE(1, 16, side, side));
    return emit_product(b, emit_product(b, emit_product(b, x, channels), channels), 16);
}

static kiln_tensor *emit_memory_probe(kiln_builder *b, int size) {
    kiln_tensor *x = kiln_add_input(b, "x", KILN_FLOAT32, KILN_SHAPE(1, (4 << 20) << (4 * size)));
    kiln_begin_layer(b, "probe", "probe");
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_RELU});
}

static kiln_tensor *emit_latency_probe(kiln_builder *b, int size) {
    (void)size;
    kiln_tensor *x = kiln_add_input(b, "x", KILN_FLOAT32, KILN_SHAPE(1, 32, 4, 4));
    for (int i = 0; i < CHAIN_LENGTH; i++)
        x = emit_product(b, x, 32);
    return x;
}

static void note_rates(const kiln_plan *plan, const double *step_ms, probe_result *result) {
    double run_ms = 0;
    int busiest = 0;
    for (int i = 0; i < plan->steps.count; i++) {
        run_ms += step_ms[i];
        if (plan->steps.items[i]->flops > plan->steps.items[busiest]->flops)
            busiest = i;
    }
    if (run_ms >= result->run_ms)
        return;
    const kiln_step *step = plan->steps.items[busiest];
    result->run_ms = run_ms;
    result->best = (kiln_ceilings){
        .flops_per_second = kiln_per_second((double)step->flops, step_ms[busiest]),
        .bytes_per_second = kiln_per_second((double)step->bytes, step_ms[busiest]),
        .step_ms = run_ms / plan->steps.count,
    };
}

/* Keeps the quickest whole run. Other work can only slow a run down, but it can make one step look
 * instant, by delaying the end of the step before. */
static kiln_status time_probe(kiln_session *session, kiln_arena *arena, probe_result *out_result) {
    const kiln_plan *plan = session->program->plan;
    const kiln_backend *backend = session->program->device->backend;
    const kiln_shape *shape = &plan->graph->inputs.items[0].tensor->shape;
    kiln_blob *input; /* left zero if large, so that its pages never become resident */
    size_t count = kiln_shape_elements(shape);
    KILN_TRY(kiln_blob_create(count * sizeof(float), &input));
    if (shape->rank == 4)
        kiln_random_fill(0, -1, 1, input->data, count);
    kiln_status status = backend->write_input(session, 0, input->data);
    kiln_blob_release(input);
    KILN_TRY(status);

    double *step_ms = KILN_NEW(arena, double, plan->steps.count), start_ms = kiln_now_ms();
    if (!step_ms)
        return kiln_no_memory();
    *out_result = (probe_result){.run_ms = INFINITY};
    for (int run = 0; run < MAX_PROBE_RUNS; run++) {
        if (run >= MIN_PROBE_RUNS && kiln_now_ms() - start_ms > PROBE_MS)
            break;
        KILN_TRY(backend->time_steps(session, step_ms));
        note_rates(plan, step_ms, out_result);
    }
    return NULL;
}

typedef kiln_tensor *probe_emitter(kiln_builder *b, int size);

static kiln_status run_probe(const probe *p, probe_emitter *emit, int size,
                             probe_result *out_result) {
    KILN_TRY(kiln_progress(p->observer, "measuring the device", 0, 1));
    kiln_graph *graph;
    KILN_TRY(kiln_graph_create(&graph));
    kiln_builder b = {.graph = graph};
    kiln_add_output(&b, "y", emit(&b, size));
    if (b.status) {
        kiln_graph_destroy(graph);
        return kiln_builder_take_status(&b);
    }
    kiln_engine *engine;
    kiln_build_options options = {.precision = p->precision, .skip_tuning = true};
    KILN_TRY(kiln_engine_build_graph(p->device, "probe", graph, &options, &engine));
    kiln_arena arena = {0};
    kiln_context *context;
    kiln_status status = kiln_context_create(engine, &context);
    if (!status)
        status = time_probe(kiln_context_session(context, 0), &arena, out_result);
    kiln_arena_free(&arena);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    return status;
}

/* Each size is 16 times the work of the one before. */
static kiln_status grow_probe(const probe *p, probe_emitter *emit, int first, int last,
                              double long_enough_ms, kiln_ceilings *out_best) {
    probe_result result = {0};
    for (int size = first; size <= last && result.run_ms < long_enough_ms; size++) {
        KILN_TRY(run_probe(p, emit, size, &result));
        *out_best = result.best;
    }
    return NULL;
}

static kiln_status measure_ceilings(const probe *p, kiln_ceilings *out_ceilings) {
    bool is_gpu = p->device->is_gpu;
    kiln_ceilings compute = {0}, memory = {0}, latency = {0};
    KILN_TRY(grow_probe(p, emit_compute_probe, is_gpu, is_gpu ? 3 : 1, 2, &compute));
    KILN_TRY(grow_probe(p, emit_memory_probe, 0, is_gpu, 0.1, &memory));
    KILN_TRY(grow_probe(p, emit_latency_probe, 0, 0, 1, &latency));
    *out_ceilings =
        (kiln_ceilings){compute.flops_per_second, memory.bytes_per_second, latency.step_ms};
    if (!(compute.flops_per_second > 0 && memory.bytes_per_second > 0))
        return kiln_fail(KILN_DEVICE_ERROR, "its clock is too coarse");
    return NULL;
}

static kiln_status find_ceilings(const probe *p, kiln_ceilings *out_ceilings) {
    char key[sizeof p->device->description + 64], name[17];
    snprintf(key, sizeof key, "%s %s %s %s", kiln_version(), p->device->id,
             kiln_precision_name(p->precision), p->device->description);
    snprintf(name, sizeof name, "%016" PRIx64, (uint64_t)XXH3_64bits(key, strlen(key)));
    struct {
        kiln_ceilings ceilings;
        int64_t measured_at;
    } entry = {0};
    kiln_blob *cached = kiln_cache_load(SHELF, name);
    if (cached && cached->size == sizeof entry)
        memcpy(&entry, cached->data, sizeof entry);
    kiln_blob_release(cached);
    int64_t now = time(NULL);
    if (entry.measured_at > now || entry.measured_at <= now - LIFETIME_SECONDS) {
        KILN_TRY(measure_ceilings(p, &entry.ceilings));
        entry.measured_at = now;
        kiln_cache_store(SHELF, name, &entry, sizeof entry);
    }
    *out_ceilings = entry.ceilings;
    return NULL;
}

static void set_bound(const kiln_ceilings *ceilings, kiln_step_profile *step) {
    const double limits_ms[] = {
        [KILN_BOUND_COMPUTE] = (double)step->flops / ceilings->flops_per_second * 1e3,
        [KILN_BOUND_MEMORY] = (double)step->bytes / ceilings->bytes_per_second * 1e3,
        [KILN_BOUND_LATENCY] = ceilings->step_ms,
    };
    step->bound = KILN_BOUND_LATENCY;
    for (int bound = KILN_BOUND_COMPUTE; bound < KILN_BOUND_LATENCY; bound++)
        if (limits_ms[bound] > limits_ms[step->bound])
            step->bound = bound;
    step->ideal_ms = limits_ms[step->bound];
}

kiln_status kiln_profile_add_ceilings(kiln_profile *profile, kiln_device *device,
                                      const kiln_observer *observer) {
    kiln_ceilings ceilings = {0};
    kiln_status status = find_ceilings(&(probe){device, profile->precision, observer}, &ceilings);
    if (kiln_status_code(status) == KILN_CANCELLED)
        return status;
    if (status) {
        kiln_notice(observer, "the ceilings of %s could not be measured: %s", device->id,
                    kiln_status_message(status));
        kiln_status_free(status);
        return NULL;
    }
    profile->ceilings = ceilings;
    for (int i = 0; i < profile->step_count; i++)
        set_bound(&ceilings, (kiln_step_profile *)&profile->steps[i]);
    return NULL;
}

const char *kiln_bound_name(kiln_bound bound) {
    static const char *const names[] = {
        [KILN_BOUND_UNKNOWN] = "unknown",
        [KILN_BOUND_COMPUTE] = "compute",
        [KILN_BOUND_MEMORY] = "memory",
        [KILN_BOUND_LATENCY] = "latency",
    };
    return names[bound];
}
