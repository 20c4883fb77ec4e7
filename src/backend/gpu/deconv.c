/* A transposed convolution of stride s is an ordinary one with s x s times the filters, each set
 * giving one phase of the pixels, and then a copy that interleaves those. In that form a driver's
 * fast convolutions serve it. */
#include "backend/gpu/rewrites.h"

#include "backend/gpu/portable/panels.h"

#include <string.h>

#define MIN_INPUT_CHANNELS 16 /* with fewer, the copy costs more than is gained */
#define MAX_WEIGHT_GROWTH 4   /* from the zeros that fill the phases' common window */

/* The window that holds every phase's taps, along one axis. */
static int common_taps(const kiln_sweep *sweep) {
    return sweep->taps + (sweep->phase_shift > 0);
}

static kiln_window common_window(const kiln_node *node, const kiln_sweep sweeps[2]) {
    kiln_window window = {.stride = {1, 1}, .dilation = {1, 1}};
    for (int axis = 0; axis < 2; axis++) {
        const kiln_sweep *sweep = &sweeps[axis];
        int64_t outputs = kiln_ceil_div(node->outputs[0]->shape.dims[2 + axis], sweep->phases);
        window.size[axis] = common_taps(sweep);
        window.pad_before[axis] = sweep->pad + sweep->taps - 1;
        window.pad_after[axis] = (int)(outputs + window.size[axis] - 1 - window.pad_before[axis] -
                                       node->inputs[KILN_CONV_X]->shape.dims[2 + axis]);
    }
    return window;
}

bool kiln_gpu_can_unfold(const kiln_node *node) {
    if (node->op != KILN_OP_DECONV || node->attrs.conv.groups != 1 ||
        node->inputs[KILN_CONV_RESIDUAL] || !node->inputs[KILN_CONV_WEIGHTS]->values ||
        node->inputs[KILN_CONV_X]->shape.dims[1] < MIN_INPUT_CHANNELS)
        return false;
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(node);
    const kiln_window window = common_window(node, sizes.sweeps);
    double growth = 1;
    for (int axis = 0; axis < 2; axis++) {
        if (window.pad_before[axis] < 0 || window.pad_after[axis] < 0)
            return false;
        growth *= (double)window.size[axis] * sizes.sweeps[axis].phases /
                  node->attrs.conv.window.size[axis];
    }
    return growth <= MAX_WEIGHT_GROWTH;
}

/* The place in the node's own window that a phase has at a place in the common one, or -1. */
static int64_t own_index(const kiln_node *node, const kiln_sweep *sweep, int axis, int64_t phase,
                         int64_t place) {
    int64_t tap = (phase + sweep->phase_shift) / sweep->phases + sweep->taps - 1 - place;
    return tap < 0 ? -1 : kiln_conv_window_index(node, sweep, axis, phase, tap);
}

/* As [phase][out][in][h][w]. */
static kiln_status unfold_weights(kiln_graph *graph, const kiln_node *node,
                                  kiln_tensor **out_weights) {
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(node);
    const kiln_sweep *h = &sizes.sweeps[0], *w = &sizes.sweeps[1];
    const int64_t *own = node->inputs[KILN_CONV_WEIGHTS]->shape.dims;
    int64_t phases = (int64_t)h->phases * w->phases, area = common_taps(h) * common_taps(w);
    KILN_TRY(kiln_graph_add_constant(
        graph, KILN_FLOAT32, &KILN_SHAPE(phases * own[1], own[0], common_taps(h), common_taps(w)),
        out_weights));
    const float *from = kiln_tensor_floats(node->inputs[KILN_CONV_WEIGHTS]);
    float *to = (*out_weights)->values->data;
    for (int64_t i = 0; i < phases * area; i++) {
        int64_t phase = i / area, place = i % area;
        int64_t y = own_index(node, h, 0, phase / w->phases, place / common_taps(w));
        int64_t x = own_index(node, w, 1, phase % w->phases, place % common_taps(w));
        for (int64_t out = 0; y >= 0 && x >= 0 && out < own[1]; out++) {
            for (int64_t in = 0; in < own[0]; in++)
                to[((phase * own[1] + out) * own[0] + in) * area + place] =
                    from[((in * own[1] + out) * own[2] + y) * own[3] + x];
        }
    }
    return NULL;
}

static kiln_status repeat_for_phases(kiln_graph *graph, const kiln_tensor *values, int64_t phases,
                                     kiln_tensor **out_repeated) {
    int64_t count = values->shape.dims[0];
    KILN_TRY(
        kiln_graph_add_constant(graph, KILN_FLOAT32, &KILN_SHAPE(phases * count), out_repeated));
    for (int64_t phase = 0; phase < phases; phase++)
        memcpy((float *)(*out_repeated)->values->data + phase * count, kiln_tensor_floats(values),
               count * sizeof(float));
    return NULL;
}

static kiln_status place_convolution(kiln_rewriter *r, const kiln_node *node,
                                     kiln_tensor **out_phases) {
    const kiln_conv_sizes sizes = kiln_conv_sizes_of(node);
    kiln_tensor *inputs[KILN_CONV_SLOTS] = {node->inputs[KILN_CONV_X]};
    KILN_TRY(unfold_weights(r->graph, node, &inputs[KILN_CONV_WEIGHTS]));
    for (int slot = KILN_CONV_BIAS; slot <= KILN_CONV_SLOPE; slot++) {
        if (node->inputs[slot])
            KILN_TRY(repeat_for_phases(r->graph, node->inputs[slot],
                                       (int64_t)sizes.sweeps[0].phases * sizes.sweeps[1].phases,
                                       &inputs[slot]));
    }
    const kiln_attrs attrs = {.conv = {common_window(node, sizes.sweeps), 1}};
    kiln_node *conv;
    KILN_TRY(kiln_gpu_place_part(r, node, KILN_OP_CONV, &attrs, inputs, KILN_CONV_SLOTS, &conv));
    conv->activation = node->activation;
    *out_phases = conv->outputs[0];
    return NULL;
}

static kiln_status unfold(kiln_rewriter *r, kiln_node *node) {
    if (!kiln_gpu_can_unfold(node))
        return NULL;
    kiln_tensor *x;
    KILN_TRY(place_convolution(r, node, &x));
    const kiln_shape *y = &node->outputs[0]->shape;
    const int *stride = node->attrs.conv.window.stride;
    int64_t n = y->dims[0], c = y->dims[1], rows = x->shape.dims[2], columns = x->shape.dims[3];
    /* Only the second reshape moves anything, and it leaves the channels last. */
    const struct {
        kiln_op op;
        kiln_attrs attrs;
    } views[] = {
        {KILN_OP_RESHAPE, {.shape = KILN_SHAPE(n, stride[0], stride[1], c, rows, columns)}},
        {KILN_OP_TRANSPOSE, {.order = {0, 4, 1, 5, 2, 3}}},
        {KILN_OP_RESHAPE, {.shape = KILN_SHAPE(n, rows * stride[0], columns * stride[1], c)}},
        {KILN_OP_TRANSPOSE, {.order = {0, 3, 1, 2}}},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(views); i++) {
        kiln_node *view;
        KILN_TRY(kiln_gpu_place_part(r, node, views[i].op, &views[i].attrs, &x, 1, &view));
        x = view->outputs[0];
    }
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_SLICE, &x, 1));
    node->attrs.slice = (kiln_slice_attrs){.shape = *y, .step = {1, 1, 1, 1}};
    return NULL;
}

kiln_status kiln_gpu_unfold_deconvolutions(kiln_graph *graph) {
    return kiln_run_pass(graph, unfold);
}
