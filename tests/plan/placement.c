/* How many copies the patterns of real networks cost, under a GPU's rules. */
#include "plan/plan.h"
#include "random_graphs/sketch.h"
#include "support/expect.h"

static kiln_generator sketch;

static kiln_tensor *conv(kiln_tensor *x, int filters) {
    return kiln_sketch_conv(&sketch, x, filters, 1, 1);
}

static kiln_tensor *channels(kiln_tensor *x, int start, int length) {
    return kiln_emit_slice(kiln_next_layer(&sketch, "slice"), x, 1, start, length);
}

static kiln_tensor *reshape(kiln_tensor *x, kiln_shape shape) {
    return kiln_emit_reshape(kiln_next_layer(&sketch, "reshape"), x, shape);
}

#define CONCAT(...) KILN_SKETCH_CONCAT(&sketch, __VA_ARGS__)

/* Convolutions read pixels, unless they have few channels. */
static kiln_layout demand(const void *user, const kiln_node *node, int slot) {
    (void)user;
    bool reads_pixels = node->op == KILN_OP_CONV && slot != KILN_OUTPUT_SLOT &&
                        node->inputs[slot]->shape.dims[1] > 4;
    return reads_pixels ? KILN_LAYOUT_PIXELS : KILN_LAYOUT_ANY;
}

static kiln_plan *plan_views(kiln_tensor *output) {
    kiln_layout_rules rules = {
        .float_type = KILN_FLOAT16, .channel_alignment = 8, .demand = demand};
    kiln_plan *plan;
    KILN_EXPECT_OK(kiln_plan_create(kiln_sketch_finish(&sketch, output), &rules, &plan));
    return plan;
}

static kiln_plan *plan_steps(kiln_tensor *output) {
    kiln_plan *plan = plan_views(output);
    for (int n = 0; n < plan->graph->nodes.count; n++) {
        const kiln_node *node = plan->graph->nodes.items[n];
        kiln_step *step;
        if (!kiln_plan_is_view(plan, node))
            KILN_EXPECT_OK(kiln_plan_add_step(plan, &node, 1, &step));
    }
    KILN_EXPECT_OK(kiln_plan_assign_memory(plan));
    return plan;
}

static int copies_for(kiln_tensor *output) {
    kiln_plan *plan = plan_steps(output);
    int copies = kiln_count_nodes(plan->graph, KILN_OP_COPY);
    kiln_plan_destroy(plan);
    return copies;
}

static kiln_tensor *stem(int filters) {
    return conv(kiln_sketch_start(&sketch, KILN_SHAPE(2, 3, 5, 7)), filters);
}

static void test_concats(void **state) {
    (void)state;
    kiln_tensor *x = stem(16);
    assert_int_equal(copies_for(conv(CONCAT(conv(x, 5), conv(x, 6), conv(x, 7)), 8)), 0);
    x = stem(12); /* read as pixels, though its padding holds its neighbour */
    assert_int_equal(copies_for(conv(CONCAT(x, conv(x, 8)), 8)), 0);
    x = stem(8); /* unaligned, and read as pixels */
    assert_int_equal(copies_for(conv(CONCAT(conv(x, 12), x), 8)), 1);
    x = stem(8);
    assert_int_equal(copies_for(conv(CONCAT(x, x), 8)), 1);
    x = stem(8);
    kiln_tensor *first = conv(CONCAT(conv(x, 8), x), 8);
    assert_int_equal(copies_for(conv(CONCAT(x, first), 8)), 1);
}

static void test_dense_blocks(void **state) {
    (void)state;
    kiln_tensor *x = stem(8);
    for (int i = 0; i < 100; i++) {
        kiln_tensor *grown = conv(x, 8);
        x = i % 2 ? CONCAT(x, grown) : CONCAT(grown, x);
    }
    assert_int_equal(copies_for(conv(x, 8)), 0);

    kiln_tensor *a = stem(8), *b = conv(a, 8), *c = conv(CONCAT(a, b), 8);
    kiln_tensor *d = conv(CONCAT(a, b, c), 8);
    assert_int_equal(copies_for(conv(CONCAT(a, b, c, d), 8)), 0);
}

