/* kiln eval: a model's accuracy on pictures whose answers are known. */
#include "import/paths.h"
#include "measure/table.h"
#include "picture_job.h"
#include "picture_options.h"
#include "vision/accuracy.h"

#include <math.h>

typedef struct settings {
    kiln_vision_options vision;
    const char *images, *truth;
} settings;

typedef struct evaluation {
    kiln_picture_job job;
    kiln_dataset dataset;
    kiln_precision_tally tally;
    int64_t top1, top5;
} evaluation;

static kiln_status deliver(void *user, const kiln_item *item) {
    evaluation *state = user;
    if (!kiln_picture_job_accept(&state->job, item))
        return NULL;
    const kiln_truth *truth = &state->dataset.truths.items[item->input];
    if (state->job.pipeline->task == KILN_TASK_DETECT)
        return kiln_tally_picture(&state->tally, item->findings.boxes, truth, item->width,
                                  item->height);
    state->top1 += kiln_is_in_top(item->findings.classes, truth->class_id, 1);
    state->top5 += kiln_is_in_top(item->findings.classes, truth->class_id, 5);
    return NULL;
}

static void append_picture_count(const evaluation *state, kiln_text *text) {
    int64_t count = state->job.finished;
    kiln_text_printf(text, "%lld %s: ", (long long)count, kiln_pictures_word(count));
}

static void report_classifier(const evaluation *state, kiln_json *json, kiln_text *text) {
    double count = (double)state->job.finished;
    double top1 = (double)state->top1 / count;
    double top5 = (double)state->top5 / count;
    kiln_json_number(json, json->root, "top1", top1);
    kiln_json_number(json, json->root, "top5", top5);
    append_picture_count(state, text);
    kiln_text_printf(text, "top-1 %.2f%%, top-5 %.2f%%\n", 100 * top1, 100 * top5);
}

/* As in COCO, only classes that have true boxes count. */
static void report_detector(evaluation *state, kiln_json *json, kiln_text *text) {
    static const kiln_column columns[] = {
        {"class"}, {"AP"}, {"AP50"}, {"label", KILN_COLUMN_WRAPPED}, {0}};
    kiln_table table = {.columns = columns};
    const kiln_vision_info *info = &state->job.pipeline->info;
    cJSON *per_class = kiln_json_array(json, json->root, "per_class");
    double sum = 0, sum_at_half = 0, count = 0;
    for (int c = 0; c < info->class_count; c++) {
        kiln_average_precision precision = kiln_tally_class(&state->tally, c);
        if (isnan(precision.overall))
            continue;
        sum += precision.overall;
        sum_at_half += precision.at_half;
        count++;
        cJSON *object = kiln_json_object(json, per_class, NULL);
        kiln_json_number(json, object, "class_id", c);
        kiln_json_string(json, object, "label", info->labels[c]);
        kiln_json_number(json, object, "ap", precision.overall);
        kiln_json_number(json, object, "ap50", precision.at_half);
        kiln_table_cell(&table, "%d", c);
        kiln_table_cell(&table, "%.4f", precision.overall);
        kiln_table_cell(&table, "%.4f", precision.at_half);
        kiln_table_cell(&table, "%s", info->labels[c]);
    }
    kiln_table_finish(&table, text);
    kiln_json_number(json, json->root, "map", sum / count);
    kiln_json_number(json, json->root, "map50", sum_at_half / count);
    kiln_text_printf(text, "\n");
    append_picture_count(state, text);
    if (count > 0)
        kiln_text_printf(text, "mAP %.4f, mAP50 %.4f\n", sum / count, sum_at_half / count);
    else
        kiln_text_printf(text, "no true boxes, so there is no mAP\n");
}

static kiln_status report(evaluation *state) {
    kiln_json json = {0};
    kiln_text text = {0};
    kiln_json_object(&json, NULL, NULL);
    kiln_picture_job_describe(&state->job, &json);
    kiln_json_number(&json, json.root, "images", (double)state->job.finished);
    if (state->job.pipeline->task == KILN_TASK_DETECT)
        report_detector(state, &json, &text);
    else
        report_classifier(state, &json, &text);
    return kiln_call_report(state->job.call, &text, &json);
}

