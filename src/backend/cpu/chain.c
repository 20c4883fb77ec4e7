/* Runs several stages together, so that the tensors between them never leave the cache.
 *
 * A task is a band of rows of the last stage's output. Each earlier stage keeps a few rows of its
 * output in the worker's scratch. A worker mostly takes one band after the other, and then keeps
 * the rows that the two have in common instead of computing them again. */
#include "backend/cpu/stage.h"

#include <string.h>

/* What a chain spares a thread, in cycles. */
#define WAITING_CYCLES 1500      /* for the end of a phase, times the threads */
#define SHARED_FLOAT_CYCLES 1.5  /* for a float that two cores have read */
#define SPILLED_FLOAT_CYCLES 0.4 /* for a float that leaves the cache and comes back */

typedef struct chain_job {
    const kiln_cpu_stage *stages[KILN_CPU_MAX_CHAIN];
    int count, bands; /* for each image */
    /* In the scratch: the ranges held, each earlier stage's rows, then the stages' own scratch. */
    int64_t offsets[KILN_CPU_MAX_CHAIN];
} chain_job;

typedef struct row_range {
    int first, end;
} row_range;

static int64_t row_floats(const kiln_cpu_stage *stage) {
    return (int64_t)stage->out.width * stage->out.channels;
}

static int64_t rows_read(const kiln_cpu_stage *stage, int64_t out_rows) {
    const kiln_window *w = &stage->window;
    return (out_rows - 1) * w->stride[0] + (int64_t)(w->size[0] - 1) * w->dilation[0] + 1;
}

static void compute_rows(const chain_job *job, const kiln_cpu_worker *worker, int index, int image,
                         row_range rows, const kiln_cpu_image *out);

/* Makes sure that stage `index` holds these rows of its output. */
static kiln_cpu_image hold_rows(const chain_job *job, const kiln_cpu_worker *worker, int index,
                                int image, row_range wanted) {
    const kiln_cpu_stage *stage = job->stages[index];
    row_range *held = (row_range *)worker->scratch + index;
    float *data = worker->scratch + job->offsets[index];
    if (wanted.end > held->end && wanted.end > wanted.first) {
        row_range fresh = {
            held->end, kiln_min(kiln_round_up(wanted.end, stage->band_rows), stage->out.height)};
        if (wanted.first < held->end) {
            memmove(data, data + (wanted.first - held->first) * row_floats(stage),
                    (held->end - wanted.first) * row_floats(stage) * sizeof(float));
            held->first = wanted.first;
        } else {
            held->first = fresh.first = wanted.first - wanted.first % stage->band_rows;
        }
        held->end = fresh.end;
        int64_t origin = ((int64_t)image * stage->out.height + held->first) * stage->out.width;
        compute_rows(job, worker, index, image, fresh,
                     &(kiln_cpu_image){data, origin, stage->out.channels});
    }
    int64_t origin = ((int64_t)image * stage->out.height + held->first) * stage->out.width;
    return (kiln_cpu_image){data, origin, stage->out.channels};
}

/* `rows` start at a band of the stage. `out` is NULL for the chain's own output. */
static void compute_rows(const chain_job *job, const kiln_cpu_worker *worker, int index, int image,
                         row_range rows, const kiln_cpu_image *out) {
    const kiln_cpu_stage *stage = job->stages[index];
    kiln_cpu_part part = kiln_cpu_bind(stage, worker, index == 0, !out);
    if (out)
        part.out = *out;
    if (index > 0) {
        int64_t top = (int64_t)rows.first * stage->window.stride[0] - stage->window.pad_before[0];
        int64_t bottom = top + rows_read(stage, rows.end - rows.first), height = stage->in.height;
        row_range wanted = {kiln_min(kiln_max(top, 0), height),
                            kiln_min(kiln_max(bottom, 0), height)};
        part.in = hold_rows(job, worker, index - 1, image, wanted);
    }
    int64_t start = image * kiln_cpu_image_units(stage);
    part.first = start + (int64_t)(rows.first / stage->band_rows) * stage->band_units;
    part.end = start + kiln_ceil_div(rows.end, stage->band_rows) * stage->band_units;
    part.scratch += job->offsets[job->count - 1];
    kiln_cpu_compute(stage, part);
}

static void compute_band(const void *context, const kiln_cpu_worker *worker, int task) {
    const chain_job *job = context;
    const kiln_cpu_stage *last = job->stages[job->count - 1];
    int band = task % job->bands;
    if (!worker->is_resumed || band == 0)
        memset(worker->scratch, 0, KILN_CPU_MAX_CHAIN * sizeof(row_range));
    row_range rows = {kiln_cpu_cut_at(last->band_rows, last->out.height, job->bands, band),
                      kiln_cpu_cut_at(last->band_rows, last->out.height, job->bands, band + 1)};
    compute_rows(job, worker, job->count - 1, task / job->bands, rows, NULL);
}

/* The most bands that an image of a stage's output can be cut into. */
static int64_t finest_bands(const kiln_cpu_stage *stage) {
    return kiln_ceil_div(stage->out.height, stage->band_rows);
}

