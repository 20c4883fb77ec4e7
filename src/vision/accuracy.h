/* COCO's average precision for boxes, and a classifier's top-1 and top-5. */
#ifndef KILN_VISION_ACCURACY_H
#define KILN_VISION_ACCURACY_H

#include "vision/dataset.h"

/* Whether the true class is among the best `count`. */
bool kiln_is_in_top(kiln_classes classes, int class_id, int count);

/* Starts as {.class_count = count}. The caller frees its arena. */
typedef struct kiln_precision_tally {
    int class_count;
    kiln_arena arena;
    struct kiln_class_tally *classes;
} kiln_precision_tally;

/* Pictures come in the order that breaks ties of score. */
kiln_status kiln_tally_picture(kiln_precision_tally *tally, kiln_boxes found,
                               const kiln_truth *truth, int width, int height);

/* Over the IoU thresholds 0.5 to 0.95, and at 0.5 alone. NaN for a class with no true boxes. */
typedef struct kiln_average_precision {
    double overall, at_half;
} kiln_average_precision;

kiln_average_precision kiln_tally_class(kiln_precision_tally *tally, int class_id);

#endif
