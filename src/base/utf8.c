#include "base/utf8.h"

#define REPLACEMENT 0xfffd

uint32_t kiln_utf8_next(const char **cursor) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (bytes[0] < 0x80)
        return bytes[0];
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return REPLACEMENT;
    int following = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t character = bytes[0] & (0x3f >> following);
    for (int i = 1; i <= following; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return REPLACEMENT;
        character = character << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = character >= 0xd800 && character < 0xe000;
    if (character < smallest[following] || character > 0x10ffff || is_surrogate)
        return REPLACEMENT;
    *cursor += following;
    return character;
}

/* wcwidth would need a UTF-8 locale, which a library cannot count on. These are the main blocks. */
int kiln_utf8_width(uint32_t character) {
    static const struct {
        uint32_t first, last;
        int width;
    } blocks[] = {
        {0x0300, 0x036f, 0}, {0x1100, 0x115f, 2},   {0x200b, 0x200f, 0},   {0x2e80, 0xa4cf, 2},
        {0xac00, 0xd7a3, 2}, {0xf900, 0xfaff, 2},   {0xfe00, 0xfe0f, 0},   {0xff00, 0xff60, 2},
        {0xffe0, 0xffe6, 2}, {0x1f300, 0x1faff, 2}, {0x20000, 0x3fffd, 2},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(blocks) && blocks[i].first <= character; i++)
        if (character <= blocks[i].last)
            return blocks[i].width;
    return 1;
}

static void append(kiln_text *text, const char *value, bool spell_controls) {
    kiln_text_append(text, "", 0);
    while (*value) {
        const char *start = value;
        uint32_t character = kiln_utf8_next(&value);
        bool is_control = character < 0x20 || (character >= 0x7f && character < 0xa0);
        if (character == REPLACEMENT)
            kiln_text_append(text, "\xEF\xBF\xBD", 3);
        else if (is_control && spell_controls)
            kiln_text_printf(text, "\\x%02x", (unsigned)character);
        else
            kiln_text_append(text, start, value - start);
    }
}

void kiln_text_append_utf8(kiln_text *text, const char *value) {
    append(text, value, false);
}

void kiln_text_append_printable(kiln_text *text, const char *value) {
    append(text, value, true);
}

void kiln_text_vprintf_printable(kiln_text *text, const char *format, va_list arguments) {
    kiln_text raw = {0};
    kiln_text_vprintf(&raw, format, arguments);
    text->failed |= raw.failed;
    if (!raw.failed)
        kiln_text_append_printable(text, raw.data);
    kiln_text_free(&raw);
}
