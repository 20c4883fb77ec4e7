#include "backend/gpu/stopwatch.h"

#include "backend/gpu/program.h"
#include "base/random.h"
#include "base/sort.h"

#include <math.h>
#include <stdlib.h>

enum {
    NOISE_BYTES = 1 << 22,
    MAX_LAUNCHES = 16,
    MAX_RUNS = 25,
    SEQUENCE_US = 200, /* long enough to hide the gap between two sequences */
    SCRATCH = KILN_STAND_IN_KINDS,
};

static int stand_in_kind(const kiln_plan *plan, int step, const kiln_gpu_argument *argument) {
    if (argument->kind != KILN_GPU_VIEW)
        return argument->kind == KILN_GPU_PACKED ? KILN_STAND_IN_WEIGHTS : SCRATCH;
    const kiln_step *timed = plan->steps.items[step];
    for (int i = 0; i < timed->outputs.count; i++) {
        if (kiln_plan_view(plan, timed->outputs.items[i])->buffer == argument->view->buffer)
            return KILN_STAND_IN_OUTPUTS;
    }
    return KILN_STAND_IN_INPUTS;
}

/* Lays a kernel's arguments end to end in the memory of their kind, and gives the ends. */
static void place_arguments(const kiln_gpu_stopwatch *watch, int step,
                            const kiln_gpu_kernel *kernel, kiln_gpu_memory *scratch,
                            size_t ends[SCRATCH + 1], kiln_gpu_address *addresses_or_null) {
    for (int i = 0; i < kernel->arguments.count; i++) {
        const kiln_gpu_argument *argument = &kernel->arguments.items[i];
        if (argument->kind == KILN_GPU_VIEW && !argument->view)
            continue;
        int kind = stand_in_kind(watch->lowered->plan, step, argument);
        kiln_gpu_address address = {kind == SCRATCH ? scratch : watch->stand_ins[kind], ends[kind]};
        size_t bytes = kind == SCRATCH ? argument->scratch_bytes : argument->packing.bytes;
        if (argument->kind == KILN_GPU_VIEW) {
            address = kiln_gpu_view_address(address, argument->view);
            bytes = argument->view->buffer->bytes;
        }
        ends[kind] += kiln_gpu_room(bytes);
        if (addresses_or_null)
            addresses_or_null[i] = address;
    }
}

void kiln_gpu_stopwatch_reserve(kiln_gpu_stopwatch *watch, int step) {
    const kiln_gpu_task *task = &watch->lowered->tasks.items[step];
    for (int i = 0; i < task->candidates.count; i++) {
        size_t ends[SCRATCH + 1] = {0};
        place_arguments(watch, step, &task->candidates.items[i], NULL, ends, NULL);
        for (int kind = 0; kind < KILN_STAND_IN_KINDS; kind++)
            watch->bytes[kind] = kiln_max(watch->bytes[kind], ends[kind]);
    }
}

kiln_status kiln_gpu_allocate_noise(kiln_gpu_device *device, kiln_gpu_queue *queue, size_t bytes,
                                    kiln_gpu_memory **out_memory) {
    const kiln_gpu_driver *driver = device->driver;
    KILN_TRY(driver->allocate(device, bytes + KILN_GPU_SLACK, out_memory));
    kiln_blob *noise;
    KILN_TRY(kiln_blob_create(kiln_min(NOISE_BYTES, bytes), &noise));
    /* Each word is two halves of magnitude 1/32 to 1/4, and also one small, normal float. */
    uint32_t *words = noise->data;
    for (uint32_t i = 0; i < noise->size / sizeof *words; i++)
        words[i] = (kiln_random_bits(1, i) & 0x87ff87ffU) + 0x2c002800U;
    kiln_status status = NULL;
    for (size_t done = 0; done < bytes && !status; done += noise->size)
        status = driver->upload(queue, (kiln_gpu_address){*out_memory, done}, noise->data,
                                kiln_min(noise->size, bytes - done));
    status = kiln_gpu_finish_after(driver, queue, status);
    kiln_blob_release(noise);
    return status;
}

