/* Tilings for matrix products, and MATMUL itself. */
#include "backend/gpu/portable/gemm.h"

#include "graph/ops.h"

#include <math.h>

static const kiln_gemm_tiling tilings[] = {
    /* For products that fill the device. */
    {128, 128, 8, 8, 1, 8, 2},
    {128, 64, 8, 8, 1, 16, 3},
    {128, 64, 8, 8, 1, 8, 4},
    {64, 128, 8, 8, 1, 16, 3},
    {64, 64, 8, 4, 1, 16},
    {128, 32, 8, 4, 1, 16},
    {128, 16, 4, 4, 1, 16},
    /* For smaller ones. */
    {128, 64, 8, 8, 2, 16},
    {64, 128, 8, 8, 2, 32},
    {64, 64, 8, 8, 4, 32},
    {64, 32, 8, 8, 8, 64},
    {32, 64, 8, 8, 8, 64},
    {64, 32, 8, 4, 4, 32},
    {32, 64, 8, 4, 4, 32},
    {32, 32, 8, 4, 8, 128},
    {32, 32, 4, 4, 4, 64},
    {32, 16, 4, 4, 8, 128},
    {16, 32, 4, 4, 8, 128},
    {16, 16, 4, 4, 16, 256},
    {16, 16, 4, 4, 16, 128},
    /* For devices with small groups. */
    {32, 32, 4, 4, 1, 16},
    {16, 16, 4, 4, 4, 32},
    {16, 8, 4, 4, 4, 16},
};

static int plain_stage_size(const kiln_gemm_tiling *t) {
    return t->stage * (t->rows + 4 + t->columns);
}

/* The costs, in multiply-adds, were fitted to an H100. */
static void guess_plain_costs(const kiln_gemm *gemm, const kiln_gemm_tiling *t,
                              kiln_draft_launch *launch) {
    int threads = launch->threads, sums = t->thread_rows * t->thread_columns;
    double stages = (double)kiln_ceil_div(gemm->depth, t->stage);
    double fetching = t->stage * (70.0 * t->rows / gemm->left_width + 10.0 * t->columns) / threads;
    double multiplying = (sums + 0.3 * (t->thread_rows + t->thread_columns)) * t->stage / t->slices;
    double finishing = sums * ((t->slices > 1 ? 5 : 0) + 16.0 / t->slices);
    launch->instructions = stages * (fetching + multiplying) + finishing;
    launch->round_trips = stages / 3;
    launch->registers = t->groups_per_unit ? KILN_UNIT_REGISTERS / (threads * t->groups_per_unit)
                                           : 80 + 7 * sums / 5;
}

const kiln_gemm_method kiln_gemm_plain = {tilings, KILN_COUNT_OF(tilings), 1, plain_stage_size,
                                          guess_plain_costs};

static int thread_count(const kiln_gemm *gemm, const kiln_gemm_tiling *t) {
    int team = t->rows / t->thread_rows * (t->columns / t->thread_columns);
    return team * t->slices * gemm->method->points;
}

static bool fits(const kiln_draft *d, const kiln_gemm *gemm, const kiln_gemm_tiling *t,
                 int buffers) {
    int threads = thread_count(gemm, t);
    int board = t->slices * gemm->method->points > 1 ? 16 * threads : 0;
    return kiln_draft_fits(d, threads,
                           kiln_max(buffers * gemm->method->stage_size(t), board) * sizeof(float));
}

static kiln_draft_launch plan_launch(const kiln_gemm *gemm, const kiln_gemm_tiling *t) {
    kiln_draft_launch launch = {
        .groups = gemm->batches * kiln_ceil_div(gemm->rows, t->rows) *
                  kiln_ceil_div(gemm->columns, t->columns),
        .threads = thread_count(gemm, t),
        .is_pipelined = true,
    };
    gemm->method->guess_costs(gemm, t, &launch);
    return launch;
}

