/* Recovery from an FP16 overflow, on a CPU that poses as a GPU. The network doubles one number. */
#include "base/half.h"
#include "engine/engine.h"
#include "engine/scarcity.h"
#include "graph/builder.h"
#include "support/expect.h"

#include <kiln/profile.h>

#include <math.h>
#include <string.h>

static const kiln_backend *real;
static kiln_backend posing;
static _Thread_local bool has_overflowed;
static atomic_int compiles, notices;

static kiln_status compile(kiln_device *device, kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program) {
    compiles++;
    KILN_TRY(
        real->compile(device, graph, &(kiln_compile_options){KILN_PRECISION_FP32}, out_program));
    (*out_program)->precision = options->precision;
    return NULL;
}

static kiln_status submit(kiln_session *session, const kiln_bindings *bindings) {
    KILN_TRY(real->submit(session, &(kiln_bindings){bindings->inputs, bindings->outputs}));
    float *result = bindings->outputs[0];
    if (session->program->precision == KILN_PRECISION_FP16 && *result > KILN_HALF_MAX) {
        has_overflowed = true;
        *result = NAN;
    }
    return NULL;
}

static kiln_status wait_for_runs(kiln_session *session, int *out_overflow_step) {
    (void)session;
    *out_overflow_step = has_overflowed ? 0 : KILN_NO_OVERFLOW;
    has_overflowed = false;
    return NULL;
}

static void count_notice(void *user, const char *message) {
    (void)user;
    notices += strstr(message, "layer 'doubler'") ? 1 : 100;
}

typedef struct rig {
    kiln_device *device;
    kiln_engine *engine;
    kiln_context *context;
} rig;

static kiln_status build(kiln_device *device, kiln_engine **out_engine) {
    kiln_builder b = {0};
    KILN_TRY(kiln_graph_create(&b.graph));
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, 1));
    kiln_begin_layer(&b, "doubler", "test");
    kiln_add_output(&b, "y", kiln_emit_activation(&b, x, (kiln_activation){KILN_ACT_LINEAR, 2}));
    if (b.status) {
        kiln_graph_destroy(b.graph);
        return kiln_builder_take_status(&b);
    }
    kiln_build_options options = {.observer.notice = count_notice};
    return kiln_engine_build_graph(device, "net", b.graph, &options, out_engine);
}

static int set_up(void **state) {
    static rig r;
    KILN_EXPECT_OK(kiln_device_open("cpu", 1, NULL, &r.device));
    real = r.device->backend;
    posing = *real;
    posing.compile = compile;
    posing.submit = submit;
    posing.wait = wait_for_runs;
    r.device->backend = &posing;
    r.device->has_fp16 = r.device->prefers_fp16 = true;
    compiles = notices = 0;

    KILN_EXPECT_OK(build(r.device, &r.engine));
    KILN_EXPECT_OK(kiln_context_create(r.engine, &r.context));
    *state = &r;
    return 0;
}

static int tear_down(void **state) {
    rig *r = *state;
    kiln_context_destroy(r->context);
    kiln_engine_destroy(r->engine);
    kiln_device_close(r->device);
    return 0;
}

static kiln_status queue(kiln_context *context, const float *x, float *y) {
    return kiln_context_submit(
        context, &(kiln_request){(const void *[]){x}, (void *[]){y}, .on_device = true});
}

/* NaN after a failure. */
static float doubled(kiln_context *context, float x) {
    kiln_status status = kiln_context_run(context, &(kiln_request){(const void *[]){&x}});
    float y = status ? NAN : *(const float *)kiln_context_output(context, 0).data;
    kiln_status_free(status);
    return y;
}

static void an_overflow_is_redone_and_reported_once(void **state) {
    rig *r = *state;
    assert_true(doubled(r->context, 3) == 6);
    assert_int_equal(kiln_engine_describe(r->engine).precision, KILN_PRECISION_FP16);
    float *buffer = kiln_context_input_buffer(r->context, 0, 0);
    for (int turn = 0; turn < 2; turn++) {
        *buffer = 4e4f;
        KILN_EXPECT_OK(kiln_context_run(r->context, &(kiln_request){(const void *[]){buffer}}));
        assert_true(*(const float *)kiln_context_output(r->context, 0).data == 8e4f);
    }
    assert_int_equal(kiln_engine_describe(r->engine).precision, KILN_PRECISION_FP32);
    assert_int_equal(compiles, 2);
    assert_int_equal(notices, 1);
    assert_null(r->engine->variants->graph);
}

