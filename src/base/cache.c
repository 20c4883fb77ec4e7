#include "base/cache.h"

#include "base/file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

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
