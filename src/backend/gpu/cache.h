/* What a build learns about a task, kept on disk and in engine files: which candidate won, and its
 * compiled code. */
#ifndef KILN_BACKEND_GPU_CACHE_H
#define KILN_BACKEND_GPU_CACHE_H

#include "backend/gpu/driver.h"

#define KILN_GPU_CACHE_BYTES ((int64_t)512 << 20) /* on disk */

/* A 128-bit hash in hexadecimal, terminated. */
typedef struct kiln_gpu_key {
    char text[40];
} kiln_gpu_key;

typedef struct kiln_gpu_entry {
    kiln_gpu_key key;
    int choice; /* among the task's candidates */
    kiln_blob *binary;
} kiln_gpu_entry;

/* Starts as {0}. */
typedef struct kiln_gpu_cache {
    kiln_arena arena;
    uint64_t seed;      /* of the device's identity and of every kernel file */
    const char *method; /* "tuned" or "estimateN": entries on disk serve only their own */
    const kiln_blob *bundle;
    kiln_map bundled; /* from keys to places in the bundle */
} kiln_gpu_cache;

/* `bundle` is a run of entries as kiln_gpu_entry_write gives them, or NULL. It and `method` are
 * borrowed. */
kiln_status kiln_gpu_cache_open(kiln_gpu_cache *cache, const kiln_gpu_device *device,
                                const char *method, const kiln_blob *bundle);
void kiln_gpu_cache_close(kiln_gpu_cache *cache);

/* Equal for tasks with the same candidates, on the same kind of device and compiler. */
kiln_gpu_key kiln_gpu_task_key(const kiln_gpu_cache *cache, const kiln_gpu_task *task);

/* Completes an entry from its key. False if none is stored, or it is damaged. Thread-safe. */
bool kiln_gpu_cache_find(const kiln_gpu_cache *cache, kiln_gpu_entry *entry);
/* A failure only costs a later build time, so none is reported. */
void kiln_gpu_cache_store(const kiln_gpu_cache *cache, const kiln_gpu_entry *entry);

void kiln_gpu_entry_write(const kiln_gpu_entry *entry, kiln_text *bytes);

#endif
