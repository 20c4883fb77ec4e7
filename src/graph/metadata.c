#include "graph/metadata.h"

#include <string.h>

/* Replaces a borrowed string, or NULL, with the arena's own. */
static kiln_status own_text(kiln_arena *arena, const char **text) {
    if (!*text)
        return NULL;
    *text = kiln_arena_strdup(arena, *text);
    return *text ? NULL : kiln_no_memory();
}

kiln_status kiln_metadata_add_head(kiln_arena *arena, kiln_metadata *metadata, kiln_head head) {
    KILN_TRY(own_text(arena, &head.output));
    if (head.anchors) {
        head.anchors = kiln_arena_copy(arena, head.anchors, head.boxes, 2 * sizeof(float));
        if (!head.anchors)
            return kiln_no_memory();
    }
    return KILN_APPEND(arena, metadata->heads, head);
}

kiln_status kiln_metadata_copy(kiln_arena *arena, const kiln_metadata *from, kiln_metadata *to) {
    *to = (kiln_metadata){.nms_distance_power = from->nms_distance_power, .picture = from->picture};
    KILN_TRY(own_text(arena, &to->picture.mean_file));
    for (int i = 0; i < from->labels.count; i++) {
        const char *label = from->labels.items[i];
        KILN_TRY(own_text(arena, &label));
        KILN_TRY(KILN_APPEND(arena, to->labels, label));
    }
    for (int i = 0; i < from->class_parents.count; i++)
        KILN_TRY(KILN_APPEND(arena, to->class_parents, from->class_parents.items[i]));
    for (int i = 0; i < from->heads.count; i++)
        KILN_TRY(kiln_metadata_add_head(arena, to, from->heads.items[i]));
    return NULL;
}
