#include "picture_options.h"

#include "import/paths.h"
#include "vision/stored_options.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* Numbers between commas; each may be a fraction, as in 1/255. Returns how many, or 0. */
static int parse_numbers(const char *text, double *out_values, int most) {
    for (int count = 0; count < most;) {
        char *end;
        double value = kiln_parse_double(text, &end);
        if (end != text && *end == '/')
            value /= kiln_parse_double(end + 1, &end);
        if (end == text || !(fabs(value) <= INT32_MAX))
            return 0;
        out_values[count++] = value;
        end += strspn(end, " ");
        if (*end != ',')
            return *end ? 0 : count;
        text = end + 1;
    }
    return 0;
}

/* One value stands for all three. */
static bool parse_per_channel(const char *text, float out_values[3]) {
    double values[3];
    int count = parse_numbers(text, values, 3);
    if (count != 1 && count != 3)
        return false;
    for (int c = 0; c < 3; c++)
        out_values[c] = (float)values[c % count];
    return true;
}

static kiln_status parse_mean(kiln_call *call, const char *text, void *field) {
    (void)call;
    kiln_vision_options *options = field;
    options->has_mean = parse_per_channel(text, options->mean);
    options->mean_path = options->has_mean ? NULL : text;
    if (options->has_mean || kiln_path_exists(text))
        return NULL;
    return kiln_fail(KILN_BAD_ARGUMENT,
                     "expected 1 or 3 numbers, or a file that exists; found '%s'", text);
}

static kiln_status parse_scale(kiln_call *call, const char *text, void *field) {
    (void)call;
    float *scale = field;
    if (parse_per_channel(text, scale) && scale[0] != 0 && scale[1] != 0 && scale[2] != 0)
        return NULL;
    return kiln_fail(KILN_BAD_ARGUMENT, "expected 1 or 3 numbers other than 0, found '%s'", text);
}

/* `names` are "auto" and three more. */
static kiln_status parse_word(const char *const names[4], const char *text, int *out_value) {
    for (*out_value = 0; *out_value < 4; ++*out_value)
        if (strcasecmp(names[*out_value], text) == 0)
            return NULL;
    return kiln_fail(KILN_BAD_ARGUMENT, "expected %s, %s or %s, found '%s'", names[1], names[2],
                     names[3], text);
}

static kiln_status parse_channels(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_word(kiln_channel_names, strcasecmp(text, "grey") == 0 ? "gray" : text, field);
}

static kiln_status parse_fit(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_word(kiln_fit_names, text, field);
}

static kiln_status parse_fraction(const char *text, float *out_value, bool *out_is_set) {
    double value;
    if (!parse_numbers(text, &value, 1) || value < 0 || value > 1)
        return kiln_fail(KILN_BAD_ARGUMENT, "expected a number from 0 to 1, found '%s'", text);
    *out_value = (float)value;
    *out_is_set = true;
    return NULL;
}

static kiln_status parse_threshold(kiln_call *call, const char *text, void *field) {
    (void)call;
    kiln_vision_options *options = field;
    return parse_fraction(text, &options->threshold, &options->has_threshold);
}

static kiln_status parse_nms(kiln_call *call, const char *text, void *field) {
    (void)call;
    kiln_vision_options *options = field;
    return parse_fraction(text, &options->nms, &options->has_nms);
}

kiln_status kiln_option_rectangle(kiln_call *call, const char *text, void *field) {
    (void)call;
    double values[4];
    bool is_valid = parse_numbers(text, values, 4) == 4;
    for (int i = 0; i < 4 && is_valid; i++)
        is_valid = values[i] == floor(values[i]) && values[i] >= (i >= 2);
    if (!is_valid)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "expected a corner and a size in pixels, as X,Y,W,H; found '%s'", text);
    *(kiln_rectangle *)field =
        (kiln_rectangle){(int)values[0], (int)values[1], (int)values[2], (int)values[3]};
    return NULL;
}

#define FIELD(name) offsetof(kiln_vision_options, name)

const kiln_option kiln_picture_options[] = {
    {"labels", "FILE", kiln_option_string, FIELD(labels_path),
     "the classes' names, one on each line"},
    {"mean", "A,B,C", parse_mean, 0, "input = (pixel - mean) x scale; or a .binaryproto file"},
    {"scale", "S", parse_scale, FIELD(scale), "one factor or three, such as 0.017 or 1/255"},
    {"channels", "ORDER", parse_channels, FIELD(channels), "rgb, bgr or gray"},
    {"resize", "HOW", parse_fit, FIELD(fit), "stretch, letterbox or crop"},
    {0},
};

const kiln_option kiln_box_options[] = {
    {"threshold", "T", parse_threshold, 0, "the score that a box must exceed (0.25)"},
    {"nms", "T", parse_nms, 0,
     "the overlap past which the weaker box goes (0.45, or the model's own)"},
    {0},
};
