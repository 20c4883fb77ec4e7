/* kiln classify: the best classes of each picture. */
#include "base/utf8.h"
#include "picture_job.h"
#include "picture_options.h"

static kiln_status print_classes(const kiln_picture_job *job, const kiln_item *item) {
    kiln_classes classes = item->findings.classes;
    kiln_text text = {0};
    kiln_item_heading(job, item, &text);
    kiln_text_printf(&text, "\n      score  class  label\n");
    for (const kiln_class *best = classes.items; best < classes.items + classes.count; best++) {
        kiln_text_printf(&text, "  %9.5f %6d  ", best->score, best->class_id);
        kiln_text_append_printable(&text, best->label);
        kiln_text_printf(&text, "\n");
    }
    return kiln_call_print(job->call, &text);
}

static kiln_status report_classes(kiln_picture_job *job, const kiln_item *item) {
    kiln_classes classes = item->findings.classes;
    kiln_json json = {0};
    cJSON *root = kiln_item_json(job, item, &json), *array = kiln_json_array(&json, root, "top");
    for (const kiln_class *best = classes.items; best < classes.items + classes.count; best++)
        kiln_json_class(&json, array, *best);
    return kiln_json_list_add(&job->report, &json);
}

static kiln_status deliver(void *user, const kiln_item *item) {
    kiln_picture_job *job = user;
    if (!kiln_picture_job_accept(job, item))
        return NULL;
    KILN_TRY(print_classes(job, item));
    return job->report.stream ? report_classes(job, item) : NULL;
}

static kiln_status classify(kiln_picture_job *job, const kiln_vision_options *chosen) {
    KILN_TRY(kiln_picture_job_open(job, chosen));
    KILN_TRY(kiln_picture_job_build(job, chosen, KILN_TASK_CLASSIFY,
                                    kiln_expected_pictures(&job->inputs)));
    return kiln_picture_job_run(job, (kiln_stream){.deliver = deliver, .user = job});
}

static kiln_status run(kiln_call *call) {
    kiln_picture_job job = {call};
    kiln_status status = classify(&job, call->settings);
    kiln_picture_job_close(&job);
    return status;
}

static const kiln_option options[] = {
    KILN_CROP_OPTION(offsetof(kiln_vision_options, crop)),
    {"top", "K", kiln_option_count, offsetof(kiln_vision_options, top),
     "how many classes to give (5)"},
    {0},
};

const kiln_command kiln_classify_command = {
    .name = "classify",
    .usage = "MODEL [WEIGHTS] IMAGE...",
    .summary = "Give the best classes of pictures",
    .details = "An IMAGE is a JPEG, PNG or BMP file, a video, a folder, or a .txt list of those. A "
               "Caffe deploy file or an ONNX model does not record its mean and scale, so give "
               "those that it was trained with.",
    .min_operands = 2,
    .max_operands = KILN_ANY_NUMBER,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{kiln_picture_options}, {options}},
    .settings_size = sizeof(kiln_vision_options),
    .run = run,
};
