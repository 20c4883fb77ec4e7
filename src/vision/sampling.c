#include "vision/sampling.h"

#include "base/shape.h"

#include <math.h>
#include <string.h>

/* ---- Geometry ---- */

/* One axis: `source` pixels from `start` become `fitted`, in an input of `size`. */
typedef struct axis {
    int start, source, size, bytes_per_step;
    int64_t fitted;
    bool is_vertical;
} axis;

/* The side that is not scaled to the input's own size. */
static int64_t scaled_side(const kiln_sampler *sampler, const axis *side, const axis *full) {
    int64_t product = (int64_t)side->source * full->size;
    return kiln_max(1, (product + (sampler->rounds_size ? full->source / 2 : 0)) / full->source);
}

static void fit(const kiln_sampler *sampler, axis *x, axis *y) {
    x->fitted = x->size;
    y->fitted = y->size;
    if (sampler->fit == KILN_FIT_STRETCH)
        return;
    bool is_wider = (int64_t)x->source * y->size > (int64_t)y->source * x->size;
    if (is_wider == (sampler->fit == KILN_FIT_LETTERBOX))
        y->fitted = scaled_side(sampler, y, x);
    else
        x->fitted = scaled_side(sampler, x, y);
}

static kiln_tap make_tap(const axis *a, int64_t first, double first_weight, double second_weight) {
    first = kiln_min(first, a->source - 1);
    int64_t second = second_weight > 0 ? kiln_min(first + 1, a->source - 1) : first;
    return (kiln_tap){(int32_t)((a->start + first) * a->bytes_per_step),
                      (int32_t)((a->start + second) * a->bytes_per_step),
                      (int32_t)lrint(first_weight * KILN_TAP_ONE),
                      (int32_t)lrint(second_weight * KILN_TAP_ONE)};
}

static kiln_tap centred_tap(const axis *a, int64_t index) {
    double at = fmax(((double)index + 0.5) * a->source / (double)a->fitted - 0.5, 0);
    double fraction = at - floor(at);
    return make_tap(a, (int64_t)at, 1 - fraction, fraction);
}

/* In float, as Darknet has it: its last row loses its lower term, and so is dark if the coordinate
 * falls just short of a whole number. Networks have been trained on that. */
static kiln_tap darknet_tap(const axis *a, int64_t index) {
    bool is_last = index == a->fitted - 1;
    if (is_last && (!a->is_vertical || index == 0))
        return make_tap(a, a->source - 1, 1, 0);
    float at = (float)index * ((float)(a->source - 1) / (float)(a->fitted - 1));
    float fraction = at - floorf(at);
    return make_tap(a, (int64_t)at, 1 - fraction, is_last ? 0 : fraction);
}

static kiln_axis_map place_axis(const kiln_sampler *sampler, const axis *a, kiln_tap *taps) {
    int64_t spare = a->size - a->fitted, margin = sampler->pads_at_end && spare > 0 ? 0 : spare / 2;
    for (int64_t i = 0; i < a->size; i++) {
        int64_t index = i - margin;
        if (index < 0 || index >= a->fitted)
            taps[i] = (kiln_tap){-1, -1};
        else
            taps[i] = sampler->aligns_corners ? darknet_tap(a, index) : centred_tap(a, index);
    }
    /* Darknet maps boxes back by exactly half the margin, even where it rounded that down. */
    double shift = sampler->aligns_corners ? (double)spare / 2 : (double)margin;
    double scale = a->source / (double)a->fitted;
    return (kiln_axis_map){(float)scale, (float)(a->start - shift * scale)};
}

