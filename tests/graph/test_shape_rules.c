/* Impossible attributes and inputs are refused with their cause, and never overflow. */
#include "graph/fixture.h"
#include "graph/ops.h"

#include <limits.h>

#define REFUSED(call, code, words) \
    ((void)(call), KILN_EXPECT_FAILURE(kiln_builder_take_status(b), code, words))
#define BAD(call, words) REFUSED(call, KILN_BAD_INPUT, words)

static kiln_tensor *apply(kiln_builder *b, kiln_op op, kiln_attrs attrs, kiln_tensor *x) {
    return kiln_emit(b, op, &attrs, &x, 1);
}

static void refuses_bad_convolutions(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = add_input(b, KILN_SHAPE(1, 4, 5, 5)),
                *weights = add_unset(b, KILN_SHAPE(6, 4, 3, 3));
    kiln_window window = kiln_square_window(3, 1, 0);
    BAD(kiln_emit_conv(b, x, weights, NULL, window, 3), "3 groups");
    BAD(kiln_emit_conv(b, x, weights, NULL, window, 0), "0 groups");
    BAD(kiln_emit_conv(b, x, weights, NULL, window, 2),
        "expected weights of shape 6x2x3x3, found 6x4x3x3");
    BAD(kiln_emit_conv(b, x, weights, weights, window, 1), "expected bias of shape 6");
    BAD(kiln_emit_conv(b, x, NULL, NULL, window, 1), "lacks its input 2");
    BAD(kiln_emit_conv(b, x, weights, NULL, kiln_square_window(3, 0, 0), 1), "stride of 0");
    BAD(kiln_emit_conv(b, x, weights, NULL, kiln_square_window(7, 1, 0), 1), "7x7 does not fit");
    BAD(kiln_emit_conv(b, x, weights, NULL, kiln_square_window(3, 1, -1), 1), "negative");
    BAD(kiln_emit_dense(b, x, 1, weights, NULL), "rows of 100 values");
    REFUSED(kiln_emit_conv(b, x, x, NULL, window, 1), KILN_UNSUPPORTED, "must be constant");
}

static void refuses_sizes_that_would_overflow(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = add_input(b, KILN_SHAPE(1, 4, 5, 5));
    kiln_pool_attrs pool = {KILN_POOL_MAX, kiln_square_window(INT_MAX, INT_MAX, INT_MAX)};
    REFUSED(kiln_emit_pool(b, x, pool), KILN_UNSUPPORTED, "limit");
    pool.window = kiln_square_window(1, 1, 1 << 20);
    REFUSED(kiln_emit_pool(b, x, pool), KILN_UNSUPPORTED, "limit");
    BAD(kiln_emit_upsample(b, x, INT_MAX, 1), "cannot be enlarged");
    BAD(apply(b, KILN_OP_PAD, (kiln_attrs){.pad = {.after = {INT64_MAX}}}, x), "impossible");
    BAD(apply(b, KILN_OP_SLICE, (kiln_attrs){.slice = {x->shape, .step = {1, INT64_MIN}}}, x),
        "do not fit");
    kiln_attrs attrs = {.resize = {KILN_RESIZE_LINEAR, {9, 9}, {INT64_MAX, 1}, {0, 0}, {1, 1}}};
    BAD(apply(b, KILN_OP_RESIZE, attrs, x), "out of range");
    kiln_tensor *square = add_input(b, KILN_SHAPE(46000, 46000));
    REFUSED(kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){square, square}, 2),
            KILN_UNSUPPORTED, "operations");
}

static void refuses_shapes_that_do_not_match(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = add_input(b, KILN_SHAPE(2, 3)), *y = add_input(b, KILN_SHAPE(3, 2));
    BAD(kiln_emit_binary(b, KILN_BINARY_ADD, x, y), "2x3 and 3x2 do not match");
    BAD(kiln_emit_binary(b, KILN_BINARY_ADD, x, kiln_emit_cast(b, x, KILN_INT32)), "int32");
    BAD(kiln_emit_concat(b, (kiln_tensor *[]){x, y}, 2, 0), "cannot be joined");
    BAD(kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){x, x}, 2), "cannot be multiplied");
    BAD(kiln_emit_reshape(b, x, KILN_SHAPE(7)), "cannot be reshaped");
    BAD(kiln_emit_transpose(b, x, (int[]){1, 1}), "twice");
    BAD(kiln_emit_slice(b, x, 1, 2, 2), "do not fit");
    BAD(kiln_emit_softmax(b, x, 2), "no axis 2");
    BAD(kiln_emit_reduce(b, KILN_REDUCE_SUM, x, 4), "no axis 2");
    BAD(kiln_emit_pool(b, x, (kiln_pool_attrs){0}), "NxCxHxW");
    BAD(apply(b, KILN_OP_TILE, (kiln_attrs){.shape = KILN_SHAPE(2, 4)}, x), "cannot be repeated");
    BAD(apply(b, KILN_OP_TOP_K, (kiln_attrs){.top_k = {1, 4}}, x), "best 4 of 3");
    BAD(kiln_emit(b, KILN_OP_GATHER, NULL, (kiln_tensor *[]){x, y}, 2), "int64 is needed");
}

static void refuses_bad_sampling(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = add_input(b, KILN_SHAPE(1, 4, 5, 5)), *boxes = add_input(b, KILN_SHAPE(3, 4));
    kiln_tensor *inputs[] = {x, boxes, kiln_add_input(b, "images", KILN_INT32, KILN_SHAPE(3))};
    kiln_attrs attrs = {.roi_align = {{2, 0}}};
    BAD(kiln_emit(b, KILN_OP_ROI_ALIGN, &attrs, inputs, 3), "2x0 is impossible");
    attrs.roi_align = (kiln_roi_align_attrs){{2, 2}, .samples = 257};
    BAD(kiln_emit(b, KILN_OP_ROI_ALIGN, &attrs, inputs, 3), "limit of 256");
    inputs[1] = add_input(b, KILN_SHAPE(2, 4));
    BAD(kiln_emit(b, KILN_OP_ROI_ALIGN, &attrs, inputs, 3), "do not go with image numbers");
    BAD(kiln_emit(b, KILN_OP_GRID_SAMPLE, NULL, (kiln_tensor *[]){x, x}, 2), "1x4x5x5");
}

static void counts_two_operations_for_each_product(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *y =
        kiln_emit_conv(b, add_input(b, KILN_SHAPE(2, 4, 5, 5)),
                       add_unset(b, KILN_SHAPE(6, 2, 3, 3)), NULL, kiln_square_window(3, 2, 1), 2);
    assert_string_equal(kiln_shape_name(&y->shape).text, "2x6x3x3");
    assert_int_equal(kiln_node_flops(y->producer), 2 * 108 * 18);
    assert_int_equal(kiln_node_flops(kiln_emit_reshape(b, y, KILN_SHAPE(108))->producer), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BUILDER_TEST(refuses_bad_convolutions),
        BUILDER_TEST(refuses_sizes_that_would_overflow),
        BUILDER_TEST(refuses_shapes_that_do_not_match),
        BUILDER_TEST(refuses_bad_sampling),
        BUILDER_TEST(counts_two_operations_for_each_product),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
