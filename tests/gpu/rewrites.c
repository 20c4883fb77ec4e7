/* The GPU's own rewrites, judged by the reference kernels. It needs no device. */
#include "backend/gpu/rewrites.h"
#include "base/random.h"
#include "gpu/rig.h"
#include "support/run.h"

/* Takes the graph. Returns how many nodes it has after the rewrite. */
static int expect_same_results(kiln_graph *graph, kiln_status (*rewrite)(kiln_graph *graph)) {
    const kiln_tensor *y = graph->outputs.items[0].tensor;
    kiln_arena arena = {0};
    void **inputs, **before, **after;
    KILN_EXPECT_OK(kiln_test_make_inputs(&arena, graph, 1, &inputs));
    KILN_EXPECT_OK(kiln_test_evaluate(&arena, graph, inputs, &before));
    KILN_EXPECT_OK(rewrite(graph));
    KILN_EXPECT_OK(kiln_test_evaluate(&arena, graph, inputs, &after));
    KILN_EXPECT_OK(kiln_test_compare(y, before[y->id], after[y->id], KILN_PRECISION_FP32));
    int steps = graph->nodes.count;
    kiln_arena_free(&arena);
    kiln_graph_destroy(graph);
    return steps;
}

static int draw(uint32_t seed, uint32_t position, int least, int most) {
    return least + (int)(kiln_random_bits(seed, position) % (most - least + 1));
}

static kiln_graph *random_deconvolution(uint32_t seed) {
    kiln_attrs attrs = {.conv.groups = 1};
    kiln_window *window = &attrs.conv.window;
    for (int axis = 0; axis < 2; axis++) {
        window->stride[axis] = draw(seed, axis, 1, 3);
        window->size[axis] = draw(seed, 2 + axis, 2, 6);
        window->dilation[axis] = 1 + !draw(seed, 4 + axis, 0, 5);
        window->pad_before[axis] = draw(seed, 6 + axis, -1, 2);
        window->pad_after[axis] = draw(seed, 8 + axis, -1, 2);
    }
    kiln_builder b = rig_begin();
    kiln_tensor *inputs[] = {
        kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(2, 16, 4, 5)),
        rig_weights(&b, KILN_SHAPE(16, 3, window->size[0], window->size[1]), 1),
        rig_weights(&b, KILN_SHAPE(3), 1), rig_weights(&b, KILN_SHAPE(3), 1)};
    kiln_tensor *y = kiln_emit(&b, KILN_OP_DECONV, &attrs, inputs, KILN_COUNT_OF(inputs));
    kiln_graph *graph = rig_end(&b, y);
    y->producer->activation = (kiln_activation){KILN_ACT_LEAKY, 0.1f};
    return graph;
}

static void unfolding_keeps_the_results(void **state) {
    (void)state;
    int unfolded = 0;
    for (uint32_t seed = 0; seed < 300; seed++)
        unfolded +=
            expect_same_results(random_deconvolution(seed), kiln_gpu_unfold_deconvolutions) > 1;
    assert_in_range(unfolded, 100, 299);
}

static kiln_status split_for_a_tiny_device(kiln_graph *graph) {
    return kiln_gpu_split_wide_layers(graph, 400 << 10);
}

static void a_wide_layer_is_cut_up_with_all_that_it_has_fused(void **state) {
    (void)state;
    const kiln_shape channels = KILN_SHAPE(300);
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(2, 300, 2, 3));
    kiln_tensor *y = kiln_emit_conv(&b, x, rig_weights(&b, KILN_SHAPE(300, 300, 1, 1), 1),
                                    rig_weights(&b, channels, 1), kiln_square_window(1, 1, 0), 1);
    kiln_node *conv = y->producer;
    conv->inputs[KILN_CONV_SCALE] = rig_weights(&b, channels, 1);
    conv->inputs[KILN_CONV_SLOPE] = rig_weights(&b, channels, 1);
    conv->inputs[KILN_CONV_RESIDUAL] = x;
    conv->attrs.conv.before_residual.kind = KILN_ACT_TANH;
    conv->activation.kind = KILN_ACT_PRELU;
    /* Three slices of the residual, three convolutions, and their concat. */
    assert_int_equal(expect_same_results(rig_end(&b, y), split_for_a_tiny_device), 7);
}

static void long_statistics_are_taken_in_two_steps(void **state) {
    (void)state;
    static const struct {
        unsigned axes;
        int reduction_nodes, normalization_nodes;
    } cases[] = {{0xc, 2, 3}, {0xe, 2, 3}, {0xd, 2, 3}, {0x8, 1, 1}, {0x6, 1, 1}};
    for (size_t i = 0; i < 2 * KILN_COUNT_OF(cases); i++) {
        const unsigned axes = cases[i / 2].axes;
        kiln_builder b = rig_begin();
        kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(2, 3, 95, 90));
        x = kiln_emit_binary(&b, KILN_BINARY_ADD, x, rig_weights(&b, KILN_SHAPE(1, 3, 1, 90), 5));
        const kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, axes, 1e-5f}};
        x = i % 2 ? kiln_emit(&b, KILN_OP_NORMALIZE, &attrs, &x, 1)
                  : kiln_emit_reduce(&b, KILN_REDUCE_MEAN, x, axes);
        assert_int_equal(
            expect_same_results(rig_end(&b, x), kiln_gpu_split_long_reductions),
            1 + (i % 2 ? cases[i / 2].normalization_nodes : cases[i / 2].reduction_nodes));
    }
}

static void one_long_axis_is_folded(void **state) {
    (void)state;
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(2, 3, 320 * 211));
    const kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, 1U << 2, 1e-5f}};
    x = kiln_emit(&b, KILN_OP_NORMALIZE, &attrs, &x, 1);
    /* Two steps of moments, three reshapes, and the normalisation. */
    assert_int_equal(expect_same_results(rig_end(&b, x), kiln_gpu_split_long_reductions), 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unfolding_keeps_the_results),
        cmocka_unit_test(long_statistics_are_taken_in_two_steps),
        cmocka_unit_test(one_long_axis_is_folded),
        cmocka_unit_test(a_wide_layer_is_cut_up_with_all_that_it_has_fused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
