/* What the commands that read pictures share: operands, the pipeline, and results as they come. */
#ifndef KILN_CLI_PICTURE_JOB_H
#define KILN_CLI_PICTURE_JOB_H

#include "base/file.h"
#include "base/json.h"
#include "command.h"
#include "vision/stream.h"

/* A JSON array that is written as it grows, so that it need not fit in memory. Starts as {0}, and
 * then does nothing. */
typedef struct kiln_json_list {
    kiln_output_file file;
    FILE *stream;
    bool has_items;
} kiln_json_list;

/* `path` may be NULL or "-". `opening` ends with the array's bracket; `closing` starts with it. */
kiln_status kiln_json_list_open(kiln_json_list *list, const char *path, const char *opening);
/* Takes the item. */
kiln_status kiln_json_list_add(kiln_json_list *list, kiln_json *item);
kiln_status kiln_json_list_close(kiln_json_list *list, const char *closing);

typedef struct kiln_file_id {
    uint64_t device, inode;
} kiln_file_id;

/* Starts as {.call = call}. */
typedef struct kiln_picture_job {
    kiln_call *call;
    kiln_model *model;
    kiln_inputs inputs;
    kiln_pipeline *pipeline;
    kiln_json_list report;
    KILN_LIST(kiln_file_id) protected_files; /* sorted */
    int64_t finished, skipped;
    double elapsed_ms;
} kiln_picture_job;

/* Opens the operands MODEL [WEIGHTS] IMAGE..., and protects them. */
kiln_status kiln_picture_job_open(kiln_picture_job *job, const kiln_vision_options *options);
/* Notes all the files that the job reads, and refuses a result file that is one of them. */
kiln_status kiln_picture_job_protect(kiln_picture_job *job, const kiln_vision_options *options,
                                     const char *truth_or_null);
/* Fails if writing `path` would replace one of the job's inputs. */
kiln_status kiln_picture_job_check_result(const kiln_picture_job *job, const char *path);

/* Builds the pipeline, and says how pictures will be prepared. */
kiln_status kiln_picture_job_build(kiln_picture_job *job, const kiln_vision_options *options,
                                   kiln_task task, int64_t pictures);
/* Runs the inputs through `stream`, of which the callbacks and the user are set. */
kiln_status kiln_picture_job_stream(kiln_picture_job *job, kiln_stream stream);
/* The same, between the two ends of the --json report. */
kiln_status kiln_picture_job_run(kiln_picture_job *job, kiln_stream stream);
/* Adds what ran, and how long it took, to the document's root. */
void kiln_picture_job_describe(const kiln_picture_job *job, kiln_json *json);
/* Takes `rest`, an object whose members follow the report's array with the job's description. They
 * come last because only then is it known what ran. */
kiln_status kiln_picture_job_close_report(kiln_picture_job *job, kiln_json *rest);
void kiln_picture_job_close(kiln_picture_job *job);

/* Counts an item. If it has a problem, names it, fails the command's status and returns false. */
bool kiln_picture_job_accept(kiln_picture_job *job, const kiln_item *item);

/* The start of an item's JSON object, and of its lines for people. */
cJSON *kiln_item_json(const kiln_picture_job *job, const kiln_item *item, kiln_json *json);
void kiln_item_heading(const kiln_picture_job *job, const kiln_item *item, kiln_text *text);

/* "picture" or "pictures". */
static inline const char *kiln_pictures_word(int64_t count) {
    return count == 1 ? "picture" : "pictures";
}

/* A float in JSON, without the noise of its last digits as a double. */
void kiln_json_float(kiln_json *json, cJSON *parent, const char *key, float value);
/* Appends an object with the class, its label and its score. */
cJSON *kiln_json_class(kiln_json *json, cJSON *array, kiln_class found);

#endif
