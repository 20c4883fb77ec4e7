/* The host's side of kernels/gemm.h, which explains the terms. */
#ifndef KILN_BACKEND_GPU_PORTABLE_GEMM_H
#define KILN_BACKEND_GPU_PORTABLE_GEMM_H

#include "backend/gpu/portable/draft.h"

typedef struct kiln_gemm_tiling {
    int rows, columns, thread_rows, thread_columns, slices, stage;
    int groups_per_unit; /* CUDA limits registers so that this many fit; 0 for no limit */
} kiln_gemm_tiling;

typedef struct kiln_gemm {
    const char *name, *file;
    int64_t batches, rows, columns, depth;
    int left_width;         /* 1, 2 or 4: it divides the depth */
    bool depth_is_adjacent; /* in the left operand's memory */
    bool rows_are_adjacent; /* in the result's memory */
    /* Adds the operands, and all else that `file` needs. */
    void (*define_own)(kiln_draft *d, const kiln_gemm_tiling *tiling);
} kiln_gemm;

/* Proposes the tilings that suit the product best. */
void kiln_draft_gemm(kiln_draft *d, const kiln_gemm *gemm);

#endif
