/* Operators that compute each output from the inputs at the same position, and plain copies. */
#include "backend/gpu/portable/draft.h"
#include "graph/ops.h"

enum {
    OUTPUT,
    OPERAND_A,
    OPERAND_B,
    OPERAND_C,
    OPERAND_D,
    OPERAND_E,
    OPERAND_COUNT
};

/* The views have the output's rank. An absent one has no buffer. */
typedef struct job {
    kiln_view views[OPERAND_COUNT];
    const char *formula;
    kiln_dtype computed_in;
} job;

static const char *const binary_formulas[KILN_BINARY_COUNT] = {
    [KILN_BINARY_ADD] = "WRAPPING(a, +, b)",
    [KILN_BINARY_SUB] = "WRAPPING(a, -, b)",
    [KILN_BINARY_MUL] = "WRAPPING(a, *, b)",
    [KILN_BINARY_DIV] = "quotient(a, b)",
    [KILN_BINARY_MAX] = "(a > b || a != a ? a : b)",
    [KILN_BINARY_MIN] = "(a < b || a != a ? a : b)",
    [KILN_BINARY_POW] = "raised(a, b)",
    [KILN_BINARY_MOD] = "floored_rest(a, b)",
    [KILN_BINARY_FMOD] = "truncated_rest(a, b)",
    [KILN_BINARY_PRELU] = "(a > 0 ? a : WRAPPING(a, *, b))",
    [KILN_BINARY_EQUAL] = "(a == b)",
    [KILN_BINARY_LESS] = "(a < b)",
    [KILN_BINARY_LESS_EQUAL] = "(a <= b)",
};

/* A view of shape [C] as one that broadcasts along axis 1. */
static void move_to_channels(kiln_view *view, int rank) {
    int64_t channels = view->shape.dims[0], stride = view->strides[0];
    view->shape.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        view->shape.dims[axis] = axis == 1 ? channels : 1;
        view->strides[axis] = stride;
    }
}

static job describe(const kiln_draft *d) {
    const kiln_node *node = d->node;
    job work = {.views = {*kiln_draft_output_view(d, 0)}, "a", node->inputs[0]->dtype};
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!node->inputs[slot])
            continue;
        work.views[OPERAND_A + slot] = *kiln_draft_input_view(d, slot);
        if (node->op == KILN_OP_AFFINE && slot != KILN_AFFINE_X)
            move_to_channels(&work.views[OPERAND_A + slot], node->outputs[0]->shape.rank);
    }
    if (node->op == KILN_OP_BINARY) {
        work.formula = binary_formulas[node->attrs.binary];
    } else if (node->op == KILN_OP_WHERE) {
        work.formula = "(a != 0 ? b : c)";
        work.computed_in = node->outputs[0]->dtype;
    } else if (node->op == KILN_OP_YOLO) {
        work.formula = "yolo(a, p.at[1] + (LANE_AXIS == 1 ? lane : 0))";
    } else if (node->op == KILN_OP_AFFINE || node->op == KILN_OP_NORMALIZE) {
        static const char *const formulas[2][2] = {{"MAPPED", "MAPPED + c"},
                                                   {"MAPPED * b", "MAPPED * b + c"}};
        work.formula = formulas[node->inputs[1] != NULL][node->inputs[2] != NULL];
    }
    return work;
}

static bool can_merge(const job *work, int outer, int inner) {
    const kiln_shape *shape = &work->views[OUTPUT].shape;
    for (const kiln_view *view = work->views; view < work->views + OPERAND_COUNT; view++) {
        const int64_t *dims = view->shape.dims;
        if (!view->buffer || (dims[outer] == 1 && dims[inner] == 1))
            continue;
        if (dims[outer] == 1 || dims[inner] == 1 ||
            view->strides[outer] != view->strides[inner] * shape->dims[inner])
            return false;
    }
    return true;
}

/* Joins axes that every operand steps through evenly: fewer divisions, and longer runs. */
static void merge_axes(job *work, int kept_axis) {
    const kiln_shape *shape = &work->views[OUTPUT].shape;
    for (int pair = 0; pair < shape->rank * shape->rank; pair++) {
        int outer = pair / shape->rank, inner = pair % shape->rank;
        if (outer == inner || outer == kept_axis || inner == kept_axis || shape->dims[outer] == 1 ||
            shape->dims[inner] == 1 || !can_merge(work, outer, inner))
            continue;
        for (kiln_view *view = work->views; view < work->views + OPERAND_COUNT; view++) {
            view->shape.dims[inner] *= view->shape.dims[outer];
            view->shape.dims[outer] = 1;
        }
        pair = -1; /* the longer axis may now join another */
    }
}

static void define_yolo(kiln_draft *d, const kiln_yolo_attrs *yolo) {
    kiln_draft_define(d, "ENTRIES", yolo->entries);
    kiln_text_printf(&d->definitions,
                     "#define SIGMOID_ENTRIES 0x%xu\n#define CENTRE_ENTRIES 0x%xu\n",
                     yolo->sigmoid_entries, yolo->centre_entries);
    kiln_draft_define_float(d, "SCALE_XY", yolo->scale_xy);
}

