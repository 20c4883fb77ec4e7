/* The options of `kiln optest` that spell out one case. */
#ifndef KILN_CLI_OPTEST_OPTIONS_H
#define KILN_CLI_OPTEST_OPTIONS_H

#include "command.h"
#include "measure/optest/case.h"

#define KILN_MAX_CASE_NUMBERS 4

/* An option's value, such as 3, 3x5 or 0,0,1,1. */
typedef struct kiln_case_numbers {
    int count; /* 0 if the option was not given */
    int values[KILN_MAX_CASE_NUMBERS];
} kiln_case_numbers;

/* Starts as {0}. */
typedef struct kiln_case_options {
    kiln_case_numbers filters, kernel, stride, dilation, pad, groups, overhang, to, size, m, n, k;
    const char *sampling, *alpha, *beta;
    bool excludes_pads;
} kiln_case_options;

extern const kiln_option kiln_case_option_table[];

/* The name of the first option that was given, or NULL. */
const char *kiln_first_case_option(const kiln_case_options *options);

/* `shape` is that of --shape, or NULL. Fails on an option that is missing or does not apply. */
kiln_status kiln_case_from_options(const kiln_case_options *options, kiln_case_op op,
                                   const kiln_shape *shape, kiln_op_case *out_case);

#endif
