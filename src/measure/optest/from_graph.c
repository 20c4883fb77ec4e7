/* A model's layers as cases. */
#include "measure/optest/case.h"

#include <string.h>

static bool is_unpadded(const kiln_window *window) {
    return !window->pad_before[0] && !window->pad_before[1] && !window->pad_after[0] &&
           !window->pad_after[1];
}

static void describe_conv(const kiln_node *node, kiln_op_case *c) {
    const kiln_conv_attrs *conv = &node->attrs.conv;
    const int64_t *in = c->input.dims;
    c->window = conv->window;
    c->groups = conv->groups;
    c->filters = (int)node->outputs[0]->shape.dims[1];
    c->op = conv->groups > 1 && conv->groups == in[1] ? KILN_CASE_DEPTHWISECONV : KILN_CASE_CONV;
    if (conv->groups == 1 && is_unpadded(&conv->window) && conv->window.size[0] == in[2] &&
        conv->window.size[1] == in[3])
        c->op = KILN_CASE_FULLYCONNECTED;
}

static void describe_pool(const kiln_pool_attrs *pool, kiln_op_case *c) {
    c->op = pool->kind == KILN_POOL_MAX ? KILN_CASE_MAXPOOL : KILN_CASE_AVGPOOL;
    c->window = pool->window;
    c->excludes_pads = pool->kind == KILN_POOL_MEAN_INSIDE && !is_unpadded(&pool->window);
    memcpy(c->overhang, pool->overhang, sizeof c->overhang);
}

static bool describe_global_pool(const kiln_reduce_attrs *reduce, kiln_op_case *c) {
    c->op = reduce->kind == KILN_REDUCE_MAX ? KILN_CASE_MAXPOOL : KILN_CASE_AVGPOOL;
    c->window.size[0] = (int)c->input.dims[2];
    c->window.size[1] = (int)c->input.dims[3];
    return c->input.rank == 4 && reduce->axes == (1U << 2 | 1U << 3) &&
           (reduce->kind == KILN_REDUCE_MAX || reduce->kind == KILN_REDUCE_MEAN);
}

/* Four dimensions, of which the second is `axis`. */
static kiln_shape around_axis(const kiln_shape *shape, int axis) {
    int end = (int)kiln_min(axis + 1, shape->rank), last = (int)kiln_max(shape->rank - 1, end);
    if (end + 1 == shape->rank)
        last = shape->rank;
    return KILN_SHAPE(kiln_shape_span(shape, 0, kiln_min(axis, end)),
                      kiln_shape_span(shape, axis, end), kiln_shape_span(shape, end, last),
                      kiln_shape_span(shape, last, shape->rank));
}

static void describe_matmul(const kiln_node *node, kiln_op_case *c) {
    const kiln_shape *y = &node->outputs[0]->shape;
    int rank = y->rank;
    c->op = KILN_CASE_GEMM;
    c->filters = (int)y->dims[rank - 1];
    c->input =
        KILN_SHAPE(kiln_shape_span(y, 0, rank - 2), 1, y->dims[rank - 2], c->input.dims[rank - 1]);
}

static void describe_reshape(const kiln_node *node, kiln_op_case *c) {
    const kiln_shape *x = &node->inputs[0]->shape, *y = &node->outputs[0]->shape;
    int axis = x->rank > 0 && y->rank > 0 && x->dims[0] == y->dims[0] ? 1 : 0;
    kiln_shape output = around_axis(y, axis);
    c->op = KILN_CASE_RESHAPE;
    c->input = around_axis(x, axis);
    for (int i = 0; i < 3; i++)
        c->output[i] = (int)output.dims[1 + i];
}

static bool samples_alike(const kiln_resize_attrs *a, const kiln_resize_attrs *b) {
    for (int i = 0; i < 2; i++) {
        double scale = (double)b->denominator[i] / (double)a->denominator[i];
        if ((float)((double)a->step[i] * scale) != (float)b->step[i] ||
            (float)((double)a->origin[i] * scale) != (float)b->origin[i])
            return false;
    }
    return true;
}

/* A resize that samples in none of the three ways is taken as half-pixel. */
static bool describe_resize(const kiln_resize_attrs *resize, kiln_op_case *c) {
    c->op = KILN_CASE_RESIZEBILINEAR;
    c->output[1] = resize->size[0];
    c->output[2] = resize->size[1];
    for (c->sampling = 0; c->sampling < KILN_SAMPLING_COUNT; c->sampling++) {
        kiln_resize_attrs own = kiln_case_resize(c);
        if (samples_alike(resize, &own))
            break;
    }
    if (c->sampling == KILN_SAMPLING_COUNT)
        c->sampling = KILN_SAMPLE_HALF_PIXEL;
    return resize->kind == KILN_RESIZE_LINEAR;
}

static bool share_layer(const kiln_node *a, const kiln_node *b) {
    return a->layers.count && b->layers.count && a->layers.items[0] == b->layers.items[0];
}

/* False for the reshapes inside a dense layer, say. */
static bool is_whole_layer(const kiln_graph *graph, int index) {
    kiln_node *const *nodes = graph->nodes.items;
    return (index == 0 || !share_layer(nodes[index], nodes[index - 1])) &&
           (index + 1 == graph->nodes.count || !share_layer(nodes[index], nodes[index + 1]));
}

static bool is_empty(const kiln_node *node) {
    return !kiln_shape_elements(&node->inputs[0]->shape) ||
           !kiln_shape_elements(&node->outputs[0]->shape);
}

static bool describe(const kiln_graph *graph, int index, kiln_op_case *c) {
    const kiln_node *node = graph->nodes.items[index];
    *c = kiln_default_case(KILN_CASE_SOFTMAX, node->inputs[0]->shape);
    switch (node->op) {
    case KILN_OP_CONV:
        describe_conv(node, c);
        return true;
    case KILN_OP_POOL:
        describe_pool(&node->attrs.pool, c);
        return true;
    case KILN_OP_REDUCE:
        return describe_global_pool(&node->attrs.reduce, c);
    case KILN_OP_SOFTMAX:
        c->input = around_axis(&c->input, node->attrs.softmax.axis);
        return true;
    case KILN_OP_MATMUL:
        describe_matmul(node, c);
        return true;
    case KILN_OP_RESHAPE:
        describe_reshape(node, c);
        return node->inputs[0]->dtype == KILN_FLOAT32 && is_whole_layer(graph, index);
    case KILN_OP_RESIZE:
        return describe_resize(&node->attrs.resize, c);
    default:
        return false;
    }
}

kiln_status kiln_add_graph_cases(kiln_arena *arena, const kiln_graph *graph, kiln_op_cases *cases) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = graph->nodes.items[i];
        kiln_op_case c;
        if (is_empty(node) || !describe(graph, i, &c))
            continue;
        if (node->layers.count) {
            c.name = kiln_arena_strdup(arena, graph->layers.items[node->layers.items[0]].name);
            if (!c.name)
                return kiln_no_memory();
        }
        KILN_TRY(KILN_APPEND(arena, *cases, c));
    }
    return NULL;
}
