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

typedef struct life {
    kiln_arena arena;
    kiln_model *model, *saved;
    kiln_engine *engine;
    kiln_graph *graph;
    kiln_profile *profile;
} life;

static kiln_status live(life *l, const char *path) {
    kiln_build_options options = {.device = "cpu", .threads = 1};
    KILN_TRY(kiln_model_open(CASE ".cfg", CASE ".weights", &l->model));
    KILN_TRY(kiln_engine_build(l->model, &options, &l->engine));
    KILN_TRY(kiln_engine_save(l->engine, l->model, path));
    KILN_TRY(kiln_model_open(path, NULL, &l->saved));
    KILN_TRY(kiln_model_import(l->saved, &options, KILN_IMPORT_TO_RUN, &l->graph));

    kiln_verification job = {l->engine, l->graph, .bound = kiln_tolerance(KILN_PRECISION_FP32)};
    KILN_TRY(kiln_seeded_inputs(l->graph, &l->arena, &job.inputs));
    KILN_TRY(kiln_verify(&job, &l->arena));
    assert_true(job.passed);

    kiln_profile_options timing = {.runs = 1, .warmup_runs = 1, .skip_ceilings = true};
    KILN_TRY(kiln_engine_profile(l->engine, &timing, &l->profile));
    for (int format = KILN_REPORT_TEXT; format <= KILN_REPORT_TRTEXEC; format++) {
        char *text;
        KILN_TRY(kiln_profile_report(l->profile, format, &text));
        free(text);
    }
    return NULL;
}

static void every_failed_allocation_is_an_error(void **state) {
    (void)state;
    char path[] = "/tmp/kiln-test-XXXXXX";
    close(mkstemp(path));
    int failures = 0;
    bool was_failed = true;
    for (long position = 0; was_failed; position++) {
        life l = {0};
        countdown = position;
        kiln_status status = live(&l, path);
        was_failed = countdown < 0;
        countdown = -1;
        failures += status != NULL;
        if (!was_failed)
            KILN_EXPECT_OK(status);
        kiln_status_free(status);
        kiln_profile_free(l.profile);
        kiln_graph_destroy(l.graph);
        kiln_engine_destroy(l.engine);
        kiln_model_close(l.saved);
        kiln_model_close(l.model);
        kiln_arena_free(&l.arena);
    }
    unlink(path);
    assert_true(failures > 100);
}

int main(void) {
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failed_allocation_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
