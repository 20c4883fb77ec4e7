/* How many threads to use, and pools of them. */
#ifndef KILN_BACKEND_HOST_THREADS_H
#define KILN_BACKEND_HOST_THREADS_H

#include "base/status.h"

#include <pthreadpool.h>
#include <sys/types.h>

#define KILN_MAX_THREADS 1024

/* The processors that this process may use: its affinity mask, cut to its cgroup's quota. */
int kiln_available_threads(void);

/* A cgroup quota in whole processors, rounded up: the least set on the process's groups or their
 * ancestors, or KILN_MAX_THREADS. The paths are /proc/self/cgroup and /sys/fs/cgroup. */
int kiln_cgroup_threads(const char *membership_path, const char *mount_path);

/* Starts as {0}, which runs everything on the caller. Parallel loops on one pool take turns. */
typedef struct kiln_thread_pool {
    pthreadpool_t handle;
    pid_t process;
} kiln_thread_pool;

/* `threads` includes the caller of each loop, and is 0 for as many as are available. */
kiln_status kiln_thread_pool_start(kiln_thread_pool *pool, int threads);
void kiln_thread_pool_stop(kiln_thread_pool *pool);

/* For pthreadpool's loops. NULL in a forked child, which has none of the pool's threads. */
pthreadpool_t kiln_thread_pool_handle(const kiln_thread_pool *pool);

#endif
