/* Picks and loads a kernel for each task: from the cache, or by compiling and timing candidates. */
#include "backend/gpu/contest.h"
#include "backend/gpu/program.h"
#include "backend/gpu/stopwatch.h"
#include "base/clock.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define FIRST_ROUND_MS 0.5
#define FINAL_ROUND_MS 2.0
#define FINALISTS 3
#define FINALIST_MARGIN 1.15 /* a candidate slower than the best by this factor is out */

typedef kiln_gpu_trial trial;
typedef kiln_gpu_contest contest;

typedef struct tuner {
    kiln_gpu_program *program;
    const kiln_gpu_tuning *tuning;
    const kiln_observer *observer;
    pthreadpool_t threads;
    kiln_arena arena;
    kiln_gpu_cache cache;
    KILN_LIST(contest *) contests;
    contest **contest_of_step;

    /* One round of compiling. */
    KILN_LIST(trial *) queue;
    pthread_t caller;
    atomic_int started, finished;
    _Atomic(kiln_status) failure;
} tuner;

static kiln_status find_contest(tuner *t, kiln_map *by_key, int step, contest **out_contest) {
    const kiln_gpu_task *task = &t->program->lowered.tasks.items[step];
    kiln_gpu_key key = kiln_gpu_task_key(&t->cache, task);
    *out_contest = kiln_map_get(by_key, key.text);
    if (*out_contest) {
        (*out_contest)->uses++;
        return NULL;
    }
    contest *c = *out_contest = KILN_NEW(&t->arena, contest, 1);
    trial *trials = KILN_NEW(&t->arena, trial, task->candidates.count);
    if (!c || !trials)
        return kiln_no_memory();
    for (int i = 0; i < task->candidates.count; i++)
        trials[i] = (trial){
            .kernel = &task->candidates.items[i], .time_us = INFINITY, .in_network_us = INFINITY};
    *c = (contest){.step = step,
                   .uses = 1,
                   .quota = t->tuning->measures ? task->candidates.count : 1,
                   .task = task,
                   .trials = trials,
                   .entry.key = key};
    KILN_TRY(KILN_APPEND(&t->arena, t->contests, c));
    return kiln_map_put(&t->arena, by_key, c->entry.key.text, c);
}

/* An entry that the driver will not load counts as absent. */
static void load_from_cache(void *context, size_t index) {
    const tuner *t = context;
    kiln_gpu_device *device = t->program->device;
    contest *c = t->contests.items[index];
    if (!kiln_gpu_cache_find(&t->cache, &c->entry))
        return;
    if (c->entry.choice < c->task->candidates.count) {
        trial *winner = &c->trials[c->entry.choice];
        kiln_status_free(
            device->driver->load(device, c->entry.binary, winner->kernel, &winner->function));
        c->was_cached = winner->function != NULL;
    }
    if (!c->was_cached) {
        kiln_blob_release(c->entry.binary);
        c->entry.binary = NULL;
    }
}

static kiln_status build_trial(kiln_gpu_device *device, trial *candidate) {
    const kiln_gpu_driver *driver = device->driver;
    double start = kiln_now_ms();
    kiln_text source = {0};
    kiln_status status = kiln_gpu_kernel_source(driver, candidate->kernel, &source);
    if (!status)
        status = driver->compile(device, source.data, &candidate->binary);
    kiln_text_free(&source);
    candidate->compile_ms = kiln_now_ms() - start;
    if (!status)
        status = driver->load(device, candidate->binary, candidate->kernel, &candidate->function);
    if (kiln_status_code(status) != KILN_UNSUPPORTED)
        return status;
    candidate->refusal = status;
    return NULL;
}

/* Takes the next trial in the queue, whatever `index` is. So the calling thread, which alone may
 * report progress, stays busy to the end. */
static void build_next_trial(void *context, size_t index) {
    tuner *t = context;
    (void)index;
    if (atomic_load(&t->failure))
        return;
    trial *candidate = t->queue.items[atomic_fetch_add(&t->started, 1)];
    kiln_status status = kiln_annotate(build_trial(t->program->device, candidate), "kernel '%s'",
                                       candidate->kernel->name);
    int done = atomic_fetch_add(&t->finished, 1) + 1;
    if (!status && done < t->queue.count && pthread_equal(pthread_self(), t->caller))
        status = kiln_progress(t->observer, "compiling kernels", done, t->queue.count);
    kiln_status none = NULL;
    if (!atomic_compare_exchange_strong(&t->failure, &none, status))
        kiln_status_free(status);
}

