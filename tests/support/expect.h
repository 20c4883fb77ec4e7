/* cmocka, and assertions about kiln's statuses. Each takes its status. */
#ifndef KILN_TESTS_SUPPORT_EXPECT_H
#define KILN_TESTS_SUPPORT_EXPECT_H

#include "base/status.h"

#include <setjmp.h>

#include <cmocka.h>

/* The exit status that CTest reports as a skip. */
#define KILN_TEST_SKIPPED 77

#define KILN_EXPECT_OK(status) kiln_expect_status(status, KILN_OK, "", __FILE__, __LINE__)

/* A failure with this code, whose message holds `words`. */
#define KILN_EXPECT_FAILURE(status, code, words) \
    kiln_expect_status(status, code, words, __FILE__, __LINE__)

void kiln_expect_status(kiln_status status, kiln_code code, const char *words, const char *file,
                        int line);

#endif
