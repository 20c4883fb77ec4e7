/* From a network's numbers to one picture's boxes or classes. */
#ifndef KILN_VISION_FINDINGS_H
#define KILN_VISION_FINDINGS_H

#include "vision/pipeline.h"

/* Thresholds, clusters and clips, overwriting `found`. `scratch` is for the call, and the boxes
 * live in `arena`. */
kiln_status kiln_find_boxes(const kiln_pipeline *pipeline, const kiln_placement *placement,
                            kiln_candidate *found, int count, kiln_arena *scratch,
                            kiln_arena *arena, kiln_boxes *out_boxes);

kiln_status kiln_find_classes(const kiln_pipeline *pipeline, const float *scores,
                              kiln_arena *scratch, kiln_arena *arena, kiln_classes *out_classes);

#endif
