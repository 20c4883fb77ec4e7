#include "backend/gpu/cache.h"

#include "backend/gpu/lower.h"
#include "base/cache.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define SHELF "kernels"
#define NAME_SIZE 80
#define KEY_DIGITS 32

/* A stored entry is this, then the binary. */
typedef struct header {
    uint64_t checksum; /* of all that follows it */
    uint64_t binary_bytes;
    int64_t choice;
    kiln_gpu_key key;
} header;

static uint64_t checksum(const char *stored, size_t binary_bytes) {
    return XXH3_64bits(stored + sizeof(uint64_t), sizeof(header) - sizeof(uint64_t) + binary_bytes);
}

static bool read_header(const char *stored, size_t size, header *out_header) {
    if (size < sizeof *out_header)
        return false;
    memcpy(out_header, stored, sizeof *out_header);
    out_header->key.text[sizeof out_header->key.text - 1] = '\0';
    return out_header->binary_bytes <= size - sizeof *out_header;
}

static bool read_entry(const char *stored, size_t size, kiln_gpu_entry *entry) {
    header head;
    if (!read_header(stored, size, &head) || strcmp(head.key.text, entry->key.text) != 0 ||
        head.checksum != checksum(stored, head.binary_bytes) || head.choice < 0 ||
        head.choice > INT_MAX)
        return false;
    kiln_status_free(kiln_blob_create(head.binary_bytes, &entry->binary));
    if (!entry->binary)
        return false;
    memcpy(entry->binary->data, stored + sizeof head, head.binary_bytes);
    entry->choice = (int)head.choice;
    return true;
}

void kiln_gpu_entry_write(const kiln_gpu_entry *entry, kiln_text *bytes) {
    size_t start = bytes->length;
    header head = {.binary_bytes = entry->binary->size, .choice = entry->choice, .key = entry->key};
    kiln_text_append(bytes, &head, sizeof head);
    kiln_text_append(bytes, entry->binary->data, entry->binary->size);
    if (bytes->failed)
        return;
    head.checksum = checksum(bytes->data + start, head.binary_bytes);
    memcpy(bytes->data + start, &head, sizeof head);
}

static kiln_status index_bundle(kiln_gpu_cache *cache) {
    char *stored = cache->bundle->data, *end = stored + cache->bundle->size;
    for (header head; read_header(stored, end - stored, &head);
         stored += sizeof head + head.binary_bytes) {
        const char *key = kiln_arena_printf(&cache->arena, "%s", head.key.text);
        KILN_TRY(key ? kiln_map_put(&cache->arena, &cache->bundled, key, stored)
                     : kiln_no_memory());
    }
    return NULL;
}

static uint64_t hash_files(const kiln_embedded_file *files, uint64_t seed) {
    for (; files->name; files++)
        seed = XXH3_64bits_withSeed(files->data, files->size, seed);
    return seed;
}

kiln_status kiln_gpu_cache_open(kiln_gpu_cache *cache, const kiln_gpu_device *device,
                                const char *method, const kiln_blob *bundle) {
    /* The version stands for the compiler's options, which are the driver's own. */
    uint64_t seed = XXH3_64bits(KILN_VERSION, strlen(KILN_VERSION));
    seed = XXH3_64bits_withSeed(device->identity, strlen(device->identity), seed);
    cache->seed = hash_files(kiln_gpu_portable_files, hash_files(device->driver->files, seed));
    cache->method = method;
    cache->bundle = bundle;
    return bundle ? index_bundle(cache) : NULL;
}

void kiln_gpu_cache_close(kiln_gpu_cache *cache) {
    kiln_arena_free(&cache->arena);
}

static void mix(XXH128_hash_t *hash, const void *bytes, size_t size) {
    const XXH128_hash_t pair[] = {*hash, XXH3_128bits(bytes, size)};
    *hash = XXH3_128bits(pair, sizeof pair);
}

kiln_gpu_key kiln_gpu_task_key(const kiln_gpu_cache *cache, const kiln_gpu_task *task) {
    XXH128_hash_t hash = {cache->seed};
    for (int i = 0; i < task->candidates.count; i++) {
        const kiln_gpu_kernel *kernel = &task->candidates.items[i];
        const int launch[] = {kernel->groups, kernel->threads, kernel->shared_bytes};
        mix(&hash, launch, sizeof launch);
        mix(&hash, kernel->file, strlen(kernel->file));
        mix(&hash, kernel->definitions, strlen(kernel->definitions));
    }
    kiln_gpu_key key = {0};
    snprintf(key.text, sizeof key.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return key;
}

static const char *file_name(const kiln_gpu_cache *cache, const kiln_gpu_entry *entry,
                             char out_name[NAME_SIZE]) {
    snprintf(out_name, NAME_SIZE, "%s.%s", entry->key.text, cache->method);
    return out_name;
}

static bool is_file_name(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           fnmatch(".@(tuned|estimate+([0-9]))", name + KEY_DIGITS, FNM_EXTMATCH) == 0;
}

bool kiln_gpu_cache_find(const kiln_gpu_cache *cache, kiln_gpu_entry *entry) {
    const char *stored = kiln_map_get(&cache->bundled, entry->key.text);
    if (stored &&
        read_entry(stored, (char *)cache->bundle->data + cache->bundle->size - stored, entry))
        return true;
    char name[NAME_SIZE];
    kiln_blob *file = kiln_cache_load(SHELF, file_name(cache, entry, name));
    bool found = file && read_entry(file->data, file->size, entry);
    kiln_blob_release(file);
    return found;
}

void kiln_gpu_cache_store(const kiln_gpu_cache *cache, const kiln_gpu_entry *entry) {
    char name[NAME_SIZE];
    kiln_text bytes = {0};
    kiln_gpu_entry_write(entry, &bytes);
    if (!bytes.failed)
        kiln_cache_store(SHELF, file_name(cache, entry, name), bytes.data, bytes.length);
    kiln_text_free(&bytes);
    /* Keys are random, so one new entry in 256 pays for reading the folder, in whichever process.
     */
    if (strncmp(entry->key.text, "00", 2) == 0)
        kiln_cache_trim(SHELF, is_file_name, KILN_GPU_CACHE_BYTES);
}
