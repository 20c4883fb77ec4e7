#include "vision/image.h"

#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"

#include <errno.h>
#include <libexif/exif-data.h>
#include <stb/stb_image.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MAX_FILE_BYTES = INT32_MAX,
    BMP_HEADER_BYTES = 30,
    STRIP = 64, /* columns that are turned at a time, so that a transposition stays in the cache */
};

kiln_status kiln_image_create(int64_t width, int64_t height, kiln_image **out_image) {
    *out_image = NULL;
    if (width < 1 || height < 1)
        return kiln_fail(KILN_BAD_INPUT, "a picture of %lldx%lld is impossible", (long long)width,
                         (long long)height);
    if (width > KILN_MAX_IMAGE_PIXELS / height)
        return kiln_fail(KILN_UNSUPPORTED,
                         "a picture of %lldx%lld is past the limit of %d million pixels",
                         (long long)width, (long long)height, KILN_MAX_IMAGE_PIXELS / 1000000);
    size_t bytes = 3 * (size_t)(width * height);
    kiln_image *image = malloc(sizeof *image + bytes + 1);
    if (!image)
        return kiln_no_memory();
    image->width = (int)width;
    image->height = (int)height;
    image->pixels[bytes] = 0;
    *out_image = image;
    return NULL;
}

void kiln_image_free(kiln_image *image) {
    free(image);
}

kiln_pixels kiln_image_pixels(const kiln_image *image) {
    if (!image)
        return (kiln_pixels){0};
    return (kiln_pixels){image->pixels, image->width, image->height, KILN_CHANNELS_RGB,
                         kiln_image_row_bytes(image)};
}

static void copy_row(const uint8_t *from, kiln_channel_order channels, int width, uint8_t *to) {
    if (channels == KILN_CHANNELS_GRAY)
        for (int x = 0; x < width; x++)
            memset(to + 3 * x, from[x], 3);
    else if (channels == KILN_CHANNELS_BGR)
        for (int i = 0; i < 3 * width; i += 3) {
            to[i] = from[i + 2];
            to[i + 1] = from[i + 1];
            to[i + 2] = from[i];
        }
    else
        memcpy(to, from, 3 * (size_t)width);
}

kiln_status kiln_image_from_pixels(const kiln_pixels *pixels, kiln_image **out_image) {
    KILN_NEED(out_image);
    *out_image = NULL;
    KILN_NEED(pixels);
    size_t used =
        (size_t)kiln_max(pixels->width, 0) * (pixels->channels == KILN_CHANNELS_GRAY ? 1 : 3);
    size_t row_bytes = pixels->row_bytes ? pixels->row_bytes : used;
    if (!pixels->data || row_bytes < used || (unsigned)pixels->channels > KILN_CHANNELS_GRAY)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "pixels need data, a channel order, and rows that hold their width");
    KILN_TRY(kiln_image_create(pixels->width, pixels->height, out_image));
    for (int y = 0; y < pixels->height; y++)
        copy_row(pixels->data + y * row_bytes, pixels->channels, pixels->width,
                 (*out_image)->pixels + y * kiln_image_row_bytes(*out_image));
    return NULL;
}

/* ---- Orientation ---- */

int kiln_exif_orientation(const uint8_t *block, size_t size) {
    ExifData *exif = exif_data_new();
    if (!exif)
        return 0;
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION); /* do not invent tags */
    exif_data_load_data(exif, block, (unsigned)size);
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(exif);
    uint32_t orientation = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        orientation = exif_get_short(entry->data, order);
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        orientation = exif_get_long(entry->data, order);
    exif_data_unref(exif);
    return orientation <= 8 ? (int)orientation : 0;
}

static kiln_status turn_upright(const kiln_image *stored, int orientation, kiln_image **out_image) {
    bool transposes = orientation >= 5;
    bool reads_backwards =
        orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool reads_upwards =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    int width = transposes ? stored->height : stored->width;
    int height = transposes ? stored->width : stored->height;
    KILN_TRY(kiln_image_create(width, height, out_image));
    ptrdiff_t row = (ptrdiff_t)kiln_image_row_bytes(stored);
    ptrdiff_t along = reads_backwards ? -3 : 3, down = reads_upwards ? -row : row;
    const uint8_t *corner = stored->pixels + (reads_backwards ? row - 3 : 0) +
                            (reads_upwards ? row * (stored->height - 1) : 0);
    ptrdiff_t x_step = transposes ? down : along, y_step = transposes ? along : down;
    for (int first = 0; first < width; first += STRIP)
        for (ptrdiff_t y = 0; y < height; y++)
            for (ptrdiff_t x = first; x < kiln_min(first + STRIP, width); x++)
                memcpy((*out_image)->pixels + 3 * (y * width + x), corner + y * y_step + x * x_step,
                       3);
    return NULL;
}

/* ---- Formats ---- */

static uint32_t little_endian(const uint8_t *bytes, int size) {
    uint32_t value = 0;
    for (int i = size - 1; i >= 0; i--)
        value = value << 8 | bytes[i];
    return value;
}

