/* The shared GPU code over a make-believe driver, which can fail, refuse and be slow on request.
 * Its memory is the host's, and its kernels do nothing. */
#include "backend/gpu/program.h"
#include "engine/scarcity.h"
#include "gpu/rig.h"
#include "operators/case.h"
#include "optimize/optimize.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct kiln_gpu_sequence {
    const kiln_gpu_launch *launches;
    int count;
};

static struct {
    long countdown;       /* to the call that fails */
    int live, updates;    /* objects that are not yet destroyed; calls of update_sequence */
    int refused_compiles; /* the next so many */
    int granted_threads;
    int stray_index; /* unless 0, the last kernel writes this element of its output */
    double kernel_ms;
    const char *fast_name; /* kernels with this in their name take half as long */
} fake;

static kiln_status may_fail(void) {
    return fake.countdown-- == 0 ? kiln_fail(KILN_DEVICE_ERROR, "failed on request") : NULL;
}

/* Stands for any call that makes something. */
static kiln_status make(size_t bytes, void *out_pointer) {
    void *object = NULL;
    kiln_status status = may_fail();
    if (!status && !(object = calloc(1, bytes)))
        status = kiln_no_memory();
    fake.live += object != NULL;
    memcpy(out_pointer, &object, sizeof object);
    return status;
}

static void unmake(void *object) {
    fake.live -= object != NULL;
    free(object);
}

static kiln_status compile(kiln_gpu_device *device, const char *source, kiln_blob **out_binary) {
    (void)device, (void)source;
    if (fake.refused_compiles-- > 0)
        return kiln_fail(KILN_UNSUPPORTED, "too many registers");
    KILN_TRY(may_fail());
    return kiln_blob_create(1, out_binary);
}

static kiln_status load(kiln_gpu_device *device, const kiln_blob *binary,
                        const kiln_gpu_kernel *kernel, kiln_gpu_function **out_function) {
    (void)device, (void)binary;
    *out_function = NULL;
    return kernel->threads > fake.granted_threads ? kiln_fail(KILN_UNSUPPORTED, "too many threads")
                                                  : make(1, out_function);
}

static void unload(kiln_gpu_device *device, kiln_gpu_function *function) {
    (void)device;
    unmake(function);
}

static kiln_status allocate(kiln_gpu_device *device, size_t bytes, kiln_gpu_memory **out_memory) {
    *out_memory = NULL;
    return bytes > device->max_allocation ? kiln_no_memory() : make(bytes, out_memory);
}

static void release(kiln_gpu_device *device, kiln_gpu_memory *memory) {
    (void)device;
    unmake(memory);
}

static kiln_status allocate_pinned(kiln_gpu_device *device, size_t bytes, void **out_host) {
    (void)device;
    return make(bytes, out_host);
}

static void release_pinned(kiln_gpu_device *device, void *host) {
    (void)device;
    unmake(host);
}

static kiln_status create_queue(kiln_gpu_device *device, kiln_gpu_queue **out_queue) {
    (void)device;
    return make(1, out_queue);
}

static void destroy_queue(kiln_gpu_queue *queue) {
    unmake(queue);
}

static kiln_status finish(kiln_gpu_queue *queue) {
    (void)queue;
    return may_fail();
}

static kiln_status upload(kiln_gpu_queue *queue, kiln_gpu_address to, const void *from,
                          size_t bytes) {
    memcpy((char *)to.memory + to.offset, from, bytes);
    return finish(queue);
}

static kiln_status download(kiln_gpu_queue *queue, void *to, kiln_gpu_address from, size_t bytes) {
    memcpy(to, (char *)from.memory + from.offset, bytes);
    return finish(queue);
}

static kiln_status use_stream(kiln_gpu_queue *queue, bool has_stream, void *stream) {
    (void)has_stream, (void)stream;
    return finish(queue);
}

static bool can_reach(kiln_gpu_device *device, const void *pointer) {
    (void)device, (void)pointer;
    return true;
}

static kiln_status create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                   int count, kiln_gpu_sequence **out_sequence) {
    (void)queue;
    KILN_TRY(make(sizeof **out_sequence, out_sequence));
    **out_sequence = (kiln_gpu_sequence){launches, count};
    return NULL;
}

