/* What a model's files may hold: well above the largest published ones, and low enough that a file
 * is refused before it has cost much. docs/limits.md lists them. */
#ifndef KILN_IMPORT_LIMITS_H
#define KILN_IMPORT_LIMITS_H

#include "base/status.h"

enum {
    KILN_MAX_TEXT_BYTES = 16 << 20,
    KILN_MAX_LAYERS = 100000,
    KILN_MAX_SETTINGS = 500000, /* in a whole text file */
};

/* Counts one more of something, such as "layers", and fails if that makes too many. */
static inline kiln_status kiln_count_within(int *count, int limit, const char *noun) {
    if (++*count > limit)
        return kiln_fail(KILN_UNSUPPORTED, "past the limit of %d %s", limit, noun);
    return NULL;
}

#endif
