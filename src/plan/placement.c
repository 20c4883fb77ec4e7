#include "plan/placement.h"

/* An estimate of the copies that a layout would cost visits at most this many tensors, which keeps
 * planning linear on any graph. Real networks need far fewer. */
enum {
    ESTIMATE_FUEL = 64,
    MAX_READER_LAYOUTS = 4,
    IMPOSSIBLE = 1 << 20,
};

static kiln_placement *placement_of(const kiln_planner *planner, const kiln_tensor *tensor) {
    return &planner->tensors[tensor->id];
}

static int alignment_of(const kiln_planner *planner) {
    return planner->plan->rules.channel_alignment;
}

static bool is_joined(const kiln_planner *planner, const kiln_node *node) {
    return node->op == KILN_OP_CONCAT && kiln_plan_is_view(planner->plan, node);
}

/* ---- The pieces of a concat ---- */

/* One input of a concat, or a tensor of which consecutive inputs are consecutive slices. */
typedef struct piece {
    const kiln_tensor *tensor;
    int first_input, end_input;
    int64_t position, length; /* what it covers of the concat's axis */
    int64_t lead, trail;      /* what the slices leave out of `tensor`, before and after */
} piece;

/* A concat's memory. Its margins hold the lead of the first piece and the trail of the last. */
typedef struct room {
    kiln_view view;
    int64_t lead, trail;
} room;

/* Where a tensor starts in its source, if it is a plain range of that one axis; else -1. */
static int64_t range_start(const kiln_tensor *tensor, int axis) {
    const kiln_node *node = tensor->producer;
    if (!node || node->op != KILN_OP_SLICE || kiln_shape_elements(&tensor->shape) == 0)
        return -1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        bool is_whole = tensor->shape.dims[i] == node->inputs[0]->shape.dims[i];
        if (node->attrs.slice.step[i] != 1 || (i != axis && !is_whole))
            return -1;
    }
    return node->attrs.slice.start[axis];
}

/* Moves to the next piece. The first call takes a zeroed one. */
static bool next_piece(const kiln_node *concat, piece *current) {
    int first = current->end_input, axis = concat->attrs.axis;
    if (first == concat->input_count)
        return false;
    const kiln_tensor *input = concat->inputs[first];
    *current = (piece){.tensor = input,
                       .first_input = first,
                       .end_input = first + 1,
                       .position = current->position + current->length,
                       .length = input->shape.dims[axis]};
    int64_t start = range_start(input, axis);
    if (start < 0)
        return true;
    current->tensor = input->producer->inputs[0];
    for (; current->end_input < concat->input_count; current->end_input++) {
        const kiln_tensor *next = concat->inputs[current->end_input];
        if (range_start(next, axis) != start + current->length ||
            next->producer->inputs[0] != current->tensor)
            break;
        current->length += next->shape.dims[axis];
    }
    current->lead = start;
    current->trail = current->tensor->shape.dims[axis] - start - current->length;
    return true;
}

/* False if what the piece leaves out would cover another piece. */
static bool find_place(const kiln_planner *planner, const kiln_node *concat, const room *memory,
                       const piece *part, kiln_view *out_place) {
    if (part->lead && (part->first_input > 0 || part->lead > memory->lead))
        return false;
    if (part->trail && (part->end_input < concat->input_count || part->trail > memory->trail))
        return false;
    *out_place = kiln_view_part(&memory->view, concat->attrs.axis,
                                memory->lead + part->position - part->lead,
                                part->lead + part->length + part->trail, alignment_of(planner));
    return true;
}

/* ---- Estimates ---- */

/* The copies that a tensor's readers would need if it lay at `view`. */
static int reader_copies(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *view) {
    int copies = 0;
    for (int layout = 0; layout < KILN_LAYOUT_COUNT; layout++)
        copies += placement_of(planner, tensor)->is_demanded[layout] &&
                  !kiln_view_reads_as(planner->plan, view, layout);
    for (int i = 0; i < tensor->readers.count && planner->fuel-- > 0; i++) {
        const kiln_node *reader = tensor->readers.items[i];
        if (!kiln_plan_is_alias(planner->plan, reader) ||
            placement_of(planner, reader->outputs[0])->home.buffer)
            continue;
        kiln_view alias;
        if (kiln_view_forward(reader, view, &alias))
            copies += reader_copies(planner, reader->outputs[0], &alias);
        else
            copies++;
    }
    return copies;
}

