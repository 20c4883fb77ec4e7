/* A hash map from strings to pointers, which lives in an arena. */
#ifndef KILN_BASE_MAP_H
#define KILN_BASE_MAP_H

#include "base/arena.h"

typedef struct kiln_map_entry {
    const char *key; /* NULL in an empty slot */
    void *value;
} kiln_map_entry;

/* Starts as {0}. */
typedef struct kiln_map {
    kiln_map_entry *slots;
    size_t count, capacity;
} kiln_map;

/* Replaces any earlier value. The map borrows `key`. */
kiln_status kiln_map_put(kiln_arena *arena, kiln_map *map, const char *key, void *value);

/* NULL if absent. */
void *kiln_map_get(const kiln_map *map, const char *key);

#endif
