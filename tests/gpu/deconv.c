/* The rewrite of transposed convolutions, judged by the reference kernels. It needs no device. */
#include "backend/gpu/rewrites.h"
#include "base/random.h"
#include "gpu/rig.h"
#include "support/run.h"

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
    for (uint32_t seed = 0; seed < 300; seed++) {
        kiln_graph *graph = random_deconvolution(seed);
        const kiln_tensor *y = graph->outputs.items[0].tensor;
        kiln_arena arena = {0};
        void **inputs, **before, **after;
        KILN_EXPECT_OK(kiln_test_make_inputs(&arena, graph, seed, &inputs));
        KILN_EXPECT_OK(kiln_test_evaluate(&arena, graph, inputs, &before));
        KILN_EXPECT_OK(kiln_gpu_unfold_deconvolutions(graph));
        KILN_EXPECT_OK(kiln_test_evaluate(&arena, graph, inputs, &after));
        KILN_EXPECT_OK(kiln_test_compare(y, before[y->id], after[y->id], KILN_PRECISION_FP32));
        unfolded += graph->nodes.items[0]->op == KILN_OP_CONV;
        kiln_arena_free(&arena);
        kiln_graph_destroy(graph);
    }
    assert_in_range(unfolded, 100, 299);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(unfolding_keeps_the_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
