#include "fuzz/mutate.h"

#include "base/shape.h"
#include "import/protobuf.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static size_t below(unsigned *seed, size_t limit) {
    return limit ? (size_t)rand_r(seed) % limit : 0;
}

/* Small, or next to a power of two, with either sign. */
static int64_t edge_number(unsigned *seed) {
    uint64_t size =
        below(seed, 2) ? below(seed, 9) : (UINT64_C(1) << below(seed, 64)) - below(seed, 2);
    return (int64_t)(below(seed, 5) ? size : 0 - size);
}

/* ---- Text ---- */

typedef struct span {
    size_t start, end;
} span;

static bool is_in_number(char c) {
    return isdigit((unsigned char)c) || c == '-' || c == '.';
}

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool is_in_line(char c) {
    return c != '\n';
}

/* The first whole run of such characters, from a random place on. It may be empty. */
static span pick_run(const char *bytes, size_t size, bool (*belongs)(char), unsigned *seed) {
    size_t start = below(seed, size);
    while (start < size && !belongs(bytes[start]))
        start++;
    span run = {start, start};
    while (run.start > 0 && belongs(bytes[run.start - 1]))
        run.start--;
    while (run.end < size && belongs(bytes[run.end]))
        run.end++;
    return run;
}

void kiln_mutate_text(const char *bytes, size_t size, unsigned *seed, kiln_text *out) {
    enum {
        NUMBER,
        WORD,
        DROP_LINE,
        COPY_LINES
    } kind = below(seed, 2) ? NUMBER : 1 + below(seed, 3);
    bool (*belongs)(char) = kind == NUMBER ? is_in_number : kind == WORD ? is_in_word : is_in_line;
    span old = pick_run(bytes, size, belongs, seed), other = pick_run(bytes, size, belongs, seed);
    kiln_text_append(out, bytes, old.start);
    if (kind == NUMBER)
        kiln_text_printf(out, "%lld", (long long)edge_number(seed));
    if (kind == WORD)
        kiln_text_append(out, bytes + other.start, other.end - other.start);
    if (kind == COPY_LINES) {
        size_t length = (size_t)kiln_min(below(seed, 200), size - other.start);
        const char *last = memrchr(bytes + other.start, '\n', length);
        kiln_text_append(out, bytes + other.start, last ? last + 1 - bytes - other.start : 0);
        old.end = old.start;
    }
    kiln_text_append(out, bytes + old.end, size - old.end);
}

/* ---- Protobuf ---- */

static void append_varint(uint64_t value, kiln_text *out) {
    for (; value >= 0x80; value >>= 7)
        kiln_text_append(out, &(uint8_t){(uint8_t)value | 0x80}, 1);
    kiln_text_append(out, &(uint8_t){(uint8_t)value}, 1);
}

/* 0 if the bytes are not a message, but a string or an array. */
static size_t count_fields(kiln_wire rest) {
    size_t count = 0;
    for (kiln_wire_field field; rest.at < rest.end; count++)
        if (!kiln_wire_next(&rest, &field))
            return 0;
    return count;
}

/* Raw tensors hold shapes and axes as 64-bit integers, and packed lists as varints. */
static void mutate_array(const char *bytes, size_t size, unsigned *seed, kiln_text *out) {
    size_t width = size % 8 == 0 ? 8 : size % 4 == 0 && below(seed, 2) ? 4 : 1;
    size_t start = below(seed, size / width + 1) * width;
    size_t end = (size_t)kiln_min(start + below(seed, 4) / 3 * width + width, size);
    int64_t value = edge_number(seed);
    kiln_text_append(out, bytes, start);
    if (width == 1)
        append_varint((uint64_t)value, out);
    else
        kiln_text_append(out, &value, width);
    kiln_text_append(out, bytes + end, size - end);
}

static void mutate_value(kiln_wire_field field, unsigned *seed, kiln_text *out) {
    size_t size = field.payload.end - field.payload.at;
    append_varint(field.number << 3 | field.type, out);
    if (field.type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        append_varint((uint64_t)edge_number(seed), out);
    } else if (field.type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        kiln_text inner = {0};
        kiln_mutate_protobuf((const char *)field.payload.at, size, seed, &inner);
        append_varint(inner.length, out);
        kiln_text_append(out, inner.data, inner.length);
        kiln_text_free(&inner);
    } else {
        float values[2] = {(float)edge_number(seed) / 4};
        kiln_text_append(out, values, size);
    }
}

void kiln_mutate_protobuf(const char *bytes, size_t size, unsigned *seed, kiln_text *out) {
    kiln_wire rest = {(const uint8_t *)bytes, (const uint8_t *)bytes + size};
    size_t count = count_fields(rest);
    if (!count) {
        mutate_array(bytes, size, seed, out);
        return;
    }
    /* Of two fields, the longer has more inside it to change. */
    kiln_wire_field field, chosen = {0};
    kiln_wire whole = {rest.at, rest.at};
    for (size_t i = 0, first = below(seed, count), second = below(seed, count); i < count; i++) {
        const uint8_t *start = rest.at;
        kiln_wire_next(&rest, &field);
        if ((i == first || i == second) && rest.at - start > whole.end - whole.at) {
            chosen = field;
            whole = (kiln_wire){start, rest.at};
        }
    }
    size_t action = below(seed, 24); /* 0 drops the field, and 1 adds a changed copy */
    kiln_text_append(out, bytes, (const char *)(action == 1 ? whole.end : whole.at) - bytes);
    if (action)
        mutate_value(chosen, seed, out);
    kiln_text_append(out, whole.end, rest.end - whole.end);
}
