#include "vision/inputs.h"

#include "base/shape.h"
#include "import/lines.h"
#include "import/paths.h"
#include "vision/image.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Some of these cannot be read. They are listed so that they are named, and not passed over. */
static const char picture_extensions[] = "jpg jpeg jpe jfif png bmp gif webp tif tiff heic avif";
static const char video_extensions[] =
    "mp4 m4v mov mkv webm avi mpg mpeg ts mts flv wmv 3gp ogv h264 h265 264 hevc y4m mjpeg mjpg";

static kiln_input_kind kind_by_extension(const char *path) {
    if (kiln_has_extension(path, picture_extensions))
        return KILN_INPUT_PICTURE;
    if (kiln_has_extension(path, video_extensions))
        return KILN_INPUT_VIDEO;
    return kiln_has_extension(path, "txt list lst") ? KILN_INPUT_LIST : KILN_INPUT_UNKNOWN;
}

static kiln_input_kind kind_by_content(const char *path) {
    char start[32] = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return KILN_INPUT_UNKNOWN;
    size_t size = (size_t)kiln_max(read(descriptor, start, sizeof start), 0);
    close(descriptor);
    if (kiln_image_format_of(start, size) != KILN_IMAGE_UNKNOWN) /* motion JPEG starts as one too */
        return kiln_has_extension(path, "mjpeg mjpg") ? KILN_INPUT_VIDEO : KILN_INPUT_PICTURE;
    bool is_video = memcmp(start + 4, "ftyp", 4) == 0 || memcmp(start + 8, "AVI ", 4) == 0 ||
                    memcmp(start, "\x1a\x45\xdf\xa3", 4) == 0;
    return is_video && !kiln_has_extension(path, picture_extensions) ? KILN_INPUT_VIDEO
                                                                     : KILN_INPUT_UNKNOWN;
}

kiln_input_kind kiln_input_kind_of(const char *path) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) /* looking into a pipe would empty it */
        return S_ISDIR(info.st_mode) ? KILN_INPUT_FOLDER : KILN_INPUT_UNKNOWN;
    kiln_input_kind kind = kind_by_content(path);
    return kind != KILN_INPUT_UNKNOWN ? kind : kind_by_extension(path);
}

/* A folder may hold a million pictures, which need not each be opened twice. */
static kiln_input_kind kind_in_folder(const char *path, const struct dirent *entry) {
    bool is_plain = entry->d_type == DT_REG && kind_by_extension(path) == KILN_INPUT_PICTURE;
    return is_plain ? KILN_INPUT_PICTURE : kiln_input_kind_of(path);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static kiln_status add_entry(kiln_arena *arena, const char *folder, const struct dirent *entry,
                             kiln_inputs *inputs, kiln_paths *subfolders) {
    const char *path = kiln_path_inside(arena, folder, entry->d_name);
    if (!path)
        return kiln_no_memory();
    kiln_input_kind kind = kind_in_folder(path, entry);
    if (kind == KILN_INPUT_FOLDER && subfolders)
        return KILN_APPEND(arena, *subfolders, path);
    if (kind == KILN_INPUT_PICTURE || kind == KILN_INPUT_VIDEO)
        return KILN_APPEND(arena, *inputs, (kiln_input){path, kind == KILN_INPUT_VIDEO});
    return NULL;
}

kiln_status kiln_list_folder(kiln_arena *arena, const char *folder, kiln_inputs *inputs,
                             kiln_paths *subfolders) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, compare_entries);
    if (count < 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: cannot list the folder: %s", folder, strerror(errno));
    kiln_status status = NULL;
    for (int i = 0; i < count; i++) {
        if (!status)
            status = add_entry(arena, folder, entries[i], inputs, subfolders);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static kiln_status add_folder(kiln_arena *arena, const char *folder, const kiln_observer *observer,
                              kiln_inputs *inputs) {
    kiln_paths subfolders = {0};
    int count_before = inputs->count;
    KILN_TRY(kiln_list_folder(arena, folder, inputs, &subfolders));
    if (subfolders.count)
        kiln_notice(observer, "%s: its subfolders are not read; name them too if they should be",
                    folder);
    else if (inputs->count == count_before)
        kiln_notice(observer, "%s: holds no pictures", folder);
    return NULL;
}

/* A relative path starts from the list's own folder, or else from the working one. One that is
 * found nowhere stays as written. NULL when memory runs out. */
static const char *find_listed(kiln_arena *arena, const char *list, const char *line) {
    const char *spellings[] = {line,
                               strchr(line, '\\') ? kiln_path_with_slashes(arena, line) : line};
    for (size_t i = 0; i < KILN_COUNT_OF(spellings); i++) {
        const char *beside = spellings[i] ? kiln_path_beside(arena, list, spellings[i]) : NULL;
        if (!beside || kiln_path_exists(beside))
            return beside;
        if (kiln_path_exists(spellings[i]))
            return spellings[i];
    }
    return line;
}

static kiln_status add_listed(kiln_arena *arena, const char *list, const kiln_observer *observer,
                              kiln_inputs *inputs) {
    kiln_lines lines;
    KILN_TRY(kiln_lines_open(arena, list, &lines));
    for (char *line; (line = kiln_lines_next(&lines));) {
        const char *path = find_listed(arena, list, line);
        bool has_comment = path && strchr(line, '#') && !kiln_path_exists(path);
        if (has_comment) {
            if (line[0] == '#')
                continue;
            path = find_listed(arena, list, kiln_cut_comment(line));
        }
        if (!path)
            return kiln_no_memory();
        kiln_input_kind kind = kiln_input_kind_of(path);
        if (kind == KILN_INPUT_FOLDER)
            KILN_TRY(add_folder(arena, path, observer, inputs));
        else
            KILN_TRY(KILN_APPEND(arena, *inputs, (kiln_input){path, kind == KILN_INPUT_VIDEO}));
    }
    return NULL;
}

kiln_status kiln_add_inputs(kiln_arena *arena, const char *path, const kiln_observer *observer,
                            kiln_inputs *inputs) {
    kiln_input_kind kind = kiln_input_kind_of(path);
    if (kind == KILN_INPUT_FOLDER)
        return add_folder(arena, path, observer, inputs);
    if (kind == KILN_INPUT_LIST)
        return add_listed(arena, path, observer, inputs);
    return KILN_APPEND(arena, *inputs, (kiln_input){path, kind == KILN_INPUT_VIDEO});
}
