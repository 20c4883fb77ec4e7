/* What a model file says beyond its arithmetic. */
#ifndef KILN_GRAPH_METADATA_H
#define KILN_GRAPH_METADATA_H

#include "base/arena.h"

#include <kiln/picture.h>

/* An output that holds boxes. Its activations have been applied; its sizes are still raw. */
typedef struct kiln_head {
    enum {
        KILN_HEAD_YOLO,     /* [N][box][x, y, w, h, objectness, classes][row][column] */
        KILN_HEAD_GAUSSIAN, /* likewise, with an uncertainty after each of x, y, w and h */
        KILN_HEAD_REGION,   /* [N][row][column][box][coords, objectness, classes]; x, y raw too */
        KILN_HEAD_GRID,     /* YOLOv1: [cell][class], then [cell][box], then [cell][box][4] */
        KILN_HEAD_SSD,      /* the rows of KILN_OP_DETECTION_OUTPUT */
    } kind;
    const char *output;
    int classes;
    int boxes;            /* per cell */
    const float *anchors; /* w, h of each box: in input pixels, or for REGION in cells; or NULL */
    bool squares_size;    /* a size is the square of its entry (times 4 in YOLO), not e^entry */
    int side;             /* GRID: cells along each side */
    float point_offset;   /* the box's centre lies this many sizes right of and below x, y */
} kiln_head;

/* How the model expects pictures: input = (pixel - mean) * scale. {0} states nothing. */
typedef struct kiln_picture_recipe {
    bool darknet_sampling; /* corners aligned, and Darknet's rounding and grey in a letterbox */
    kiln_fit fit;
    kiln_channel_order channels;
    float mean[3], scale;  /* a scale of 0 is not stated */
    const char *mean_file; /* a .binaryproto, as the model names it, or NULL */
} kiln_picture_recipe;

typedef struct kiln_metadata {
    KILN_LIST(const char *) labels;
    KILN_LIST(int32_t) class_parents; /* of a tree of classes: an earlier class each, or -1 */
    KILN_LIST(kiln_head) heads;
    /* NMS compares IoU - (distance^2 / enclosing diagonal^2) ^ this. 0 is plain IoU. */
    float nms_distance_power;
    kiln_picture_recipe picture;
} kiln_metadata;

/* A deep copy into `arena`. */
kiln_status kiln_metadata_copy(kiln_arena *arena, const kiln_metadata *from, kiln_metadata *to);

/* Appends a deep copy of `head`. */
kiln_status kiln_metadata_add_head(kiln_arena *arena, kiln_metadata *metadata, kiln_head head);

#endif
