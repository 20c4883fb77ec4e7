/* The tuner's second stage. A kernel of a few microseconds behaves differently inside a network:
 * its weights and code are cold, and it shares the device with the kernels on either side. So each
 * close runner-up is tried in its place, and judged by its own time and that of its two neighbours.
 * One run tries many at once, as long as they have no neighbour in common. */
#include "backend/gpu/contest.h"
#include "backend/gpu/program.h"
#include "backend/gpu/stopwatch.h"
#include "base/sort.h"

#include <math.h>
#include <string.h>

#define MAX_NETWORK_US 1500.0
/* How much slower than the best a candidate may be: by itself, to be tried at all, and in the
 * network, to be tried again in a later pass beside the new neighbours. */
#define FIRST_PASS_MARGIN_US 1.6
#define LATER_PASS_MARGIN_US 0.3
#define LEAST_GAIN 0.005
enum {
    PASSES = 4,
    SAMPLES = 5
};

/* A contest's progress, kept at its first step. */
typedef struct progress {
    KILN_LIST(int) affected; /* the steps of its own waves and of those on either side, ascending */
    int next;                /* the first candidate not yet considered in this pass */
    int trying;              /* the candidate in this round */
} progress;

typedef struct rehearsal {
    kiln_gpu_device *device;
    const kiln_gpu_lowered *lowered;
    kiln_gpu_contest *const *contests; /* by step, as are the arrays below */
    int count;
    kiln_arena arena;
    kiln_gpu_queue *queue;
    kiln_gpu_memory *noise, *zeros;
    kiln_gpu_address ***addresses; /* then by candidate and argument */
    progress *progress;
    kiln_gpu_launch *launches;
    double *best_ms, *tried_ms, *samples;
    bool *is_watched; /* some candidate of this round affects it */
    int pass;
} rehearsal;

/* Where the next stand-ins go, in the noise and in the zeros. */
typedef struct cursor {
    size_t noise, zeros;
    size_t *buffers; /* by id: where a port or a constant lies, or 0 if nowhere yet */
} cursor;

static size_t take(size_t *end, size_t bytes) {
    *end += kiln_gpu_room(bytes);
    return *end - kiln_gpu_room(bytes);
}

/* Activations lie as they will in a session, at the start of the noise. */
static kiln_gpu_address place_view(const rehearsal *r, cursor *at, const kiln_view *view) {
    const kiln_buffer *buffer = view->buffer;
    if (buffer->kind != KILN_BUFFER_ARENA && !at->buffers[buffer->id])
        at->buffers[buffer->id] = take(&at->noise, buffer->bytes);
    size_t start =
        buffer->kind == KILN_BUFFER_ARENA ? buffer->arena_offset : at->buffers[buffer->id];
    return kiln_gpu_view_address((kiln_gpu_address){r->noise, start}, view);
}

static size_t packed_bytes(const kiln_gpu_kernel *kernel) {
    size_t bytes = 0;
    for (int i = 0; i < kernel->arguments.count; i++)
        if (kernel->arguments.items[i].kind == KILN_GPU_PACKED)
            bytes += kiln_gpu_room(kernel->arguments.items[i].packing.bytes);
    return bytes;
}

/* A step's candidates share their stand-in weights. */
static kiln_status place_step(rehearsal *r, int step, cursor *at) {
    const kiln_gpu_task *task = &r->lowered->tasks.items[step];
    r->addresses[step] = KILN_NEW(&r->arena, kiln_gpu_address *, task->candidates.count);
    size_t most = 0;
    for (int i = 0; i < task->candidates.count; i++)
        most = kiln_max(most, packed_bytes(&task->candidates.items[i]));
    const size_t weights = take(&at->noise, most);
    for (int i = 0; i < task->candidates.count; i++) {
        const kiln_gpu_kernel *kernel = &task->candidates.items[i];
        kiln_gpu_address *addresses =
            KILN_NEW(&r->arena, kiln_gpu_address, kernel->arguments.count);
        if (!r->addresses[step] || !addresses)
            return kiln_no_memory();
        r->addresses[step][i] = addresses;
        size_t next = weights;
        for (int j = 0; j < kernel->arguments.count; j++) {
            const kiln_gpu_argument *argument = &kernel->arguments.items[j];
            if (argument->kind == KILN_GPU_PACKED)
                addresses[j] = (kiln_gpu_address){r->noise, take(&next, argument->packing.bytes)};
            else if (argument->kind == KILN_GPU_SCRATCH)
                addresses[j] =
                    (kiln_gpu_address){r->zeros, take(&at->zeros, argument->scratch_bytes)};
            else if (argument->view)
                addresses[j] = place_view(r, at, argument->view);
        }
    }
    return NULL;
}

