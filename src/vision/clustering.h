/* Ways to make one box of the many that a detector gives for an object. Each takes the boxes of one
 * class, which are finite, and leaves its results at the start of their array. */
#ifndef KILN_VISION_CLUSTERING_H
#define KILN_VISION_CLUSTERING_H

#include "base/arena.h"
#include "graph/picture_attrs.h"

typedef struct kiln_nms_rule {
    float threshold;      /* from 0 up */
    float distance_power; /* as in kiln_metadata */
} kiln_nms_rule;

/* Non-maximum suppression. `boxes` are sorted by falling score. Drops each whose measure against a
 * kept one exceeds the threshold. */
kiln_status kiln_suppress(kiln_nms_rule rule, kiln_candidate *boxes, int *count);

typedef struct kiln_dbscan_rule {
    float eps;       /* boxes are neighbours if 1 - IoU is below it */
    int min_boxes;   /* a box with fewer neighbours, itself included, is dropped */
    bool merges;     /* else that is all */
    float min_score; /* the least sum of a cluster's scores */
} kiln_dbscan_rule;

/* DBSCAN as DeepStream has it, on boxes in the network's pixels. A cluster is the first box that is
 * in none yet, and its own neighbours only. It gives their mean, weighted by score, with their best
 * score. */
kiln_status kiln_cluster(kiln_dbscan_rule rule, kiln_candidate *boxes, int *count);

#endif
