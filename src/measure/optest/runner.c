#include "measure/optest/runner.h"

#include "base/random.h"
#include "measure/agreement.h"
#include "measure/evaluator.h"
#include "measure/timing.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    GUARD_BYTES = 4096,
    GUARD_VALUE = 0xff, /* NaN as a float, which spoils whatever reads it */
    TIMED_MS = 40,
    MAX_DEFAULT_RUNS = 256,
};

/* The error allowed, as a share of a typical result. True FP32 is well within the first and TF32
 * is not; rounding operands to FP16 costs up to half of the second. */
#define FP32_SHARE 2e-4
#define FP16_SHARE 4e-3

/* Each FP32 addition rounds, so beyond this length a sum's share grows with the root of its length.
 * At the greatest growth the bound is about the one for whole networks. */
#define SHORT_SUM_TERMS 1024.0
#define GREATEST_GROWTH 4.0

/* e to the power of these overflows, so a softmax must subtract its maximum first. */
#define SOFTMAX_LOW 96.0f
#define SOFTMAX_HIGH 104.0f

typedef struct trial {
    const kiln_case_settings *settings;
    kiln_case_result *result;
    kiln_arena *lasting; /* the result's */
    kiln_arena scratch;
    kiln_case_graph built;
    kiln_evaluator evaluator;
    kiln_engine *engine;
    kiln_context *context;
    const void *inputs[KILN_MAX_CASE_INPUTS];
    const float *expected;
    float *actual;
    int64_t count; /* of both */
} trial;

/* ---- Values ---- */

static void spoil(float *values, int64_t count) {
    memset((char *)values - GUARD_BYTES, GUARD_VALUE, count * sizeof(float) + 2 * GUARD_BYTES);
}

static float *make_guarded(kiln_arena *arena, int64_t count) {
    char *bytes = kiln_arena_alloc(arena, count * sizeof(float) + 2 * GUARD_BYTES, 1);
    if (!bytes)
        return NULL;
    float *values = (float *)(bytes + GUARD_BYTES);
    spoil(values, count);
    return values;
}

static bool has_intact_guards(const float *values, int64_t count) {
    const unsigned char *start = (const unsigned char *)values;
    const unsigned char *end = (const unsigned char *)(values + count);
    for (int i = 0; i < GUARD_BYTES; i++)
        if (start[-1 - i] != GUARD_VALUE || end[i] != GUARD_VALUE)
            return false;
    return true;
}

static void fill_constant(const kiln_tensor *constant, uint32_t seed) {
    if (constant)
        kiln_random_fill(seed, -1, 1, constant->values->data,
                         kiln_shape_elements(&constant->shape));
}

static kiln_status make_values(trial *t, const kiln_op_case *c) {
    const kiln_graph *graph = t->built.graph;
    bool is_softmax = c->op == KILN_CASE_SOFTMAX;
    for (int port = 0; port < graph->inputs.count; port++) {
        int64_t count = kiln_shape_elements(&graph->inputs.items[port].tensor->shape);
        float *values = make_guarded(&t->scratch, count);
        if (!values)
            return kiln_no_memory();
        kiln_random_fill(kiln_random_bits(c->seed, port), is_softmax ? SOFTMAX_LOW : -1,
                         is_softmax ? SOFTMAX_HIGH : 1, values, count);
        t->inputs[port] = values;
    }
    fill_constant(t->built.weights, kiln_random_bits(c->seed, KILN_MAX_CASE_INPUTS));
    fill_constant(t->built.bias, kiln_random_bits(c->seed, KILN_MAX_CASE_INPUTS + 1));

    const kiln_tensor *output = graph->outputs.items[0].tensor;
    t->count = kiln_shape_elements(&output->shape);
    t->actual = make_guarded(&t->scratch, t->count);
    if (!t->actual)
        return kiln_no_memory();
    KILN_TRY(
        kiln_evaluator_start(&t->evaluator, graph, t->inputs, t->settings->threads, &t->scratch));
    const void *expected;
    KILN_TRY(kiln_evaluate(&t->evaluator, output, &expected));
    t->expected = expected;
    return NULL;
}

/* ---- The check ---- */

