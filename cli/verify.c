/* kiln verify: a device against the reference, step by step, and against another framework. */
#include "expectations.h"

#include "measure/inputs.h"
#include "measure/verify_report.h"

typedef struct verify_settings {
    kiln_input_files inputs;
    const char *expected_folder;
    double tolerance;
} verify_settings;

static kiln_status verify_model(kiln_call *call, const kiln_model *model, kiln_graph **graph,
                                kiln_engine **engine) {
    const verify_settings *settings = call->settings;
    kiln_build_options build;
    call->build.allow_seeded_weights = !settings->expected_folder;
    KILN_TRY(kiln_call_single_build(call, model, &build));
    KILN_TRY(kiln_model_import(model, &build, KILN_IMPORT_TO_RUN, graph));
    kiln_verification job = {.graph = *graph, .observer = build.observer};
    if (settings->inputs.count)
        KILN_TRY(kiln_call_load_inputs(call, &settings->inputs, *graph, &job.inputs));
    else
        KILN_TRY(kiln_seeded_inputs(*graph, &call->arena, &job.inputs));
    if (settings->expected_folder)
        KILN_TRY(kiln_gather_expectations(call, settings->expected_folder, &job));
    KILN_TRY(kiln_engine_build(model, &build, engine));
    kiln_mention_seeded_weights(model);

    job.engine = *engine;
    kiln_precision precision = job.engine->variants->program->precision;
    job.bound = settings->tolerance >= 0 ? settings->tolerance : kiln_tolerance(precision);
    KILN_TRY(kiln_verify(&job, &call->arena));
    call->check_failed = !job.passed;
    kiln_text text = {0};
    kiln_json json = {0};
    kiln_verification_text(&job, kiln_wants_color(), &text);
    kiln_verification_json(&job, &json);
    return kiln_call_report(call, &text, &json);
}

static kiln_status verify(kiln_call *call) {
    verify_settings *settings = call->settings;
    if (settings->expected_folder)
        KILN_TRY(kiln_adopt_expected_input(call, settings->expected_folder, &settings->inputs));
    KILN_TRY(kiln_call_open_inputs(call, &settings->inputs));
    kiln_model *model;
    kiln_graph *graph = NULL;
    kiln_engine *engine = NULL;
    KILN_TRY(kiln_call_open_model(call, &model));
    kiln_status status = verify_model(call, model, &graph, &engine);
    kiln_engine_destroy(engine);
    kiln_graph_destroy(graph);
    kiln_model_close(model);
    return status;
}

static const kiln_option options[] = {
    {"input", "[NAME=]X.npy", kiln_option_input, offsetof(verify_settings, inputs),
     "check these values in place of seeded ones"},
    {"expect", "DIR", kiln_option_string, offsetof(verify_settings, expected_folder),
     "also compare with each DIR/NAME.npy, from another framework"},
    {"tolerance", "BOUND", kiln_option_nonnegative, offsetof(verify_settings, tolerance),
     "the error allowed; by default 2e-4 in fp32 and 2e-2 in fp16"},
    {0},
};

const kiln_command kiln_verify_command = {
    .name = "verify",
    .usage = "MODEL [WEIGHTS]",
    .summary = "Check a device against the reference, step by step",
    .details = "An error is the largest difference divided by the tensor's largest magnitude. A "
               "step's own error is what it adds to the inputs that it really got. The exit "
               "status is 1 if one is past the bound.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(verify_settings),
    .defaults = &(const verify_settings){.tolerance = -1},
    .run = verify,
};
