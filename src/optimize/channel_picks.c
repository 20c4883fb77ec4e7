/* Merges a choice of channels with the slices after it, the choices before it, or the weights of
 * the convolution that reads it. So the half of a ShuffleNet unit that only passes through is never
 * moved: each unit picks its input out of the results of all earlier ones. */
#include "optimize/channel_picks.h"

#include "graph/element.h"

#include <string.h>

enum {
    /* A convolution writes straight into a concat only at multiples of the device's alignment. */
    PART_ALIGNMENT = 8,
    MAX_READERS = 4, /* more choices from one tensor are no shuffle */
};

static int32_t channels_of(const kiln_tensor *x) {
    return (int32_t)x->shape.dims[1];
}

static bool picks_channels(const kiln_node *node) {
    return node && node->op == KILN_OP_GATHER && node->attrs.axis == 1 &&
           node->inputs[1]->is_constant && node->inputs[1]->shape.rank == 1 &&
           kiln_is_narrow_picture(node->inputs[0]) && kiln_is_narrow_picture(node->outputs[0]);
}

static int32_t pick_of(const kiln_node *gather, int64_t channel) {
    const kiln_tensor *list = gather->inputs[1];
    int64_t index = kiln_load_integer(list->dtype, list->values->data, channel);
    return (int32_t)kiln_gathered_index(index, channels_of(gather->inputs[0]));
}

kiln_status kiln_recast_as_picks(kiln_rewriter *r, kiln_node *node, kiln_tensor *x,
                                 const int32_t *picks) {
    kiln_tensor *inputs[2] = {x};
    KILN_TRY(kiln_graph_add_constant(r->graph, KILN_INT32,
                                     &KILN_SHAPE(channels_of(node->outputs[0])), &inputs[1]));
    memcpy(inputs[1]->values->data, picks, inputs[1]->values->size);
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_GATHER, inputs, 2));
    node->attrs.axis = 1;
    return NULL;
}

static bool is_only_read_by(const kiln_tensor *x, bool (*test)(const kiln_node *)) {
    for (int i = 0; i < x->readers.count; i++)
        if (i == MAX_READERS || !test(x->readers.items[i]))
            return false;
    return !x->is_output;
}

/* ---- Slices ---- */

static bool slices_channels(const kiln_node *node) {
    if (node->op != KILN_OP_SLICE)
        return false;
    const kiln_slice_attrs *slice = &node->attrs.slice;
    for (int axis = 0; axis < slice->shape.rank; axis++)
        if (axis != 1 && (slice->shape.dims[axis] != node->inputs[0]->shape.dims[axis] ||
                          slice->step[axis] != 1))
            return false;
    return kiln_is_narrow_picture(node->outputs[0]);
}

/* Each slice picks its own channels. One that is only joined to others is then never computed. */
kiln_status kiln_split_picks(kiln_rewriter *r, kiln_node *node) {
    const kiln_tensor *y = node->outputs[0];
    if (!picks_channels(node) || !is_only_read_by(y, slices_channels))
        return NULL;
    for (int i = 0; i < y->readers.count; i++) {
        kiln_node *reader = y->readers.items[i];
        const kiln_slice_attrs *slice = &reader->attrs.slice;
        int32_t picks[KILN_MAX_PICKED_CHANNELS];
        for (int64_t c = 0; c < slice->shape.dims[1]; c++)
            picks[c] = pick_of(node, slice->start[1] + c * slice->step[1]);
        KILN_TRY(kiln_recast_as_picks(r, reader, node->inputs[0], picks));
    }
    return kiln_node_inherit_layers(r->graph, y->readers.items[y->readers.count - 1], node);
}

/* ---- Weights ---- */

static bool is_permutation(const kiln_node *gather) {
    bool is_picked[KILN_MAX_PICKED_CHANNELS] = {0};
    for (int32_t c = 0; c < channels_of(gather->outputs[0]); c++) {
        if (is_picked[pick_of(gather, c)])
            return false;
        is_picked[pick_of(gather, c)] = true;
    }
    return channels_of(gather->outputs[0]) == channels_of(gather->inputs[0]);
}

/* A convolution with one group can take its channels in any order. */
kiln_status kiln_reorder_weights(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_CONV || node->attrs.conv.groups != 1)
        return NULL;
    const kiln_node *gather = kiln_private_producer(node->inputs[KILN_CONV_X]);
    if (!picks_channels(gather) || !is_permutation(gather))
        return NULL;
    const kiln_tensor *old = node->inputs[KILN_CONV_WEIGHTS];
    KILN_TRY(kiln_graph_add_constant(r->graph, KILN_FLOAT32, &old->shape,
                                     &node->inputs[KILN_CONV_WEIGHTS]));
    const float *from = kiln_tensor_floats(old);
    float *to = node->inputs[KILN_CONV_WEIGHTS]->values->data;
    int64_t channels = channels_of(old), taps = kiln_shape_span(&old->shape, 2, 4);
    for (int64_t filter = 0; filter < old->shape.dims[0]; filter++, to += channels * taps)
        for (int64_t c = 0; c < channels; c++, from += taps)
            memcpy(to + pick_of(gather, c) * taps, from, taps * sizeof(float));
    node->inputs[KILN_CONV_X] = gather->inputs[0];
    return kiln_node_inherit_layers(r->graph, node, gather);
}

