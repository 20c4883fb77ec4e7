#include "picture_job.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "import/paths.h"
#include "vision/video.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- JSON as it comes ---- */

static kiln_status check_written(const kiln_json_list *list) {
    if (!ferror(list->stream))
        return NULL;
    return kiln_fail(KILN_IO_ERROR, "%s: cannot write: %s",
                     list->file.path ? list->file.path : "standard output", strerror(errno));
}

kiln_status kiln_json_list_open(kiln_json_list *list, const char *path, const char *opening) {
    if (!path)
        return NULL;
    if (strcmp(path, "-") != 0)
        KILN_TRY(kiln_output_file_open(path, &list->file));
    list->stream = list->file.stream ? list->file.stream : stdout;
    fputs(opening, list->stream);
    return NULL;
}

kiln_status kiln_json_list_add(kiln_json_list *list, kiln_json *item) {
    char *line = item->failed ? NULL : cJSON_PrintUnformatted(item->root);
    cJSON_Delete(item->root);
    if (!line)
        return kiln_no_memory();
    fprintf(list->stream, "%s\n%s", list->has_items ? "," : "", line);
    cJSON_free(line);
    list->has_items = true;
    if (list->stream == stdout)
        fflush(stdout);
    return check_written(list);
}

kiln_status kiln_json_list_close(kiln_json_list *list, const char *closing) {
    if (!list->stream)
        return NULL;
    fprintf(list->stream, "\n%s\n", closing);
    fflush(list->stream);
    return list->file.stream ? kiln_output_file_commit(&list->file) : check_written(list);
}

void kiln_json_float(kiln_json *json, cJSON *parent, const char *key, float value) {
    double unit =
        value != 0 && isfinite(value) ? pow(10, 7 - floor(log10(fabs((double)value)))) : 1;
    kiln_json_number(json, parent, key, round(value * unit) / unit);
}

cJSON *kiln_json_class(kiln_json *json, cJSON *array, kiln_class found) {
    cJSON *object = kiln_json_object(json, array, NULL);
    kiln_json_number(json, object, "class_id", found.class_id);
    kiln_json_string(json, object, "label", found.label);
    kiln_json_float(json, object, "score", found.score);
    return object;
}

/* ---- Operands ---- */

/* The second operand is the weights if it is named as such, or if the model lacks them and it is
 * nothing else. With swapped arguments it is the model, which opening both then explains. */
static kiln_status open_model(kiln_picture_job *job, int *out_first_picture) {
    static const char weights[] = "weights caffemodel";
    const char *const *operands = job->call->operands.items;
    bool has_weights =
        kiln_has_extension(operands[0], weights) || kiln_has_extension(operands[1], weights);
    if (!has_weights) {
        KILN_TRY(kiln_model_open(operands[0], NULL, &job->model));
        has_weights = !kiln_source_has_weights(job->model->source) &&
                      kiln_input_kind_of(operands[1]) == KILN_INPUT_UNKNOWN;
    }
    *out_first_picture = 1 + has_weights;
    if (!has_weights)
        return NULL;
    kiln_model_close(job->model);
    return kiln_model_open(operands[0], operands[1], &job->model);
}

static int compare_ids(const void *a, const void *b) {
    return memcmp(a, b, sizeof(kiln_file_id));
}

