/* Gives each file in tests/fuzz/inputs/TARGET to its target, without libFuzzer. A file whose name
 * starts with "valid" must be accepted, which shows that the target reaches a run. Any other once
 * did harm, and must now be accepted or refused with a reason. */
#include "engine/scarcity.h"
#include "fuzz/targets.h"
#include "support/expect.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

#define INPUTS "tests/fuzz/inputs/"

static kiln_status give_to_target(void *path) {
    char target[32];
    assert_int_equal(sscanf(path, INPUTS "%31[^/]", target), 1);
    assert_non_null(kiln_find_fuzz_target(target));
    kiln_blob *input;
    KILN_TRY(kiln_blob_map_file(path, &input));
    kiln_status status = kiln_find_fuzz_target(target)(input->data, input->size);
    kiln_blob_release(input);
    return status;
}

static void for_each_input(const char *pattern, void (*check)(char *path)) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        print_message("%s\n", found.gl_pathv[i]);
        check(found.gl_pathv[i]);
    }
    globfree(&found);
}

static void replay(char *path) {
    kiln_status status = give_to_target(path);
    if (strstr(path, "/valid") || kiln_status_code(status) == KILN_NO_MEMORY)
        KILN_EXPECT_OK(status);
    else
        kiln_status_free(status);
}

static void starve(char *path) {
    assert_true(kiln_test_fail_each_allocation(give_to_target, path) > 0);
}

static void kept_inputs_do_no_harm(void **state) {
    (void)state;
    for_each_input(INPUTS "*/*", replay);
}

/* These reach what the engine's own test of this does not: labels, means, boxes, annotations, and
 * ONNX's functions and branches. */
static void each_allocation_may_fail(void **state) {
    (void)state;
    for_each_input(INPUTS "nvinfer/valid*", starve);
    for_each_input(INPUTS "json/valid*", starve);
    for_each_input(INPUTS "onnx/valid*", starve);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kept_inputs_do_no_harm),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
