/* kiln run: arrays in, arrays out. */
#include "arrays.h"

#include "base/file.h"
#include "measure/table.h"

#include <string.h>

typedef struct run_settings {
    kiln_input_files inputs;
    const char *folder;
} run_settings;

static kiln_status choose_paths(kiln_call *call, const kiln_graph *graph, const char **paths) {
    const run_settings *settings = call->settings;
    const char *const *names;
    KILN_TRY(kiln_output_file_names(&call->arena, graph, &names));
    const char *separator = settings->folder[strlen(settings->folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < graph->outputs.count; i++) {
        paths[i] =
            kiln_arena_printf(&call->arena, "%s%s%s.npy", settings->folder, separator, names[i]);
        if (!paths[i])
            return kiln_no_memory();
        for (int k = 0; k < settings->inputs.count; k++)
            if (kiln_is_same_file(paths[i], settings->inputs.items[k].path))
                return kiln_fail(KILN_BAD_ARGUMENT,
                                 "%s is an input, and would be overwritten; choose another "
                                 "--output-dir",
                                 paths[i]);
    }
    return NULL;
}

static kiln_status report(kiln_call *call, const kiln_engine *engine, const kiln_context *context,
                          const char *const *paths) {
    static const kiln_column columns[] = {{"Output", KILN_COLUMN_WRAPPED},
                                          {"Shape", KILN_COLUMN_TEXT},
                                          {"File", KILN_COLUMN_TEXT},
                                          {0}};
    kiln_engine_info info = kiln_engine_describe(engine);
    kiln_table table = {.columns = columns, .uses_color = kiln_wants_color()};
    kiln_json json = {0};
    cJSON *root = kiln_json_object(&json, NULL, NULL);
    kiln_json_string(&json, root, "model", info.model);
    kiln_json_string(&json, root, "device", info.device);
    kiln_json_string(&json, root, "precision", kiln_precision_name(info.precision));
    cJSON *outputs = kiln_json_array(&json, root, "outputs");
    for (int i = 0; i < info.output_count; i++) {
        kiln_array array = kiln_context_output(context, i);
        kiln_table_cell(&table, "%s", array.name);
        kiln_table_cell(&table, "%s", kiln_shape_name(&array.shape).text);
        kiln_table_cell(&table, "%s", paths[i]);
        cJSON *output = kiln_json_object(&json, outputs, NULL);
        kiln_json_string(&json, output, "name", array.name);
        kiln_json_shape(&json, output, "shape", &array.shape);
        kiln_json_string(&json, output, "file", paths[i]);
    }
    kiln_text text = {0};
    kiln_table_finish(&table, &text);
    return kiln_call_report(call, &text, &json);
}

static kiln_status run_engine(kiln_call *call, const kiln_engine *engine, kiln_context *context) {
    const run_settings *settings = call->settings;
    const kiln_graph *graph = engine->variants->program->plan->graph;
    const char **paths = KILN_NEW(&call->arena, const char *, graph->outputs.count);
    if (!paths)
        return kiln_no_memory();
    KILN_TRY(choose_paths(call, graph, paths));
    kiln_request request = {0};
    KILN_TRY(kiln_call_load_inputs(call, &settings->inputs, graph, &request.inputs));
    KILN_TRY(kiln_context_run(context, &request));
    KILN_TRY(kiln_make_folders(settings->folder));
    for (int i = 0; i < graph->outputs.count; i++) {
        kiln_array array = kiln_context_output(context, i);
        KILN_TRY(kiln_npy_write(paths[i], array.dtype, &array.shape, array.data));
    }
    return report(call, engine, context, paths);
}

static kiln_status run(kiln_call *call) {
    run_settings *settings = call->settings;
    if (!settings->folder)
        return kiln_fail(KILN_BAD_ARGUMENT, "run needs --output-dir DIR%s",
                         call->build.output_count ? "; --output names a tensor" : "");
    KILN_TRY(kiln_call_open_inputs(call, &settings->inputs));

    kiln_model *model;
    kiln_engine *engine = NULL;
    kiln_context *context = NULL;
    KILN_TRY(kiln_call_open_model(call, &model));
    kiln_status status = kiln_engine_build(model, &call->build, &engine);
    kiln_model_close(model);
    if (!status)
        status = kiln_context_create(engine, &context);
    if (!status)
        status = run_engine(call, engine, context);
    kiln_context_destroy(context);
    kiln_engine_destroy(engine);
    return status;
}

static const kiln_option options[] = {
    {"input", "[NAME=]X.npy", kiln_option_input, offsetof(run_settings, inputs),
     "an input's values, which also set its shape; repeat it for several inputs"},
    {"output-dir", "DIR", kiln_option_result_folder, offsetof(run_settings, folder),
     "where each output goes, as DIR/NAME.npy"},
    {0},
};

const kiln_command kiln_run_command = {
    .name = "run",
    .usage = "MODEL [WEIGHTS] --input [NAME=]X.npy --output-dir DIR",
    .summary = "Run a network on .npy arrays, and write its outputs",
    .details = "Outputs are in the source framework's shape and order, and float32 unless the "
               "model gives integers or booleans. A Darknet layer's name is its index.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(run_settings),
    .run = run,
};