static void define_formula(kiln_draft *d, const job *work) {
    kiln_draft_compute_in(d, work->computed_in);
    kiln_text_printf(&d->definitions, "#define FORMULA %s\n", work->formula);
    bool is_float = work->computed_in == KILN_FLOAT32;
    kiln_gpu_define_activation(&d->definitions, "ACTIVATE",
                               is_float ? d->node->activation : (kiln_activation){KILN_ACT_NONE});
    if (d->node->op == KILN_OP_NORMALIZE)
        kiln_draft_define_float(d, "EPSILON", d->node->attrs.normalize.epsilon);
    if (d->node->op == KILN_OP_YOLO)
        define_yolo(d, &d->node->attrs.yolo);
}

/* Threads follow the memory of `leader`, and each takes `width` lanes along `lane_axis`. */
static void propose(kiln_draft *d, const job *work, const kiln_view *leader, int lane_axis,
                    int width, int repeats) {
    static const char *const names[] = {"Y", "A", "B", "C", "D", "E"};
    const kiln_view *y = &work->views[OUTPUT];
    kiln_walk walk = {y->shape, leader->strides};
    walk.steps[lane_axis] = width;
    define_formula(d, work);
    kiln_draft_lanes(d, &y->shape, lane_axis, width);
    kiln_draft_define(d, "REPEATS", repeats);
    kiln_draft_walk(d, "ITEM", &walk);
    kiln_draft_write(d, names[OUTPUT], y, lane_axis);
    double instructions = 20;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        const kiln_view *view = &work->views[i];
        if (!view->buffer)
            continue;
        if (i != OUTPUT)
            kiln_draft_read(d, names[i], view, lane_axis);
        /* An access that is not coalesced costs as much as the sectors that it touches. Reads
         * of those are shared in the nearest cache, and writes are not. */
        int accesses = width / kiln_min(width, kiln_view_run(view, lane_axis));
        bool is_scattered = kiln_view_fastest_axis(view) != kiln_view_fastest_axis(leader);
        instructions += 2 * width + accesses * (!is_scattered ? 8 : i == OUTPUT ? 96 : 32);
    }
    int64_t threads = kiln_ceil_div(kiln_walk_count(&walk), repeats);
    kiln_draft_launch launch = kiln_draft_spread(d, threads, 10 + repeats * instructions);
    launch.round_trips = 1;
    kiln_draft_propose(d, "elementwise.cl", launch, "%s %dx%d%s",
                       kiln_op_info_of(d->node->op)->name, width, repeats,
                       kiln_view_fastest_axis(leader) == lane_axis ? "" : " transposing");
}

/* The input that a transposing kernel must serve as well as the output, or NULL. */
static const kiln_view *crosswise_input(const job *work) {
    const kiln_view *y = &work->views[OUTPUT];
    for (const kiln_view *view = y + 1; view < y + OPERAND_COUNT; view++) {
        if (view->buffer && kiln_shape_equal(&view->shape, &y->shape) &&
            kiln_view_fastest_axis(view) != kiln_view_fastest_axis(y))
            return view;
    }
    return NULL;
}

/* Enough lanes along a view's fastest axis to fill `bytes`, if it is that long. */
static int lanes_to_fill(const kiln_view *view, int bytes) {
    int width = (int)kiln_min(16, bytes / kiln_dtype_size(view->dtype));
    int axis = kiln_view_fastest_axis(view);
    while (width / 2 >= view->shape.dims[axis] && width > kiln_view_run(view, axis))
        width /= 2;
    return width;
}

void kiln_draft_elementwise(kiln_draft *d) {
    job work = describe(d);
    merge_axes(&work, d->node->op == KILN_OP_YOLO ? 1 : -1);
    const kiln_view *y = &work.views[OUTPUT], *x = crosswise_input(&work);
    int axis = kiln_view_fastest_axis(y);
    bool is_large = kiln_shape_elements(&y->shape) >= (int64_t)d->device->compute_units << 13;
    if (!x) {
        int width = kiln_view_run(y, axis);
        for (int i = OPERAND_A; i < OPERAND_COUNT && width > 1; i++) {
            if (work.views[i].buffer)
                width = kiln_max(width, kiln_view_run(&work.views[i], axis));
        }
        for (int repeats = 1; repeats <= (is_large || width == 1 ? 4 : 1); repeats *= 2)
            propose(d, &work, y, axis, width, repeats);
        return;
    }
    for (int repeats = 1; repeats <= (is_large ? 4 : 1); repeats *= 4) {
        propose(d, &work, x, axis, lanes_to_fill(y, 32), repeats);
        propose(d, &work, y, kiln_view_fastest_axis(x), lanes_to_fill(x, 32), repeats);
    }
}