static void queued_runs_are_redone_in_order(void **state) {
    rig *r = *state;
    float chain[4] = {2e4f};
    for (int i = 0; i < 3; i++)
        KILN_EXPECT_OK(queue(r->context, &chain[i], &chain[i + 1]));
    KILN_EXPECT_OK(kiln_context_wait(r->context));
    assert_true(chain[2] == 8e4f && chain[3] == 16e4f);
}

static void too_many_runs_to_redo_is_an_error(void **state) {
    rig *r = *state;
    float x = 4e4f, y;
    for (int i = 0; i <= KILN_MAX_REDONE_RUNS; i++)
        KILN_EXPECT_OK(queue(r->context, &x, &y));
    KILN_EXPECT_FAILURE(kiln_context_wait(r->context), KILN_DEVICE_ERROR, "submit them again");
    assert_true(doubled(r->context, x) == 8e4f);
}

static void a_refused_run_spoils_none_that_are_queued(void **state) {
    rig *r = *state;
    float x = 4e4f, y[KILN_MAX_REDONE_RUNS];
    for (int i = 0; i < KILN_MAX_REDONE_RUNS; i++)
        KILN_EXPECT_OK(queue(r->context, &x, &y[i]));
    KILN_EXPECT_FAILURE(queue(r->context, &x, &x), KILN_BAD_ARGUMENT, "would overwrite input");
    KILN_EXPECT_OK(kiln_context_wait(r->context));
    assert_true(y[0] == 8e4f && y[KILN_MAX_REDONE_RUNS - 1] == 8e4f);
}

static void checking_the_flag_redoes_nothing(void **state) {
    rig *r = *state;
    float x = 4e4f, y;
    bool overflowed;
    for (int turn = 0; turn < 2; turn++) {
        KILN_EXPECT_OK(queue(r->context, &x, &y));
        KILN_EXPECT_OK(kiln_context_check_overflow(r->context, &overflowed));
        assert_true(turn == 0 ? overflowed && isnan(y) : !overflowed && y == 8e4f);
    }
}

static void *overflow_on_own_context(void *engine) {
    kiln_context *context;
    kiln_status_free(kiln_context_create(engine, &context));
    bool is_right = context && doubled(context, 4e4f) == 8e4f;
    kiln_context_destroy(context);
    return is_right ? engine : NULL;
}

static void threads_share_one_fallback(void **state) {
    rig *r = *state;
    pthread_t threads[8];
    for (size_t i = 0; i < KILN_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, overflow_on_own_context, r->engine), 0);
    for (size_t i = 0; i < KILN_COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(compiles, 2);
    assert_int_equal(notices, 1);
}

static void a_profile_times_the_fallback(void **state) {
    rig *r = *state;
    float x = 4e4f;
    kiln_profile *profile;
    kiln_profile_options options = {
        .inputs = (const void *[]){&x}, .runs = 2, .warmup_runs = 1, .skip_ceilings = true};
    KILN_EXPECT_OK(kiln_engine_profile(r->engine, &options, &profile));
    assert_int_equal(profile->precision, KILN_PRECISION_FP32);
    kiln_profile_free(profile);
}

/* A recovery that failed is tried again by the next run. */
static kiln_status recover(void *device) {
    kiln_engine *engine = NULL;
    kiln_context *context;
    KILN_TRY(build(device, &engine));
    kiln_status status = kiln_context_create(engine, &context);
    if (!status) {
        const float x = 4e4f;
        status = kiln_context_run(context, &(kiln_request){(const void *[]){&x}});
        const float *y = kiln_context_output(context, 0).data;
        assert_true(status ? !y && doubled(context, x) == 8e4f : *y == 8e4f);
    }
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    return status;
}

static void recovery_may_run_out_of_memory(void **state) {
    const rig *r = *state;
    kiln_test_fail_each_allocation(recover, r->device);
}

#define ON_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_RIG(an_overflow_is_redone_and_reported_once),
        ON_RIG(queued_runs_are_redone_in_order),
        ON_RIG(too_many_runs_to_redo_is_an_error),
        ON_RIG(a_refused_run_spoils_none_that_are_queued),
        ON_RIG(checking_the_flag_redoes_nothing),
        ON_RIG(threads_share_one_fallback),
        ON_RIG(recovery_may_run_out_of_memory),
        ON_RIG(a_profile_times_the_fallback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
