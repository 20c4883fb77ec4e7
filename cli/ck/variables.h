/* CK's environment variables, read as its programs read them. An empty one counts as unset. */
#ifndef KILN_CLI_CK_VARIABLES_H
#define KILN_CLI_CK_VARIABLES_H

#include "base/status.h"

#include <stdlib.h>

static inline const char *kiln_ck_text(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* As by atoi, so that `yes` is 0. */
static inline int kiln_ck_int(const char *name, int fallback) {
    const char *value = kiln_ck_text(name, NULL);
    return value ? (int)strtol(value, NULL, 10) : fallback;
}

static inline kiln_status kiln_ck_require(const char *name, const char **out_value) {
    *out_value = kiln_ck_text(name, NULL);
    return *out_value ? NULL : kiln_fail(KILN_BAD_ARGUMENT, "%s is not set", name);
}

#endif
