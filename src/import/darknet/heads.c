/* Detection heads: their activations go into the graph, and their anchors into its metadata. */
#include "import/darknet/darknet.h"

#include <string.h>

static void add_head(kiln_darknet *d, kiln_head head) {
    d->is_head = true;
    head.output = d->name;
    kiln_graph *graph = d->b->graph;
    if (!d->b->status)
        kiln_builder_check(d->b, kiln_metadata_add_head(&graph->arena, &graph->metadata, head));
}

/* Sets the head's boxes and anchors, and checks that `x` has `entries` channels for each box. */
static void read_anchors(kiln_darknet *d, const kiln_tensor *x, int entries, kiln_head *head) {
    int total = kiln_darknet_int(d, "num", 1, 1);
    const double *mask = NULL, *listed;
    int mask_count = head->kind == KILN_HEAD_REGION ? 0 : kiln_darknet_list(d, "mask", &mask);
    int listed_count = kiln_darknet_list(d, "anchors", &listed);
    head->boxes = mask ? mask_count : total;
    if ((int64_t)head->boxes * entries != x->shape.dims[1]) {
        kiln_builder_fail(d->b,
                          "%d anchors with classes=%d need filters=%lld in the layer before, which "
                          "has %d",
                          head->boxes, head->classes, (long long)head->boxes * entries,
                          (int)x->shape.dims[1]);
        return;
    }
    kiln_tensor *table;
    float *anchors = kiln_add_floats(d->b, KILN_SHAPE(head->boxes, 2), &table);
    for (int i = 0; anchors && i < 2 * head->boxes; i++) {
        int anchor = mask ? (int)mask[i / 2] : i / 2, place = 2 * anchor + i % 2;
        if (anchor < 0 || anchor >= total)
            kiln_builder_fail(d->b, "the mask names anchor %d, but num=%d", anchor, total);
        else
            anchors[i] = place < listed_count ? (float)listed[place] : 0.5f;
    }
    head->anchors = anchors;
}

/* As in Darknet, the last head decides for all. */
static void read_nms_kind(kiln_darknet *d) {
    const char *kind = kiln_darknet_text(d, "nms_kind", "default");
    float power = strcmp(kind, "greedynms") == 0 ? 0.6f : 0;
    if (strcmp(kind, "diounms") == 0)
        power = kiln_darknet_float(d, "beta_nms", 0.6f);
    d->b->graph->metadata.nms_distance_power = power;
}

/* Each of x, y, w and h takes `stride` entries, of which it is the first. All but w and h get a
 * sigmoid, unless the head squares its sizes: then the layer before has given them all one. */
static kiln_tensor *anchored_head(kiln_darknet *d, kiln_head head, int stride) {
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    head.classes = kiln_darknet_int(d, "classes", 20, 0);
    uint32_t centre = 1U | 1U << stride, size = centre << 2 * stride;
    kiln_yolo_attrs attrs = {4 * stride + 1 + head.classes, head.squares_size ? 0 : ~size, centre,
                             kiln_darknet_float(d, "scale_x_y", 1)};
    read_anchors(d, x, attrs.entries, &head);
    read_nms_kind(d);
    add_head(d, head);
    return kiln_emit(d->b, KILN_OP_YOLO, &(kiln_attrs){.yolo = attrs}, &x, 1);
}

kiln_tensor *kiln_darknet_yolo(kiln_darknet *d) {
    kiln_head head = {KILN_HEAD_YOLO, .squares_size = kiln_darknet_flag(d, "new_coords")};
    return anchored_head(d, head, 1);
}

kiln_tensor *kiln_darknet_gaussian_yolo(kiln_darknet *d) {
    const char *point = kiln_darknet_text(d, "yolo_point", "center");
    kiln_head head = {KILN_HEAD_GAUSSIAN};
    if (strcmp(point, "left_top") == 0)
        head.point_offset = 0.5f;
    else if (strcmp(point, "right_bottom") == 0)
        head.point_offset = -0.5f;
    return anchored_head(d, head, 2);
}

kiln_tensor *kiln_darknet_region(kiln_darknet *d) {
    kiln_builder *b = d->b;
    kiln_darknet_refuse(d, "background");
    kiln_tensor *x = kiln_darknet_read_image(d, d->index - 1);
    kiln_head head = {KILN_HEAD_REGION, .classes = kiln_darknet_int(d, "classes", 20, 0)};
    int coords = kiln_darknet_int(d, "coords", 4, 4), entries = coords + 1 + head.classes;
    if (coords > 30)
        return kiln_builder_fail(b, "coords=%d is past the limit of 30", coords);
    read_anchors(d, x, entries, &head);
    add_head(d, head);
    kiln_attrs objectness = {.yolo = {entries, 1U << coords, .scale_xy = 1}};
    x = kiln_emit_transpose(b, kiln_emit(b, KILN_OP_YOLO, &objectness, &x, 1), (int[]){0, 2, 3, 1});
    if (!(kiln_darknet_flag(d, "softmax") || kiln_cfg_find(d->section, "tree")) || !head.classes)
        return x;
    kiln_shape shape = x->shape;
    x = kiln_emit_reshape(b, x, KILN_SHAPE(kiln_shape_elements(&shape) / entries, entries));
    kiln_tensor *boxes = kiln_emit_slice(b, x, 1, 0, coords + 1);
    kiln_tensor *scores =
        kiln_darknet_class_softmax(d, kiln_emit_slice(b, x, 1, coords + 1, head.classes));
    return kiln_emit_reshape(b, kiln_emit_concat(b, (kiln_tensor *[]){boxes, scores}, 2, 1), shape);
}

kiln_tensor *kiln_darknet_detection(kiln_darknet *d) {
    kiln_builder *b = d->b;
    kiln_tensor *x = kiln_darknet_read_flat(d, d->index - 1);
    kiln_head head = {
        .kind = KILN_HEAD_GRID,
        .classes = kiln_darknet_int(d, "classes", 1, 1),
        .boxes = kiln_darknet_int(d, "num", 1, 1),
        .side = kiln_darknet_int(d, "side", 7, 1),
        .squares_size = kiln_darknet_flag(d, "sqrt"),
    };
    int coords = kiln_darknet_int(d, "coords", 1, 1);
    int64_t batch = x->shape.dims[0], length = x->shape.dims[1];
    int64_t cells = (int64_t)head.side * head.side;
    int64_t per_cell = head.classes + (int64_t)head.boxes * (coords + 1);
    if (length % cells || length / cells != per_cell)
        return kiln_builder_fail(
            b, "needs %lld values for each of %lld cells, but its input has %d in all",
            (long long)per_cell, (long long)cells, (int)length);
    d->is_head = true;
    if (coords == 4) /* no other count describes a box */
        add_head(d, head);
    if (!kiln_darknet_flag(d, "softmax"))
        return x;
    int64_t score_count = cells * head.classes;
    kiln_tensor *scores = kiln_emit_slice(b, x, 1, 0, score_count);
    scores = kiln_emit_reshape(b, scores, KILN_SHAPE(batch * cells, head.classes));
    scores = kiln_emit_reshape(b, kiln_emit_softmax(b, scores, 1), KILN_SHAPE(batch, score_count));
    kiln_tensor *boxes = kiln_emit_slice(b, x, 1, score_count, length - score_count);
    return kiln_emit_concat(b, (kiln_tensor *[]){scores, boxes}, 2, 1);
}
