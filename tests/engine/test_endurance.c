/* Memory stays flat over many runs, and over many engines built and destroyed.
 *
 * `test_engine_endurance DEVICE RUNS CYCLES` is the long form. */
#include "engine/cuda_caller.h"
#include "engine/engine.h"
#include "support/expect.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CASE "tests/data/layers/darknet-shortcut/net"

enum {
    /* Work is done in this many parts, of which the first warms the allocators and drivers up. */
    PARTS = 5,
    SMALLEST_CHUNK = 32,     /* the least that a call of malloc takes from the heap */
    DRIVER_SLACK = 64 << 10, /* what a driver's own threads and pools may gain in a part */
};

typedef struct trial {
    const char *device;
    long runs, cycles;
} trial;

/* In bytes. The heap and the address space are exact where resident memory is not. */
typedef struct usage {
    long heap, mapped, device;
} usage;

static kiln_test_cuda cuda; /* zero on other devices */

/* A driver that runs on the processor takes its device memory from the heap. */
static usage measure_usage(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    assert_true(file && fgets(line, sizeof line, file));
    fclose(file);
    usage now = {(long)mallinfo2().uordblks, strtol(line, NULL, 10) * sysconf(_SC_PAGESIZE)};
    now.device = cuda.get_memory ? kiln_test_cuda_bytes_used(&cuda) : 0;
    return now;
}

static usage least(usage a, usage b) {
    return (usage){kiln_min(a.heap, b.heap), kiln_min(a.mapped, b.mapped),
                   kiln_min(a.device, b.device)};
}

typedef struct worker {
    kiln_build_options options;
    kiln_engine *engine;
    kiln_context *context;
} worker;

static void build(worker *w) {
    kiln_model *model;
    KILN_EXPECT_OK(kiln_model_open(CASE ".cfg", CASE ".weights", &model));
    kiln_status status = kiln_engine_build(model, &w->options, &w->engine);
    kiln_model_close(model);
    if (kiln_status_code(status) == KILN_UNAVAILABLE) {
        kiln_status_free(status);
        skip();
    }
    KILN_EXPECT_OK(status);
    KILN_EXPECT_OK(kiln_context_create(w->engine, &w->context));
}

static void run(worker *w) {
    const void *input = memset(kiln_context_input_buffer(w->context, 0, 0), 0,
                               kiln_engine_input(w->engine, 0, 0).bytes);
    KILN_EXPECT_OK(kiln_context_run(w->context, &(kiln_request){&input}));
}

static void destroy(worker *w) {
    kiln_context_destroy(w->context);
    kiln_engine_destroy(w->engine);
}

static void cycle(worker *w) {
    destroy(w);
    build(w);
    run(w);
}

/* A leak shows in every part. A pool or a table that grows once does not. */
static void expect_flat_memory(const char *device, void (*work)(worker *), long count) {
    bool is_cpu = strcmp(device, "cpu") == 0;
    bool has_driver = !is_cpu && strcmp(device, "reference") != 0;
    if (strcmp(device, "cuda") == 0)
        cuda = kiln_test_enter_cuda();
    worker w = {{device, .threads = is_cpu && work == cycle ? 2 : 1, .skip_tuning = true}};
    build(&w);
    usage first = {0}, last = {0}, growth = {LONG_MAX, LONG_MAX, LONG_MAX};
    for (int part = 0; part < PARTS; part++) {
        for (long i = 0; i < count / PARTS; i++)
            work(&w);
        usage now = measure_usage();
        if (part == 0)
            first = now;
        else
            growth = least(growth, (usage){now.heap - last.heap, now.mapped - last.mapped,
                                           now.device - last.device});
        last = now;
    }
    destroy(&w);
    print_message("%ld on %s: after the first fifth, the heap grew by %ld bytes, mappings by %ld "
                  "and device memory by %ld\n",
                  count, device, last.heap - first.heap, last.mapped - first.mapped,
                  last.device - first.device);
    long slack = has_driver ? DRIVER_SLACK : 0;
    assert_true(growth.heap < kiln_max(count / PARTS * SMALLEST_CHUNK, slack));
    assert_true(growth.mapped <= 4 * slack && growth.device <= 0);
}

static void runs_take_no_memory(void **state) {
    const trial *t = *state;
    expect_flat_memory(t->device, run, t->runs);
}

static void engines_give_their_memory_back(void **state) {
    const trial *t = *state;
    expect_flat_memory(t->device, cycle, t->cycles);
}

static int endure(trial t) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(runs_take_no_memory, &t),
        cmocka_unit_test_prestate(engines_give_their_memory_back, &t),
    };
    return cmocka_run_group_tests_name(t.device, tests, NULL, NULL);
}

int main(int argc, char **argv) {
#ifdef __SANITIZE_ADDRESS__
    return KILN_TEST_SKIPPED; /* it holds freed memory back */
#endif
    if (argc == 4)
        return endure((trial){argv[1], strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10)});
    static const trial trials[] = {
        {"cpu", 10000, 100}, {"reference", 200, 200}, {"opencl", 500, 25}, {"cuda", 10000, 50}};
    int failures = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(trials); i++)
        failures += endure(trials[i]);
    return failures;
}