static bool would_land(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *place);

static int piece_copies(kiln_planner *planner, const kiln_node *concat, const room *memory) {
    int copies = 0;
    for (piece part = {0}; planner->fuel-- > 0 && next_piece(concat, &part);) {
        kiln_view place;
        copies += !find_place(planner, concat, memory, &part, &place) ||
                  !would_land(planner, part.tensor, &place);
    }
    return copies;
}

/* The copies around a computed tensor if it lay at `view`. */
static int count_copies(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *view) {
    const kiln_node *producer = tensor->producer;
    kiln_layout demand = kiln_plan_demand(planner->plan, producer, KILN_OUTPUT_SLOT);
    if (!kiln_view_has_layout(planner->plan, view, demand))
        return IMPOSSIBLE;
    int copies = reader_copies(planner, tensor, view);
    if (is_joined(planner, producer))
        copies += piece_copies(planner, producer, &(room){*view});
    return copies;
}

/* Whether a tensor without a home can lie at `place`, at no more cost than in its own buffer. */
static bool suits(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *place) {
    const kiln_node *producer = tensor->producer;
    kiln_view source;
    if (!producer || (kiln_plan_is_alias(planner->plan, producer) &&
                      !kiln_view_backward(producer, place, &source)))
        return false;
    int copies = count_copies(planner, tensor, place);
    return copies < IMPOSSIBLE && copies <= placement_of(planner, tensor)->preferred_copies;
}

/* Whether a tensor would get to `place` without a copy. */
static bool would_land(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *place) {
    const kiln_view *home = &placement_of(planner, tensor)->home;
    if (home->buffer)
        return kiln_view_equal(home, place);
    if (!suits(planner, tensor, place))
        return false;
    kiln_view source;
    if (planner->fuel-- <= 0 || !kiln_plan_is_alias(planner->plan, tensor->producer) ||
        !kiln_view_backward(tensor->producer, place, &source))
        return true;
    return would_land(planner, tensor->producer->inputs[0], &source);
}

/* ---- Layouts for tensors with a buffer of their own ---- */

/* The layout that suits the tensor's producer. */
static kiln_view natural_layout(const kiln_planner *planner, const kiln_tensor *tensor) {
    const kiln_node *node = tensor->producer;
    kiln_dtype storage = placement_of(planner, tensor)->storage;
    if (kiln_is_convolution(node) || node->op == KILN_OP_POOL || node->op == KILN_OP_POOL_INDEX)
        return kiln_view_channels_last(storage, &tensor->shape, alignment_of(planner));
    const kiln_tensor *model = kiln_plan_is_alias(planner->plan, node) ? tensor : NULL;
    for (int i = 0; model != tensor && i < node->input_count && i < ESTIMATE_FUEL; i++) {
        const kiln_tensor *input = node->inputs[i];
        if (!input || input->is_constant || input->shape.rank != tensor->shape.rank)
            continue;
        if (!model || kiln_shape_elements(&input->shape) > kiln_shape_elements(&model->shape))
            model = input;
    }
    if (!model || node->op == KILN_OP_MATMUL)
        return kiln_view_dense(storage, &tensor->shape);
    return kiln_view_like(kiln_plan_view(planner->plan, model), storage, &tensor->shape,
                          alignment_of(planner));
}

/* Keeps the first of the cheapest. */
static void consider(kiln_planner *planner, const kiln_tensor *tensor, kiln_view layout) {
    kiln_placement *placement = placement_of(planner, tensor);
    if (placement->preferred_copies == 0)
        return;
    planner->fuel = ESTIMATE_FUEL;
    int copies = count_copies(planner, tensor, &layout);
    if (copies < placement->preferred_copies) {
        placement->preferred = layout;
        placement->preferred_copies = copies;
    }
}

