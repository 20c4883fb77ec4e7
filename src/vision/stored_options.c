/* The numbers are kept as a JSON object, which docs/commands.md describes. */
#include "vision/stored_options.h"

#include "base/json.h"
#include "engine/model.h"

#include <math.h>
#include <string.h>

const char *const kiln_fit_names[] = {"auto", "stretch", "letterbox", "crop"};
const char *const kiln_channel_names[] = {"auto", "rgb", "bgr", "gray"};

static int find_name(const char *const *names, int count, const char *name) {
    for (int i = 0; name && i < count; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return 0;
}

static bool read_triple(const cJSON *root, const char *key, float out_values[3]) {
    const cJSON *array = kiln_json_get_array(root, key);
    if (cJSON_GetArraySize(array) != 3)
        return false;
    for (int i = 0; i < 3; i++)
        out_values[i] = (float)cJSON_GetNumberValue(cJSON_GetArrayItem(array, i));
    return true;
}

static bool read_number(const cJSON *root, const char *key, float *out_value) {
    double value = kiln_json_get_number(root, key);
    if (!isnan(value))
        *out_value = (float)value;
    return !isnan(value);
}

static kiln_status recall(const kiln_source *source, kiln_vision_options *options) {
    kiln_source_file file = kiln_source_find(source, KILN_FILE_RECIPE);
    if (!file.bytes)
        return NULL;
    cJSON *root;
    KILN_TRY(
        kiln_annotate(kiln_json_parse(file.bytes->data, file.bytes->size, &root), "%s", file.name));
    if (!options->fit)
        options->fit = find_name(kiln_fit_names, KILN_COUNT_OF(kiln_fit_names),
                                 kiln_json_get_string(root, "resize"));
    if (!options->channels)
        options->channels = find_name(kiln_channel_names, KILN_COUNT_OF(kiln_channel_names),
                                      kiln_json_get_string(root, "channels"));
    if (!options->has_mean && !options->mean_path)
        options->has_mean = read_triple(root, "mean", options->mean);
    if (options->scale[0] == 0)
        read_triple(root, "scale", options->scale);
    if (!options->has_threshold)
        options->has_threshold = read_number(root, "threshold", &options->threshold);
    if (!options->has_nms)
        options->has_nms = read_number(root, "nms", &options->nms);
    cJSON_Delete(root);
    return NULL;
}

static kiln_status check(const kiln_vision_options *options) {
    const kiln_rectangle *crop = &options->crop;
    bool has_crop = crop->x || crop->y || crop->width || crop->height;
    if (has_crop && (crop->x < 0 || crop->y < 0 || crop->width < 1 || crop->height < 1))
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "a crop needs a corner from 0 up, and a size from 1 up");
    if ((unsigned)options->fit > KILN_FIT_CROP ||
        (unsigned)options->channels > KILN_CHANNELS_GRAY || options->top < 0)
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "the fit, the channel order or the count of classes is impossible");
    if (!(options->threshold >= 0 && options->threshold <= 1 && options->nms >= 0 &&
          options->nms <= 1))
        return kiln_fail(KILN_BAD_ARGUMENT, "the score and NMS thresholds lie between 0 and 1");
    for (int c = 0; c < 3; c++)
        if (!isfinite(options->mean[c]) || !isfinite(options->scale[c]))
            return kiln_fail(KILN_BAD_ARGUMENT, "the mean and the scale must be finite");
    return NULL;
}

kiln_status kiln_complete_vision_options(const kiln_source *source, kiln_vision_options *options) {
    KILN_TRY(recall(source, options));
    return check(options);
}

static void write_triple(kiln_json *json, const char *key, const float values[3]) {
    cJSON *array = kiln_json_array(json, json->root, key);
    for (int i = 0; i < 3; i++)
        kiln_json_number(json, array, NULL, values[i]);
}

static void write_recipe(const kiln_vision_options *options, kiln_text *out) {
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    kiln_json_string(&json, root, "resize", kiln_fit_names[options->fit]);
    kiln_json_string(&json, root, "channels", kiln_channel_names[options->channels]);
    if (options->has_mean)
        write_triple(&json, "mean", options->mean);
    if (options->scale[0] != 0)
        write_triple(&json, "scale", options->scale);
    if (options->has_threshold)
        kiln_json_number(&json, root, "threshold", options->threshold);
    if (options->has_nms)
        kiln_json_number(&json, root, "nms", options->nms);
    kiln_json_finish(&json, out);
}

static kiln_status store_recipe(kiln_source *source, const kiln_vision_options *options) {
    kiln_text text = {0};
    write_recipe(options, &text);
    kiln_source_file file = {KILN_FILE_RECIPE, "preprocessing"};
    kiln_status status =
        text.failed ? kiln_no_memory() : kiln_blob_create(text.length, &file.bytes);
    if (!status) {
        memcpy(file.bytes->data, text.data, text.length);
        status = kiln_source_attach(source, file);
    }
    kiln_blob_release(file.bytes);
    kiln_text_free(&text);
    return status;
}

kiln_status kiln_model_set_vision_options(kiln_model *model, const kiln_vision_options *options) {
    KILN_NEED(model);
    KILN_TRY(kiln_model_check_files(model));
    if (!options)
        return NULL;
    kiln_vision_options merged = *options;
    KILN_TRY(kiln_complete_vision_options(model->source, &merged));
    if (options->labels_path)
        KILN_TRY(kiln_source_attach_path(model->source, KILN_FILE_LABELS, options->labels_path));
    if (options->mean_path)
        KILN_TRY(kiln_source_attach_path(model->source, KILN_FILE_MEAN, options->mean_path));
    bool changes_recipe = options->fit || options->channels || options->has_mean ||
                          options->mean_path || options->scale[0] != 0 || options->has_threshold ||
                          options->has_nms;
    return changes_recipe ? store_recipe(model->source, &merged) : NULL;
}
