/* SSD's DetectionOutput: decodes boxes against their priors, and suppresses overlaps. It works in
 * float32, as SSD does, so that the same boxes fall on each side of a threshold. */
#include "graph/ops/rules.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_STEP = 16,
    ROW_LENGTH = 7,     /* image, label, score, left, top, right, bottom */
    SURVIVOR_FIELDS = 5 /* the last of those */
};

static int64_t prior_count(const kiln_node *node) {
    return kiln_shape_span(&node->inputs[2]->shape, 2, node->inputs[2]->shape.rank) / 4;
}

/* `limit` is -1 for none. */
static int64_t at_most(int64_t count, int limit) {
    return limit >= 0 ? kiln_min(count, limit) : count;
}

static kiln_status check_inputs(const kiln_node *node) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    const kiln_tensor *locations = node->inputs[0], *scores = node->inputs[1];
    const kiln_tensor *priors = node->inputs[2];
    for (int slot = 0; slot < 3; slot++) {
        KILN_TRY(kiln_require_type(node->inputs[slot], KILN_FLOAT32));
        KILN_TRY(kiln_require_axis(node->inputs[slot], 1));
    }
    KILN_REQUIRE((unsigned)ssd->coding <= KILN_BOX_CORNER_SIZE, "unknown coding of boxes");
    KILN_REQUIRE(ssd->classes > 0, "%d classes are impossible", ssd->classes);
    KILN_REQUIRE(ssd->nms_threshold >= 0 && ssd->eta > 0 && ssd->eta <= 1,
                 "the NMS threshold must not be negative, and eta must be in (0, 1]");
    KILN_REQUIRE(!isnan(ssd->score_threshold), "the confidence threshold is not a number");
    int64_t count = prior_count(node), images = locations->shape.dims[0];
    KILN_REQUIRE(count > 0 && priors->shape.dims[0] > 0 && priors->shape.dims[1] == 2 &&
                     kiln_shape_span(&priors->shape, 2, priors->shape.rank) == 4 * count,
                 "priors have shape %s where 1x2x(4 per prior) is needed", KILN_SHAPE_OF(priors));
    KILN_REQUIRE(kiln_shape_span(&locations->shape, 1, locations->shape.rank) ==
                     4 * count * (ssd->share_location ? 1 : ssd->classes),
                 "locations of shape %s do not match %" PRId64 " priors", KILN_SHAPE_OF(locations),
                 count);
    KILN_REQUIRE(scores->shape.dims[0] == images &&
                     kiln_shape_span(&scores->shape, 1, scores->shape.rank) == count * ssd->classes,
                 "confidences of shape %s do not match %" PRId64 " priors of %d classes",
                 KILN_SHAPE_OF(scores), count, ssd->classes);
    return NULL;
}

static kiln_status set_rows(kiln_node *node, int64_t boxes_per_class) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t images = node->inputs[0]->shape.dims[0];
    int64_t rows = at_most(ssd->classes * at_most(boxes_per_class, ssd->top_k), ssd->keep_top_k);
    node->outputs[0]->is_ragged = true;
    return kiln_set_output(node, KILN_FLOAT32,
                           KILN_SHAPE(1, 1, images * kiln_max(rows, 1), ROW_LENGTH));
}

static kiln_status detection_infer(kiln_node *node) {
    KILN_TRY(check_inputs(node));
    return set_rows(node, prior_count(node));
}

/* The work depends on the data; every score is at least looked at. */
static int64_t detection_flops(const kiln_node *node) {
    return kiln_flops_each(node->inputs[1], 1);
}

typedef struct detection {
    float score;
    int label, prior;
    float box[4];
} detection;

/* Whether a comes before b. */
typedef bool ordering(const detection *a, const detection *b);

static bool by_score(const detection *a, const detection *b) {
    if (a->score != b->score)
        return a->score > b->score;
    return a->label != b->label ? a->label < b->label : a->prior < b->prior;
}

static bool by_label(const detection *a, const detection *b) {
    return a->label != b->label ? a->label < b->label : by_score(a, b);
}