const kiln_view *kiln_choose_layout(kiln_planner *planner, const kiln_tensor *tensor) {
    kiln_placement *placement = placement_of(planner, tensor);
    const kiln_shape *shape = &tensor->shape;
    int alignment = alignment_of(planner);
    placement->preferred_copies = IMPOSSIBLE + 1;
    consider(planner, tensor, natural_layout(planner, tensor));
    if (shape->rank == 4)
        consider(planner, tensor, kiln_view_channels_last(placement->storage, shape, alignment));
    for (int i = 0; i < tensor->readers.count && i < MAX_READER_LAYOUTS; i++) {
        const kiln_node *reader = tensor->readers.items[i];
        const kiln_view *wish = &placement_of(planner, reader->outputs[0])->preferred;
        kiln_view layout;
        if (kiln_plan_is_alias(planner->plan, reader) &&
            kiln_view_backward(reader, wish, &layout)) {
            layout.dtype = placement->storage;
            consider(planner, tensor, layout);
        }
    }
    consider(planner, tensor, kiln_view_dense(placement->storage, shape));
    /* Last, since it may cost precision: only a demand for it can make this the cheapest. */
    if (shape->rank == 4 && tensor->dtype == KILN_FLOAT32)
        consider(planner, tensor,
                 kiln_view_channels_last(planner->plan->rules.float_type, shape, alignment));
    return &placement->preferred;
}

/* ---- Homes ---- */

static void offer(kiln_planner *planner, const kiln_tensor *tensor, const kiln_view *place) {
    kiln_placement *placement = placement_of(planner, tensor);
    if (placement->home.buffer || !tensor->producer)
        return;
    kiln_choose_layout(planner, tensor); /* the homes given so far may have changed its cost */
    planner->fuel = ESTIMATE_FUEL;
    if (suits(planner, tensor, place))
        placement->home = *place;
}

/* A concat whose inputs already lie side by side needs no memory. That is so when a later concat
 * joins the same tensors and more, as in DenseNet. */
static bool find_joined_inputs(const kiln_planner *planner, const kiln_node *concat,
                               kiln_view *out_view) {
    kiln_view whole = placement_of(planner, concat->inputs[0])->home;
    if (!whole.buffer)
        return false;
    whole.shape = concat->outputs[0]->shape;
    int axis = concat->attrs.axis;
    int64_t position = 0;
    for (int i = 0; i < concat->input_count; i++) {
        int64_t length = concat->inputs[i]->shape.dims[axis];
        kiln_view part = kiln_view_part(&whole, axis, position, length, alignment_of(planner));
        if (!kiln_view_equal(&part, &placement_of(planner, concat->inputs[i])->home))
            return false;
        position += length;
    }
    *out_view = whole;
    return true;
}

static kiln_view without_margins(const kiln_planner *planner, const kiln_node *concat,
                                 const room *memory) {
    int axis = concat->attrs.axis;
    return kiln_view_part(&memory->view, axis, memory->lead, concat->outputs[0]->shape.dims[axis],
                          alignment_of(planner));
}

/* Widens a room's margins if that saves copies. */
static void consider_margins(kiln_planner *planner, const kiln_node *concat, int64_t lead,
                             int64_t trail, room *best, int *best_copies) {
    kiln_shape shape = concat->outputs[0]->shape;
    shape.dims[concat->attrs.axis] += lead + trail;
    if (lead + trail == best->lead + best->trail || shape.dims[concat->attrs.axis] > INT32_MAX)
        return;
    room wider = {kiln_view_like(&best->view, best->view.dtype, &shape, alignment_of(planner)),
                  lead, trail};
    kiln_view inner = without_margins(planner, concat, &wider);
    planner->fuel = ESTIMATE_FUEL;
    int copies = reader_copies(planner, concat->outputs[0], &inner);
    copies += piece_copies(planner, concat, &wider);
    if (copies < *best_copies) {
        *best = wider;
        *best_copies = copies;
    }
}

