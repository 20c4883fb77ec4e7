/* The tensor-core convolutions in the tilings that the operator table alone would not reach.
 *
 *   test_cuda_tilings [K N]    runs the Kth of every N cases, counted from 1
 *
 * Each case is forced to a different candidate, first as it stands and then on a device that claims
 * two multiprocessors. There a small case is many tiles to each group, as a large one is on the
 * whole device, and so the rings wrap and the teams take turns. */
#include "backend/cuda/device.h"
#include "base/random.h"
#include "operators/case.h"
#include "support/expect.h"
#include "support/run.h"

#include <stdio.h>
#include <stdlib.h>

#define CANDIDATES "48"

/* Returns whether it failed. */
static bool check(kiln_gpu_device *device, const operator_case *test, int units,
                  uint32_t candidate) {
    char number[16];
    snprintf(number, sizeof number, "%u", candidate % 1000);
    setenv("KILN_GPU_CANDIDATE", number, 1);
    int real_units = device->compute_units;
    device->compute_units = units;
    kiln_builder b = {0};
    kiln_status status = case_build(test, &(case_builder){&b, .is_embedded = true});
    if (!status)
        status =
            kiln_test_check(&device->base, b.graph, &(kiln_compile_options){KILN_PRECISION_FP16});
    if (status)
        printf("FAILED %s, candidate %s on %d units\n    %s\n", test->name, number, units,
               kiln_status_message(status));
    bool failed = status != NULL;
    device->compute_units = real_units;
    kiln_status_free(status);
    kiln_graph_destroy(b.graph);
    return failed;
}

int main(int argc, char **argv) {
    long shard = argc == 3 ? strtol(argv[1], NULL, 10) - 1 : 0;
    long shard_count = argc == 3 ? kiln_max(strtol(argv[2], NULL, 10), 1) : 1;
    kiln_device *device;
    kiln_status status = kiln_test_open_device("cuda", 1, &device);
    if (status) {
        printf("%s\n", kiln_status_message(status));
        kiln_status_free(status);
        return KILN_TEST_SKIPPED;
    }
    setenv("KILN_GPU_CANDIDATES", CANDIDATES, 1);
    kiln_gpu_device *gpu = (kiln_gpu_device *)device;
    const operator_case *const families[] = {conv_cases, chain_cases};
    int index = 0, ran = 0, failed = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(families); i++) {
        for (const operator_case *test = families[i]; test->name; test++) {
            if (index++ % shard_count != shard)
                continue;
            failed += check(gpu, test, gpu->compute_units, kiln_random_bits(1, index));
            failed += check(gpu, test, 2, kiln_random_bits(2, index));
            ran += 2;
        }
    }
    printf("%s: %d cases ran, %d failed\n", device->id, ran, failed);
    device->backend->close(device);
    return failed || !ran;
}
