#include "vision/mean_image.h"

#include "import/caffe/caffemodel.h"
#include "vision/ppm.h"

static kiln_status read_ppm(const kiln_blob *bytes, kiln_shape *out_shape, kiln_blob **out_values) {
    FILE *stream = fmemopen(bytes->data, bytes->size, "r");
    if (!stream)
        return kiln_no_memory();
    kiln_ppm_header header = {0};
    bool is_valid = kiln_read_ppm_header(stream, &header);
    size_t start = (size_t)ftell(stream), plane = (size_t)header.height * header.width;
    fclose(stream);
    if (!is_valid || plane * header.channels > bytes->size - start)
        return kiln_fail(KILN_BAD_INPUT, "is truncated, or is not an 8-bit binary PPM");
    *out_shape = KILN_SHAPE(header.channels, header.height, header.width);
    KILN_TRY(kiln_blob_create(plane * header.channels * sizeof(float), out_values));
    float *values = (*out_values)->data;
    for (size_t i = 0; i < plane * header.channels; i++)
        values[i % header.channels * plane + i / header.channels] =
            ((const uint8_t *)bytes->data)[start + i];
    return NULL;
}

static void fit_plane(const float *mean, int64_t height, int64_t width,
                      const kiln_sample_attrs *input, float *out) {
    bool covers = height >= input->height && width >= input->width;
    double sum = 0;
    for (int64_t i = 0; i < height * width && !covers; i++)
        sum += mean[i];
    int64_t corner = (height - input->height) / 2 * width + (width - input->width) / 2;
    for (int64_t y = 0; y < input->height; y++)
        for (int64_t x = 0; x < input->width; x++)
            *out++ =
                covers ? mean[corner + y * width + x] : (float)(sum / (double)(height * width));
}

kiln_status kiln_read_mean_image(const kiln_blob *bytes, const kiln_sample_attrs *input,
                                 float *out_planes) {
    kiln_shape shape = {0};
    kiln_blob *values = NULL;
    bool is_ppm = bytes->size && *(const char *)bytes->data == 'P';
    KILN_TRY(is_ppm ? read_ppm(bytes, &shape, &values)
                    : kiln_read_binaryproto(bytes, &shape, &values));
    int rows = shape.rank - 2;
    bool fits = rows >= 0 && kiln_shape_elements(&shape) &&
                kiln_shape_span(&shape, 0, rows) == input->channels;
    for (int c = 0; fits && c < input->channels; c++)
        fit_plane((const float *)values->data + c * kiln_shape_span(&shape, rows, shape.rank),
                  shape.dims[rows], shape.dims[rows + 1], input,
                  out_planes + (size_t)c * input->height * input->width);
    kiln_blob_release(values);
    return fits ? NULL
                : kiln_fail(KILN_BAD_INPUT,
                            "holds a mean of shape %s, but the model takes %d channels",
                            kiln_shape_name(&shape).text, input->channels);
}