/* The overflow flag comes first in the zeros. */
static kiln_status place_steps(rehearsal *r, cursor *out_ends) {
    const kiln_plan *plan = r->lowered->plan;
    *out_ends = (cursor){kiln_gpu_room(plan->arena_bytes), kiln_gpu_room(sizeof(int)),
                         KILN_NEW(&r->arena, size_t, plan->buffers.count)};
    if (!out_ends->buffers)
        return kiln_no_memory();
    for (int step = 0; step < r->count; step++)
        KILN_TRY(place_step(r, step, out_ends));
    return NULL;
}

static kiln_status note_affected(rehearsal *r, int step, progress *p) {
    const kiln_gpu_task *tasks = r->lowered->tasks.items;
    int noted = p->affected.count ? p->affected.items[p->affected.count - 1] : -1, first = step;
    while (first > 0 && tasks[first - 1].wave >= tasks[step].wave - 1)
        first--;
    for (int i = (int)kiln_max(first, noted + 1);
         i < r->count && tasks[i].wave <= tasks[step].wave + 1; i++)
        KILN_TRY(KILN_APPEND(&r->arena, p->affected, i));
    return NULL;
}

static kiln_status set_up(rehearsal *r) {
    const kiln_gpu_driver *driver = r->device->driver;
    r->addresses = KILN_NEW(&r->arena, kiln_gpu_address **, r->count);
    r->progress = KILN_NEW(&r->arena, progress, r->count);
    r->launches = KILN_NEW(&r->arena, kiln_gpu_launch, r->count);
    r->best_ms = KILN_NEW(&r->arena, double, r->count);
    r->tried_ms = KILN_NEW(&r->arena, double, r->count);
    r->samples = KILN_NEW(&r->arena, double, SAMPLES * r->count);
    r->is_watched = KILN_NEW(&r->arena, bool, r->count);
    if (!r->addresses || !r->progress || !r->launches || !r->best_ms || !r->tried_ms ||
        !r->samples || !r->is_watched)
        return kiln_no_memory();
    for (int step = 0; step < r->count; step++) {
        progress *p = &r->progress[r->contests[step]->step];
        p->trying = r->contests[step]->entry.choice;
        KILN_TRY(note_affected(r, step, p));
    }
    cursor ends;
    KILN_TRY(place_steps(r, &ends)); /* once for the sizes, and again with the memory */
    KILN_TRY(driver->create_queue(r->device, &r->queue));
    KILN_TRY(driver->allocate(r->device, ends.zeros, &r->zeros));
    KILN_TRY(kiln_gpu_allocate_noise(r->device, r->queue, ends.noise, &r->noise));
    return place_steps(r, &ends);
}

/* Each step's median time, with the candidates that are being tried. */
static kiln_status measure(rehearsal *r, double *out_ms) {
    const kiln_gpu_driver *driver = r->device->driver;
    for (int step = 0; step < r->count; step++) {
        const kiln_gpu_contest *c = r->contests[step];
        int choice = r->progress[c->step].trying;
        r->launches[step] =
            (kiln_gpu_launch){&r->lowered->tasks.items[step].candidates.items[choice],
                              c->trials[choice].function,
                              step,
                              r->lowered->plan->steps.items[step]->joins_previous,
                              {r->zeros},
                              r->addresses[step][choice]};
    }
    kiln_gpu_sequence *sequence = NULL;
    kiln_status status = driver->create_sequence(r->queue, r->launches, r->count, &sequence);
    for (int i = 0; i < SAMPLES && !status; i++)
        status = driver->time_launches(sequence, r->samples + i * r->count);
    driver->destroy_sequence(sequence);
    for (int step = 0; step < r->count; step++) {
        double times[SAMPLES];
        for (int i = 0; i < SAMPLES; i++)
            times[i] = r->samples[i * r->count + step];
        out_ms[step] = kiln_median(times, SAMPLES);
    }
    return status;
}

