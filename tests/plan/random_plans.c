/* Runs random graphs through their plans, as the most awkward back end that plan.h allows would: it
 * makes random demands, runs nodes in a random order and in groups, and spoils all the padding that
 * it may. */
#include "base/random.h"
#include "graph/element.h"
#include "graph/ops.h"
#include "optimize/optimize.h"
#include "random_graphs/generator.h"
#include "support/expect.h"
#include "support/run.h"

#include <string.h>

enum {
    GRAPH_COUNT = 300,
    MAX_STEP_NODES = 3
};

typedef struct machine {
    kiln_arena arena;
    uint32_t seed, draws;
    kiln_plan *plan;
    char **buffers; /* by buffer id */
    void **values;  /* by tensor id: what the current step has read or computed */
} machine;

static void *allocate(machine *m, size_t count, size_t size) {
    void *memory = kiln_arena_alloc(&m->arena, count, size);
    assert_non_null(memory);
    return memory;
}

static uint32_t draw(machine *m, uint32_t limit) {
    return kiln_random_bits(m->seed, m->draws++) % limit;
}

/* For odd seeds, what real back ends demand. */
static kiln_layout demand(const void *user, const kiln_node *node, int slot) {
    uint32_t seed = *(const uint32_t *)user;
    const kiln_tensor *tensor = slot == KILN_OUTPUT_SLOT ? node->outputs[0] : node->inputs[slot];
    if (seed % 2)
        return node->op == KILN_OP_CONV && slot != KILN_OUTPUT_SLOT ? KILN_LAYOUT_PIXELS
                                                                    : KILN_LAYOUT_ANY;
    bool is_picture =
        tensor->shape.rank == 4 && tensor->dtype == KILN_FLOAT32 && node->output_count == 1;
    const kiln_layout layouts[] = {KILN_LAYOUT_ANY, KILN_LAYOUT_DENSE, KILN_LAYOUT_PIXELS};
    return layouts[kiln_random_bits(seed, node->op * 16 + slot + 1) % (is_picture ? 3 : 2)];
}

static bool is_ready(const kiln_plan *plan, const kiln_node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const kiln_node *producer = node->inputs[slot] ? node->inputs[slot]->producer : NULL;
        if (producer && (kiln_plan_is_view(plan, producer) ? !is_ready(plan, producer)
                                                           : plan->node_steps[producer->index] < 0))
            return false;
    }
    return true;
}

/* Each step has some of the nodes that are ready, or one and the reader that only it holds up. */
static bool add_random_step(machine *m) {
    const kiln_graph *graph = m->plan->graph;
    const kiln_node *nodes[MAX_STEP_NODES];
    int count = 0, wanted = 1 + (int)draw(m, MAX_STEP_NODES);
    for (int n = 0; n < graph->nodes.count; n++) {
        const kiln_node *node = graph->nodes.items[n];
        if (kiln_plan_is_view(m->plan, node) || m->plan->node_steps[n] >= 0 ||
            !is_ready(m->plan, node))
            continue;
        if (count < wanted)
            nodes[count++] = node;
        else if (draw(m, 2))
            nodes[count - 1] = node;
    }
    if (count == 1 && nodes[0]->outputs[0]->readers.count > 0) {
        const kiln_node *reader = nodes[0]->outputs[0]->readers.items[0];
        if (reader->input_count == 1 && !kiln_plan_is_view(m->plan, reader))
            nodes[count++] = reader;
    }
    kiln_step *step;
    if (count > 0)
        KILN_EXPECT_OK(kiln_plan_add_step(m->plan, nodes, count, &step));
    return count > 0;
}

