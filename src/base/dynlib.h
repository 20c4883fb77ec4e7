/* Loading drivers at run time, so that one binary starts on a machine that has none. */
#ifndef KILN_BASE_DYNLIB_H
#define KILN_BASE_DYNLIB_H

#include "base/status.h"

/* Where one function's address goes in a struct of function pointers. */
typedef struct kiln_symbol {
    const char *name;
    size_t offset;
    bool optional; /* left NULL when the library is too old to have it */
} kiln_symbol;

/* Fills `table` from the first library that loads of `names`, which ends with NULL. The library
 * stays loaded for the life of the process. Fails with KILN_UNAVAILABLE. */
kiln_status kiln_load_library(const char *const *names, const kiln_symbol *symbols,
                              size_t symbol_count, void *table);

#endif
