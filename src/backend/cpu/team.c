/* Runs phases on a team of threads. The pool is entered once for a whole run, and the threads then
 * keep in step through counters. A phase is over when its tasks are, so nobody waits for a thread
 * that is still waking up. */
#include "backend/cpu/latch.h"
#include "backend/cpu/program.h"
#include "base/clock.h"

#include <string.h>

#define LINE_BYTES 64
/* A few tenths of a millisecond. A longer wait means that a thread has lost its core. */
#define SPINS_BEFORE_SLEEPING 10000
/* A share of one task is left to its owner for this long, as that has its inputs in cache. */
#define SPINS_BEFORE_HELPING 100
/* Threads stay awake after a run only while runs follow each other this closely. */
#define BUSY_GAP_MS 1.0
/* Work shorter than this gains nothing from a second core. */
#define LEAST_TASK_CYCLES 5000
#define TASKS_PER_THREAD 8

typedef union counter {
    _Alignas(LINE_BYTES) kiln_latch finished;
    _Atomic uint64_t taken;
} counter;

/* The start of a session's scratch. Each worker's floats follow it, then the shared ones. */
typedef struct team_memory {
    double last_end_ms;
    /* For each phase: the tasks finished, then for each worker those taken from its share, counted
     * from the front in the low half and from the back in the high half. */
    counter counters[];
} team_memory;

typedef struct team {
    const kiln_cpu_program *program;
    const kiln_host_session *session;
    int first_step, end_step;
    double *out_ends;
    int size;
    kiln_latch arrived;
} team;

void kiln_cpu_reserve_scratch(kiln_cpu_program *program, int64_t floats) {
    program->scratch_floats =
        kiln_max(program->scratch_floats, kiln_round_up(floats, LINE_BYTES / sizeof(float)));
}

kiln_status kiln_cpu_add_phase(kiln_cpu_program *program, kiln_cpu_phase phase, size_t job_size) {
    phase.job = kiln_arena_copy(kiln_cpu_arena(program), phase.job, 1, job_size);
    if (!phase.job)
        return kiln_no_memory();
    kiln_cpu_reserve_scratch(program, phase.scratch_floats);
    program->shared_floats = kiln_max(program->shared_floats, phase.shared_floats);
    program->is_parallel |= phase.tasks > 1;
    return KILN_APPEND(kiln_cpu_arena(program), program->phases, phase);
}

int kiln_cpu_task_count(const kiln_cpu_program *program, double cycles) {
    int threads = program->threads;
    double tasks = cycles / LEAST_TASK_CYCLES;
    if (threads == 1 || tasks < threads)
        return threads == 1 || tasks < 1 ? 1 : (int)tasks;
    /* Extra tasks only even out the threads' finishing times, so they must be larger to pay. */
    double each = tasks / threads / 4;
    return threads * (each < 1 ? 1 : each < TASKS_PER_THREAD ? (int)each : TASKS_PER_THREAD);
}

static counter *counters_of(const kiln_cpu_program *program, team_memory *memory, int phase) {
    return memory->counters + (int64_t)phase * (program->threads + 1);
}

static float *scratch_of(const kiln_cpu_program *program, team_memory *memory, int worker) {
    return (float *)counters_of(program, memory, program->phases.count) +
           worker * program->scratch_floats;
}

size_t kiln_cpu_scratch_bytes(const kiln_cpu_program *program) {
    size_t counters = (size_t)program->phases.count * (program->threads + 1);
    size_t floats = program->threads * program->scratch_floats + program->shared_floats;
    return sizeof(team_memory) + counters * sizeof(counter) + floats * sizeof(float);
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

static void wait_for(const kiln_cpu_program *program, kiln_latch *latch, uint32_t total) {
    bool is_crowded = ((const kiln_host_device *)program->host.base.device)->is_crowded;
    if (!kiln_latch_spin(latch, total, is_crowded ? 0 : SPINS_BEFORE_SLEEPING))
        kiln_latch_wait(latch, total);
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
    wait_for(program, finished, phase->tasks);
}

static void work(void *context, size_t self) {
    team *t = context;
    kiln_latch_add(&t->arrived, 1, t->size);
    const kiln_cpu_program *program = t->program;
    team_memory *memory = t->session->scratch;
    kiln_cpu_worker worker = {.session = t->session,
                              .kernels = program->machine.kernels,
                              .scratch = scratch_of(program, memory, self),
                              .shared = scratch_of(program, memory, program->threads)};
    for (int i = t->first_step; i < t->end_step; i++) {
        const kiln_cpu_step *step = &program->steps.items[i];
        for (int p = step->first_phase; p < step->end_phase; p++)
            join_phase(program, &program->phases.items[p], &worker, counters_of(program, memory, p),
                       self);
        if (t->out_ends && self == 0)
            t->out_ends[i] = kiln_now_ms();
    }
    /* The pool waits for every thread, and spins on a core that a late one may be queued for. */
    wait_for(program, &t->arrived, t->size);
}

/* The pool flushes denormals to zero on each thread, and restores the mode afterwards. */
static void run_team(team *t, pthreadpool_t pool, bool stays_awake) {
    const kiln_cpu_program *program = t->program;
    team_memory *memory = t->session->scratch;
    counter *first = counters_of(program, memory, program->steps.items[t->first_step].first_phase);
    counter *end = counters_of(program, memory, program->steps.items[t->end_step - 1].end_phase);
    memset(first, 0, (end - first) * sizeof *first);
    t->size = pool && program->is_parallel ? program->threads : 1;
    pthreadpool_parallelize_1d(pool, work, t, t->size,
                               PTHREADPOOL_FLAG_DISABLE_DENORMALS |
                                   (stays_awake ? 0 : PTHREADPOOL_FLAG_YIELD_WORKERS));
}

kiln_status kiln_cpu_run(kiln_host_session *session, int first, int end, double *out_ends) {
    const kiln_cpu_program *program = (const kiln_cpu_program *)session->base.program;
    const kiln_cpu_step *steps = program->steps.items;
    team_memory *memory = session->scratch;
    pthreadpool_t pool = kiln_thread_pool_handle(session->pool);
    const kiln_host_device *device = (const kiln_host_device *)program->host.base.device;
    bool is_busy = !device->is_crowded && kiln_now_ms() - memory->last_end_ms < BUSY_GAP_MS;
    for (int i = first, next = first; i < end; i = next) {
        if (steps[next++].reference) {
            KILN_TRY(kiln_host_run_reference(session, steps[i].reference, pool,
                                             scratch_of(program, memory, 0)));
            if (out_ends)
                out_ends[i] = kiln_now_ms();
            continue;
        }
        while (next < end && !steps[next].reference)
            next++;
        run_team(&(team){program, session, i, next, out_ends}, pool, is_busy);
    }
    memory->last_end_ms = kiln_now_ms();
    return NULL;
}
