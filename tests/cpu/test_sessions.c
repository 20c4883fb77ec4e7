/* What the CPU device promises the program around it. */
#include "backend/host.h"
#include "base/random.h"
#include "graph/builder.h"
#include "support/expect.h"
#include "support/run.h"

#include <fenv.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIDE 48
#define CHANNELS 16
#define COUNT (CHANNELS * SIDE * SIDE)
#define CALLERS 3

static const kiln_backend *const cpu = &kiln_cpu_backend;

/* A caller of a program that is one convolution without a bias. */
typedef struct caller {
    kiln_session *session;
    float input[COUNT], output[COUNT], expected[COUNT];
} caller;

typedef struct fixture {
    kiln_device *device;
    kiln_program *program;
    caller callers[CALLERS];
} fixture;

static kiln_status submit(kiln_session *session, const float *input, float *output) {
    return cpu->submit(session, &(kiln_bindings){(const void *[]){input}, (void *[]){output}});
}

/* Asserts nothing, so that any thread or process may call it. */
static bool gives_expected(caller *c) {
    memset(c->output, 0xff, sizeof c->output);
    kiln_status status = submit(c->session, c->input, c->output);
    bool has_run = !status;
    kiln_status_free(status);
    return has_run && kiln_test_disagreement(c->expected, c->output, COUNT) == 0;
}

/* Convolutions without a bias, from each count of channels to the next. */
static kiln_graph *convolutions(const int64_t *channels, size_t count, int side, int size) {
    kiln_builder b = {0};
    KILN_EXPECT_OK(kiln_graph_create(&b.graph));
    kiln_begin_layer(&b, "convolutions", "test");
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, channels[0], side, side));
    for (size_t i = 1; i < count; i++) {
        kiln_shape shape = KILN_SHAPE(channels[i], channels[i - 1], size, size);
        kiln_tensor *weights;
        KILN_EXPECT_OK(kiln_graph_add_constant(b.graph, KILN_FLOAT32, &shape, &weights));
        kiln_random_fill(i, -1, 1, weights->values->data, kiln_shape_elements(&shape));
        x = kiln_emit_conv(&b, x, weights, NULL, kiln_square_window(size, 1, size / 2), 1);
    }
    kiln_add_output(&b, "y", x);
    KILN_EXPECT_OK(kiln_builder_take_status(&b));
    KILN_EXPECT_OK(kiln_graph_link(b.graph));
    return b.graph;
}

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    assert_non_null(f);
    kiln_graph *graph = convolutions((int64_t[]){CHANNELS, CHANNELS}, 2, SIDE, 3);
    KILN_EXPECT_OK(kiln_test_open_device("cpu", 2, &f->device));
    KILN_EXPECT_OK(cpu->compile(f->device, graph, &(kiln_compile_options){0}, &f->program));
    for (int i = 0; i < CALLERS; i++) {
        caller *c = &f->callers[i];
        KILN_EXPECT_OK(cpu->create_session(f->program, &c->session));
        kiln_random_fill(i, -1, 1, c->input, COUNT);
        KILN_EXPECT_OK(submit(c->session, c->input, c->expected));
    }
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    for (int i = 0; i < CALLERS; i++)
        cpu->destroy_session(f->callers[i].session);
    cpu->destroy_program(f->program);
    cpu->close(f->device);
    free(f);
    return 0;
}

static void *run_often(void *context) {
    for (int i = 0; i < 20; i++) {
        if (!gives_expected(context))
            return NULL;
    }
    return context;
}

static void sessions_run_at_once(void **state) {
    fixture *f = *state;
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_often, &f->callers[i]), 0);
    for (int i = 0; i < CALLERS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

static void a_forked_child_runs(void **state) {
    fixture *f = *state;
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        _exit(gives_expected(&f->callers[0]) ? 0 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void denormals_are_zero_only_inside_a_run(void **state) {
    caller *c = ((fixture *)*state)->callers;
    for (int i = 0; i < COUNT; i++)
        c->input[i] = FLT_MIN / 2;
    memset(c->expected, 0, sizeof c->expected);
    assert_true(gives_expected(c));
    volatile float smallest = FLT_MIN;
    assert_true(smallest / 2 > 0);
}

static void the_callers_rounding_is_ignored_and_kept(void **state) {
    fesetround(FE_UPWARD);
    bool is_same = gives_expected(((fixture *)*state)->callers);
    volatile float one = 1;
    volatile float sum = one + FLT_MIN;
    fesetround(FE_TONEAREST);
    assert_true(is_same);
    assert_true(sum > 1);
}

static void weights_are_dropped_once_packed(void **state) {
    const kiln_graph *graph = ((fixture *)*state)->program->plan->graph;
    assert_int_equal(kiln_host_constant_bytes(graph), 0);
}

/* Large layers, so that the pages of one's weights are reused for the next one's. That needs
 * the graph's only reference to them, which kiln_test_check's clone would not have. */
static void reused_pages_give_right_answers(void **state) {
    (void)state;
    const int64_t channels[] = {700, 333, 601, 250, 403};
    kiln_graph *graph = convolutions(channels, KILN_COUNT_OF(channels), 2, 1);
    const kiln_tensor *y = graph->outputs.items[0].tensor;
    kiln_arena arena = {0};
    void **inputs, **expected;
    KILN_EXPECT_OK(kiln_test_make_inputs(&arena, graph, 1, &inputs));
    KILN_EXPECT_OK(kiln_test_evaluate(&arena, graph, inputs, &expected));

    kiln_device *device;
    kiln_program *program;
    kiln_session *session;
    float output[403 * 2 * 2];
    KILN_EXPECT_OK(kiln_test_open_device("cpu", 2, &device));
    KILN_EXPECT_OK(cpu->compile(device, graph, &(kiln_compile_options){0}, &program));
    KILN_EXPECT_OK(cpu->create_session(program, &session));
    KILN_EXPECT_OK(submit(session, inputs[0], output));
    KILN_EXPECT_OK(kiln_test_compare(y, expected[y->id], output, KILN_PRECISION_FP32));
    cpu->destroy_session(session);
    cpu->destroy_program(program);
    cpu->close(device);
    kiln_arena_free(&arena);
}

static void bad_options_are_named(void **state) {
    (void)state;
    kiln_device *device;
    KILN_EXPECT_FAILURE(cpu->open(&(kiln_device_options){.threads = -1}, &device),
                        KILN_BAD_ARGUMENT, "thread count");
    KILN_EXPECT_FAILURE(cpu->open(&(kiln_device_options){.index = 1}, &device), KILN_UNAVAILABLE,
                        "cpu:1");
    setenv("KILN_CPU_ISA", "mmx", 1);
    KILN_EXPECT_FAILURE(cpu->open(&(kiln_device_options){0}, &device), KILN_BAD_ARGUMENT,
                        "KILN_CPU_ISA is 'mmx'");
    unsetenv("KILN_CPU_ISA");
}

#define WITH_PROGRAM(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_PROGRAM(sessions_run_at_once),
        WITH_PROGRAM(a_forked_child_runs),
        WITH_PROGRAM(denormals_are_zero_only_inside_a_run),
        WITH_PROGRAM(weights_are_dropped_once_packed),
        WITH_PROGRAM(the_callers_rounding_is_ignored_and_kept),
        cmocka_unit_test(reused_pages_give_right_answers),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
