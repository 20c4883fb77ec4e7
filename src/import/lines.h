/* The lines of a text file as people save it: with any line ends, and perhaps a byte-order mark. */
#ifndef KILN_IMPORT_LINES_H
#define KILN_IMPORT_LINES_H

#include "base/arena.h"
#include "base/blob.h"

/* Models that were copied from a web page are indented with it. Two bytes. */
#define KILN_NO_BREAK_SPACE "\u00a0"

typedef struct kiln_lines {
    char *next; /* NULL at the end */
    int number; /* of the line given last, from 1 */
} kiln_lines;

/* Copies the text into `arena`, where the lines then live. */
kiln_status kiln_lines_start(kiln_arena *arena, const kiln_blob *bytes, kiln_lines *out_lines);
/* The same from a file, which a failure names. */
kiln_status kiln_lines_open(kiln_arena *arena, const char *path, kiln_lines *out_lines);

/* The next line that is not blank, trimmed; or NULL. */
char *kiln_lines_next(kiln_lines *lines);

/* Cuts spaces and tabs off both ends, in place. */
char *kiln_trim(char *text);

/* For a line of names, which may hold a `#` of their own, as "photo #2.jpg" does. So a comment
 * starts at a `#` that is a word by itself and has text after it. Cuts that off, in place. */
char *kiln_cut_comment(char *line);

/* ASCII's letters only, in place. */
char *kiln_lower_case(char *text);

#endif
