/* Aligned tables for a terminal. Cells hold users' text safely, and wrap rather than lose it. */
#ifndef KILN_MEASURE_TABLE_H
#define KILN_MEASURE_TABLE_H

#include "base/arena.h"
#include "base/text.h"

#define KILN_PAGE_WIDTH 100
#define KILN_MAX_COLUMNS 16

typedef enum kiln_color {
    KILN_PLAIN,
    KILN_BOLD,
    KILN_DIM,
    KILN_RED,
    KILN_GREEN,
    KILN_YELLOW,
} kiln_color;

/* A list of columns ends with a NULL title. */
typedef struct kiln_column {
    const char *title;
    enum {
        KILN_COLUMN_NUMBER,  /* aligned right */
        KILN_COLUMN_TEXT,    /* aligned left */
        KILN_COLUMN_WRAPPED, /* the same, and narrowed until the table fits the page */
    } kind;
} kiln_column;

typedef struct kiln_cell {
    const char *text;
    kiln_color color;
    const char *note; /* in a row's last cell */
} kiln_cell;

/* Starts as {.columns = columns}. Like kiln_text, it is checked once, at the end. */
typedef struct kiln_table {
    const kiln_column *columns;
    bool uses_color;
    kiln_arena arena;
    KILN_LIST(kiln_cell) cells;
    bool failed;
} kiln_table;

/* Adds the next cell, row by row. */
void kiln_table_cell(kiln_table *table, const char *format, ...) KILN_PRINTF(2);
/* A cell such as "2.5e-07" or "0", and "-" for NaN. */
void kiln_table_error(kiln_table *table, double error);
/* Colours the cell added last. */
void kiln_table_color(kiln_table *table, kiln_color color);
/* Puts a line of its own under the row that was just completed. */
void kiln_table_note(kiln_table *table, const char *format, ...) KILN_PRINTF(2);
/* A cell, or a note, that holds the text, which they take. */
void kiln_table_text(kiln_table *table, kiln_text *text);
void kiln_table_note_text(kiln_table *table, kiln_text *text);
/* Appends the table to `out`, and frees it. A failure is left in `out`. */
void kiln_table_finish(kiln_table *table, kiln_text *out);

/* Appends a paragraph, made printable and wrapped to the page, and a newline. Later lines are
 * indented by `hanging` spaces. */
void kiln_paragraph(kiln_text *out, int hanging, const char *format, ...) KILN_PRINTF(3);

/* Appends the shapes, with commas between. */
void kiln_text_shapes(kiln_text *out, const kiln_shape *shapes, int count);

/* About three figures, for use inside one expression as kiln_shape_name is. NaN is "-". */
typedef struct kiln_quantity {
    char text[32];
} kiln_quantity;
kiln_quantity kiln_number_text(double value);                  /* "0.25", "12.3", "1234" */
kiln_quantity kiln_duration_text(double ms);                   /* "145 us", "12.3 ms" */
kiln_quantity kiln_count_text(double count, const char *unit); /* "7.72 GFLOP", "25.6 M" */

#endif