static void test_concats_of_slices(void **state) {
    (void)state;
    kiln_tensor *x = stem(16); /* YOLOv4-tiny */
    kiln_tensor *a = conv(channels(x, 8, 8), 8), *b = conv(CONCAT(conv(a, 8), a), 16);
    assert_int_equal(copies_for(conv(CONCAT(x, b), 8)), 0);
    x = stem(16); /* YOLOv8 */
    a = channels(x, 0, 8);
    b = channels(x, 8, 8);
    assert_int_equal(copies_for(conv(CONCAT(a, b, conv(b, 8)), 8)), 0);
    x = stem(16);
    assert_int_equal(copies_for(conv(CONCAT(channels(x, 8, 8), conv(x, 8)), 8)), 0);
    x = stem(16);
    assert_int_equal(copies_for(conv(CONCAT(conv(x, 8), channels(x, 0, 8)), 8)), 0);
    x = stem(16); /* the half that is left out would lie on the second part */
    assert_int_equal(copies_for(conv(CONCAT(channels(x, 0, 8), conv(x, 8)), 8)), 1);
}

static kiln_tensor *flat_head(kiln_tensor *x, int filters) {
    kiln_tensor *y = kiln_emit_transpose(&sketch.builder, conv(x, filters), (int[]){0, 2, 3, 1});
    return reshape(y, KILN_SHAPE(2, 5 * 7 * filters));
}

static void test_outputs(void **state) {
    (void)state;
    kiln_tensor *x = stem(8);
    assert_int_equal(copies_for(CONCAT(flat_head(x, 12), flat_head(conv(x, 8), 21))), 0);
    x = stem(8); /* a reader objects to the output's layout */
    kiln_make_output(&sketch, x);
    assert_int_equal(copies_for(conv(x, 8)), 1);
    x = stem(8);
    kiln_make_output(&sketch, x);
    assert_int_equal(copies_for(x), 1);
    assert_int_equal(copies_for(kiln_sketch_start(&sketch, KILN_SHAPE(3))), 1);
}

static void test_reshapes(void **state) {
    (void)state;
    kiln_tensor *x = kiln_sketch_dense(&sketch, stem(8), 13);
    x = kiln_sketch_dense(&sketch, kiln_sketch_apply(&sketch, x, KILN_ACT_RELU), 11);
    assert_int_equal(copies_for(x), 0);

    x = kiln_sketch_apply(&sketch, kiln_sketch_start(&sketch, KILN_SHAPE(2, 9, 13)), KILN_ACT_RELU);
    x = kiln_sketch_apply(&sketch, kiln_sketch_dense(&sketch, x, 21), KILN_ACT_RELU);
    assert_int_equal(copies_for(kiln_sketch_dense(&sketch, x, 5)), 0);

    x = reshape(stem(16), KILN_SHAPE(2, 2, 8, 5, 7)); /* a channel shuffle must move data */
    x = kiln_emit_transpose(&sketch.builder, x, (int[]){0, 2, 1, 3, 4});
    assert_int_equal(copies_for(conv(reshape(x, KILN_SHAPE(2, 16, 5, 7)), 8)), 1);
}

static void test_readers_share_a_copy(void **state) {
    (void)state;
    kiln_tensor *x = kiln_sketch_start(&sketch, KILN_SHAPE(1, 16, 4, 4));
    assert_int_equal(copies_for(CONCAT(conv(x, 8), conv(x, 8), conv(x, 8))), 1);
}

static void test_storage_types(void **state) {
    (void)state;
    kiln_tensor *x = stem(12), *active = kiln_sketch_apply(&sketch, x, KILN_ACT_RELU);
    kiln_tensor *scores = conv(active, 10), *last = kiln_emit_softmax(&sketch.builder, scores, 1);
    kiln_plan *plan = plan_steps(last);
    assert_int_equal(kiln_plan_view(plan, x)->dtype, KILN_FLOAT16);
    assert_true(kiln_view_has_layout(plan, kiln_plan_view(plan, x), KILN_LAYOUT_PIXELS));
    assert_int_equal(kiln_view_pitch(kiln_plan_view(plan, active)), 16);
    assert_int_equal(kiln_plan_view(plan, scores)->dtype, KILN_FLOAT32);
    assert_int_equal(kiln_plan_view(plan, last)->buffer->kind, KILN_BUFFER_OUTPUT);
    assert_int_equal(plan->steps.items[2]->precision, KILN_PRECISION_FP16);
    assert_int_equal(plan->steps.items[2]->bytes, 70 * 12 * 2 + 12 * 10 * 2 + 70 * 10 * 4);
    assert_int_equal(plan->steps.items[3]->precision, KILN_PRECISION_FP32);
    kiln_plan_destroy(plan);
}

