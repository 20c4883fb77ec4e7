/* Products of two activations on tensor cores: kernels/matmul.cu, and kernels/attention.cu where a
 * softmax and a second product follow. */
#include "backend/cuda/lower.h"

#include "graph/ops.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_HEAD_WIDTH = 128, /* the sums of a wider one would not fit in registers */
    BLOCK_PADDING = 8,
};

/* In the order of the kernels' arguments. A plain product has only the first three. */
enum {
    A,
    B,
    OUT,
    VALUES,
    BIAS,
    OPERAND_COUNT
};

typedef struct product {
    const kiln_gpu_lowering *lowering;
    kiln_gpu_task *task;
    const kiln_view *views[OPERAND_COUNT];
    int rank;
    int64_t batches, rows, depth, keys, columns; /* only attention has keys */
    float scale, out_scale;
} product;

/* Kernels count elements in 32 bits. A constant may be too small for FP16. */
static bool is_operand(const kiln_gpu_lowering *lowering, const kiln_tensor *tensor) {
    const kiln_view *view = kiln_plan_view(lowering->plan, tensor);
    return !tensor->is_constant && tensor->dtype == KILN_FLOAT32 &&
           kiln_shape_elements(&tensor->shape) > 0 &&
           view->buffer->bytes / kiln_dtype_size(view->dtype) < INT32_MAX / 2;
}

static bool is_product(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    return node && node->op == KILN_OP_MATMUL && is_operand(lowering, node->inputs[0]) &&
           is_operand(lowering, node->inputs[1]) && is_operand(lowering, node->outputs[0]);
}

static bool adds_bias(const kiln_node *node, const kiln_tensor *scores) {
    return node && node->op == KILN_OP_BINARY && node->attrs.binary == KILN_BINARY_ADD &&
           node->activation.kind == KILN_ACT_NONE &&
           kiln_shape_equal(&node->outputs[0]->shape, &scores->shape);
}

/* Extends the product over a softmax and a second product, if they follow it. */
static kiln_status take_attention(product *p, const kiln_node *first) {
    const kiln_gpu_lowering *lowering = p->lowering;
    const kiln_tensor *scores = first->outputs[0];
    const kiln_node *next = kiln_cuda_only_reader(lowering, first);
    const kiln_node *add = adds_bias(next, scores) ? next : NULL;
    const kiln_node *softmax = add ? kiln_cuda_only_reader(lowering, add) : next;
    if (!softmax || softmax->op != KILN_OP_SOFTMAX || softmax->attrs.softmax.logarithm ||
        softmax->attrs.softmax.axis != p->rank - 1)
        return NULL;
    const kiln_node *second = kiln_cuda_only_reader(lowering, softmax);
    if (!is_product(lowering, second) || second->inputs[0] != softmax->outputs[0])
        return NULL;
    const kiln_shape *mixed = &second->outputs[0]->shape;
    if (p->depth > MAX_HEAD_WIDTH || mixed->dims[p->rank - 1] > MAX_HEAD_WIDTH)
        return NULL;

    p->views[OUT] = kiln_plan_view(lowering->plan, second->outputs[0]);
    p->views[VALUES] = kiln_plan_view(lowering->plan, second->inputs[1]);
    p->batches = kiln_shape_span(mixed, 0, p->rank - 2);
    p->keys = p->columns;
    p->columns = mixed->dims[p->rank - 1];
    p->out_scale = kiln_matmul_scale(second);
    if (add) {
        p->views[BIAS] = kiln_plan_view(lowering->plan, add->inputs[add->inputs[0] == scores]);
        KILN_TRY(KILN_APPEND(lowering->arena, p->task->nodes, add));
    }
    KILN_TRY(KILN_APPEND(lowering->arena, p->task->nodes, softmax));
    return KILN_APPEND(lowering->arena, p->task->nodes, second);
}

/* How many halves along its adjacent axis one aligned access can move, without passing its end. */
static int run_of(const kiln_view *view) {
    int last = view->shape.rank - 1, adjacent = kiln_view_stride(view, last) == 1 ? last : last - 1;
    if (view->dtype != KILN_FLOAT16 ||
        kiln_view_stride(view, last) == kiln_view_stride(view, last - 1))
        return 1;
    return kiln_lowest_bit(kiln_view_run(view, adjacent) | view->shape.dims[adjacent]);
}

