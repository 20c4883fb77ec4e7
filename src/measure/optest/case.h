/* One operator at one size: what `kiln optest` and the nntest programs run. */
#ifndef KILN_MEASURE_OPTEST_CASE_H
#define KILN_MEASURE_OPTEST_CASE_H

#include "base/text.h"
#include "graph/graph.h"

#define KILN_DEFAULT_CASE_SEED 42
#define KILN_MAX_CASE_INPUTS 3

typedef enum kiln_case_op {
    KILN_CASE_FULLYCONNECTED,
    KILN_CASE_CONV,
    KILN_CASE_DEPTHWISECONV,
    KILN_CASE_AVGPOOL,
    KILN_CASE_MAXPOOL,
    KILN_CASE_SOFTMAX,
    KILN_CASE_GEMM,
    KILN_CASE_RESHAPE,
    KILN_CASE_RESIZEBILINEAR,
    KILN_CASE_OP_COUNT
} kiln_case_op;

/* Where output cell i samples the input. */
typedef enum kiln_sampling {
    KILN_SAMPLE_PLAIN,      /* i * in / out, as in nntest */
    KILN_SAMPLE_HALF_PIXEL, /* (i + 1/2) * in / out - 1/2 */
    KILN_SAMPLE_CORNERS,    /* i * (in - 1) / (out - 1) */
    KILN_SAMPLING_COUNT
} kiln_sampling;

extern const char *const kiln_case_op_names[KILN_CASE_OP_COUNT];
extern const char *const kiln_sampling_names[KILN_SAMPLING_COUNT];

/* An operator ignores the fields that are not its own. */
typedef struct kiln_op_case {
    kiln_case_op op;
    uint32_t seed;
    const char *name; /* the file or layer that it came from, or NULL */
    kiln_shape input; /* N, C, H, W; for gemm N, 1, M, K */
    int filters;      /* output channels; for gemm, columns */
    int groups;       /* conv */
    kiln_window window;
    int overhang[2]; /* pools: as in kiln_pool_attrs */
    int output[3];   /* reshape: C, H, W; resizebilinear: H and W of these */
    kiln_sampling sampling;
    double alpha, beta;    /* gemm */
    bool excludes_pads;    /* avgpool */
    bool is_channels_last; /* input and output are N, H, W, C in memory; not for gemm and reshape */
} kiln_op_case;

typedef KILN_LIST(kiln_op_case) kiln_op_cases;

/* A case with a 1x1 window, one group, an alpha of 1 and the default seed. */
kiln_op_case kiln_default_case(kiln_case_op op, kiln_shape input);

/* Appends the operator and the options of `kiln optest` that give this case, bar its seed. */
void kiln_case_arguments(const kiln_op_case *c, kiln_text *out);

/* The graph's inputs are x; or for gemm A, B and, unless beta is 0, C. It has one output. */
typedef struct kiln_case_graph {
    kiln_graph *graph;
    kiln_tensor *weights, *bias; /* zeroed, for the caller to fill; or NULL */
    kiln_shape output;           /* N, C, H, W, whatever the order in memory */
    int64_t terms;               /* the products in each sum, or 0 */
} kiln_case_graph;

/* Fails if the case is impossible. */
kiln_status kiln_case_build(const kiln_op_case *c, kiln_case_graph *out_built);

kiln_resize_attrs kiln_case_resize(const kiln_op_case *c);

/* ---- Sources of cases. Each appends to a list in `arena`. ---- */

kiln_status kiln_add_builtin_cases(kiln_arena *arena, kiln_op_cases *cases);

/* One case for each node of an unoptimised graph that is one of the operators. */
kiln_status kiln_add_graph_cases(kiln_arena *arena, const kiln_graph *graph, kiln_op_cases *cases);

/* One of nntest's JSON files, or all in a folder and the folders below it. A file's variables
 * give its operator; failing that its folder's name does; and failing that `fallback`, unless it is
 * KILN_CASE_OP_COUNT. Counts the files that are for LSTM, which it leaves out. */
kiln_status kiln_add_dataset_cases(kiln_arena *arena, const char *path, kiln_case_op fallback,
                                   kiln_op_cases *cases, int *skipped);

#endif
