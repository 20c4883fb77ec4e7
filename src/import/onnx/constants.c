/* Operators that are settled at import. */
#include "import/onnx/onnx.h"

static kiln_tensor *constant(kiln_onnx_node *n) {
    if (n->stored->n_attribute != 1)
        return kiln_builder_fail(n->b, "it needs exactly one value");
    const Kiln__Onnx__Attribute *value;
    if ((value = kiln_onnx_attribute(n, "value", KILN_ONNX_TENSOR)))
        return kiln_onnx_load_tensor(n->onnx, value->t);
    if ((value = kiln_onnx_attribute(n, "value_floats", KILN_ONNX_FLOATS)))
        return kiln_add_constant(n->b, KILN_FLOAT32, KILN_SHAPE((int64_t)value->n_floats),
                                 value->floats);
    if ((value = kiln_onnx_attribute(n, "value_ints", KILN_ONNX_INTS)))
        return kiln_add_constant(n->b, KILN_INT64, KILN_SHAPE((int64_t)value->n_ints), value->ints);
    if ((value = kiln_onnx_attribute(n, "value_int", KILN_ONNX_INT)))
        return kiln_add_constant(n->b, KILN_INT64, (kiln_shape){0}, &value->i);
    return kiln_onnx_scalar(n->b, KILN_FLOAT32, kiln_onnx_float(n, "value_float", 0));
}

static kiln_tensor *constant_of_shape(kiln_onnx_node *n) {
    const Kiln__Onnx__Attribute *value = kiln_onnx_attribute(n, "value", KILN_ONNX_TENSOR);
    kiln_tensor *element =
        value ? kiln_onnx_load_tensor(n->onnx, value->t) : kiln_onnx_scalar(n->b, KILN_FLOAT32, 0);
    element = kiln_emit_reshape(n->b, element, (kiln_shape){0});
    return kiln_onnx_fill(n->b, element, kiln_onnx_shape(n->b, kiln_onnx_ints(n, "shape", 0)));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return axis < 0 ? kiln_max(axis + rank, 0) : kiln_min(axis, rank);
}

static kiln_tensor *shape(kiln_onnx_node *n) {
    const kiln_shape *x = &n->inputs[0]->shape;
    int64_t start = clamped_axis(kiln_onnx_int(n, "start", 0), x->rank);
    int64_t end = clamped_axis(kiln_onnx_int(n, "end", x->rank), x->rank);
    return kiln_add_constant(n->b, KILN_INT64, KILN_SHAPE(kiln_max(end - start, 0)),
                             x->dims + start);
}

static kiln_tensor *size(kiln_onnx_node *n) {
    return kiln_onnx_scalar(n->b, KILN_INT64, (double)kiln_shape_elements(&n->inputs[0]->shape));
}

static kiln_tensor *range(kiln_onnx_node *n) {
    double start, limit, delta;
    if (!kiln_onnx_is_number(kiln_onnx_constant_input(n, 0), &start) ||
        !kiln_onnx_is_number(kiln_onnx_constant_input(n, 1), &limit) ||
        !kiln_onnx_is_number(kiln_onnx_constant_input(n, 2), &delta) || delta == 0)
        return kiln_builder_fail(n->b, "it needs three numbers, and a step that is not 0");
    kiln_dtype dtype = n->inputs[0]->dtype;
    if (dtype != KILN_FLOAT32 && fmax(fabs(start), fabs(limit)) >= 0x1p52)
        return kiln_onnx_refuse(n->b, "its ends are past the limit of 2^52");
    double steps = dtype == KILN_FLOAT32 ? (float)(limit - start) / delta : (limit - start) / delta;
    int64_t count = kiln_max(kiln_truncate(ceil(steps)), 0);
    kiln_tensor *result;
    void *values = kiln_generate_constant(n->b, dtype, KILN_SHAPE(count), &result);
    for (int64_t i = 0; values && i < count; i++)
        kiln_store_real(dtype, values, i, start + (double)i * delta);
    return result;
}

const kiln_onnx_operator kiln_onnx_constants[] = {
    {"Constant", constant, 0, 0, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", constant_of_shape, 1, 1, "value"},
    {"If", kiln_onnx_if, 1, 1, "else_branch then_branch", .constant_slots = 1U},
    {"Range", range, 3, 3, "stash_type=1|11"},
    {"Shape", shape, 1, 1, "start end"},
    {"Size", size, 1, 1},
    {0},
};
