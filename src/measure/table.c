#include "measure/table.h"

#include "base/shape.h"
#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    GAP = 2,
    NARROWEST_WRAPPED = 12,
};

static const char *const color_codes[] = {
    [KILN_BOLD] = "\033[1m",   [KILN_DIM] = "\033[2m",     [KILN_RED] = "\033[31m",
    [KILN_GREEN] = "\033[32m", [KILN_YELLOW] = "\033[33m",
};

/* The start of some text that fits a line. */
typedef struct line {
    const char *start, *rest;
    int bytes, width;
} line;

/* Breaks at a space if one is near, and else wherever it must. */
static line take_line(const char *text, int room) {
    line whole = {text, text}, to_space = {0};
    while (*whole.rest) {
        const char *next = whole.rest;
        uint32_t character = kiln_utf8_next(&next);
        if (character == ' ')
            to_space = (line){text, next, whole.bytes, whole.width};
        int width = whole.width + kiln_utf8_width(character);
        if (width > room && whole.bytes)
            return to_space.bytes ? to_space : whole;
        whole = (line){text, next, (int)(next - text), width};
    }
    return whole;
}

static int width_of(const char *text) {
    return take_line(text, INT32_MAX).width;
}

static void append_line(kiln_text *out, line part, kiln_color color) {
    bool is_colored = color != KILN_PLAIN && part.bytes;
    kiln_text_printf(out, "%s%.*s%s", is_colored ? color_codes[color] : "", part.bytes, part.start,
                     is_colored ? "\033[0m" : "");
}

static void append_wrapped(kiln_text *out, const char *text, int indent, int hanging,
                           kiln_color color) {
    do {
        line part = take_line(text, KILN_PAGE_WIDTH - indent);
        kiln_text_printf(out, "%*s", indent, "");
        append_line(out, part, color);
        kiln_text_append(out, "\n", 1);
        text = part.rest;
        indent = hanging;
    } while (*text);
}

/* NULL without memory. */
static const char *format_printable(kiln_arena *arena, const char *format, va_list arguments) {
    kiln_text text = {0};
    kiln_text_vprintf_printable(&text, format, arguments);
    return kiln_arena_take_text(arena, &text);
}

void kiln_paragraph(kiln_text *out, int hanging, const char *format, ...) {
    kiln_arena arena = {0};
    va_list arguments;
    va_start(arguments, format);
    const char *text = format_printable(&arena, format, arguments);
    va_end(arguments);
    if (text)
        append_wrapped(out, text, 0, hanging, KILN_PLAIN);
    else
        out->failed = true;
    kiln_arena_free(&arena);
}

void kiln_table_cell(kiln_table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_cell cell = {format_printable(&table->arena, format, arguments)};
    va_end(arguments);
    kiln_status status = KILN_APPEND(&table->arena, table->cells, cell);
    table->failed |= status || !cell.text;
    kiln_status_free(status);
}

void kiln_table_error(kiln_table *table, double error) {
    if (isnan(error) || error == 0)
        kiln_table_cell(table, error == 0 ? "0" : "-");
    else
        kiln_table_cell(table, "%.1e", error);
}

void kiln_table_text(kiln_table *table, kiln_text *text) {
    table->failed |= text->failed;
    kiln_table_cell(table, "%s", text->data ? text->data : "");
    kiln_text_free(text);
}

void kiln_table_color(kiln_table *table, kiln_color color) {
    if (!table->failed && table->uses_color)
        table->cells.items[table->cells.count - 1].color = color;
}

void kiln_table_note(kiln_table *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *note = format_printable(&table->arena, format, arguments);
    va_end(arguments);
    table->failed |= !note;
    if (!table->failed)
        table->cells.items[table->cells.count - 1].note = note;
}

void kiln_table_note_text(kiln_table *table, kiln_text *text) {
    table->failed |= text->failed;
    if (!text->failed)
        kiln_table_note(table, "%s", text->data);
    kiln_text_free(text);
}

typedef struct layout {
    int count;
    int widths[KILN_MAX_COLUMNS];
} layout;