kiln_image_format kiln_image_format_of(const void *bytes, size_t size) {
    if (size >= 3 && memcmp(bytes, "\xff\xd8\xff", 3) == 0)
        return KILN_IMAGE_JPEG;
    if (size >= 4 && memcmp(bytes, "\x89PNG", 4) == 0)
        return KILN_IMAGE_PNG;
    /* Text may start with BM too, but has no small number for the header's size. */
    if (size >= BMP_HEADER_BYTES && memcmp(bytes, "BM", 2) == 0 &&
        little_endian((const uint8_t *)bytes + 14, 4) < 256)
        return KILN_IMAGE_BMP;
    return KILN_IMAGE_UNKNOWN;
}

/* stb makes up what a short file lacks, so the length is checked here. */
static kiln_status decode_bmp(const uint8_t *bytes, size_t size, kiln_decoded *decoded) {
    int length = (int)kiln_min((int64_t)size, INT32_MAX), width, height, channels;
    if (!stbi_info_from_memory(bytes, length, &width, &height, &channels))
        return kiln_fail(KILN_UNSUPPORTED, "is a damaged or compressed BMP, which cannot be read");
    KILN_TRY(kiln_image_create(width, llabs(height), &decoded->image));
    bool is_oldest_kind = little_endian(bytes + 14, 4) == 12;
    int64_t pixel_bits = little_endian(bytes + (is_oldest_kind ? 24 : 28), 2);
    int64_t row_bytes = kiln_ceil_div(width * pixel_bits, 32) * 4;
    if (little_endian(bytes + 10, 4) + row_bytes * decoded->image->height > length)
        return kiln_fail(KILN_BAD_INPUT, "is truncated");
    uint8_t *pixels = stbi_load_from_memory(bytes, length, &width, &height, &channels, 3);
    if (!pixels)
        return kiln_fail(KILN_BAD_INPUT, "is a damaged BMP");
    memcpy(decoded->image->pixels, pixels,
           kiln_image_row_bytes(decoded->image) * decoded->image->height);
    stbi_image_free(pixels);
    return NULL;
}

static kiln_status decode(const uint8_t *bytes, size_t size, kiln_decoded *decoded) {
    switch (kiln_image_format_of(bytes, size)) {
    case KILN_IMAGE_JPEG:
        return kiln_decode_jpeg(bytes, size, decoded);
    case KILN_IMAGE_PNG:
        return kiln_decode_png(bytes, size, decoded);
    case KILN_IMAGE_BMP:
        return decode_bmp(bytes, size, decoded);
    default:
        return kiln_fail(KILN_BAD_INPUT, size ? "is not a JPEG, PNG or BMP picture" : "is empty");
    }
}

kiln_status kiln_image_decode(const void *bytes, size_t size, kiln_image **out_image) {
    KILN_NEED(out_image);
    *out_image = NULL;
    if (size)
        KILN_NEED(bytes);
    kiln_decoded decoded = {0};
    kiln_status status = decode(bytes, size, &decoded);
    if (!status && decoded.orientation <= 1) {
        *out_image = decoded.image;
        return NULL;
    }
    if (!status)
        status = turn_upright(decoded.image, decoded.orientation, out_image);
    kiln_image_free(decoded.image);
    return status;
}

/* Stops early at what is no picture. Mapping files instead would make threads queue for the
 * process's page tables. */
static kiln_status read_file(FILE *file, kiln_text *bytes) {
    struct stat info;
    size_t stated = fstat(fileno(file), &info) == 0 ? (size_t)info.st_size : 0; /* 0 for a pipe */
    char piece[1 << 16];
    for (size_t length; !bytes->failed && (length = fread(piece, 1, sizeof piece, file));) {
        kiln_text_append(bytes, piece, length);
        if (kiln_image_format_of(bytes->data, bytes->length) == KILN_IMAGE_UNKNOWN || feof(file))
            break;
        if (stated > MAX_FILE_BYTES || bytes->length > MAX_FILE_BYTES)
            return kiln_fail(KILN_UNSUPPORTED, "is past the limit of 2 GB for a picture's file");
    }
    if (ferror(file))
        return kiln_fail(KILN_BAD_INPUT, "cannot read: %s", strerror(errno));
    return bytes->failed ? kiln_no_memory() : NULL;
}

kiln_status kiln_image_load(const char *path, kiln_image **out_image) {
    KILN_NEED(out_image);
    *out_image = NULL;
    KILN_NEED(path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return kiln_fail(KILN_BAD_INPUT, "%s: cannot open: %s", path, strerror(errno));
    kiln_text bytes = {0};
    kiln_status status = read_file(file, &bytes);
    fclose(file);
    if (!status)
        status = kiln_image_decode(bytes.data, bytes.length, out_image);
    kiln_text_free(&bytes);
    return kiln_annotate(status, "%s", path);
}

kiln_status kiln_image_save(const kiln_image *image, kiln_image_format format, const char *path) {
    kiln_output_file file;
    KILN_TRY(kiln_output_file_open(path, &file));
    file.is_expendable = true;
    kiln_status status = format == KILN_IMAGE_JPEG ? kiln_encode_jpeg(image, file.stream)
                                                   : kiln_encode_png(image, file.stream);
    if (!status)
        return kiln_output_file_commit(&file);
    kiln_output_file_discard(&file);
    return kiln_annotate(status, "%s", path);
}
