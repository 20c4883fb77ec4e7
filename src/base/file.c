#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The static functions fail as the C library does, and leave the cause in errno. */

static kiln_status cannot_write(const char *path) {
    return kiln_fail(errno == ENOMEM ? KILN_NO_MEMORY : KILN_IO_ERROR, "%s: cannot write: %s", path,
                     strerror(errno));
}

/* `name` in the folder of `path`, since neither a link nor a rename can cross file systems. */
static char *path_beside(const char *path, const char *name) {
    char *result;
    int folder_length = (int)(basename(path) - path);
    return asprintf(&result, "%.*s%s", folder_length, path, name) < 0 ? NULL : result;
}

/* Another machine or container that shares the folder may have taken it. */
static char *next_temporary_name(const char *path) {
    static atomic_uint serial;
    char name[48];
    snprintf(name, sizeof name, ".kiln-%d-%u.tmp", (int)getpid(), atomic_fetch_add(&serial, 1));
    return path_beside(path, name);
}

static bool is_open_as(int descriptor, const struct stat *info) {
    struct stat own;
    return fstat(descriptor, &own) == 0 && own.st_dev == info->st_dev && own.st_ino == info->st_ino;
}

/* Takes the descriptor, which may be -1. */
static FILE *open_stream(int descriptor) {
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}

/* Fails on file systems without O_TMPFILE, such as NFS and FAT, and where /proc is not mounted. */
static bool open_unlinked(kiln_output_file *file) {
    char *folder = path_beside(file->path, "."), link[48];
    FILE *stream =
        folder ? open_stream(open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) : NULL;
    free(folder);
    if (!stream)
        return false;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", (int)getpid(), fileno(stream));
    struct stat info;
    if (stat(link, &info) == 0 && is_open_as(fileno(stream), &info))
        file->temporary = strdup(link);
    file->is_unlinked = file->temporary != NULL;
    if (file->is_unlinked)
        file->stream = stream;
    else
        fclose(stream);
    return file->is_unlinked;
}

static void open_named(kiln_output_file *file) {
    do {
        char *name = next_temporary_name(file->path);
        file->stream = name ? fopen(name, "wbxe") : NULL;
        if (file->stream)
            file->temporary = name;
        else
            free(name);
    } while (!file->stream && errno == EEXIST);
}

/* `old` is the plain file that is there already, or NULL. */
static void open_temporary(kiln_output_file *file, const struct stat *old) {
    /* A rename would pass over the old file's write protection. */
    if (old && faccessat(AT_FDCWD, file->path, W_OK, AT_EACCESS) != 0)
        return;
    if (!open_unlinked(file))
        open_named(file);
    if (old && file->stream)
        fchmod(fileno(file->stream), old->st_mode & 0777);
}

/* /dev/stdout may lead to a log that the shell appends to, which must not be replaced. */
static int standard_stream_of(const struct stat *info) {
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (is_open_as(descriptor, info) && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY)
            return descriptor;
    return -1;
}

kiln_status kiln_output_file_open(const char *path, kiln_output_file *out_file) {
    struct stat info;
    bool exists = stat(path, &info) == 0;
    int standard = exists ? standard_stream_of(&info) : -1;
    bool replaces = exists && S_ISREG(info.st_mode) && standard < 0;
    /* Replace what a symbolic link points to, not the link. */
    *out_file = (kiln_output_file){.path = replaces ? realpath(path, NULL) : strdup(path)};
    if (!out_file->path)
        return cannot_write(path);
    if (standard >= 0)
        out_file->stream = open_stream(fcntl(standard, F_DUPFD_CLOEXEC, 0));
    else if (exists && !replaces)
        out_file->stream = fopen(path, "wbe");
    else
        open_temporary(out_file, replaces ? &info : NULL);
    if (out_file->stream)
        return NULL;
    kiln_status status = cannot_write(path);
    kiln_output_file_discard(out_file);
    return status;
}

static bool link_as(const kiln_output_file *file, const char *name) {
    return name && linkat(AT_FDCWD, file->temporary, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

/* A link cannot replace a file, so this one has a temporary name between two system calls. */
static bool replace_with_unlinked(const kiln_output_file *file) {
    char *name = NULL;
    bool is_linked;
    do {
        free(name);
        name = next_temporary_name(file->path);
        is_linked = link_as(file, name);
    } while (!is_linked && errno == EEXIST);
    bool is_placed = is_linked && rename(name, file->path) == 0;
    if (is_linked && !is_placed)
        unlink(name);
    free(name);
    return is_placed;
}

static bool place_unlinked(const kiln_output_file *file) {
    if (link_as(file, file->path))
        return true;
    if (errno != EEXIST)
        return false;
    sigset_t all, previous; /* Ctrl-C waits until the temporary name is gone */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    bool is_placed = replace_with_unlinked(file);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return is_placed;
}

/* A network file system may report a failed write only at the close. */
static bool close_and_rename(kiln_output_file *file) {
    bool is_closed = fclose(file->stream) == 0;
    file->stream = NULL;
    if (!is_closed || (file->temporary && rename(file->temporary, file->path) != 0))
        return false;
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

kiln_status kiln_output_file_commit(kiln_output_file *file) {
    bool is_whole = fflush(file->stream) == 0 && !ferror(file->stream);
    bool is_placed =
        is_whole && (file->is_unlinked ? place_unlinked(file) : close_and_rename(file));
    kiln_status status = is_placed ? NULL : cannot_write(file->path);
    kiln_output_file_discard(file);
    return status;
}

void kiln_output_file_discard(kiln_output_file *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->temporary && !file->is_unlinked)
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
        int error = mkdir(prefix, 0777) == 0 ? 0 : errno;
        struct stat info;
        if (error && (stat(prefix, &info) != 0 || !S_ISDIR(info.st_mode)))
            status = kiln_fail(KILN_IO_ERROR, "%s: cannot create the folder: %s", prefix,
                               error == EEXIST ? "a file has that name" : strerror(error));
        prefix[end] = path[end];
    }
    free(prefix);
    return status;
}
