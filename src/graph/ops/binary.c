/* Broadcasting arithmetic, selection and changes of type. */
#include "graph/ops/loops.h"
#include "graph/ops/rules.h"

static kiln_status binary_infer(kiln_node *node) {
    const kiln_tensor *a = node->inputs[0], *b = node->inputs[1];
    KILN_REQUIRE((unsigned)node->attrs.binary < KILN_BINARY_COUNT, "unknown kind of arithmetic");
    KILN_TRY(kiln_require_type(a, a->dtype == KILN_FLOAT16 ? KILN_FLOAT32 : a->dtype));
    KILN_TRY(kiln_require_type(b, a->dtype));
    kiln_shape shape = a->shape;
    KILN_TRY(kiln_broadcast_shape(&shape, &b->shape));
    return kiln_set_output(node, node->attrs.binary >= KILN_BINARY_EQUAL ? KILN_BOOL : a->dtype,
                           shape);
}

static double combine_reals(kiln_binary_kind kind, double a, double b) {
    switch (kind) {
    case KILN_BINARY_ADD:
        return a + b;
    case KILN_BINARY_SUB:
        return a - b;
    case KILN_BINARY_MUL:
        return a * b;
    case KILN_BINARY_DIV:
        return a / b;
    case KILN_BINARY_MAX:
        return isunordered(a, b) ? NAN : fmax(a, b);
    case KILN_BINARY_MIN:
        return isunordered(a, b) ? NAN : fmin(a, b);
    case KILN_BINARY_POW:
        return pow(a, b);
    case KILN_BINARY_MOD: {
        double rest = fmod(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case KILN_BINARY_FMOD:
        return fmod(a, b);
    case KILN_BINARY_PRELU:
        return a > 0 ? a : a * b;
    case KILN_BINARY_EQUAL:
        return a == b;
    case KILN_BINARY_LESS:
        return a < b;
    case KILN_BINARY_LESS_EQUAL:
    case KILN_BINARY_COUNT:
        break;
    }
    return a <= b;
}

static int64_t wrapping_product(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    int64_t result = 1;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        result = bits & 1 ? wrapping_product(result, base) : result;
        base = wrapping_product(base, base);
    }
    return result;
}

/* Overflow wraps, and division by zero gives 0. */
static int64_t combine_integers(kiln_binary_kind kind, int64_t a, int64_t b) {
    bool can_divide = b != 0 && b != -1;
    switch (kind) {
    case KILN_BINARY_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case KILN_BINARY_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case KILN_BINARY_MUL:
        return wrapping_product(a, b);
    case KILN_BINARY_DIV:
        return can_divide ? a / b : wrapping_product(a, b);
    case KILN_BINARY_MAX:
        return kiln_max(a, b);
    case KILN_BINARY_MIN:
        return kiln_min(a, b);
    case KILN_BINARY_POW:
        return integer_power(a, b);
    case KILN_BINARY_MOD: {
        int64_t rest = can_divide ? a % b : 0;
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case KILN_BINARY_FMOD:
        return can_divide ? a % b : 0;
    case KILN_BINARY_PRELU:
        return a > 0 ? a : wrapping_product(a, b);
    case KILN_BINARY_EQUAL:
        return a == b;
    case KILN_BINARY_LESS:
        return a < b;
    case KILN_BINARY_LESS_EQUAL:
    case KILN_BINARY_COUNT:
        break;
    }
    return a <= b;
}

static void binary_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                         int64_t end) {
    kiln_binary_kind kind = node->attrs.binary;
    kiln_dtype dtype = node->inputs[0]->dtype, result_dtype = node->outputs[0]->dtype;
    kiln_strides a_strides = kiln_broadcast_strides(&node->inputs[0]->shape);
    kiln_strides b_strides = kiln_broadcast_strides(&node->inputs[1]->shape);
    const void *a = operands->inputs[0], *b = operands->inputs[1];
    void *y = operands->outputs[0];
    KILN_FOR_EACH_RUN (at, &node->outputs[0]->shape, first, end) {
        kiln_run left = kiln_run_in(&at, &a_strides), right = kiln_run_in(&at, &b_strides);
        for (int64_t k = 0, length = kiln_run_length(&at, end); k < length; k++) {
            int64_t i = left.start + k * left.step, j = right.start + k * right.step;
            if (dtype == KILN_FLOAT32) {
                double value = combine_reals(kind, ((const float *)a)[i], ((const float *)b)[j]);
                kiln_store_real(result_dtype, y, at.position + k,
                                kiln_activate_channel(node->activation, NULL, 0, value));
            } else {
                int64_t value = combine_integers(kind, kiln_load_integer(dtype, a, i),
                                                 kiln_load_integer(dtype, b, j));
                kiln_store_integer(result_dtype, y, at.position + k, value);
            }
        }
    }
}

static kiln_status binary_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, binary_range);
}

