/* Non-maximum suppression. */
#ifndef KILN_VISION_NMS_H
#define KILN_VISION_NMS_H

#include "base/arena.h"
#include "graph/picture_attrs.h"

typedef struct kiln_nms_rule {
    float threshold;      /* from 0 up */
    float distance_power; /* as in kiln_metadata */
} kiln_nms_rule;

/* `boxes` are finite, and sorted by falling score. Drops each whose measure against a kept one
 * exceeds the threshold, and moves the rest up. */
kiln_status kiln_suppress(kiln_nms_rule rule, kiln_candidate *boxes, int *count);

#endif
