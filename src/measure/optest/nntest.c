#include "measure/optest/nntest.h"

#include "graph/builder.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAD_SAME = 1,
    PAD_VALID = 2
};

/* ---- Variables ---- */

static void refuse(kiln_nntest_variables *variables, kiln_status status) {
    variables->status = kiln_first_failure(variables->status, status);
}

double kiln_nntest_number(kiln_nntest_variables *variables, const char *name, double fallback) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(variables->dataset, name);
    const char *text = variables->dataset ? cJSON_GetStringValue(item) : getenv(name);
    if (text ? !*text : !item)
        return fallback;
    double value = cJSON_IsNumber(item) ? item->valuedouble : NAN;
    if (text) {
        char *end;
        value = kiln_parse_double(text, &end);
        if (end == text || end[strspn(end, " \t\r\n")])
            value = NAN;
    }
    if (fabs(value) <= FLT_MAX)
        return value;
    refuse(variables, text ? kiln_fail(KILN_BAD_INPUT, "%s must be a number, not '%s'", name, text)
                           : kiln_fail(KILN_BAD_INPUT, "%s must be a number", name));
    return fallback;
}

static double read_whole(kiln_nntest_variables *variables, const char *name, double fallback,
                         double least, double most) {
    double value = kiln_nntest_number(variables, name, NAN);
    if (isnan(value))
        return fallback;
    if (value == floor(value) && value >= least && value <= most)
        return value;
    refuse(variables,
           kiln_fail(KILN_BAD_INPUT, "%s must be a whole number from %.0f to %.0f, not %.15g", name,
                     least, most, value));
    return fallback;
}

int kiln_nntest_whole(kiln_nntest_variables *variables, const char *name, int fallback, int least) {
    return (int)read_whole(variables, name, fallback, least, INT32_MAX);
}

static int read_size(kiln_nntest_variables *variables, const char *name, int fallback) {
    return kiln_nntest_whole(variables, name, fallback, 1);
}

static kiln_shape read_input(kiln_nntest_variables *variables, int channels, int side) {
    kiln_shape shape = {.rank = 4};
    shape.dims[0] = read_size(variables, "CK_IN_SHAPE_N", 1);
    shape.dims[1] = read_size(variables, "CK_IN_SHAPE_C", channels);
    shape.dims[2] = read_size(variables, "CK_IN_SHAPE_H", side);
    shape.dims[3] = read_size(variables, "CK_IN_SHAPE_W", side);
    return shape;
}

static void read_output(kiln_nntest_variables *variables, kiln_op_case *c) {
    c->output[0] = read_size(variables, "CK_OUT_SHAPE_C", 1);
    c->output[1] = read_size(variables, "CK_OUT_SHAPE_H", 1);
    c->output[2] = read_size(variables, "CK_OUT_SHAPE_W", 1);
}

static kiln_window read_window(kiln_nntest_variables *variables, const char *kernel_name,
                               const char *stride_name, const char *pad_name, int kernel) {
    kernel = read_size(variables, kernel_name, kernel);
    int stride = read_size(variables, stride_name, 1);
    return kiln_square_window(kernel, stride, kiln_nntest_whole(variables, pad_name, 0, 0));
}

/* A product that is too large for an int is too large for a tensor, and is refused as one. */
static int capped_product(int64_t a, int64_t b) {
    return (int)kiln_min(a * b, INT32_MAX);
}

static void read_avgpool(kiln_nntest_variables *variables, kiln_op_case *c) {
    kiln_window *window = &c->window;
    *window = read_window(variables, "CK_POOL_KERNEL", "CK_POOL_STRIDE", "CK_POOL_PAD", 7);
    c->excludes_pads = kiln_nntest_whole(variables, "CK_EXCLUDE_PADDING", 0, 0) != 0;
    if (read_whole(variables, "CK_POOL_PAD_SCHEME", PAD_VALID, PAD_SAME, PAD_VALID) != PAD_SAME)
        return;
    c->excludes_pads = true; /* as TensorFlow does */
    for (int i = 0; i < 2; i++) {
        int64_t in = c->input.dims[2 + i], out = kiln_ceil_div(in, window->stride[i]);
        int total = (int)kiln_max((out - 1) * window->stride[i] + window->size[i] - in, 0);
        window->pad_before[i] = total / 2;
        window->pad_after[i] = total - total / 2;
    }
}

