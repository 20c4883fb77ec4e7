#include "box_files.h"

#include "import/lines.h"
#include "import/paths.h"
#include "vision/dataset.h"
#include "vision/draw.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* ---- Names ---- */

/* Some file systems ignore letter case. */
static char *folded(kiln_arena *arena, const char *name) {
    char *key = kiln_arena_strdup(arena, name);
    return key ? kiln_lower_case(key) : NULL;
}

/* The second `dog` is `dog-2`. `taken` maps each stem to the last number that was put after it. */
static kiln_status claim_stem(kiln_arena *arena, kiln_map *taken, const char *path,
                              const char **out_stem) {
    const char *name = kiln_base_name(path);
    int length = (int)(kiln_extension(name) - name), *last_number = NULL;
    const char *stem = kiln_arena_printf(arena, "%.*s", length, name), *key;
    while (stem && (key = folded(arena, stem))) {
        int *earlier = kiln_map_get(taken, key);
        if (!earlier) {
            int *own = kiln_arena_copy(arena, &(int){1}, 1, sizeof *own);
            *out_stem = stem;
            return own ? kiln_map_put(arena, taken, key, own) : kiln_no_memory();
        }
        last_number = last_number ? last_number : earlier;
        stem = kiln_arena_printf(arena, "%.*s-%d", length, name, ++*last_number);
    }
    return kiln_no_memory();
}

typedef struct result_path {
    char text[PATH_MAX + NAME_MAX]; /* so that one cut short is too long to open */
} result_path;

static bool is_drawn_as_jpeg(const kiln_input *input) {
    return kiln_has_extension(input->path, "jpg jpeg");
}

static result_path drawn_path(const kiln_box_files *files, int index) {
    const kiln_input *input = &files->job->inputs.items[index];
    const char *extension = input->is_video           ? ".mp4"
                            : is_drawn_as_jpeg(input) ? kiln_extension(input->path)
                                                      : ".png";
    result_path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", files->paths.drawn_folder, files->stems[index],
             extension);
    return path;
}

/* A video's frames go in a folder of their own. */
static result_path text_path(const char *folder, const char *stem, int64_t frame) {
    result_path path;
    if (frame < 0)
        snprintf(path.text, sizeof path.text, "%s/%s.txt", folder, stem);
    else
        snprintf(path.text, sizeof path.text, "%s/%s/%06lld.txt", folder, stem, (long long)frame);
    return path;
}

static kiln_status check_results_of(const kiln_box_files *files, int index) {
    const char *text_folders[] = {files->paths.yolo_folder, files->paths.kitti_folder};
    for (size_t i = 0; i < KILN_COUNT_OF(text_folders); i++)
        if (text_folders[i] && !files->job->inputs.items[index].is_video)
            KILN_TRY(kiln_picture_job_check_result(
                files->job, text_path(text_folders[i], files->stems[index], -1).text));
    return files->paths.drawn_folder
               ? kiln_picture_job_check_result(files->job, drawn_path(files, index).text)
               : NULL;
}

kiln_status kiln_box_files_plan(kiln_box_files *files) {
    const kiln_box_paths *paths = &files->paths;
    if (!paths->coco && !paths->yolo_folder && !paths->kitti_folder && !paths->drawn_folder)
        return NULL;
    kiln_arena *arena = &files->job->call->arena;
    const kiln_inputs *inputs = &files->job->inputs;
    kiln_map taken = {0};
    if (!(files->stems = KILN_NEW(arena, const char *, inputs->count)))
        return kiln_no_memory();
    for (int i = 0; i < inputs->count; i++) {
        KILN_TRY(claim_stem(arena, &taken, inputs->items[i].path, &files->stems[i]));
        KILN_TRY(check_results_of(files, i));
    }
    return NULL;
}

kiln_status kiln_box_files_open(kiln_box_files *files) {
    const char *folders[] = {files->paths.yolo_folder, files->paths.kitti_folder,
                             files->paths.drawn_folder};
    for (size_t i = 0; i < KILN_COUNT_OF(folders); i++)
        if (folders[i])
            KILN_TRY(kiln_make_folders(folders[i]));
    char yolo[PATH_MAX], kitti[PATH_MAX];
    if (folders[0] && folders[1] && realpath(folders[0], yolo) && realpath(folders[1], kitti) &&
        strcmp(yolo, kitti) == 0)
        return kiln_fail(
            KILN_BAD_ARGUMENT,
            "--yolo and --kitti write files of the same names, so each needs its own folder");
    return kiln_json_list_open(&files->coco, files->paths.coco, "[");
}

/* ---- Text ---- */

typedef void line_writer(const kiln_item *item, const kiln_box *box, kiln_text *text);

static void write_yolo_line(const kiln_item *item, const kiln_box *box, kiln_text *text) {
    double width = item->width, height = item->height;
    kiln_text_printf(text, "%d %.6f %.6f %.6f %.6f\n", box->class_id,
                     (box->x + box->width / 2) / width, (box->y + box->height / 2) / height,
                     box->width / width, box->height / height);
}

