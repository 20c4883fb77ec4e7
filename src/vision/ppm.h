/* Binary PPM and PGM, in which ffmpeg sends frames and DeepStream keeps mean images. */
#ifndef KILN_VISION_PPM_H
#define KILN_VISION_PPM_H

#include <stdbool.h>
#include <stdio.h>

typedef struct kiln_ppm_header {
    int width, height, channels;
} kiln_ppm_header;

/* Leaves the stream at the pixels. False unless they are 8-bit. */
bool kiln_read_ppm_header(FILE *stream, kiln_ppm_header *out_header);

#endif
