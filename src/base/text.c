#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* glibc hands back its built-in object for "C": this neither allocates nor fails. */
locale_t kiln_c_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static bool reserve(kiln_text *text, size_t extra) {
    if (text->failed || extra < text->capacity - text->length)
        return !text->failed;
    size_t capacity = 2 * text->length + extra + 128;
    char *data = realloc(text->data, capacity);
    text->failed = !data;
    if (data) {
        text->data = data;
        text->capacity = capacity;
    }
    return !text->failed;
}

void kiln_text_append(kiln_text *text, const void *bytes, size_t length) {
    if (!reserve(text, length))
        return;
    if (length)
        memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments) {
    locale_t previous = uselocale(kiln_c_locale());
    for (size_t needed = 0; reserve(text, needed);) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(text->data + text->length, room, format, copy);
        va_end(copy);
        text->failed = length < 0;
        needed = (size_t)length;
        if (needed < room) {
            text->length += needed;
            break;
        }
    }
    uselocale(previous);
}

void kiln_text_printf(kiln_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(text, format, arguments);
    va_end(arguments);
}

void kiln_text_free(kiln_text *text) {
    free(text->data);
    *text = (kiln_text){0};
}

double kiln_parse_double(const char *text, char **out_end) {
    return strtod_l(text, out_end, kiln_c_locale());
}

size_t kiln_bom_length(const void *bytes, size_t size) {
    return size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}