/* Finds room for the most rows that each stage ever holds. */
static chain_job lay_out(kiln_cpu_stage *const *stages, int count, int bands) {
    const kiln_cpu_stage *last = stages[count - 1];
    chain_job job = {.count = count, .bands = bands};
    int64_t rows[KILN_CPU_MAX_CHAIN], offset = KILN_CPU_MAX_LANES;
    rows[count - 1] = kiln_ceil_div(finest_bands(last), bands) * last->band_rows;
    for (int i = count - 2; i >= 0; i--) {
        int64_t slack = 2 * (stages[i]->band_rows - 1LL);
        rows[i] = kiln_min(rows_read(stages[i + 1], rows[i + 1]) + slack, stages[i]->out.height);
    }
    for (int i = 0; i < count; i++) {
        job.stages[i] = stages[i];
        job.offsets[i] = offset;
        offset += kiln_round_up(rows[i] * row_floats(stages[i]), KILN_CPU_MAX_LANES);
    }
    return job;
}

static int64_t held_floats(const chain_job *job) {
    return job->offsets[job->count - 1];
}

static double chain_cycles(kiln_cpu_stage *const *stages, int count) {
    double cycles = 0;
    for (int i = 0; i < count; i++)
        cycles += stages[i]->cycles;
    return cycles;
}

/* Enough bands to fit the cache and to busy the threads, but few enough to give every stage the
 * units that it needs to run at full speed. */
static chain_job choose_bands(const kiln_cpu_program *program, kiln_cpu_stage *const *stages,
                              int count) {
    const kiln_cpu_stage *last = stages[count - 1];
    int64_t most = finest_bands(last), step = kiln_ceil_div(program->threads, last->batch);
    for (int i = 0; i < count; i++)
        most = kiln_min(most, kiln_cpu_image_units(stages[i]) / stages[i]->least_units);
    most = kiln_max(most, 1);
    int64_t tasks = kiln_cpu_task_count(program, chain_cycles(stages, count) / 4, 0);
    int64_t bands = kiln_min(kiln_round_up(kiln_ceil_div(tasks, last->batch), step),
                             most < step ? most : most / step * step);
    for (;; bands += step) {
        chain_job job = lay_out(stages, count, kiln_max(bands, 1));
        if (held_floats(&job) <= program->machine.l2_floats / 4 || bands + step > most)
            return job;
    }
}

/* What is spared by keeping the input of stage `index` within the chain. */
static double link_gain(const kiln_cpu_program *program, const chain_job *job,
                        kiln_cpu_stage *const *stages, int index) {
    const kiln_cpu_stage *reader = stages[index], *writer = stages[index - 1];
    int64_t threads = program->threads, share = kiln_cpu_floats(reader, reader->in) / threads;
    int64_t held = job->offsets[index] - job->offsets[index - 1];
    bool would_spill = share > program->machine.l2_floats / 4 && share > 2 * held;
    double gain = would_spill ? share * SPILLED_FLOAT_CYCLES : 0;
    if (threads == 1)
        return gain;
    /* The rows at the edge of a thread's share are computed twice, instead of being shared. */
    int64_t overlap = kiln_max(0, rows_read(reader, 1) - reader->window.stride[0]);
    double repeated = (double)(overlap + writer->band_rows - 1) * (threads - 1) / threads;
    return gain + (double)WAITING_CYCLES * threads +
           overlap * row_floats(writer) * SHARED_FLOAT_CYCLES -
           repeated / reader->in.height / reader->batch * chain_cycles(stages, index);
}

double kiln_cpu_chain_gain(const kiln_cpu_program *program, kiln_cpu_stage *const *stages,
                           int count) {
    const kiln_cpu_stage *last = stages[count - 1];
    int64_t cache = program->machine.l2_floats, threads = program->threads, weights = 0;
    chain_job job = choose_bands(program, stages, count);
    /* Threads idle if whole bands do not divide evenly among them. */
    int64_t bands = finest_bands(last) * last->batch;
    double excess = (double)kiln_round_up(bands, threads) / (double)bands - 1;
    double gain = -excess * chain_cycles(stages, count) / threads;
    for (int i = 0; i < count; i++) {
        if (kiln_cpu_image_units(stages[i]) < stages[i]->least_units)
            return -1; /* alone, it can take several images at once */
        weights += stages[i]->weight_floats;
        gain += i > 0 ? link_gain(program, &job, stages, i) : 0;
    }
    bool fits = weights <= cache && held_floats(&job) <= 2 * cache;
    return fits && (int64_t)job.bands * last->batch >= threads ? gain : -1;
}

kiln_status kiln_cpu_add_chain(kiln_cpu_program *program, kiln_cpu_stage *const *stages,
                               int count) {
    chain_job job = choose_bands(program, stages, count);
    int64_t scratch = 0;
    for (int i = 0; i < count; i++)
        scratch = kiln_max(scratch, stages[i]->scratch_floats);
    kiln_cpu_phase phase = {compute_band, &job, job.bands * stages[0]->batch,
                            held_floats(&job) + scratch};
    return kiln_cpu_add_phase(program, phase, sizeof job);
}
