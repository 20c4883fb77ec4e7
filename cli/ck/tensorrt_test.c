/* kiln ck tensorrt-test: ImageNet accuracy, with the variables, the lines and the results.json of
 * the program of that name. */
#include "base/utf8.h"
#include "ck/variables.h"
#include "import/paths.h"
#include "picture_job.h"
#include "vision/accuracy.h"

#include <string.h>

#define VAL_FOLDER "CK_ENV_DATASET_IMAGENET_VAL"
#define VAL_TXT "CK_CAFFE_IMAGENET_VAL_TXT"
#define SYNSET_WORDS "CK_CAFFE_IMAGENET_SYNSET_WORDS_TXT"

enum {
    DEFAULT_MOST_IMAGES = 50000,
    SHORTEST_NAME = sizeof "ILSVRC2012_val_00000001.JPEG" - 1,
    SYNSET_ID_LENGTH = sizeof "n01440764" - 1,
};

typedef struct test {
    kiln_picture_job job;
    kiln_dataset dataset;
    kiln_map truths; /* by file name; empty for a single picture */
    int judged, top1, top5;
    double total_ms;
} test;

static const char *words_of(const char *label) {
    bool has_id = strcspn(label, " ") == SYNSET_ID_LENGTH && label[SYNSET_ID_LENGTH];
    return has_id ? label + SYNSET_ID_LENGTH + 1 : label;
}

/* A picture that val.txt lacks is named, and counts neither way. */
static void judge(test *state, const char *path, kiln_classes classes, kiln_json *json,
                  cJSON *best) {
    const kiln_truth *truth = kiln_map_get(&state->truths, kiln_base_name(path));
    if (!truth) {
        kiln_say("%s: is not in %s, so it does not count", path, kiln_ck_text(VAL_TXT, ""));
        return;
    }
    bool is_top1 = kiln_is_in_top(classes, truth->class_id, 1);
    bool is_top5 = kiln_is_in_top(classes, truth->class_id, 5);
    state->judged++;
    state->top1 += is_top1;
    state->top5 += is_top5;
    kiln_json_number(json, best, "class_correct", truth->class_id);
    kiln_json_string(json, best, "accuracy_top1", is_top1 ? "yes" : "no");
    kiln_json_string(json, best, "accuracy_top5", is_top5 ? "yes" : "no");
}

static kiln_status record(test *state, const char *path, const kiln_item *item) {
    const kiln_class *first = item->findings.classes.items;
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    kiln_json_number(&json, root, "time_total_ms", item->run_ms);
    kiln_json_number(&json, root, "time_total_s", item->run_ms / 1e3);
    cJSON *best = kiln_json_object(&json, root, "best_prediction");
    kiln_json_string(&json, best, "file_path", path);
    kiln_json_string(&json, best, "file_name", kiln_base_name(path));
    kiln_json_number(&json, best, "class", first->class_id);
    kiln_json_string(&json, best, "synset", words_of(first->label));
    kiln_json_float(&json, best, "probability", first->score);
    if (state->truths.count)
        judge(state, path, item->findings.classes, &json, best);
    state->total_ms += item->run_ms;
    return kiln_json_list_add(&state->job.report, &json);
}

static kiln_status deliver(void *user, const kiln_item *item) {
    test *state = user;
    if (!kiln_picture_job_accept(&state->job, item))
        return NULL;
    const char *path = state->job.inputs.items[item->input].path;
    if (!item->findings.classes.count)
        return kiln_fail(KILN_BAD_INPUT, "%s: the model gives no score that is a number", path);
    const kiln_class *best = item->findings.classes.items;
    kiln_text line = {0};
    kiln_text_printf(&line, "[tensorrt-test]  '");
    kiln_text_append_printable(&line, path);
    kiln_text_printf(&line, "' -> %.5f%% class #%d (", 100.0 * best->score, best->class_id);
    kiln_text_append_printable(&line, words_of(best->label));
    kiln_text_printf(&line, ")\n");
    KILN_TRY(kiln_call_print(state->job.call, &line));
    return record(state, path, item);
}

