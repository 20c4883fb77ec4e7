/* The CUDA back end's use of the driver and of NVRTC, on machines that need not be there. */
#include "backend/cuda/device.h"
#include "cuda/stand_in.h"
#include "engine/scarcity.h"
#include "gpu/rig.h"
#include "operators/case.h"
#include "optimize/optimize.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHANNELS = 64,
    SIDE = 12,
    VALUES = CHANNELS * SIDE * SIDE
};

static const kiln_backend *const cuda = &kiln_cuda_backend;
static const stand_in_machine hopper = {90, 13000, 227, 13, 0, 120, .countdown = -1};
static _Alignas(16) float input[VALUES], output[VALUES], other_output[VALUES];

/* Two branches, which can run side by side. */
static kiln_graph *network(void) {
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, CHANNELS, SIDE, SIDE));
    kiln_tensor *branches[2];
    for (int i = 0; i < 2; i++) {
        kiln_shape shape = KILN_SHAPE(CHANNELS, CHANNELS, 2 * i + 1, 2 * i + 1);
        branches[i] = kiln_emit_conv(&b, x, rig_weights(&b, shape, 0.1f), NULL,
                                     kiln_square_window(2 * i + 1, 1, i), 1);
    }
    return rig_end(&b, kiln_emit_binary(&b, KILN_BINARY_MAX, branches[0], branches[1]));
}

static kiln_status submit(kiln_session *session, float *to, CUstream stream_or_null) {
    return cuda->submit(
        session, &(kiln_bindings){(const void *[]){input}, (void *[]){to}, .on_device = true,
                                  .has_stream = stream_or_null != NULL, .stream = stream_or_null});
}

static kiln_status use_session(kiln_session *session) {
    struct CUstream_st stream = {0};
    double times[8];
    int overflow;
    KILN_TRY(cuda->submit(session, &(kiln_bindings){(const void *[]){input}, (void *[]){output}}));
    KILN_TRY(submit(session, output, &stream));
    KILN_TRY(cuda->wait(session, &overflow));
    KILN_TRY(cuda->time_runs(session, 2, times));
    return cuda->time_steps(session, times);
}

static kiln_status use_device(kiln_device *device, const kiln_graph *original) {
    kiln_graph *graph;
    kiln_program *program;
    KILN_TRY(kiln_graph_clone(original, &graph));
    KILN_TRY(cuda->compile(device, graph, &(kiln_compile_options){KILN_PRECISION_FP16}, &program));
    kiln_session *session;
    kiln_status status = cuda->create_session(program, &session);
    if (!status)
        status = use_session(session);
    cuda->destroy_session(session);
    cuda->destroy_program(program);
    return status;
}

static kiln_status live_a_life(void *graph) {
    kiln_device *device;
    kiln_status status = cuda->open(&(kiln_device_options){.threads = 1}, &device);
    if (!status)
        status = use_device(device, graph);
    cuda->close(device);
    assert_int_equal(machine.live, 0);
    assert_int_equal(machine.context_depth, 0);
    return status;
}

static void each_machine_gets_code_that_it_can_run(void **state) {
    static const struct {
        stand_in_machine machine;
        const char *options;
        bool overlaps, has_wgmma;
    } cases[] = {
        {{53, 10020, 48, 10, 2}, "=compute_53 --std=c++14 --disable-warnings "},
        {{61, 13000, 48, 12, 9, 120},
         "=sm_61 --std=c++17 --disable-warnings --minimal --no-cache "},
        {{75, 12020, 64, 11, 8, 90}, "=sm_75 --std=c++17 --disable-warnings "},
        {{87, 11040, 163, 11, 4, 87}, "=sm_87 "},
        {{89, 12040, 99, 11, 7, 87}, "=compute_87 "},
        {{90, 11080, 227, 11, 8, 90}, "=sm_90 "},
        {{90, 12020, 227, 12, 9, 120}, "=sm_90a ", false, true},
        {{90, 13000, 227, 12, 1, 90}, "=sm_90a ", true, false},
        {{90, 13000, 227, 13, 5, 120}, "=sm_90a ", true, true},
        {{120, 12080, 99, 12, 4, 90}, "=compute_90 ", true},
        {{120, 14000, 99, 13, 0, 120}, "=sm_120 ", true},
    };
    setenv("KILN_GPU_CANDIDATES", "48", 1);
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        machine = cases[i].machine;
        machine.countdown = -1;
        KILN_EXPECT_OK(live_a_life(*state));
        assert_non_null(strstr(machine.options, cases[i].options));
        assert_int_equal(machine.overlaps > 0, cases[i].overlaps);
        assert_int_equal(machine.tensor_maps > 0, cases[i].has_wgmma);
    }
    setenv("KILN_GPU_CANDIDATES", "1", 1);
}

