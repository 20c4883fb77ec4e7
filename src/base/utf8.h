/* Users' names are any bytes. These make them safe to show. */
#ifndef KILN_BASE_UTF8_H
#define KILN_BASE_UTF8_H

#include "base/text.h"

/* Decodes the character at *cursor, in terminated text, and steps past it. A byte that starts no
 * valid sequence gives U+FFFD. */
uint32_t kiln_utf8_next(const char **cursor);

/* The terminal columns that a character takes: 0, 1 or 2. */
int kiln_utf8_width(uint32_t character);

/* Appends `value` as valid UTF-8. */
void kiln_text_append_utf8(kiln_text *text, const char *value);

/* The same, with control characters spelt out as \x1b, so that none acts on a terminal. */
void kiln_text_append_printable(kiln_text *text, const char *value);

/* kiln_text_vprintf, with the result made printable. */
void kiln_text_vprintf_printable(kiln_text *text, const char *format, va_list arguments);

#endif
