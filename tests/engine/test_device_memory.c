/* Memory on a CUDA device: the caller's own, how much an engine takes, and running out of it. */
#include "engine/cuda_caller.h"
#include "engine/engine.h"
#include "support/expect.h"

#include <string.h>

enum {
    CHANNELS = 8,
    BATCH = 3,
    RUNS = 2,
    VALUES = BATCH * CHANNELS,
    DRIVER_ALLOWANCE = 64 << 20, /* for code, graphs and rounding */
    STRIDE = 64 /* floats from one buffer to the next; those between must stay as they are */
};

/* Two convolutions that multiply by 64 each, so the second of two chained runs overflows. */
static kiln_status build(kiln_engine **out_engine) {
    static const char cfg[] = "[net]\nwidth=1\nheight=1\nchannels=8\n"
                              "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n"
                              "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n";
    struct {
        int32_t header[5];
        struct {
            float bias[CHANNELS], weights[CHANNELS][CHANNELS];
        } layers[2];
    } weights = {.header = {0, 2}};
    for (int i = 0; i < CHANNELS; i++)
        weights.layers[0].weights[i][i] = weights.layers[1].weights[i][i] = 64;
    kiln_model *model;
    KILN_TRY(kiln_model_open_memory(&(kiln_memory_file){"net.cfg", cfg, strlen(cfg)},
                                    &(kiln_memory_file){"net.weights", &weights, sizeof weights},
                                    &model));
    kiln_build_options options = {
        .device = "cuda",
        .precision = KILN_PRECISION_FP16,
        .batches = (int[]){BATCH + 1},
        .batch_count = 1,
        .skip_tuning = true,
    };
    kiln_status status = kiln_engine_build(model, &options, out_engine);
    kiln_model_close(model);
    return status;
}

/* They are padded, on the caller's stream, and overflow FP16. */
static void chained_runs_are_redone_within_their_buffers(void **state) {
    (void)state;
    kiln_test_cuda cuda = kiln_test_enter_cuda();
    kiln_engine *engine = NULL;
    KILN_EXPECT_OK(build(&engine));
    float host[(RUNS + 1) * STRIDE], *device;
    for (size_t i = 0; i < KILN_COUNT_OF(host); i++)
        host[i] = i < VALUES ? (float)i : -1;
    void *stream;
    assert_int_equal(cuda.create_stream(&stream, 0), 0);
    assert_int_equal(cuda.allocate(&device, sizeof host), 0);
    assert_int_equal(cuda.upload(device, host, sizeof host), 0);

    kiln_context *context;
    KILN_EXPECT_OK(kiln_context_create(engine, &context));
    for (int run = 0; run < RUNS; run++) {
        const void *input = device + run * STRIDE;
        void *output = device + (run + 1) * STRIDE;
        kiln_request request = {
            &input, &output, BATCH, .on_device = true, .has_stream = true, .stream = stream};
        KILN_EXPECT_OK(kiln_context_submit(context, &request));
    }
    KILN_EXPECT_OK(kiln_context_wait(context));
    assert_int_equal(kiln_engine_describe(engine).precision, KILN_PRECISION_FP32);
    assert_int_equal(cuda.download(host, device, sizeof host), 0);
    for (int run = 1; run <= RUNS; run++)
        for (int i = 0; i < STRIDE; i++)
            assert_true(host[run * STRIDE + i] == (i < VALUES ? (float)(i << (12 * run)) : -1));
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
}

/* Takes the model. */
static kiln_status start(kiln_model *model, kiln_engine **out_engine, kiln_context **out_context) {
    kiln_build_options options = {"cuda", .skip_tuning = true, .allow_seeded_weights = true};
    kiln_status status = kiln_engine_build(model, &options, out_engine);
    kiln_model_close(model);
    *out_context = NULL;
    return status ? status : kiln_context_create(*out_engine, out_context);
}

static void an_engine_takes_its_weights_and_its_arena(void **state) {
    (void)state;
    kiln_test_cuda cuda = kiln_test_enter_cuda();
    long bare = kiln_test_cuda_bytes_used(&cuda);
    const char *const names[] = {"resnet50", "yolov3-tiny"};
    for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
        kiln_model *model;
        kiln_engine *engine;
        kiln_context *context;
        KILN_EXPECT_OK(kiln_model_open(names[i], NULL, &model));
        KILN_EXPECT_OK(start(model, &engine, &context));
        const void *zeros = memset(kiln_context_input_buffer(context, 0, 0), 0,
                                   kiln_engine_input(engine, 0, 0).bytes);
        KILN_EXPECT_OK(kiln_context_run(context, &(kiln_request){&zeros}));
        const kiln_session *session = kiln_context_session(context, 0);
        size_t weights = session->program->weight_bytes;
        long used = kiln_test_cuda_bytes_used(&cuda) - bare;
        print_message("%s: %ld bytes in use, for %zu of weights and %zu of arena\n", names[i], used,
                      weights, session->bytes);
        assert_true(used <= (long)(weights + session->bytes) + DRIVER_ALLOWANCE);
        kiln_context_destroy(context);
        kiln_engine_destroy(engine);
    }
}

/* Its ports are tiny, but it keeps 128 tensors of a billion values at once. */
static kiln_model *open_vast_network(void) {
    kiln_text cfg = {0};
    kiln_text_printf(&cfg, "[net]\nwidth=176\nheight=176\nchannels=8\n[upsample]\nstride=64\n");
    for (int i = 0; i < 128; i++)
        kiln_text_printf(&cfg, "[maxpool]\nsize=3\nstride=1\n");
    for (int i = 127; i >= 0; i--)
        kiln_text_printf(&cfg, "[shortcut]\nfrom=%d\nactivation=leaky\n", i);
    kiln_text_printf(&cfg, "[avgpool]\n");
    kiln_model *model;
    KILN_EXPECT_OK(kiln_model_open_memory(&(kiln_memory_file){"vast.cfg", cfg.data, cfg.length},
                                          NULL, &model));
    kiln_text_free(&cfg);
    return model;
}

static void running_out_is_an_error_that_keeps_nothing(void **state) {
    (void)state;
    kiln_test_cuda cuda = kiln_test_enter_cuda();
    long before = kiln_test_cuda_bytes_used(&cuda);
    kiln_engine *engine;
    kiln_context *context;
    kiln_status status = start(open_vast_network(), &engine, &context);
    print_message("%s\n", kiln_status_message(status));
    KILN_EXPECT_FAILURE(status, KILN_NO_MEMORY, "MB");
    kiln_engine_destroy(engine);
    assert_true(kiln_test_cuda_bytes_used(&cuda) - before <= DRIVER_ALLOWANCE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_takes_its_weights_and_its_arena),
        cmocka_unit_test(running_out_is_an_error_that_keeps_nothing),
        cmocka_unit_test(chained_runs_are_redone_within_their_buffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
