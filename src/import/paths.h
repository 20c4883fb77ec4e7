/* Parts of paths. Functions that take an arena return NULL when memory runs out. */
#ifndef KILN_IMPORT_PATHS_H
#define KILN_IMPORT_PATHS_H

#include "base/arena.h"

/* What follows the last slash. */
const char *kiln_base_name(const char *path);
/* The base name's last dot; or its end, if it has none after its leading ones. */
const char *kiln_extension(const char *path);
/* `choices` have no dots, and spaces between them. Letter case does not matter. */
bool kiln_has_extension(const char *path, const char *choices);

const char *kiln_path_inside(kiln_arena *arena, const char *folder, const char *name);
/* `path` as seen from the folder of `file`. An absolute one stays as it is. */
const char *kiln_path_beside(kiln_arena *arena, const char *file, const char *path);
/* With a slash for each backslash, for a path that was written on Windows. */
const char *kiln_path_with_slashes(kiln_arena *arena, const char *path);

bool kiln_is_folder(const char *path);
bool kiln_path_exists(const char *path);

#endif