/* ---- Concats ---- */

/* Replaces a constant with one that has `count` rows; the new ones are zero. */
static kiln_status add_rows(kiln_graph *graph, kiln_tensor **constant, int64_t count) {
    const kiln_tensor *old = *constant;
    kiln_shape shape = old->shape;
    shape.dims[0] = count;
    KILN_TRY(kiln_graph_add_constant(graph, KILN_FLOAT32, &shape, constant));
    memcpy((*constant)->values->data, old->values->data, old->values->size);
    return NULL;
}

/* Gives the convolution that computes a concat's part idle filters, up to the alignment. */
static kiln_status align_part(kiln_rewriter *r, const kiln_tensor *part) {
    kiln_node *conv = kiln_private_producer(part);
    if (!conv || conv->op != KILN_OP_CONV || conv->attrs.conv.groups != 1 ||
        conv->inputs[KILN_CONV_RESIDUAL] || channels_of(part) % PART_ALIGNMENT == 0)
        return NULL;
    kiln_shape shape = part->shape;
    shape.dims[1] = kiln_round_up(shape.dims[1], PART_ALIGNMENT);
    for (int slot = KILN_CONV_WEIGHTS; slot <= KILN_CONV_SLOPE; slot++)
        if (conv->inputs[slot])
            KILN_TRY(add_rows(r->graph, &conv->inputs[slot], shape.dims[1]));
    return kiln_renew_output(r, conv, &shape);
}

/* The node that picks a concat's first part out of another concat, or NULL. */
static const kiln_node *earlier_picks(const kiln_node *concat) {
    const kiln_node *gather = concat->inputs[0]->producer;
    const kiln_node *source = picks_channels(gather) ? gather->inputs[0]->producer : NULL;
    return source && source->op == KILN_OP_CONCAT ? gather : NULL;
}

static bool can_widen(const kiln_node *concat) {
    const kiln_node *earlier = earlier_picks(concat);
    kiln_shape shape = concat->outputs[0]->shape;
    shape.dims[1] += (int64_t)PART_ALIGNMENT * concat->input_count +
                     (earlier ? channels_of(earlier->inputs[0]) : 0);
    return shape.dims[1] <= KILN_MAX_PICKED_CHANNELS &&
           kiln_shape_elements(&shape) <= KILN_MAX_ELEMENTS;
}

/* Makes a concat join tensors that need no copy, and says where each of its channels went. Gives
 * its new count of channels. */
static kiln_status widen(kiln_rewriter *r, kiln_node *concat, int32_t *out_places,
                         int64_t *out_channels) {
    int32_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        const kiln_node *earlier = i == 0 ? earlier_picks(concat) : NULL;
        for (int32_t c = 0; c < channels_of(concat->inputs[i]); c++)
            *out_places++ = start + (earlier ? pick_of(earlier, c) : c);
        if (earlier) {
            concat->inputs[i] = earlier->inputs[0];
            KILN_TRY(kiln_node_inherit_layers(r->graph, concat, earlier));
        } else {
            KILN_TRY(align_part(r, concat->inputs[i]));
        }
        start += channels_of(concat->inputs[i]);
    }
    *out_channels = start;
    return NULL;
}

/* A concat from which channels are only picked may hold others too, and in any order. */
kiln_status kiln_widen_concat(kiln_rewriter *r, kiln_node *node) {
    const kiln_tensor *y = node->outputs[0];
    if (node->op != KILN_OP_CONCAT || node->attrs.axis != 1 ||
        !is_only_read_by(y, picks_channels) || !can_widen(node))
        return NULL;
    int32_t places[KILN_MAX_PICKED_CHANNELS], picks[KILN_MAX_PICKED_CHANNELS];
    kiln_shape shape = y->shape;
    KILN_TRY(widen(r, node, places, &shape.dims[1]));
    for (int i = 0; i < y->readers.count; i++) {
        kiln_node *reader = y->readers.items[i];
        for (int32_t c = 0; c < channels_of(reader->outputs[0]); c++)
            picks[c] = places[pick_of(reader, c)];
        KILN_TRY(kiln_recast_as_picks(r, reader, reader->inputs[0], picks));
    }
    return kiln_renew_output(r, node, &shape);
}
