#include "backend/crew.h"

#include "backend/latch.h"
#include "base/clock.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* While jobs follow each other this closely, helpers spin this long for the next one. */
#define BUSY_GAP_MS 1.0
/* Waking a thread takes microseconds, so each that wakes up wakes this many more. */
#define WAKINGS_EACH 2

typedef struct helper {
    kiln_crew *crew;
    pthread_t thread;
} helper;

struct kiln_crew {
    _Alignas(KILN_CACHE_LINE) _Atomic uint32_t door; /* odd while a job may be joined */
    kiln_latch
        inside; /* helpers that may be in the job; its fields stay put until there are none */
    atomic_int sleepers, callers_processor;
    atomic_bool is_busy, is_ending;
    bool is_crowded;
    kiln_crew_job *job;
    void *context;

    _Alignas(KILN_CACHE_LINE) pthread_mutex_t turn;
    double last_end_ms;
    pid_t process;
    int helper_count;
    helper helpers[];
};

static void wake_some(kiln_crew *crew) {
    if (crew->sleepers > 0)
        kiln_futex_wake(&crew->door, WAKINGS_EACH);
}

/* Returns the door's value, once it is open for another job than `last`. */
static uint32_t await_job(kiln_crew *crew, uint32_t last) {
    double bedtime_ms = kiln_now_ms() + (crew->is_busy ? BUSY_GAP_MS : 0);
    for (;;) {
        uint32_t door = crew->door;
        if (door % 2 == 1 && door != last)
            return door;
        if (kiln_now_ms() < bedtime_ms) {
            kiln_spin_pause();
            continue;
        }
        crew->sleepers++;
        kiln_futex_wait(&crew->door, door);
        crew->sleepers--;
        if (crew->door % 2 == 1 && crew->door != last)
            wake_some(crew);
        /* One that came too late for a short job stays up for the next. */
        bedtime_ms = kiln_now_ms() + (crew->is_busy ? BUSY_GAP_MS : 0);
    }
}

/* When no processor is idle, the system tends to wake a helper on its caller's, where the two only
 * take turns. The helper then moves off it, and stays free to run anywhere. */
static void leave_processor(int processor) {
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR(processor, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *help(void *argument) {
    helper *self = argument;
    kiln_crew *crew = self->crew;
    for (uint32_t door = await_job(crew, 0); !crew->is_ending; door = await_job(crew, door)) {
        int processor = sched_getcpu();
        if (processor == crew->callers_processor && !crew->is_crowded)
            leave_processor(processor);
        kiln_latch_add(&crew->inside, 1, 0);
        if (crew->door == door)
            crew->job(crew->context, 1 + (int)(self - crew->helpers));
        kiln_latch_add(&crew->inside, -1, 0);
    }
    return NULL;
}

kiln_status kiln_crew_create(int size, bool is_crowded, kiln_crew **out_crew) {
    *out_crew = NULL;
    if (size == 1)
        return NULL;
    kiln_crew *crew;
    if (posix_memalign((void **)&crew, KILN_CACHE_LINE, sizeof *crew + size * sizeof(helper)) != 0)
        return kiln_no_memory();
    *crew = (kiln_crew){
        .turn = PTHREAD_MUTEX_INITIALIZER, .process = getpid(), .is_crowded = is_crowded};
    for (; crew->helper_count < size - 1; crew->helper_count++) {
        helper *next = &crew->helpers[crew->helper_count];
        next->crew = crew;
        int error = pthread_create(&next->thread, NULL, help, next);
        if (error) {
            kiln_crew_destroy(crew);
            return kiln_fail(KILN_NO_MEMORY, "cannot start %d threads: %s", size, strerror(error));
        }
    }
    *out_crew = crew;
    return NULL;
}

static bool has_helpers(const kiln_crew *crew) {
    return crew && crew->process == getpid();
}

void kiln_crew_destroy(kiln_crew *crew) {
    if (has_helpers(crew)) {
        crew->is_ending = true;
        crew->door++;
        kiln_futex_wake(&crew->door, INT_MAX);
        for (int i = 0; i < crew->helper_count; i++)
            pthread_join(crew->helpers[i].thread, NULL);
        pthread_mutex_destroy(&crew->turn);
    }
    free(crew);
}

void kiln_crew_run(kiln_crew *crew, kiln_crew_job *job, void *context) {
    if (!has_helpers(crew)) {
        job(context, 0);
        return;
    }
    pthread_mutex_lock(&crew->turn);
    crew->is_busy = !crew->is_crowded && kiln_now_ms() - crew->last_end_ms < BUSY_GAP_MS;
    crew->callers_processor = sched_getcpu();
    crew->job = job;
    crew->context = context;
    crew->door++;
    wake_some(crew);
    job(context, 0);
    crew->door++;
    kiln_latch_wait(&crew->inside, 0, crew->is_crowded);
    crew->last_end_ms = kiln_now_ms();
    pthread_mutex_unlock(&crew->turn);
}

typedef struct task_list {
    kiln_crew_task *task;
    void *context;
    int64_t count;
    _Atomic int64_t next;
} task_list;

static void take_tasks(void *context, int member) {
    (void)member;
    task_list *list = context;
    for (int64_t index = list->next++; index < list->count; index = list->next++)
        list->task(list->context, index);
}

void kiln_crew_share(kiln_crew *crew, kiln_crew_task *task, void *context, int64_t count) {
    kiln_crew_run(count > 1 ? crew : NULL, take_tasks, &(task_list){task, context, count});
}