/* FP16 holds no odd number above 2048. */
static void test_index_arithmetic_is_fp32(void **state) {
    (void)state;
    kiln_tensor *x = stem(8);
    kiln_tensor *places = kiln_add_input(&sketch.builder, "places", KILN_FLOAT32, KILN_SHAPE(9));
    places = kiln_sketch_apply(&sketch, places, KILN_ACT_FLOOR);
    kiln_tensor *inputs[] = {x, kiln_emit_cast(&sketch.builder, places, KILN_INT32)};
    kiln_plan *plan = plan_steps(
        conv(kiln_emit(&sketch.builder, KILN_OP_GATHER, &(kiln_attrs){.axis = 3}, inputs, 2), 8));
    assert_int_equal(kiln_plan_view(plan, places)->dtype, KILN_FLOAT32);
    assert_int_equal(kiln_plan_view(plan, x)->dtype, KILN_FLOAT16);
    kiln_plan_destroy(plan);
}

static void test_fused_step_hides_its_inner_tensors(void **state) {
    (void)state;
    kiln_tensor *x = stem(8), *flat = reshape(x, KILN_SHAPE(2, 8, 35));
    kiln_tensor *y = kiln_sketch_apply(&sketch, flat, KILN_ACT_RELU);
    kiln_plan *plan = plan_views(y);
    kiln_step *step;
    KILN_EXPECT_OK(
        kiln_plan_add_step(plan, (const kiln_node *[]){x->producer, y->producer}, 2, &step));
    KILN_EXPECT_OK(kiln_plan_assign_memory(plan));
    assert_int_equal(step->inputs.count, 1);
    assert_int_equal(step->outputs.count, 1);
    assert_int_equal(step->layers.count, 3);
    assert_int_equal(plan->arena_bytes, 0);
    kiln_plan_destroy(plan);
}

static void test_wrong_steps_are_refused(void **state) {
    (void)state;
    kiln_tensor *x = stem(8), *y = conv(x, 8);
    const kiln_node *first = x->producer, *second = y->producer;
    kiln_plan *plan = plan_views(y);
    kiln_step *step;
    KILN_EXPECT_OK(kiln_plan_add_step(plan, &second, 1, &step));
    KILN_EXPECT_FAILURE(kiln_plan_assign_memory(plan), KILN_BAD_ARGUMENT, "node 0");
    KILN_EXPECT_OK(kiln_plan_add_step(plan, &first, 1, &step));
    KILN_EXPECT_FAILURE(kiln_plan_assign_memory(plan), KILN_BAD_ARGUMENT, "node 1");
    KILN_EXPECT_FAILURE(kiln_plan_add_step(plan, &first, 1, &step), KILN_BAD_ARGUMENT, "two steps");
    kiln_plan_destroy(plan);
}

static void test_padding_past_the_limit_is_refused(void **state) {
    (void)state;
    kiln_tensor *x = kiln_sketch_start(&sketch, KILN_SHAPE(1, 1, 20000, 20000));
    kiln_graph *graph = kiln_sketch_finish(&sketch, conv(conv(x, 5), 1));
    kiln_layout_rules rules = {.channel_alignment = 8, .demand = demand};
    kiln_plan *plan;
    KILN_EXPECT_FAILURE(kiln_plan_create(graph, &rules, &plan), KILN_UNSUPPORTED, "limit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_concats),
        cmocka_unit_test(test_dense_blocks),
        cmocka_unit_test(test_concats_of_slices),
        cmocka_unit_test(test_outputs),
        cmocka_unit_test(test_reshapes),
        cmocka_unit_test(test_readers_share_a_copy),
        cmocka_unit_test(test_storage_types),
        cmocka_unit_test(test_index_arithmetic_is_fp32),
        cmocka_unit_test(test_fused_step_hides_its_inner_tensors),
        cmocka_unit_test(test_wrong_steps_are_refused),
        cmocka_unit_test(test_padding_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
