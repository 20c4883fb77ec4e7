/* Building and running on a GPU: the cache, the tuner, FP16 safety, and ports. */
#include "base/file.h"
#include "gpu/rig.h"

#include <ftw.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/kiln-gpu-test-XXXXXX";

/* What a build told its observer. */
typedef struct witness {
    int compiles, tunes;
    bool cancels;
    char notice[200];
} witness;

static void note(void *user, const char *message) {
    witness *seen = user;
    snprintf(seen->notice, sizeof seen->notice, "%s", message);
}

static bool follow(void *user, const char *task, int64_t done, int64_t total) {
    witness *seen = user;
    seen->compiles += strstr(task, "compiling") && done == total ? (int)total : 0;
    seen->tunes += strstr(task, "tuning") != NULL;
    return !seen->cancels;
}

static kiln_tensor *scale_by(kiln_builder *b, const char *layer, kiln_tensor *x, float factor) {
    float weights[8];
    for (int i = 0; i < 8; i++)
        weights[i] = factor * (1 + (float)i / 16);
    kiln_begin_layer(b, layer, "test");
    return kiln_emit_conv(b, x, kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(8, 1, 1, 1), weights),
                          NULL, kiln_square_window(1, 1, 0), 8);
}

/* Four steps, of which the middle two have one shape. The last hides any overflow in a sigmoid. */
static kiln_graph *chain(float second, float third) {
    kiln_builder b = rig_begin();
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(1, 8, 6, 6));
    x = scale_by(&b, "third", scale_by(&b, "second", scale_by(&b, "in", x, 1), second), third);
    x = scale_by(&b, "out", x, 1);
    x->producer->activation.kind = KILN_ACT_SIGMOID;
    return rig_end(&b, x);
}

/* Builds the plain chain, checks its answers, and says what the build had to do. */
static witness build_chain(kiln_device *device, kiln_compile_options options,
                           kiln_blob **out_kernels) {
    witness seen = {0};
    options.precision = KILN_PRECISION_FP16;
    options.observer = &(kiln_observer){note, follow, &seen};
    kiln_graph *graph = chain(1, 1);
    rig r = rig_build(device, graph, options);
    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    assert_true(rig_disagreement(&r, graph) < 2e-3);
    if (out_kernels)
        *out_kernels = kiln_blob_retain(r.program->kernels);
    rig_free(&r);
    kiln_graph_destroy(graph);
    return seen;
}

static const kiln_compile_options untuned = {.skip_tuning = true};

static void use_cache(kiln_device *device, const char *name) {
    char path[200];
    snprintf(path, sizeof path, "%s/%s-%s", folder, device->backend->name, name);
    setenv("KILN_CACHE_DIR", path, 1);
}

static void damaged_entries_are_rebuilt(void **state) {
    use_cache(*state, "damaged");
    assert_int_equal(build_chain(*state, untuned, NULL).compiles, 3);
    assert_int_equal(build_chain(*state, untuned, NULL).compiles, 0);

    char pattern[300];
    snprintf(pattern, sizeof pattern, "%s/kernels/*", getenv("KILN_CACHE_DIR"));
    glob_t entries;
    assert_int_equal(glob(pattern, 0, NULL, &entries), 0);
    assert_int_equal(entries.gl_pathc, 3);
    assert_int_equal(truncate(entries.gl_pathv[0], 5), 0);
    FILE *file = fopen(entries.gl_pathv[1], "r+b");
    assert_non_null(file);
    fseek(file, -100, SEEK_END);
    fputs("damage", file);
    fclose(file);
    globfree(&entries);
    assert_int_equal(build_chain(*state, untuned, NULL).compiles, 2);
    assert_int_equal(build_chain(*state, untuned, NULL).compiles, 0);
}

