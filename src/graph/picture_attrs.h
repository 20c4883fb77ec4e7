/* The operators at the two ends of a network that looks at pictures. */
#ifndef KILN_GRAPH_PICTURE_ATTRS_H
#define KILN_GRAPH_PICTURE_ATTRS_H

#include <kiln/types.h>

#define KILN_TAP_ONE (1 << 24)

/* Where one output row or column reads its picture: two byte offsets, and their weights in parts of
 * KILN_TAP_ONE. A pixel's offset is its row's plus its column's. Padding has a negative `first`. */
typedef struct kiln_tap {
    int32_t first, second, first_weight, second_weight;
} kiln_tap;

/* SAMPLE_PICTURE takes uint8 RGB pixels [N, bytes] and int32 taps [N, height + width, 4], rows
 * first, and gives [N, channels, height, width]. So one program serves pictures of every size. */
typedef struct kiln_sample_attrs {
    int height, width, channels;
    float mix[3][3], offset[3]; /* channel c is mix[c] . (red, green, blue) + offset[c] */
    float padding;              /* red, green and blue outside the picture */
} kiln_sample_attrs;

/* Entry i of a field is at start + cell * per_cell + anchor * per_anchor + i * step in a picture's
 * part of the input. A step of 0 means that there is no such field. */
typedef struct kiln_box_field {
    int start, per_cell, per_anchor, step;
} kiln_box_field;

/* A row of SELECT_BOXES: the centre and size in the network's pixels. */
typedef struct kiln_candidate {
    float x, y, width, height, score, class_id;
} kiln_candidate;

#define KILN_CANDIDATE_FLOATS 6

/* SELECT_BOXES takes a detection head [N, ...], constant anchors [anchors, 2] and an int32 page
 * number [N]. It decodes the boxes whose score exceeds the threshold, in order of anchor, cell and
 * class, and gives [N, 1 + capacity, 6]. Row 0 starts with their count, and the rest are those of
 * the page: from page * capacity on, then zeros. */
typedef struct kiln_select_boxes_attrs {
    int rows, columns, anchors, classes;
    kiln_box_field box;         /* x, y, width, height */
    kiln_box_field objectness;  /* multiplies the scores */
    kiln_box_field uncertainty; /* four; one less their mean multiplies the scores */
    kiln_box_field scores;
    enum {
        KILN_CENTRE_IN_CELL,  /* (column + x) * cell_width */
        KILN_CENTRE_LOGISTIC, /* (column + sigmoid(x)) * cell_width */
        KILN_CENTRE_PLAIN,
    } centre;
    enum {
        KILN_SIZE_EXPONENTIAL, /* the anchor times e^entry */
        KILN_SIZE_SQUARED,
        KILN_SIZE_PLAIN,
    } size;
    float cell_width, cell_height;
    float point_offset; /* sizes by which the centre lies right of and below x, y */
    float threshold, objectness_threshold;
    bool best_class_only;
    int capacity;
} kiln_select_boxes_attrs;

#endif