static void define_operand(kiln_text *text, const product *p, int operand) {
    static const char *const names[] = {"A", "B", "OUT", "VALUES", "BIAS"};
    const char *name = names[operand];
    /* An absent bias still needs its definitions, and any will do. */
    const kiln_view *view = p->views[operand] ? p->views[operand] : p->views[OUT];
    bool sums_over_rows = operand == B || operand == VALUES;
    kiln_cuda_define_type(text, name, view);
    kiln_gpu_define_part(text, name, "_OUTER_STRIDE",
                         kiln_view_stride(view, p->rank - 2 + sums_over_rows));
    kiln_gpu_define_part(text, name, "_INNER_STRIDE",
                         kiln_view_stride(view, p->rank - 1 - sums_over_rows));
    kiln_gpu_define_part(text, name, "_RUN", run_of(view));
    kiln_text_printf(text, "#define %s_OFFSET(i) (0", name);
    const kiln_shape *whole = &p->views[OUT]->shape;
    for (int axis = 0; axis < p->rank - 2; axis++)
        kiln_text_printf(text, " + int((i) / %" PRId64 " %% %" PRId64 ") * %" PRId64,
                         kiln_shape_span(whole, axis + 1, p->rank - 2), whole->dims[axis],
                         kiln_view_stride(view, axis));
    kiln_text_printf(text, ")\n");
}

/* Completes a kernel whose tiling is already in `definitions`. Takes both texts. */
static kiln_status propose(const product *p, kiln_gpu_kernel kernel, kiln_text *name,
                           kiln_text *definitions) {
    kiln_gpu_argument arguments[OPERAND_COUNT] = {0};
    kernel.arguments.count = p->keys ? OPERAND_COUNT : VALUES;
    for (int operand = 0; operand < kernel.arguments.count; operand++) {
        arguments[operand].view = p->views[operand];
        define_operand(definitions, p, operand);
    }
    kiln_gpu_define(definitions, "ROWS", p->rows);
    kiln_gpu_define(definitions, "DEPTH", p->depth);
    kiln_gpu_define(definitions, "KEYS", p->keys);
    kiln_gpu_define(definitions, "COLUMNS", p->columns);
    kiln_gpu_define(definitions, "HAS_BIAS", p->views[BIAS] != NULL);
    kiln_gpu_define(definitions, "OUT_IS_RESULT",
                    p->views[OUT]->buffer->kind == KILN_BUFFER_OUTPUT);
    kiln_gpu_define_float(definitions, "SCALE", p->scale);
    kiln_gpu_define_float(definitions, "OUT_SCALE", p->out_scale);
    kiln_arena *arena = p->lowering->arena;
    kernel.arguments.items = kiln_arena_copy(arena, arguments, OPERAND_COUNT, sizeof *arguments);
    KILN_TRY(kiln_cuda_add_candidate(arena, kernel, name, definitions, p->task));
    return kernel.arguments.items ? NULL : kiln_no_memory();
}

/* Room for a Block of matrices.cuh, whichever way round it lies. */
static int block_bytes(int64_t outer, int64_t inner) {
    return (int)(2 * (outer * inner + BLOCK_PADDING * kiln_max(outer, inner)));
}

/* In each of its turns, a group fetches some halves and multiplies some squares. */
static double estimate_us(const product *p, const kiln_gpu_kernel *kernel, int64_t turns,
                          double halves, double squares) {
    enum {
        RESIDENT_THREADS = 384
    };
    double groups = (double)kiln_ceil_div(kernel->groups, p->lowering->device->compute_units);
    double waves = ceil(groups / fmax(1, floor((double)RESIDENT_THREADS / kernel->threads)));
    double chain = 500 + (halves / 2 + 1200 * squares) / kernel->threads;
    double busy = groups * (halves / 16 + 9 * squares);
    return (2000 + 400 * waves + (double)turns * hypot(waves * chain, busy)) /
           KILN_CUDA_CLOCKS_PER_US;
}