kiln_status kiln_place_picture(const kiln_sampler *sampler, const kiln_image *image,
                               kiln_tap *out_taps, kiln_placement *out_placement) {
    kiln_rectangle region =
        sampler->crop.width ? sampler->crop : (kiln_rectangle){0, 0, image->width, image->height};
    if (region.width > image->width - region.x || region.height > image->height - region.y)
        return kiln_fail(KILN_BAD_INPUT,
                         "the crop %d,%d,%d,%d does not lie inside its %dx%d pixels", region.x,
                         region.y, region.width, region.height, image->width, image->height);
    axis x = {region.x, region.width, sampler->attrs.width, 3};
    axis y = {region.y, region.height, sampler->attrs.height, 3 * image->width,
              .is_vertical = true};
    fit(sampler, &x, &y);
    *out_placement = (kiln_placement){image->width, image->height, region,
                                      place_axis(sampler, &x, out_taps + y.size),
                                      place_axis(sampler, &y, out_taps)};
    return NULL;
}

/* ---- On the host ---- */

enum {
    RUN = 64, /* output pixels at a time */
    CACHE_LINE = 64,
};

static uint32_t load_pixel(const uint8_t *bytes) {
    uint32_t pixel;
    memcpy(&pixel, bytes, sizeof pixel);
    return pixel;
}

static float channel_of(uint32_t pixel, int channel) {
    return (float)(int32_t)(pixel >> 8 * channel & 0xff);
}

/* A run of columns, laid out so that the loops over it vectorise. */
typedef struct column_run {
    int32_t first[RUN], second[RUN];
    float first_weight[RUN], second_weight[RUN];
    float padding[RUN]; /* the padding's value where the weights are 0 */
} column_run;

static void prepare_run(const kiln_tap *columns, int count, float padding, column_run *run) {
    *run = (column_run){0};
    for (int i = 0; i < count; i++) {
        run->first[i] = (int32_t)kiln_max(columns[i].first, 0);
        run->second[i] = (int32_t)kiln_max(columns[i].second, 0);
        run->first_weight[i] = (float)columns[i].first_weight / KILN_TAP_ONE;
        run->second_weight[i] = (float)columns[i].second_weight / KILN_TAP_ONE;
        run->padding[i] = columns[i].first < 0 ? padding : 0;
    }
}

static void sample_run(const uint8_t *pixels, kiln_tap row, const column_run *run,
                       float rgb[3][RUN]) {
    const uint8_t *upper = pixels + row.first, *lower = pixels + row.second;
    uint32_t corners[4][RUN];
    for (int i = 0; i < RUN; i++) {
        corners[0][i] = load_pixel(upper + run->first[i]);
        corners[1][i] = load_pixel(upper + run->second[i]);
        corners[2][i] = load_pixel(lower + run->first[i]);
        corners[3][i] = load_pixel(lower + run->second[i]);
    }
    float upper_weight = (float)row.first_weight / KILN_TAP_ONE;
    float lower_weight = (float)row.second_weight / KILN_TAP_ONE;
    for (int c = 0; c < 3; c++)
        for (int i = 0; i < RUN; i++) {
            float left = upper_weight * channel_of(corners[0][i], c) +
                         lower_weight * channel_of(corners[2][i], c);
            float right = upper_weight * channel_of(corners[1][i], c) +
                          lower_weight * channel_of(corners[3][i], c);
            rgb[c][i] =
                run->first_weight[i] * left + run->second_weight[i] * right + run->padding[i];
        }
}

static void mix_run(const kiln_sample_attrs *attrs, float rgb[3][RUN], int count,
                    float *restrict out) {
    for (int c = 0; c < attrs->channels; c++, out += (size_t)attrs->height * attrs->width)
        for (int i = 0; i < count; i++)
            out[i] = attrs->mix[c][0] * rgb[0][i] + attrs->mix[c][1] * rgb[1][i] +
                     attrs->mix[c][2] * rgb[2][i] + attrs->offset[c];
}

/* A run's bytes in one row lie far from those in the next, which the processor does not foresee. */
static void prefetch_run(const uint8_t *pixels, kiln_tap row, const column_run *run, int count) {
    for (int32_t at = run->first[0]; row.first >= 0 && at <= run->second[count - 1];
         at += CACHE_LINE) {
        __builtin_prefetch(pixels + row.first + at);
        __builtin_prefetch(pixels + row.second + at);
    }
}