/* The truth decides which pictures count. `in_folder` is how many the folder itself has. */
static kiln_status read_dataset(evaluation *state, const settings *chosen, int in_folder) {
    kiln_dataset *dataset = &state->dataset;
    dataset->pipeline = state->job.pipeline;
    KILN_TRY(kiln_dataset_read(dataset, chosen->images, chosen->truth));
    if (!dataset->inputs.count)
        return kiln_fail(KILN_BAD_INPUT, "%s: holds none of the pictures that the truth is for",
                         chosen->images);
    if (dataset->absent) {
        kiln_say("skipped %d missing %s that the truth names, such as %s", dataset->absent,
                 kiln_pictures_word(dataset->absent), dataset->first_absent);
        state->job.skipped = dataset->absent;
        state->job.call->check_failed = true;
    }
    if (in_folder > dataset->inputs.count)
        kiln_say("%s: the truth leaves out %d of its pictures; only the rest count", chosen->images,
                 in_folder - dataset->inputs.count);
    state->job.inputs = dataset->inputs;
    state->tally.class_count = dataset->pipeline->info.class_count;
    return kiln_picture_job_protect(&state->job, &chosen->vision, chosen->truth);
}

static kiln_status evaluate(evaluation *state, const settings *chosen) {
    kiln_picture_job *job = &state->job;
    if (!chosen->images)
        return kiln_fail(KILN_BAD_ARGUMENT, "give the folder of pictures with --images");
    KILN_TRY(kiln_call_open_model(job->call, &job->model));
    kiln_inputs pictures = {0};
    kiln_paths subfolders = {0};
    KILN_TRY(kiln_list_folder(&job->call->arena, chosen->images, &pictures, &subfolders));
    if (chosen->truth && !kiln_path_exists(chosen->truth))
        return kiln_fail(KILN_BAD_INPUT, "%s: there is no such file or folder", chosen->truth);
    KILN_TRY(kiln_picture_job_build(job, &chosen->vision, KILN_TASK_EITHER,
                                    subfolders.count ? INT32_MAX : pictures.count));
    KILN_TRY(read_dataset(state, chosen, pictures.count));
    if (job->pipeline->task == KILN_TASK_DETECT && !chosen->vision.has_threshold)
        kiln_say("only boxes above the detection threshold count; published figures use "
                 "--threshold 0.001");
    KILN_TRY(kiln_picture_job_stream(job, (kiln_stream){.deliver = deliver, .user = state}));
    return job->finished ? report(state)
                         : kiln_fail(KILN_BAD_INPUT, "%s: none of its pictures could be read",
                                     chosen->images);
}

static kiln_status run(kiln_call *call) {
    evaluation state = {{call}};
    kiln_status status = evaluate(&state, call->settings);
    kiln_arena_free(&state.tally.arena);
    kiln_arena_free(&state.dataset.arena);
    kiln_picture_job_close(&state.job);
    return status;
}

static const kiln_option options[] = {
    KILN_CROP_OPTION(offsetof(settings, vision.crop)),
    {"images", "DIR", kiln_option_string, offsetof(settings, images), "the folder of pictures"},
    {"truth", "PATH", kiln_option_string, offsetof(settings, truth),
     "a val.txt, COCO's JSON, or a folder of YOLO label files"},
    {0},
};

const kiln_command kiln_eval_command = {
    .name = "eval",
    .usage = "MODEL [WEIGHTS] --images DIR [--truth PATH]",
    .summary = "Measure top-1 and top-5 accuracy, or COCO mAP",
    .details = "Without --truth, a classifier's pictures are in a folder for each class, or have a "
               "val.txt beside them; a detector's have YOLO label files beside them, or in the "
               "matching `labels` folder.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{kiln_picture_options}, {kiln_box_options}, {options}},
    .settings_size = sizeof(settings),
    .run = run,
};
