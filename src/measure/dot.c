#include "measure/dot.h"

#include "base/utf8.h"
#include "graph/ops.h"

#include <string.h>

/* Inside a label, Graphviz acts on backslashes and on HTML entities. */
static void append_escaped(kiln_text *out, const char *name) {
    kiln_text printable = {0};
    kiln_text_append_printable(&printable, name);
    out->failed |= printable.failed;
    for (const char *c = printable.failed ? "" : printable.data; *c; c++) {
        if (*c == '&')
            kiln_text_printf(out, "&amp;");
        else
            kiln_text_printf(out, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
    }
    kiln_text_free(&printable);
}

static void append_port(kiln_text *out, const char *prefix, int id, const char *name) {
    kiln_text_printf(out, "  %s%d [shape=oval, fillcolor=\"#fdf0d5\", label=\"", prefix, id);
    append_escaped(out, name);
    kiln_text_printf(out, "\"];\n");
}

static void append_edge(kiln_text *out, const kiln_tensor *tensor, const char *prefix, int id) {
    if (!tensor || tensor->is_constant)
        return;
    kiln_text_printf(out, "  %s%d -> %s%d [label=\" %s\"];\n", tensor->producer ? "node" : "input",
                     tensor->producer ? tensor->producer->index : tensor->id, prefix, id,
                     kiln_shape_name(&tensor->shape).text);
}

static void append_node(kiln_text *out, const kiln_graph *graph, const kiln_node *node) {
    kiln_text_printf(out, "  node%d [label=\"", node->index);
    for (int i = 0; i < node->layers.count; i++) {
        append_escaped(out, graph->layers.items[node->layers.items[i]].name);
        kiln_text_printf(out, "\\n");
    }
    kiln_text_printf(out, "(%s", kiln_op_info_of(node->op)->name);
    if (node->activation.kind != KILN_ACT_NONE)
        kiln_text_printf(out, ", %s", kiln_activation_name(node->activation.kind));
    kiln_text_printf(out, ")\"];\n");
    for (int i = 0; i < node->input_count; i++)
        append_edge(out, node->inputs[i], "node", node->index);
}

void kiln_graph_dot(const kiln_graph *graph, kiln_text *out) {
    kiln_text_printf(out, "digraph network {\n"
                          "  node [shape=box, style=\"filled,rounded\", fillcolor=\"#e3edf7\", "
                          "fontname=\"sans-serif\", fontsize=11];\n"
                          "  edge [fontname=\"sans-serif\", fontsize=9];\n");
    for (int i = 0; i < graph->inputs.count; i++)
        append_port(out, "input", graph->inputs.items[i].tensor->id, graph->inputs.items[i].name);
    for (int i = 0; i < graph->nodes.count; i++)
        append_node(out, graph, graph->nodes.items[i]);
    for (int i = 0; i < graph->outputs.count; i++) {
        append_port(out, "output", i, graph->outputs.items[i].name);
        append_edge(out, graph->outputs.items[i].tensor, "output", i);
    }
    kiln_text_printf(out, "}\n");
}
