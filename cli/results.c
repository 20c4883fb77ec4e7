#include "results.h"

#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

bool kiln_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           kiln_is_same_inode(&first, &second);
}

static kiln_status would_overwrite(const char *path) {
    return kiln_fail(KILN_BAD_ARGUMENT, "%s is an input, and would be overwritten", path);
}

kiln_status kiln_call_protect(const kiln_call *call, const char *input_path) {
    for (int i = 0; i < call->result_files.count; i++)
        if (kiln_is_same_file(call->result_files.items[i], input_path))
            return would_overwrite(input_path);
    return NULL;
}

kiln_status kiln_call_protect_model(const kiln_call *call, const kiln_model *model) {
    for (int i = 0; i < call->result_files.count; i++) {
        const char *path = call->result_files.items[i];
        for (int k = 0; k < kiln_source_file_count(model->source); k++)
            if (kiln_blob_maps(kiln_source_file_at(model->source, k).bytes, path))
                return would_overwrite(path);
    }
    return NULL;
}

/* In `detect net.onnx --json a.jpg b.jpg`, the option has taken a picture for its value. Such a
 * name could also be that of an array or a drawing which the command is about to write. */
static bool is_named_like_an_input(const char *path) {
    static const char *const suffixes[] = {
        ".cfg", ".weights", ".prototxt", ".caffemodel", ".binaryproto", ".onnx",
        ".npy", ".names",   ".jpg",      ".jpeg",       ".png",         ".bmp",
        ".ppm", ".pgm",     ".gif",      ".tga",        ".mp4",         ".mov",
        ".avi", ".mkv",     ".webm",     ".h264",       ".data",        ".onnx_data",
    };
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < KILN_COUNT_OF(suffixes); i++)
        if (strcasecmp(suffix, suffixes[i]) == 0)
            return true;
    return false;
}

static kiln_status cannot_write(const char *path) {
    return kiln_fail(KILN_BAD_ARGUMENT, "%s: cannot write: %s", path, strerror(errno));
}

static kiln_status check_target(const char *path) {
    if (is_named_like_an_input(path))
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "%s looks like an input, which a result must not replace; give the option "
                         "before it a file of its own",
                         path);
    struct stat info;
    if (stat(path, &info) != 0)
        return NULL;
    if (S_ISDIR(info.st_mode))
        return kiln_fail(KILN_BAD_ARGUMENT, "%s: cannot write: it is a folder", path);
    return eaccess(path, W_OK) == 0 ? NULL : cannot_write(path);
}

/* Gives one spelling for a file that need not exist yet. */
static kiln_status resolve(kiln_call *call, const char *path, const char **out_path) {
    const char *name = basename(path);
    char *folder = kiln_arena_printf(&call->arena, "%.*s.", (int)(name - path), path);
    char resolved[PATH_MAX];
    if (!folder)
        return kiln_no_memory();
    /* It may be meant for a folder that the command is about to make. */
    for (int i = 0; i < call->result_folders.count && !realpath(folder, resolved); i++)
        KILN_TRY(kiln_make_folders(call->result_folders.items[i]));
    if (!realpath(folder, resolved) || (access(path, F_OK) != 0 && eaccess(folder, W_OK) != 0))
        return cannot_write(path);
    *out_path = kiln_arena_printf(&call->arena, "%s/%s", resolved, name);
    return *out_path ? NULL : kiln_no_memory();
}

kiln_status kiln_check_result_files(kiln_call *call) {
    for (int i = 0; i < call->operands.count; i++)
        KILN_TRY(kiln_call_protect(call, call->operands.items[i]));
    const char **resolved = KILN_NEW(&call->arena, const char *, call->result_files.count);
    if (!resolved)
        return kiln_no_memory();
    for (int i = 0; i < call->result_files.count; i++) {
        const char *path = resolved[i] = call->result_files.items[i];
        bool is_stream = strcmp(path, "-") == 0;
        if (!is_stream) {
            KILN_TRY(check_target(path));
            KILN_TRY(resolve(call, path, &resolved[i]));
        }
        for (int k = 0; k < i; k++)
            if (strcmp(resolved[i], resolved[k]) == 0 ||
                kiln_is_same_file(resolved[i], resolved[k]))
                return kiln_fail(KILN_BAD_ARGUMENT, "two results cannot both go to %s",
                                 is_stream ? "standard output" : path);
    }
    return NULL;
}