void kiln_sample_picture(const kiln_sample_attrs *attrs, const kiln_image *image,
                         const kiln_tap *taps, float *out_planes) {
    float padding[3][RUN], rgb[3][RUN];
    for (int i = 0; i < 3 * RUN; i++)
        padding[i / RUN][i % RUN] = attrs->padding;
    for (int x = 0; x < attrs->width; x += RUN) {
        int count = (int)kiln_min(RUN, attrs->width - x);
        column_run run;
        prepare_run(taps + attrs->height + x, count, attrs->padding, &run);
        for (int y = 0; y < attrs->height; y++) {
            if (y + 2 < attrs->height)
                prefetch_run(image->pixels, taps[y + 2], &run, count);
            if (taps[y].first >= 0)
                sample_run(image->pixels, taps[y], &run, rgb);
            mix_run(attrs, taps[y].first >= 0 ? rgb : padding, count,
                    out_planes + (size_t)y * attrs->width + x);
        }
    }
}

/* ---- For a device ---- */

size_t kiln_packed_picture_bytes(const kiln_sample_attrs *attrs) {
    return (size_t)attrs->height * attrs->width * 4 * 3 + 1; /* and a byte for a 32-bit store */
}

/* The offsets that a run of taps has read so far. Each is new, or one of the last two. */
typedef struct offset_list {
    int32_t latest[2];
    int count;
} offset_list;

/* Replaces an offset with its place in the list. Returns whether it is new. */
static bool renumber(offset_list *list, int32_t *offset) {
    bool is_new = !list->count || *offset > list->latest[1];
    if (is_new)
        *list = (offset_list){{list->latest[1], *offset}, list->count + 1};
    *offset = list->count - (*offset == list->latest[1] ? 1 : 2);
    return is_new;
}

/* The columns to copy from each row: a whole span, or else those listed. */
typedef struct column_choice {
    int32_t start, count;
    const int32_t *listed;
} column_choice;

static column_choice choose_columns(kiln_tap *taps, int count, int64_t most, int32_t *listed) {
    int32_t low = INT32_MAX, high = 0;
    for (int i = 0; i < count; i++)
        if (taps[i].first >= 0) {
            low = (int32_t)kiln_min(low, taps[i].first);
            high = (int32_t)kiln_max(high, taps[i].second);
        }
    bool takes_span = (high - low) / 3 + 1 <= most;
    offset_list list = {0};
    for (int i = 0; i < 2 * count; i++) {
        int32_t *offset = i % 2 ? &taps[i / 2].second : &taps[i / 2].first, original = *offset;
        if (original >= 0 && !takes_span && renumber(&list, offset))
            listed[*offset] = original;
        if (original >= 0)
            *offset = takes_span ? original - low : 3 * *offset;
    }
    return takes_span ? (column_choice){low, (high - low) / 3 + 1}
                      : (column_choice){0, list.count, listed};
}

static void copy_columns(const uint8_t *row, column_choice columns, uint8_t *to) {
    if (!columns.listed)
        memcpy(to, row + columns.start, 3 * (size_t)columns.count);
    for (int i = 0; columns.listed && i < columns.count; i++)
        memcpy(to + 3 * i, row + columns.listed[i], 4);
}

void kiln_pack_picture(const kiln_sample_attrs *attrs, const kiln_image *image, kiln_tap *taps,
                       int32_t *scratch_columns, uint8_t *out_pixels) {
    int64_t most_rows = kiln_min(image->height, 2 * (int64_t)attrs->height);
    int64_t most_columns = (int64_t)kiln_packed_picture_bytes(attrs) / 3 / most_rows;
    column_choice columns =
        choose_columns(taps + attrs->height, attrs->width, most_columns, scratch_columns);
    offset_list rows = {0};
    for (int i = 0; i < 2 * attrs->height; i++) {
        int32_t *offset = i % 2 ? &taps[i / 2].second : &taps[i / 2].first, original = *offset;
        if (original < 0)
            continue;
        bool is_new = renumber(&rows, offset);
        *offset *= 3 * columns.count;
        if (is_new)
            copy_columns(image->pixels + original, columns, out_pixels + *offset);
    }
}
