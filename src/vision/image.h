/* Images inside kiln, and the file formats behind them. */
#ifndef KILN_VISION_IMAGE_H
#define KILN_VISION_IMAGE_H

#include "base/status.h"

#include <kiln/vision.h>

#include <stdio.h>

typedef enum kiln_image_format {
    KILN_IMAGE_UNKNOWN,
    KILN_IMAGE_JPEG,
    KILN_IMAGE_PNG,
    KILN_IMAGE_BMP,
} kiln_image_format;

struct kiln_image {
    int width, height;
    uint8_t pixels[]; /* RGB with no gaps, then a spare byte: any pixel can be read as 32 bits */
};

/* The pixels are not set. Fails on an impossible or too large a size. */
kiln_status kiln_image_create(int64_t width, int64_t height, kiln_image **out_image);

static inline size_t kiln_image_row_bytes(const kiln_image *image) {
    return 3 * (size_t)image->width;
}

/* From a file's first bytes. */
kiln_image_format kiln_image_format_of(const void *bytes, size_t size);

/* As JPEG or PNG, whole or not at all. */
kiln_status kiln_image_save(const kiln_image *image, kiln_image_format format, const char *path);

/* ---- For the formats' own files ---- */

/* The image as it is stored. After a failure, the caller frees it if it is there. */
typedef struct kiln_decoded {
    kiln_image *image;
    int orientation; /* EXIF's, or 0 */
} kiln_decoded;

kiln_status kiln_decode_jpeg(const uint8_t *bytes, size_t size, kiln_decoded *decoded);
kiln_status kiln_decode_png(const uint8_t *bytes, size_t size, kiln_decoded *decoded);
kiln_status kiln_encode_jpeg(const kiln_image *image, FILE *stream);
kiln_status kiln_encode_png(const kiln_image *image, FILE *stream);

/* `block` starts with "Exif". Gives 1 to 8, or 0 if it has no valid orientation. */
int kiln_exif_orientation(const uint8_t *block, size_t size);

#endif