/* Puts `item` at `place` in a heap whose root comes last in the order, and lets it sink. */
static void sink(detection *heap, int64_t count, int64_t place, detection item, ordering *before) {
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && before(&heap[child], &heap[child + 1]);
        if (!before(&item, &heap[child]))
            break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

/* Leaves the first `limit` of the order at the list's start, sorted, and returns their count.
 * Unlike qsort, it allocates nothing. */
static int64_t keep_first(detection *list, int64_t count, int limit, ordering *before) {
    int64_t kept = at_most(count, limit);
    for (int64_t i = kept / 2 - 1; i >= 0; i--)
        sink(list, kept, i, list[i], before);
    for (int64_t i = kept; kept > 0 && i < count; i++)
        if (before(&list[i], &list[0]))
            sink(list, kept, 0, list[i], before);
    for (int64_t last = kept - 1; last > 0; last--) {
        detection displaced = list[last];
        list[last] = list[0];
        sink(list, last, 0, displaced, before);
    }
    return kept;
}

static void decode(const kiln_node *node, const kiln_operands *operands, int64_t image,
                   detection *found) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t count = prior_count(node), place = image * count + found->prior;
    const float *location = (const float *)operands->inputs[0] +
                            4 * (ssd->share_location ? place : place * ssd->classes + found->label);
    const float *prior = (const float *)operands->inputs[2] + 4 * (int64_t)found->prior;
    const float *variance = prior + 4 * count;
    for (int low = 0, high = 2; low < 2; low++, high++) { /* x, then y */
        float size = prior[high] - prior[low];
        float first = location[low] * (ssd->variance_in_target ? 1 : variance[low]);
        float second = location[high] * (ssd->variance_in_target ? 1 : variance[high]);
        if (ssd->coding == KILN_BOX_CENTRE_SIZE) {
            float centre = (prior[low] + prior[high]) / 2 + first * size;
            float half = size * expf(second) / 2;
            found->box[low] = centre - half;
            found->box[high] = centre + half;
        } else {
            float unit = ssd->coding == KILN_BOX_CORNER_SIZE ? size : 1;
            found->box[low] = prior[low] + first * unit;
            found->box[high] = prior[high] + second * unit;
        }
    }
    for (int i = 0; ssd->clips && i < 4; i++)
        found->box[i] = fminf(fmaxf(found->box[i], 0), 1);
}

/* The length that two boxes share along x (axis 0) or y (1). */
static float shared_length(const float *a, const float *b, int axis) {
    float start = a[axis] > b[axis] ? a[axis] : b[axis];
    float end = a[2 + axis] < b[2 + axis] ? a[2 + axis] : b[2 + axis];
    return end > start ? end - start : 0;
}

static float overlap(const float *a, const float *b) {
    float shared = shared_length(a, b, 0) * shared_length(a, b, 1);
    if (shared == 0)
        return 0;
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

static bool is_suppressed(const detection *found, const detection *kept, int64_t kept_count,
                          float threshold) {
    for (int64_t i = 0; i < kept_count; i++)
        if (overlap(found->box, kept[i].box) > threshold)
            return true;
    return false;
}

/* Leaves one class's detections that score above `least` in `list`, which has room for every prior;
 * returns their count. */
static int64_t detect_class(const kiln_node *node, const kiln_operands *operands, int64_t image,
                            int label, float least, detection *list) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    if (label == ssd->background)
        return 0;
    int64_t priors = prior_count(node), count = 0, kept = 0;
    const float *scores =
        (const float *)operands->inputs[1] + image * priors * ssd->classes + label;
    for (int64_t prior = 0; prior < priors; prior++)
        if (scores[prior * ssd->classes] > least)
            list[count++] = (detection){scores[prior * ssd->classes], label, (int)prior};
    count = keep_first(list, count, ssd->top_k, by_score);

    float threshold = ssd->nms_threshold;
    for (int64_t i = 0; i < count && kept < at_most(count, ssd->keep_top_k); i++) {
        decode(node, operands, image, &list[i]);
        if (is_suppressed(&list[i], list, kept, threshold))
            continue;
        list[kept++] = list[i];
        if (threshold > 0.5f)
            threshold *= ssd->eta;
    }
    return kept;
}

