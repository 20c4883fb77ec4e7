/* The text of a Darknet .cfg, as sections of settings. */
#ifndef KILN_IMPORT_DARKNET_CFG_H
#define KILN_IMPORT_DARKNET_CFG_H

#include "base/arena.h"
#include "base/blob.h"

/* Text is in lower case, without white space or comments. */
typedef struct kiln_cfg_setting {
    const char *key, *value;
    int line;
} kiln_cfg_setting;

typedef struct kiln_cfg_section {
    const char *name;
    int line;
    KILN_LIST(kiln_cfg_setting) settings;
} kiln_cfg_section;

typedef KILN_LIST(kiln_cfg_section) kiln_cfg;

kiln_status kiln_cfg_parse(kiln_arena *arena, const kiln_blob *bytes, kiln_cfg *out_cfg);

/* The first setting with that key, or NULL. */
const kiln_cfg_setting *kiln_cfg_find(const kiln_cfg_section *section, const char *key);

#endif
