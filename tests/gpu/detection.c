/* The two halves of DetectionOutput define the same operator as the whole. */
#include "backend/gpu/rewrites.h"
#include "operators/case.h"
#include "support/expect.h"
#include "support/run.h"

static void splitting_keeps_every_bit(void **state) {
    (void)state;
    for (const operator_case *test = detection_cases; test->name; test++) {
        kiln_builder b = {0};
        KILN_EXPECT_OK(case_build(test, &(case_builder){&b}));
        const kiln_tensor *rows = b.graph->outputs.items[0].tensor;
        kiln_arena arena = {0};
        void **inputs, **before, **after;
        KILN_EXPECT_OK(kiln_test_make_inputs(&arena, b.graph, 1, &inputs));
        KILN_EXPECT_OK(kiln_test_evaluate(&arena, b.graph, inputs, &before));
        KILN_EXPECT_OK(kiln_gpu_split_detection_outputs(b.graph));
        assert_int_equal(rows->producer->op, KILN_OP_MERGE_BOXES);
        KILN_EXPECT_OK(kiln_test_evaluate(&arena, b.graph, inputs, &after));
        assert_memory_equal(before[rows->id], after[rows->id], kiln_tensor_bytes(rows));
        kiln_arena_free(&arena);
        kiln_graph_destroy(b.graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(splitting_keeps_every_bit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
