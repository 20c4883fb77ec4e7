/* A hierarchy of classes, as YOLO9000 has. Each line of its file is a class's name and its parent's
 * number, and a softmax runs over each run of classes that have one parent. */
#include "import/darknet/darknet.h"
#include "import/lines.h"
#include "import/paths.h"

#include <stdlib.h>
#include <string.h>

static kiln_status parse_parents(kiln_darknet *d, const kiln_blob *bytes, int64_t classes) {
    kiln_graph *graph = d->b->graph;
    kiln_lines lines;
    KILN_TRY(kiln_lines_start(d->scratch, bytes, &lines));
    for (char *line; (line = kiln_lines_next(&lines));) {
        if (!*kiln_cut_comment(line))
            continue;
        char *number = line + strcspn(line, " \t"), *end;
        long parent = strtol(number, &end, 10);
        if (end == number || parent < -1 || parent >= graph->metadata.class_parents.count)
            return kiln_fail(KILN_BAD_INPUT,
                             "line %d: expected a name, then -1 or an earlier class", lines.number);
        KILN_TRY(KILN_APPEND(&graph->arena, graph->metadata.class_parents, (int32_t)parent));
    }
    if (graph->metadata.class_parents.count != classes)
        return kiln_fail(KILN_BAD_INPUT, "has %d classes, but the layer has %d",
                         graph->metadata.class_parents.count, (int)classes);
    return NULL;
}

/* Darknet's path is from its working folder, which kiln does not know. */
static kiln_status read_parents(kiln_darknet *d, const char *path, int64_t classes) {
    kiln_blob *bytes;
    kiln_status_free(kiln_source_side_file(d->source, path, &bytes));
    if (!bytes)
        KILN_TRY(kiln_annotate(kiln_source_side_file(d->source, kiln_base_name(path), &bytes),
                               "tree=%s", path));
    return kiln_annotate(parse_parents(d, bytes, classes), "%s", path);
}

/* Classes sorted by the length of their runs, so that all runs of one length take one softmax. */
typedef struct arrangement {
    int32_t *order, *places; /* each the other's inverse */
    int *ends;               /* by length: where its classes end in `order` */
} arrangement;

static int run_length(const int32_t *parents, int first, int classes) {
    int end = first + 1;
    while (end < classes && parents[end] == parents[first])
        end++;
    return end - first;
}

static void arrange(const int32_t *parents, int classes, arrangement sorted) {
    for (int first = 0, length; first < classes; first += length) {
        length = run_length(parents, first, classes);
        sorted.ends[length + 1] += length;
    }
    for (int length = 1; length <= classes; length++) /* for now, where they start */
        sorted.ends[length] += sorted.ends[length - 1];
    for (int first = 0, length; first < classes; first += length) {
        length = run_length(parents, first, classes);
        for (int c = first; c < first + length; c++) {
            sorted.places[c] = sorted.ends[length]++;
            sorted.order[sorted.places[c]] = c;
        }
    }
}

static kiln_tensor *softmax_by_runs(kiln_darknet *d, kiln_tensor *x, arrangement sorted) {
    kiln_builder *b = d->b;
    int64_t rows = x->shape.dims[0], classes = x->shape.dims[1];
    KILN_LIST(kiln_tensor *) parts = {0};
    x = kiln_emit_columns(b, x, sorted.order, classes);
    for (int length = 1; length <= classes; length++) {
        int64_t start = sorted.ends[length - 1], count = sorted.ends[length] - start;
        if (!count)
            continue;
        kiln_tensor *part = kiln_emit_reshape(b, kiln_emit_slice(b, x, 1, start, count),
                                              KILN_SHAPE(rows, count / length, length));
        part = kiln_emit_reshape(b, kiln_emit_softmax(b, part, 2), KILN_SHAPE(rows, count));
        if (!kiln_builder_check(b, KILN_APPEND(d->scratch, parts, part)))
            return x;
    }
    return kiln_emit_columns(b, kiln_emit_concat(b, parts.items, parts.count, 1), sorted.places,
                             classes);
}

kiln_tensor *kiln_darknet_class_softmax(kiln_darknet *d, kiln_tensor *x) {
    const char *path = kiln_darknet_text(d, "tree", NULL);
    if (!path || d->b->status)
        return kiln_emit_softmax(d->b, x, 1);
    if (d->b->graph->metadata.class_parents.count)
        return kiln_builder_fail(d->b, "an earlier layer has a tree too, and only one may");
    int classes = (int)x->shape.dims[1];
    if (!kiln_builder_check(d->b, read_parents(d, path, classes)))
        return x;
    arrangement sorted = {KILN_NEW(d->scratch, int32_t, classes),
                          KILN_NEW(d->scratch, int32_t, classes),
                          KILN_NEW(d->scratch, int, classes + 2)};
    if (!sorted.order || !sorted.places || !sorted.ends) {
        kiln_builder_check(d->b, kiln_no_memory());
        return x;
    }
    arrange(d->b->graph->metadata.class_parents.items, classes, sorted);
    return softmax_by_runs(d, x, sorted);
}