/* Moves a contest on to its next candidate, unless another already affects its steps. */
static bool enter(rehearsal *r, const kiln_gpu_contest *c) {
    progress *p = &r->progress[c->step];
    for (int i = 0; i < p->affected.count; i++)
        if (r->is_watched[p->affected.items[i]])
            return false;
    for (; p->next < c->task->candidates.count; p->next++) {
        const kiln_gpu_trial *trial = &c->trials[p->next], *best = &c->trials[c->entry.choice];
        bool is_close = r->pass > 0
                            ? trial->in_network_us < best->in_network_us + LATER_PASS_MARGIN_US
                            : trial->time_us < 1.1 * best->time_us + FIRST_PASS_MARGIN_US;
        if (trial == best || !trial->function || !is_close)
            continue;
        p->trying = p->next++;
        for (int i = 0; i < p->affected.count; i++)
            r->is_watched[p->affected.items[i]] = true;
        return true;
    }
    return false;
}

static void judge(rehearsal *r, kiln_gpu_contest *c) {
    progress *p = &r->progress[c->step];
    double best = 0, tried = 0;
    for (int i = 0; i < p->affected.count; i++) {
        best += r->best_ms[p->affected.items[i]];
        tried += r->tried_ms[p->affected.items[i]];
    }
    kiln_gpu_trial *holder = &c->trials[c->entry.choice];
    if (isinf(holder->in_network_us))
        holder->in_network_us = 1e3 * r->best_ms[c->step];
    c->trials[p->trying].in_network_us = holder->in_network_us + 1e3 * (tried - best) / c->uses;
    if (tried < best * (1 - LEAST_GAIN)) {
        c->entry.choice = p->trying;
        for (int i = 0; i < p->affected.count; i++)
            r->best_ms[p->affected.items[i]] = r->tried_ms[p->affected.items[i]];
    }
    p->trying = c->entry.choice;
}

static kiln_status run_pass(rehearsal *r, const kiln_observer *observer) {
    for (int step = 0; step < r->count; step++)
        r->progress[step].next = 0;
    KILN_TRY(measure(r, r->best_ms));
    for (;;) {
        int entered = 0, done = 0, total = 0;
        memset(r->is_watched, 0, r->count * sizeof *r->is_watched);
        for (int step = 0; step < r->count; step++) {
            const kiln_gpu_contest *c = r->contests[step];
            if (c->step != step || c->was_cached)
                continue;
            entered += enter(r, c);
            done += r->progress[step].next;
            total += c->task->candidates.count;
        }
        KILN_TRY(
            kiln_progress(observer, "tuning the network", done + r->pass * total, PASSES * total));
        if (!entered)
            return NULL;
        KILN_TRY(measure(r, r->tried_ms));
        for (int step = 0; step < r->count; step++)
            if (r->contests[step]->step == step &&
                r->progress[step].trying != r->contests[step]->entry.choice)
                judge(r, r->contests[step]);
    }
}

static bool is_worth_rehearsing(const rehearsal *r) {
    double total_us = 0;
    for (int step = 0; step < r->count; step++) {
        const kiln_gpu_trial *chosen = &r->contests[step]->trials[r->contests[step]->entry.choice];
        total_us += isinf(chosen->time_us) ? chosen->kernel->estimate_us : chosen->time_us;
    }
    return r->count > 1 && total_us < MAX_NETWORK_US;
}

kiln_status kiln_gpu_rehearse(kiln_gpu_device *device, const kiln_gpu_lowered *lowered,
                              kiln_gpu_contest *const *contest_of_step,
                              const kiln_observer *observer) {
    rehearsal r = {device, lowered, contest_of_step, lowered->tasks.count};
    if (!is_worth_rehearsing(&r))
        return NULL;
    kiln_status status = set_up(&r);
    for (; r.pass < PASSES && !status; r.pass++)
        status = run_pass(&r, observer);
    device->driver->destroy_queue(r.queue);
    device->driver->release(device, r.noise);
    device->driver->release(device, r.zeros);
    kiln_arena_free(&r.arena);
    return status;
}
