#include "import/darknet/cfg.h"

#include "import/limits.h"
#include "import/lines.h"

#include <string.h>

/* Darknet drops white space even inside a line. Works in place. */
static void tidy_line(char *line) {
    char *out = line;
    for (const char *in = line; *in && *in != '#' && *in != ';'; in++)
        if (strncmp(in, KILN_NO_BREAK_SPACE, 2) == 0)
            in++;
        else if (*in != ' ' && *in != '\t')
            *out++ = *in;
    *out = '\0';
}

typedef struct parser {
    kiln_arena *arena;
    kiln_cfg *cfg;
    kiln_lines lines;
    int layers, settings; /* so far */
} parser;

static kiln_status add_section(parser *p, char *text) {
    char *end = strchr(text, ']');
    if (!end || end[1])
        return kiln_fail(KILN_BAD_INPUT, "'%.60s' is not a section heading", text);
    if (p->cfg->count) /* the first is [net] */
        KILN_TRY(kiln_count_within(&p->layers, KILN_MAX_LAYERS, "layers"));
    *end = '\0';
    return KILN_APPEND(p->arena, *p->cfg,
                       (kiln_cfg_section){kiln_lower_case(text + 1), p->lines.number});
}

static kiln_status add_line(parser *p, char *text) {
    tidy_line(text);
    if (!text[0])
        return NULL;
    if (text[0] == '[')
        return add_section(p, text);
    if (!p->cfg->count)
        return kiln_fail(KILN_BAD_INPUT, "'%.60s' comes before the [net] section", text);
    char *equals = strchr(text, '=');
    if (!equals || !equals[1])
        return NULL; /* Darknet takes the key to be absent */
    KILN_TRY(kiln_count_within(&p->settings, KILN_MAX_SETTINGS, "settings"));
    *equals = '\0';
    if (strcmp(kiln_lower_case(text), "tree") != 0) /* the one value that is a path */
        kiln_lower_case(equals + 1);
    kiln_cfg_section *section = &p->cfg->items[p->cfg->count - 1];
    return KILN_APPEND(p->arena, section->settings,
                       (kiln_cfg_setting){text, equals + 1, p->lines.number});
}

kiln_status kiln_cfg_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_cfg *out_cfg) {
    *out_cfg = (kiln_cfg){0};
    parser p = {arena, out_cfg};
    KILN_TRY(kiln_lines_start(arena, bytes, &p.lines));
    for (char *text; (text = kiln_lines_next(&p.lines));)
        KILN_TRY(kiln_annotate(add_line(&p, text), "line %d", p.lines.number));
    return NULL;
}

const kiln_cfg_setting *kiln_cfg_find(const kiln_cfg_section *section, const char *key) {
    for (int i = 0; i < section->settings.count; i++)
        if (strcmp(section->settings.items[i].key, key) == 0)
            return &section->settings.items[i];
    return NULL;
}