static void propose(kiln_draft *d, const kiln_gemm *gemm, const kiln_gemm_tiling *t) {
    kiln_draft_define(d, "BATCHES", gemm->batches);
    kiln_draft_define(d, "ROW_COUNT", gemm->rows);
    kiln_draft_define(d, "COLUMN_COUNT", gemm->columns);
    kiln_draft_define(d, "GROUP_ROWS", t->rows);
    kiln_draft_define(d, "GROUP_COLUMNS", t->columns);
    kiln_draft_define(d, "THREAD_ROWS", t->thread_rows);
    kiln_draft_define(d, "THREAD_COLUMNS", t->thread_columns);
    kiln_draft_define(d, "SLICES", t->slices);
    kiln_draft_define(d, "STAGE", t->stage);
    kiln_draft_define(d, "GROUPS_PER_UNIT", kiln_max(t->groups_per_unit, 1));
    kiln_draft_define(d, "BUFFERS", fits(d, gemm, t, 2) ? 2 : 1);
    kiln_draft_define(d, "LEFT_WIDTH", gemm->left_width);
    kiln_draft_define(d, "LEFT_RUN", kiln_min(gemm->left_run, t->stage / gemm->left_width));
    kiln_draft_define(d, "ROWS_ARE_ADJACENT", gemm->rows_are_adjacent);
    gemm->define_own(d, t);
    kiln_draft_propose(d, gemm->file, plan_launch(gemm, t), "%s %dx%dx%d by %dx%d in %d",
                       gemm->name, t->rows, t->columns, t->stage, t->thread_rows, t->thread_columns,
                       t->slices);
}

void kiln_draft_gemm(kiln_draft *d, const kiln_gemm *gemm) {
    const kiln_gemm_method *method = gemm->method;
    double estimates[KILN_MAX_GEMM_TILINGS];
    for (int i = 0; i < method->tiling_count; i++) {
        const kiln_gemm_tiling *t = &method->tilings[i];
        estimates[i] =
            fits(d, gemm, t, 1) ? kiln_draft_estimate(d, plan_launch(gemm, t)) : INFINITY;
    }
    for (int proposed = 0; proposed < kiln_gemm_candidates(d); proposed++) {
        int best = kiln_take_lowest(estimates, method->tiling_count);
        if (best >= 0)
            propose(d, gemm, &method->tilings[best]);
    }
}

/* The view with leading dimensions of 1 up to the greatest rank. */
static kiln_view at_full_rank(const kiln_view *view) {
    kiln_view result = *view;
    int shift = KILN_MAX_RANK - view->shape.rank;
    result.shape.rank = KILN_MAX_RANK;
    for (int axis = 0; axis < KILN_MAX_RANK; axis++) {
        result.shape.dims[axis] = axis < shift ? 1 : view->shape.dims[axis - shift];
        result.strides[axis] = axis < shift ? 0 : view->strides[axis - shift];
    }
    return result;
}

enum {
    ROW_AXIS = KILN_MAX_RANK - 2,
    COLUMN_AXIS
};

static void define_matmul(kiln_draft *d, const kiln_gemm_tiling *tiling) {
    const kiln_view x = at_full_rank(kiln_draft_input_view(d, 0));
    const kiln_view w = at_full_rank(kiln_draft_input_view(d, 1));
    const kiln_view y = at_full_rank(kiln_draft_output_view(d, 0));
    (void)tiling;
    kiln_walk batches = {y.shape, y.strides};
    batches.shape.rank = ROW_AXIS;
    kiln_draft_walk(d, "BATCH", &batches);
    kiln_draft_define(d, "DEPTH", x.shape.dims[COLUMN_AXIS]);
    kiln_draft_define_float(d, "FACTOR", kiln_matmul_scale(d->node));
    kiln_draft_read(d, "X", &x, COLUMN_AXIS);
    kiln_draft_read(d, "W", &w, COLUMN_AXIS);
    kiln_draft_write(d, "Y", &y, COLUMN_AXIS);
}

void kiln_draft_matmul(kiln_draft *d) {
    const kiln_view x = at_full_rank(kiln_draft_input_view(d, 0));
    const kiln_view y = at_full_rank(kiln_draft_output_view(d, 0));
    int64_t depth = x.shape.dims[COLUMN_AXIS],
            multiples = depth | kiln_view_run(&x, COLUMN_AXIS) | 4;
    kiln_draft_gemm(d, &(kiln_gemm){
                           .name = "matmul",
                           .file = "matmul.cl",
                           .method = &kiln_gemm_plain,
                           .batches = kiln_shape_span(&y.shape, 0, ROW_AXIS),
                           .rows = y.shape.dims[ROW_AXIS],
                           .columns = y.shape.dims[COLUMN_AXIS],
                           .depth = depth,
                           .left_width = kiln_lowest_bit(multiples),
                           .left_run = kiln_view_fastest_axis(&x) == COLUMN_AXIS ? 4 : 1,
                           .rows_are_adjacent = kiln_view_fastest_axis(&y) == ROW_AXIS,
                           .define_own = define_matmul,
                       });
}
