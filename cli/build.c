/* kiln build: one file that holds a model, its options and its tuned kernels. */
#include "picture_options.h"

#include "measure/table.h"

#include <string.h>
#include <sys/stat.h>

typedef struct build_settings {
    const char *path;
    kiln_vision_options vision;
} build_settings;

static kiln_status report(kiln_call *call, const kiln_engine *engine, const char *path) {
    kiln_engine_info info = kiln_engine_describe(engine);
    struct stat file;
    double bytes = stat(path, &file) == 0 ? (double)file.st_size : 0;
    kiln_text text = {0};
    kiln_json json = {0};
    kiln_paragraph(&text, 2, "Wrote %s (%s), built for %s in %s in %s.", path,
                   kiln_count_text(bytes, "B").text, info.device,
                   kiln_precision_name(info.precision), kiln_duration_text(info.build_ms).text);
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    kiln_json_string(&json, root, "model", info.model);
    kiln_json_string(&json, root, "file", path);
    kiln_json_number(&json, root, "bytes", bytes);
    kiln_json_string(&json, root, "device", info.device);
    kiln_json_string(&json, root, "precision", kiln_precision_name(info.precision));
    cJSON *batches = kiln_json_array(&json, root, "batches");
    for (int i = 0; i < info.batch_count; i++)
        kiln_json_number(&json, batches, NULL, info.batches[i]);
    kiln_json_number(&json, root, "build_ms", info.build_ms);
    return kiln_call_report(call, &text, &json);
}

static kiln_status build(kiln_call *call) {
    const build_settings *settings = call->settings;
    if (!settings->path || strcmp(settings->path, "-") == 0)
        return kiln_fail(KILN_BAD_ARGUMENT, "build needs the file to write: -o NET.kiln%s",
                         call->build.output_count ? "; --output names a tensor" : "");
    kiln_model *model;
    kiln_engine *engine = NULL;
    KILN_TRY(kiln_call_open_model(call, &model));
    call->build.allow_seeded_weights = true;
    kiln_status status = kiln_model_set_vision_options(model, &settings->vision);
    if (!status)
        status = kiln_engine_build(model, &call->build, &engine);
    if (!status)
        status = kiln_call_protect_model(call, model);
    if (!status)
        status = kiln_engine_save(engine, model, settings->path);
    if (!status && kiln_engine_describe(engine).has_seeded_weights)
        kiln_say("%s comes without weights, so the file can be timed but gives no answers",
                 model->name);
    if (!status)
        status = report(call, engine, settings->path);
    kiln_engine_destroy(engine);
    kiln_model_close(model);
    return status;
}

static const kiln_option options[] = {
    {"file", "NET.kiln", kiln_option_result_file, offsetof(build_settings, path),
     "the engine file to write", 'o'},
    {0},
};

const kiln_command kiln_build_command = {
    .name = "build",
    .usage = "MODEL [WEIGHTS] -o NET.kiln",
    .summary = "Write an engine file, which every command takes as MODEL",
    .details = "The file opens on any device and in later releases. The options given here become "
               "its defaults. It also holds compiled GPU kernels, so trust it as you would a "
               "program, or use --ignore-kernels.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_DEVICE | KILN_TAKES_PRECISION | KILN_TAKES_BATCH_LIST | KILN_TAKES_SHAPE |
              KILN_TAKES_OUTPUT | KILN_TAKES_KERNELS | KILN_TAKES_JSON,
    .groups = {{options},
               {kiln_picture_options, offsetof(build_settings, vision)},
               {kiln_box_options, offsetof(build_settings, vision)}},
    .settings_size = sizeof(build_settings),
    .run = build,
};
