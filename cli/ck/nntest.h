/* One run of an nntest program, between its computation and its reports. */
#ifndef KILN_CLI_CK_NNTEST_H
#define KILN_CLI_CK_NNTEST_H

#include "command.h"
#include "measure/optest/nntest.h"

typedef struct kiln_nntest_settings {
    int side; /* as in kiln_nntest_case */
    kiln_case_op op;
    const char *expected_path;
} kiln_nntest_settings;

typedef struct kiln_nntest_values {
    double *items;
    int64_t count;
} kiln_nntest_values;

typedef struct kiln_nntest_run {
    kiln_call *call;
    kiln_op_case tested;
    double threshold; /* CK_ABS_DIFF_THRESHOLD */
    double row_sum;   /* what each row of a softmax adds up to, or NaN for no such check */
    kiln_nntest_values expected; /* read from --expect, before any file is written */

    kiln_shape output_shape; /* N, C, H, W */
    float *output;
    const char *device;
    double setup_ms, test_ms;
} kiln_nntest_run;

/* Prints a tensor, a row to a line. */
kiln_status kiln_nntest_print(const char *title, const kiln_shape *shape, const float *values);

/* Fills `expected`, if --expect names a file. */
kiln_status kiln_nntest_read_expected(kiln_nntest_run *run);

/* Writes the three files, and makes the checks that CK makes. */
kiln_status kiln_nntest_report(kiln_nntest_run *run);

#endif
