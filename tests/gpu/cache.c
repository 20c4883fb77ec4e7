/* The kernel cache's size limit. It needs no device. */
#include "backend/gpu/cache.h"

#include "base/file.h"
#include "support/expect.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DAY 86400
#define OLDEST "11111111111111111111111111111111.tuned"
#define OLDER "22222222222222222222222222222222.estimate0"
#define OLD "33333333333333333333333333333333.tuned"

static char folder[] = "/tmp/kiln-cache-test-XXXXXX";

static void age(const char *name, int days) {
    const struct timespec then = {time(NULL) - days * DAY};
    assert_int_equal(utimensat(AT_FDCWD, name, (struct timespec[]){then, then}, 0), 0);
}

/* A sparse file, so that it costs nothing. */
static void plant(const char *name, int64_t bytes, int days) {
    KILN_EXPECT_OK(kiln_write_expendable_file(name, "", 0));
    assert_int_equal(truncate(name, bytes), 0);
    age(name, days);
}

static void the_least_recently_used_entries_go_and_nothing_else(void **state) {
    (void)state;
    static const char *const strangers[] = {
        "notes.txt", "44444444444444444444444444444444.png", "4444.tuned",
        "44444444444444444444444444444444.tuned.bak", ".kiln-mine.tmp"};
    const kiln_gpu_cache cache = {.method = "tuned"};
    kiln_gpu_entry used = {{"ffffffffffffffffffffffffffffffff"}}, found = used;
    KILN_EXPECT_OK(kiln_blob_create(100, &used.binary));
    kiln_gpu_cache_store(&cache, &used);
    assert_int_equal(chdir("kernels"), 0);
    age("ffffffffffffffffffffffffffffffff.tuned", 9);
    assert_true(kiln_gpu_cache_find(&cache, &found));
    plant(OLDEST, 1, 5);
    plant(OLDER, KILN_GPU_CACHE_BYTES * 2 / 3, 4);
    plant(OLD, KILN_GPU_CACHE_BYTES * 2 / 3, 3);
    plant(".kiln-12-0.tmp", 1, 1);
    plant(".kiln-13-0.tmp", 1, 0);
    for (size_t i = 0; i < KILN_COUNT_OF(strangers); i++)
        plant(strangers[i], KILN_GPU_CACHE_BYTES, 99);
    assert_int_equal(symlink("notes.txt", "55555555555555555555555555555555.tuned"), 0);

    kiln_gpu_cache_store(&cache,
                         &(kiln_gpu_entry){{"00ffffffffffffffffffffffffffffff"}, 0, used.binary});
    for (size_t i = 0; i < KILN_COUNT_OF(strangers); i++)
        assert_int_equal(unlink(strangers[i]), 0);
    static const char *const kept[] = {
        OLD, ".kiln-13-0.tmp", "55555555555555555555555555555555.tuned",
        "00ffffffffffffffffffffffffffffff.tuned", "ffffffffffffffffffffffffffffffff.tuned"};
    for (size_t i = 0; i < KILN_COUNT_OF(kept); i++)
        assert_int_equal(unlink(kept[i]), 0);
    assert_int_equal(rmdir("../kernels"), 0); /* so all the others are gone */
    kiln_blob_release(used.binary);
    kiln_blob_release(found.binary);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_recently_used_entries_go_and_nothing_else)};
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    setenv("KILN_CACHE_DIR", folder, 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(folder);
    return failures;
}
