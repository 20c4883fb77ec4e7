/* Pooling, the places of its maxima, and unpooling. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

#include <float.h>
#include <string.h>

static kiln_status pool_infer(kiln_node *node) {
    const kiln_pool_attrs *pool = &node->attrs.pool;
    KILN_REQUIRE((unsigned)pool->kind <= KILN_POOL_MEAN_PADDED, "unknown kind of pooling");
    kiln_shape shape;
    KILN_TRY(kiln_slide_window(node->inputs[0], &pool->window, pool->overhang, &shape));
    return kiln_set_output(node, node->op == KILN_OP_POOL ? KILN_FLOAT32 : KILN_INT32, shape);
}

static int64_t pool_flops(const kiln_node *node) {
    const int *size = node->attrs.pool.window.size;
    const int64_t *in = node->inputs[0]->shape.dims;
    return kiln_flops_each(node->outputs[0], kiln_min(size[0], in[2]) * kiln_min(size[1], in[3]));
}

/* Some of a window's cells along one axis. */
typedef struct cells {
    int64_t first, count;
} cells;

/* Those of output cell `index` that lie from `low` to `high` - 1, along H (axis 0) or W (1). */
static cells cells_within(const kiln_window *window, int axis, int64_t index, int64_t low,
                          int64_t high) {
    int64_t start = index * window->stride[axis] - window->pad_before[axis];
    int64_t dilation = window->dilation[axis];
    int64_t skipped = kiln_ceil_div(kiln_max(low - start, 0), dilation);
    int64_t end = kiln_min(window->size[axis], kiln_ceil_div(kiln_max(high - start, 0), dilation));
    return (cells){start + skipped * dilation, kiln_max(end - skipped, 0)};
}

/* What the cells of one window that lie inside the image come to. */
typedef struct summary {
    double sum;
    int64_t count;
    float maximum;
    int32_t place; /* of the first maximum in its plane, or -1 */
} summary;

static summary summarize(const kiln_node *node, const float *x, const int64_t *at) {
    const kiln_window *window = &node->attrs.pool.window;
    const int64_t *in = node->inputs[0]->shape.dims;
    const float *plane = x + (at[0] * in[1] + at[1]) * in[2] * in[3];
    cells rows = cells_within(window, 0, at[2], 0, in[2]);
    cells columns = cells_within(window, 1, at[3], 0, in[3]);
    summary result = {.count = rows.count * columns.count, .maximum = -FLT_MAX, .place = -1};
    for (int64_t i = 0; i < rows.count; i++) {
        for (int64_t j = 0; j < columns.count; j++) {
            int64_t place = (rows.first + i * window->dilation[0]) * in[3] + columns.first +
                            j * window->dilation[1];
            result.sum += plane[place];
            if (plane[place] > result.maximum) {
                result.maximum = plane[place];
                result.place = (int32_t)place;
            }
        }
    }
    return result;
}

static int64_t padded_count(const kiln_node *node, const int64_t *at) {
    const kiln_window *window = &node->attrs.pool.window;
    int64_t count = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t end = node->inputs[0]->shape.dims[2 + axis] + window->pad_after[axis];
        count *= cells_within(window, axis, at[2 + axis], -window->pad_before[axis], end).count;
    }
    return count;
}

static void pool_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                       int64_t end) {
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        summary window = summarize(node, operands->inputs[0], at.index);
        if (node->attrs.pool.kind == KILN_POOL_MEAN_PADDED)
            window.count = padded_count(node, at.index);
        if (node->attrs.pool.kind == KILN_POOL_MAX)
            y[at.position] = window.maximum;
        else
            y[at.position] = (float)(window.sum / (double)kiln_max(window.count, 1));
    }
}

static kiln_status pool_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, pool_range);
}

const kiln_op_info kiln_pool_op = {
    .name = "pool",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = pool_infer,
    .flops = pool_flops,
    .separate_axes = kiln_image_axis,
    .reference = pool_reference,
};

static void pool_index_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                             int64_t end) {
    int32_t *places = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end)
        places[at.position] = summarize(node, operands->inputs[0], at.index).place;
}

static kiln_status pool_index_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, pool_index_range);
}

const kiln_op_info kiln_pool_index_op = {
    .name = "pool_index",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = pool_infer,
    .flops = pool_flops,
    .separate_axes = kiln_image_axis,
    .reference = pool_index_reference,
};

static kiln_status unpool_infer(kiln_node *node) {
    const kiln_tensor *x = node->inputs[0], *places = node->inputs[1];
    const kiln_shape *shape = &node->attrs.shape;
    KILN_TRY(kiln_require_feature_map(x));
    KILN_TRY(kiln_require_type(places, KILN_INT32));
    KILN_REQUIRE(kiln_shape_equal(&x->shape, &places->shape),
                 "values of shape %s do not match a mask of shape %s", KILN_SHAPE_OF(x),
                 KILN_SHAPE_OF(places));
    KILN_TRY(kiln_shape_check(shape));
    KILN_REQUIRE(shape->rank == 4 && shape->dims[0] == x->shape.dims[0] &&
                     shape->dims[1] == x->shape.dims[1] && kiln_shape_elements(shape) > 0,
                 "shape %s cannot be unpooled to %s", KILN_SHAPE_OF(x),
                 kiln_shape_name(shape).text);
    return kiln_set_output(node, KILN_FLOAT32, *shape);
}

/* The items are planes. A place outside the plane is ignored. */
static void unpool_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    int64_t in_size = kiln_shape_span(&node->inputs[0]->shape, 2, 4);
    int64_t out_size = kiln_shape_span(&node->outputs[0]->shape, 2, 4);
    const float *x = operands->inputs[0];
    const int32_t *places = operands->inputs[1];
    for (int64_t plane = first; plane < end; plane++) {
        float *y = (float *)operands->outputs[0] + plane * out_size;
        memset(y, 0, out_size * sizeof *y);
        for (int64_t i = plane * in_size; i < (plane + 1) * in_size; i++)
            if (places[i] >= 0 && places[i] < out_size)
                y[places[i]] = x[i];
    }
}

static kiln_status unpool_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_ranges(node, operands, kiln_shape_span(&node->inputs[0]->shape, 0, 2),
                           unpool_range);
}

const kiln_op_info kiln_unpool_op = {
    .name = "unpool",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = unpool_infer,
    .flops = kiln_one_flop_per_input,
    .separate_axes = kiln_image_axis,
    .reference = unpool_reference,
};
