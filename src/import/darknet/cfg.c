#include "import/darknet/cfg.h"

#include "import/format.h"
#include "import/lines.h"

#include <string.h>

/* Darknet drops white space even inside a line. Works in place. */
static void tidy_line(char *line) {
    char *out = line;
    for (const char *in = line; *in && *in != '#' && *in != ';'; in++)
        if (*in != ' ' && *in != '\t')
            *out++ = *in;
    *out = '\0';
}

static void lower_case(char *text) {
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z')
            *text += 'a' - 'A';
}

static kiln_status add_section(kiln_arena *arena, char *text, int line, kiln_cfg *cfg) {
    char *end = strchr(text, ']');
    if (!end || end[1])
        return kiln_fail(KILN_BAD_INPUT, "'%.60s' is not a section heading", text);
    if (cfg->count > KILN_MAX_LAYERS)
        return kiln_fail(KILN_UNSUPPORTED, "past the limit of %d layers", KILN_MAX_LAYERS);
    *end = '\0';
    lower_case(text);
    return KILN_APPEND(arena, *cfg, (kiln_cfg_section){text + 1, line});
}

static kiln_status add_line(kiln_arena *arena, char *text, int line, kiln_cfg *cfg) {
    tidy_line(text);
    if (!text[0])
        return NULL;
    if (text[0] == '[')
        return add_section(arena, text, line, cfg);
    if (!cfg->count)
        return kiln_fail(KILN_BAD_INPUT, "'%.60s' comes before the [net] section", text);
    char *equals = strchr(text, '=');
    if (!equals || !equals[1])
        return NULL; /* Darknet takes the key to be absent */
    *equals = '\0';
    lower_case(text);
    if (strcmp(text, "tree") != 0) /* the one value that is a path */
        lower_case(equals + 1);
    kiln_cfg_section *section = &cfg->items[cfg->count - 1];
    return KILN_APPEND(arena, section->settings, (kiln_cfg_setting){text, equals + 1, line});
}

kiln_status kiln_cfg_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_cfg *out_cfg) {
    *out_cfg = (kiln_cfg){0};
    kiln_lines lines;
    KILN_TRY(kiln_lines_start(arena, bytes, &lines));
    for (char *text; (text = kiln_lines_next(&lines));)
        KILN_TRY(
            kiln_annotate(add_line(arena, text, lines.number, out_cfg), "line %d", lines.number));
    return NULL;
}

const kiln_cfg_setting *kiln_cfg_find(const kiln_cfg_section *section, const char *key) {
    for (int i = 0; i < section->settings.count; i++)
        if (strcmp(section->settings.items[i].key, key) == 0)
            return &section->settings.items[i];
    return NULL;
}
