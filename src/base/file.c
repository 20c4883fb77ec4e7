#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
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

/* What a symbolic link points to is replaced or created, and the link stays. */
static char *follow_links(const char *path) {
    enum {
        MAX_LINKS = 40 /* as in Linux */
    };
    char *current = strdup(path), target[PATH_MAX];
    for (int i = 0; current && i <= MAX_LINKS; i++) {
        ssize_t length = readlink(current, target, sizeof target - 1);
        if (length < 0)
            return current;
        target[length] = '\0';
        char *next = target[0] == '/' ? strdup(target) : path_beside(current, target);
        free(current);
        current = next;
    }
    errno = current ? ELOOP : ENOMEM;
    free(current);
    return NULL;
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
    return fstat(descriptor, &own) == 0 && kiln_is_same_inode(&own, info);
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

/* As far as the user may: only root gives a file away, and some file systems have no modes. */
static void take_over_access(int descriptor, const struct stat *old) {
    bool has_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                     fchown(descriptor, -1, old->st_gid) == 0;
    /* Another group gets no more than everyone had. */
    mode_t others_as_group = (old->st_mode & S_IRWXO) << 3;
    fchmod(descriptor, old->st_mode & (has_group ? 0777 : 0707 | others_as_group));
}

/* `old` is the plain file that is there already, or NULL. */
static void open_temporary(kiln_output_file *file, const struct stat *old) {
    /* A rename would pass over the old file's write protection. */
    if (old && faccessat(AT_FDCWD, file->path, W_OK, AT_EACCESS) != 0)
        return;
    if (!open_unlinked(file))
        open_named(file);
    if (old && file->stream)
        take_over_access(fileno(file->stream), old);
}

/* /dev/stdout or /dev/fd/3 may lead to a log that the shell appends to, which must not be replaced.
 * Gives the descriptor that already writes to it, or -1. */
static int find_writer(const char *path, const struct stat *info) {
    const char *number = strstr(path, "/fd/");
    const int candidates[] = {number ? (int)strtol(number + strlen("/fd/"), NULL, 10) : -1,
                              STDOUT_FILENO, STDERR_FILENO};
    for (size_t i = 0; i < KILN_COUNT_OF(candidates); i++)
        if (is_open_as(candidates[i], info) &&
            (fcntl(candidates[i], F_GETFL) & O_ACCMODE) != O_RDONLY)
            return candidates[i];
    return -1;
}

kiln_status kiln_output_file_open(const char *path, kiln_output_file *out_file) {
    struct stat info;
    bool exists = stat(path, &info) == 0;
    int writer = exists ? find_writer(path, &info) : -1;
    bool is_direct = exists && (writer >= 0 || !S_ISREG(info.st_mode));
    *out_file = (kiln_output_file){.path = is_direct ? strdup(path) : follow_links(path)};
    if (!out_file->path)
        return cannot_write(path);
    if (writer >= 0)
        out_file->stream = open_stream(fcntl(writer, F_DUPFD_CLOEXEC, 0));
    else if (is_direct)
        out_file->stream = fopen(path, "wbe");
    else
        open_temporary(out_file, exists ? &info : NULL);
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

/* A file system that cannot do this is no failure. */
static bool reach_disk(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL || errno == ENOTSUP;
}

/* Without this a power cut may bring the old file back, whole. So a failure is not reported. */
static void sync_folder_of(const char *path) {
    char *folder = path_beside(path, ".");
    int descriptor = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
    free(folder);
}

kiln_status kiln_output_file_commit(kiln_output_file *file) {
    bool is_durable = file->temporary && !file->is_expendable;
    bool is_whole = fflush(file->stream) == 0 && !ferror(file->stream) &&
                    (!is_durable || reach_disk(fileno(file->stream)));
    bool is_placed =
        is_whole && (file->is_unlinked ? place_unlinked(file) : close_and_rename(file));
    kiln_status status = is_placed ? NULL : cannot_write(file->path);
    if (is_placed && is_durable)
        sync_folder_of(file->path);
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

static kiln_status write_file(const char *path, const void *data, size_t size, bool is_expendable) {
    kiln_output_file file;
    KILN_TRY(kiln_output_file_open(path, &file));
    file.is_expendable = is_expendable;
    if (size)
        fwrite(data, 1, size, file.stream);
    return kiln_output_file_commit(&file);
}

kiln_status kiln_write_file(const char *path, const void *data, size_t size) {
    return write_file(path, data, size, false);
}

kiln_status kiln_write_expendable_file(const char *path, const void *data, size_t size) {
    return write_file(path, data, size, true);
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
