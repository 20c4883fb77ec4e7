/* Large runs of bytes with shared ownership: files, weights, packed weights. */
#ifndef KILN_BASE_BLOB_H
#define KILN_BASE_BLOB_H

#include "base/status.h"

#include <stdatomic.h>

/* Whoever creates a blob may fill it. Once shared it is read-only, and safe across threads. */
typedef struct kiln_blob {
    void *data;
    size_t size;
    atomic_int references;
    enum {
        KILN_BLOB_HEAP,
        KILN_BLOB_PAGES,
        KILN_BLOB_FILE,
        KILN_BLOB_BORROWED
    } storage;
    struct kiln_blob *parent;        /* what a slice keeps alive */
    struct kiln_blob_origin *origin; /* of a mapped file */
} kiln_blob;

/* Zeroed and aligned to 64 bytes. */
kiln_status kiln_blob_create(size_t size, kiln_blob **out_blob);

/* The file's bytes, read-only and not terminated. A failure names the path. */
kiln_status kiln_blob_map_file(const char *path, kiln_blob **out_blob);

/* The same, or all that a pipe gives, up to 1 GB. For a file that is read only once. */
kiln_status kiln_blob_read_file(const char *path, kiln_blob **out_blob);

/* Whether the blob is the file at `path`, or a part of it. */
bool kiln_blob_maps(const kiln_blob *blob, const char *path);

/* Fails if the blob is a mapped file, or a part of one, that has since been rewritten in place. Its
 * bytes would then be others, and reading past the new end would kill the process. */
kiln_status kiln_blob_check_unchanged(const kiln_blob *blob);

/* A part of `parent`, which must hold that range. Nothing is copied. */
kiln_status kiln_blob_slice(kiln_blob *parent, size_t offset, size_t size, kiln_blob **out_blob);

/* Wraps memory that outlives the blob, such as an embedded file. */
kiln_status kiln_blob_borrow(const void *data, size_t size, kiln_blob **out_blob);

/* For a new blob that will be walked all over, again and again. Not for weights: they gain little,
 * and in a virtual machine a fresh huge page can take longer to get than its small pages would. */
void kiln_blob_prefer_huge_pages(const kiln_blob *blob);

/* Says that a range of a new blob is about to be filled. Its pages come faster together. */
void kiln_blob_populate(const kiln_blob *blob, size_t offset, size_t size);

/* Releases a blob. Pages that this frees move into `heir`, a new blob, from `*offset` on, which is
 * several times faster than freeing them and getting new ones. `*offset` moves to their end. They
 * keep their contents, so the heir is no longer zeroed. After a failure it can only be released. */
kiln_status kiln_blob_release_into(kiln_blob *blob, kiln_blob *heir, size_t *offset);

/* Says that a range will not be read again soon. If it is part of a file it stops counting as
 * resident memory, and stays readable. */
void kiln_blob_evict(const kiln_blob *blob, size_t offset, size_t size);

/* Both accept NULL. */
kiln_blob *kiln_blob_retain(kiln_blob *blob);
void kiln_blob_release(kiln_blob *blob);

#endif
