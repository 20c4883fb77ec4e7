/* Files that the build compiles into the library (cmake/Embed.cmake). */
#ifndef KILN_BASE_EMBEDDED_H
#define KILN_BASE_EMBEDDED_H

#include <stddef.h>

/* A table of these ends with a NULL name. */
typedef struct kiln_embedded_file {
    const char *name;
    const char *data; /* terminated */
    size_t size;
} kiln_embedded_file;

/* NULL if absent. */
const kiln_embedded_file *kiln_embedded_find(const kiln_embedded_file *table, const char *name);

#endif
