/* kiln detect: the boxes in pictures and videos. */
#include "base/utf8.h"
#include "box_files.h"
#include "picture_options.h"

typedef struct settings {
    kiln_vision_options vision;
    kiln_box_paths paths;
} settings;

typedef struct detection {
    kiln_picture_job job;
    kiln_box_files files;
} detection;

static kiln_status print_boxes(const kiln_picture_job *job, const kiln_item *item) {
    kiln_boxes boxes = item->findings.boxes;
    kiln_text text = {0};
    kiln_item_heading(job, item, &text);
    kiln_text_printf(&text, ": %d box%s\n", boxes.count, boxes.count == 1 ? "" : "es");
    if (boxes.count)
        kiln_text_printf(&text, "  score        x        y    width   height  class  label\n");
    for (const kiln_box *box = boxes.items; box < boxes.items + boxes.count; box++) {
        kiln_text_printf(&text, "  %5.3f %8.1f %8.1f %8.1f %8.1f %6d  ", box->score, box->x, box->y,
                         box->width, box->height, box->class_id);
        kiln_text_append_printable(&text, box->label);
        kiln_text_printf(&text, "\n");
    }
    return kiln_call_print(job->call, &text);
}

static kiln_status report_boxes(kiln_picture_job *job, const kiln_item *item) {
    kiln_boxes boxes = item->findings.boxes;
    kiln_json json = {0};
    cJSON *root = kiln_item_json(job, item, &json), *array = kiln_json_array(&json, root, "boxes");
    for (const kiln_box *box = boxes.items; box < boxes.items + boxes.count; box++) {
        cJSON *object =
            kiln_json_class(&json, array, (kiln_class){box->class_id, box->label, box->score});
        kiln_json_float(&json, object, "x", box->x);
        kiln_json_float(&json, object, "y", box->y);
        kiln_json_float(&json, object, "w", box->width);
        kiln_json_float(&json, object, "h", box->height);
    }
    return kiln_json_list_add(&job->report, &json);
}

static kiln_status finish(void *user, kiln_item *item) {
    return kiln_box_files_write(&((detection *)user)->files, item);
}

static kiln_status deliver(void *user, const kiln_item *item) {
    detection *state = user;
    if (!kiln_picture_job_accept(&state->job, item))
        return NULL;
    KILN_TRY(print_boxes(&state->job, item));
    if (state->job.report.stream)
        KILN_TRY(report_boxes(&state->job, item));
    return kiln_box_files_append(&state->files, item);
}

static kiln_status detect(detection *state, const settings *chosen) {
    kiln_picture_job *job = &state->job;
    KILN_TRY(kiln_picture_job_open(job, &chosen->vision));
    KILN_TRY(kiln_box_files_plan(&state->files));
    KILN_TRY(kiln_picture_job_build(job, &chosen->vision, KILN_TASK_DETECT,
                                    kiln_expected_pictures(&job->inputs)));
    KILN_TRY(kiln_box_files_open(&state->files));
    KILN_TRY(
        kiln_picture_job_run(job, (kiln_stream){.keeps_images = chosen->paths.drawn_folder != NULL,
                                                .finish = finish,
                                                .deliver = deliver,
                                                .user = state}));
    return kiln_box_files_commit(&state->files);
}

static kiln_status run(kiln_call *call) {
    const settings *chosen = call->settings;
    detection state = {{call}, {&state.job, chosen->paths}};
    kiln_status status = detect(&state, chosen);
    kiln_box_files_close(&state.files);
    kiln_picture_job_close(&state.job);
    return status;
}

static const kiln_option options[] = {
    KILN_CROP_OPTION(offsetof(settings, vision.crop)),
    {"draw", "DIR", kiln_option_result_folder, offsetof(settings, paths.drawn_folder),
     "write copies of the pictures and videos, with the boxes drawn on"},
    {"coco", "FILE", kiln_option_result_file, offsetof(settings, paths.coco),
     "write the boxes as COCO results"},
    {"yolo", "DIR", kiln_option_result_folder, offsetof(settings, paths.yolo_folder),
     "write a YOLO label file for each picture"},
    {"kitti", "DIR", kiln_option_result_folder, offsetof(settings, paths.kitti_folder),
     "write a KITTI label file for each picture"},
    {0},
};

const kiln_command kiln_detect_command = {
    .name = "detect",
    .usage = "MODEL [WEIGHTS] IMAGE...",
    .summary = "Find objects in pictures and videos",
    .details = "An IMAGE is a JPEG, PNG or BMP file, a video, a folder, or a .txt list of those. "
               "MODEL may be a DeepStream nvinfer configuration. Preprocessing and NMS are the "
               "model's own unless an option says otherwise.",
    .min_operands = 2,
    .max_operands = KILN_ANY_NUMBER,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_JSON,
    .groups = {{kiln_picture_options}, {kiln_box_options}, {options}},
    .settings_size = sizeof(settings),
    .run = run,
};
