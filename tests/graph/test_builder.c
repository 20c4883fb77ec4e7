#include "graph/fixture.h"

static kiln_tensor *fill(kiln_builder *b, int64_t count) {
    kiln_tensor *one = kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(1), (float[]){1});
    return kiln_emit(b, KILN_OP_TILE, &(kiln_attrs){.shape = KILN_SHAPE(count)}, &one, 1);
}

static void keeps_the_first_failure(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = kiln_emit_softmax(b, add_input(b, KILN_SHAPE(2, 3)), 5);
    x = kiln_emit_dense(b, kiln_emit_reshape(b, x, KILN_SHAPE(7)), 1, add_unset(b, KILN_SHAPE(3)),
                        NULL);
    kiln_add_output(b, "y", x);
    assert_null(kiln_begin_layer(b, "late", "Late"));
    assert_string_equal(kiln_shape_name(&x->shape).text, "1x1x1x1");
    assert_int_equal(b->graph->nodes.count + b->graph->outputs.count, 0);
    KILN_EXPECT_FAILURE(kiln_builder_take_status(b), KILN_BAD_INPUT, "no axis 5");
}

static void emits_nothing_for_what_changes_nothing(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = add_input(b, KILN_SHAPE(1, 2, 3, 4));
    assert_ptr_equal(kiln_emit_reshape(b, x, x->shape), x);
    assert_ptr_equal(kiln_emit_transpose(b, x, (int[]){0, 1, 2, 3}), x);
    assert_ptr_equal(kiln_emit_slice(b, x, 2, 0, 3), x);
    assert_ptr_equal(kiln_emit_upsample(b, x, 1, 1), x);
    assert_ptr_equal(kiln_emit_affine(b, x, NULL, NULL), x);
    kiln_tensor *nothing = kiln_emit_slice(b, x, 1, 0, 0);
    assert_true(nothing->is_constant);
    assert_ptr_equal(kiln_emit_concat(b, (kiln_tensor *[]){nothing, x}, 2, 1), x);
    assert_int_equal(b->graph->nodes.count, 0);
}

static void reshapes_constants_without_copying(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *values = fill(b, 6), *unset = add_unset(b, KILN_SHAPE(2, 3));
    assert_ptr_equal(kiln_emit_reshape(b, values, KILN_SHAPE(2, 3))->values, values->values);
    kiln_tensor *turned = kiln_emit_transpose(b, unset, (int[]){1, 0});
    assert_true(turned->is_constant);
    assert_null(turned->values);
}

static void stops_folding_when_its_budget_is_spent(void **state) {
    kiln_builder *b = *state;
    assert_false(fill(b, KILN_MAX_ELEMENTS)->is_constant);
    kiln_tensor *row = kiln_emit_reshape(b, fill(b, 100), KILN_SHAPE(1, 100));
    kiln_tensor *square =
        kiln_emit_binary(b, KILN_BINARY_ADD, row, kiln_emit_transpose(b, row, (int[]){1, 0}));
    int folded = 0;
    for (int i = 0; i < 100; i++) /* each takes two million operations */
        folded +=
            kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){square, square}, 2)->is_constant;
    assert_in_range(folded, 10, 50);
}

static void refuses_weights_of_the_wrong_size(void **state) {
    kiln_builder *b = *state;
    kiln_add_weights(b, KILN_FLOAT32, KILN_SHAPE(7), fill(b, 6)->values);
    KILN_EXPECT_FAILURE(kiln_builder_take_status(b), KILN_BAD_INPUT, "28 bytes, but there are 24");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BUILDER_TEST(keeps_the_first_failure),
        BUILDER_TEST(emits_nothing_for_what_changes_nothing),
        BUILDER_TEST(reshapes_constants_without_copying),
        BUILDER_TEST(stops_folding_when_its_budget_is_spent),
        BUILDER_TEST(refuses_weights_of_the_wrong_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
