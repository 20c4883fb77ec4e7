/* Gives each file in tests/fuzz/inputs/TARGET to its target, without libFuzzer. A file whose name
 * starts with "valid" must be accepted, which shows that the target reaches a run. Any other once
 * did harm, and must now be accepted or refused with a reason. */
#include "fuzz/targets.h"
#include "support/expect.h"

#include <glob.h>
#include <libgen.h>
#include <string.h>

static void replay(char *path) {
    kiln_blob *input;
    KILN_EXPECT_OK(kiln_blob_map_file(path, &input));
    print_message("%s\n", path);
    bool is_valid = strstr(path, "/valid");
    kiln_fuzz_target *target = kiln_find_fuzz_target(basename(dirname(path)));
    assert_non_null(target);
    kiln_status status = target(input->data, input->size);
    kiln_blob_release(input);
    if (is_valid) {
        KILN_EXPECT_OK(status);
        return;
    }
    assert_int_not_equal(kiln_status_code(status), KILN_NO_MEMORY);
    kiln_status_free(status);
}

static void kept_inputs_do_no_harm(void **state) {
    (void)state;
    glob_t found;
    assert_int_equal(glob("tests/fuzz/inputs/*/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay(found.gl_pathv[i]);
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(kept_inputs_do_no_harm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
