#include "vision/hierarchy.h"

#include "import/compose.h"

/* Each round doubles the ancestors that a score has taken in. A last column of ones stands above
 * the roots. */
kiln_tensor *kiln_emit_absolute_scores(kiln_builder *b, kiln_tensor *scores) {
    int classes = b->graph->metadata.class_parents.count;
    int32_t *above = KILN_NEW(&b->graph->arena, int32_t, classes + 1);
    if (!above) {
        kiln_builder_check(b, kiln_no_memory());
        return scores;
    }
    for (int c = 0; c <= classes; c++) {
        int32_t parent = c < classes ? b->graph->metadata.class_parents.items[c] : -1;
        above[c] = parent < 0 ? classes : parent;
    }
    kiln_attrs ones = {.pad = {KILN_PAD_CONSTANT, .after = {0, 1}, .value = 1}};
    scores = kiln_emit(b, KILN_OP_PAD, &ones, &scores, 1);
    for (bool has_more = true; has_more;) {
        scores = kiln_emit_binary(b, KILN_BINARY_MUL, scores,
                                  kiln_emit_columns(b, scores, above, classes + 1));
        has_more = false;
        for (int c = classes - 1; c >= 0; c--) { /* a parent comes before its children */
            above[c] = above[above[c]];
            has_more |= above[c] != classes;
        }
    }
    return kiln_emit_slice(b, scores, 1, 0, classes);
}

static kiln_tensor *exceeds(kiln_builder *b, kiln_tensor *x, float threshold) {
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_THRESHOLD, threshold});
}

static kiln_tensor *keep_last_likely(kiln_builder *b, kiln_tensor *scores) {
    kiln_tensor *numbers;
    float *values = kiln_add_floats(b, KILN_SHAPE(1, scores->shape.dims[1]), &numbers);
    for (int64_t c = 0; values && c < numbers->shape.dims[1]; c++)
        values[c] = (float)(c + 1);
    kiln_tensor *likely = kiln_emit_binary(b, KILN_BINARY_MUL, exceeds(b, scores, 0.5f), numbers);
    kiln_tensor *last = kiln_emit_reduce(b, KILN_REDUCE_MAX, likely, KILN_CHANNEL_AXIS);
    kiln_tensor *is_last = kiln_emit_binary(b, KILN_BINARY_EQUAL, numbers, last);
    return kiln_emit_binary(b, KILN_BINARY_MUL, scores, kiln_emit_cast(b, is_last, KILN_FLOAT32));
}

kiln_tensor *kiln_emit_most_specific(kiln_builder *b, kiln_tensor *head, int anchors,
                                     float threshold) {
    int64_t entries = head->shape.dims[3] / anchors;
    int64_t classes = b->graph->metadata.class_parents.count;
    int64_t coords = entries - classes - 1;
    kiln_tensor *rows = kiln_emit_reshape(
        b, head, KILN_SHAPE(kiln_shape_elements(&head->shape) / entries, entries));
    kiln_tensor *box = kiln_emit_slice(b, rows, 1, 0, coords);
    kiln_tensor *is_object = exceeds(b, kiln_emit_slice(b, rows, 1, coords, 1), threshold);
    kiln_tensor *scores = keep_last_likely(
        b, kiln_emit_absolute_scores(b, kiln_emit_slice(b, rows, 1, coords + 1, classes)));
    return kiln_emit_reshape(
        b, kiln_emit_concat(b, (kiln_tensor *[]){box, is_object, scores}, 3, 1), head->shape);
}
