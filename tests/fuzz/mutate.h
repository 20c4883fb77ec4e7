/* Mutations that keep an input's structure, which changing bytes at random nearly always breaks. */
#ifndef KILN_TESTS_FUZZ_MUTATE_H
#define KILN_TESTS_FUZZ_MUTATE_H

#include "base/text.h"

/* Each appends the changed bytes to `out`, and draws from `seed` with rand_r. */

/* Replaces a number or a word with another, or repeats or drops a run of lines. */
void kiln_mutate_text(const char *bytes, size_t size, unsigned *seed, kiln_text *out);

/* Changes, repeats or drops one field at any depth, and corrects the lengths around it. */
void kiln_mutate_protobuf(const char *bytes, size_t size, unsigned *seed, kiln_text *out);

#endif