static void a_program_carries_its_kernels(void **state) {
    setenv("KILN_CACHE_DIR", "/dev/null/unwritable", 1);
    kiln_blob *kernels;
    assert_int_equal(build_chain(*state, untuned, &kernels).compiles, 3);
    const kiln_compile_options options = {.skip_tuning = true, .kernels = kernels};
    assert_int_equal(build_chain(*state, options, NULL).compiles, 0);
    ((char *)kernels->data)[kernels->size - 100] ^= 1;
    assert_int_equal(build_chain(*state, options, NULL).compiles, 1);
    kiln_blob_release(kernels);
}

static void tuning_is_done_once_and_can_be_cancelled(void **state) {
    kiln_device *device = *state;
    use_cache(device, "tuned");
    setenv("KILN_GPU_CANDIDATES", "2", 1);
    witness seen = {.cancels = true};
    kiln_program *program;
    kiln_status status = device->backend->compile(
        device, chain(1, 1),
        &(kiln_compile_options){KILN_PRECISION_FP16,
                                .observer = &(kiln_observer){0, follow, &seen}},
        &program);
    assert_int_equal(kiln_status_code(status), KILN_CANCELLED);
    assert_null(program);
    kiln_status_free(status);

    seen = build_chain(device, (kiln_compile_options){0}, NULL);
    assert_int_equal(seen.compiles, 3 * 2);
    assert_true(seen.tunes > 0);
    seen = build_chain(device, (kiln_compile_options){0}, NULL);
    assert_int_equal(seen.compiles + seen.tunes, 0);
    unsetenv("KILN_GPU_CANDIDATES");
}

static void a_hidden_overflow_is_reported_once(void **state) {
    use_cache(*state, "tuned");
    kiln_graph *graph = chain(300, 300);
    rig r = rig_build(*state, graph, (kiln_compile_options){KILN_PRECISION_FP16, true});
    assert_int_equal(rig_run(&r), 2);
    const float *y = r.outputs[0];
    for (int i = 0; i < 8 * 6 * 6; i++)
        assert_true(isnan(y[i]));

    /* A caller that never waits finds NaN in the device's own copy too. */
    for (int step = 0; step < 4; step++)
        KILN_EXPECT_OK(r.backend->run_step(r.session, step));
    memset(r.outputs[0], 0, sizeof *y);
    KILN_EXPECT_OK(r.backend->read_tensor(
        r.session, r.program->plan->graph->outputs.items[0].tensor, r.outputs[0]));
    assert_true(isnan(y[0]));
    int step;
    KILN_EXPECT_OK(r.backend->wait(r.session, &step));
    assert_int_equal(step, 2);

    memset(r.inputs[0], 0, sizeof(float[8 * 6 * 6]));
    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    assert_true(rig_disagreement(&r, graph) < 1e-6);
    rig_free(&r);
    kiln_graph_destroy(graph);
}

static void extreme_weights_are_built_in_fp32(void **state) {
    use_cache(*state, "tuned");
    for (int is_large = 0; is_large < 2; is_large++) {
        witness seen = {0};
        kiln_graph *graph = is_large ? chain(1e7f, 1e-7f) : chain(1e-7f, 1e7f);
        const kiln_observer observer = {note, NULL, &seen};
        rig r = rig_build(*state, graph,
                          (kiln_compile_options){KILN_PRECISION_FP16, true, .observer = &observer});
        assert_int_equal(r.program->precision, KILN_PRECISION_FP32);
        assert_non_null(strstr(seen.notice, "'second'"));
        assert_non_null(strstr(seen.notice, is_large ? "overflow" : "too small"));
        assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
        assert_true(rig_disagreement(&r, graph) < 1e-5);
        rig_free(&r);
        kiln_graph_destroy(graph);
    }
}

static kiln_tensor *absolute(kiln_builder *b, kiln_tensor *x) {
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_ABS});
}

