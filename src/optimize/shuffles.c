/* A channel shuffle is a reshape, a transpose and a reshape, which no view can express. It becomes
 * a GATHER of channels, which merges with the slices after it and the gathers before it, and goes
 * into the weights of a convolution where it can. So the half of a ShuffleNet unit that only passes
 * through is never moved: each unit picks its input out of the results of all earlier ones. */
#include "optimize/rewrite.h"

#include <string.h>

enum {
    MAX_CHANNELS = 1 << 13,
    /* A convolution writes straight into a concat only at multiples of the device's alignment. */
    PART_ALIGNMENT = 8,
};

/* The channels that a node picks, or NULL if it is not a GATHER that this pass made. */
static const int32_t *picks_of(const kiln_rewriter *r, const kiln_node *node) {
    bool is_ours = node && node->op == KILN_OP_GATHER && node->inputs[1]->id >= r->first_new_id;
    return is_ours ? node->inputs[1]->values->data : NULL;
}

static int32_t channels_of(const kiln_tensor *x) {
    return (int32_t)x->shape.dims[1];
}

/* Makes a node a GATHER of x's channels. The caller fills in which. */
static kiln_status recast_as_gather(kiln_rewriter *r, kiln_node *node, kiln_tensor *x,
                                    int32_t **out_picks) {
    kiln_tensor *inputs[2] = {x};
    KILN_TRY(kiln_graph_add_constant(r->graph, KILN_INT32,
                                     &KILN_SHAPE(channels_of(node->outputs[0])), &inputs[1]));
    KILN_TRY(kiln_recast_node(r, node, KILN_OP_GATHER, inputs, 2));
    node->attrs.axis = 1;
    *out_picks = inputs[1]->values->data;
    return NULL;
}

/* Whether a TRANSPOSE takes [N][groups][members]... to [N][members][groups]..., for a picture x. */
static bool swaps_groups(const kiln_node *transpose, const kiln_tensor *x) {
    const kiln_shape *split = &transpose->inputs[0]->shape;
    for (int axis = 0; axis < split->rank; axis++)
        if (transpose->attrs.order[axis] != (axis == 1 || axis == 2 ? 3 - axis : axis))
            return false;
    return split->rank > 2 && split->dims[0] == x->shape.dims[0] &&
           kiln_shape_span(split, 1, 3) == x->shape.dims[1];
}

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

/* Whether a concat stays within the limits when it joins the sources of its gathered parts. */
static bool can_widen(const kiln_rewriter *r, const kiln_node *concat) {
    kiln_shape shape = concat->outputs[0]->shape;
    shape.dims[1] = 0;
    for (int i = 0; i < concat->input_count; i++) {
        const kiln_tensor *part = concat->inputs[i];
        part = picks_of(r, part->producer) ? part->producer->inputs[0] : part;
        shape.dims[1] += kiln_round_up(channels_of(part), PART_ALIGNMENT);
    }
    return shape.dims[1] <= MAX_CHANNELS && kiln_shape_elements(&shape) <= KILN_MAX_ELEMENTS;
}

/* Makes a concat join tensors that need no copy, and says where each of its channels went. */
static kiln_status widen_concat(kiln_rewriter *r, kiln_node *concat, int32_t *out_places) {
    kiln_shape shape = concat->outputs[0]->shape;
    int32_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        const kiln_tensor *part = concat->inputs[i];
        const int32_t *picks = picks_of(r, part->producer);
        for (int32_t c = 0; c < channels_of(part); c++)
            *out_places++ = start + (picks ? picks[c] : c);
        if (picks) {
            concat->inputs[i] = part->producer->inputs[0];
            KILN_TRY(kiln_node_inherit_layers(r->graph, concat, part->producer));
        } else {
            KILN_TRY(align_part(r, part));
        }
        start += channels_of(concat->inputs[i]);
    }
    shape.dims[1] = start;
    return kiln_renew_output(r, concat, &shape);
}

/* Whether a tensor's one reader is a convolution that can take the channels in any order. */
static bool is_mixed_next(const kiln_tensor *x) {
    const kiln_node *reader = kiln_private_producer(x) ? x->readers.items[0] : NULL;
    return reader && reader->op == KILN_OP_CONV && reader->attrs.conv.groups == 1 &&
           reader->inputs[KILN_CONV_X] == x;
}

