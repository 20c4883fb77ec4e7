/* libpng's simplified reader would change the values of 16-bit and transparent pictures. Networks
 * are trained on the stored ones, so this uses the full interface. */
#include "vision/image.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    const uint8_t *next;
    size_t left;
    kiln_status failure;
    bool has_pixels; /* all of them, so that only metadata can be missing */
} reader;

static void fail(png_structp png, png_const_charp message) {
    reader *state = png_get_error_ptr(png);
    if (!state->failure)
        state->failure = kiln_fail(KILN_BAD_INPUT, "is a damaged PNG: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, png_bytep to, size_t count) {
    reader *state = png_get_io_ptr(png);
    if (count > state->left && state->has_pixels)
        png_longjmp(png, 1);
    if (count > state->left)
        png_error(png, "it is truncated");
    memcpy(to, state->next, count);
    state->next += count;
    state->left -= count;
}

static kiln_status read_orientation(png_structp png, png_infop info, int *out_orientation) {
    static const char signature[6] = "Exif";
    png_uint_32 size;
    png_bytep tags;
    if (!png_get_eXIf_1(png, info, &size, &tags))
        return NULL;
    uint8_t *block = malloc(sizeof signature + size);
    if (!block)
        return kiln_no_memory();
    memcpy(block, signature, sizeof signature);
    memcpy(block + sizeof signature, tags, size);
    *out_orientation = kiln_exif_orientation(block, sizeof signature + size);
    free(block);
    return NULL;
}

static kiln_status read_image(png_structp png, png_infop info, reader *state,
                              kiln_decoded *decoded) {
    if (setjmp(png_jmpbuf(png)))
        return state->failure ? state->failure : read_orientation(png, info, &decoded->orientation);
    png_set_read_fn(png, state, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours has the better message */
    static const png_byte compressed_metadata[] = "iCCP\0iTXt\0zTXt"; /* can unpack to gigabytes */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, compressed_metadata, 3);
    png_read_info(png, info);
    KILN_TRY(kiln_image_create(png_get_image_width(png, info), png_get_image_height(png, info),
                               &decoded->image));
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    kiln_image *image = decoded->image;
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * kiln_image_row_bytes(image), NULL);
    state->has_pixels = true;
    png_read_end(png, info);
    return read_orientation(png, info, &decoded->orientation);
}

kiln_status kiln_decode_png(const uint8_t *bytes, size_t size, kiln_decoded *decoded) {
    reader state = {bytes, size};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &state, fail, ignore_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    kiln_status status = info ? read_image(png, info, &state, decoded) : kiln_no_memory();
    if (status != state.failure)
        kiln_status_free(state.failure);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

kiln_status kiln_encode_png(const kiln_image *image, FILE *stream) {
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = image->width,
                     .height = image->height,
                     .format = PNG_FORMAT_RGB,
                     .flags = PNG_IMAGE_FLAG_FAST};
    if (png_image_write_to_stdio(&png, stream, 0, image->pixels, 0, NULL))
        return NULL;
    return kiln_fail(KILN_IO_ERROR, "cannot write: %s", png.message);
}