/* Tuning launches every candidate, and the stand-in checks each launch and its tensor map. */
static void every_tiling_keeps_within_the_limits(void **state) {
    (void)state;
    static const stand_in_machine machines[] = {{75, 13000, 64, 13, 0, 120},
                                                {90, 13000, 227, 13, 0, 120}};
    setenv("KILN_GPU_CANDIDATES", "48", 1);
    for (size_t i = 0; i < KILN_COUNT_OF(machines); i++) {
        machine = machines[i];
        machine.countdown = -1;
        kiln_device *device;
        KILN_EXPECT_OK(cuda->open(&(kiln_device_options){.threads = 1}, &device));
        for (const operator_case *test = conv_cases; test->name; test++) {
            kiln_builder b = {0};
            kiln_program *program;
            KILN_EXPECT_OK(case_build(test, &(case_builder){&b, .is_embedded = true}));
            KILN_EXPECT_OK(kiln_optimize(b.graph));
            KILN_EXPECT_OK(cuda->compile(device, b.graph,
                                         &(kiln_compile_options){KILN_PRECISION_FP16}, &program));
            cuda->destroy_program(program);
        }
        cuda->close(device);
    }
    setenv("KILN_GPU_CANDIDATES", "1", 1);
}

static void a_machine_that_cannot_is_told_what_to_install(void **state) {
    static const struct {
        stand_in_machine machine;
        const char *advice;
    } cases[] = {
        {{86, 12040, 99, 13, 0, 120}, "install NVRTC 12,"},
        {{61, 13000, 48, 13, 0, 120}, "install NVRTC 12,"},
        {{37, 11040, 48, 12, 0, 90}, "install NVRTC 11.2,"},
        {{53, 10000, 48, 10, 0}, "too old"},
        {{30, 11040, 48, 11, 4, 87}, "too old"},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        machine = cases[i].machine;
        machine.countdown = -1;
        KILN_EXPECT_FAILURE(live_a_life(*state), KILN_UNAVAILABLE, cases[i].advice);
    }
}

static void an_old_compiler_leaves_the_hosts_locale_alone(void **state) {
    if (!setlocale(LC_NUMERIC, "C.UTF-8"))
        skip();
    machine = (stand_in_machine){86, 12000, 99, 11, 8, 90, .countdown = -1};
    KILN_EXPECT_OK(live_a_life(*state));
    assert_string_equal(setlocale(LC_NUMERIC, NULL), "C.UTF-8");
    setlocale(LC_NUMERIC, "C");
}

static void every_failed_call_is_an_error_and_leaks_nothing(void **state) {
    long position = 0, unnoticed = 0;
    for (bool was_failed = true; was_failed; position++) {
        machine = hopper;
        machine.countdown = position;
        kiln_status status = live_a_life(*state);
        was_failed = machine.countdown < 0;
        unnoticed += was_failed && !status;
        if (status)
            KILN_EXPECT_FAILURE(status, KILN_DEVICE_ERROR, "failed on request");
    }
    assert_true(position > 100);
    assert_int_equal(unnoticed, 1); /* the wait before a session is destroyed */
}