static kiln_status open_room(kiln_planner *planner, const kiln_node *concat, room *out_room) {
    const kiln_tensor *output = concat->outputs[0];
    *out_room = (room){*kiln_choose_layout(planner, output)};
    int copies = placement_of(planner, output)->preferred_copies;
    piece part = {0};
    while (next_piece(concat, &part))
        if (part.first_input == 0)
            consider_margins(planner, concat, part.lead, 0, out_room, &copies);
    consider_margins(planner, concat, out_room->lead, part.trail, out_room, &copies);
    return kiln_plan_add_buffer(planner->plan, KILN_BUFFER_ARENA, &out_room->view);
}

static kiln_status place_concat(kiln_planner *planner, const kiln_node *concat) {
    kiln_view *home = &placement_of(planner, concat->outputs[0])->home;
    room memory = {*home};
    if (!home->buffer) {
        if (find_joined_inputs(planner, concat, home))
            return NULL;
        KILN_TRY(open_room(planner, concat, &memory));
        *home = without_margins(planner, concat, &memory);
    }
    for (piece part = {0}; next_piece(concat, &part);) {
        kiln_view place;
        if (find_place(planner, concat, &memory, &part, &place))
            offer(planner, part.tensor, &place);
    }
    return NULL;
}

/* ---- The passes ---- */

/* From the outputs back: what kernels demand of each tensor, and its storage type. */
static kiln_status note_demands(kiln_planner *planner) {
    const kiln_graph *graph = planner->plan->graph;
    kiln_arena scratch = {0};
    bool *feeds_product = KILN_NEW(&scratch, bool, graph->tensors.count);
    if (!feeds_product)
        return kiln_no_memory();
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const kiln_node *node = graph->nodes.items[n];
        bool leads_to_product = kiln_is_convolution(node) || node->op == KILN_OP_MATMUL;
        for (int i = 0; i < node->output_count; i++) {
            const kiln_tensor *output = node->outputs[i];
            bool is_narrow = output->dtype == KILN_FLOAT32 && feeds_product[output->id];
            placement_of(planner, output)->storage =
                is_narrow ? planner->plan->rules.float_type : output->dtype;
            leads_to_product |= is_narrow;
        }
        for (int slot = 0; slot < node->input_count; slot++) {
            const kiln_tensor *input = node->inputs[slot];
            if (!input)
                continue;
            feeds_product[input->id] |= leads_to_product && !kiln_needs_fp32(node, slot);
            kiln_layout demand = kiln_plan_demand(planner->plan, node, slot);
            placement_of(planner, input)->is_demanded[demand] = true;
        }
    }
    kiln_arena_free(&scratch);
    return NULL;
}

/* A concat's layout is chosen before its inputs have views, so it follows a first guess at them. */
static void guess_views(const kiln_planner *planner) {
    kiln_plan *plan = planner->plan;
    for (int n = 0; n < plan->graph->nodes.count; n++) {
        const kiln_node *node = plan->graph->nodes.items[n];
        for (int i = 0; i < node->output_count; i++) {
            const kiln_tensor *output = node->outputs[i];
            kiln_view *view = &plan->views[output->id];
            if (!kiln_plan_is_alias(planner->plan, node))
                *view = natural_layout(planner, output);
            else if (!kiln_view_forward(node, kiln_plan_view(plan, node->inputs[0]), view))
                *view = kiln_view_dense(output->dtype, &output->shape);
        }
    }
}

kiln_status kiln_place_tensors(kiln_planner *planner, const kiln_view *outputs) {
    const kiln_graph *graph = planner->plan->graph;
    KILN_TRY(note_demands(planner));
    guess_views(planner);
    for (int n = graph->nodes.count - 1; n >= 0; n--)
        for (int i = 0; i < graph->nodes.items[n]->output_count; i++)
            kiln_choose_layout(planner, graph->nodes.items[n]->outputs[i]);

    for (int port = 0; port < graph->outputs.count; port++)
        offer(planner, graph->outputs.items[port].tensor, &outputs[port]);
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const kiln_node *node = graph->nodes.items[n];
        const kiln_view *home = &placement_of(planner, node->outputs[0])->home;
        kiln_view source;
        if (is_joined(planner, node))
            KILN_TRY(place_concat(planner, node));
        else if (kiln_plan_is_alias(planner->plan, node) && home->buffer &&
                 kiln_view_backward(node, home, &source))
            offer(planner, node->inputs[0], &source);
    }
    return NULL;
}