static void read_gemm(kiln_nntest_variables *variables, kiln_op_case *c) {
    c->input = KILN_SHAPE(1, 1, 1, 1);
    c->input.dims[2] = read_size(variables, "CK_GEMM_M", 1024);
    c->input.dims[3] = read_size(variables, "CK_GEMM_K", 1024);
    c->filters = read_size(variables, "CK_GEMM_N", 1024);
    c->alpha = kiln_nntest_number(variables, "CK_GEMM_ALPHA", 1);
    c->beta = kiln_nntest_number(variables, "CK_GEMM_BETA", 0);
}

kiln_op_case kiln_nntest_case(kiln_nntest_variables *variables, kiln_case_op op, int side) {
    kiln_op_case c = kiln_default_case(op, KILN_SHAPE(1, 1, 1, 1));
    c.seed = (uint32_t)(int64_t)read_whole(variables, "CK_SEED", c.seed, INT32_MIN, UINT32_MAX);
    switch (op) {
    case KILN_CASE_CONV:
        c.input = read_input(variables, 1, side);
        c.filters = read_size(variables, "CK_OUT_SHAPE_C", 1);
        c.window = read_window(variables, "CK_CONV_KERNEL", "CK_CONV_STRIDE", "CK_CONV_PAD", side);
        break;
    case KILN_CASE_DEPTHWISECONV:
        c.input = read_input(variables, 1, 7);
        c.filters = capped_product(c.input.dims[1],
                                   read_size(variables, "CK_DEPTHWISE_DEPTH_MULTIPLIER", 1));
        c.window = read_window(variables, "CK_DEPTHWISE_KERNEL", "CK_DEPTHWISE_STRIDE",
                               "CK_DEPTHWISE_PAD", 3);
        c.is_channels_last = true;
        break;
    case KILN_CASE_AVGPOOL:
    case KILN_CASE_MAXPOOL:
        c.input = read_input(variables, 1, 7);
        read_avgpool(variables, &c);
        break;
    case KILN_CASE_GEMM:
        read_gemm(variables, &c);
        break;
    case KILN_CASE_SOFTMAX:
        c.input = read_input(variables, 3, 1);
        break;
    default:
        c.input = read_input(variables, 3, 1);
        read_output(variables, &c);
        c.filters = capped_product(capped_product(c.output[0], c.output[1]), c.output[2]);
    }
    return c;
}

/* ---- Random numbers ---- */

/* An additive generator: each value is the sum of those 31 and 3 places before it. */
enum {
    LONG_LAG = 31,
    SHORT_LAG = 3,
    DISCARDED_DRAWS = 310
};

uint32_t kiln_nntest_draw(kiln_nntest_random *random) {
    uint32_t *value = &random->history[random->oldest];
    *value += random->history[(random->oldest + LONG_LAG - SHORT_LAG) % LONG_LAG];
    random->oldest = (random->oldest + 1) % LONG_LAG;
    return *value >> 1;
}

kiln_nntest_random kiln_nntest_seed(uint32_t seed) {
    kiln_nntest_random random = {.history = {seed ? seed : 1}, .oldest = SHORT_LAG};
    for (int i = 1; i < LONG_LAG; i++) {
        int64_t next = 16807 * (int64_t)(int32_t)random.history[i - 1] % INT32_MAX;
        random.history[i] = (uint32_t)(next < 0 ? next + INT32_MAX : next);
    }
    for (int i = 0; i < DISCARDED_DRAWS; i++)
        kiln_nntest_draw(&random);
    return random;
}

void kiln_nntest_fill(kiln_nntest_random *random, float *out_values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out_values[i] = (float)((int32_t)(kiln_nntest_draw(random) % 2000001) - 1000000) / 1e6f;
}
