/* The operator tester must catch kernels that nntest would pass. They are made by wrapping the CPU
 * back end in one that has a fault. */
#include "graph/builder.h"
#include "measure/optest/nntest.h"
#include "measure/optest/runner.h"
#include "support/expect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum fault {
    NO_FAULT,
    SWAPS_FILTERS, /* which constant weights would hide, as they would the next two */
    FLIPS_KERNEL,
    SWAPS_BIAS,
    ROUNDS_WEIGHTS, /* to TF32's ten bits */
    MISSES_ONE_ELEMENT,
    GIVES_NAN,
    WRITES_PAST_THE_END,
    WRITES_BEFORE_THE_START,
    FAILS_WHEN_RUN_AGAIN,
    DOES_NOT_COMPILE,
} fault;

enum {
    FILTERS = 24,
    TAPS = 9 * 40,
    OUTPUTS = FILTERS * 12 * 12,
    BAD_ELEMENT = 1234,
};

static const kiln_backend *sound_backend;
static fault current_fault;
static int submitted_runs;

static void swap(float *a, float *b) {
    float held = *a;
    *a = *b;
    *b = held;
}

static void damage_constants(const kiln_node *conv) {
    float *weights = conv->inputs[KILN_CONV_WEIGHTS]->values->data;
    float *bias = conv->inputs[KILN_CONV_BIAS]->values->data;
    for (int i = 0; current_fault == SWAPS_FILTERS && i < TAPS; i++)
        swap(&weights[i], &weights[TAPS + i]);
    if (current_fault == FLIPS_KERNEL)
        swap(&weights[0], &weights[8]);
    if (current_fault == SWAPS_BIAS)
        swap(&bias[0], &bias[1]);
    for (int i = 0; current_fault == ROUNDS_WEIGHTS && i < FILTERS * TAPS; i++) {
        int exponent;
        float fraction = frexpf(weights[i], &exponent);
        weights[i] = ldexpf(roundf(ldexpf(fraction, 11)), exponent - 11);
    }
}

/* The expected values have been computed by now, so the shared weights may change. */
static kiln_status compile(kiln_device *device, kiln_graph *graph,
                           const kiln_compile_options *options, kiln_program **out_program) {
    if (current_fault == DOES_NOT_COMPILE) {
        kiln_graph_destroy(graph);
        return kiln_fail(KILN_DEVICE_ERROR, "out of registers");
    }
    damage_constants(graph->nodes.items[0]);
    return sound_backend->compile(device, graph, options, out_program);
}

static kiln_status submit(kiln_session *session, const kiln_bindings *bindings) {
    float *y = bindings->outputs[0], untouched = y[BAD_ELEMENT];
    KILN_TRY(sound_backend->submit(session, bindings));
    if (current_fault == MISSES_ONE_ELEMENT)
        y[BAD_ELEMENT] = untouched;
    if (current_fault == GIVES_NAN)
        y[BAD_ELEMENT] = NAN;
    if (current_fault == WRITES_PAST_THE_END)
        y[OUTPUTS] = 0;
    if (current_fault == WRITES_BEFORE_THE_START)
        y[-1] = 0;
    if (current_fault == FAILS_WHEN_RUN_AGAIN && submitted_runs++ > 0)
        y[BAD_ELEMENT] += 0.01f;
    return NULL;
}

static void expect_verdict(fault injected, kiln_case_verdict verdict, const char *words) {
    kiln_case_settings settings = {.build = {.precision = KILN_PRECISION_FP32, .skip_tuning = true},
                                   .tolerance = -1,
                                   .runs = 1};
    KILN_EXPECT_OK(kiln_device_open("cpu", 1, NULL, &settings.device));
    sound_backend = settings.device->backend;
    kiln_backend faulty = *sound_backend;
    faulty.compile = compile;
    faulty.submit = submit;
    settings.device->backend = &faulty;
    current_fault = injected;
    submitted_runs = 0;

    kiln_op_case conv = kiln_default_case(KILN_CASE_CONV, KILN_SHAPE(1, TAPS / 9, 12, 12));
    conv.filters = FILTERS;
    conv.window = kiln_square_window(3, 1, 1);
    kiln_arena arena = {0};
    kiln_case_result result;
    KILN_EXPECT_OK(kiln_run_case(&settings, &conv, &arena, &result));
    assert_int_equal(result.verdict, verdict);
    assert_int_equal(result.latency.sample_count, verdict == KILN_CASE_PASSED);

    kiln_text text = {0};
    kiln_case_report report = {&settings, &result, 1};
    kiln_case_report_text(&report, false, &text);
    kiln_case_report_junit(&report, &text);
    assert_int_equal(kiln_case_failures(&report), verdict != KILN_CASE_PASSED);
    if (!strstr(text.data, words))
        fail_msg("'%s' is not in:\n%s", words, text.data);
    kiln_text_free(&text);
    kiln_arena_free(&arena);
    kiln_device_close(settings.device);
}

static void test_sound_kernel_passes(void **state) {
    (void)state;
    expect_verdict(NO_FAULT, KILN_CASE_PASSED, "1 passed, 0 failed");
}

static void test_wrong_constants_are_caught(void **state) {
    (void)state;
    for (fault injected = SWAPS_FILTERS; injected <= ROUNDS_WEIGHTS; injected++)
        expect_verdict(injected, KILN_CASE_WRONG,
                       "kiln optest conv --shape 1x40x12x12 --filters 24 --kernel 3 --pad 1 "
                       "--seed 42 --device cpu --precision fp32");
}

static void test_one_wrong_element_is_caught(void **state) {
    (void)state;
    expect_verdict(MISSES_ONE_ELEMENT, KILN_CASE_WRONG, "element [0, 8, 6, 10]");
    expect_verdict(GIVES_NAN, KILN_CASE_WRONG, "is nan");
    expect_verdict(FAILS_WHEN_RUN_AGAIN, KILN_CASE_WRONG, "element [0, 8, 6, 10]");
}

static void test_stray_writes_are_caught(void **state) {
    (void)state;
    expect_verdict(WRITES_PAST_THE_END, KILN_CASE_OVERRUN, "guard bytes");
    expect_verdict(WRITES_BEFORE_THE_START, KILN_CASE_OVERRUN, "guard bytes");
}

static void test_device_error_fails_only_its_case(void **state) {
    (void)state;
    expect_verdict(DOES_NOT_COMPILE, KILN_CASE_ERROR, "errors=\"1\"");
}

static void test_draws_are_those_of_glibc(void **state) {
    (void)state;
    kiln_nntest_random sequence = kiln_nntest_seed(42);
    assert_int_equal(kiln_nntest_draw(&sequence), 71876166);
    assert_int_equal(kiln_nntest_draw(&sequence), 708592740);
#ifdef __GLIBC__
    static const uint32_t seeds[] = {0, 1, 42, INT32_MAX, 0x80000000, 0xdeadbeef, UINT32_MAX};
    for (size_t i = 0; i < KILN_COUNT_OF(seeds); i++) {
        sequence = kiln_nntest_seed(seeds[i]);
        srand(seeds[i]);
        for (int k = 0; k < 1000; k++)
            assert_int_equal(kiln_nntest_draw(&sequence), rand());
    }
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sound_kernel_passes),
        cmocka_unit_test(test_wrong_constants_are_caught),
        cmocka_unit_test(test_one_wrong_element_is_caught),
        cmocka_unit_test(test_stray_writes_are_caught),
        cmocka_unit_test(test_device_error_fails_only_its_case),
        cmocka_unit_test(test_draws_are_those_of_glibc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
