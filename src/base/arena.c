#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* AddressSanitizer sees overruns only when each allocation has a block to itself. */
#ifdef __SANITIZE_ADDRESS__
enum {
    BLOCK_BYTES = 0
};
#else
enum {
    BLOCK_BYTES = 32 * 1024
};
#endif

typedef struct kiln_arena_block {
    struct kiln_arena_block *older;
    size_t used, size;
    alignas(max_align_t) unsigned char bytes[];
} block;

void *kiln_arena_alloc(kiln_arena *arena, size_t count, size_t item_size) {
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 2)
        return NULL;
    size_t padded = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    block *current = arena->newest;
    if (!current || current->used + padded > current->size) {
        size_t capacity = padded > BLOCK_BYTES / 4 ? size : BLOCK_BYTES;
        current = calloc(1, sizeof *current + capacity);
        if (!current)
            return NULL;
        current->older = arena->newest;
        current->size = capacity;
        arena->newest = current;
    }
    void *result = current->bytes + current->used;
    current->used += padded;
    return result;
}

void *kiln_arena_copy(kiln_arena *arena, const void *items, size_t count, size_t item_size) {
    void *copy = kiln_arena_alloc(arena, count, item_size);
    if (copy && count)
        memcpy(copy, items, count * item_size);
    return copy;
}

char *kiln_arena_strdup(kiln_arena *arena, const char *text) {
    return kiln_arena_strndup(arena, text, strlen(text));
}

char *kiln_arena_strndup(kiln_arena *arena, const char *text, size_t length) {
    char *copy = kiln_arena_alloc(arena, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

char *kiln_arena_printf(kiln_arena *arena, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    return kiln_arena_take_text(arena, &text);
}

char *kiln_arena_take_text(kiln_arena *arena, kiln_text *text) {
    char *copy = text->failed ? NULL : kiln_arena_strndup(arena, text->data, text->length);
    kiln_text_free(text);
    return copy;
}

void kiln_arena_free(kiln_arena *arena) {
    while (arena->newest) {
        block *older = arena->newest->older;
        free(arena->newest);
        arena->newest = older;
    }
}

bool kiln_list_reserve(kiln_arena *arena, void *items_field, int count, int *capacity,
                       size_t item_size) {
    if (count < *capacity)
        return true;
    if (count > INT_MAX / 2 - 2)
        return false;
    int grown = 2 * count + 4;
    void *old, *items = kiln_arena_alloc(arena, grown, item_size);
    if (!items)
        return false;
    memcpy(&old, items_field, sizeof old);
    if (count)
        memcpy(items, old, count * item_size);
    memcpy(items_field, &items, sizeof items);
    *capacity = grown;
    return true;
}
