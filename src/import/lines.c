#include "import/lines.h"

#include "base/text.h"

#include <string.h>

#define MAX_TEXT_BYTES ((size_t)1 << 30)

kiln_status kiln_lines_start(kiln_arena *arena, const kiln_blob *bytes, kiln_lines *out_lines) {
    *out_lines = (kiln_lines){0};
    if (bytes->size > MAX_TEXT_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of 1 GB for a text file");
    if (memchr(bytes->data, 0, bytes->size))
        return kiln_fail(KILN_BAD_INPUT, "holds zero bytes, so it is damaged, binary or UTF-16; "
                                         "it must be UTF-8 text");
    char *text = kiln_arena_strndup(arena, bytes->data, bytes->size);
    if (!text)
        return kiln_no_memory();
    out_lines->next = text + kiln_bom_length(text, bytes->size);
    return NULL;
}

kiln_status kiln_lines_open(kiln_arena *arena, const char *path, kiln_lines *out_lines) {
    kiln_blob *bytes;
    KILN_TRY(kiln_blob_map_file(path, &bytes));
    kiln_status status = kiln_lines_start(arena, bytes, out_lines);
    kiln_blob_release(bytes);
    return kiln_annotate(status, "%s", path);
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

char *kiln_trim(char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && is_blank(text[length - 1]))
        text[--length] = '\0';
    return text;
}

char *kiln_cut_comment(char *line) {
    for (char *mark = strchr(line, '#'); mark; mark = strchr(mark + 1, '#'))
        if ((mark == line || is_blank(mark[-1])) && is_blank(mark[1])) {
            *mark = '\0';
            break;
        }
    return kiln_trim(line);
}

char *kiln_lower_case(char *text) {
    for (char *c = text; *c; c++)
        if (*c >= 'A' && *c <= 'Z')
            *c += 'a' - 'A';
    return text;
}

char *kiln_lines_next(kiln_lines *lines) {
    while (lines->next) {
        char *line = lines->next, *end = line + strcspn(line, "\r\n");
        lines->next = *end ? end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1) : NULL;
        lines->number++;
        *end = '\0';
        line = kiln_trim(line);
        if (*line)
            return line;
    }
    return NULL;
}
