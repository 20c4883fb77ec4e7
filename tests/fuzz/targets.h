/* The readers of untrusted files, each as a function of some bytes. A target may refuse its input;
 * it must not crash, hang or leak. */
#ifndef KILN_TESTS_FUZZ_TARGETS_H
#define KILN_TESTS_FUZZ_TARGETS_H

#include "base/blob.h"

/* Lies between the files of an input that stands for several. */
#define KILN_FUZZ_SEPARATOR "\n--next file--\n"

typedef kiln_status kiln_fuzz_target(const void *bytes, size_t size);

/* NULL if no target has the name. */
kiln_fuzz_target *kiln_find_fuzz_target(const char *name);

#endif
