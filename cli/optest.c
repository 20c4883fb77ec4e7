/* kiln optest: gathers operator cases, runs them, and reports. */
#include "optest_options.h"

#include "backend/host_threads.h"
#include "import/paths.h"
#include "measure/optest/runner.h"
#include "measure/timing.h"

#include <math.h>
#include <strings.h>

typedef struct optest_settings {
    kiln_case_options one_case;
    double seed, tolerance; /* below 0 if not given */
    int runs;
    bool is_channels_last, without_winograd;
    const char *junit_path;
} optest_settings;

/* What the operands ask for. */
typedef struct selection {
    kiln_call *call;
    unsigned operators;    /* bits; 0 for all */
    kiln_case_op only_one; /* or KILN_CASE_OP_COUNT */
    kiln_string_list paths;
    bool has_model;
    int skipped;
    kiln_map seen; /* the distinct layers so far */
    kiln_op_cases cases;
} selection;

static kiln_status sort_operands(selection *s) {
    kiln_call *call = s->call;
    for (int i = 0; i < call->operands.count; i++) {
        const char *operand = call->operands.items[i];
        kiln_case_op op = 0;
        while (op < KILN_CASE_OP_COUNT && strcasecmp(operand, kiln_case_op_names[op]) != 0)
            op++;
        if (op == KILN_CASE_OP_COUNT) {
            KILN_TRY(KILN_APPEND(&call->arena, s->paths, operand));
            continue;
        }
        s->operators |= 1U << op;
        s->only_one = s->operators == 1U << op ? op : KILN_CASE_OP_COUNT;
    }
    return NULL;
}

static kiln_status check_case(const kiln_op_case *c, const char *arguments) {
    kiln_case_graph built;
    kiln_status status = kiln_case_build(c, &built);
    kiln_graph_destroy(built.graph);
    return kiln_annotate(status, "%s", c->name ? c->name : arguments);
}

/* Applies the settings to a case and keeps it, unless it is unwanted or a repeated layer. */
static kiln_status select_case(selection *s, kiln_op_case c, bool is_layer) {
    const optest_settings *settings = s->call->settings;
    kiln_arena *arena = &s->call->arena;
    if (s->operators && !(s->operators >> c.op & 1))
        return NULL;
    c.seed = settings->seed >= 0 ? (uint32_t)settings->seed : c.seed;
    c.is_channels_last |= settings->is_channels_last;
    kiln_text text = {0};
    kiln_case_arguments(&c, &text);
    char *arguments = kiln_arena_take_text(arena, &text);
    if (!arguments)
        return kiln_no_memory();
    if (is_layer && kiln_map_get(&s->seen, arguments))
        return NULL;
    if (is_layer)
        KILN_TRY(kiln_map_put(arena, &s->seen, arguments, arguments));
    KILN_TRY(check_case(&c, arguments));
    return KILN_APPEND(arena, s->cases, c);
}

static kiln_status select_at_each_batch(selection *s, const kiln_op_cases *cases) {
    const kiln_build_options *build = &s->call->build;
    for (int i = 0; i < cases->count; i++) {
        kiln_op_case c = cases->items[i];
        for (int k = 0; k < kiln_max(build->batch_count, 1); k++) {
            c.input.dims[0] = build->batch_count ? build->batches[k] : c.input.dims[0];
            KILN_TRY(select_case(s, c, false));
        }
    }
    return NULL;
}

/* A model is imported at each batch size, since a layer's first dimension need not be the batch. */
static kiln_status select_layers(selection *s, const kiln_model *model) {
    kiln_arena *arena = &s->call->arena;
    kiln_build_options all;
    KILN_TRY(kiln_model_resolve_options(model, &s->call->build, arena, &all));
    for (int k = 0; k < kiln_max(all.batch_count, 1); k++) {
        kiln_build_options build = all;
        if (all.batch_count > 1)
            KILN_TRY(kiln_options_for_batch(&all, &all.batches[k], arena, &build));
        kiln_graph *graph;
        kiln_op_cases layers = {0};
        KILN_TRY(kiln_model_import(model, &build, KILN_IMPORT_TO_INSPECT, &graph));
        kiln_status status = kiln_add_graph_cases(arena, graph, &layers);
        kiln_graph_destroy(graph);
        KILN_TRY(status);
        for (int i = 0; i < layers.count; i++)
            KILN_TRY(select_case(s, layers.items[i], true));
    }
    return NULL;
}

