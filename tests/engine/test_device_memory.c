/* Padded, queued runs on a caller's CUDA memory and stream, through an FP16 overflow. */
#include "base/dynlib.h"
#include "support/expect.h"

#include <kiln/kiln.h>

#include <string.h>

enum {
    CHANNELS = 8,
    BATCH = 3,
    RUNS = 2,
    VALUES = BATCH * CHANNELS,
    STRIDE = 64 /* floats from one buffer to the next; those between must stay as they are */
};

/* The driver's calls give 0 for success. */
static struct driver {
    int (*retain_context)(void **out_context, int device);
    int (*set_context)(void *context);
    int (*create_stream)(void **out_stream, unsigned flags);
    int (*allocate)(float **out_pointer, size_t bytes);
    int (*upload)(float *to, const float *from, size_t bytes);
    int (*download)(float *to, const float *from, size_t bytes);
} cuda;

static const kiln_symbol symbols[] = {
    {"cuDevicePrimaryCtxRetain", offsetof(struct driver, retain_context)},
    {"cuCtxSetCurrent", offsetof(struct driver, set_context)},
    {"cuStreamCreate", offsetof(struct driver, create_stream)},
    {"cuMemAlloc_v2", offsetof(struct driver, allocate)},
    {"cuMemcpyHtoD_v2", offsetof(struct driver, upload)},
    {"cuMemcpyDtoH_v2", offsetof(struct driver, download)},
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

static void chained_runs_are_redone_within_their_buffers(void **state) {
    (void)state;
    kiln_engine *engine = NULL;
    kiln_status status = build(&engine);
    if (kiln_status_code(status) == KILN_UNAVAILABLE) {
        kiln_status_free(status);
        skip();
        return;
    }
    KILN_EXPECT_OK(status);
    KILN_EXPECT_OK(kiln_load_library((const char *[]){"libcuda.so.1", NULL}, symbols,
                                     KILN_COUNT_OF(symbols), &cuda));
    float host[(RUNS + 1) * STRIDE], *device;
    for (size_t i = 0; i < KILN_COUNT_OF(host); i++)
        host[i] = i < VALUES ? (float)i : -1;
    void *primary, *stream;
    assert_int_equal(cuda.retain_context(&primary, 0), 0);
    assert_int_equal(cuda.set_context(primary), 0);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chained_runs_are_redone_within_their_buffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
