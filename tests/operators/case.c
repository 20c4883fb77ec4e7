#include "operators/case.h"

#include "base/random.h"

#include <stdio.h>

kiln_shape case_shape(const case_dims dims) {
    kiln_shape shape = {0};
    for (; shape.rank < KILN_MAX_RANK && dims[shape.rank]; shape.rank++)
        shape.dims[shape.rank] = dims[shape.rank];
    return shape;
}

kiln_tensor *case_constant(case_builder *c, kiln_shape shape, float low, float high) {
    kiln_tensor *tensor;
    if (!kiln_builder_check(c->b,
                            kiln_graph_add_constant(c->b->graph, KILN_FLOAT32, &shape, &tensor)))
        return kiln_builder_placeholder(c->b);
    kiln_random_fill(tensor->id, low, high, tensor->values->data, kiln_shape_elements(&shape));
    return tensor;
}

kiln_tensor *case_weights(case_builder *c, kiln_shape shape) {
    return kiln_add_weights(c->b, KILN_FLOAT32, shape, NULL);
}

static kiln_tensor *embed(case_builder *c, kiln_tensor *x) {
    if (x->dtype != KILN_FLOAT32 || x->shape.rank != 4 || x->is_ragged)
        return x;
    c->has_feature_map = true;
    if (!c->is_embedded)
        return x;
    int64_t channels = x->shape.dims[1];
    kiln_tensor *identity = case_constant(c, KILN_SHAPE(channels, channels, 1, 1), 0, 0);
    for (int64_t i = 0; !c->b->status && i < channels; i++)
        ((float *)identity->values->data)[i * channels + i] = 1;
    return kiln_emit_conv(c->b, x, identity, NULL, kiln_square_window(1, 1, 0), 1);
}

kiln_tensor *case_input(case_builder *c, kiln_dtype dtype, kiln_shape shape) {
    char name[16];
    snprintf(name, sizeof name, "x%d", c->b->graph->inputs.count);
    return embed(c, kiln_add_input(c->b, name, dtype, shape));
}

kiln_tensor *case_floats(case_builder *c, const case_dims dims) {
    return case_input(c, KILN_FLOAT32, case_shape(dims));
}

void case_output(case_builder *c, kiln_tensor *tensor) {
    char name[16];
    snprintf(name, sizeof name, "y%d", c->b->graph->outputs.count);
    kiln_add_output(c->b, name, embed(c, tensor));
}

static int pair_item(const int pair[2], int axis) {
    return pair[axis] ? pair[axis] : pair[0] ? pair[0] : 1;
}

kiln_window case_make_window(const case_window *window) {
    kiln_window result;
    for (int axis = 0; axis < 2; axis++) {
        result.size[axis] = pair_item(window->size, axis);
        result.stride[axis] = pair_item(window->stride, axis);
        result.dilation[axis] = pair_item(window->dilation, axis);
        result.pad_before[axis] = window->pad + window->pads[axis];
        result.pad_after[axis] = window->pad + window->pads[2 + axis];
    }
    return result;
}

kiln_activation case_activation(kiln_activation_kind kind) {
    static const float parameters[KILN_ACT_COUNT][2] = {
        [KILN_ACT_LINEAR] = {-1.5f, 0.25f}, [KILN_ACT_LEAKY] = {0.1f},
        [KILN_ACT_CLIP] = {-0.5f, 1.25f},   [KILN_ACT_ELU] = {1.6732f, 1.0507f},
        [KILN_ACT_SWISH] = {1.25f},         [KILN_ACT_HARD_SIGMOID] = {0.2f, 0.5f},
        [KILN_ACT_THRESHOLD] = {0.3f},      [KILN_ACT_POWER] = {1.5f},
    };
    return (kiln_activation){kind, parameters[kind][0], parameters[kind][1]};
}

const operator_case *const case_families[] = {
    conv_cases,   spatial_cases,  detection_cases, elementwise_cases,
    reduce_cases, movement_cases, chain_cases,     NULL,
};

kiln_status case_build(const operator_case *test, case_builder *c) {
    KILN_TRY(kiln_graph_create(&c->b->graph));
    kiln_begin_layer(c->b, "case", "Case");
    test->build(c, test->row);
    KILN_TRY(kiln_builder_take_status(c->b));
    KILN_TRY(kiln_graph_link(c->b->graph));
    return kiln_graph_seed_weights(c->b->graph, 7);
}
