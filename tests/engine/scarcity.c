#include "engine/scarcity.h"

#include "support/expect.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    WATCHED_DESCRIPTORS = 64
};

/* Counts down to the allocation that fails; that has happened once this is negative. */
static atomic_long countdown = -1;
static atomic_long mappings;

static bool is_refused(void) {
    if (countdown-- != 0)
        return false;
    errno = ENOMEM;
    return true;
}

/* The linker sends calls of `name` to __wrap_name, and those of __real_name to the C library. */
#define WRAP(type, name, parameters, arguments, refusal)           \
    __typeof__(name) __real_##name, __wrap_##name;                 \
    type __wrap_##name parameters {                                \
        return is_refused() ? (refusal) : __real_##name arguments; \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(int, posix_memalign, (void **out, size_t align, size_t size), (out, align, size), ENOMEM)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(char *, strndup, (const char *text, size_t length), (text, length), NULL)
WRAP(FILE *, fdopen, (int descriptor, const char *mode), (descriptor, mode), NULL)

__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;

void *__wrap_mmap(void *place, size_t size, int access, int flags, int descriptor, off_t offset) {
    void *pages =
        is_refused() ? MAP_FAILED : __real_mmap(place, size, access, flags, descriptor, offset);
    mappings += pages != MAP_FAILED;
    return pages;
}

int __wrap_munmap(void *pages, size_t size) {
    mappings--;
    return __real_munmap(pages, size);
}

static int count_open_files(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < WATCHED_DESCRIPTORS; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

long kiln_test_fail_each_allocation(kiln_test_work *work, void *user) {
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
    KILN_EXPECT_OK(work(user)); /* a driver may keep what its first use opens */
    long mappings_before = mappings, failures = 0;
    int files_before = count_open_files();
    for (long position = 0;; position++) {
        countdown = position;
        kiln_status status = work(user);
        bool was_refused = atomic_exchange(&countdown, -1) < 0;
        if (status && (!was_refused || kiln_status_code(status) != KILN_NO_MEMORY))
            fail_msg("allocation %ld: %s", position, kiln_status_message(status));
        failures += status != NULL;
        kiln_status_free(status);
        if (mappings != mappings_before || count_open_files() != files_before)
            fail_msg("allocation %ld: a mapping or a file was left open", position);
        if (!was_refused) {
            assert_true(failures > 0);
            return position;
        }
    }
}