/* Leaves the image's best detections that score above `least` in `list`; returns their count. */
static int64_t detect_above(const kiln_node *node, const kiln_operands *operands, int64_t image,
                            float least, detection *list) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t count = 0;
    for (int label = 0; label < ssd->classes; label++) {
        int64_t found = detect_class(node, operands, image, label, least, list + count);
        count += found;
        /* Once the list is full, only a box that beats its last can matter. */
        if (found > 0 && ssd->keep_top_k > 0 && count >= ssd->keep_top_k) {
            count = keep_first(list, count, ssd->keep_top_k, by_score);
            least = list[count - 1].score;
        }
    }
    return count;
}

/* A score that about `wanted` of the image's exceed, judged by a sample in `spare`; or the layer's
 * threshold, if that is higher. */
static float guess_score(const kiln_node *node, const kiln_operands *operands, int64_t image,
                         int64_t wanted, detection *spare) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t total = prior_count(node) * ssd->classes, count = 0;
    int64_t step =
        kiln_ceil_div(SAMPLE_STEP, ssd->classes) * ssd->classes + 1; /* meets each class */
    const float *scores = (const float *)operands->inputs[1] + image * total;
    for (int64_t i = 0; i < total; i += step)
        if (scores[i] > ssd->score_threshold && i % ssd->classes != ssd->background)
            spare[count++] = (detection){scores[i]};
    int64_t place = wanted / step + 1;
    if (place >= count)
        return ssd->score_threshold;
    keep_first(spare, count, (int)place + 1, by_score);
    return spare[place].score;
}

/* Leaves the image's detections in `list`, in the order of the output; returns their count. No box
 * affects a better one, so if the high scores alone fill the list, the rest need no look. */
static int64_t detect_image(const kiln_node *node, const kiln_operands *operands, int64_t image,
                            detection *list) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    for (int64_t wanted = 2 * (int64_t)ssd->keep_top_k;; wanted *= 8) {
        float least =
            wanted > 0 ? guess_score(node, operands, image, wanted, list) : ssd->score_threshold;
        int64_t count = detect_above(node, operands, image, least, list);
        if (count == ssd->keep_top_k || least == ssd->score_threshold)
            return keep_first(list, count, -1, by_label);
    }
}

/* The most that one class keeps, or 1. */
static int64_t slots_per_class(const kiln_node *node) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    return kiln_max(at_most(at_most(prior_count(node), ssd->top_k), ssd->keep_top_k), 1);
}

/* What every class keeps, and the candidates of one. */
static size_t detection_scratch_bytes(const kiln_node *node) {
    int classes = node->attrs.detection_output.classes;
    return (slots_per_class(node) * classes + prior_count(node)) * sizeof(detection);
}

typedef int64_t image_lister(const kiln_node *node, const kiln_operands *operands, int64_t image,
                             detection *list);

static void write_rows(const kiln_node *node, const kiln_operands *operands,
                       image_lister *list_image, detection *list) {
    int64_t images = node->inputs[0]->shape.dims[0];
    float *rows = operands->outputs[0], *row = rows;
    for (int64_t i = kiln_shape_elements(&node->outputs[0]->shape) - 1; i >= 0; i--)
        rows[i] = -1;
    for (int64_t image = 0; image < images; image++) {
        int64_t count = list_image(node, operands, image, list);
        for (int64_t i = 0; i < count; i++, row += ROW_LENGTH) {
            row[0] = (float)image;
            row[1] = (float)list[i].label;
            row[2] = list[i].score;
            for (int k = 0; k < 4; k++)
                row[3 + k] = list[i].box[k];
        }
    }
    /* With nothing in the whole batch, SSD gives each image a row that holds only its index. */
    for (int64_t image = 0; row == rows && image < images; image++)
        rows[image * ROW_LENGTH] = (float)image;
}

static kiln_status detection_reference(const kiln_node *node, const kiln_operands *operands) {
    detection *list = operands->scratch ? operands->scratch : malloc(detection_scratch_bytes(node));
    if (!list)
        return kiln_no_memory();
    write_rows(node, operands, detect_image, list);
    if (!operands->scratch)
        free(list);
    return NULL;
}

