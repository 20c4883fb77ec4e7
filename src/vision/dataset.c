#include "vision/dataset.h"

#include "base/text.h"
#include "import/lines.h"
#include "import/paths.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Classes ---- */

/* A whole label wins over a first word, and a first word counts only if no other label has it. */
static kiln_status index_labels(kiln_dataset *dataset) {
    const kiln_vision_info *info = &dataset->pipeline->info;
    kiln_map *map = &dataset->classes_by_name;
    int *ids = KILN_NEW(&dataset->arena, int, info->class_count + 1);
    if (!ids)
        return kiln_no_memory();
    int *ambiguous = &ids[info->class_count];
    *ambiguous = -1;
    for (int c = 0; c < info->class_count; c++) {
        ids[c] = c;
        const char *word =
            kiln_arena_strndup(&dataset->arena, info->labels[c], strcspn(info->labels[c], " \t,"));
        if (!word)
            return kiln_no_memory();
        KILN_TRY(kiln_map_put(&dataset->arena, map, word,
                              kiln_map_get(map, word) ? ambiguous : &ids[c]));
    }
    for (int c = info->class_count - 1; c >= 0; c--)
        KILN_TRY(kiln_map_put(&dataset->arena, map, info->labels[c], &ids[c]));
    return NULL;
}

kiln_status kiln_dataset_find_class(kiln_dataset *dataset, const char *name, int *out_class) {
    if (!dataset->classes_by_name.count)
        KILN_TRY(index_labels(dataset));
    const int *found = kiln_map_get(&dataset->classes_by_name, name);
    *out_class = found ? *found : -1;
    return NULL;
}

/* -1 unless it is the number of a class. */
static int class_number(const kiln_dataset *dataset, const char *text) {
    char *end;
    long number = strtol(text, &end, 10);
    return end != text && !*end && number >= 0 && number < dataset->pipeline->info.class_count
               ? (int)number
               : -1;
}

static kiln_status add(kiln_dataset *dataset, const char *path, kiln_truth truth) {
    KILN_TRY(KILN_APPEND(&dataset->arena, dataset->inputs, (kiln_input){path}));
    return KILN_APPEND(&dataset->arena, dataset->truths, truth);
}

kiln_status kiln_dataset_add_named(kiln_dataset *dataset, const char *folder, const char *name,
                                   kiln_truth truth) {
    kiln_arena *arena = &dataset->arena;
    const char *slashed = kiln_path_with_slashes(arena, name);
    if (!slashed)
        return kiln_no_memory();
    const char *paths[] = {kiln_path_inside(arena, name[0] == '/' ? "" : folder, name),
                           kiln_path_inside(arena, folder, slashed),
                           kiln_path_inside(arena, folder, kiln_base_name(slashed))};
    if (!paths[0] || !paths[1] || !paths[2])
        return kiln_no_memory();
    for (size_t i = 0; i < KILN_COUNT_OF(paths); i++)
        if (kiln_path_exists(paths[i]))
            return add(dataset, paths[i], truth);
    if (!dataset->absent++)
        dataset->first_absent = paths[0];
    return NULL;
}

/* ---- val.txt ---- */

/* The name may hold spaces, so the class is the last word. */
static kiln_status read_val_line(kiln_dataset *dataset, char *line, kiln_truth *out_truth) {
    char *word = line + strlen(line);
    while (word > line && !strchr(" \t,", word[-1]))
        word--;
    if (word == line)
        return kiln_fail(KILN_BAD_INPUT, "expected a file's name and its class");
    word[-1] = '\0';
    kiln_trim(line);
    *out_truth = (kiln_truth){class_number(dataset, word)};
    if (out_truth->class_id < 0)
        KILN_TRY(kiln_dataset_find_class(dataset, word, &out_truth->class_id));
    if (out_truth->class_id < 0)
        return kiln_fail(KILN_BAD_INPUT, "'%.60s' is not one of the model's classes, 0 to %d", word,
                         dataset->pipeline->info.class_count - 1);
    return NULL;
}

/* Into the map if there is one, or else into the data set. */
static kiln_status read_val(kiln_dataset *dataset, const char *folder, const char *path,
                            kiln_map *map) {
    kiln_lines lines;
    KILN_TRY(kiln_lines_open(&dataset->arena, path, &lines));
    for (char *line; (line = kiln_lines_next(&lines));) {
        if (!*kiln_cut_comment(line))
            continue;
        kiln_truth *truth = KILN_NEW(&dataset->arena, kiln_truth, 1);
        if (!truth)
            return kiln_no_memory();
        KILN_TRY(
            kiln_annotate(read_val_line(dataset, line, truth), "%s: line %d", path, lines.number));
        KILN_TRY(map ? kiln_map_put(&dataset->arena, map, line, truth)
                     : kiln_dataset_add_named(dataset, folder, line, *truth));
    }
    return NULL;
}

kiln_status kiln_dataset_read_val(kiln_dataset *dataset, const char *path, kiln_map *out_truths) {
    return read_val(dataset, NULL, path, out_truths);
}

/* ---- A folder for each class ---- */

/* Without labels, a full set of folders is in the order of their names, as in training. */
static kiln_status class_of_folder(kiln_dataset *dataset, const kiln_paths *folders, int index,
                                   int *out_class) {
    const char *name = kiln_base_name(folders->items[index]);
    KILN_TRY(kiln_dataset_find_class(dataset, name, out_class));
    if (*out_class < 0)
        *out_class = class_number(dataset, name);
    bool is_number = name[strspn(name, "0123456789")] == '\0';
    if (*out_class < 0 && !is_number && !dataset->pipeline->has_labels &&
        folders->count == dataset->pipeline->info.class_count)
        *out_class = index;
    if (*out_class < 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: its name is not a class's number or label%s",
                         folders->items[index],
                         dataset->pipeline->has_labels ? "" : "; give --labels");
    return NULL;
}

