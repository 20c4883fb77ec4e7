#include "base/cache.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/shape.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#define ABANDONED_AFTER_SECONDS 3600 /* no writer takes so long over one entry */

static bool find_path(const char *shelf, const char *name, char out_path[PATH_MAX]) {
    static const char *const places[][2] = {
        {"KILN_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/kiln"}, {"HOME", "/.cache/kiln"}};
    for (size_t i = 0; i < KILN_COUNT_OF(places); i++) {
        const char *root = getenv(places[i][0]);
        if (root && root[0])
            return snprintf(out_path, PATH_MAX, "%s%s/%s/%s", root, places[i][1], shelf, name) <
                   PATH_MAX;
    }
    return false;
}

/* A file starts with this. It covers the name too, so that no entry can pass for another. */
static uint64_t checksum(const char *name, const void *bytes, size_t size) {
    return XXH3_64bits_withSeed(bytes, size, XXH3_64bits(name, strlen(name)));
}

kiln_blob *kiln_cache_load(const char *shelf, const char *name) {
    char path[PATH_MAX];
    kiln_blob *file = NULL, *entry = NULL;
    if (find_path(shelf, name, path))
        kiln_status_free(kiln_blob_map_file(path, &file));
    if (file && file->size >= sizeof(uint64_t)) {
        const uint64_t *stored = file->data;
        size_t size = file->size - sizeof *stored;
        if (*stored == checksum(name, stored + 1, size))
            kiln_status_free(kiln_blob_slice(file, sizeof *stored, size, &entry));
    }
    kiln_blob_release(file);
    /* Many file systems do not keep the time of the last access by themselves. */
    if (entry)
        utimensat(AT_FDCWD, path,
                  (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}, 0);
    return entry;
}

void kiln_cache_store(const char *shelf, const char *name, const void *bytes, size_t size) {
    char path[PATH_MAX];
    if (!find_path(shelf, "", path))
        return;
    kiln_status_free(kiln_make_folders(path));
    if (!find_path(shelf, name, path))
        return;
    struct stat info;
    if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode))
        remove(path); /* a link would be followed, and a pipe would block */
    kiln_output_file file;
    kiln_status status = kiln_output_file_open(path, &file);
    if (!status) {
        file.is_expendable = true;
        const uint64_t sum = checksum(name, bytes, size);
        fwrite(&sum, sizeof sum, 1, file.stream);
        fwrite(bytes, 1, size, file.stream);
        status = kiln_output_file_commit(&file);
    }
    kiln_status_free(status);
}

typedef struct stored_entry {
    const char *name;
    time_t last_used;
    int64_t bytes;
} stored_entry;

typedef struct inventory {
    kiln_arena arena;
    KILN_LIST(stored_entry) entries;
    int64_t bytes;
} inventory;

/* Lists the entries, and deletes the temporary files that kiln_output_file's writers abandoned. */
static kiln_status take_stock(DIR *folder, bool (*is_entry)(const char *name), inventory *stock) {
    for (const struct dirent *next; (next = readdir(folder));) {
        bool is_temporary = fnmatch(".kiln-[0-9]*-[0-9]*.tmp", next->d_name, 0) == 0;
        struct stat info;
        if (!(is_temporary || is_entry(next->d_name)) ||
            fstatat(dirfd(folder), next->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(info.st_mode))
            continue;
        if (is_temporary) {
            if (time(NULL) - info.st_mtime > ABANDONED_AFTER_SECONDS)
                unlinkat(dirfd(folder), next->d_name, 0);
            continue;
        }
        const stored_entry entry = {kiln_arena_strdup(&stock->arena, next->d_name), info.st_atime,
                                    kiln_max(info.st_size, info.st_blocks * S_BLKSIZE)};
        KILN_TRY(entry.name ? KILN_APPEND(&stock->arena, stock->entries, entry) : kiln_no_memory());
        stock->bytes += entry.bytes;
    }
    return NULL;
}

static int compare_last_use(const void *a, const void *b) {
    const stored_entry *left = a, *right = b;
    if (left->last_used != right->last_used)
        return left->last_used < right->last_used ? -1 : 1;
    return strcmp(left->name, right->name); /* so that two at work at once pick the same */
}

/* A process that has loaded an entry keeps its bytes, and one that comes too late makes it again.
 */
void kiln_cache_trim(const char *shelf, bool (*is_entry)(const char *name), int64_t max_bytes) {
    char path[PATH_MAX];
    DIR *folder = find_path(shelf, "", path) ? opendir(path) : NULL;
    if (!folder)
        return;
    inventory stock = {0};
    kiln_status status = take_stock(folder, is_entry, &stock);
    if (!status && stock.entries.count && stock.bytes > max_bytes) {
        qsort(stock.entries.items, stock.entries.count, sizeof(stored_entry), compare_last_use);
        for (int i = 0; i < stock.entries.count && stock.bytes > max_bytes; i++) {
            unlinkat(dirfd(folder), stock.entries.items[i].name, 0);
            stock.bytes -= stock.entries.items[i].bytes;
        }
    }
    kiln_status_free(status);
    kiln_arena_free(&stock.arena);
    closedir(folder);
}