static kiln_status select_from_path(selection *s, const char *path) {
    if (kiln_is_folder(path) || kiln_has_extension(path, "json")) {
        kiln_op_cases cases = {0};
        KILN_TRY(kiln_add_dataset_cases(&s->call->arena, path, s->only_one, &cases, &s->skipped));
        return select_at_each_batch(s, &cases);
    }
    if (s->has_model && kiln_has_extension(path, "caffemodel weights"))
        return NULL; /* cases have seeded weights of their own */
    kiln_model *model;
    kiln_status status = kiln_model_open(path, NULL, &model);
    if (status && !kiln_path_exists(path) && !*kiln_extension(path)) {
        kiln_status_free(status);
        return kiln_fail(KILN_BAD_ARGUMENT,
                         "'%s' is no operator, file, folder or built-in "
                         "network; --help lists the operators",
                         path);
    }
    KILN_TRY(status);
    s->has_model = true;
    status = select_layers(s, model);
    kiln_model_close(model);
    return status;
}

/* The case that the options spell out, or else the built-in ones. */
static kiln_status select_without_paths(selection *s) {
    const optest_settings *settings = s->call->settings;
    const kiln_build_options *build = &s->call->build;
    kiln_op_cases cases = {0};
    if (!kiln_first_case_option(&settings->one_case) && build->shape_count == 0) {
        KILN_TRY(kiln_add_builtin_cases(&s->call->arena, &cases));
        return select_at_each_batch(s, &cases);
    }
    if (s->only_one == KILN_CASE_OP_COUNT || build->shape_count > 1)
        return kiln_fail(KILN_BAD_ARGUMENT, "options give one case: name one operator and one "
                                            "shape, as in `conv --shape 1x64x56x56 --kernel 3`");
    kiln_op_case c;
    KILN_TRY(kiln_case_from_options(&settings->one_case, s->only_one,
                                    build->shape_count ? &build->shapes->shape : NULL, &c));
    return select_at_each_batch(s, &(kiln_op_cases){&c, 1});
}

static kiln_status select_cases(selection *s) {
    const optest_settings *settings = s->call->settings;
    KILN_TRY(sort_operands(s));
    if (s->paths.count == 0)
        return select_without_paths(s);
    const char *option = kiln_first_case_option(&settings->one_case);
    for (int i = 0; !option && i < s->paths.count; i++)
        KILN_TRY(select_from_path(s, s->paths.items[i]));
    if (option || (s->call->build.shape_count && !s->has_model))
        return kiln_fail(KILN_BAD_ARGUMENT, "--%s does not apply to the cases in %s",
                         option ? option : "shape", s->paths.items[0]);
    if (s->skipped)
        kiln_say("LSTM is not among the operators; cases left out: %d", s->skipped);
    if (s->cases.count == 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: no case is for %s", s->paths.items[0],
                         s->operators ? "the operators named" : "an operator that optest has");
    return NULL;
}

static kiln_status run_cases(kiln_call *call, const kiln_case_settings *how,
                             const kiln_op_cases *cases) {
    kiln_case_result *results = KILN_NEW(&call->arena, kiln_case_result, cases->count);
    if (!results)
        return kiln_no_memory();
    for (int i = 0; i < cases->count; i++) {
        KILN_TRY(kiln_progress(&call->build.observer, "testing", i, cases->count));
        KILN_TRY(kiln_run_case(how, &cases->items[i], &call->arena, &results[i]));
    }
    kiln_case_report report = {how, results, cases->count};
    call->check_failed = kiln_case_failures(&report) > 0;
    kiln_text text = {0}, junit = {0};
    kiln_json json = {0};
    kiln_case_report_text(&report, kiln_wants_color(), &text);
    kiln_case_report_json(&report, &json);
    kiln_case_report_junit(&report, &junit);
    const optest_settings *settings = call->settings;
    kiln_status status = kiln_call_write(settings->junit_path, &junit);
    return kiln_first_failure(status, kiln_call_report(call, &text, &json));
}

