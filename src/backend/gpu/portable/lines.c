/* Operators that work on lines, as kernels/lines.h describes: reductions, softmax, normalisations,
 * top k, unpooling and unshared convolutions. */
#include "backend/gpu/portable/window.h"
#include "graph/ops.h"

#include <math.h>

#define PART_SIZES 11 /* 1 to 1024 threads for a line */
#define MAX_SPLITS 4
#define MAX_ROUNDS_OF_TOP_K 24

/* One way to deal out the lines. */
typedef struct split {
    int along, across;
    kiln_draft_launch launch;
} split;

typedef struct job {
    kiln_walk lines, members;
    int lane_axis, width;
    bool parts_are_adjacent;
    bool has_group_per_line; /* of 32 threads or more */
    size_t access_bytes;     /* of one load */
    double passes;           /* over the members */
    size_t board_bytes;      /* of local memory, for each thread */
} job;

/* The lines of the first input, whose members differ along `axes`. */
static job describe(const kiln_draft *d, unsigned axes, bool may_have_lanes) {
    const kiln_view *x = kiln_draft_input_view(d, 0);
    job work = {{x->shape, x->strides}, {x->shape, x->strides}, kiln_view_fastest_axis(x), 1};
    for (int axis = 0; axis < x->shape.rank; axis++)
        (axes >> axis & 1 ? &work.lines : &work.members)->shape.dims[axis] = 1;
    work.parts_are_adjacent = axes >> work.lane_axis & 1;
    if (may_have_lanes)
        work.width = kiln_view_run(x, work.lane_axis);
    if (work.parts_are_adjacent)
        work.width = kiln_lowest_bit(work.width | x->shape.dims[work.lane_axis]);
    work.lines.steps[work.lane_axis] = work.members.steps[work.lane_axis] = work.width;
    work.access_bytes = work.width * kiln_dtype_size(x->dtype);
    work.passes = 1;
    work.board_bytes = (work.parts_are_adjacent ? 1 : work.width) *
                       kiln_max(kiln_dtype_size(x->dtype), sizeof(float));
    return work;
}

static split cost_split(const job *work, int along, int across) {
    int64_t lines = kiln_walk_count(&work->lines), members = kiln_walk_count(&work->members);
    double rounds = (double)kiln_ceil_div(members, along);
    int adjacent = work->parts_are_adjacent ? along : across;
    /* A load costs as much as the cache lines that neighbouring threads touch. */
    double load = fmax(8, fmax(128.0 / adjacent, (double)work->access_bytes));
    double merging = along > 1 ? 40 + 4 * sqrt(along) + 4 * work->width : 0;
    split result = {along, across, {kiln_ceil_div(lines, across), along * across}};
    result.launch.instructions = 30 + work->passes * (rounds * (load + 2 * work->width) + merging);
    result.launch.round_trips = work->passes * ceil(rounds / 8);
    return result;
}

/* Finds the best group for `along` parts, and returns its estimate: infinite if there is none. */
static double choose_group(const kiln_draft *d, const job *work, int along, split *out_best) {
    double lowest = INFINITY;
    if (along > (work->has_group_per_line ? 32 : 1) && along / 2 >= kiln_walk_count(&work->members))
        return lowest;
    int most_across = work->has_group_per_line ? 1 : kiln_max(256 / along, 8);
    for (int across = kiln_max(1, 32 / along); across <= most_across; across *= 2) {
        split next = cost_split(work, along, across);
        double estimate = kiln_draft_estimate(d, next.launch);
        if (kiln_draft_fits(d, along * across, (along + 1) * across * work->board_bytes) &&
            estimate <= lowest) {
            lowest = estimate;
            *out_best = next;
        }
    }
    return lowest;
}

/* Proposes `file` with each good split. `define_own` adds what is particular to it. */
static void propose_splits(kiln_draft *d, const job *work, const char *file,
                           void (*define_own)(kiln_draft *d, const job *work)) {
    split splits[PART_SIZES] = {0};
    double estimates[PART_SIZES];
    for (int i = 0; i < PART_SIZES; i++)
        estimates[i] = choose_group(d, work, 1 << i, &splits[i]);
    for (int proposed = 0; proposed < MAX_SPLITS; proposed++) {
        int best = kiln_take_lowest(estimates, PART_SIZES);
        if (best < 0)
            return;
        const split *chosen = &splits[best];
        kiln_draft_compute_in(d, d->node->inputs[0]->dtype);
        kiln_draft_define(d, "ALONG", chosen->along);
        kiln_draft_define(d, "PARTS_ARE_ADJACENT", work->parts_are_adjacent);
        kiln_draft_lanes(d, &work->lines.shape, work->lane_axis, work->width);
        kiln_draft_walk(d, "LINE", &work->lines);
        kiln_draft_walk(d, "MEMBER", &work->members);
        kiln_draft_read(d, "X", kiln_draft_input_view(d, 0), work->lane_axis);
        kiln_draft_write(d, "Y", kiln_draft_output_view(d, 0), work->lane_axis);
        define_own(d, work);
        kiln_draft_propose(d, file, chosen->launch, "%s %dx%dx%d",
                           kiln_op_info_of(d->node->op)->name, chosen->along, chosen->across,
                           work->width);
    }
}

