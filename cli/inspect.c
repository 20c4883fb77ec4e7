/* kiln inspect: the layer table, and the graph as a drawing. */
#include "command.h"

#include "graph/ops.h"
#include "measure/dot.h"
#include "measure/table.h"
#include "optimize/optimize.h"

#include <inttypes.h>

typedef struct inspect_settings {
    const char *dot_path;
    bool is_optimized;
} inspect_settings;

typedef struct inventory {
    const char *model;
    const kiln_graph *graph;
    int64_t *layer_flops;
    int64_t parameters, flops;
    bool has_offsets;
} inventory;

static kiln_status take_inventory(kiln_arena *arena, inventory *facts) {
    const kiln_graph *graph = facts->graph;
    facts->layer_flops = KILN_NEW(arena, int64_t, graph->layers.count);
    if (!facts->layer_flops)
        return kiln_no_memory();
    for (int i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = graph->nodes.items[i];
        int64_t flops = kiln_node_flops(node);
        facts->flops += flops;
        if (node->layers.count)
            facts->layer_flops[node->layers.items[0]] += flops;
    }
    for (int i = 0; i < graph->layers.count; i++) {
        facts->parameters += graph->layers.items[i].parameters;
        facts->has_offsets |= graph->layers.items[i].weight_offset >= 0;
    }
    return NULL;
}

static void add_shapes_cell(kiln_table *table, const kiln_shape *shapes, int count) {
    kiln_text text = {0};
    kiln_text_shapes(&text, shapes, count);
    kiln_table_text(table, &text);
}

static void append_layers(const inventory *facts, kiln_text *out) {
    const kiln_column columns[] = {
        {"#"},
        {"Name", KILN_COLUMN_WRAPPED},
        {"Type", KILN_COLUMN_WRAPPED},
        {"Input", KILN_COLUMN_WRAPPED},
        {"Output", KILN_COLUMN_WRAPPED},
        {"Params"},
        {"MFLOP"},
        {facts->has_offsets ? "Offset" : NULL},
        {0},
    };
    kiln_table table = {.columns = columns, .uses_color = kiln_wants_color()};
    for (int i = 0; i < facts->graph->layers.count; i++) {
        const kiln_layer *layer = &facts->graph->layers.items[i];
        kiln_table_cell(&table, "%d", i);
        kiln_table_cell(&table, "%s", layer->name);
        kiln_table_cell(&table, "%s", layer->type);
        add_shapes_cell(&table, layer->input_shapes.items, layer->input_shapes.count);
        add_shapes_cell(&table, layer->output_shapes.items, layer->output_shapes.count);
        kiln_table_cell(&table, "%" PRId64, layer->parameters);
        kiln_table_cell(&table, "%s", kiln_number_text((double)facts->layer_flops[i] / 1e6).text);
        if (facts->has_offsets)
            kiln_table_cell(&table, "%" PRId64, layer->weight_offset);
    }
    kiln_table_finish(&table, out);
}

static void append_ports(const char *label, const kiln_port *ports, int count, kiln_text *out) {
    for (int i = 0; i < count; i++)
        kiln_paragraph(out, 12, "%-12s%s %s%s", label, ports[i].name,
                       ports[i].tensor->is_ragged ? "up to " : "",
                       kiln_shape_name(&ports[i].tensor->shape).text);
}

static void append_text(const inventory *facts, kiln_text *out) {
    const kiln_graph *graph = facts->graph;
    append_layers(facts, out);
    kiln_text_printf(out, "\n");
    kiln_paragraph(out, 12, "Model       %s", facts->model);
    append_ports("Input", graph->inputs.items, graph->inputs.count, out);
    append_ports("Output", graph->outputs.items, graph->outputs.count, out);
    kiln_text_printf(out, "Parameters  %" PRId64 " (%s as float32)\n", facts->parameters,
                     kiln_count_text(4 * (double)facts->parameters, "B").text);
    kiln_text_printf(out, "Arithmetic  %s\n", kiln_count_text((double)facts->flops, "FLOP").text);
}

static void add_ports(kiln_json *json, const char *key, const kiln_port *ports, int count) {
    cJSON *list = kiln_json_array(json, json->root, key);
    for (int i = 0; i < count; i++) {
        cJSON *port = kiln_json_object(json, list, NULL);
        kiln_json_string(json, port, "name", ports[i].name);
        kiln_json_shape(json, port, "shape", &ports[i].tensor->shape);
        kiln_json_string(json, port, "dtype", kiln_dtype_name(ports[i].tensor->dtype));
    }
}

