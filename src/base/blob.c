#include "base/blob.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Larger blobs get their own pages: those come zeroed, and go back to the system on release.
 * AddressSanitizer watches the heap only. */
#ifdef __SANITIZE_ADDRESS__
#define HEAP_LIMIT ((size_t)1 << 30)
#else
#define HEAP_LIMIT ((size_t)1 << 18)
#endif

/* A file as it was when it was mapped. The mapping keeps its inode from being used again. */
struct kiln_blob_origin {
    struct stat info;
    char path[]; /* from the root, since the working folder may change */
};

#define MAX_PIPED_BYTES ((size_t)1 << 30)

static const kiln_blob *owner_of(const kiln_blob *blob) {
    return blob->parent ? blob->parent : blob;
}

static void free_storage(const kiln_blob *blob) {
    free(blob->origin);
    if (blob->storage == KILN_BLOB_HEAP)
        free(blob->data);
    else if (blob->storage != KILN_BLOB_BORROWED)
        munmap(blob->data, blob->size);
}

/* Takes the storage, also on failure. */
static kiln_status adopt(void *data, size_t size, int storage, kiln_blob **out_blob) {
    kiln_blob value = {.data = data, .size = size, .references = 1, .storage = storage};
    *out_blob = malloc(sizeof value);
    if (!*out_blob) {
        free_storage(&value);
        return kiln_no_memory();
    }
    memcpy(*out_blob, &value, sizeof value);
    return NULL;
}

kiln_status kiln_blob_create(size_t size, kiln_blob **out_blob) {
    *out_blob = NULL;
    void *data;
    if (size < HEAP_LIMIT) {
        if (posix_memalign(&data, 64, size ? size : 1) != 0)
            return kiln_no_memory();
        return adopt(memset(data, 0, size), size, KILN_BLOB_HEAP, out_blob);
    }
    data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return kiln_fail(KILN_NO_MEMORY, "out of memory: %zu MB more are needed", size >> 20);
    return adopt(data, size, KILN_BLOB_PAGES, out_blob);
}

static kiln_status note_origin(kiln_blob *blob, const char *path, const struct stat *info) {
    char whole[PATH_MAX];
    if (!realpath(path, whole))
        return NULL; /* it has no name to be rewritten under */
    size_t path_bytes = strlen(whole) + 1;
    blob->origin = malloc(sizeof *blob->origin + path_bytes);
    if (!blob->origin)
        return kiln_no_memory();
    blob->origin->info = *info;
    memcpy(blob->origin->path, whole, path_bytes);
    return NULL;
}

static kiln_status map_descriptor(int descriptor, const char *path, kiln_blob **out_blob) {
    struct stat info;
    if (descriptor < 0 || fstat(descriptor, &info) != 0)
        return kiln_fail(KILN_BAD_INPUT, "cannot open: %s", strerror(errno));
    if (!S_ISREG(info.st_mode))
        return kiln_fail(KILN_BAD_INPUT, "%s",
                         S_ISDIR(info.st_mode) ? "is a folder, not a file" : "is not a plain file");
    if (info.st_size == 0)
        return kiln_blob_borrow("", 0, out_blob);
    void *data = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        return kiln_fail(errno == ENOMEM ? KILN_NO_MEMORY : KILN_BAD_INPUT, "cannot read: %s",
                         strerror(errno));
    KILN_TRY(adopt(data, info.st_size, KILN_BLOB_FILE, out_blob));
    return note_origin(*out_blob, path, &info);
}

kiln_status kiln_blob_map_file(const char *path, kiln_blob **out_blob) {
    *out_blob = NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    kiln_status status = map_descriptor(descriptor, path, out_blob);
    if (descriptor >= 0)
        close(descriptor);
    if (status) {
        kiln_blob_release(*out_blob);
        *out_blob = NULL;
    }
    return kiln_annotate(status, "%s", path);
}

static kiln_status drain_pipe(const char *path, kiln_text *bytes) {
    FILE *pipe = fopen(path, "rbe");
    if (!pipe)
        return kiln_fail(KILN_BAD_INPUT, "cannot open: %s", strerror(errno));
    char piece[BUFSIZ];
    do
        kiln_text_append(bytes, piece, fread(piece, 1, sizeof piece, pipe));
    while (!feof(pipe) && !ferror(pipe) && !bytes->failed && bytes->length <= MAX_PIPED_BYTES);
    int error = ferror(pipe) ? errno : 0;
    fclose(pipe);
    if (error)
        return kiln_fail(KILN_BAD_INPUT, "cannot read: %s", strerror(error));
    if (bytes->length > MAX_PIPED_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "is past the limit of 1 GB for a pipe");
    return bytes->failed ? kiln_no_memory() : NULL;
}

