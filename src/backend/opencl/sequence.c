/* Launching kernels, and timing them by events. */
#include "backend/opencl/driver.h"

#include <math.h>
#include <stdlib.h>

/* An event holds a GPU up for some microseconds, which is as long as a short launch. Among such
 * launches, only one in so many gets an event. */
#define SHORT_LAUNCH_MS 0.06
#define EVENT_SPACING 16

struct kiln_gpu_sequence {
    cl_command_queue queue;
    const kiln_gpu_launch *launches;
    int count;
    double run_ms;       /* when it was last timed, or 0 */
    cl_kernel kernels[]; /* one for each launch, with its arguments set */
};

void kiln_opencl_destroy_sequence(kiln_gpu_sequence *sequence) {
    for (int i = 0; sequence && i < sequence->count; i++) {
        if (sequence->kernels[i])
            kiln_cl.ReleaseKernel(sequence->kernels[i]);
    }
    free(sequence);
}

/* The flag is at the start of its memory. The prelude gives the parameters. */
static cl_int set_arguments(cl_kernel kernel, const kiln_gpu_launch *launch) {
    cl_int code = kiln_cl.SetKernelArg(kernel, 0, sizeof(cl_mem), &launch->overflow.memory);
    if (!code)
        code = kiln_cl.SetKernelArg(kernel, 1, sizeof launch->step, &launch->step);
    for (int i = 0; !code && i < launch->kernel->arguments.count; i++) {
        const cl_ulong offset = launch->addresses[i].offset;
        code =
            kiln_cl.SetKernelArg(kernel, 2 + 2 * i, sizeof(cl_mem), &launch->addresses[i].memory);
        if (!code)
            code = kiln_cl.SetKernelArg(kernel, 3 + 2 * i, sizeof offset, &offset);
    }
    return code;
}

kiln_status kiln_opencl_create_sequence(kiln_gpu_queue *queue, const kiln_gpu_launch *launches,
                                        int count, kiln_gpu_sequence **out_sequence) {
    *out_sequence = NULL;
    kiln_gpu_sequence *sequence = calloc(1, sizeof *sequence + count * sizeof(cl_kernel));
    if (!sequence)
        return kiln_no_memory();
    *sequence = (kiln_gpu_sequence){(cl_command_queue)queue, launches, count};
    cl_int code = CL_SUCCESS;
    for (int i = 0; !code && i < count; i++) {
        sequence->kernels[i] = kiln_cl.CreateKernel((cl_program)launches[i].function, "run", &code);
        if (!code)
            code = set_arguments(sequence->kernels[i], &launches[i]);
    }
    if (code)
        kiln_opencl_destroy_sequence(sequence);
    else
        *out_sequence = sequence;
    return kiln_opencl_check(code, "prepare a kernel");
}

/* Queues launches first to end - 1, with an event for the last if one is asked for. */
static kiln_status enqueue(const kiln_gpu_sequence *sequence, int first, int end,
                           cl_event *out_event_or_null) {
    for (int i = first; i < end; i++) {
        const kiln_gpu_kernel *kernel = sequence->launches[i].kernel;
        const size_t local = kernel->threads, global = local * kernel->groups;
        cl_int code =
            kiln_cl.EnqueueNDRangeKernel(sequence->queue, sequence->kernels[i], 1, NULL, &global,
                                         &local, 0, NULL, i == end - 1 ? out_event_or_null : NULL);
        KILN_TRY(kiln_annotate(kiln_opencl_check(code, "launch it"), "kernel '%s'", kernel->name));
    }
    return NULL;
}

kiln_status kiln_opencl_run_sequence(kiln_gpu_sequence *sequence) {
    return enqueue(sequence, 0, sequence->count, NULL);
}

/* Gives the time from the first event's end to each later one's, and releases all count + 1. */
static kiln_status collect_ends(const kiln_gpu_sequence *sequence, kiln_status status,
                                cl_event *events, int count, int spacing, double *out_ms) {
    cl_int code = kiln_cl.Finish(sequence->queue);
    cl_ulong start = 0;
    for (int i = 0; i <= count && events[i]; i++) {
        cl_ulong end = 0;
        if (!code)
            code = kiln_cl.GetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof end,
                                                 &end, NULL);
        if (i == 0)
            start = end;
        else
            out_ms[(i - 1) * spacing] = end > start ? (double)(end - start) * 1e-6 : 0;
        kiln_cl.ReleaseEvent(events[i]);
    }
    free(events);
    return status ? status : kiln_opencl_check(code, "time its work");
}

/* Ends may come from different runs, so one may seem to precede the one before. */
static void ends_to_durations(double *ms, int count) {
    double previous = 0;
    for (int i = 0; i < count; i++) {
        ms[i] = fmax(ms[i] - previous, 0);
        previous += ms[i];
    }
}

/* How many runs should share an event. */
static int runs_per_event(const kiln_gpu_sequence *sequence) {
    if (sequence->run_ms == 0)
        return 1;
    return (int)ceil(EVENT_SPACING *
                     fmin(SHORT_LAUNCH_MS / sequence->run_ms, 2.0 / sequence->count));
}

/* Runs that share an event are each given their mean. An untimed run goes first, so that the timed
 * work is queued behind something. */
kiln_status kiln_opencl_time_runs(kiln_gpu_sequence *sequence, int count, double *out_ms) {
    if (!count)
        return NULL;
    int sharing = kiln_min(runs_per_event(sequence), count);
    int marks = (int)kiln_ceil_div(count, sharing);
    cl_event *events = calloc(marks + 1, sizeof(cl_event));
    if (!events)
        return kiln_no_memory();
    kiln_status status = NULL;
    for (int run = 0; !status && run <= marks * sharing; run++)
        status =
            enqueue(sequence, 0, sequence->count, run % sharing ? NULL : &events[run / sharing]);
    KILN_TRY(collect_ends(sequence, status, events, marks, 1, out_ms));
    ends_to_durations(out_ms, marks);
    for (int run = count - 1; run >= 0; run--)
        out_ms[run] = out_ms[run / sharing] / sharing;
    sequence->run_ms = out_ms[count - 1];
    return NULL;
}

/* Sets when launches `first`, `first` + `spacing`... end, from the start of their run. */
static kiln_status time_ends(kiln_gpu_sequence *sequence, int first, int spacing,
                             double *out_ends_ms) {
    int marks = (int)kiln_ceil_div(sequence->count - first, spacing), done = 0;
    cl_event *events = calloc(marks + 1, sizeof(cl_event));
    if (!events)
        return kiln_no_memory();
    kiln_status status = enqueue(sequence, 0, sequence->count, &events[0]);
    for (int i = 0; !status && i < marks; i++) {
        int end = first + i * spacing + 1;
        status = enqueue(sequence, done, end, &events[i + 1]);
        done = end;
    }
    if (!status)
        status = enqueue(sequence, done, sequence->count, NULL);
    return collect_ends(sequence, status, events, marks, spacing, out_ends_ms + first);
}

kiln_status kiln_opencl_time_launches(kiln_gpu_sequence *sequence, double *out_ms) {
    KILN_TRY(time_ends(sequence, 0, 1, out_ms));
    if (out_ms[sequence->count - 1] < SHORT_LAUNCH_MS * sequence->count) {
        for (int first = 0; first < kiln_min(EVENT_SPACING, sequence->count); first++)
            KILN_TRY(time_ends(sequence, first, EVENT_SPACING, out_ms));
    }
    ends_to_durations(out_ms, sequence->count);
    return NULL;
}
