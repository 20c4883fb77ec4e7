#include "vision/image.h"

#include <jerror.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

/* Real files have about ten, and each takes a pass over the whole picture. */
enum {
    MAX_SCANS = 200
};

/* libjpeg leaves by a long jump on an error. */
typedef struct failure {
    struct jpeg_error_mgr manager;
    jmp_buf exit;
    char message[JMSG_LENGTH_MAX];
    bool met_end; /* of the file, before its end marker */
} failure;

static void fail(j_common_ptr codec) {
    failure *state = (failure *)codec->err;
    codec->err->format_message(codec, state->message);
    longjmp(state->exit, 1);
}

/* After most of these warnings libjpeg would fill the rest of the picture with grey. At the file's
 * end it makes up the end marker, and then warns again if that cuts a scan short. */
static void warn(j_common_ptr codec, int level) {
    int code = codec->err->msg_code;
    ((failure *)codec->err)->met_end |= level < 0 && code == JWRN_JPEG_EOF;
    if (level < 0 &&
        (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        fail(codec);
}

static struct jpeg_error_mgr *catch_failures(failure *state) {
    jpeg_std_error(&state->manager);
    state->manager.error_exit = fail;
    state->manager.emit_message = warn;
    state->met_end = false;
    return &state->manager;
}

static void limit_scans(j_common_ptr codec) {
    if (((j_decompress_ptr)codec)->input_scan_number > MAX_SCANS)
        longjmp(((failure *)codec->err)->exit, 1);
}

/* Adobe's files, which are nearly all, store each ink inverted. */
static void convert_inks(const uint8_t *cmyk, bool is_inverted, int width, uint8_t *rgb) {
    unsigned flip = is_inverted ? 0 : 255;
    for (int x = 0; x < width; x++)
        for (int c = 0; c < 3; c++)
            rgb[3 * x + c] =
                (uint8_t)(((cmyk[4 * x + c] ^ flip) * (cmyk[4 * x + 3] ^ flip) + 127) / 255);
}

static void read_rows(j_decompress_ptr codec, kiln_image *image) {
    bool has_inks = codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK;
    codec->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(codec);
    JSAMPARRAY inks =
        has_inks ? codec->mem->alloc_sarray((j_common_ptr)codec, JPOOL_IMAGE, 4 * image->width, 1)
                 : NULL;
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW row = image->pixels + codec->output_scanline * kiln_image_row_bytes(image);
        jpeg_read_scanlines(codec, inks ? inks : &row, 1);
        if (inks)
            convert_inks(inks[0], codec->saw_Adobe_marker, image->width, row);
    }
}

/* For a file that ends early. Arithmetic coding does not show where a scan is cut. */
static bool has_every_scan(j_decompress_ptr codec) {
    bool is_whole = !codec->arith_code;
    for (int c = 0; c < codec->num_components; c++) {
        is_whole &= codec->comp_info[c].quant_table != NULL; /* set by its first scan */
        for (int i = 0; codec->progressive_mode && i < DCTSIZE2; i++)
            is_whole &= codec->coef_bits[c][i] == 0;
    }
    return is_whole;
}

static kiln_status decompress(j_decompress_ptr codec, failure *state, const uint8_t *bytes,
                              size_t size, kiln_decoded *decoded) {
    if (setjmp(state->exit)) {
        if (state->manager.msg_code == JERR_OUT_OF_MEMORY)
            return kiln_no_memory();
        if (codec->input_scan_number > MAX_SCANS)
            return kiln_fail(KILN_UNSUPPORTED, "is past the limit of %d scans in a JPEG",
                             MAX_SCANS);
        return kiln_fail(KILN_BAD_INPUT, "is a %s JPEG: %s",
                         state->met_end ? "truncated" : "damaged", state->message);
    }
    jpeg_create_decompress(codec);
    jpeg_mem_src(codec, bytes, size);
    jpeg_save_markers(codec, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(codec, TRUE);
    for (jpeg_saved_marker_ptr marker = codec->marker_list; marker && !decoded->orientation;
         marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif", 5) == 0)
            decoded->orientation = kiln_exif_orientation(marker->data, marker->data_length);
    KILN_TRY(kiln_image_create(codec->image_width, codec->image_height, &decoded->image));
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    codec->progress = &progress;
    read_rows(codec, decoded->image);
    codec->progress = NULL;
    if (state->met_end && !has_every_scan(codec))
        return kiln_fail(KILN_BAD_INPUT, "is a truncated JPEG");
    return NULL;
}

kiln_status kiln_decode_jpeg(const uint8_t *bytes, size_t size, kiln_decoded *decoded) {
    failure state;
    struct jpeg_decompress_struct codec = {.err = catch_failures(&state)};
    kiln_status status = decompress(&codec, &state, bytes, size, decoded);
    jpeg_destroy_decompress(&codec);
    return status;
}

static kiln_status compress(j_compress_ptr codec, failure *state, const kiln_image *image,
                            FILE *stream) {
    if (setjmp(state->exit))
        return kiln_fail(KILN_IO_ERROR, "cannot write: %s", state->message);
    jpeg_create_compress(codec);
    jpeg_stdio_dest(codec, stream);
    codec->image_width = image->width;
    codec->image_height = image->height;
    codec->input_components = 3;
    codec->in_color_space = JCS_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, 92, TRUE);
    jpeg_start_compress(codec, TRUE);
    for (int y = 0; y < image->height; y++)
        jpeg_write_scanlines(
            codec, &(JSAMPROW){(JSAMPROW)image->pixels + y * kiln_image_row_bytes(image)}, 1);
    jpeg_finish_compress(codec);
    return NULL;
}

kiln_status kiln_encode_jpeg(const kiln_image *image, FILE *stream) {
    failure state;
    struct jpeg_compress_struct codec = {.err = catch_failures(&state)};
    kiln_status status = compress(&codec, &state, image, stream);
    jpeg_destroy_compress(&codec);
    return status;
}
