/* Gives every tensor its view, in graph order, and inserts a COPY wherever a view cannot serve. */
#include "plan/placement.h"

/* The copies of one tensor that its readers share, by the layout they were made for. The one for
 * KILN_LAYOUT_ANY serves a RESHAPE. */
typedef struct shared_copies {
    kiln_tensor *by_layout[KILN_LAYOUT_COUNT];
} shared_copies;

typedef struct resolver {
    kiln_planner planner;
    shared_copies *copies; /* by tensor id */
    kiln_view *outputs;    /* by port */
} resolver;

bool kiln_plan_is_view(const kiln_plan *plan, const kiln_node *node) {
    return !plan->rules.without_views &&
           (node->op == KILN_OP_RESHAPE || node->op == KILN_OP_TRANSPOSE ||
            node->op == KILN_OP_SLICE || node->op == KILN_OP_CONCAT);
}

kiln_layout kiln_plan_demand(const kiln_plan *plan, const kiln_node *node, int slot) {
    if (plan->rules.without_views)
        return KILN_LAYOUT_DENSE;
    if (kiln_plan_is_view(plan, node) || node->op == KILN_OP_COPY || !plan->rules.demand)
        return KILN_LAYOUT_ANY;
    if (slot != KILN_OUTPUT_SLOT && node->inputs[slot]->is_constant) {
        bool is_picture = slot == KILN_CONV_X || slot == KILN_CONV_RESIDUAL;
        if (!kiln_is_convolution(node) || !is_picture)
            return KILN_LAYOUT_ANY;
    }
    return plan->rules.demand(plan->rules.user, node, slot);
}

kiln_status kiln_plan_add_buffer(kiln_plan *plan, int kind, kiln_view *view) {
    int64_t elements = kiln_view_extent(view);
    if (kind == KILN_BUFFER_ARENA)
        elements = kiln_round_up(elements, plan->rules.channel_alignment);
    if (elements > KILN_MAX_ELEMENTS)
        return kiln_fail(KILN_UNSUPPORTED,
                         "with its channels padded, shape %s is past the limit of %d elements",
                         kiln_shape_name(&view->shape).text, KILN_MAX_ELEMENTS);
    view->buffer = KILN_NEW(&plan->graph->arena, kiln_buffer, 1);
    if (!view->buffer)
        return kiln_no_memory();
    *view->buffer = (kiln_buffer){
        .id = plan->buffers.count, .kind = kind, .bytes = elements * kiln_dtype_size(view->dtype)};
    return KILN_APPEND(&plan->graph->arena, plan->buffers, view->buffer);
}

/* Appends a node that gives *tensor's values at `view`, and replaces *tensor with its output. It
 * stands for the layers of `cause`, which may be NULL. A view without a buffer gets one. */
static kiln_status insert(kiln_plan *plan, kiln_op op, kiln_view view, const kiln_node *cause,
                          kiln_tensor **tensor) {
    kiln_graph *graph = plan->graph;
    kiln_node *node;
    KILN_TRY(kiln_graph_make_node(graph, op, &(kiln_attrs){.shape = view.shape}, tensor, 1, &node));
    if (cause)
        KILN_TRY(kiln_node_inherit_layers(graph, node, cause));
    if (!view.buffer)
        KILN_TRY(kiln_plan_add_buffer(plan, KILN_BUFFER_ARENA, &view));
    node->outputs[0]->is_ragged = (*tensor)->is_ragged;
    *tensor = node->outputs[0];
    plan->views[(*tensor)->id] = view;
    return KILN_APPEND(&graph->arena, graph->nodes, node);
}

static kiln_status bring_to(kiln_plan *plan, const kiln_view *place, const kiln_node *cause,
                            kiln_tensor **tensor) {
    if (kiln_view_equal(kiln_plan_view(plan, *tensor), place))
        return NULL;
    return insert(plan, KILN_OP_COPY, *place, cause, tensor);
}

