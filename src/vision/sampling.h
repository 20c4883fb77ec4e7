/* Fitting a picture to a network's input, as the network's own framework does. */
#ifndef KILN_VISION_SAMPLING_H
#define KILN_VISION_SAMPLING_H

#include "graph/picture_attrs.h"
#include "vision/image.h"

typedef struct kiln_sampler {
    kiln_sample_attrs attrs;
    kiln_fit fit;
    kiln_rectangle crop; /* all zero for the whole picture */
    bool aligns_corners; /* Darknet's resize; else pixels' centres are aligned */
    bool rounds_size;    /* of the fitted picture; else it is truncated */
    bool pads_at_end;    /* else on both sides */
} kiln_sampler;

/* Along one axis: picture = input * scale + offset, for the edges of boxes. */
typedef struct kiln_axis_map {
    float scale, offset;
} kiln_axis_map;

typedef struct kiln_placement {
    int width, height; /* the picture's */
    kiln_rectangle region;
    kiln_axis_map x, y;
} kiln_placement;

/* Gives height + width taps into the image's pixels. Fails if the crop lies outside it. */
kiln_status kiln_place_picture(const kiln_sampler *sampler, const kiln_image *image,
                               kiln_tap *out_taps, kiln_placement *out_placement);

/* What KILN_OP_SAMPLE_PICTURE computes, straight from the image and vectorised. */
void kiln_sample_picture(const kiln_sample_attrs *attrs, const kiln_image *image,
                         const kiln_tap *taps, float *out_planes);

/* Taps read at most two rows and two columns each, so this many bytes hold any picture's. */
size_t kiln_packed_picture_bytes(const kiln_sample_attrs *attrs);

/* Copies the rows that the taps read, and of a large picture only those columns too, for a device
 * to sample. The taps then point into the copy. The scratch holds 2 * width offsets. */
void kiln_pack_picture(const kiln_sample_attrs *attrs, const kiln_image *image, kiln_tap *taps,
                       int32_t *scratch_columns, uint8_t *out_pixels);

#endif