static void define_reduce(kiln_draft *d, const job *work) {
    static const char *const rules[KILN_REDUCE_COUNT][2] = {
        [KILN_REDUCE_SUM] = {"BY_SUM", "(v)"},
        [KILN_REDUCE_MEAN] = {"BY_SUM", "(v)"},
        [KILN_REDUCE_MAX] = {"BY_MAX", "(v)"},
        [KILN_REDUCE_MIN] = {"BY_MIN", "(v)"},
        [KILN_REDUCE_PRODUCT] = {"BY_PRODUCT", "(v)"},
        [KILN_REDUCE_SUM_ABS] = {"BY_SUM", "((v) < 0 ? WRAPPING(0, -, v) : (v))"},
        [KILN_REDUCE_SUM_SQUARES] = {"BY_SUM", "WRAPPING(v, *, v)"},
    };
    (void)work;
    kiln_reduce_kind kind = d->node->attrs.reduce.kind;
    const char *mean = d->node->inputs[0]->dtype == KILN_FLOAT32 ? "((v) * (1.0f / LINE_LENGTH))"
                                                                 : "quotient(v, MEMBER_COUNT)";
    kiln_text_printf(&d->definitions,
                     "#define MERGE %s\n#define TERM(v) %s\n#define DIVIDE(v) %s\n", rules[kind][0],
                     rules[kind][1], kind == KILN_REDUCE_MEAN ? mean : "(v)");
}

void kiln_draft_reduce(kiln_draft *d) {
    job work = describe(d, d->node->attrs.reduce.axes, true);
    if (d->node->inputs[0]->dtype != KILN_FLOAT32)
        work.board_bytes = sizeof(int64_t);
    propose_splits(d, &work, "reduce.cl", define_reduce);
}

static void define_normalize(kiln_draft *d, const job *work) {
    const kiln_attrs *attrs = &d->node->attrs;
    bool is_softmax = d->node->op == KILN_OP_SOFTMAX;
    const char *kind = is_softmax ? (attrs->softmax.logarithm ? "LOG_SOFTMAX" : "SOFTMAX")
                       : attrs->normalize.kind == KILN_NORMALIZE_L2 ? "L2"
                                                                    : "STANDARD";
    kiln_text_printf(&d->definitions, "#define KIND %s\n", kind);
    kiln_draft_define_float(d, "EPSILON", is_softmax ? 0 : attrs->normalize.epsilon);
    kiln_draft_read(d, "SCALE", kiln_draft_input_view(d, 1), work->lane_axis);
    kiln_draft_read(d, "SHIFT", kiln_draft_input_view(d, 2), work->lane_axis);
}

void kiln_draft_normalize(kiln_draft *d) {
    const kiln_attrs *attrs = &d->node->attrs;
    if (kiln_draft_input_view(d, KILN_NORMALIZE_MEAN)) {
        kiln_draft_elementwise(d);
        return;
    }
    job work = describe(
        d, d->node->op == KILN_OP_SOFTMAX ? 1U << attrs->softmax.axis : attrs->normalize.axes,
        true);
    work.passes = 3;
    propose_splits(d, &work, "normalize.cl", define_normalize);
}

static void define_moments(kiln_draft *d, const job *work) {
    kiln_draft_read(d, "PARTS", kiln_draft_input_view(d, 1), work->lane_axis);
    kiln_draft_write(d, "VARIANCE", kiln_draft_output_view(d, 1), work->lane_axis);
}

void kiln_draft_moments(kiln_draft *d) {
    job work = describe(d, d->node->attrs.normalize.axes, true);
    work.passes = 2;
    propose_splits(d, &work, "moments.cl", define_moments);
}

static void define_top_k(kiln_draft *d, const job *work) {
    const kiln_top_k_attrs *top = &d->node->attrs.top_k;
    (void)work;
    kiln_draft_define(d, "AXIS", top->axis);
    kiln_draft_define(d, "K", top->k);
    kiln_draft_define(d, "SMALLEST", top->smallest);
    kiln_draft_define(d, "LAST_WINS", top->last_wins);
    kiln_draft_write(d, "INDICES", kiln_draft_output_view(d, 1), KILN_NO_LANES);
}

void kiln_draft_top_k(kiln_draft *d) {
    int k = d->node->attrs.top_k.k;
    job work = describe(d, 1U << d->node->attrs.top_k.axis, false);
    work.has_group_per_line = k > MAX_ROUNDS_OF_TOP_K;
    work.passes = kiln_min(k, MAX_ROUNDS_OF_TOP_K);
    work.board_bytes = (work.has_group_per_line ? 6 : 2) * sizeof(int64_t);
    propose_splits(d, &work, work.has_group_per_line ? "top_k_many.cl" : "top_k.cl", define_top_k);
}

static void define_unpool(kiln_draft *d, const job *work) {
    (void)work;
    kiln_draft_read(d, "INDICES", kiln_draft_input_view(d, 1), KILN_NO_LANES);
    kiln_draft_scratch(d, "WINNERS", kiln_shape_elements(&d->node->outputs[0]->shape));
}

void kiln_draft_unpool(kiln_draft *d) {
    job work = describe(d, 1U << 2 | 1U << 3, false);
    work.passes = 5;
    propose_splits(d, &work, "unpool.cl", define_unpool);
}

static void define_local(kiln_draft *d, const job *work) {
    const kiln_window *window = &d->node->attrs.conv.window;
    (void)work;
    kiln_draft_window(
        d, (kiln_sweep[]){kiln_sweep_of(window, 0, false), kiln_sweep_of(window, 1, false)}, 0);
    kiln_draft_read(d, "W", kiln_draft_input_view(d, 1), KILN_NO_LANES);
}

void kiln_draft_local(kiln_draft *d) {
    /* The images of a batch go fastest, since they share weights. */
    static const int64_t order[] = {1, 2, 4, 3};
    const kiln_shape *weights = &d->node->inputs[1]->shape;
    const job work = {.lines = {d->node->outputs[0]->shape, order},
                      .members = {KILN_SHAPE(kiln_shape_span(weights, 3, 6)), order},
                      .width = 1,
                      .parts_are_adjacent = true,
                      .passes = 2,
                      .board_bytes = sizeof(float)};
    propose_splits(d, &work, "local.cl", define_local);
}
