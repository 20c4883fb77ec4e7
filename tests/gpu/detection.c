/* DetectionOutput on a GPU, beyond the operator table: its two halves, and its ragged rows. */
#include "backend/gpu/rewrites.h"
#include "base/random.h"
#include "engine/cuda_caller.h"
#include "operators/case.h"
#include "support/expect.h"
#include "support/run.h"

#include <kiln/engine.h>
#include <string.h>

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

enum {
    IMAGES = 2,
    VALUES = IMAGES * 64,    /* of the input, which is both locations and scores */
    CELLS = IMAGES * 12 * 7, /* of the output */
};

static kiln_engine *build_detector(const char *device) {
    static const char prototxt[] =
        "input: 'x' input_shape { dim: 2 dim: 4 dim: 4 dim: 4 }\n"
        "layer { name: 'p' type: 'PriorBox' bottom: 'x' bottom: 'x' top: 'p'\n"
        "  prior_box_param { min_size: 2 } }\n"
        "layer { name: 'd' type: 'DetectionOutput' bottom: 'x' bottom: 'x' bottom: 'p' top: 'd'\n"
        "  detection_output_param { num_classes: 4 keep_top_k: 12 confidence_threshold: 0.8 } }\n";
    kiln_model *model;
    kiln_engine *engine;
    KILN_EXPECT_OK(kiln_model_open_memory(
        &(kiln_memory_file){"ssd.prototxt", prototxt, strlen(prototxt)}, NULL, &model));
    kiln_build_options options = {device, .batches = (int[]){IMAGES}, .batch_count = 1,
                                  .skip_tuning = true, .allow_seeded_weights = true};
    KILN_EXPECT_OK(kiln_engine_build(model, &options, &engine));
    kiln_model_close(model);
    return engine;
}

/* Returns how many rows are real. */
static int64_t detect(const char *device, const float *x, float *out_rows, bool on_device) {
    kiln_engine *engine = build_detector(device);
    kiln_context *context;
    KILN_EXPECT_OK(kiln_context_create(engine, &context));
    kiln_request request = {(const void *[]){x}, (void *[]){out_rows}, .on_device = on_device};
    KILN_EXPECT_OK(kiln_context_run(context, &request));
    int64_t rows = kiln_context_output(context, 0).shape.dims[2];
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    return rows;
}

static void rows_reach_host_and_device_memory(void **state) {
    (void)state;
    float x[VALUES], expected[CELLS], actual[CELLS], *memory;
    kiln_random_fill(1, -1, 1, x, VALUES);
    int64_t rows = detect("cpu", x, expected, false);
    assert_in_range(rows, IMAGES + 1, CELLS / 7 - 1);

    kiln_test_cuda cuda = kiln_test_enter_cuda();
    assert_int_equal(detect("cuda", x, actual, false), rows);
    assert_true(kiln_test_disagreement(expected, actual, rows * 7) < 1e-6);

    assert_int_equal(cuda.allocate(&memory, sizeof x + sizeof actual), 0);
    assert_int_equal(cuda.upload(memory, x, sizeof x), 0);
    detect("cuda", memory, memory + VALUES, true);
    assert_int_equal(cuda.download(expected, memory + VALUES, sizeof expected), 0);
    assert_memory_equal(expected, actual, rows * 7 * sizeof *actual);
    assert_true(expected[rows * 7] == -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(splitting_keeps_every_bit),
                                       cmocka_unit_test(rows_reach_host_and_device_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
