#include "import/lines.h"
#include "vision/setup.h"

#include <string.h>

static kiln_status read_lines(kiln_setup *setup, kiln_lines *lines) {
    for (char *line; (line = kiln_lines_next(lines));)
        if (*kiln_cut_comment(line))
            KILN_TRY(KILN_APPEND(&setup->pipeline->arena, setup->labels, line));
    if (!setup->labels.count)
        return kiln_fail(KILN_BAD_INPUT, "%s: holds no labels", setup->labels_origin);
    return NULL;
}

/* In DeepStream's files `;` separates fields. A classifier's labels are the fields of one line, and
 * a detector's are the first field of each. */
static kiln_status split_fields(kiln_setup *setup) {
    char *only_line = setup->labels.count == 1 ? (char *)setup->labels.items[0] : NULL;
    if (only_line && setup->pipeline->task == KILN_TASK_CLASSIFY) {
        setup->labels.count = 0;
        for (char *field; (field = strsep(&only_line, ";"));)
            if (*(field = kiln_trim(field)))
                KILN_TRY(KILN_APPEND(&setup->pipeline->arena, setup->labels, field));
        return NULL;
    }
    for (int i = 0; i < setup->labels.count; i++) {
        char *line = (char *)setup->labels.items[i];
        setup->labels.items[i] = kiln_trim(strsep(&line, ";"));
    }
    return NULL;
}

kiln_status kiln_setup_read_labels(kiln_setup *setup) {
    kiln_arena *arena = &setup->pipeline->arena;
    kiln_source_file stored = kiln_source_find(setup->source, KILN_FILE_LABELS);
    kiln_lines lines;
    if (setup->options.labels_path) {
        setup->labels_origin = setup->options.labels_path;
        KILN_TRY(kiln_lines_open(arena, setup->labels_origin, &lines));
        return read_lines(setup, &lines);
    }
    if (stored.bytes) {
        setup->labels_origin = stored.name;
        KILN_TRY(kiln_annotate(kiln_lines_start(arena, stored.bytes, &lines), "%s", stored.name));
        return read_lines(setup, &lines);
    }
    setup->labels_origin = "the model's metadata";
    kiln_metadata own;
    KILN_TRY(kiln_metadata_copy(arena, &setup->builder.graph->metadata, &own));
    setup->labels.items = own.labels.items;
    setup->labels.capacity = setup->labels.count = own.labels.count;
    return NULL;
}

kiln_status kiln_setup_fit_labels(kiln_setup *setup) {
    kiln_pipeline *pipeline = setup->pipeline;
    if (setup->nvinfer)
        KILN_TRY(split_fields(setup));
    int given = setup->labels.count, classes = pipeline->info.class_count;
    bool covers_detected =
        setup->nvinfer && given == setup->nvinfer->class_count && given < classes;
    if (given && given != classes && !covers_detected)
        return kiln_fail(KILN_BAD_INPUT, "has %d classes%s, but %s has %d labels", classes,
                         pipeline->background >= 0 ? ", the background included" : "",
                         setup->labels_origin, given);
    for (int i = given; i < classes; i++) {
        const char *number = kiln_arena_printf(&pipeline->arena, "%d", i);
        KILN_TRY(number ? KILN_APPEND(&pipeline->arena, setup->labels, number) : kiln_no_memory());
    }
    pipeline->has_labels = given > 0;
    pipeline->info.labels = setup->labels.items;
    return NULL;
}