static void bind_buffers(machine *m, void *const *inputs) {
    const kiln_plan *plan = m->plan;
    char *arena = memset(allocate(m, plan->arena_bytes, 1), 0xff, plan->arena_bytes);
    m->buffers = allocate(m, plan->buffers.count, sizeof *m->buffers);
    for (int id = 0; id < plan->buffers.count; id++) {
        const kiln_buffer *buffer = plan->buffers.items[id];
        if (buffer->kind == KILN_BUFFER_ARENA)
            m->buffers[id] = arena + buffer->arena_offset;
        else if (buffer->kind == KILN_BUFFER_INPUT)
            m->buffers[id] = inputs[buffer->port];
        else if (buffer->kind == KILN_BUFFER_OUTPUT)
            m->buffers[id] = memset(allocate(m, buffer->bytes, 1), 0xff, buffer->bytes);
        else
            m->buffers[id] = buffer->constant->values->data;
        assert_int_equal(buffer->arena_offset % KILN_BUFFER_ALIGNMENT, 0);
    }
}

static void load(machine *m, const kiln_tensor *tensor) {
    const kiln_view *view = kiln_plan_view(m->plan, tensor);
    m->values[tensor->id] = allocate(m, kiln_tensor_bytes(tensor), 1);
    kiln_view_gather(view, m->buffers[view->buffer->id], m->values[tensor->id]);
}

/* Writes `values` at the elements of `view`, or without them all bits set, which is NaN. */
static void scatter(const machine *m, const kiln_view *view, const void *values) {
    char *bytes = m->buffers[view->buffer->id];
    size_t size = kiln_dtype_size(view->dtype);
    int64_t capacity = (int64_t)(view->buffer->bytes / size);
    for (int64_t i = 0, count = kiln_shape_elements(&view->shape); i < count; i++) {
        int64_t offset = view->offset, rest = i;
        for (int axis = view->shape.rank - 1; axis >= 0; axis--) {
            offset += rest % view->shape.dims[axis] * view->strides[axis];
            rest /= view->shape.dims[axis];
        }
        if (offset < 0 || offset >= capacity)
            fail_msg("seed %u: a view leaves its buffer", m->seed);
        if (!values)
            memset(bytes + offset * size, 0xff, size);
        else if (view->dtype == KILN_FLOAT16)
            ((uint16_t *)bytes)[offset] = kiln_float_to_half(((const float *)values)[i]);
        else
            kiln_copy_element(size, bytes, offset, values, i);
    }
}

/* Fills a tensor with NaN, and all the padding that its writer may touch. */
static void spoil(const machine *m, const kiln_tensor *tensor) {
    kiln_view view = *kiln_plan_view(m->plan, tensor);
    if (kiln_view_has_layout(m->plan, &view, KILN_LAYOUT_PIXELS))
        view.shape.dims[1] = kiln_round_up(view.shape.dims[1], m->plan->rules.channel_alignment);
    scatter(m, &view, NULL);
}

static void check_demand(const machine *m, const kiln_node *node, int slot) {
    const kiln_tensor *tensor = slot == KILN_OUTPUT_SLOT ? node->outputs[0] : node->inputs[slot];
    if (tensor && !tensor->is_constant && node->op != KILN_OP_COPY)
        assert_true(kiln_view_has_layout(m->plan, kiln_plan_view(m->plan, tensor),
                                         demand(&m->seed, node, slot)));
}

static void compute(machine *m, const kiln_node *node) {
    const void **inputs = allocate(m, node->input_count, sizeof *inputs);
    check_demand(m, node, KILN_OUTPUT_SLOT);
    for (int slot = 0; slot < node->input_count; slot++) {
        const kiln_tensor *input = node->inputs[slot];
        check_demand(m, node, slot);
        if (input && input->is_constant)
            load(m, input);
        inputs[slot] = input ? m->values[input->id] : NULL;
        assert_true(!input || inputs[slot]);
    }
    void *outputs[KILN_MAX_NODE_OUTPUTS];
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = m->values[node->outputs[i]->id] =
            allocate(m, kiln_tensor_bytes(node->outputs[i]), 1);
    KILN_EXPECT_OK(kiln_op_info_of(node->op)->reference(node, &(kiln_operands){inputs, outputs}));
}

/* Spoiling the outputs first shows any overlap with the inputs. */
static void run_step(machine *m, const kiln_step *step) {
    memset(m->values, 0, m->plan->graph->tensors.count * sizeof *m->values);
    for (int i = 0; i < step->outputs.count; i++)
        spoil(m, step->outputs.items[i]);
    for (int i = 0; i < step->inputs.count; i++)
        load(m, step->inputs.items[i]);
    for (int i = 0; i < step->nodes.count; i++)
        compute(m, step->nodes.items[i]);
    for (int i = 0; i < step->outputs.count; i++) {
        const kiln_tensor *output = step->outputs.items[i];
        scatter(m, kiln_plan_view(m->plan, output), m->values[output->id]);
    }
}