/* A value from [-1, 1] has a mean square of 1/3, and a product of two has 1/9. */
static double typical_result(const trial *t, const kiln_op_case *c) {
    double sum = sqrt((double)t->built.terms / 9);
    if (c->op == KILN_CASE_GEMM)
        return hypot(c->alpha * sum, c->beta * sqrt(1.0 / 3));
    if (c->op == KILN_CASE_SOFTMAX)
        return kiln_largest_magnitude((kiln_values){KILN_FLOAT32, t->expected, t->count});
    return t->built.terms ? hypot(sum, sqrt(1.0 / 3)) : 1;
}

static double find_bound(const trial *t, const kiln_op_case *c) {
    if (t->settings->tolerance >= 0)
        return t->settings->tolerance;
    if (t->result->precision == KILN_PRECISION_FP16)
        return FP16_SHARE * typical_result(t, c);
    bool only_moves = c->op == KILN_CASE_RESHAPE || c->op == KILN_CASE_MAXPOOL;
    double growth = fmin(fmax(sqrt((double)t->built.terms / SHORT_SUM_TERMS), 1), GREATEST_GROWTH);
    return only_moves ? 0 : FP32_SHARE * growth * typical_result(t, c);
}

static void find_worst(const trial *t) {
    kiln_case_result *result = t->result;
    result->error = -1;
    for (int64_t i = 0; i < t->count; i++) {
        double error = fabs((double)t->actual[i] - t->expected[i]);
        error = isnan(error) ? INFINITY : error;
        if (error > result->error) {
            result->error = error;
            result->worst_index = i;
        }
    }
    result->worst_actual = t->actual[result->worst_index];
    result->worst_expected = t->expected[result->worst_index];
}

static const char *describe_worst(const trial *t) {
    const kiln_case_result *result = t->result;
    const kiln_shape *shape = &t->built.graph->outputs.items[0].tensor->shape;
    int64_t at[4];
    for (int i = 0; i < 4; i++)
        at[i] = result->worst_index / kiln_shape_span(shape, i + 1, 4) % shape->dims[i];
    return kiln_arena_printf(t->lasting,
                             "element [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                             "] of %s is %.9g, not %.9g; the bound is %.3g",
                             at[0], at[1], at[2], at[3], kiln_shape_name(shape).text,
                             result->worst_actual, result->worst_expected, result->bound);
}

static const kiln_plan *plan_of(const trial *t) {
    return kiln_context_session(t->context, 0)->program->plan;
}

/* An operator without products may work on the FP32 input and output, even in an FP16 engine. */
static kiln_precision precision_that_ran(const trial *t) {
    if (t->built.terms)
        return kiln_engine_describe(t->engine).precision;
    const kiln_plan *plan = plan_of(t);
    for (int i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i]->precision == KILN_PRECISION_FP16)
            return KILN_PRECISION_FP16;
    return KILN_PRECISION_FP32;
}

static kiln_status run_and_check(trial *t) {
    kiln_case_result *result = t->result;
    spoil(t->actual, t->count);
    kiln_request request = {.inputs = t->inputs, .outputs = (void *[]){t->actual}};
    KILN_TRY(kiln_context_run(t->context, &request));
    result->precision = precision_that_ran(t);
    result->bound = find_bound(t, result->tested);
    find_worst(t);
    if (!has_intact_guards(t->actual, t->count)) {
        result->verdict = KILN_CASE_OVERRUN;
        result->problem = "the guard bytes next to the output were overwritten";
    } else if (result->error > result->bound) {
        result->verdict = KILN_CASE_WRONG;
        result->problem = describe_worst(t);
    }
    return result->verdict == KILN_CASE_PASSED || result->problem ? NULL : kiln_no_memory();
}

/* ---- Time and work ---- */