static layout lay_out(const kiln_table *table) {
    layout page = {1, {width_of(table->columns->title)}};
    for (; table->columns[page.count].title; page.count++)
        page.widths[page.count] = width_of(table->columns[page.count].title);
    for (int i = 0; i < table->cells.count; i++) {
        int *width = &page.widths[i % page.count];
        *width = kiln_max(*width, kiln_min(width_of(table->cells.items[i].text), KILN_PAGE_WIDTH));
    }
    int total = -GAP;
    for (int i = 0; i < page.count; i++)
        total += page.widths[i] + GAP;
    for (; total > KILN_PAGE_WIDTH; total--) {
        int *widest = NULL;
        for (int i = 0; i < page.count; i++)
            if (table->columns[i].kind == KILN_COLUMN_WRAPPED &&
                page.widths[i] > (widest ? *widest : NARROWEST_WRAPPED))
                widest = &page.widths[i];
        if (!widest)
            break;
        (*widest)--;
    }
    return page;
}

static void append_row(kiln_text *out, const kiln_table *table, const layout *page,
                       kiln_cell *cells) {
    for (bool has_more = true; has_more;) {
        has_more = false;
        int blanks = 0; /* owed before the next text, so that no line ends in spaces */
        for (int i = 0; i < page->count; i++) {
            line part = take_line(cells[i].text, page->widths[i]);
            int before =
                table->columns[i].kind == KILN_COLUMN_NUMBER ? page->widths[i] - part.width : 0;
            blanks += before;
            if (part.bytes) {
                kiln_text_printf(out, "%*s", blanks, "");
                append_line(out, part, cells[i].color);
                blanks = 0;
            }
            blanks += page->widths[i] - part.width - before + GAP;
            cells[i].text = part.rest;
            has_more |= *part.rest != '\0';
        }
        kiln_text_append(out, "\n", 1);
    }
    const char *note = cells[page->count - 1].note;
    int indent = kiln_min(page->widths[0], NARROWEST_WRAPPED) + 2 * GAP;
    if (note)
        append_wrapped(out, note, indent, indent, table->uses_color ? KILN_DIM : KILN_PLAIN);
}

void kiln_table_finish(kiln_table *table, kiln_text *out) {
    out->failed |= table->failed;
    if (!table->failed) {
        layout page = lay_out(table);
        kiln_cell titles[KILN_MAX_COLUMNS];
        for (int i = 0; i < page.count; i++)
            titles[i] =
                (kiln_cell){table->columns[i].title, table->uses_color ? KILN_BOLD : KILN_PLAIN};
        append_row(out, table, &page, titles);
        for (int i = 0; i + page.count <= table->cells.count; i += page.count)
            append_row(out, table, &page, &table->cells.items[i]);
    }
    kiln_arena_free(&table->arena);
    *table = (kiln_table){0};
}

void kiln_text_shapes(kiln_text *out, const kiln_shape *shapes, int count) {
    for (int i = 0; i < count; i++)
        kiln_text_printf(out, "%s%s", i ? ", " : "", kiln_shape_name(&shapes[i]).text);
}

/* Prints whole numbers only, which no locale changes. */
static kiln_quantity quantity(double value, const char *prefix, const char *unit) {
    kiln_quantity result = {"-"};
    double size = fabs(value);
    if (!(size < 1e15))
        return result;
    int decimals = size == 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    long long scale = llround(pow(10, decimals)), digits = llround(size * (double)scale);
    snprintf(result.text, sizeof result.text, "%s%lld%s%.*lld%s%s%s", value < 0 ? "-" : "",
             digits / scale, decimals ? "." : "", decimals, digits % scale,
             *prefix || *unit ? " " : "", prefix, unit);
    return result;
}

kiln_quantity kiln_number_text(double value) {
    return quantity(value, "", "");
}

kiln_quantity kiln_duration_text(double ms) {
    if (fabs(ms) < 0.9995)
        return quantity(ms * 1e3, "u", "s");
    return fabs(ms) < 999.5 ? quantity(ms, "m", "s") : quantity(ms / 1e3, "", "s");
}

kiln_quantity kiln_count_text(double count, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    size_t step = 0;
    for (; count >= 999.5 && step + 1 < KILN_COUNT_OF(prefixes); step++)
        count /= 1e3;
    if (step > 0 || count != round(count))
        return quantity(count, prefixes[step], unit);
    kiln_quantity whole;
    snprintf(whole.text, sizeof whole.text, "%d%s%s", (int)count, *unit ? " " : "", unit);
    return whole;
}