static kiln_status read_class_folders(kiln_dataset *dataset, const char *folder) {
    kiln_inputs pictures = {0};
    kiln_paths folders = {0};
    KILN_TRY(kiln_list_folder(&dataset->arena, folder, &pictures, &folders));
    if (!folders.count)
        return kiln_fail(KILN_BAD_INPUT,
                         "%s: has neither a val.txt nor a folder for each class; give --truth",
                         folder);
    for (int i = 0; i < folders.count; i++) {
        kiln_truth truth = {0};
        pictures.count = 0;
        KILN_TRY(kiln_list_folder(&dataset->arena, folders.items[i], &pictures, NULL));
        if (pictures.count)
            KILN_TRY(class_of_folder(dataset, &folders, i, &truth.class_id));
        for (int k = 0; k < pictures.count; k++)
            KILN_TRY(add(dataset, pictures.items[k].path, truth));
    }
    return NULL;
}

/* ---- YOLO's text files ---- */

static kiln_status read_yolo_line(const kiln_dataset *dataset, char *line, kiln_true_box *out_box) {
    double numbers[5];
    bool is_valid = true;
    for (int i = 0; i < 5; i++) {
        const char *start = line;
        numbers[i] = kiln_parse_double(start, &line);
        is_valid &= line != start && (i == 0 || fabs(numbers[i]) <= 2);
    }
    kiln_parse_double(line, &line); /* a score, in files that a detector wrote */
    if (!is_valid || *kiln_trim(line))
        return kiln_fail(KILN_BAD_INPUT,
                         "expected a class, then a centre and a size as fractions of the picture");
    if (!(numbers[0] >= 0 && numbers[0] < dataset->pipeline->info.class_count) ||
        numbers[0] != floor(numbers[0]))
        return kiln_fail(KILN_BAD_INPUT, "%g is not one of the model's classes, 0 to %d",
                         numbers[0], dataset->pipeline->info.class_count - 1);
    *out_box = (kiln_true_box){.class_id = (int)numbers[0],
                               .x = numbers[1] - numbers[3] / 2,
                               .y = numbers[2] - numbers[4] / 2,
                               .width = numbers[3],
                               .height = numbers[4]};
    return NULL;
}

static kiln_status read_yolo_file(kiln_dataset *dataset, const char *path, kiln_truth *truth) {
    kiln_lines lines;
    KILN_TRY(kiln_lines_open(&dataset->arena, path, &lines));
    for (char *line; (line = kiln_lines_next(&lines));) {
        line[strcspn(line, "#")] = '\0';
        if (!*line)
            continue;
        kiln_true_box box;
        KILN_TRY(
            kiln_annotate(read_yolo_line(dataset, line, &box), "%s: line %d", path, lines.number));
        KILN_TRY(KILN_APPEND(&dataset->arena, truth->boxes, box));
    }
    return NULL;
}

/* The folder with its last `images` part renamed to `labels`, if that exists; else the folder. */
static const char *default_label_folder(kiln_arena *arena, const char *folder) {
    static const char part[] = "/images/";
    char *path = kiln_arena_printf(arena, "/%s/", folder), *last = NULL;
    for (char *found = path; found && (found = strstr(found, part)); found++)
        last = found;
    if (last)
        memcpy(last + 1, "labels", sizeof part - 3);
    return !path ? NULL : kiln_is_folder(path + 1) ? path + 1 : folder;
}

/* A picture with no file has no objects. */
static kiln_status read_yolo(kiln_dataset *dataset, const char *folder, const char *label_folder) {
    kiln_inputs pictures = {0};
    KILN_TRY(kiln_list_folder(&dataset->arena, folder, &pictures, NULL));
    if (!label_folder && !(label_folder = default_label_folder(&dataset->arena, folder)))
        return kiln_no_memory();
    bool has_any = false;
    for (int i = 0; i < pictures.count; i++) {
        const char *name = kiln_base_name(pictures.items[i].path);
        const char *path = kiln_arena_printf(&dataset->arena, "%s/%.*s.txt", label_folder,
                                             (int)(kiln_extension(name) - name), name);
        kiln_truth truth = {.is_relative = true};
        if (!path)
            return kiln_no_memory();
        if (kiln_path_exists(path)) {
            has_any = true;
            KILN_TRY(read_yolo_file(dataset, path, &truth));
        }
        KILN_TRY(add(dataset, pictures.items[i].path, truth));
    }
    if (pictures.count && !has_any)
        return kiln_fail(KILN_BAD_INPUT,
                         "%s: has no .txt file for any of the pictures; give --truth",
                         label_folder);
    return NULL;
}

kiln_status kiln_dataset_read(kiln_dataset *dataset, const char *folder, const char *truth) {
    if (dataset->pipeline->task == KILN_TASK_DETECT)
        return !truth || kiln_is_folder(truth) ? read_yolo(dataset, folder, truth)
                                               : kiln_dataset_read_coco(dataset, folder, truth);
    const char *own = kiln_path_inside(&dataset->arena, folder, "val.txt");
    if (!own)
        return kiln_no_memory();
    return truth || kiln_path_exists(own) ? read_val(dataset, folder, truth ? truth : own, NULL)
                                          : read_class_folders(dataset, folder);
}
