/* A mean for each pixel, from Caffe's .binaryproto or DeepStream's PPM. */
#ifndef KILN_VISION_MEAN_IMAGE_H
#define KILN_VISION_MEAN_IMAGE_H

#include "base/blob.h"
#include "graph/picture_attrs.h"

/* Fills [channels][height][width]. A larger mean gives its centre, as in Caffe; a smaller one gives
 * each channel's average. */
kiln_status kiln_read_mean_image(const kiln_blob *bytes, const kiln_sample_attrs *input,
                                 float *out_planes);

#endif