/* Its inputs are strided, and its result is two of the outputs. */
static void detections_reach_two_outputs(void **state) {
    use_cache(*state, "detections");
    enum {
        PRIORS = 6
    };
    float priors[2][PRIORS][4];
    for (int i = 0; i < PRIORS * 4; i++) {
        priors[0][i / 4][i % 4] = 0.025f * (float)i + (i % 4 >= 2 ? 0.2f : 0);
        priors[1][i / 4][i % 4] = 0.1f;
    }
    kiln_builder b = rig_begin();
    kiln_tensor *x = absolute(&b, kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(2, 42)));
    kiln_tensor *inputs[] = {
        kiln_emit_slice(&b, x, 1, 0, 4 * PRIORS), kiln_emit_slice(&b, x, 1, 4 * PRIORS, 3 * PRIORS),
        kiln_add_constant(&b, KILN_FLOAT32, KILN_SHAPE(1, 2, 4 * PRIORS), priors)};
    kiln_attrs attrs = {
        .detection_output = {KILN_BOX_CENTRE_SIZE, 3, 0, -1, 5, true, false, 0.1f, 0.45f, 1}};
    kiln_tensor *boxes = kiln_emit(&b, KILN_OP_DETECTION_OUTPUT, &attrs, inputs, 3);
    kiln_add_output(&b, "boxes", boxes);
    kiln_add_output(&b, "x", x);
    kiln_graph *graph = rig_end(&b, boxes);

    rig r = rig_build(*state, graph, (kiln_compile_options){KILN_PRECISION_FP32, true});
    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    assert_true(rig_disagreement(&r, graph) < 1e-6);
    rig_free(&r);
    kiln_graph_destroy(graph);
}

/* Its ports cross in several pieces, unless they are the session's own. */
static void queued_runs_each_deliver_their_outputs(void **state) {
    use_cache(*state, "queued");
    const int64_t count = 700001;
    kiln_builder b = rig_begin();
    kiln_graph *graph =
        rig_end(&b, absolute(&b, kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(count))));
    rig r = rig_build(*state, graph, (kiln_compile_options){KILN_PRECISION_FP32, true});
    float *zeros = calloc(count, sizeof *zeros), *second = malloc(count * sizeof *second);
    assert_true(zeros && second);
    memset(second, 0xff, count * sizeof *second);
    KILN_EXPECT_OK(
        r.backend->submit(r.session, &(kiln_bindings){(const void *const *)r.inputs, r.outputs}));
    KILN_EXPECT_OK(r.backend->submit(
        r.session, &(kiln_bindings){(const void *[]){zeros}, (void *[]){second}}));
    int step;
    KILN_EXPECT_OK(r.backend->wait(r.session, &step));
    assert_true(rig_disagreement(&r, graph) == 0);
    assert_memory_equal(second, zeros, count * sizeof *second);

    float *own_input = r.backend->host_buffer(r.session, false, 0);
    r.inputs[0] = memcpy(own_input, r.inputs[0], count * sizeof *own_input);
    r.outputs[0] = r.backend->host_buffer(r.session, true, 0);
    assert_int_equal(rig_run(&r), KILN_NO_OVERFLOW);
    assert_true(rig_disagreement(&r, graph) == 0);
    free(zeros);
    free(second);
    rig_free(&r);
    kiln_graph_destroy(graph);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_entries_are_rebuilt),
        cmocka_unit_test(a_program_carries_its_kernels),
        cmocka_unit_test(tuning_is_done_once_and_can_be_cancelled),
        cmocka_unit_test(a_hidden_overflow_is_reported_once),
        cmocka_unit_test(extreme_weights_are_built_in_fp32),
        cmocka_unit_test(detections_reach_two_outputs),
        cmocka_unit_test(queued_runs_each_deliver_their_outputs),
    };
    if (!mkdtemp(folder))
        return 1;
    unsetenv("KILN_GPU_CANDIDATE");
    int status = rig_run_on_gpus(tests, KILN_COUNT_OF(tests));
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return status;
}