static bool identify(const char *path, kiln_file_id *out_id) {
    struct stat info;
    if (!path || stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    *out_id = (kiln_file_id){info.st_dev, info.st_ino};
    return true;
}

static kiln_status protect(kiln_picture_job *job, const char *path) {
    kiln_file_id id;
    return identify(path, &id) ? KILN_APPEND(&job->call->arena, job->protected_files, id) : NULL;
}

static kiln_status protect_inputs(kiln_picture_job *job, const kiln_vision_options *options) {
    for (int i = 0; i < job->call->operands.count; i++)
        KILN_TRY(protect(job, job->call->operands.items[i]));
    for (int i = 0; i < kiln_source_file_count(job->model->source); i++)
        KILN_TRY(protect(job, kiln_source_file_at(job->model->source, i).name));
    for (int i = 0; i < job->inputs.count; i++)
        KILN_TRY(protect(job, job->inputs.items[i].path));
    KILN_TRY(protect(job, options->labels_path));
    KILN_TRY(protect(job, options->mean_path));
    if (job->protected_files.count)
        qsort(job->protected_files.items, job->protected_files.count, sizeof(kiln_file_id),
              compare_ids);
    return NULL;
}

kiln_status kiln_picture_job_check_result(const kiln_picture_job *job, const char *path) {
    kiln_file_id id;
    if (job->protected_files.count && identify(path, &id) &&
        bsearch(&id, job->protected_files.items, job->protected_files.count, sizeof id,
                compare_ids))
        return kiln_fail(
            KILN_BAD_ARGUMENT,
            "%s: is an input, which a result would overwrite; write the results elsewhere", path);
    return NULL;
}

kiln_status kiln_picture_job_protect(kiln_picture_job *job, const kiln_vision_options *options,
                                     const char *truth_or_null) {
    KILN_TRY(protect(job, truth_or_null));
    KILN_TRY(protect_inputs(job, options));
    for (int i = 0; i < job->call->result_files.count; i++)
        KILN_TRY(kiln_picture_job_check_result(job, job->call->result_files.items[i]));
    return NULL;
}

kiln_status kiln_picture_job_open(kiln_picture_job *job, const kiln_vision_options *options) {
    kiln_call *call = job->call;
    int first;
    KILN_TRY(open_model(job, &first));
    for (int i = first; i < call->operands.count; i++)
        KILN_TRY(kiln_add_inputs(&call->arena, call->operands.items[i], &call->build.observer,
                                 &job->inputs));
    if (!job->inputs.count)
        return kiln_fail(
            KILN_BAD_ARGUMENT,
            "there are no pictures to read; give files, folders or a list after the model");
    if (kiln_expected_pictures(&job->inputs) > job->inputs.count)
        KILN_TRY(kiln_require_ffmpeg());
    return kiln_picture_job_protect(job, options, NULL);
}

/* ---- Running ---- */

kiln_status kiln_picture_job_build(kiln_picture_job *job, const kiln_vision_options *options,
                                   kiln_task task, int64_t pictures) {
    KILN_TRY(kiln_pipeline_create(job->model, &job->call->build, options, task, pictures,
                                  &job->pipeline));
    KILN_TRY(kiln_call_protect_model(job->call, job->model)); /* it now lists its side files */
    kiln_say("preprocessing: %s", job->pipeline->info.preprocessing);
    return NULL;
}

void kiln_picture_job_describe(const kiln_picture_job *job, kiln_json *json) {
    kiln_engine_info engine = kiln_engine_describe(job->pipeline->engine);
    kiln_json_string(json, json->root, "model", engine.model);
    kiln_json_string(json, json->root, "device", engine.device);
    kiln_json_string(json, json->root, "precision", kiln_precision_name(engine.precision));
    kiln_json_number(json, json->root, "batch", job->pipeline->info.batch);
    kiln_json_string(json, json->root, "preprocessing", job->pipeline->info.preprocessing);
    kiln_json_number(json, json->root, "skipped", (double)job->skipped);
    kiln_json_number(json, json->root, "seconds", job->elapsed_ms / 1e3);
}

kiln_status kiln_picture_job_close_report(kiln_picture_job *job, kiln_json *rest) {
    kiln_picture_job_describe(job, rest);
    char *members = rest->failed ? NULL : cJSON_PrintUnformatted(rest->root);
    const char *closing =
        members ? kiln_arena_printf(&job->call->arena, "],\n%s", members + 1) : NULL;
    cJSON_free(members);
    cJSON_Delete(rest->root);
    return closing ? kiln_json_list_close(&job->report, closing) : kiln_no_memory();
}

kiln_status kiln_picture_job_stream(kiln_picture_job *job, kiln_stream stream) {
    stream.pipeline = job->pipeline;
    stream.inputs = &job->inputs;
    stream.observer = &job->call->build.observer;
    double start = kiln_now_ms();
    KILN_TRY(kiln_stream_run(&stream));
    job->elapsed_ms = kiln_now_ms() - start;
    if (job->finished + job->skipped > 1)
        kiln_say("%lld %s in %.2f s on %s, %.1f a second; %lld skipped", (long long)job->finished,
                 kiln_pictures_word(job->finished), job->elapsed_ms / 1e3,
                 job->pipeline->device->id, (double)job->finished * 1e3 / job->elapsed_ms,
                 (long long)job->skipped);
    return NULL;
}

kiln_status kiln_picture_job_run(kiln_picture_job *job, kiln_stream stream) {
    KILN_TRY(kiln_json_list_open(&job->report, job->call->json_path, "{\"images\":["));
    KILN_TRY(kiln_picture_job_stream(job, stream));
    kiln_json rest = {0};
    kiln_json_object(&rest, NULL, NULL);
    return kiln_picture_job_close_report(job, &rest);
}

void kiln_picture_job_close(kiln_picture_job *job) {
    kiln_output_file_discard(&job->report.file);
    kiln_pipeline_destroy(job->pipeline);
    kiln_model_close(job->model);
}

bool kiln_picture_job_accept(kiln_picture_job *job, const kiln_item *item) {
    if (item->problem) {
        kiln_say("skipped %s", kiln_status_message(item->problem));
        job->call->check_failed = true;
    }
    job->skipped += item->problem != NULL;
    job->finished += item->problem == NULL;
    return !item->problem;
}

cJSON *kiln_item_json(const kiln_picture_job *job, const kiln_item *item, kiln_json *json) {
    cJSON *root = kiln_json_object(json, NULL, NULL);
    kiln_json_string(json, root, "file", job->inputs.items[item->input].path);
    if (item->frame >= 0)
        kiln_json_number(json, root, "frame", (double)item->frame);
    kiln_json_number(json, root, "width", item->width);
    kiln_json_number(json, root, "height", item->height);
    return root;
}

void kiln_item_heading(const kiln_picture_job *job, const kiln_item *item, kiln_text *text) {
    kiln_text_append_printable(text, job->inputs.items[item->input].path);
    if (item->frame >= 0)
        kiln_text_printf(text, ", frame %lld", (long long)item->frame);
    kiln_text_printf(text, " (%dx%d)", item->width, item->height);
}
