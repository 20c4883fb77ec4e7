#include "import/paths.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

const char *kiln_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *kiln_extension(const char *path) {
    const char *name = kiln_base_name(path), *dot = strrchr(name + strspn(name, "."), '.');
    return dot ? dot : name + strlen(name);
}

bool kiln_has_extension(const char *path, const char *choices) {
    const char *extension = kiln_extension(path);
    while (*extension && *choices) {
        size_t length = strcspn(choices, " ");
        if (strlen(extension + 1) == length && strncasecmp(extension + 1, choices, length) == 0)
            return true;
        choices += length + (choices[length] == ' ');
    }
    return false;
}

const char *kiln_path_inside(kiln_arena *arena, const char *folder, const char *name) {
    return kiln_arena_printf(arena, "%s%s%s", folder, *kiln_base_name(folder) ? "/" : "", name);
}

const char *kiln_path_beside(kiln_arena *arena, const char *file, const char *path) {
    int folder_length = path[0] == '/' ? 0 : (int)(kiln_base_name(file) - file);
    return kiln_arena_printf(arena, "%.*s%s", folder_length, file, path);
}

const char *kiln_path_with_slashes(kiln_arena *arena, const char *path) {
    char *copy = kiln_arena_strdup(arena, path);
    for (char *c = copy; c && *c; c++)
        if (*c == '\\')
            *c = '/';
    return copy;
}

bool kiln_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool kiln_path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0;
}
