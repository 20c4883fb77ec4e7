#include "import/caffe/prototxt.h"

#include "base/text.h"
#include "import/limits.h"
#include "import/lines.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTH = 32
};

typedef struct parser {
    kiln_arena *arena;
    const char *at, *end; /* *end is 0 */
    int line;
    int settings; /* so far */
} parser;

/* ---- Tokens ---- */

/* Moves past white space and comments, and returns the next character. */
static char peek(parser *p) {
    for (;; p->at++) {
        if (*p->at == '#')
            p->at += strcspn(p->at, "\r\n");
        if (strncmp(p->at, KILN_NO_BREAK_SPACE, 2) == 0)
            p->at++;
        else if (!*p->at || !strchr(" \t\r\n\f\v", *p->at))
            return *p->at;
        p->line += p->at[0] == '\n' || (p->at[0] == '\r' && p->at[1] != '\n');
    }
}

static bool accept_mark(parser *p, char mark) {
    bool found = peek(p) == mark;
    p->at += found;
    return found;
}

static kiln_status unexpected(const parser *p, const char *expected) {
    if (p->at == p->end)
        return kiln_fail(KILN_BAD_INPUT, "expected %s, but the file ends; is it truncated?",
                         expected);
    if (!*p->at)
        return kiln_fail(KILN_BAD_INPUT, "expected %s, but found a zero byte", expected);
    size_t length = strcspn(p->at, "\r\n");
    return kiln_fail(KILN_BAD_INPUT, "expected %s, but found '%.*s'", expected,
                     length < 30 ? (int)length : 30, p->at);
}

static bool is_word_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '.' || c == '+' || c == '-';
}

/* The length of a name, a number, or one of CK's `$#placeholders#$`. */
static size_t word_length(const char *text) {
    bool is_placeholder = text[0] == '$' && text[1] == '#';
    size_t length = is_placeholder ? 2 : 0;
    while (is_word_character(text[length]))
        length++;
    if (is_placeholder)
        return text[length] == '#' && text[length + 1] == '$' ? length + 2 : 0;
    return length;
}

static kiln_status read_word(parser *p, const char *expected, const char **out_word) {
    bool negative = accept_mark(p, '-'); /* a space may follow the sign */
    peek(p);
    size_t length = word_length(p->at);
    if (!length)
        return unexpected(p, expected);
    *out_word = negative ? kiln_arena_printf(p->arena, "-%.*s", (int)length, p->at)
                         : kiln_arena_strndup(p->arena, p->at, length);
    p->at += length;
    return *out_word ? NULL : kiln_no_memory();
}

/* Starts after the backslash. */
static char read_escape(parser *p) {
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    bool is_hex = *p->at == 'x';
    char digits[4] = {0}, *digits_end;
    strncpy(digits, p->at + is_hex, is_hex ? 2 : 3);
    digits[strspn(digits, is_hex ? "0123456789abcdefABCDEF" : "01234567")] = '\0';
    long code = strtol(digits, &digits_end, is_hex ? 16 : 8);
    if (digits[0]) {
        p->at += is_hex + (digits_end - digits);
        return (char)code;
    }
    const char *letter = strchr(letters, *p->at++);
    return *(letter ? meanings + (letter - letters) : p->at - 1);
}

/* Adjacent strings join. */
static kiln_status read_strings(parser *p, kiln_text *text) {
    for (char quote; (quote = peek(p)) == '"' || quote == '\''; p->at++)
        for (p->at++; *p->at != quote;) {
            char c = *p->at;
            if (!c || c == '\n' || c == '\r' || (c == '\\' && !p->at[1]))
                return kiln_fail(KILN_BAD_INPUT, "a string has no closing quote");
            p->at++;
            if (c == '\\')
                c = read_escape(p);
            kiln_text_append(text, &c, 1);
        }
    return NULL;
}

static kiln_status read_scalar(parser *p, const char **out_value) {
    if (peek(p) != '"' && peek(p) != '\'')
        return read_word(p, "a value", out_value);
    kiln_text text = {0};
    kiln_status status = read_strings(p, &text);
    *out_value = kiln_arena_take_text(p->arena, &text);
    return status || *out_value ? status : kiln_no_memory();
}

/* ---- Fields. `tail` is where the next one is linked in. ---- */

static kiln_status read_message(parser *p, kiln_field *message, char closer, int depth);

static kiln_status read_value(parser *p, const char *name, kiln_field ***tail, int depth) {
    KILN_TRY(kiln_count_within(&p->settings, KILN_MAX_SETTINGS, "settings"));
    kiln_field *field = KILN_NEW(p->arena, kiln_field, 1);
    if (!field)
        return kiln_no_memory();
    *field = (kiln_field){.name = name, .line = p->line};
    **tail = field;
    *tail = &field->next;
    if (accept_mark(p, '{'))
        return read_message(p, field, '}', depth + 1);
    if (accept_mark(p, '<'))
        return read_message(p, field, '>', depth + 1);
    return read_scalar(p, &field->value);
}

static kiln_status read_field(parser *p, kiln_field ***tail, int depth) {
    const char *name = NULL;
    KILN_TRY(read_word(p, "a field's name", &name));
    int line = p->line;
    if (!accept_mark(p, ':') && peek(p) != '{' && peek(p) != '<' && peek(p) != '[') {
        p->line = line;
        return kiln_annotate(unexpected(p, "':' or '{'"), "after '%.60s'", name);
    }
    if (!accept_mark(p, '['))
        return read_value(p, name, tail, depth);
    if (accept_mark(p, ']')) /* it makes no field, but its name took memory */
        return kiln_count_within(&p->settings, KILN_MAX_SETTINGS, "settings");
    do
        KILN_TRY(read_value(p, name, tail, depth));
    while (accept_mark(p, ','));
    return accept_mark(p, ']') ? NULL : unexpected(p, "',' or ']'");
}

/* The root has no closer. */
static kiln_status read_message(parser *p, kiln_field *message, char closer, int depth) {
    if (depth > MAX_DEPTH)
        return kiln_fail(KILN_UNSUPPORTED, "past the limit of %d nested blocks", MAX_DEPTH);
    kiln_field **tail = &message->children;
    while (peek(p) || p->at != p->end) {
        if (closer && accept_mark(p, closer))
            return NULL;
        KILN_TRY(read_field(p, &tail, depth));
        if (!accept_mark(p, ','))
            accept_mark(p, ';');
    }
    if (!closer)
        return NULL;
    return kiln_fail(
        KILN_BAD_INPUT,
        "the file ends inside the '%.60s' of line %d; is it truncated, or a '%c' missing?",
        message->name, message->line, closer);
}

kiln_status kiln_prototxt_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_field **out_root) {
    const char *text = kiln_arena_strndup(arena, bytes->data, bytes->size);
    *out_root = KILN_NEW(arena, kiln_field, 1);
    if (!text || !*out_root)
        return kiln_no_memory();
    parser p = {arena, text + kiln_bom_length(text, bytes->size), text + bytes->size, 1};
    kiln_status status = read_message(&p, *out_root, '\0', 0);
    return kiln_annotate(status, "line %d", p.line);
}
