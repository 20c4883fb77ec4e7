#include "arrays.h"

#include <string.h>
#include <unistd.h>

enum {
    MAX_NAME_BYTES = 200
};

/* Names and paths may both hold '=', so the split is where what follows it exists. */
static const char *find_name_end(const char *text) {
    if (access(text, F_OK) == 0)
        return NULL;
    for (const char *equals = strchr(text, '='); equals; equals = strchr(equals + 1, '='))
        if (access(equals + 1, F_OK) == 0)
            return equals;
    return strchr(text, '=');
}

kiln_status kiln_option_input(kiln_call *call, const char *text, void *field) {
    const char *equals = find_name_end(text);
    kiln_input_file file = {0};
    KILN_TRY(kiln_option_string(call, equals ? equals + 1 : text, &file.path));
    if (equals && !(file.name = kiln_arena_strndup(&call->arena, text, equals - text)))
        return kiln_no_memory();
    return KILN_APPEND(&call->arena, *(kiln_input_files *)field, file);
}

kiln_status kiln_call_read_array(kiln_call *call, const char *path, kiln_npy *out_array) {
    kiln_blob *file;
    KILN_TRY(kiln_call_protect(call, path));
    KILN_TRY(kiln_blob_read_file(path, &file));
    KILN_TRY(kiln_call_keep(call, file));
    return kiln_annotate(kiln_npy_parse(file, out_array), "%s", path);
}

static bool may_be_same_input(const char *a, const char *b) {
    return !a || !b || strcmp(a, b) == 0;
}

/* `option_count` of the build's shapes came from --shape. */
static kiln_status adopt_shape(kiln_call *call, int option_count, const kiln_input_file *file) {
    for (int i = 0; i < option_count; i++) {
        const kiln_named_shape *given = &call->build.shapes[i];
        if (!may_be_same_input(given->name, file->name))
            continue;
        if (kiln_shape_equal(&given->shape, &file->array.shape))
            return NULL;
        return kiln_fail(KILN_BAD_ARGUMENT, "%s has shape %s, but --shape says %s", file->path,
                         kiln_shape_name(&file->array.shape).text,
                         kiln_shape_name(&given->shape).text);
    }
    return kiln_call_add_shape(call, (kiln_named_shape){file->name, file->array.shape});
}

kiln_status kiln_call_open_inputs(kiln_call *call, kiln_input_files *files) {
    int option_count = call->build.shape_count;
    for (int i = 0; i < files->count; i++) {
        kiln_input_file *file = &files->items[i];
        for (int k = 0; k < i; k++)
            if (may_be_same_input(files->items[k].name, file->name))
                return kiln_fail(KILN_BAD_ARGUMENT,
                                 "%s and %s must be for different inputs: give each as NAME=X.npy",
                                 files->items[k].path, file->path);
        KILN_TRY(kiln_call_read_array(call, file->path, &file->array));
        if (kiln_shape_elements(&file->array.shape) == 0)
            return kiln_fail(KILN_BAD_INPUT, "%s: an array of shape %s is empty", file->path,
                             kiln_shape_name(&file->array.shape).text);
        KILN_TRY(adopt_shape(call, option_count, file));
    }
    return NULL;
}

static kiln_status load_input(kiln_call *call, const kiln_input_files *files, kiln_port port,
                              const void **out_values) {
    const kiln_shape *shape = &port.tensor->shape;
    for (int i = 0; i < files->count; i++) {
        const kiln_input_file *file = &files->items[i];
        if (!may_be_same_input(file->name, port.name))
            continue;
        if (!kiln_shape_equal(&file->array.shape, shape))
            return kiln_fail(KILN_BAD_INPUT, "%s has shape %s, but input '%s' takes %s", file->path,
                             kiln_shape_name(&file->array.shape).text, port.name,
                             kiln_shape_name(shape).text);
        kiln_blob *values;
        KILN_TRY(kiln_annotate(kiln_npy_values(&file->array, port.tensor->dtype, &values), "%s",
                               file->path));
        *out_values = values->data;
        return kiln_call_keep(call, values);
    }
    return kiln_fail(KILN_BAD_ARGUMENT, "input '%s' of shape %s needs values: --input %s=X.npy",
                     port.name, kiln_shape_name(shape).text, port.name);
}

kiln_status kiln_call_load_inputs(kiln_call *call, const kiln_input_files *files,
                                  const kiln_graph *graph, const void *const **out_inputs) {
    const void **inputs = KILN_NEW(&call->arena, const void *, graph->inputs.count);
    if (!inputs)
        return kiln_no_memory();
    for (int i = 0; i < graph->inputs.count; i++)
        KILN_TRY(load_input(call, files, graph->inputs.items[i], &inputs[i]));
    *out_inputs = inputs;
    return NULL;
}

char *kiln_safe_file_name(kiln_arena *arena, const char *name) {
    size_t length = strnlen(name, MAX_NAME_BYTES);
    while (length > 0 && (name[length] & 0xc0) == 0x80) /* do not cut a character in two */
        length--;
    char *safe = length ? kiln_arena_strndup(arena, name, length) : kiln_arena_printf(arena, "_");
    for (char *c = safe; c && *c; c++)
        if (*c == '/' || (unsigned char)*c < ' ' || *c == 0x7f)
            *c = '_';
    return safe;
}

kiln_status kiln_output_file_names(kiln_arena *arena, const kiln_graph *graph,
                                   const char *const **out_names) {
    int count = graph->outputs.count;
    const char **names = KILN_NEW(arena, const char *, count);
    if (!names)
        return kiln_no_memory();
    kiln_map taken = {0};
    /* A name that is safe as it stands keeps its file, so those go first. */
    for (int turn = 0; turn < 2 * count; turn++) {
        int i = turn % count;
        const char *name = graph->outputs.items[i].name;
        char *safe = kiln_safe_file_name(arena, name), *chosen = safe;
        if (safe && (names[i] || (turn < count && strcmp(safe, name) != 0)))
            continue;
        for (int suffix = i; chosen && kiln_map_get(&taken, chosen); suffix += count)
            chosen = kiln_arena_printf(arena, "%s-%d", safe, suffix);
        if (!chosen)
            return kiln_no_memory();
        KILN_TRY(kiln_map_put(arena, &taken, chosen, chosen));
        names[i] = chosen;
    }
    *out_names = names;
    return NULL;
}
