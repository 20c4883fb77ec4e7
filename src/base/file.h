/* Writing files so that a reader finds either the old contents or all of the new, also
 * after a power cut. */
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include "base/status.h"

#include <stdio.h>
#include <sys/stat.h>

/* Write to `stream`, then commit or discard. Write errors are reported by the commit. Where the
 * file system allows it, the file is in no folder until then, so that a process which is killed
 * leaves nothing behind. */
typedef struct kiln_output_file {
    FILE *stream;
    char *path;
    /* By this path a child process can fill the file. NULL for a pipe, a device or a standard
     * stream, which is written directly. */
    char *temporary;
    bool is_unlinked; /* `temporary` is a link under /proc, and not an entry in the folder */
    /* Set it before the commit, which then does not wait for the disk, so that a power cut may
     * leave the file empty. For files that come by the thousand, and can be made again. */
    bool is_expendable;
} kiln_output_file;

kiln_status kiln_output_file_open(const char *path, kiln_output_file *out_file);
kiln_status kiln_output_file_commit(kiln_output_file *file);
/* Does nothing to a zeroed, committed or discarded file. */
void kiln_output_file_discard(kiln_output_file *file);

kiln_status kiln_write_file(const char *path, const void *data, size_t size);
kiln_status kiln_write_expendable_file(const char *path, const void *data, size_t size);

/* Creates the folder and its missing parents. */
kiln_status kiln_make_folders(const char *path);

static inline bool kiln_is_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