static void destroy_sequence(kiln_gpu_sequence *sequence) {
    unmake(sequence);
}

static kiln_status update_sequence(kiln_gpu_sequence *sequence, int index) {
    assert_in_range(index, 0, sequence->count - 1);
    fake.updates++;
    return may_fail();
}

static kiln_status run_sequence(kiln_gpu_sequence *sequence) {
    const kiln_gpu_launch *last = &sequence->launches[sequence->count - 1];
    const kiln_gpu_address output = last->addresses[1];
    if (fake.stray_index)
        ((float *)((char *)output.memory + output.offset))[fake.stray_index] = 0;
    return may_fail();
}

static double launch_ms(const kiln_gpu_launch *launch) {
    return strstr(launch->kernel->name, fake.fast_name) ? fake.kernel_ms / 2 : fake.kernel_ms;
}

static kiln_status time_launches(kiln_gpu_sequence *sequence, double *out_ms) {
    for (int i = 0; i < sequence->count; i++)
        out_ms[i] = launch_ms(&sequence->launches[i]);
    return may_fail();
}

static kiln_status time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    double sum = 0;
    for (int i = 0; i < sequence->count; i++)
        sum += launch_ms(&sequence->launches[i]);
    for (int i = 0; i < count; i++)
        out_ms[i] = sum;
    return may_fail();
}

static const kiln_gpu_driver driver = {
    .files = (const kiln_embedded_file[]){{"prelude.h", "", 0}, {0}},
    .compile = compile,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .upload = upload,
    .download = download,
    .finish = finish,
    .use_stream = use_stream,
    .mark_stream = finish,
    .can_reach = can_reach,
    .create_sequence = create_sequence,
    .destroy_sequence = destroy_sequence,
    .update_sequence = update_sequence,
    .run_sequence = run_sequence,
    .time_runs = time_runs,
    .time_launches = time_launches,
};

static const kiln_backend backend = {.name = "fake", KILN_GPU_BACKEND_FUNCTIONS};

static kiln_gpu_device fresh_device(void) {
    fake = (__typeof__(fake)){
        .countdown = -1, .granted_threads = 256, .kernel_ms = 0.002, .fast_name = "pool 2x2"};
    return (kiln_gpu_device){.base = {&backend, "fake", .is_gpu = true},
                             .driver = &driver,
                             .compute_units = 4,
                             .max_threads = 256,
                             .sure_threads = 64,
                             .max_shared_bytes = 16 << 10,
                             .max_allocation = 1 << 30,
                             .host_threads = 1};
}

enum {
    POOL_STEP = 1
};

/* With `layers` convolutions, of `channels` x `channels` x 9 weights each. */
static kiln_graph *network(int channels, int layers) {
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, channels, 8, 8));
    for (int i = 0; i < layers; i++) {
        x = kiln_emit_conv(&b, x, rig_weights(&b, KILN_SHAPE(channels, channels, 3, 3), 0.1f), NULL,
                           kiln_square_window(3, 1, 1), 1);
        if (i == 0)
            x = kiln_emit_pool(&b, x, (kiln_pool_attrs){.window = kiln_square_window(3, 1, 1)});
    }
    return rig_end(&b, kiln_emit_softmax(&b, x, 1));
}

static const kiln_compile_options tuned = {KILN_PRECISION_FP32};

static kiln_status use_session(kiln_session *session) {
    static float input[16 * 8 * 8], output[16 * 8 * 8];
    double times[8];
    int overflow;
    KILN_TRY(
        backend.submit(session, &(kiln_bindings){(const void *[]){input}, (void *[]){output}}));
    KILN_TRY(backend.wait(session, &overflow));
    KILN_TRY(backend.write_input(session, 0, input));
    KILN_TRY(backend.time_steps(session, times));
    KILN_TRY(backend.run_step(session, 0));
    return backend.read_tensor(session, session->program->plan->graph->inputs.items[0].tensor,
                               output);
}

static kiln_status live_a_life(kiln_gpu_device *device, kiln_graph *graph) {
    kiln_program *program;
    KILN_TRY(backend.compile(&device->base, graph, &tuned, &program));
    kiln_session *session;
    kiln_status status = backend.create_session(program, &session);
    if (!status)
        status = use_session(session);
    backend.destroy_session(session);
    backend.destroy_program(program);
    return status;
}