const kiln_op_info kiln_binary_op = {
    .name = "binary",
    .required_inputs = 2,
    .input_slots = 2,
    .output_count = 1,
    .takes_activation = true,
    .infer = binary_infer,
    .flops = kiln_one_flop_per_output,
    .separate_axes = kiln_every_axis,
    .reference = binary_reference,
};

static kiln_status where_infer(kiln_node *node) {
    KILN_TRY(kiln_require_type(node->inputs[0], KILN_BOOL));
    KILN_TRY(kiln_require_type(node->inputs[2], node->inputs[1]->dtype));
    kiln_shape shape = node->inputs[0]->shape;
    KILN_TRY(kiln_broadcast_shape(&shape, &node->inputs[1]->shape));
    KILN_TRY(kiln_broadcast_shape(&shape, &node->inputs[2]->shape));
    return kiln_set_output(node, node->inputs[1]->dtype, shape);
}

static void where_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                        int64_t end) {
    kiln_strides strides[3];
    for (int slot = 0; slot < 3; slot++)
        strides[slot] = kiln_broadcast_strides(&node->inputs[slot]->shape);
    const uint8_t *condition = operands->inputs[0];
    size_t size = kiln_dtype_size(node->outputs[0]->dtype);
    KILN_FOR_EACH_RUN (at, &node->outputs[0]->shape, first, end) {
        kiln_run runs[3];
        for (int slot = 0; slot < 3; slot++)
            runs[slot] = kiln_run_in(&at, &strides[slot]);
        for (int64_t k = 0, length = kiln_run_length(&at, end); k < length; k++) {
            int slot = condition[runs[0].start + k * runs[0].step] ? 1 : 2;
            kiln_copy_element(size, operands->outputs[0], at.position + k, operands->inputs[slot],
                              runs[slot].start + k * runs[slot].step);
        }
    }
}

static kiln_status where_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, where_range);
}

const kiln_op_info kiln_where_op = {
    .name = "where",
    .required_inputs = 3,
    .input_slots = 3,
    .output_count = 1,
    .infer = where_infer,
    .flops = kiln_one_flop_per_output,
    .separate_axes = kiln_every_axis,
    .reference = where_reference,
};

static kiln_status cast_infer(kiln_node *node) {
    KILN_REQUIRE((unsigned)node->attrs.cast <= KILN_BOOL && node->attrs.cast != KILN_FLOAT16,
                 "no tensor can be computed in that type");
    return kiln_set_output(node, node->attrs.cast, node->inputs[0]->shape);
}

static void cast_range(const kiln_node *node, const kiln_operands *operands, int64_t first,
                       int64_t end) {
    kiln_dtype from = node->inputs[0]->dtype, to = node->outputs[0]->dtype;
    const void *x = operands->inputs[0];
    for (int64_t i = first; i < end; i++) {
        if (kiln_dtype_is_float(from))
            kiln_store_real(to, operands->outputs[0], i, kiln_load_real(from, x, i));
        else
            kiln_store_integer(to, operands->outputs[0], i, kiln_load_integer(from, x, i));
    }
}

static kiln_status cast_reference(const kiln_node *node, const kiln_operands *operands) {
    return kiln_run_elements(node, operands, cast_range);
}

const kiln_op_info kiln_cast_op = {
    .name = "cast",
    .required_inputs = 1,
    .input_slots = 1,
    .output_count = 1,
    .infer = cast_infer,
    .separate_axes = kiln_every_axis,
    .reference = cast_reference,
};
