#include "optest_options.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* `counts` has bit i set if i numbers are allowed. */
static kiln_status parse_numbers(const char *text, int least, unsigned counts, const char *example,
                                 kiln_case_numbers *numbers) {
    *numbers = (kiln_case_numbers){0};
    const char *rest = text;
    while (numbers->count < KILN_MAX_CASE_NUMBERS && isdigit((unsigned char)*rest)) {
        char *end;
        long long value = strtoll(rest, &end, 10);
        if (value < least || value > INT32_MAX || !strchr("xX,", *end))
            break;
        numbers->values[numbers->count++] = (int)value;
        if (!*end && counts >> numbers->count & 1)
            return NULL;
        rest = *end ? end + 1 : end;
    }
    return kiln_fail(KILN_BAD_ARGUMENT, "expected %s from %d up, such as %s, not '%s'",
                     counts == 1U << 1 ? "a whole number" : "whole numbers", least, example, text);
}

static kiln_status parse_one(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_numbers(text, 1, 1U << 1, "64", field);
}

static kiln_status parse_pair(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_numbers(text, 1, 1U << 1 | 1U << 2, "3 or 1x7", field);
}

static kiln_status parse_triple(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_numbers(text, 1, 1U << 3, "612x1x1", field);
}

static kiln_status parse_overhang(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_numbers(text, 0, 1U << 1 | 1U << 2, "1 or 0x1", field);
}

static kiln_status parse_pads(kiln_call *call, const char *text, void *field) {
    (void)call;
    return parse_numbers(text, 0, 1U << 1 | 1U << 2 | 1U << 4, "1, 0x3 or 0,0,1,1", field);
}

static kiln_status parse_factor(kiln_call *call, const char *text, void *field) {
    double value;
    KILN_TRY(kiln_option_number(call, text, &value));
    if (fabs(value) > FLT_MAX)
        return kiln_fail(KILN_BAD_ARGUMENT, "%s is too large for a float", text);
    return kiln_option_string(call, text, field);
}

static kiln_sampling find_sampling(const char *name) {
    kiln_sampling sampling = 0;
    while (sampling < KILN_SAMPLING_COUNT && strcasecmp(name, kiln_sampling_names[sampling]) != 0)
        sampling++;
    return sampling;
}

static kiln_status parse_sampling(kiln_call *call, const char *text, void *field) {
    if (find_sampling(text) == KILN_SAMPLING_COUNT)
        return kiln_fail(KILN_BAD_ARGUMENT, "expected plain, half-pixel or corners, not '%s'",
                         text);
    return kiln_option_string(call, text, field);
}

#define FIELD(name) offsetof(kiln_case_options, name)

const kiln_option kiln_case_option_table[] = {
    {"filters", "N", parse_one, FIELD(filters), "output channels; by default as many as come in"},
    {"kernel", "H[xW]", parse_pair, FIELD(kernel), "the window of a convolution or a pool"},
    {"stride", "H[xW]", parse_pair, FIELD(stride), "its stride; by default 1"},
    {"dilation", "H[xW]", parse_pair, FIELD(dilation), "its dilation; by default 1"},
    {"pad", "H[xW]", parse_pads, FIELD(pad), "its padding; or TOP,LEFT,BOTTOM,RIGHT"},
    {"groups", "N", parse_one, FIELD(groups), "the groups of conv; by default 1"},
    {"overhang", "H[xW]", parse_overhang, FIELD(overhang),
     "how far a pool that rounds its size up reaches past its padding"},
    {"exclude-pad", NULL, kiln_option_flag, FIELD(excludes_pads),
     "leave padding out of avgpool's divisor"},
    {"to", "CxHxW", parse_triple, FIELD(to), "the output of reshape"},
    {"size", "H[xW]", parse_pair, FIELD(size), "the output of resizebilinear"},
    {"sampling", "RULE", parse_sampling, FIELD(sampling),
     "its coordinates: plain (the default), half-pixel or corners"},
    {"m", "ROWS", parse_one, FIELD(m), "gemm gives alpha * A[m][k] B[k][n] + beta * C[m][n]"},
    {"n", "COLUMNS", parse_one, FIELD(n), "see --m"},
    {"k", "DEPTH", parse_one, FIELD(k), "see --m"},
    {"alpha", "X", parse_factor, FIELD(alpha), "by default 1"},
    {"beta", "X", parse_factor, FIELD(beta), "by default 0"},
    {0},
};

