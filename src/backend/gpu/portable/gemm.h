/* The host's side of kernels/tiles.h, which explains the terms. */
#ifndef KILN_BACKEND_GPU_PORTABLE_GEMM_H
#define KILN_BACKEND_GPU_PORTABLE_GEMM_H

#include "backend/gpu/portable/draft.h"

typedef struct kiln_gemm_tiling {
    int rows, columns, thread_rows, thread_columns, slices, stage;
    int groups_per_unit; /* CUDA limits registers so that this many fit; 0 for no limit */
} kiln_gemm_tiling;

typedef struct kiln_gemm kiln_gemm;

/* A kernel built on kernels/tiles.h. */
typedef struct kiln_gemm_method {
    const kiln_gemm_tiling *tilings;
    int tiling_count; /* at most KILN_MAX_GEMM_TILINGS */
    int points;       /* the products that a group computes side by side */
    /* Local memory for one stage, in floats. */
    int (*stage_size)(const kiln_gemm_tiling *tiling);
    /* Completes a launch that has its groups and threads. */
    void (*guess_costs)(const kiln_gemm *gemm, const kiln_gemm_tiling *tiling,
                        kiln_draft_launch *launch);
} kiln_gemm_method;

#define KILN_MAX_GEMM_TILINGS 32

extern const kiln_gemm_method kiln_gemm_plain;    /* kernels/gemm.h */
extern const kiln_gemm_method kiln_gemm_winograd; /* kernels/conv_winograd.cl */

struct kiln_gemm {
    const char *name, *file;
    const kiln_gemm_method *method;
    int64_t batches, rows, columns, depth;
    int left_width;         /* 1, 2 or 4: it divides the depth */
    int left_run;           /* threads that load along the depth; 1 unless that is adjacent */
    bool rows_are_adjacent; /* in the result's memory */
    /* Adds the operands, and all else that `file` needs. */
    void (*define_own)(kiln_draft *d, const kiln_gemm_tiling *tiling);
};

/* Each takes long to compile, so there are half as many as of other kernels. */
static inline int kiln_gemm_candidates(const kiln_draft *d) {
    return (d->lowering->max_candidates + 1) / 2;
}

/* Proposes the tilings that suit the product best. */
void kiln_draft_gemm(kiln_draft *d, const kiln_gemm *gemm);

#endif
