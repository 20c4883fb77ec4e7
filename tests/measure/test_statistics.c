/* The arithmetic behind the reports. */
#include "measure/agreement.h"
#include "measure/table.h"
#include "measure/timing.h"
#include "support/expect.h"

#include <math.h>

#define FLOATS(...) \
    ((kiln_values){KILN_FLOAT32, (float[]){__VA_ARGS__}, KILN_COUNT_OF(((float[]){__VA_ARGS__}))})

static void quantiles_interpolate(void **state) {
    (void)state;
    kiln_latency latency = kiln_summarize((double[]){4, 1, 11, 2}, 4);
    assert_true(latency.min == 1 && latency.median == 3 && latency.max == 11);
    assert_float_equal(latency.mean, 4.5, 1e-6);
    assert_float_equal(latency.p90, 8.9, 1e-6);
    assert_true(kiln_summarize((double[]){5}, 1).p99 == 5);
}

static void no_nan_goes_unnoticed(void **state) {
    (void)state;
    assert_float_equal(kiln_disagreement(FLOATS(1, -10), FLOATS(2, -10)), 0.1, 1e-6);
    assert_true(isinf(kiln_disagreement(FLOATS(NAN, 1), FLOATS(1, 1))));
    assert_true(isinf(kiln_disagreement(FLOATS(1, 1), FLOATS(1, INFINITY))));
    assert_true(kiln_disagreement(FLOATS(NAN, INFINITY, 3), FLOATS(NAN, INFINITY, 2)) == 0.5);
}

static void detections_are_compared_as_sets(void **state) {
    (void)state;
#define SURE 0, 1, 0.9f, 0.1f, 0.1f, 0.5f, 0.5f
#define FAINT 0, 2, 0.3f, 0.2f, 0.2f, 0.6f, 0.6f
#define FAINTER 0, 3, 0.29f, 0.2f, 0.2f, 0.6f, 0.6f
#define END -1, 0, 0, 0, 0, 0, 0
    assert_true(kiln_row_disagreement(FLOATS(FAINT, SURE, END), FLOATS(SURE, FAINT)) == 0);
    assert_true(kiln_row_disagreement(FLOATS(SURE, FAINT), FLOATS(SURE, FAINT, FAINTER)) < 0.02);
    assert_true(kiln_row_disagreement(FLOATS(FAINT), FLOATS(SURE, FAINT)) > 0.5);
    assert_true(kiln_row_disagreement(FLOATS(SURE), FLOATS(SURE, FAINT)) > 0.5);
    assert_true(kiln_row_disagreement(FLOATS(END), FLOATS(SURE)) > 0.5);
}

static void quantities_keep_three_figures(void **state) {
    (void)state;
    assert_string_equal(kiln_duration_text(0.1454).text, "145 us");
    assert_string_equal(kiln_duration_text(0.9999).text, "1.00 ms");
    assert_string_equal(kiln_duration_text(-12.34).text, "-12.3 ms");
    assert_string_equal(kiln_duration_text(NAN).text, "-");
    assert_string_equal(kiln_count_text(7.716e9, "FLOP").text, "7.72 GFLOP");
    assert_string_equal(kiln_count_text(12, "B").text, "12 B");
    assert_string_equal(kiln_number_text(0.05).text, "0.05");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantiles_interpolate),
        cmocka_unit_test(no_nan_goes_unnoticed),
        cmocka_unit_test(detections_are_compared_as_sets),
        cmocka_unit_test(quantities_keep_three_figures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