static void every_failed_call_is_an_error_and_leaks_nothing(void **state) {
    (void)state;
    setenv("KILN_GPU_CANDIDATES", "2", 1);
    long position = 0, unnoticed = 0;
    for (bool was_failed = true; was_failed; position++) {
        kiln_gpu_device device = fresh_device();
        fake.countdown = position;
        kiln_status status = live_a_life(&device, network(16, 1));
        was_failed = fake.countdown < 0;
        unnoticed += was_failed && !status;
        if (status)
            KILN_EXPECT_FAILURE(status, KILN_DEVICE_ERROR, "failed on request");
        assert_int_equal(fake.live, 0);
    }
    unsetenv("KILN_GPU_CANDIDATES");
    assert_true(position > 30);
    assert_int_equal(unnoticed,
                     2); /* the change of stream and the wait before a session is destroyed */
}

static kiln_status live_on_a_clone(void *original) {
    kiln_gpu_device device = fresh_device();
    kiln_graph *graph;
    KILN_TRY(kiln_graph_clone(original, &graph));
    kiln_status status = live_a_life(&device, graph);
    assert_int_equal(fake.live, 0);
    return status;
}

static void every_failed_allocation_is_an_error_and_leaks_nothing(void **state) {
    (void)state;
    setenv("KILN_GPU_CANDIDATES", "2", 1);
    kiln_graph *graph = network(16, 1);
    kiln_test_fail_each_allocation(live_on_a_clone, graph);
    kiln_graph_destroy(graph);
    unsetenv("KILN_GPU_CANDIDATES");
}

static void a_write_next_to_an_output_is_an_error(void **state) {
    (void)state;
    kiln_gpu_device device = fresh_device();
    fake.stray_index = 16 * 8 * 8 - 1;
    KILN_EXPECT_OK(live_a_life(&device, network(16, 1)));
    fake.stray_index++;
    KILN_EXPECT_FAILURE(live_a_life(&device, network(16, 1)), KILN_DEVICE_ERROR,
                        "after output 'y'");
    fake.stray_index = -1;
    KILN_EXPECT_FAILURE(live_a_life(&device, network(16, 1)), KILN_DEVICE_ERROR,
                        "before output 'y'");
}

static void the_fastest_candidate_wins(void **state) {
    (void)state;
    static const char *const names[] = {"pool 1x1", "pool 4x2"};
    for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
        kiln_gpu_device device = fresh_device();
        fake.fast_name = names[i];
        kiln_program *program;
        KILN_EXPECT_OK(backend.compile(&device.base, network(16, 2), &tuned, &program));
        assert_non_null(strstr(program->plan->steps.items[POOL_STEP]->kernel, names[i]));
        backend.destroy_program(program);
    }
}

static void a_small_device_gets_small_groups_and_allocations(void **state) {
    (void)state;
    for (int skip_tuning = 0; skip_tuning < 2; skip_tuning++) {
        kiln_gpu_device device = fresh_device();
        fake.granted_threads = 64;
        fake.kernel_ms = 1;
        device.max_allocation = 2 << 20;
        kiln_program *program;
        const kiln_compile_options options = {KILN_PRECISION_FP32, skip_tuning};
        KILN_EXPECT_OK(backend.compile(&device.base, network(128, 8), &options, &program));
        assert_true(((kiln_gpu_program *)program)->weights.count > 2);
        backend.destroy_program(program);

        fake.granted_threads = 1;
        KILN_EXPECT_FAILURE(backend.compile(&device.base, network(16, 1), &options, &program),
                            KILN_UNSUPPORTED, "too many threads");
        assert_int_equal(fake.live, 0);
    }
}

static void a_layer_may_be_larger_than_any_allocation(void **state) {
    (void)state;
    kiln_gpu_device device = fresh_device();
    device.max_allocation = 4 << 20;
    kiln_program *program;
    const kiln_compile_options options = {KILN_PRECISION_FP32, true};
    KILN_EXPECT_OK(backend.compile(&device.base, network(384, 1), &options, &program));
    assert_true(program->weight_bytes > device.max_allocation);
    backend.destroy_program(program);
}