static kiln_status list_pictures(kiln_picture_job *job) {
    kiln_call *call = job->call;
    if (call->operands.count)
        return KILN_APPEND(&call->arena, job->inputs, (kiln_input){call->operands.items[0]});
    const char *folder;
    kiln_inputs all = {0};
    KILN_TRY(kiln_ck_require(VAL_FOLDER, &folder));
    KILN_TRY(kiln_list_folder(&call->arena, folder, &all, NULL));
    int most = kiln_ck_int("CK_TENSORRT_MAX_NUM_IMAGES", DEFAULT_MOST_IMAGES), short_names = 0;
    for (int i = 0; i < all.count && job->inputs.count < most; i++)
        if (strlen(kiln_base_name(all.items[i].path)) < SHORTEST_NAME)
            short_names++;
        else
            KILN_TRY(KILN_APPEND(&call->arena, job->inputs, (kiln_input){all.items[i].path}));
    if (short_names)
        kiln_say("%s: passed over %d %s with a name shorter than ImageNet's %d characters", folder,
                 short_names, kiln_pictures_word(short_names), SHORTEST_NAME);
    return job->inputs.count
               ? NULL
               : kiln_fail(KILN_BAD_INPUT, "%s: there are no pictures to read", folder);
}

static kiln_status finish_results(test *state) {
    static const char *const datasets[] = {VAL_FOLDER, VAL_TXT, SYNSET_WORDS};
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    if (state->judged) {
        kiln_json_number(&json, root, "accuracy_top1", (double)state->top1 / state->judged);
        kiln_json_number(&json, root, "accuracy_top5", (double)state->top5 / state->judged);
    }
    kiln_json_number(&json, root, "execution_time", state->total_ms / 1e3);
    kiln_json_string(&json, root, "post_processed", "yes");
    kiln_json_string(&json, root, "debug", "no");
    kiln_json_string(&json, root, "REAL_ENV_CK_CAFFE_MODEL", kiln_ck_text("CK_CAFFE_MODEL", ""));
    for (size_t i = 0; i < KILN_COUNT_OF(datasets); i++)
        kiln_json_string(&json, root, datasets[i], kiln_ck_text(datasets[i], ""));
    return kiln_picture_job_close_report(&state->job, &json);
}

static kiln_status build(kiln_picture_job *job) {
    static const char *const output = "prob";
    const char *model, *weights;
    KILN_TRY(kiln_ck_require("CK_CAFFE_MODEL", &model));
    KILN_TRY(kiln_ck_require("CK_ENV_MODEL_CAFFE_WEIGHTS", &weights));
    KILN_TRY(kiln_model_open(model, weights, &job->model));
    KILN_TRY(list_pictures(job));
    kiln_build_options *options = &job->call->build;
    options->precision =
        kiln_ck_int("CK_TENSORRT_ENABLE_FP16", 1) ? KILN_PRECISION_AUTO : KILN_PRECISION_FP32;
    options->outputs = &output;
    options->output_count = 1;
    kiln_vision_options vision = {.labels_path = kiln_ck_text(SYNSET_WORDS, NULL),
                                  .mean_path = kiln_ck_text("CK_CAFFE_IMAGENET_MEAN_BIN", NULL)};
    /* Planned as for one picture, so that each one's time is a latency at batch 1. */
    return kiln_picture_job_build(job, &vision, KILN_TASK_CLASSIFY, 1);
}

static kiln_status run_test(test *state) {
    kiln_picture_job *job = &state->job;
    KILN_TRY(build(job));
    state->dataset.pipeline = job->pipeline;
    if (!job->call->operands.count) {
        const char *val;
        KILN_TRY(kiln_ck_require(VAL_TXT, &val));
        KILN_TRY(kiln_dataset_read_val(&state->dataset, val, &state->truths));
    }
    KILN_TRY(kiln_json_list_open(&job->report, "results.json", "{\"info_per_image\":["));
    KILN_TRY(kiln_picture_job_stream(job, (kiln_stream){.deliver = deliver, .user = state}));
    return job->finished ? finish_results(state) : NULL;
}

static kiln_status run(kiln_call *call) {
    test state = {{call}};
    kiln_status status = run_test(&state);
    kiln_arena_free(&state.dataset.arena);
    kiln_picture_job_close(&state.job);
    return status;
}

const kiln_command kiln_ck_tensorrt_test = {
    .name = "tensorrt-test",
    .usage = "[IMAGE]",
    .summary = "Classify one picture, or measure ImageNet accuracy",
    .details = "It reads CK_CAFFE_MODEL, CK_ENV_MODEL_CAFFE_WEIGHTS, "
               "CK_CAFFE_IMAGENET_MEAN_BIN, " SYNSET_WORDS
               " and CK_TENSORRT_ENABLE_FP16. Without an IMAGE it also reads " VAL_FOLDER
               ", " VAL_TXT " and CK_TENSORRT_MAX_NUM_IMAGES. It writes results.json.",
    .max_operands = 1,
    .shared = KILN_TAKES_DEVICE,
    .run = run,
};
