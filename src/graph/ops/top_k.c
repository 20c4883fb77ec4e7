/* The k best along an axis, by a heap that lives in the output. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

static kiln_status top_k_infer(kiln_node *node) {
    const kiln_top_k_attrs *top = &node->attrs.top_k;
    const kiln_tensor *x = node->inputs[0];
    KILN_TRY(kiln_require_axis(x, top->axis));
    KILN_REQUIRE(top->k >= 0 && top->k <= x->shape.dims[top->axis],
                 "cannot take the best %d of %" PRId64 " values", top->k, x->shape.dims[top->axis]);
    kiln_shape shape = x->shape;
    shape.dims[top->axis] = top->k;
    node->outputs[1]->dtype = KILN_INT64;
    node->outputs[1]->shape = shape;
    return kiln_set_output(node, x->dtype, shape);
}

/* One line along the axis. Its neighbours lie `stride` apart, in the input and in the heap. */
typedef struct line {
    const kiln_top_k_attrs *top;
    kiln_dtype dtype;
    const void *values;
    int64_t *heap; /* indices into the line, with the worst at the root */
    int64_t stride;
} line;

/* The sign of values[i] - values[j]. NaN is the largest value. */
static int compare_values(const line *l, int64_t i, int64_t j) {
    if (!kiln_dtype_is_float(l->dtype)) {
        int64_t a = kiln_load_integer(l->dtype, l->values, i * l->stride);
        int64_t b = kiln_load_integer(l->dtype, l->values, j * l->stride);
        return (a > b) - (a < b);
    }
    double a = kiln_load_real(l->dtype, l->values, i * l->stride);
    double b = kiln_load_real(l->dtype, l->values, j * l->stride);
    return isunordered(a, b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
}

static bool comes_before(const line *l, int64_t i, int64_t j) {
    int order = compare_values(l, i, j);
    if (order == 0)
        return l->top->last_wins ? i > j : i < j;
    return l->top->smallest ? order < 0 : order > 0;
}

/* Puts `index` at `place` in a heap of `count`, and lets it sink. */
static void sink(const line *l, int64_t count, int64_t place, int64_t index) {
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count &&
            comes_before(l, l->heap[child * l->stride], l->heap[(child + 1) * l->stride]))
            child++;
        if (!comes_before(l, index, l->heap[child * l->stride]))
            break;
        l->heap[place * l->stride] = l->heap[child * l->stride];
    }
    l->heap[place * l->stride] = index;
}

static void rank_line(const line *l, int64_t length) {
    int64_t k = l->top->k;
    for (int64_t i = k - 1; i >= 0; i--)
        sink(l, k, i, i);
    for (int64_t i = k; i < length; i++)
        if (comes_before(l, i, l->heap[0]))
            sink(l, k, 0, i);
    for (int64_t count = k - 1; count > 0; count--) {
        int64_t displaced = l->heap[count * l->stride];
        l->heap[count * l->stride] = l->heap[0];
        sink(l, count, 0, displaced);
    }
}

/* The items are lines. */
static void top_k_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                        int64_t end) {
    const kiln_top_k_attrs *top = &node->attrs.top_k;
    const kiln_tensor *x = node->inputs[0];
    int64_t length = x->shape.dims[top->axis];
    int64_t stride = kiln_shape_span(&x->shape, top->axis + 1, x->shape.rank);
    size_t size = kiln_dtype_size(x->dtype);
    for (int64_t i = first; i < end; i++) {
        int64_t from = i / stride * length * stride + i % stride;
        int64_t to = i / stride * top->k * stride + i % stride;
        line l = {top, x->dtype, (const char *)operands->inputs[0] + from * size,
                  (int64_t *)operands->outputs[1] + to, stride};
        rank_line(&l, length);
        for (int64_t place = 0; place < top->k; place++)
            kiln_copy_element(size, operands->outputs[0], to + place * stride, l.values,
                              l.heap[place * stride] * stride);
    }
}

static kiln_status top_k_reference(const kiln_node *node, const kiln_operands *operands) {
    int64_t lines = kiln_shape_elements(&node->outputs[0]->shape) / node->attrs.top_k.k;
    return kiln_run_ranges(node, operands, lines, top_k_range);
}

static unsigned top_k_separate_axes(const kiln_node *node) {
    return ~(1U << node->attrs.top_k.axis);
}

const kiln_op_info kiln_top_k_op = {
    .name = "top_k",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 2,
    .infer = top_k_infer,
    .flops = kiln_one_flop_per_input,
    .separate_axes = top_k_separate_axes,
    .reference = top_k_reference,
};
