/* Finding what a mistyped name was meant to be. */
#ifndef KILN_CLI_SPELLING_H
#define KILN_CLI_SPELLING_H

#include <stddef.h>

/* Starts as {typed, length}. */
typedef struct kiln_spelling {
    const char *typed;
    size_t length;
    const char *nearest; /* NULL while no name is near */
    size_t distance;
} kiln_spelling;

/* Keeps `name` if it is near what was typed, and nearer than those before it. */
void kiln_spelling_consider(kiln_spelling *spelling, const char *name);

#endif