kiln_status kiln_time_case(kiln_context *context, const void *const *inputs, int runs,
                           kiln_arena *arena, kiln_latency *out_latency) {
    kiln_session *session = kiln_context_session(context, 0);
    for (int port = 0; port < session->program->plan->graph->inputs.count; port++)
        KILN_TRY(session->program->device->backend->write_input(session, port, inputs[port]));
    double first_ms, warm_up_ms[MAX_DEFAULT_RUNS];
    KILN_TRY(kiln_time_queued_runs(session, 1, &first_ms));
    int fitting = (int)fmin(ceil(TIMED_MS / fmax(first_ms, 1e-6)), MAX_DEFAULT_RUNS);
    KILN_TRY(kiln_time_queued_runs(session, fitting / 4, warm_up_ms));
    runs = runs ? runs : (int)kiln_max(fitting, 3);
    double *samples = KILN_NEW(arena, double, runs);
    if (!samples)
        return kiln_no_memory();
    KILN_TRY(kiln_time_queued_runs(session, runs, samples));
    *out_latency = kiln_summarize(samples, runs);
    return NULL;
}

/* The operator's own work, whatever copies the device adds: each operand is moved once. */
static void count_work(const trial *t) {
    const kiln_graph *graph = t->built.graph;
    kiln_case_result *result = t->result;
    for (int i = 0; i < graph->nodes.count; i++)
        result->flops += kiln_node_flops(graph->nodes.items[i]);
    result->bytes = t->count * (int64_t)sizeof(float);
    for (int port = 0; port < graph->inputs.count; port++)
        result->bytes += (int64_t)kiln_tensor_bytes(graph->inputs.items[port].tensor);
    if (!t->built.weights)
        return;
    int64_t weight_bytes = (int64_t)kiln_tensor_bytes(t->built.weights);
    result->bytes += result->precision == KILN_PRECISION_FP16 ? weight_bytes / 2 : weight_bytes;
    result->bytes += (int64_t)kiln_tensor_bytes(t->built.bias);
}

static kiln_status name_kernels(const trial *t) {
    const kiln_plan *plan = plan_of(t);
    const char *names = "";
    for (int i = 0; names && i < plan->steps.count; i++)
        names = kiln_arena_printf(t->lasting, "%s%s%s", names, i ? " + " : "",
                                  plan->steps.items[i]->kernel);
    if (!names)
        return kiln_no_memory();
    t->result->kernels = names;
    return NULL;
}

/* The second check finds a kernel that leaves something behind for its next run. */
static kiln_status try_device(trial *t) {
    kiln_case_result *result = t->result;
    kiln_graph *clone;
    KILN_TRY(kiln_graph_clone(t->built.graph, &clone));
    KILN_TRY(kiln_engine_build_graph(t->settings->device, kiln_case_op_names[result->tested->op],
                                     clone, &t->settings->build, &t->engine));
    KILN_TRY(kiln_context_create(t->engine, &t->context));
    KILN_TRY(run_and_check(t));
    KILN_TRY(name_kernels(t));
    count_work(t);
    if (result->verdict != KILN_CASE_PASSED)
        return NULL;
    kiln_latency latency;
    KILN_TRY(kiln_time_case(t->context, t->inputs, t->settings->runs, t->lasting, &latency));
    KILN_TRY(run_and_check(t));
    if (result->verdict == KILN_CASE_PASSED)
        result->latency = latency;
    return NULL;
}

static kiln_status run_trial(trial *t, const kiln_op_case *c) {
    KILN_TRY(kiln_case_build(c, &t->built));
    t->result->output = t->built.output;
    KILN_TRY(make_values(t, c));
    kiln_status status = try_device(t);
    if (!status || kiln_status_code(status) == KILN_CANCELLED)
        return status;
    t->result->verdict = KILN_CASE_ERROR;
    t->result->problem = kiln_arena_strdup(t->lasting, kiln_status_message(status));
    kiln_status_free(status);
    return t->result->problem ? NULL : kiln_no_memory();
}

kiln_status kiln_run_case(const kiln_case_settings *settings, const kiln_op_case *c,
                          kiln_arena *arena, kiln_case_result *out_result) {
    *out_result = (kiln_case_result){.tested = c,
                                     .kernels = "",
                                     .precision = settings->build.precision,
                                     .error = NAN,
                                     .bound = NAN};
    trial t = {.settings = settings, .result = out_result, .lasting = arena};
    kiln_status status = run_trial(&t, c);
    kiln_context_destroy(t.context);
    kiln_engine_destroy(t.engine);
    kiln_evaluator_stop(&t.evaluator);
    kiln_graph_destroy(t.built.graph);
    kiln_arena_free(&t.scratch);
    return status;
}
