#include "base/map.h"

#include <string.h>
#include <xxhash.h>

/* The slot that holds `key`, or the empty one where it belongs. */
static kiln_map_entry *find_slot(const kiln_map *map, const char *key) {
    size_t mask = map->capacity - 1, index = XXH3_64bits(key, strlen(key)) & mask;
    while (map->slots[index].key && strcmp(map->slots[index].key, key) != 0)
        index = (index + 1) & mask;
    return &map->slots[index];
}

kiln_status kiln_map_put(kiln_arena *arena, kiln_map *map, const char *key, void *value) {
    if (2 * map->count >= map->capacity) {
        kiln_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
        grown.slots = KILN_NEW(arena, kiln_map_entry, grown.capacity);
        if (!grown.slots)
            return kiln_no_memory();
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].key)
                *find_slot(&grown, map->slots[i].key) = map->slots[i];
        *map = grown;
    }
    kiln_map_entry *slot = find_slot(map, key);
    map->count += !slot->key;
    *slot = (kiln_map_entry){key, value};
    return NULL;
}

void *kiln_map_get(const kiln_map *map, const char *key) {
    return map->capacity ? find_slot(map, key)->value : NULL;
}
