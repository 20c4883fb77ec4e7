#include "backend/host_threads.h"

#include "base/shape.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reads the first two numbers of a control file. One that is absent, or "max", is 0. */
static void read_numbers(const char *folder, const char *name, long long out_numbers[2]) {
    char path[PATH_MAX + 32], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest;
    out_numbers[0] = strtoll(line, &rest, 10);
    out_numbers[1] = strtoll(rest, NULL, 10);
}

static int group_quota(const char *folder) {
    long long unified[2], quota[2], period[2];
    read_numbers(folder, "cpu.max", unified);
    if (unified[0] > 0 && unified[1] > 0)
        return kiln_min(kiln_ceil_div(unified[0], unified[1]), KILN_MAX_THREADS);
    read_numbers(folder, "cpu.cfs_quota_us", quota);
    read_numbers(folder, "cpu.cfs_period_us", period);
    if (quota[0] > 0 && period[0] > 0)
        return kiln_min(kiln_ceil_div(quota[0], period[0]), KILN_MAX_THREADS);
    return KILN_MAX_THREADS;
}

/* A container sees its own group at the top of the mount, whatever its path says, so folders that
 * are missing on the way up are passed over. */
static int hierarchy_quota(const char *mount_path, const char *controllers, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s%s", mount_path, controllers, group);
    size_t top = strlen(mount_path) + 1 + strlen(controllers);
    int least = KILN_MAX_THREADS;
    for (;;) {
        least = kiln_min(least, group_quota(folder));
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < top)
            return least;
        *slash = '\0';
    }
}

int kiln_cgroup_threads(const char *membership_path, const char *mount_path) {
    int least = KILN_MAX_THREADS;
    FILE *file = fopen(membership_path, "re");
    if (!file)
        return least;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *rest = line; /* "id:controllers:path"; version 2 names no controllers */
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!controllers[0] || strstr(controllers, "cpu")))
            least = kiln_min(least, hierarchy_quota(mount_path, controllers, group));
    }
    fclose(file);
    return least;
}

int kiln_available_threads(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return kiln_max(1, kiln_min(count, kiln_cgroup_threads("/proc/self/cgroup", "/sys/fs/cgroup")));
}

kiln_status kiln_thread_pool_start(kiln_thread_pool *pool, int threads) {
    threads = (int)kiln_min(threads > 0 ? threads : kiln_available_threads(), KILN_MAX_THREADS);
    if (threads == 1 || pool->handle)
        return NULL;
    pool->handle = pthreadpool_create(threads);
    pool->process = getpid();
    return pool->handle ? NULL : kiln_no_memory();
}

void kiln_thread_pool_stop(kiln_thread_pool *pool) {
    pthreadpool_destroy(kiln_thread_pool_handle(pool));
    pool->handle = NULL;
}

pthreadpool_t kiln_thread_pool_handle(const kiln_thread_pool *pool) {
    return pool->handle && pool->process == getpid() ? pool->handle : NULL;
}