static void expect_small_kernels(const operator_case *test, kiln_dtype float_type) {
    kiln_gpu_device device = fresh_device();
    device.max_threads = device.sure_threads = KILN_GPU_LEAST_THREADS;
    device.max_shared_bytes = KILN_GPU_LEAST_SHARED_BYTES;
    kiln_builder b = {0};
    kiln_gpu_lowered lowered;
    KILN_EXPECT_OK(
        case_build(test, &(case_builder){&b, .is_embedded = float_type == KILN_FLOAT16}));
    KILN_EXPECT_OK(kiln_optimize(b.graph));
    KILN_EXPECT_OK(kiln_annotate(
        kiln_gpu_lower_graph(&device, b.graph, (kiln_gpu_wishes){float_type, 1}, &lowered), "%s",
        test->name));
    for (int i = 0; i < lowered.tasks.count; i++)
        assert_in_range(lowered.tasks.items[i].candidates.items[0].threads, 1, device.max_threads);
    kiln_plan_destroy(lowered.plan);
}

static void the_least_device_has_a_kernel_for_every_case(void **state) {
    (void)state;
    for (size_t i = 0; case_families[i]; i++) {
        for (const operator_case *test = case_families[i]; test->name; test++) {
            expect_small_kernels(test, KILN_FLOAT16);
            expect_small_kernels(test, KILN_FLOAT32);
        }
    }
}

static void a_tensor_that_would_overflow_an_index_is_refused(void **state) {
    (void)state;
    kiln_gpu_device device = fresh_device();
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, INT32_MAX));
    x = kiln_emit_softmax(&b, x, 1);
    kiln_program *program;
    KILN_EXPECT_FAILURE(backend.compile(&device.base, rig_end(&b, x), &tuned, &program),
                        KILN_UNSUPPORTED, "try a smaller batch");
}

static void a_kernel_that_the_compiler_refuses_is_passed_over(void **state) {
    (void)state;
    kiln_gpu_device device = fresh_device();
    fake.refused_compiles = 1;
    KILN_EXPECT_OK(live_a_life(&device, network(16, 1)));
    fake.refused_compiles = INT_MAX;
    KILN_EXPECT_FAILURE(live_a_life(&device, network(16, 1)), KILN_UNSUPPORTED,
                        "too many registers");
    assert_int_equal(fake.live, 0);
}

static void device_memory_is_used_in_place_or_copied(void **state) {
    (void)state;
    static _Alignas(16) float input[16 * 8 * 8 + 1], output[16 * 8 * 8 + 1];
    kiln_gpu_device device = fresh_device();
    kiln_graph *graph = network(16, 1);
    rig r = rig_build(&device.base, graph, tuned);
    kiln_bindings bindings = {(const void *[]){input}, (void *[]){output}, .on_device = true};
    output[1] = output[2] = 5;
    for (int run = 0; run < 2; run++) {
        KILN_EXPECT_OK(backend.submit(r.session, &bindings));
        assert_int_equal(fake.updates, 2); /* the first launch and the last, once */
    }
    assert_true(output[1] == 5);

    bindings.outputs = (void *[]){output + 1};
    bindings.output_bytes = (size_t[]){sizeof(float)};
    KILN_EXPECT_OK(backend.submit(r.session, &bindings));
    assert_int_equal(fake.updates, 3);
    assert_true(output[1] == 0 && output[2] == 5);

    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    assert_int_equal(fake.updates, 4);
    rig_free(&r);
    kiln_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_failed_call_is_an_error_and_leaks_nothing),
        cmocka_unit_test(every_failed_allocation_is_an_error_and_leaks_nothing),
        cmocka_unit_test(a_write_next_to_an_output_is_an_error),
        cmocka_unit_test(the_fastest_candidate_wins),
        cmocka_unit_test(a_small_device_gets_small_groups_and_allocations),
        cmocka_unit_test(a_layer_may_be_larger_than_any_allocation),
        cmocka_unit_test(the_least_device_has_a_kernel_for_every_case),
        cmocka_unit_test(a_tensor_that_would_overflow_an_index_is_refused),
        cmocka_unit_test(a_kernel_that_the_compiler_refuses_is_passed_over),
        cmocka_unit_test(device_memory_is_used_in_place_or_copied),
    };
    setenv("KILN_CACHE_DIR", "/dev/null/unwritable", 1);
    unsetenv("KILN_GPU_CANDIDATE");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