kiln_status kiln_gpu_stopwatch_start(kiln_gpu_stopwatch *watch) {
    const kiln_gpu_driver *driver = watch->device->driver;
    KILN_TRY(driver->create_queue(watch->device, &watch->queue));
    KILN_TRY(driver->allocate(watch->device, sizeof(int), &watch->overflow));
    for (int kind = 0; kind < KILN_STAND_IN_KINDS; kind++)
        KILN_TRY(kiln_gpu_allocate_noise(watch->device, watch->queue, watch->bytes[kind],
                                         &watch->stand_ins[kind]));
    return NULL;
}

void kiln_gpu_stopwatch_stop(kiln_gpu_stopwatch *watch) {
    const kiln_gpu_driver *driver = watch->device->driver;
    driver->destroy_queue(watch->queue);
    driver->release(watch->device, watch->overflow);
    for (int kind = 0; kind < KILN_STAND_IN_KINDS; kind++)
        driver->release(watch->device, watch->stand_ins[kind]);
}

static kiln_status time_sequence(const kiln_gpu_driver *driver, kiln_gpu_sequence *sequence,
                                 double budget_ms, double *out_ms) {
    double times[MAX_RUNS];
    KILN_TRY(driver->time_runs(sequence, 2, times)); /* the first run warms up */
    *out_ms = times[1];
    int runs = (int)fmin(MAX_RUNS, budget_ms / fmax(times[1], 1e-3));
    if (runs < 3)
        return NULL;
    KILN_TRY(driver->time_runs(sequence, runs, times));
    *out_ms = kiln_median(times, runs);
    return NULL;
}

static kiln_status time_launch(kiln_gpu_stopwatch *watch, const kiln_gpu_launch *launch,
                               double budget_ms, double *out_us) {
    const kiln_gpu_driver *driver = watch->device->driver;
    /* All of a task's candidates get the same count, and so the same share of the gaps. */
    double estimate = watch->lowered->tasks.items[launch->step].candidates.items[0].estimate_us;
    int count = (int)fmax(1, fmin(MAX_LAUNCHES, ceil(SEQUENCE_US / estimate)));
    kiln_gpu_launch launches[MAX_LAUNCHES];
    for (int i = 0; i < count; i++) {
        launches[i] = *launch;
        launches[i].step += i; /* some kernels walk memory backwards in odd steps */
    }
    kiln_gpu_sequence *sequence = NULL;
    double ms = 0;
    kiln_status status = driver->create_sequence(watch->queue, launches, count, &sequence);
    if (!status)
        status = time_sequence(driver, sequence, budget_ms, &ms);
    driver->destroy_sequence(sequence);
    *out_us = 1e3 * ms / count;
    return status;
}

kiln_status kiln_gpu_stopwatch_time(kiln_gpu_stopwatch *watch, int step,
                                    const kiln_gpu_kernel *kernel, kiln_gpu_function *function,
                                    double budget_ms, double *out_us) {
    kiln_gpu_device *device = watch->device;
    kiln_gpu_address *addresses = calloc(kernel->arguments.count + 1, sizeof *addresses);
    if (!addresses)
        return kiln_no_memory();
    size_t needs[SCRATCH + 1] = {0}, ends[SCRATCH + 1] = {0};
    place_arguments(watch, step, kernel, NULL, needs, NULL);
    kiln_gpu_memory *scratch = NULL; /* a fresh one, since kernels count on its zeros */
    kiln_status status =
        needs[SCRATCH] ? device->driver->allocate(device, needs[SCRATCH], &scratch) : NULL;
    if (!status) {
        place_arguments(watch, step, kernel, scratch, ends, addresses);
        const kiln_gpu_launch launch = {kernel, function,          step,
                                        false,  {watch->overflow}, addresses};
        status = time_launch(watch, &launch, budget_ms, out_us);
    }
    device->driver->release(device, scratch);
    free(addresses);
    return status;
}