kiln_status kiln_blob_read_file(const char *path, kiln_blob **out_blob) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISFIFO(info.st_mode))
        return kiln_blob_map_file(path, out_blob);
    *out_blob = NULL;
    kiln_text bytes = {0};
    kiln_status status = drain_pipe(path, &bytes);
    if (!status)
        return adopt(bytes.data, bytes.length, KILN_BLOB_HEAP, out_blob);
    kiln_text_free(&bytes);
    return kiln_annotate(status, "%s", path);
}

bool kiln_blob_maps(const kiln_blob *blob, const char *path) {
    const struct kiln_blob_origin *origin = owner_of(blob)->origin;
    struct stat info;
    return origin && stat(path, &info) == 0 && kiln_is_same_inode(&info, &origin->info);
}

kiln_status kiln_blob_check_unchanged(const kiln_blob *blob) {
    const struct kiln_blob_origin *origin = owner_of(blob)->origin;
    struct stat now;
    if (!origin || stat(origin->path, &now) != 0 || !kiln_is_same_inode(&now, &origin->info))
        return NULL; /* a file that was deleted or renamed over lives on in the mapping */
    if (now.st_size == origin->info.st_size && now.st_mtim.tv_sec == origin->info.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == origin->info.st_mtim.tv_nsec)
        return NULL;
    return kiln_fail(KILN_BAD_INPUT, "%s has been rewritten since it was opened; open it again",
                     origin->path);
}

kiln_status kiln_blob_borrow(const void *data, size_t size, kiln_blob **out_blob) {
    return adopt((void *)data, size, KILN_BLOB_BORROWED, out_blob);
}

kiln_status kiln_blob_slice(kiln_blob *parent, size_t offset, size_t size, kiln_blob **out_blob) {
    KILN_TRY(kiln_blob_borrow((char *)parent->data + offset, size, out_blob));
    (*out_blob)->parent = kiln_blob_retain(parent->parent ? parent->parent : parent);
    return NULL;
}

void kiln_blob_prefer_huge_pages(const kiln_blob *blob) {
    if (blob->storage == KILN_BLOB_PAGES)
        madvise(blob->data, blob->size, MADV_HUGEPAGE);
}

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void advise(const kiln_blob *blob, size_t offset, size_t size, int advice) {
    char *start = (char *)blob->data + offset;
    size_t into_page = (uintptr_t)start % page_bytes();
    madvise(start - into_page, size + into_page, advice);
}

void kiln_blob_populate(const kiln_blob *blob, size_t offset, size_t size) {
    /* From Linux 5.14. Older headers lack it, and older kernels refuse it. */
    const int populate_write = 23;
    if (blob->storage == KILN_BLOB_PAGES && size >= 16 * page_bytes())
        advise(blob, offset, size, populate_write);
}

/* Moves the donor's last whole pages, so that what is left of it is still one mapping. */
static kiln_status move_pages(kiln_blob *donor, kiln_blob *heir, size_t *offset) {
    size_t page = page_bytes(), first = (*offset + page - 1) / page, end = heir->size / page;
    size_t pages = (donor->size + page - 1) / page;
    if (first >= end)
        return NULL;
    size_t moved = pages - 1 < end - first ? pages - 1 : end - first, kept = pages - moved;
    char *from = (char *)donor->data + kept * page, *to = (char *)heir->data + first * page;
    /* Only a lack of memory can stop a move after it has unmapped its destination. */
    if (mremap(from, moved * page, moved * page, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED)
        return errno == ENOMEM ? kiln_no_memory() : NULL;
    donor->size = kept * page;
    *offset = (first + moved) * page;
    return NULL;
}

kiln_status kiln_blob_release_into(kiln_blob *blob, kiln_blob *heir, size_t *offset) {
    kiln_blob *owner = blob->parent ? blob->parent : blob;
    bool frees_pages =
        blob->references == 1 && owner->references == 1 && owner->storage == KILN_BLOB_PAGES;
    kiln_status status =
        frees_pages && heir->storage == KILN_BLOB_PAGES ? move_pages(owner, heir, offset) : NULL;
    kiln_blob_release(blob);
    return status;
}

void kiln_blob_evict(const kiln_blob *blob, size_t offset, size_t size) {
    if (owner_of(blob)->storage == KILN_BLOB_FILE)
        advise(blob, offset, size, MADV_DONTNEED);
}

kiln_blob *kiln_blob_retain(kiln_blob *blob) {
    if (blob)
        atomic_fetch_add(&blob->references, 1);
    return blob;
}

void kiln_blob_release(kiln_blob *blob) {
    if (!blob || atomic_fetch_sub(&blob->references, 1) != 1)
        return;
    if (blob->parent)
        kiln_blob_evict(blob, 0, blob->size);
    kiln_blob_release(blob->parent);
    free_storage(blob);
    free(blob);
}
