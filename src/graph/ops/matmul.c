/* The batched matrix product. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

enum {
    TILE_COLUMNS = 256
};

/* The dimensions before the matrix. */
static kiln_shape batch_of(const kiln_tensor *tensor) {
    kiln_shape batch = tensor->shape;
    batch.rank -= 2;
    return batch;
}

static kiln_status matmul_infer(kiln_node *node) {
    const kiln_tensor *a = node->inputs[0], *b = node->inputs[1];
    KILN_TRY(kiln_require_type(a, KILN_FLOAT32));
    KILN_TRY(kiln_require_type(b, KILN_FLOAT32));
    int rank = a->shape.rank;
    KILN_REQUIRE(
        rank >= 2 && b->shape.rank == rank && a->shape.dims[rank - 1] == b->shape.dims[rank - 2],
        "matrices of shapes %s and %s cannot be multiplied", KILN_SHAPE_OF(a), KILN_SHAPE_OF(b));
    kiln_shape shape = batch_of(a), other = batch_of(b);
    KILN_TRY(kiln_broadcast_shape(&shape, &other));
    shape.rank = rank;
    shape.dims[rank - 1] = b->shape.dims[rank - 1];
    return kiln_set_output(node, KILN_FLOAT32, shape);
}

static int64_t matmul_flops(const kiln_node *node) {
    const kiln_shape *a = &node->inputs[0]->shape;
    return kiln_flops_each(node->outputs[0], 2 * a->dims[a->rank - 1]);
}

/* y [columns] = scale times a [depth] times b [depth][columns]. */
static void multiply_row(const float *a, const float *b, int64_t depth, int64_t columns,
                         float scale, float *y) {
    for (int64_t first = 0; first < columns; first += TILE_COLUMNS) {
        int64_t count = kiln_min(TILE_COLUMNS, columns - first);
        double sums[TILE_COLUMNS] = {0};
        for (int64_t k = 0; k < depth; k++)
            for (int64_t n = 0; n < count; n++)
                sums[n] += (double)a[k] * b[k * columns + first + n];
        for (int64_t n = 0; n < count; n++)
            y[first + n] = (float)(sums[n] * scale);
    }
}

/* The items are the output's rows. */
static void matmul_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    kiln_shape rows = node->outputs[0]->shape;
    int last = --rows.rank;
    int64_t depth = node->inputs[0]->shape.dims[last], columns = rows.dims[last];
    kiln_strides a_strides = kiln_broadcast_strides(&node->inputs[0]->shape);
    kiln_strides b_strides = kiln_broadcast_strides(&node->inputs[1]->shape);
    b_strides.along[last - 1] = 0;
    const float *a = operands->inputs[0], *b = operands->inputs[1];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &rows, first, end)
        multiply_row(a + kiln_cursor_offset(&at, &a_strides),
                     b + kiln_cursor_offset(&at, &b_strides), depth, columns,
                     kiln_matmul_scale(node), y + at.position * columns);
}

static kiln_status matmul_reference(const kiln_node *node, const kiln_operands *operands) {
    const kiln_shape *shape = &node->outputs[0]->shape;
    return kiln_run_ranges(node, operands, kiln_shape_span(shape, 0, shape->rank - 1),
                           matmul_range);
}

/* The rows are separate only in the left operand. */
static unsigned matmul_separate_axes(const kiln_node *node) {
    return (1U << (node->outputs[0]->shape.rank - 1)) - 1;
}

const kiln_op_info kiln_matmul_op = {
    .name = "matmul",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .infer = matmul_infer,
    .flops = matmul_flops,
    .separate_axes = matmul_separate_axes,
    .reference = matmul_reference,
};
