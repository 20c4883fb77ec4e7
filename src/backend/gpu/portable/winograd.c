/* Tilings for kernels/conv_winograd.cl, whose rows are patches of 2 x 2 pixels. */
#include "backend/gpu/portable/gemm.h"
#include "backend/gpu/portable/panels.h"

static const kiln_gemm_tiling tilings[] = {
    /* For layers that fill the device. */
    {32, 64, 16, 8, 1, 8},
    {16, 64, 16, 4, 1, 16},
    {16, 32, 16, 4, 1, 8},
    {16, 32, 8, 4, 1, 16},
    /* For smaller ones. */
    {16, 32, 16, 4, 2, 16},
    {8, 32, 8, 4, 2, 16},
    {8, 16, 8, 4, 4, 32},
    /* For devices with few registers, or small groups. */
    {16, 16, 4, 4, 1, 16},
    {8, 16, 8, 4, 1, 8},
};

static int stage_size(const kiln_gemm_tiling *t) {
    return t->stage * (KILN_WINOGRAD_POINTS * t->rows + 4);
}

/* The costs, in multiply-adds, were fitted to an H100. */
static void guess_costs(const kiln_gemm *gemm, const kiln_gemm_tiling *t,
                        kiln_draft_launch *launch) {
    int sums = t->thread_rows * t->thread_columns;
    double stages = (double)kiln_ceil_div(gemm->depth, t->stage);
    double patches = (double)kiln_ceil_div(t->rows * t->stage, launch->threads);
    double multiplying = (sums + 0.5 * t->thread_rows + t->thread_columns) * t->stage / t->slices;
    launch->instructions = stages * (220 * patches + multiplying) + 20.0 * sums;
    launch->round_trips = 0.7 * stages;
    launch->registers = 100 + sums + (t->slices > 1 ? 20 : 0);
}

const kiln_gemm_method kiln_gemm_winograd = {tilings, KILN_COUNT_OF(tilings), KILN_WINOGRAD_POINTS,
                                             stage_size, guess_costs};
