/* The class names that YOLO exporters keep in a model's metadata: {0: 'person', 1: "o'brien"}. */
#include "import/onnx/onnx.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

typedef struct class_name {
    long number;
    const char *text;
} class_name;

/* Steps past spaces, and then past one of `marks` if that is next. */
static bool accept_mark(char **cursor, const char *marks) {
    *cursor += strspn(*cursor, SPACES);
    bool is_there = **cursor && strchr(marks, **cursor);
    *cursor += is_there;
    return is_there;
}

/* Unquotes a string where it lies. NULL if there is none. */
static const char *read_string(char **cursor) {
    if (!accept_mark(cursor, "'\""))
        return NULL;
    char quote = (*cursor)[-1], *start = *cursor, *end = start, *at = start;
    for (; *at && *at != quote; at++) {
        at += at[0] == '\\' && (at[1] == quote || at[1] == '\\');
        *end++ = *at;
    }
    if (!*at)
        return NULL;
    *end = '\0';
    *cursor = at + 1;
    return start;
}

static bool read_number(char **cursor, long *out_number) {
    accept_mark(cursor, "'\"");
    const char *start = *cursor;
    *out_number = strtol(start, cursor, 10);
    bool has_digits = *cursor != start;
    accept_mark(cursor, "'\"");
    return has_digits && accept_mark(cursor, ":");
}

kiln_status kiln_onnx_read_class_names(const char *text, kiln_arena *scratch, kiln_graph *graph) {
    char *cursor = kiln_arena_strdup(scratch, text);
    if (!cursor)
        return kiln_no_memory();
    bool is_dictionary = accept_mark(&cursor, "{");
    if (!is_dictionary && !accept_mark(&cursor, "["))
        return NULL;
    KILN_LIST(class_name) names = {0};
    while (!accept_mark(&cursor, "}]")) {
        class_name name = {names.count};
        if (is_dictionary && !read_number(&cursor, &name.number))
            return NULL;
        name.text = read_string(&cursor);
        if (!name.text)
            return NULL;
        KILN_TRY(KILN_APPEND(scratch, names, name));
        accept_mark(&cursor, ",");
    }

    const char **labels = KILN_NEW(&graph->arena, const char *, names.count);
    if (!labels)
        return kiln_no_memory();
    for (int i = 0; i < names.count; i++) {
        class_name name = names.items[i];
        if (name.number < 0 || name.number >= names.count || labels[name.number])
            return NULL;
        labels[name.number] = kiln_arena_strdup(&graph->arena, name.text);
        if (!labels[name.number])
            return kiln_no_memory();
    }
    graph->metadata.labels.items = labels;
    graph->metadata.labels.count = graph->metadata.labels.capacity = names.count;
    return NULL;
}
