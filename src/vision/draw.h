#ifndef KILN_VISION_DRAW_H
#define KILN_VISION_DRAW_H

#include "vision/image.h"

/* Outlines each box in its class's colour, and tags it with its label and score. */
kiln_status kiln_draw_boxes(kiln_image *image, kiln_boxes boxes);

#endif
