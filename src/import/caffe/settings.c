#include "import/caffe/settings.h"

#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void reject(kiln_block block, const kiln_field *field, const char *reason) {
    kiln_builder_fail(block.b, "%.60s: %.60s (line %d) %s", field->name,
                      field->value ? field->value : "{...}", field->line, reason);
}

static kiln_field *find_from(kiln_field *field, const char *key) {
    while (field && strcmp(field->name, key) != 0)
        field = field->next;
    if (field)
        field->is_read = true;
    return field;
}

kiln_field *kiln_block_first(kiln_block block, const char *key) {
    return block.message ? find_from(block.message->children, key) : NULL;
}

kiln_field *kiln_field_next(const kiln_field *field) {
    return find_from(field->next, field->name);
}

int kiln_block_count(kiln_block block, const char *key) {
    int count = 0;
    for (kiln_field *field = kiln_block_first(block, key); field; field = kiln_field_next(field))
        count++;
    return count;
}

const char *kiln_field_text(kiln_block block, const kiln_field *field) {
    if (!field->value)
        reject(block, field, "should be a plain value, not a block");
    return field->value ? field->value : "";
}

int kiln_field_int(kiln_block block, const kiln_field *field, int minimum) {
    const char *text = kiln_field_text(block, field);
    if (text[0] == '$' && strstr(text, "batch_size#$"))
        return (int)kiln_max(block.batch, 1);
    char *end;
    long long value = strtoll(text, &end, 0);
    if (end == text || *end)
        reject(block, field, "is not a whole number");
    else if (value < minimum || value > INT_MAX)
        reject(block, field, value < minimum ? "is too small" : "is too large");
    else
        return (int)value;
    return (int)kiln_max(minimum, 0);
}

float kiln_field_float(kiln_block block, const kiln_field *field) {
    const char *text = kiln_field_text(block, field);
    char *end;
    double value = kiln_parse_double(text, &end);
    if (end != text && !isnan(value) && !end[*end == 'f' || *end == 'F'])
        return (float)value;
    reject(block, field, "is not a number");
    return 1;
}

kiln_block kiln_field_block(kiln_block block, kiln_field *field) {
    if (field && field->value)
        reject(block, field, "should be a block in braces");
    block.message = field;
    return block;
}

static kiln_field *find_single(kiln_block block, const char *key) {
    kiln_field *first = kiln_block_first(block, key);
    for (kiln_field *again = first; again && (again = kiln_field_next(again));)
        if (!first->value || !again->value || strcmp(first->value, again->value) != 0)
            reject(block, again, "is given twice");
    return first;
}

bool kiln_block_has(kiln_block block, const char *key) {
    return kiln_block_first(block, key) != NULL;
}

const char *kiln_block_text(kiln_block block, const char *key, const char *fallback) {
    const kiln_field *field = find_single(block, key);
    return field ? kiln_field_text(block, field) : fallback;
}

int kiln_block_int(kiln_block block, const char *key, int fallback, int minimum) {
    const kiln_field *field = find_single(block, key);
    return field ? kiln_field_int(block, field, minimum) : fallback;
}

float kiln_block_float(kiln_block block, const char *key, float fallback) {
    const kiln_field *field = find_single(block, key);
    return field ? kiln_field_float(block, field) : fallback;
}

kiln_block kiln_block_child(kiln_block block, const char *key) {
    return kiln_field_block(block, find_single(block, key));
}

static int fold_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* `word` ends at a space too. */
static bool starts_with_word(const char *word, const char *text) {
    for (;; word++, text++) {
        word += strspn(word, "_");
        text += strspn(text, "_");
        if (!*word || *word == ' ')
            return !*text;
        if (fold_case(*word) != fold_case(*text))
            return false;
    }
}

bool kiln_same_word(const char *a, const char *b) {
    return !strchr(a, ' ') && starts_with_word(a, b);
}

int kiln_block_enum(kiln_block block, const char *key, const char *names, int fallback) {
    const kiln_field *field = find_single(block, key);
    if (!field)
        return fallback;
    const char *text = kiln_field_text(block, field), *name = names;
    for (int value = 0; *name; value++, name += strspn(name, " ")) {
        if (starts_with_word(name, text) || (text[0] == '0' + value && !text[1]))
            return value;
        name += strcspn(name, " ");
    }
    kiln_builder_fail(block.b, "%s: %.60s (line %d) is not one of: %s", key, text, field->line,
                      names);
    return fallback;
}

bool kiln_block_bool(kiln_block block, const char *key, bool fallback) {
    const char *text = kiln_block_text(block, key, "");
    if (strcmp(text, "t") == 0 || strcmp(text, "f") == 0)
        return text[0] == 't';
    return kiln_block_enum(block, key, "false true", fallback);
}

int kiln_block_axis(kiln_block block, const char *key, int fallback, const kiln_tensor *x) {
    int axis = kiln_block_int(block, key, fallback, -INT_MAX), rank = x->shape.rank;
    if (axis >= -rank && axis < rank)
        return axis < 0 ? axis + rank : axis;
    kiln_builder_fail(block.b, "%s %d is not an axis of its input, %s", key, axis,
                      kiln_shape_name(&x->shape).text);
    return 0;
}

kiln_shape kiln_block_dims(kiln_block block, int minimum) {
    kiln_shape shape = {0};
    for (kiln_field *dim = kiln_block_first(block, "dim"); dim; dim = kiln_field_next(dim)) {
        if (shape.rank == KILN_MAX_RANK) {
            kiln_builder_fail(block.b, "a shape is past the limit of %d dimensions", KILN_MAX_RANK);
            break;
        }
        shape.dims[shape.rank++] = kiln_field_int(block, dim, minimum);
    }
    kiln_block_refuse_unread(block);
    return shape;
}

/* Settings for training, for display, or that choose among equal implementations. */
static const char *const harmless[] = {
    "engine",
    "force_nd_im2col",
    "cudnn_math_override",
    "conv_algos_override",
    "stable_prod_grad",
    "moving_average_fraction",
    "momentum",
    "dropout_ratio",
    "random_seed",
    "save_output_param",
    "save_file",
    "visualize",
    "visualize_threshold",
};

void kiln_block_refuse_unread(kiln_block block) {
    for (kiln_field *field = block.message ? block.message->children : NULL; field;
         field = field->next) {
        bool is_known = field->is_read || strstr(field->name, "filler");
        for (size_t i = 0; i < KILN_COUNT_OF(harmless) && !is_known; i++)
            is_known = strcmp(field->name, harmless[i]) == 0;
        if (!is_known) {
            kiln_builder_check(block.b, kiln_fail(KILN_UNSUPPORTED,
                                                  "%s has an unknown setting, '%.60s' (line %d)",
                                                  block.message->name, field->name, field->line));
            return;
        }
    }
}