static int runnable_count(const contest *c) {
    int count = 0;
    for (int i = 0; i < c->task->candidates.count; i++)
        count += c->trials[i].function != NULL;
    return count;
}

/* Queues its quota of the candidates that have not been refused. */
static kiln_status queue_trials(tuner *t, contest *c) {
    int count = c->task->candidates.count, before = t->queue.count;
    for (int i = 0; i < count && t->queue.count - before < c->quota; i++) {
        trial *candidate = &c->trials[(t->tuning->first + i) % count];
        if (!candidate->refusal && !(candidate->kernel->is_reserve && t->queue.count > before))
            KILN_TRY(KILN_APPEND(&t->arena, t->queue, candidate));
    }
    if (t->queue.count > before)
        return NULL;
    return kiln_fail(kiln_status_code(c->trials[0].refusal), "%s cannot run kernel '%s': %s",
                     t->program->device->base.id, c->trials[0].kernel->name,
                     kiln_status_message(c->trials[0].refusal));
}

/* Ends with a runnable trial in every contest. */
static kiln_status build_trials(tuner *t) {
    for (;;) {
        t->queue.count = 0;
        t->started = 0;
        t->finished = 0;
        for (int i = 0; i < t->contests.count; i++) {
            if (!runnable_count(t->contests.items[i]))
                KILN_TRY(queue_trials(t, t->contests.items[i]));
        }
        if (!t->queue.count)
            return NULL;
        pthreadpool_parallelize_1d(t->threads, build_next_trial, t, t->queue.count,
                                   PTHREADPOOL_FLAG_YIELD_WORKERS);
        KILN_TRY(atomic_load(&t->failure));
        KILN_TRY(kiln_progress(t->observer, "compiling kernels", t->queue.count, t->queue.count));
    }
}

/* NULL if there is no runnable trial of that kind. */
static trial *fastest(const contest *c, bool among_finalists) {
    trial *best = NULL;
    for (trial *next = c->trials; next < c->trials + c->task->candidates.count; next++) {
        if (next->function && next->is_finalist == among_finalists &&
            (!best || next->time_us < best->time_us))
            best = next;
    }
    return best;
}

static kiln_status time_trials(kiln_gpu_stopwatch *watch, contest *c, bool only_finalists) {
    for (trial *next = c->trials; next < c->trials + c->task->candidates.count; next++) {
        if (!next->function || (only_finalists && !next->is_finalist))
            continue;
        kiln_status status = kiln_gpu_stopwatch_time(
            watch, c->step, next->kernel, next->function,
            only_finalists ? FINAL_ROUND_MS : FIRST_ROUND_MS, &next->time_us);
        KILN_TRY(kiln_annotate(status, "timing kernel '%s'", next->kernel->name));
    }
    return NULL;
}

static kiln_status race(kiln_gpu_stopwatch *watch, contest *c) {
    KILN_TRY(time_trials(watch, c, false));
    trial *next = fastest(c, false);
    double limit = next->time_us * FINALIST_MARGIN;
    int finalists = 0;
    for (; next && next->time_us <= limit && finalists < FINALISTS; next = fastest(c, false)) {
        next->is_finalist = true;
        finalists++;
    }
    return finalists > 1 ? time_trials(watch, c, true) : NULL;
}

static void log_contest(const char *path, const contest *c) {
    kiln_text lines = {0};
    for (int i = 0; i < c->task->candidates.count; i++) {
        const trial *candidate = &c->trials[i];
        if (!candidate->function)
            continue;
        kiln_gpu_describe_task(c->task, &lines);
        kiln_text_printf(&lines,
                         "\t%s\testimate %.2f us\tmeasured %.2f us\tin the network %.2f "
                         "us\tcompiled %.0f ms%s\n",
                         candidate->kernel->name, candidate->kernel->estimate_us,
                         candidate->time_us, candidate->in_network_us, candidate->compile_ms,
                         i == c->entry.choice ? "\tchosen" : "");
    }
    FILE *file = lines.failed ? NULL : fopen(path, "ae");
    if (file) {
        fputs(lines.data, file);
        fclose(file);
    }
    kiln_text_free(&lines);
}

static void declare_winner(const tuner *t, contest *c) {
    c->entry.binary = kiln_blob_retain(c->trials[c->entry.choice].binary);
    kiln_gpu_cache_store(&t->cache, &c->entry);
    if (t->tuning->log_path)
        log_contest(t->tuning->log_path, c);
}