static kiln_status meet_demand(resolver *r, kiln_node *node, int slot) {
    kiln_plan *plan = r->planner.plan;
    kiln_layout demand = kiln_plan_demand(plan, node, slot);
    kiln_tensor **input = &node->inputs[slot];
    kiln_view view = *kiln_plan_view(plan, *input);
    if (kiln_view_has_layout(plan, &view, demand))
        return NULL;
    kiln_tensor **copies = r->copies[(*input)->id].by_layout;
    for (int i = 0; i < KILN_LAYOUT_COUNT; i++) {
        if (copies[i] && kiln_view_has_layout(plan, kiln_plan_view(plan, copies[i]), demand)) {
            *input = copies[i];
            return NULL;
        }
    }
    kiln_op op = KILN_OP_COPY;
    if (kiln_view_reads_as(plan, &view, demand)) {
        op = KILN_OP_RESHAPE; /* a neighbour only matters to writers, so a second name will do */
        view.has_neighbour = false;
    } else if (demand == KILN_LAYOUT_DENSE) {
        view = kiln_view_dense(view.dtype, &view.shape);
    } else if (view.shape.rank == 4 && (*input)->dtype == KILN_FLOAT32) {
        view = kiln_view_channels_last(plan->rules.float_type, &view.shape,
                                       plan->rules.channel_alignment);
    } else {
        return kiln_fail(KILN_UNSUPPORTED, "a kernel needs a float picture, and has %s %s",
                         kiln_dtype_name(view.dtype), kiln_shape_name(&view.shape).text);
    }
    KILN_TRY(insert(plan, op, view, op == KILN_OP_COPY ? node : NULL, input));
    copies[demand] = *input;
    return NULL;
}

static kiln_status resolve_kernel(resolver *r, kiln_node *node) {
    kiln_plan *plan = r->planner.plan;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot])
            KILN_TRY(meet_demand(r, node, slot));
    for (int i = 0; i < node->output_count; i++) {
        const kiln_tensor *output = node->outputs[i];
        kiln_view view = r->planner.tensors[output->id].home;
        if (!view.buffer) {
            view = *kiln_choose_layout(&r->planner, output);
            KILN_TRY(kiln_plan_add_buffer(plan, KILN_BUFFER_ARENA, &view));
        }
        plan->views[output->id] = view;
    }
    return NULL;
}

/* RESHAPE, TRANSPOSE and SLICE. */
static kiln_status resolve_alias(resolver *r, kiln_node *node) {
    kiln_plan *plan = r->planner.plan;
    const kiln_placement *placement = &r->planner.tensors[node->outputs[0]->id];
    kiln_view *view = &plan->views[node->outputs[0]->id];
    kiln_tensor **input = &node->inputs[0];
    kiln_view source;
    if (placement->home.buffer && kiln_view_backward(node, &placement->home, &source)) {
        *view = placement->home;
        view->has_neighbour = false;
        return bring_to(plan, &source, node, input);
    }
    if (kiln_view_forward(node, kiln_plan_view(plan, *input), view))
        return NULL;
    kiln_tensor **copies = r->copies[(*input)->id].by_layout;
    for (int i = 0; i < KILN_LAYOUT_COUNT; i++) {
        if (copies[i] && kiln_view_forward(node, kiln_plan_view(plan, copies[i]), view)) {
            *input = copies[i];
            return NULL;
        }
    }
    if (!kiln_view_backward(node, &placement->preferred, &source))
        source = kiln_view_dense(placement->storage, &(*input)->shape);
    KILN_TRY(insert(plan, KILN_OP_COPY, source, node, input));
    copies[KILN_LAYOUT_ANY] = *input;
    kiln_view_forward(node, kiln_plan_view(plan, *input), view);
    return NULL;
}

static kiln_status resolve_concat(resolver *r, kiln_node *node) {
    kiln_plan *plan = r->planner.plan;
    kiln_view *view = &plan->views[node->outputs[0]->id];
    *view = r->planner.tensors[node->outputs[0]->id].home;
    int64_t position = 0;
    for (int i = 0; i < node->input_count; i++) {
        int64_t length = node->inputs[i]->shape.dims[node->attrs.axis];
        kiln_view part =
            kiln_view_part(view, node->attrs.axis, position, length, plan->rules.channel_alignment);
        if (kiln_shape_elements(&part.shape) > 0)
            KILN_TRY(bring_to(plan, &part, node, &node->inputs[i]));
        position += length;
    }
    view->has_neighbour = false;
    return NULL;
}

static kiln_status resolve_nodes(resolver *r) {
    kiln_plan *plan = r->planner.plan;
    kiln_graph *graph = plan->graph;
    kiln_node **nodes = graph->nodes.items;
    int node_count = graph->nodes.count;
    graph->nodes = (__typeof__(graph->nodes)){0};
    for (int n = 0; n < node_count; n++) {
        kiln_node *node = nodes[n];
        if (!kiln_plan_is_view(plan, node))
            KILN_TRY(resolve_kernel(r, node));
        else if (node->op == KILN_OP_CONCAT)
            KILN_TRY(resolve_concat(r, node));
        else
            KILN_TRY(resolve_alias(r, node));
        KILN_TRY(KILN_APPEND(&graph->arena, graph->nodes, node));
    }
    for (int port = 0; port < graph->outputs.count; port++) {
        kiln_tensor **tensor = &graph->outputs.items[port].tensor;
        KILN_TRY(bring_to(plan, &r->outputs[port], (*tensor)->producer, tensor));
    }
    return NULL;
}

