/* Writing files so that a reader finds either the old contents or all of the new. */
#ifndef KILN_BASE_FILE_H
#define KILN_BASE_FILE_H

#include "base/status.h"

#include <stdio.h>

/* Write to `stream`, then commit or discard. Write errors are reported by the commit. */
typedef struct kiln_output_file {
    FILE *stream;
    char *path;
    char *temporary; /* NULL for a pipe or a device, which is written directly */
} kiln_output_file;

kiln_status kiln_output_file_open(const char *path, kiln_output_file *out_file);
kiln_status kiln_output_file_commit(kiln_output_file *file);
/* Does nothing to a zeroed, committed or discarded file. */
void kiln_output_file_discard(kiln_output_file *file);

kiln_status kiln_write_file(const char *path, const void *data, size_t size);

/* Creates the folder and its missing parents. */
kiln_status kiln_make_folders(const char *path);

#endif
