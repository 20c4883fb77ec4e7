/* Converting an array to an input's integer type. tests/cli/test_run.py has NumPy's own files. */
#include "base/npy.h"
#include "support/expect.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Writes one float, and reads it back as `dtype`. */
static kiln_status convert(float value, kiln_dtype dtype, kiln_blob **out_values) {
    char path[] = "/tmp/kiln-test-XXXXXX";
    close(mkstemp(path));
    KILN_EXPECT_OK(kiln_npy_write(path, KILN_FLOAT32, &(kiln_shape){0}, &value));
    kiln_blob *file;
    KILN_EXPECT_OK(kiln_blob_map_file(path, &file));
    unlink(path);
    kiln_npy array;
    KILN_EXPECT_OK(kiln_npy_parse(file, &array));
    kiln_status status = kiln_npy_values(&array, dtype, out_values);
    kiln_blob_release(file);
    return status;
}

static void whole_values_convert_exactly(void **state) {
    (void)state;
    const struct {
        float value;
        kiln_dtype dtype;
        const void *expected;
    } cases[] = {
        {-0x1p40f, KILN_INT64, &(int64_t){-(INT64_C(1) << 40)}},
        {-0x1p31f, KILN_INT32, &(int32_t){INT32_MIN}},
        {255, KILN_UINT8, &(uint8_t){255}},
        {1, KILN_BOOL, &(uint8_t){1}},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        kiln_blob *values;
        KILN_EXPECT_OK(convert(cases[i].value, cases[i].dtype, &values));
        assert_memory_equal(values->data, cases[i].expected, kiln_dtype_size(cases[i].dtype));
        kiln_blob_release(values);
    }
}

static void no_value_is_rounded_or_wrapped(void **state) {
    (void)state;
    const struct {
        float value;
        kiln_dtype dtype;
    } cases[] = {
        {0.5f, KILN_INT64}, {NAN, KILN_INT64}, {0x1p63f, KILN_INT64}, {0x1p31f, KILN_INT32},
        {-1, KILN_UINT8},   {256, KILN_UINT8}, {2, KILN_BOOL},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        kiln_blob *values;
        KILN_EXPECT_FAILURE(convert(cases[i].value, cases[i].dtype, &values), KILN_BAD_INPUT,
                            "cannot hold");
        assert_null(values);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_values_convert_exactly),
        cmocka_unit_test(no_value_is_rounded_or_wrapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
