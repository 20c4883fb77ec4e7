/* Fails each allocation of an engine's whole life in turn. LeakSanitizer watches for leaks. */
#include "measure/inputs.h"
#include "measure/verify.h"
#include "support/expect.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define CASE "tests/data/layers/darknet-shortcut/net"

/* The allocation to fail, counting down; it has been failed once this is negative. */
static atomic_long countdown = -1;

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size);

void *__wrap_malloc(size_t size) {
    return countdown-- == 0 ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return countdown-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size) {
    return countdown-- == 0 ? NULL : __real_realloc(old, size);
}

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return countdown-- == 0 ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

/* What the stages make, each for the next. A stage first frees what it made before. */
typedef struct life {
    char path[32];
    kiln_model *model;
    kiln_engine *engine;
    kiln_graph *graph;
    kiln_profile *profile;
} life;

static const kiln_build_options options = {.device = "cpu", .threads = 1};

static kiln_status build(life *l) {
    kiln_engine_destroy(l->engine);
    kiln_model_close(l->model);
    l->engine = NULL;
    KILN_TRY(kiln_model_open(CASE ".cfg", CASE ".weights", &l->model));
    return kiln_engine_build(l->model, &options, &l->engine);
}

static kiln_status save(life *l) {
    return kiln_engine_save(l->engine, l->model, l->path);
}

static kiln_status load(life *l) {
    kiln_graph_destroy(l->graph);
    kiln_model_close(l->model);
    l->graph = NULL;
    KILN_TRY(kiln_model_open(l->path, NULL, &l->model));
    return kiln_model_import(l->model, &options, KILN_IMPORT_TO_RUN, &l->graph);
}

static kiln_status verify(life *l) {
    kiln_arena arena = {0};
    kiln_verification job = {l->engine, l->graph, .bound = kiln_tolerance(KILN_PRECISION_FP32)};
    kiln_status status = kiln_seeded_inputs(l->graph, &arena, &job.inputs);
    if (!status)
        status = kiln_verify(&job, &arena);
    kiln_arena_free(&arena);
    assert_true(status || job.passed);
    return status;
}

static kiln_status profile(life *l) {
    kiln_profile_free(l->profile);
    kiln_profile_options timing = {.runs = 1, .warmup_runs = 1, .skip_ceilings = true};
    return kiln_engine_profile(l->engine, &timing, &l->profile);
}

static kiln_status report(life *l) {
    for (int format = KILN_REPORT_TEXT; format <= KILN_REPORT_TRTEXEC; format++) {
        char *text;
        KILN_TRY(kiln_profile_report(l->profile, format, &text));
        free(text);
    }
    return NULL;
}

static void fail_each_allocation(kiln_status (*stage)(life *), life *l) {
    for (long position = 0, failures = 0;; position++) {
        countdown = position;
        kiln_status status = stage(l);
        bool was_failed = countdown < 0;
        countdown = -1;
        if (!was_failed) {
            KILN_EXPECT_OK(status);
            assert_true(failures > 0);
            return;
        }
        failures += status != NULL;
        kiln_status_free(status);
    }
}

static void every_failed_allocation_is_an_error(void **state) {
    (void)state;
    kiln_status (*const stages[])(life *) = {build, save, load, verify, profile, report};
    life l = {.path = "/tmp/kiln-test-XXXXXX"};
    close(mkstemp(l.path));
    for (size_t i = 0; i < KILN_COUNT_OF(stages); i++)
        fail_each_allocation(stages[i], &l);
    kiln_profile_free(l.profile);
    kiln_graph_destroy(l.graph);
    kiln_engine_destroy(l.engine);
    kiln_model_close(l.model);
    unlink(l.path);
}

int main(void) {
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failed_allocation_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