static void check_layers(machine *m) {
    const kiln_plan *plan = m->plan;
    bool *is_listed = allocate(m, plan->graph->layers.count, sizeof *is_listed);
    for (int i = 0; i < plan->steps.count; i++)
        for (int k = 0; k < plan->steps.items[i]->layers.count; k++)
            is_listed[plan->steps.items[i]->layers.items[k]] = true;
    for (int n = 0; n < plan->graph->nodes.count; n++)
        for (int k = 0; k < plan->graph->nodes.items[n]->layers.count; k++)
            assert_true(is_listed[plan->graph->nodes.items[n]->layers.items[k]]);
}

static void make_plan(machine *m, const kiln_graph *graph) {
    static const int alignments[] = {1, 4, 8, 8};
    kiln_graph *clone;
    KILN_EXPECT_OK(kiln_graph_clone(graph, &clone));
    if (draw(m, 4)) {
        KILN_EXPECT_OK(kiln_optimize(clone));
        KILN_EXPECT_OK(kiln_optimize_strides(clone));
    }
    kiln_layout_rules rules = {
        .float_type = draw(m, 3) ? KILN_FLOAT32 : KILN_FLOAT16, .demand = demand, .user = &m->seed};
    rules.channel_alignment = alignments[draw(m, KILN_COUNT_OF(alignments))];
    KILN_EXPECT_OK(kiln_plan_create(clone, &rules, &m->plan));
    while (add_random_step(m))
        continue;
    KILN_EXPECT_OK(kiln_plan_assign_memory(m->plan));
    assert_in_range(m->plan->arena_bytes, m->plan->peak_live_bytes,
                    m->plan->peak_live_bytes * 5 / 4);
}

static void check_outputs(machine *m, const kiln_graph *graph, void *const *expected) {
    kiln_precision precision =
        m->plan->rules.float_type == KILN_FLOAT16 ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
    double *magnitudes;
    KILN_EXPECT_OK(kiln_find_magnitudes(&m->arena, graph, expected, &magnitudes));
    int checked = 0;
    for (int id = 0; id < m->plan->buffers.count; id++) {
        const kiln_buffer *buffer = m->plan->buffers.items[id];
        if (buffer->kind != KILN_BUFFER_OUTPUT)
            continue;
        const kiln_tensor *output = graph->outputs.items[buffer->port].tensor;
        kiln_status status =
            kiln_judge_tensor(output, expected[output->id], (float *)m->buffers[id],
                              magnitudes[output->id], precision);
        KILN_EXPECT_OK(kiln_annotate(status, "seed %u", m->seed));
        checked++;
    }
    assert_int_equal(checked, graph->outputs.count);
}

static void check_seed(uint32_t seed) {
    machine m = {.seed = seed};
    kiln_graph *graph;
    void **inputs, **expected;
    KILN_EXPECT_OK(kiln_random_graph(seed, &graph));
    KILN_EXPECT_OK(kiln_test_make_inputs(&m.arena, graph, seed, &inputs));
    KILN_EXPECT_OK(kiln_test_evaluate(&m.arena, graph, inputs, &expected));
    make_plan(&m, graph);
    check_layers(&m);
    bind_buffers(&m, inputs);
    m.values = allocate(&m, m.plan->graph->tensors.count, sizeof *m.values);
    for (int i = 0; i < m.plan->steps.count; i++)
        run_step(&m, m.plan->steps.items[i]);
    check_outputs(&m, graph, expected);
    kiln_plan_destroy(m.plan);
    kiln_graph_destroy(graph);
    kiln_arena_free(&m.arena);
}

static void test_random_plans(void **state) {
    (void)state;
    for (uint32_t seed = 1; seed <= GRAPH_COUNT; seed++)
        check_seed(seed);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_plans)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
