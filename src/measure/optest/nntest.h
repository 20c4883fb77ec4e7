/* The conventions of ck-nntest: its variables, their defaults, and its random numbers. */
#ifndef KILN_MEASURE_OPTEST_NNTEST_H
#define KILN_MEASURE_OPTEST_NNTEST_H

#include "base/json.h"
#include "measure/optest/case.h"

/* Reads variables from a dataset's object, or from the environment if that is NULL. The first
 * failure is kept, and names its variable; a call that fails returns its fallback. */
typedef struct kiln_nntest_variables {
    const cJSON *dataset;
    kiln_status status; /* owned */
} kiln_nntest_variables;

/* Finite, and within the range of a float. */
double kiln_nntest_number(kiln_nntest_variables *variables, const char *name, double fallback);
/* From `least` up, unless it is the fallback. */
int kiln_nntest_whole(kiln_nntest_variables *variables, const char *name, int fallback, int least);

/* The case that the variables describe. `side` is the default kernel and input size of conv, in
 * which its programs differ. */
kiln_op_case kiln_nntest_case(kiln_nntest_variables *variables, kiln_case_op op, int side);

#define KILN_NNTEST_CONV_SIDE 7

/* The sequence of glibc's rand(), on which the published outputs rest. */
typedef struct kiln_nntest_random {
    uint32_t history[31]; /* a ring */
    int oldest;
} kiln_nntest_random;

kiln_nntest_random kiln_nntest_seed(uint32_t seed);
uint32_t kiln_nntest_draw(kiln_nntest_random *random);
/* One draw each, in [-1, 1]. */
void kiln_nntest_fill(kiln_nntest_random *random, float *out_values, int64_t count);

#endif