static kiln_status propose_matmul(const product *p, int tile, int most_depth) {
    int stage = (int)kiln_min(most_depth, kiln_round_up(p->depth, 16));
    kiln_gpu_kernel kernel = {
        .file = "matmul.cu",
        .groups =
            (int)(p->batches * kiln_ceil_div(p->rows, tile) * kiln_ceil_div(p->columns, tile)),
        .threads = 128,
        .shared_bytes = 2 * block_bytes(tile, stage),
    };
    kernel.estimate_us = estimate_us(p, &kernel, kiln_ceil_div(p->depth, stage), 2.0 * tile * stage,
                                     tile * tile * stage / 4096.0);
    kiln_text name = {0}, definitions = {0};
    kiln_text_printf(&name, "matmul %dx%dx%d", tile, tile, stage);
    kiln_gpu_define(&definitions, "TILE", tile);
    kiln_gpu_define(&definitions, "STAGE", stage);
    return propose(p, kernel, &name, &definitions);
}

static kiln_status propose_attention(const product *p, int warps_m, int warps_k,
                                     int most_warp_keys) {
    /* The blocks cut the keys as evenly as they can. */
    int64_t turns = kiln_ceil_div(p->keys, warps_k * most_warp_keys);
    int warp_keys = (int)kiln_round_up(kiln_ceil_div(p->keys, turns * warps_k), 16);
    int rows = 16 * warps_m, block_keys = warps_k * warp_keys;
    int64_t depth = kiln_round_up(p->depth, 16), columns = kiln_round_up(p->columns, 16);
    kiln_gpu_kernel kernel = {
        .file = "attention.cu",
        .groups = (int)(p->batches * kiln_ceil_div(p->rows, rows)),
        .threads = 32 * warps_m * warps_k,
        .shared_bytes = (int)kiln_max(block_bytes(rows, depth) + block_bytes(block_keys, depth) +
                                          block_bytes(block_keys, columns),
                                      warps_k * rows * (columns + 8) * 4),
    };
    double halves = (double)block_keys * (double)(depth + columns);
    if (kernel.shared_bytes > ((const kiln_cuda_device *)p->lowering->device)->dynamic_shared_bytes)
        return NULL;
    kernel.estimate_us =
        estimate_us(p, &kernel, turns, halves, warps_m * (halves / 256 + block_keys / 4.0));
    kiln_text name = {0}, definitions = {0};
    kiln_text_printf(&name, "attention %dx%d, warps %dx%d", rows, block_keys, warps_m, warps_k);
    kiln_gpu_define(&definitions, "WARPS_M", warps_m);
    kiln_gpu_define(&definitions, "WARPS_K", warps_k);
    kiln_gpu_define(&definitions, "WARP_KEYS", warp_keys);
    return propose(p, kernel, &name, &definitions);
}

static kiln_status propose_all(const product *p) {
    static const struct { int tile, depth; } tilings[] = {{32, 128}, {64, 64}, {128, 32}};
    static const struct {
        int warps_m, warps_k, warp_keys;
    } crews[] = {{1, 8, 32}, {1, 4, 32}, {2, 4, 64}, {2, 2, 32},
                 {4, 2, 64}, {4, 1, 64}, {4, 1, 32}, {8, 1, 64}};
    for (size_t i = 0; !p->keys && i < KILN_COUNT_OF(tilings); i++)
        KILN_TRY(propose_matmul(p, tilings[i].tile, tilings[i].depth));
    for (size_t i = 0; p->keys && i < KILN_COUNT_OF(crews); i++)
        KILN_TRY(propose_attention(p, crews[i].warps_m, crews[i].warps_k, crews[i].warp_keys));
    return NULL;
}

kiln_status kiln_cuda_lower_matmul(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                   kiln_gpu_task *task) {
    if (!is_product(lowering, node))
        return NULL;
    const kiln_shape *shape = &node->outputs[0]->shape;
    product p = {
        .lowering = lowering,
        .task = task,
        .views = {kiln_plan_view(lowering->plan, node->inputs[0]),
                  kiln_plan_view(lowering->plan, node->inputs[1]),
                  kiln_plan_view(lowering->plan, node->outputs[0])},
        .rank = shape->rank,
        .batches = kiln_shape_span(shape, 0, shape->rank - 2),
        .rows = shape->dims[shape->rank - 2],
        .depth = node->inputs[0]->shape.dims[shape->rank - 1],
        .columns = shape->dims[shape->rank - 1],
        .scale = kiln_matmul_scale(node),
    };
    KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, node));
    KILN_TRY(take_attention(&p, node));
    KILN_TRY(propose_all(&p));
    kiln_gpu_sort_candidates(task);
    task->candidates.count = (int)kiln_min(task->candidates.count, lowering->max_candidates);
    return NULL;
}