/* The options that each operator needs, and those that it may have, with spaces around each. */
static const struct {
    const char *needed, *optional;
} option_names[KILN_CASE_OP_COUNT] = {
    [KILN_CASE_FULLYCONNECTED] = {" filters ", ""},
    [KILN_CASE_CONV] = {" kernel ", " filters stride dilation pad groups "},
    [KILN_CASE_DEPTHWISECONV] = {" kernel ", " filters stride dilation pad "},
    [KILN_CASE_AVGPOOL] = {" kernel ", " stride dilation pad overhang exclude-pad "},
    [KILN_CASE_MAXPOOL] = {" kernel ", " stride dilation pad overhang "},
    [KILN_CASE_SOFTMAX] = {"", ""},
    [KILN_CASE_GEMM] = {" m n k ", " alpha beta "},
    [KILN_CASE_RESHAPE] = {" to ", ""},
    [KILN_CASE_RESIZEBILINEAR] = {" size ", " sampling "},
};

static bool lists(const char *names, const char *name) {
    for (const char *found = names; (found = strstr(found, name)); found++)
        if (found[-1] == ' ' && found[strlen(name)] == ' ')
            return true;
    return false;
}

static bool is_given(const kiln_case_options *options, const kiln_option *option) {
    const void *field = (const char *)options + option->offset;
    if (option->parse == kiln_option_flag)
        return *(const bool *)field;
    if (option->parse == parse_factor || option->parse == parse_sampling)
        return *(const char *const *)field != NULL;
    return ((const kiln_case_numbers *)field)->count > 0;
}

const char *kiln_first_case_option(const kiln_case_options *options) {
    for (const kiln_option *option = kiln_case_option_table; option->name; option++)
        if (is_given(options, option))
            return option->name;
    return NULL;
}

static kiln_status check_options(const kiln_case_options *options, kiln_case_op op,
                                 const kiln_shape *shape) {
    const char *name = kiln_case_op_names[op];
    if (op == KILN_CASE_GEMM && shape)
        return kiln_fail(KILN_BAD_ARGUMENT, "gemm takes --m, --n and --k in place of --shape");
    if (op != KILN_CASE_GEMM && (!shape || shape->rank < 2 || shape->rank > 4))
        return kiln_fail(KILN_BAD_ARGUMENT, "%s needs --shape NxCxHxW", name);
    for (const kiln_option *option = kiln_case_option_table; option->name; option++) {
        bool is_needed = lists(option_names[op].needed, option->name);
        if (is_needed && !is_given(options, option))
            return kiln_fail(KILN_BAD_ARGUMENT, "%s needs --%s", name, option->name);
        if (is_given(options, option) && !is_needed &&
            !lists(option_names[op].optional, option->name))
            return kiln_fail(KILN_BAD_ARGUMENT, "--%s does not apply to %s", option->name, name);
    }
    return NULL;
}

/* Repeats the numbers as far as needed. Without any, `values` keep their defaults. */
static void spread(const kiln_case_numbers *numbers, int first, int count, int *values) {
    for (int i = 0; numbers->count && i < count; i++)
        values[i] = numbers->values[(first + i) % numbers->count];
}

kiln_status kiln_case_from_options(const kiln_case_options *options, kiln_case_op op,
                                   const kiln_shape *shape, kiln_op_case *out_case) {
    KILN_TRY(check_options(options, op, shape));
    kiln_shape input = KILN_SHAPE(1, 1, 1, 1);
    if (shape)
        memcpy(input.dims, shape->dims, shape->rank * sizeof *shape->dims);
    else
        input = KILN_SHAPE(1, 1, options->m.values[0], options->k.values[0]);
    kiln_op_case c = kiln_default_case(op, input);
    spread(op == KILN_CASE_GEMM ? &options->n : &options->filters, 0, 1, &c.filters);
    spread(&options->kernel, 0, 2, c.window.size);
    spread(&options->stride, 0, 2, c.window.stride);
    spread(&options->dilation, 0, 2, c.window.dilation);
    spread(&options->pad, 0, 2, c.window.pad_before);
    spread(&options->pad, 2, 2, c.window.pad_after);
    spread(&options->groups, 0, 1, &c.groups);
    spread(&options->overhang, 0, 2, c.overhang);
    spread(&options->to, 0, 3, c.output);
    spread(&options->size, 0, 2, &c.output[1]);
    c.excludes_pads = options->excludes_pads;
    c.sampling = options->sampling ? find_sampling(options->sampling) : c.sampling;
    char *end;
    c.alpha = options->alpha ? kiln_parse_double(options->alpha, &end) : c.alpha;
    c.beta = options->beta ? kiln_parse_double(options->beta, &end) : c.beta;
    *out_case = c;
    return NULL;
}