static void every_failed_allocation_is_an_error_and_leaks_nothing(void **state) {
    machine = hopper;
    kiln_test_fail_each_allocation(live_a_life, *state);
}

static rig open_rig(const kiln_graph *graph) {
    kiln_device *device;
    machine = hopper;
    KILN_EXPECT_OK(cuda->open(&(kiln_device_options){.threads = 1}, &device));
    return rig_build(device, graph, (kiln_compile_options){KILN_PRECISION_FP16});
}

static void close_rig(rig *r) {
    kiln_device *device = r->program->device;
    rig_free(r);
    cuda->close(device);
    assert_int_equal(machine.live, 0);
}

static void a_callers_stream_may_be_destroyed_after_its_run(void **state) {
    struct CUstream_st first = {0}, second = {0};
    rig r = open_rig(*state);
    KILN_EXPECT_OK(submit(r.session, output, &first));
    first.is_destroyed = true;
    KILN_EXPECT_OK(submit(r.session, output, &second));
    assert_int_equal(second.awaited, first.work);
    second.is_destroyed = true;
    close_rig(&r);
}

static void memory_out_of_the_kernels_reach_is_copied(void **state) {
    rig r = open_rig(*state);
    output[0] = other_output[0] = 1;
    machine.out_of_reach = other_output;
    KILN_EXPECT_OK(submit(r.session, output, NULL));
    KILN_EXPECT_OK(submit(r.session, other_output, NULL));
    assert_true(output[0] == 1 && other_output[0] == 0); /* only a copy writes anything here */
    close_rig(&r);
}

static void a_failed_update_is_made_up_for(void **state) {
    rig r = open_rig(*state);
    KILN_EXPECT_OK(submit(r.session, output, NULL));
    machine.countdown = 0;
    KILN_EXPECT_FAILURE(submit(r.session, other_output, NULL), KILN_DEVICE_ERROR, "SetParams");
    machine.updates = 0;
    KILN_EXPECT_OK(submit(r.session, other_output, NULL));
    assert_true(machine.updates > 0);
    close_rig(&r);
}

static void a_lost_context_or_a_lost_run_is_an_error(void **state) {
    int overflow;
    rig r = open_rig(*state);
    machine.has_lost_context = true;
    KILN_EXPECT_FAILURE(submit(r.session, output, NULL), KILN_DEVICE_ERROR, "lost its context");
    machine.has_lost_context = false;
    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    machine.loses_copies = true;
    KILN_EXPECT_OK(cuda->submit(r.session, &(kiln_bindings){(const void *[]){input}, r.outputs}));
    KILN_EXPECT_FAILURE(cuda->wait(r.session, &overflow), KILN_DEVICE_ERROR, "abandoned the run");
    close_rig(&r);
}

static int make_network(void **state) {
    *state = network();
    return 0;
}

static int destroy_network(void **state) {
    kiln_graph_destroy(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_machine_gets_code_that_it_can_run),
        cmocka_unit_test(every_tiling_keeps_within_the_limits),
        cmocka_unit_test(a_machine_that_cannot_is_told_what_to_install),
        cmocka_unit_test(an_old_compiler_leaves_the_hosts_locale_alone),
        cmocka_unit_test(every_failed_call_is_an_error_and_leaks_nothing),
        cmocka_unit_test(every_failed_allocation_is_an_error_and_leaks_nothing),
        cmocka_unit_test(a_callers_stream_may_be_destroyed_after_its_run),
        cmocka_unit_test(memory_out_of_the_kernels_reach_is_copied),
        cmocka_unit_test(a_failed_update_is_made_up_for),
        cmocka_unit_test(a_lost_context_or_a_lost_run_is_an_error),
    };
    setenv("KILN_CACHE_DIR", "/dev/null/unwritable", 1);
    setenv("KILN_GPU_CANDIDATES", "1", 1);
    unsetenv("KILN_GPU_CANDIDATE");
    unsetenv("KILN_CUDA_TARGET");
    return cmocka_run_group_tests(tests, make_network, destroy_network);
}
