/* Nearest, bilinear and bicubic resizing. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

/* Keeps i * step + origin inside an int64_t. */
#define MAX_NUMERATOR (INT64_C(1) << 60)

static kiln_status resize_infer(kiln_node *node) {
    const kiln_resize_attrs *resize = &node->attrs.resize;
    KILN_TRY(kiln_require_feature_map(node->inputs[0]));
    KILN_REQUIRE((unsigned)resize->kind <= KILN_RESIZE_CUBIC, "unknown kind of resizing");
    kiln_shape shape = node->inputs[0]->shape;
    for (int axis = 0; axis < 2; axis++) {
        KILN_REQUIRE(resize->size[axis] > 0, "a size of %dx%d is impossible", resize->size[0],
                     resize->size[1]);
        KILN_REQUIRE(resize->denominator[axis] > 0 && resize->step[axis] >= 0 &&
                         resize->step[axis] <= MAX_NUMERATOR / resize->size[axis] &&
                         resize->origin[axis] >= -MAX_NUMERATOR &&
                         resize->origin[axis] <= MAX_NUMERATOR,
                     "the scale is out of range");
        shape.dims[2 + axis] = resize->size[axis];
    }
    return kiln_set_output(node, KILN_FLOAT32, shape);
}

/* Along one axis. */
static int tap_count(const kiln_resize_attrs *resize) {
    return resize->kind == KILN_RESIZE_CUBIC ? 4 : resize->kind == KILN_RESIZE_LINEAR ? 2 : 1;
}

static int64_t resize_flops(const kiln_node *node) {
    int64_t count = tap_count(&node->attrs.resize);
    return count > 1 ? kiln_flops_each(node->outputs[0], 2 * count * count) : 0;
}

double kiln_resize_weight(const kiln_resize_attrs *resize, double distance) {
    double a = resize->cubic_a;
    if (resize->kind == KILN_RESIZE_LINEAR)
        return fmax(1 - distance, 0);
    if (distance <= 1) /* Keys's kernel */
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

kiln_resize_taps kiln_resize_taps_of(const kiln_node *node, int axis, int64_t index) {
    const kiln_resize_attrs *resize = &node->attrs.resize;
    int64_t numerator = index * resize->step[axis] + resize->origin[axis];
    int64_t denominator = resize->denominator[axis];
    int64_t whole = kiln_floor_div(numerator, denominator);
    double fraction = (double)(numerator - whole * denominator) / (double)denominator;
    kiln_resize_taps result = {.count = tap_count(resize), .weight = {1}};
    for (int i = 0; i < result.count; i++) {
        int offset = resize->kind == KILN_RESIZE_CUBIC ? i - 1 : i;
        double distance = fabs(offset - fraction);
        result.cell[i] = kiln_clamp_index(whole + offset, node->inputs[0]->shape.dims[2 + axis]);
        if (resize->kind != KILN_RESIZE_FLOOR)
            result.weight[i] = kiln_resize_weight(resize, distance);
    }
    return result;
}

static void resize_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    const int64_t *in = node->inputs[0]->shape.dims;
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    KILN_FOR_EACH (at, &node->outputs[0]->shape, first, end) {
        const float *plane = x + (at.index[0] * in[1] + at.index[1]) * in[2] * in[3];
        kiln_resize_taps rows = kiln_resize_taps_of(node, 0, at.index[2]);
        kiln_resize_taps columns = kiln_resize_taps_of(node, 1, at.index[3]);
        double sum = 0;
        for (int i = 0; i < rows.count; i++)
            for (int j = 0; j < columns.count; j++)
                sum += rows.weight[i] * columns.weight[j] *
                       plane[rows.cell[i] * in[3] + columns.cell[j]];
        y[at.position] = (float)sum;
    }
}

static kiln_status resize_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, resize_range);
}

const kiln_op_info kiln_resize_op = {
    .name = "resize",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = resize_infer,
    .flops = resize_flops,
    .separate_axes = kiln_image_axis,
    .reference = resize_reference,
};
