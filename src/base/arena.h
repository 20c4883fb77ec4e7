/* Many small allocations with one lifetime, and lists that grow inside them. */
#ifndef KILN_BASE_ARENA_H
#define KILN_BASE_ARENA_H

#include "base/text.h"

/* Starts as {0}. Not for use by several threads at once. */
typedef struct kiln_arena {
    struct kiln_arena_block *newest;
} kiln_arena;

/* Zeroed and aligned for any C type. These return NULL when memory runs out. */
void *kiln_arena_alloc(kiln_arena *arena, size_t count, size_t item_size);
void *kiln_arena_copy(kiln_arena *arena, const void *items, size_t count, size_t item_size);
char *kiln_arena_strdup(kiln_arena *arena, const char *text);
char *kiln_arena_strndup(kiln_arena *arena, const char *text, size_t length);
char *kiln_arena_printf(kiln_arena *arena, const char *format, ...) KILN_PRINTF(2);
/* Takes the text, also if it has failed. */
char *kiln_arena_take_text(kiln_arena *arena, kiln_text *text);

void kiln_arena_free(kiln_arena *arena);

#define KILN_NEW(arena, type, count) ((type *)kiln_arena_alloc(arena, count, sizeof(type)))

/* A list starts as {0}. Appending may move its items. */
#define KILN_LIST(type)          \
    struct {                     \
        __typeof__(type) *items; \
        int count, capacity;     \
    }

/* Appends a value and yields a kiln_status. */
#define KILN_APPEND(arena, list, ...)                                                              \
    (kiln_list_reserve(arena, &(list).items, (list).count, &(list).capacity, sizeof *(list).items) \
         ? ((list).items[(list).count] = (__VA_ARGS__), (list).count++, (kiln_status)NULL)         \
         : kiln_no_memory())

bool kiln_list_reserve(kiln_arena *arena, void *items_field, int count, int *capacity,
                       size_t item_size);

#endif
