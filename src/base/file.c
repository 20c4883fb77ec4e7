#include "base/file.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static kiln_status cannot_write(const char *path) {
    return kiln_fail(KILN_IO_ERROR, "%s: cannot write: %s", path, strerror(errno));
}

/* Opens a new file in the target's folder, since a rename cannot cross file systems. */
static void open_temporary(kiln_output_file *file) {
    static atomic_uint serial;
    const char *slash = strrchr(file->path, '/');
    int folder_length = slash ? (int)(slash - file->path + 1) : 0;
    do {
        char *name;
        if (asprintf(&name, "%.*s.kiln-%d-%u.tmp", folder_length, file->path, (int)getpid(),
                     atomic_fetch_add(&serial, 1)) < 0)
            return;
        file->stream = fopen(name, "wbxe");
        if (file->stream)
            file->temporary = name;
        else
            free(name);
    } while (!file->stream && errno == EEXIST);
}

kiln_status kiln_output_file_open(const char *path, kiln_output_file *out_file) {
    struct stat info;
    bool exists = stat(path, &info) == 0, replaces = exists && S_ISREG(info.st_mode);
    /* Replace what a symbolic link points to, not the link. */
    *out_file = (kiln_output_file){.path = replaces ? realpath(path, NULL) : strdup(path)};
    if (out_file->path && exists && !replaces)
        out_file->stream = fopen(path, "wbe");
    else if (out_file->path)
        open_temporary(out_file);
    if (!out_file->stream) {
        kiln_status status = cannot_write(path);
        kiln_output_file_discard(out_file);
        return status;
    }
    if (replaces)
        fchmod(fileno(out_file->stream), info.st_mode & 0777);
    return NULL;
}

kiln_status kiln_output_file_commit(kiln_output_file *file) {
    bool failed = ferror(file->stream) != 0;
    failed |= fclose(file->stream) != 0;
    file->stream = NULL;
    if (!failed && file->temporary)
        failed = rename(file->temporary, file->path) != 0;
    kiln_status status = failed ? cannot_write(file->path) : NULL;
    if (!failed) {
        free(file->temporary);
        file->temporary = NULL;
    }
    kiln_output_file_discard(file);
    return status;
}

void kiln_output_file_discard(kiln_output_file *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->path);
    *file = (kiln_output_file){0};
}

kiln_status kiln_write_file(const char *path, const void *data, size_t size) {
    kiln_output_file file;
    KILN_TRY(kiln_output_file_open(path, &file));
    if (size)
        fwrite(data, 1, size, file.stream);
    return kiln_output_file_commit(&file);
}

kiln_status kiln_make_folders(const char *path) {
    char *prefix = strdup(path);
    if (!prefix)
        return kiln_no_memory();
    kiln_status status = NULL;
    for (size_t end = 1, length = strlen(path); end <= length && !status; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        prefix[end] = '\0';
        struct stat info;
        if (mkdir(prefix, 0777) != 0 && (stat(prefix, &info) != 0 || !S_ISDIR(info.st_mode)))
            status = kiln_fail(KILN_IO_ERROR, "%s: cannot create the folder: %s", prefix,
                               strerror(errno));
        prefix[end] = path[end];
    }
    free(prefix);
    return status;
}