/* Spaces separate the fields, so a label's own become underscores. */
static void write_kitti_line(const kiln_item *item, const kiln_box *box, kiln_text *text) {
    (void)item;
    for (const char *c = box->label; *c; c++)
        kiln_text_append(text, (unsigned char)*c <= ' ' ? "_" : c, 1);
    kiln_text_printf(text, " 0.0 0 0.0 %f %f %f %f 0.0 0.0 0.0 0.0 0.0 0.0 0.0 %f\n", box->x,
                     box->y, box->x + box->width, box->y + box->height, box->score);
}

static kiln_status write_text(const kiln_box_files *files, const char *folder,
                              const kiln_item *item, line_writer *write_line) {
    if (!folder)
        return NULL;
    result_path path = text_path(folder, files->stems[item->input], item->frame);
    if (item->frame >= 0) {
        result_path parent = path;
        parent.text[kiln_base_name(path.text) - path.text] = '\0';
        KILN_TRY(kiln_make_folders(parent.text));
        KILN_TRY(kiln_picture_job_check_result(files->job, path.text));
    }
    kiln_text text = {0};
    for (int i = 0; i < item->findings.boxes.count; i++)
        write_line(item, &item->findings.boxes.items[i], &text);
    kiln_status status = text.failed
                             ? kiln_no_memory()
                             : kiln_write_expendable_file(path.text, text.data, text.length);
    kiln_text_free(&text);
    return status;
}

/* COCO's own pictures are named by their ids, after the last underscore. */
static void add_image_id(const kiln_box_files *files, const kiln_item *item, kiln_json *json) {
    const char *stem = files->stems[item->input];
    const char *digits = strncmp(stem, "COCO_", 5) == 0 ? strrchr(stem, '_') + 1 : stem;
    size_t length = strspn(digits, "0123456789");
    if (item->frame >= 0) {
        result_path name;
        snprintf(name.text, sizeof name.text, "%s/%06lld", stem, (long long)item->frame);
        kiln_json_string(json, json->root, "image_id", name.text);
    } else if (length && length <= 15 && !digits[length]) {
        kiln_json_number(json, json->root, "image_id", (double)strtoll(digits, NULL, 10));
    } else {
        kiln_json_string(json, json->root, "image_id", stem);
    }
}

static kiln_status append_coco(kiln_box_files *files, const kiln_item *item, const kiln_box *box) {
    enum {
        COCO_CLASSES = 80
    };
    bool has_coco_classes = files->job->pipeline->info.class_count == COCO_CLASSES;
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    add_image_id(files, item, &json);
    kiln_json_number(&json, root, "category_id",
                     has_coco_classes ? kiln_coco_category(box->class_id) : box->class_id);
    cJSON *array = kiln_json_array(&json, root, "bbox");
    const float numbers[] = {box->x, box->y, box->width, box->height};
    for (size_t i = 0; i < KILN_COUNT_OF(numbers); i++)
        kiln_json_float(&json, array, NULL, numbers[i]);
    kiln_json_float(&json, root, "score", box->score);
    return kiln_json_list_add(&files->coco, &json);
}

/* ---- Each item ---- */

kiln_status kiln_box_files_write(const kiln_box_files *files, kiln_item *item) {
    KILN_TRY(write_text(files, files->paths.yolo_folder, item, write_yolo_line));
    KILN_TRY(write_text(files, files->paths.kitti_folder, item, write_kitti_line));
    if (!files->paths.drawn_folder)
        return NULL;
    KILN_TRY(kiln_draw_boxes(item->image, item->findings.boxes));
    const kiln_input *input = &files->job->inputs.items[item->input];
    if (input->is_video)
        return NULL;
    return kiln_image_save(item->image, is_drawn_as_jpeg(input) ? KILN_IMAGE_JPEG : KILN_IMAGE_PNG,
                           drawn_path(files, item->input).text);
}

static kiln_status commit_video(kiln_box_files *files) {
    kiln_status status = files->video ? kiln_video_commit(files->video) : NULL;
    kiln_video_close(files->video);
    files->video = NULL;
    return status;
}

kiln_status kiln_box_files_append(kiln_box_files *files, const kiln_item *item) {
    for (int i = 0; files->coco.stream && i < item->findings.boxes.count; i++)
        KILN_TRY(append_coco(files, item, &item->findings.boxes.items[i]));
    if (files->video_input != item->input)
        KILN_TRY(commit_video(files));
    if (!files->paths.drawn_folder || item->frame < 0)
        return NULL;
    files->video_input = item->input;
    if (!files->video)
        KILN_TRY(kiln_video_create(drawn_path(files, item->input).text,
                                   files->job->inputs.items[item->input].path, item->width,
                                   item->height, &files->video));
    return kiln_video_write(files->video, item->image);
}

kiln_status kiln_box_files_commit(kiln_box_files *files) {
    KILN_TRY(commit_video(files));
    return kiln_json_list_close(&files->coco, "]");
}

void kiln_box_files_close(kiln_box_files *files) {
    kiln_video_close(files->video);
    kiln_output_file_discard(&files->coco.file);
}