static kiln_status add_dense_buffer(kiln_plan *plan, int kind, const kiln_tensor *tensor, int port,
                                    kiln_view *out_view) {
    *out_view = kiln_view_dense(tensor->dtype, &tensor->shape);
    KILN_TRY(kiln_plan_add_buffer(plan, kind, out_view));
    out_view->buffer->port = port;
    out_view->buffer->constant = kind == KILN_BUFFER_CONSTANT ? tensor : NULL;
    return NULL;
}

/* The buffers whose layout is not the plan's to choose. */
static kiln_status add_fixed_buffers(resolver *r) {
    kiln_plan *plan = r->planner.plan;
    const kiln_graph *graph = plan->graph;
    for (int port = 0; port < graph->inputs.count; port++) {
        const kiln_tensor *input = graph->inputs.items[port].tensor;
        KILN_TRY(add_dense_buffer(plan, KILN_BUFFER_INPUT, input, port, &plan->views[input->id]));
    }
    for (int port = 0; port < graph->outputs.count; port++) {
        const kiln_tensor *output = graph->outputs.items[port].tensor;
        KILN_TRY(add_dense_buffer(plan, KILN_BUFFER_OUTPUT, output, port, &r->outputs[port]));
    }
    for (int id = 0; id < graph->tensors.count; id++) {
        const kiln_tensor *tensor = graph->tensors.items[id];
        if (tensor->is_constant && (tensor->readers.count > 0 || tensor->is_output))
            KILN_TRY(add_dense_buffer(plan, KILN_BUFFER_CONSTANT, tensor, 0, &plan->views[id]));
    }
    return NULL;
}

/* At most one tensor is inserted for each use of a tensor. */
static size_t most_tensors(const kiln_graph *graph) {
    size_t count = (size_t)graph->tensors.count + graph->outputs.count;
    for (int id = 0; id < graph->tensors.count; id++)
        count += graph->tensors.items[id]->readers.count;
    return count;
}

static kiln_status make_views(kiln_plan *plan, kiln_arena *scratch) {
    kiln_graph *graph = plan->graph;
    KILN_TRY(kiln_graph_link(graph));
    plan->views = KILN_NEW(&graph->arena, kiln_view, most_tensors(graph));
    resolver r = {.planner = {plan, KILN_NEW(scratch, kiln_placement, graph->tensors.count)},
                  .copies = KILN_NEW(scratch, shared_copies, graph->tensors.count),
                  .outputs = KILN_NEW(scratch, kiln_view, graph->outputs.count)};
    if (!plan->views || !r.planner.tensors || !r.copies || !r.outputs)
        return kiln_no_memory();
    KILN_TRY(add_fixed_buffers(&r));
    KILN_TRY(kiln_place_tensors(&r.planner, r.outputs));
    KILN_TRY(resolve_nodes(&r));
    for (int id = 0; id < graph->tensors.count; id++)
        kiln_view_normalize(plan, &plan->views[id]);

    plan->node_steps = KILN_NEW(&graph->arena, int, graph->nodes.count);
    if (!plan->node_steps)
        return kiln_no_memory();
    for (int n = 0; n < graph->nodes.count; n++)
        plan->node_steps[n] = -1;
    return kiln_graph_link(graph);
}

kiln_status kiln_plan_create(kiln_graph *graph, const kiln_layout_rules *rules,
                             kiln_plan **out_plan) {
    *out_plan = NULL;
    kiln_plan *plan = KILN_NEW(&graph->arena, kiln_plan, 1);
    kiln_arena scratch = {0};
    kiln_status status = plan ? NULL : kiln_no_memory();
    if (plan) {
        *plan = (kiln_plan){.graph = graph, .rules = *rules};
        plan->rules.channel_alignment = (int)kiln_max(rules->channel_alignment, 1);
        status = make_views(plan, &scratch);
    }
    kiln_arena_free(&scratch);
    if (status)
        kiln_graph_destroy(graph);
    else
        *out_plan = plan;
    return status;
}

void kiln_plan_destroy(kiln_plan *plan) {
    if (plan)
        kiln_graph_destroy(plan->graph);
}
