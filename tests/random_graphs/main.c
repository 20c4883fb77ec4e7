/* Runs random graphs on a device, in each precision that it has, against the reference kernels.
 *
 *   test_random_graphs [DEVICE [FIRST_SEED [COUNT [THREADS]]]]
 *
 * With a COUNT of 1, a graph that fails is printed as the device saw it. */
#include "engine/device.h"
#include "optimize/optimize.h"
#include "random_graphs/generator.h"
#include "support/expect.h"
#include "support/run.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    DEFAULT_COUNT = 300
};

static kiln_status check_graph(kiln_arena *arena, kiln_device *device, const kiln_graph *graph,
                               uint32_t seed) {
    void **inputs, **expected, **actual;
    double *magnitudes;
    KILN_TRY(kiln_test_make_inputs(arena, graph, seed, &inputs));
    KILN_TRY(kiln_test_evaluate(arena, graph, inputs, &expected));
    KILN_TRY(kiln_find_magnitudes(arena, graph, expected, &magnitudes));
    kiln_precision last = device->has_fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
    for (kiln_precision precision = KILN_PRECISION_FP32; precision <= last; precision++) {
        kiln_compile_options options = {.precision = precision, .skip_tuning = true};
        kiln_status status = kiln_test_run(arena, device, graph, &options, inputs, &actual);
        for (int port = 0; !status && port < graph->outputs.count; port++) {
            const kiln_tensor *output = graph->outputs.items[port].tensor;
            status = kiln_judge_tensor(output, expected[output->id], actual[port],
                                       magnitudes[output->id], precision);
        }
        KILN_TRY(kiln_annotate(status, "%s", kiln_precision_name(precision)));
    }
    return NULL;
}

static bool check_seed(kiln_device *device, uint32_t seed, bool prints_graph) {
    kiln_arena arena = {0};
    kiln_graph *graph;
    kiln_status status = kiln_random_graph(seed, &graph);
    if (!status)
        status = check_graph(&arena, device, graph, seed);
    bool passed = !status;
    if (!passed)
        fprintf(stderr, "seed %u: %s\n", seed, kiln_status_message(status));
    if (!passed && graph && prints_graph) {
        kiln_status_free(kiln_optimize(graph));
        kiln_print_graph(graph);
    }
    kiln_status_free(status);
    kiln_graph_destroy(graph);
    kiln_arena_free(&arena);
    return passed;
}

static long number_at(int argc, char **argv, int index, long fallback) {
    if (index >= argc)
        return fallback;
    char *end;
    long value = strtol(argv[index], &end, 10);
    return *end || end == argv[index] ? -1 : value;
}

int main(int argc, char **argv) {
    const char *id = argc > 1 ? argv[1] : "cpu";
    long first = number_at(argc, argv, 2, 1), count = number_at(argc, argv, 3, DEFAULT_COUNT);
    long threads = number_at(argc, argv, 4, 1);
    if (first < 0 || count < 1 || threads < 1 || argc > 5) {
        fprintf(stderr, "usage: %s [DEVICE [FIRST_SEED [COUNT [THREADS]]]]\n", argv[0]);
        return 2;
    }
    kiln_device *device;
    kiln_status status = kiln_test_open_device(id, (int)threads, &device);
    if (status) {
        fprintf(stderr, "%s: %s\n", id, kiln_status_message(status));
        int exit_status = kiln_status_code(status) == KILN_UNAVAILABLE ? KILN_TEST_SKIPPED : 2;
        kiln_status_free(status);
        return exit_status;
    }
    int failures = 0;
    for (long seed = first; seed < first + count; seed++)
        failures += !check_seed(device, (uint32_t)seed, count == 1);
    printf("%s: %ld graphs from seed %ld, %d failed\n", id, count, first, failures);
    kiln_device_close(device);
    return failures > 0;
}
