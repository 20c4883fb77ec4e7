/* Runs phases on a crew of threads. The crew is called once for a whole run, and its members then
 * keep in step through counters. A phase is over when its tasks are, whoever has done them. */
#include "backend/cpu/program.h"
#include "backend/latch.h"
#include "base/clock.h"

#include <math.h>
#include <string.h>

/* A share of one task is left to its owner for this long, as that has its inputs in cache. */
#define SPINS_BEFORE_HELPING 100
/* Work shorter than this gains nothing from a second core. */
#define LEAST_TASK_CYCLES 5000
/* What a float takes to come from another core. */
#define REMOTE_FLOAT_CYCLES 1.0
#define TASKS_PER_THREAD 8

/* A session's scratch starts with these. For each phase: the tasks finished, then for each worker
 * those taken from its share, counted from the front in the low half and from the back in the high
 * half. Each worker's floats follow, then the shared ones. */
typedef union counter {
    _Alignas(KILN_CACHE_LINE) kiln_latch finished;
    _Atomic uint64_t taken;
} counter;

typedef struct team {
    const kiln_cpu_program *program;
    const kiln_host_session *session;
    int first_step, end_step;
    double *out_ends;
} team;

kiln_status kiln_cpu_add_phase(kiln_cpu_program *program, kiln_cpu_phase phase, size_t job_size) {
    phase.job = kiln_arena_copy(kiln_cpu_arena(program), phase.job, 1, job_size);
    if (!phase.job)
        return kiln_no_memory();
    program->scratch_floats =
        kiln_max(program->scratch_floats, kiln_round_up(phase.scratch_floats, KILN_CPU_MAX_LANES));
    program->shared_floats = kiln_max(program->shared_floats, phase.shared_floats);
    program->is_parallel |= phase.tasks > 1;
    return KILN_APPEND(kiln_cpu_arena(program), program->phases, phase);
}

int kiln_cpu_task_count(const kiln_cpu_program *program, double cycles, int64_t floats) {
    int threads = program->threads;
    double worthwhile = fmax(cycles, floats * REMOTE_FLOAT_CYCLES) / LEAST_TASK_CYCLES;
    if (threads == 1 || worthwhile < threads)
        return (int)fmax(1, fmin(worthwhile, threads));
    /* Extra tasks only even out the threads' finishing times, so they must be larger to pay. */
    double each = cycles / LEAST_TASK_CYCLES / threads / 4;
    return threads * (int)fmax(1, fmin(each, TASKS_PER_THREAD));
}

static counter *counters_of(const team *t, int phase) {
    return (counter *)t->session->scratch + (int64_t)phase * (t->program->threads + 1);
}

static float *scratch_of(const team *t, int worker) {
    return (float *)counters_of(t, t->program->phases.count) + worker * t->program->scratch_floats;
}

size_t kiln_cpu_scratch_bytes(const kiln_cpu_program *program) {
    size_t counters = (size_t)program->phases.count * (program->threads + 1);
    size_t floats = program->threads * program->scratch_floats + program->shared_floats;
    return counters * sizeof(counter) + floats * sizeof(float);
}

/* Runs what is left of one worker's share, and returns how many tasks that was. The owner works
 * from the front, so that it meets the same data in each phase; helpers work from the back. */
static int run_share(const kiln_cpu_phase *phase, kiln_cpu_worker *worker, counter *share,
                     int owner, int threads, bool is_own) {
    int first = kiln_ceil_div((int64_t)phase->tasks * owner, threads);
    int end = kiln_ceil_div((int64_t)phase->tasks * (owner + 1), threads);
    uint64_t claim = is_own ? 1 : (uint64_t)1 << 32;
    uint64_t seen = is_own ? 0 : atomic_load_explicit(&share->taken, memory_order_relaxed);
    int finished = 0;
    while (first + (uint32_t)seen + (seen >> 32) < (uint64_t)end) {
        seen = atomic_fetch_add_explicit(&share->taken, claim, memory_order_relaxed);
        int64_t front = first + (int64_t)(uint32_t)seen, back = end - (int64_t)(seen >> 32);
        if (front >= back)
            break;
        worker->is_resumed = is_own && finished > 0;
        phase->run(phase->job, worker, is_own ? front : back - 1);
        finished++;
        seen += claim;
    }
    return finished;
}

static void join_phase(const kiln_cpu_program *program, const kiln_cpu_phase *phase,
                       kiln_cpu_worker *worker, counter *counters, int self) {
    int threads = program->threads;
    kiln_latch *finished = &counters[0].finished;
    __builtin_prefetch(&counters[threads + 2 + self], 1); /* its share of the next phase */
    for (int i = 0; i < threads; i++) {
        int owner = (self + i) % threads;
        int count = run_share(phase, worker, &counters[1 + owner], owner, threads, i == 0);
        if (count)
            kiln_latch_add(finished, count, phase->tasks);
        int patience = i == 0 && phase->tasks <= threads ? SPINS_BEFORE_HELPING : 0;
        if (kiln_latch_spin(finished, phase->tasks, patience))
            return;
    }
    kiln_latch_wait(finished, phase->tasks, kiln_host_device_of(&program->host)->is_crowded);
}

static void work(void *context, int self) {
    const team *t = context;
    const kiln_cpu_program *program = t->program;
    kiln_cpu_worker worker = {.session = t->session,
                              .kernels = program->machine.kernels,
                              .scratch = scratch_of(t, self),
                              .shared = scratch_of(t, program->threads)};
    uint64_t callers_mode = kiln_cpu_swap_float_mode(KILN_CPU_FLOAT_MODE);
    for (int i = t->first_step; i < t->end_step; i++) {
        const kiln_cpu_step *step = &program->steps.items[i];
        for (int p = step->first_phase; p < step->end_phase; p++)
            join_phase(program, &program->phases.items[p], &worker, counters_of(t, p), self);
        if (t->out_ends && self == 0)
            t->out_ends[i] = kiln_now_ms();
    }
    kiln_cpu_swap_float_mode(callers_mode);
}

void kiln_cpu_run(kiln_host_session *session, int first, int end, double *out_ends) {
    if (first == end)
        return;
    const kiln_cpu_program *program = (const kiln_cpu_program *)session->base.program;
    team t = {program, session, first, end, out_ends};
    counter *counters = counters_of(&t, program->steps.items[first].first_phase);
    counter *counters_end = counters_of(&t, program->steps.items[end - 1].end_phase);
    memset(counters, 0, (counters_end - counters) * sizeof *counters);
    kiln_crew_run(program->is_parallel ? session->crew : NULL, work, &t);
}
