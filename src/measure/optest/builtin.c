/* The cases that run when none is named: layers of well-known networks, and the awkward sizes and
 * attributes that nntest's datasets leave out. */
#include "measure/optest/case.h"

#define INPUT(n, c, h, w) .input = {4, {n, c, h, w}}
#define SQUARE(size, stride, pad) \
    .window = {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}}

static const kiln_op_case builtin_cases[] = {
    {KILN_CASE_FULLYCONNECTED, INPUT(1, 2048, 1, 1), .filters = 1000},
    {KILN_CASE_FULLYCONNECTED, INPUT(3, 10, 6, 5), .filters = 21},
    {KILN_CASE_CONV, INPUT(1, 3, 224, 224), .filters = 64, SQUARE(7, 2, 3)},
    {KILN_CASE_CONV, INPUT(1, 64, 56, 56), .filters = 64, SQUARE(3, 1, 1)},
    {KILN_CASE_CONV, INPUT(1, 1024, 14, 14), .filters = 256, SQUARE(1, 1, 0)},
    {KILN_CASE_CONV, INPUT(2, 13, 17, 11), .filters = 19,
     .window = {{1, 7}, {2, 1}, {1, 1}, {0, 2}, {0, 3}}},
    {KILN_CASE_CONV, INPUT(1, 24, 19, 19), .filters = 36, .groups = 3,
     .window = {{3, 3}, {1, 1}, {2, 2}, {2, 2}, {2, 2}}},
    {KILN_CASE_DEPTHWISECONV, INPUT(1, 128, 56, 56), .filters = 128, SQUARE(3, 1, 1)},
    {KILN_CASE_DEPTHWISECONV, INPUT(2, 9, 15, 12), .filters = 18, SQUARE(5, 2, 2)},
    {KILN_CASE_AVGPOOL, INPUT(1, 2048, 7, 7), SQUARE(7, 1, 0)},
    {KILN_CASE_AVGPOOL, INPUT(2, 7, 13, 9), SQUARE(3, 2, 1)},
    {KILN_CASE_AVGPOOL, INPUT(1, 192, 35, 35), SQUARE(3, 1, 1), .excludes_pads = true},
    {KILN_CASE_MAXPOOL, INPUT(1, 64, 112, 112), SQUARE(3, 2, 0), .overhang = {1, 1}},
    {KILN_CASE_MAXPOOL, INPUT(2, 5, 13, 10), .window = {{2, 3}, {1, 2}, {1, 1}, {0, 1}, {1, 1}}},
    {KILN_CASE_SOFTMAX, INPUT(4, 1000, 1, 1)},
    {KILN_CASE_SOFTMAX, INPUT(1, 21, 33, 17)},
    {KILN_CASE_GEMM, INPUT(1, 1, 256, 256), .filters = 256, .alpha = 1},
    {KILN_CASE_GEMM, INPUT(1, 1, 65, 127), .filters = 33, .alpha = 0.5, .beta = -2},
    {KILN_CASE_RESHAPE, INPUT(2, 12, 3, 17), .output = {612, 1, 1}},
    {KILN_CASE_RESIZEBILINEAR, INPUT(1, 3, 120, 160), .output = {0, 75, 100}},
    {KILN_CASE_RESIZEBILINEAR, INPUT(2, 21, 9, 7), .output = {0, 33, 20},
     .sampling = KILN_SAMPLE_HALF_PIXEL},
};

kiln_status kiln_add_builtin_cases(kiln_arena *arena, kiln_op_cases *cases) {
    for (size_t i = 0; i < KILN_COUNT_OF(builtin_cases); i++) {
        kiln_op_case c = builtin_cases[i];
        c.seed = KILN_DEFAULT_CASE_SEED;
        c.groups = (int)kiln_max(c.groups, 1);
        KILN_TRY(KILN_APPEND(arena, *cases, c));
    }
    return NULL;
}
