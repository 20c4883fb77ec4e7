/* Growing strings, and numbers as text. Both ignore the host program's locale. */
#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include "base/status.h"

#include <locale.h>

/* Starts as {0}. After a failed allocation `failed` stays set and appends do nothing, so a writer
 * checks once, at the end. `data` is terminated, and NULL until the first append. */
typedef struct kiln_text {
    char *data;
    size_t length, capacity;
    bool failed;
} kiln_text;

void kiln_text_append(kiln_text *text, const void *bytes, size_t length);
void kiln_text_printf(kiln_text *text, const char *format, ...) KILN_PRINTF(2);
void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments);
void kiln_text_free(kiln_text *text);

/* For uselocale, around a library that reads or writes numbers. It is never freed. */
locale_t kiln_c_locale(void);

/* strtod with a decimal point. */
double kiln_parse_double(const char *text, char **out_end);

/* The length of a leading UTF-8 byte-order mark: 3 or 0. */
size_t kiln_bom_length(const void *bytes, size_t size);

#endif