static void add_layer(kiln_json *json, cJSON *list, const inventory *facts, int index) {
    const kiln_layer *layer = &facts->graph->layers.items[index];
    cJSON *row = kiln_json_object(json, list, NULL);
    kiln_json_number(json, row, "index", index);
    kiln_json_string(json, row, "name", layer->name);
    kiln_json_string(json, row, "type", layer->type);
    kiln_json_shape(json, row, "shape",
                    layer->output_shapes.count ? layer->output_shapes.items : &(kiln_shape){0});
    kiln_json_shapes(json, row, "input_shapes", layer->input_shapes.items,
                     layer->input_shapes.count);
    kiln_json_shapes(json, row, "output_shapes", layer->output_shapes.items,
                     layer->output_shapes.count);
    kiln_json_number(json, row, "parameters", (double)layer->parameters);
    kiln_json_number(json, row, "flops", (double)facts->layer_flops[index]);
    if (facts->has_offsets)
        kiln_json_number(json, row, "weight_offset", (double)layer->weight_offset);
}

static void add_inventory(kiln_json *json, const inventory *facts) {
    const kiln_graph *graph = facts->graph;
    cJSON *root = kiln_json_object(json, NULL, NULL);
    kiln_json_string(json, root, "model", facts->model);
    add_ports(json, "inputs", graph->inputs.items, graph->inputs.count);
    add_ports(json, "outputs", graph->outputs.items, graph->outputs.count);
    kiln_json_number(json, root, "parameters", (double)facts->parameters);
    kiln_json_number(json, root, "flops", (double)facts->flops);
    cJSON *layers = kiln_json_array(json, root, "layers");
    for (int i = 0; i < graph->layers.count; i++)
        add_layer(json, layers, facts, i);
}

static kiln_status draw(const inspect_settings *settings, kiln_graph *graph) {
    if (settings->is_optimized)
        KILN_TRY(kiln_optimize(graph));
    kiln_text drawing = {0};
    kiln_graph_dot(graph, &drawing);
    return kiln_call_write(settings->dot_path, &drawing);
}

static kiln_status report(kiln_call *call, const kiln_model *model, kiln_graph *graph) {
    const inspect_settings *settings = call->settings;
    inventory facts = {.model = model->name, .graph = graph};
    KILN_TRY(take_inventory(&call->arena, &facts));
    kiln_text text = {0};
    kiln_json json = {0};
    append_text(&facts, &text);
    add_inventory(&json, &facts);
    kiln_mention_seeded_weights(model);
    kiln_status status = settings->dot_path ? draw(settings, graph) : NULL;
    return kiln_first_failure(status, kiln_call_report(call, &text, &json));
}

static kiln_status inspect(kiln_call *call) {
    const inspect_settings *settings = call->settings;
    if (settings->is_optimized && !settings->dot_path)
        return kiln_fail(KILN_BAD_ARGUMENT, "--optimized is for the drawing, so it needs --dot");
    kiln_model *model;
    KILN_TRY(kiln_call_open_model(call, &model));
    call->build.allow_seeded_weights = true;
    kiln_import_purpose purpose =
        settings->is_optimized ? KILN_IMPORT_TO_RUN : KILN_IMPORT_TO_INSPECT;
    kiln_build_options build;
    kiln_graph *graph = NULL;
    kiln_status status = kiln_model_resolve_options(model, &call->build, &call->arena, &build);
    if (!status)
        status = kiln_model_import(model, &build, purpose, &graph);
    if (!status)
        status = report(call, model, graph);
    kiln_graph_destroy(graph);
    kiln_model_close(model);
    return status;
}

static const kiln_option options[] = {
    {"dot", "FILE", kiln_option_result_file, offsetof(inspect_settings, dot_path),
     "draw the graph for Graphviz"},
    {"optimized", NULL, kiln_option_flag, offsetof(inspect_settings, is_optimized),
     "draw it after folding and fusion"},
    {0},
};

const kiln_command kiln_inspect_command = {
    .name = "inspect",
    .usage = "MODEL [WEIGHTS]",
    .summary = "List a network's layers, shapes, parameters and arithmetic",
    .details =
        "A multiply-add counts as two FLOP. For Darknet, Offset is the number of values that "
        "the weights file holds up to the end of the layer. The table is the same on every device "
        "and in either precision, so no device is opened.",
    .min_operands = 1,
    .max_operands = 2,
    .shared = KILN_TAKES_BUILD | KILN_TAKES_OUTPUT | KILN_TAKES_JSON,
    .groups = {{options}},
    .settings_size = sizeof(inspect_settings),
    .run = inspect,
};
