/* Reads a node's attributes, and the inputs that are settings. */
#include "import/onnx/onnx.h"

#include <string.h>

/* Lists have an item or two for each axis, or one for each output. */
enum {
    MAX_LIST_LENGTH = 64
};

kiln_tensor *kiln_onnx_refuse(kiln_builder *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_builder_check(b, kiln_vfail(KILN_UNSUPPORTED, format, arguments));
    va_end(arguments);
    return kiln_builder_placeholder(b);
}

const Kiln__Onnx__Attribute *kiln_onnx_attribute(kiln_onnx_node *node, const char *name,
                                                 kiln_onnx_attribute_type type) {
    const Kiln__Onnx__Attribute *found = NULL;
    for (size_t i = 0; i < node->stored->n_attribute; i++) {
        const Kiln__Onnx__Attribute *attribute = node->stored->attribute[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        if (found || attribute->type != (int)type || (type == KILN_ONNX_TENSOR && !attribute->t)) {
            kiln_builder_fail(node->b, "its attribute %s %s", name,
                              found ? "is given twice" : "has the wrong type");
            return NULL;
        }
        found = attribute;
    }
    return found;
}

int64_t kiln_onnx_int(kiln_onnx_node *node, const char *name, int64_t fallback) {
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(node, name, KILN_ONNX_INT);
    return attribute ? attribute->i : fallback;
}

float kiln_onnx_float(kiln_onnx_node *node, const char *name, float fallback) {
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(node, name, KILN_ONNX_FLOAT);
    return attribute ? attribute->f : fallback;
}

bool kiln_onnx_string_is(kiln_onnx_node *node, const char *name, const char *value) {
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(node, name, KILN_ONNX_STRING);
    return attribute && strcmp(attribute->s, value) == 0;
}

const kiln_tensor *kiln_onnx_constant_input(kiln_onnx_node *node, int slot) {
    const kiln_tensor *tensor = slot >= 0 && slot < node->input_count ? node->inputs[slot] : NULL;
    if (tensor && !tensor->is_constant)
        kiln_onnx_refuse(node->b, "its input '%s' must be a constant, but is computed at run time",
                         node->stored->input[slot]);
    return node->b->status ? NULL : tensor;
}

bool kiln_onnx_is_number(const kiln_tensor *tensor, double *out_value) {
    if (!tensor || !tensor->is_constant || kiln_shape_elements(&tensor->shape) != 1)
        return false;
    *out_value = kiln_load_real(tensor->dtype, tensor->values->data, 0);
    return true;
}

/* Gives the count of a list that has one source, which is an attribute or a tensor. */
static kiln_onnx_list start_list(kiln_onnx_node *node, const char *name, bool has_attribute,
                                 size_t attribute_count, const kiln_tensor *input, bool is_float) {
    int64_t count = input ? kiln_shape_elements(&input->shape) : (int64_t)attribute_count;
    if (has_attribute && input)
        kiln_builder_fail(node->b, "%s is both an attribute and an input", name);
    if (input && count > 0 && (input->dtype == KILN_FLOAT32) != is_float)
        kiln_builder_fail(node->b, "%s cannot be %s", name, kiln_dtype_name(input->dtype));
    if (count > kiln_max(MAX_LIST_LENGTH, node->output_count))
        kiln_builder_fail(node->b, "%s cannot have %" PRId64 " items", name, count);
    if (node->b->status)
        return (kiln_onnx_list){0};
    return (kiln_onnx_list){.count = (int)count, .is_given = has_attribute || input};
}

kiln_onnx_list kiln_onnx_ints(kiln_onnx_node *node, const char *name, int slot) {
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(node, name, KILN_ONNX_INTS);
    const kiln_tensor *input = kiln_onnx_constant_input(node, slot);
    kiln_onnx_list list =
        start_list(node, name, attribute, attribute ? attribute->n_ints : 0, input, false);
    if (!input) {
        list.ints = attribute ? attribute->ints : NULL;
        return list;
    }
    int64_t *ints = KILN_NEW(node->onnx->job->scratch, int64_t, list.count);
    if (!ints) {
        kiln_builder_check(node->b, kiln_no_memory());
        return (kiln_onnx_list){0};
    }
    for (int i = 0; i < list.count; i++)
        ints[i] = kiln_load_integer(input->dtype, input->values->data, i);
    list.ints = ints;
    return list;
}

kiln_onnx_list kiln_onnx_floats(kiln_onnx_node *node, const char *name, int slot) {
    const Kiln__Onnx__Attribute *attribute = kiln_onnx_attribute(node, name, KILN_ONNX_FLOATS);
    const kiln_tensor *input = kiln_onnx_constant_input(node, slot);
    kiln_onnx_list list =
        start_list(node, name, attribute, attribute ? attribute->n_floats : 0, input, true);
    list.floats = attribute ? attribute->floats : kiln_tensor_floats(input);
    return list;
}

int kiln_onnx_axis(kiln_builder *b, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    kiln_builder_fail(b, "a tensor of %d dimensions has no axis %" PRId64, rank, axis);
    return 0;
}

unsigned kiln_onnx_axes(kiln_builder *b, kiln_onnx_list axes, int rank) {
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++) {
        int axis = kiln_onnx_axis(b, axes.ints[i], rank);
        if (mask >> axis & 1)
            kiln_builder_fail(b, "axis %d is listed twice", axis);
        mask |= 1U << axis;
    }
    return mask;
}

kiln_shape kiln_onnx_shape(kiln_builder *b, kiln_onnx_list dims) {
    kiln_shape shape = {.rank = dims.count};
    if (!kiln_builder_check(b, kiln_shape_check(&shape)))
        return (kiln_shape){0};
    for (int i = 0; i < dims.count; i++)
        shape.dims[i] = dims.ints[i];
    return shape;
}

bool kiln_onnx_wants_output(const kiln_onnx_node *node, int index) {
    return index < node->output_count && *node->stored->output[index];
}

unsigned kiln_onnx_axes_from(const kiln_tensor *x, int first) {
    return (1U << x->shape.rank) - (1U << first);
}

bool kiln_onnx_has_channels(kiln_onnx_node *n) {
    if (n->inputs[0]->shape.rank < 2)
        kiln_builder_fail(n->b, "shape %s has no channels",
                          kiln_shape_name(&n->inputs[0]->shape).text);
    return !n->b->status;
}