/* Gives each contest its fastest candidate, timed alone. */
static kiln_status run_races(const tuner *t, kiln_gpu_stopwatch *watch, bool *out_raced) {
    int races = 0, done = 0;
    for (int i = 0; i < t->contests.count; i++) {
        if (runnable_count(t->contests.items[i]) > 1) {
            kiln_gpu_stopwatch_reserve(watch, t->contests.items[i]->step);
            races++;
        }
    }
    *out_raced = races > 0;
    if (races)
        KILN_TRY(kiln_gpu_stopwatch_start(watch));
    for (int i = 0; i < t->contests.count; i++) {
        contest *c = t->contests.items[i];
        if (runnable_count(c) > 1) {
            KILN_TRY(race(watch, c));
            KILN_TRY(kiln_progress(t->observer, "tuning kernels", ++done, races));
        }
        c->entry.choice =
            (int)((fastest(c, true) ? fastest(c, true) : fastest(c, false)) - c->trials);
    }
    return NULL;
}

static kiln_status bundle_entries(const tuner *t, kiln_blob **out_bundle) {
    kiln_text bytes = {0};
    for (int i = 0; i < t->contests.count; i++)
        kiln_gpu_entry_write(&t->contests.items[i]->entry, &bytes);
    kiln_status status =
        bytes.failed ? kiln_no_memory() : kiln_blob_create(bytes.length, out_bundle);
    if (!status && bytes.length)
        memcpy((*out_bundle)->data, bytes.data, bytes.length);
    kiln_text_free(&bytes);
    return status;
}

static kiln_status hand_over_winners(const tuner *t) {
    kiln_gpu_program *program = t->program;
    for (int i = 0; i < program->lowered.tasks.count; i++) {
        const contest *c = t->contest_of_step[i];
        program->steps[i].kernel =
            &program->lowered.tasks.items[i].candidates.items[c->entry.choice];
        program->steps[i].function = c->trials[c->entry.choice].function;
    }
    for (int i = 0; i < t->contests.count; i++) {
        trial *winner = &t->contests.items[i]->trials[t->contests.items[i]->entry.choice];
        KILN_TRY(
            KILN_APPEND(&program->base.plan->graph->arena, program->functions, winner->function));
        winner->function = NULL;
    }
    return bundle_entries(t, &program->base.kernels);
}

static kiln_status choose(tuner *t) {
    const kiln_gpu_lowered *lowered = &t->program->lowered;
    t->contest_of_step = KILN_NEW(&t->arena, contest *, lowered->tasks.count);
    if (!t->contest_of_step)
        return kiln_no_memory();
    kiln_map by_key = {0};
    for (int i = 0; i < lowered->tasks.count; i++)
        KILN_TRY(find_contest(t, &by_key, i, &t->contest_of_step[i]));
    pthreadpool_parallelize_1d(t->threads, load_from_cache, t, t->contests.count, 0);
    if (t->tuning->measures && t->tuning->has_budget)
        kiln_gpu_share_budget(t->program->device, t->contests.items, t->contests.count);
    KILN_TRY(build_trials(t));

    kiln_gpu_stopwatch watch = {t->program->device, lowered};
    bool raced;
    kiln_status status = run_races(t, &watch, &raced);
    kiln_gpu_stopwatch_stop(&watch);
    KILN_TRY(status);
    if (raced)
        KILN_TRY(kiln_gpu_rehearse(t->program->device, lowered, t->contest_of_step, t->observer));
    for (int i = 0; i < t->contests.count; i++)
        if (!t->contests.items[i]->was_cached)
            declare_winner(t, t->contests.items[i]);
    return hand_over_winners(t);
}

static void discard_contest(kiln_gpu_device *device, contest *c) {
    for (int i = 0; i < c->task->candidates.count; i++) {
        device->driver->unload(device, c->trials[i].function);
        kiln_blob_release(c->trials[i].binary);
        kiln_status_free(c->trials[i].refusal);
    }
    kiln_blob_release(c->entry.binary);
}

kiln_status kiln_gpu_choose_kernels(kiln_gpu_program *program, const kiln_gpu_tuning *tuning,
                                    const kiln_compile_options *options, pthreadpool_t threads) {
    tuner t = {program, tuning, options->observer, threads, .caller = pthread_self()};
    char method[24] = "tuned";
    if (!tuning->measures)
        snprintf(method, sizeof method, "estimate%d", tuning->first);
    kiln_status status = kiln_gpu_cache_open(&t.cache, program->device, method, options->kernels);
    if (!status)
        status = choose(&t);
    for (int i = 0; i < t.contests.count; i++)
        discard_contest(program->device, t.contests.items[i]);
    kiln_gpu_cache_close(&t.cache);
    kiln_arena_free(&t.arena);
    return status;
}