const kiln_op_info kiln_detection_output_op = {
    .name = "detection_output",
    .required_inputs = 3,
    .input_slots = 3,
    .output_count = 1,
    .infer = detection_infer,
    .flops = detection_flops,
    .separate_axes = kiln_image_axis,
    .reference = detection_reference,
    .is_serial = true,
    .scratch_bytes = detection_scratch_bytes,
};

/* ---- The same in two halves, for devices that take the classes side by side ----
 *
 * SUPPRESS_BOXES gives what survives in each class, as [images, SURVIVOR_FIELDS, classes * slots],
 * best first, and their int32 counts [images, classes]. An unused slot has a score of -infinity and
 * a box of zeros. MERGE_BOXES makes the rows from those two. */

static kiln_status suppress_infer(kiln_node *node) {
    KILN_TRY(check_inputs(node));
    int64_t images = node->inputs[0]->shape.dims[0];
    int classes = node->attrs.detection_output.classes;
    node->outputs[1]->dtype = KILN_INT32;
    node->outputs[1]->shape = KILN_SHAPE(images, classes);
    return kiln_set_output(node, KILN_FLOAT32,
                           KILN_SHAPE(images, SURVIVOR_FIELDS, classes * slots_per_class(node)));
}

static kiln_status suppress_reference(const kiln_node *node, const kiln_operands *operands) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t slots = slots_per_class(node), pitch = ssd->classes * slots;
    detection *list = malloc(prior_count(node) * sizeof *list);
    if (!list)
        return kiln_no_memory();
    int32_t *counts = operands->outputs[1];
    for (int64_t i = 0; i < kiln_shape_elements(&node->outputs[1]->shape); i++) {
        int64_t image = i / ssd->classes;
        int label = (int)(i % ssd->classes);
        counts[i] = (int32_t)detect_class(node, operands, image, label, ssd->score_threshold, list);
        float *slot =
            (float *)operands->outputs[0] + image * SURVIVOR_FIELDS * pitch + label * slots;
        for (int64_t j = 0; j < slots; j++, slot++) {
            const detection found = j < counts[i] ? list[j] : (detection){-INFINITY};
            slot[0] = found.score;
            for (int k = 0; k < 4; k++)
                slot[(1 + k) * pitch] = found.box[k];
        }
    }
    free(list);
    return NULL;
}

const kiln_op_info kiln_suppress_boxes_op = {
    .name = "suppress_boxes",
    .required_inputs = 3,
    .input_slots = 3,
    .output_count = 2,
    .infer = suppress_infer,
    .flops = detection_flops,
    .separate_axes = kiln_image_axis,
    .reference = suppress_reference,
    .is_serial = true,
};

static kiln_status merge_infer(kiln_node *node) {
    return set_rows(node, node->inputs[0]->shape.dims[2] / node->attrs.detection_output.classes);
}

/* As detect_image. A slot stands in for the prior, since both put equal scores in one order. */
static int64_t merge_image(const kiln_node *node, const kiln_operands *operands, int64_t image,
                           detection *list) {
    const kiln_detection_output_attrs *ssd = &node->attrs.detection_output;
    int64_t pitch = node->inputs[0]->shape.dims[2], slots = pitch / ssd->classes, count = 0;
    const float *slot = (const float *)operands->inputs[0] + image * SURVIVOR_FIELDS * pitch;
    for (int64_t i = 0; i < pitch; i++, slot++) {
        if (slot[0] > -INFINITY)
            list[count++] =
                (detection){slot[0],
                            (int)(i / slots),
                            (int)i,
                            {slot[pitch], slot[2 * pitch], slot[3 * pitch], slot[4 * pitch]}};
    }
    return keep_first(list, keep_first(list, count, ssd->keep_top_k, by_score), -1, by_label);
}

static kiln_status merge_reference(const kiln_node *node, const kiln_operands *operands) {
    detection *list = calloc(node->inputs[0]->shape.dims[2], sizeof *list);
    if (!list)
        return kiln_no_memory();
    write_rows(node, operands, merge_image, list);
    free(list);
    return NULL;
}

const kiln_op_info kiln_merge_boxes_op = {
    .name = "merge_boxes",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = merge_infer,
    .separate_axes = kiln_image_axis,
    .reference = merge_reference,
    .is_serial = true,
};