static kiln_status optest(kiln_call *call) {
    const optest_settings *settings = call->settings;
    if (settings->runs > KILN_MAX_TIMED_RUNS)
        return kiln_fail(KILN_BAD_ARGUMENT, "--runs: the limit is %d", KILN_MAX_TIMED_RUNS);
    selection s = {.call = call, .only_one = KILN_CASE_OP_COUNT};
    KILN_TRY(select_cases(&s));

    const kiln_build_options *build = &call->build;
    kiln_case_settings how = {
        .build = {.precision = build->precision ? build->precision : KILN_PRECISION_FP32,
                  .threads = build->threads,
                  .skip_tuning = build->skip_tuning,
                  .without_winograd = settings->without_winograd},
        .tolerance = settings->tolerance,
        .runs = settings->runs};
    KILN_TRY(kiln_device_open(build->device, build->threads, &build->observer, &how.device));
    if (how.build.precision == KILN_PRECISION_FP16 && !how.device->has_fp16) {
        kiln_say("%s has no FP16, so the cases run in FP32", how.device->id);
        how.build.precision = KILN_PRECISION_FP32;
    }
    kiln_thread_pool pool = {0};
    kiln_status status = kiln_thread_pool_start(&pool, build->threads);
    how.threads = kiln_thread_pool_handle(&pool);
    if (!status)
        status = run_cases(call, &how, &s.cases);
    kiln_thread_pool_stop(&pool);
    kiln_device_close(how.device);
    return status;
}

static kiln_status parse_seed(kiln_call *call, const char *text, void *field) {
    KILN_TRY(kiln_option_number(call, text, field));
    double seed = *(double *)field;
    if (seed < 0 || seed > UINT32_MAX || seed != floor(seed))
        return kiln_fail(KILN_BAD_ARGUMENT, "expected a whole number of 32 bits, not '%s'", text);
    return NULL;
}

#define FIELD(name) offsetof(optest_settings, name)

static const kiln_option options[] = {
    {"seed", "N", parse_seed, FIELD(seed), "for the inputs, weights and bias; by default 42"},
    {"tolerance", "BOUND", kiln_option_nonnegative, FIELD(tolerance),
     "the absolute error allowed; by default it follows the size of the sums"},
    {"runs", "N", kiln_option_count, FIELD(runs),
     "timed runs of each case; by default 40 ms' worth"},
    {"nhwc", NULL, kiln_option_flag, FIELD(is_channels_last),
     "give and take pictures with their channels last, as they lie within a network"},
    {"no-winograd", NULL, kiln_option_flag, FIELD(without_winograd), "always convolve directly"},
    {"junit", "FILE", kiln_option_result_file, FIELD(junit_path), "write the results as JUnit XML"},
    {0},
};

const kiln_command kiln_optest_command = {
    .name = "optest",
    .usage = "[OPERATOR...] [CASE.json|FOLDER|MODEL...]",
    .summary = "Check and time operators on seeded values",
    .details = "The operators are fullyconnected, conv, depthwiseconv, avgpool, maxpool, softmax, "
               "gemm, reshape and\nresizebilinear. Cases come from nntest's files or folders, from "
               "a model's distinct layers, or from\noptions, as in `kiln optest conv --shape "
               "1x64x56x56 --kernel 3 --pad 1`. With none of these a\nbuilt-in set runs. Naming "
               "operators keeps only their cases. The precision is fp32 unless it is set,\non "
               "every device. The exit status is 1 if a case fails.",
    .max_operands = KILN_ANY_NUMBER,
    .shared = KILN_TAKES_DEVICE | KILN_TAKES_PRECISION | KILN_TAKES_BATCH_LIST | KILN_TAKES_SHAPE |
              KILN_TAKES_JSON,
    .groups = {{options}, {kiln_case_option_table, FIELD(one_case)}},
    .settings_size = sizeof(optest_settings),
    .defaults = &(const optest_settings){.seed = -1, .tolerance = -1},
    .run = optest,
};