/* Makes a convolution read channel picks[c] of x where it read channel c. Each is picked once. */
static kiln_status reorder_weights(kiln_rewriter *r, kiln_node *conv, kiln_tensor *x,
                                   const int32_t *picks) {
    const kiln_tensor *old = conv->inputs[KILN_CONV_WEIGHTS];
    KILN_TRY(kiln_graph_add_constant(r->graph, KILN_FLOAT32, &old->shape,
                                     &conv->inputs[KILN_CONV_WEIGHTS]));
    const float *from = kiln_tensor_floats(old);
    float *to = conv->inputs[KILN_CONV_WEIGHTS]->values->data;
    int64_t channels = channels_of(x), taps = kiln_shape_span(&old->shape, 2, 4);
    for (int64_t filter = 0; filter < old->shape.dims[0]; filter++, to += channels * taps)
        for (int64_t c = 0; c < channels; c++, from += taps)
            memcpy(to + picks[c] * taps, from, taps * sizeof(float));
    conv->inputs[KILN_CONV_X] = x;
    return NULL;
}

/* `last` is the RESHAPE that would end the shuffle. */
static kiln_status recognize_shuffle(kiln_rewriter *r, kiln_node *last) {
    const kiln_tensor *y = last->outputs[0];
    const kiln_node *transpose = kiln_private_producer(last->inputs[0]);
    if (!transpose || transpose->op != KILN_OP_TRANSPOSE || y->shape.rank != 4 ||
        y->dtype != KILN_FLOAT32 || channels_of(y) > MAX_CHANNELS)
        return NULL;
    const kiln_node *first = kiln_private_producer(transpose->inputs[0]);
    if (!first || first->op != KILN_OP_RESHAPE ||
        !kiln_shape_equal(&first->inputs[0]->shape, &y->shape) || !swaps_groups(transpose, y))
        return NULL;

    int32_t *picks, channels = channels_of(y), groups = channels_of(first->outputs[0]);
    KILN_TRY(recast_as_gather(r, last, first->inputs[0], &picks));
    KILN_TRY(kiln_node_inherit_layers(r->graph, last, first));
    KILN_TRY(kiln_node_inherit_layers(r->graph, last, transpose));
    for (int32_t c = 0; c < channels; c++)
        picks[c] = c % groups * (channels / groups) + c / groups;
    if (is_mixed_next(y)) {
        KILN_TRY(kiln_node_inherit_layers(r->graph, y->readers.items[0], last));
        return reorder_weights(r, y->readers.items[0], first->inputs[0], picks);
    }

    kiln_node *concat = kiln_private_producer(first->inputs[0]);
    if (!concat || concat->op != KILN_OP_CONCAT || concat->attrs.axis != 1 || !can_widen(r, concat))
        return NULL;
    int32_t places[MAX_CHANNELS];
    KILN_TRY(widen_concat(r, concat, places));
    last->inputs[0] = concat->outputs[0];
    for (int32_t c = 0; c < channels; c++)
        picks[c] = places[picks[c]];
    return NULL;
}

static bool slices_channels(const kiln_node *node) {
    if (node->op != KILN_OP_SLICE)
        return false;
    const kiln_slice_attrs *slice = &node->attrs.slice;
    for (int axis = 0; axis < slice->shape.rank; axis++)
        if (axis != 1 && (slice->shape.dims[axis] != node->inputs[0]->shape.dims[axis] ||
                          slice->step[axis] != 1))
            return false;
    return true;
}

/* If only slices read a shuffle, each picks its own channels. One that is only joined to a later
 * shuffle is then never computed. */
static kiln_status split_gather(kiln_rewriter *r, const kiln_node *gather) {
    const kiln_tensor *y = gather->outputs[0];
    const int32_t *all = picks_of(r, gather);
    if (!all || y->is_output)
        return NULL;
    for (int i = 0; i < y->readers.count; i++)
        if (!slices_channels(y->readers.items[i]))
            return NULL;
    for (int i = 0; i < y->readers.count; i++) {
        kiln_node *reader = y->readers.items[i];
        const kiln_slice_attrs slice = reader->attrs.slice;
        int32_t *picks;
        KILN_TRY(recast_as_gather(r, reader, gather->inputs[0], &picks));
        for (int64_t c = 0; c < slice.shape.dims[1]; c++)
            picks[c] = all[slice.start[1] + c * slice.step[1]];
    }
    return kiln_node_inherit_layers(r->graph, y->readers.items[y->readers.count - 1], gather);
}

kiln_status kiln_merge_shuffle(kiln_rewriter *r, kiln_node *node) {
    if (node->op != KILN_OP_RESHAPE)
        return NULL;
    KILN_TRY(recognize_shuffle(r, node));
    return split_gather(r, node);
}
