/* Which convolutions the tensor-core kernels take, and what they fuse around each. */
#include "backend/cuda/conv.h"

#include <math.h>
#include <string.h>

enum {
    NARROW_CHANNELS = 4,
    MAX_NARROW_STEPS = 33,    /* an 11x11 stem */
    MAX_NARROW_EXTENT = 32,   /* keeps the smallest patch within shared memory */
    MAX_EXPANSION_STEPS = 12, /* more weights would crowd a depthwise window's out of registers */
    SHORT_EXPANSION_STEPS = 4,
    SMALL_EXPANSION_WORK = 48000, /* results times steps, for each multiprocessor */
};

/* How many groups to merge so that each is made of whole vectors and, if it can be, 32 columns
 * wide. 0 for a depthwise convolution, or if no number will do. */
static int groups_to_merge(const kiln_node *node) {
    int groups = node->attrs.conv.groups, found = 0;
    int64_t in_c = node->inputs[KILN_CONV_X]->shape.dims[1] / groups;
    int64_t out_c = node->outputs[0]->shape.dims[1] / groups;
    if (groups == 1)
        return 1;
    for (int merged = 1; in_c > 1 && merged <= 16 && found * out_c < 32; merged++)
        if (groups % merged == 0 &&
            (merged == groups || (merged * in_c % 8 == 0 && merged * out_c % 8 == 0)))
            found = merged;
    return found;
}

static bool is_narrow(const kiln_node *node) {
    const kiln_window *taps = &node->attrs.conv.window;
    int in_c = (int)node->inputs[KILN_CONV_X]->shape.dims[1];
    for (int axis = 0; axis < 2; axis++)
        if (taps->stride[axis] > 8 ||
            (int64_t)taps->dilation[axis] * (taps->size[axis] + 3) > MAX_NARROW_EXTENT)
            return false;
    return node->attrs.conv.groups == 1 && in_c <= NARROW_CHANNELS &&
           kiln_cuda_patch_steps(taps, in_c) <= MAX_NARROW_STEPS;
}

/* Kernels count elements in 32 bits, with room for padding. */
static bool is_indexable(const kiln_tensor *tensor) {
    const int64_t *dims = tensor->shape.dims;
    int64_t padded = dims[0] * kiln_round_up(dims[1], 8) * dims[2] * dims[3];
    return padded > 0 && padded < INT32_MAX;
}

bool kiln_cuda_takes_conv(const kiln_gpu_device *device, kiln_dtype float_type,
                          const kiln_node *node) {
    return node->op == KILN_OP_CONV && kiln_cuda_has_tensor_cores(device, float_type) &&
           groups_to_merge(node) > 0 && !node->inputs[KILN_CONV_X]->is_constant &&
           is_indexable(node->inputs[KILN_CONV_X]) && is_indexable(node->outputs[0]) &&
           !(node->inputs[KILN_CONV_RESIDUAL] && node->inputs[KILN_CONV_RESIDUAL]->is_constant);
}

kiln_layout kiln_cuda_conv_demand(const kiln_node *node, int slot) {
    const kiln_node *producer = slot == KILN_CONV_RESIDUAL ? node->inputs[slot]->producer : NULL;
    bool takes_any = slot == KILN_OUTPUT_SLOT || (slot == KILN_CONV_X && is_narrow(node)) ||
                     (producer && producer->op == KILN_OP_SLICE);
    return takes_any ? KILN_LAYOUT_ANY : KILN_LAYOUT_PIXELS;
}

static const kiln_view *output_view(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    return kiln_plan_view(lowering->plan, node->outputs[0]);
}

/* The node that has this one's result as its first input, and alone reads it. */
static const kiln_node *only_reader(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    const kiln_node *reader = kiln_cuda_only_reader(lowering, node);
    return reader && reader->inputs[0] == node->outputs[0] ? reader : NULL;
}

static bool is_square(const kiln_window *window) {
    return window->size[0] == window->size[1] && window->stride[0] == window->stride[1] &&
           window->dilation[0] == 1 && window->dilation[1] == 1;
}

static bool is_max_pool(const kiln_node *node) {
    return node->op == KILN_OP_POOL && node->attrs.pool.kind == KILN_POOL_MAX &&
           node->activation.kind == KILN_ACT_NONE && is_square(&node->attrs.pool.window);
}

static bool never_falls(kiln_activation activation) {
    switch (activation.kind) {
    case KILN_ACT_NONE:
    case KILN_ACT_RELU:
    case KILN_ACT_CLIP:
    case KILN_ACT_SIGMOID:
    case KILN_ACT_TANH:
        return true;
    default:
        return activation.kind == KILN_ACT_LEAKY && activation.alpha >= 0;
    }
}

static bool is_pooling_tail(const kiln_node *conv, const kiln_node *pool) {
    const kiln_window *window = &pool->attrs.pool.window;
    const int64_t *from = conv->outputs[0]->shape.dims, *to = pool->outputs[0]->shape.dims;
    return is_max_pool(pool) && window->size[0] == 2 && window->stride[0] == 2 &&
           window->pad_before[0] == 0 && window->pad_before[1] == 0 && 2 * to[2] <= from[2] &&
           2 * to[3] <= from[3] && never_falls(conv->activation) &&
           !conv->inputs[KILN_CONV_RESIDUAL];
}

/* Whether it repeats each cell a small whole number of times. */
static bool is_upsampling_tail(const kiln_node *node) {
    const kiln_resize_attrs *resize = &node->attrs.resize;
    if (node->op != KILN_OP_RESIZE || resize->kind != KILN_RESIZE_FLOOR ||
        node->activation.kind != KILN_ACT_NONE)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        int64_t from = node->inputs[0]->shape.dims[2 + axis], factor = resize->size[axis] / from;
        if (factor < 1 || factor > 4 || factor * from != resize->size[axis] ||
            resize->step[axis] * factor != resize->denominator[axis] || resize->origin[axis] < 0 ||
            resize->origin[axis] >= resize->step[axis])
            return false;
    }
    return true;
}

static const kiln_node *find_tail(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    const kiln_node *reader = only_reader(lowering, node);
    bool fits = reader && (is_pooling_tail(node, reader) || is_upsampling_tail(reader) ||
                           (reader->op == KILN_OP_YOLO && node->attrs.conv.groups == 1));
    return fits && is_indexable(reader->outputs[0]) ? reader : NULL;
}

static bool is_small_depthwise(const kiln_node *node) {
    const kiln_conv_attrs *conv = &node->attrs.conv;
    return node->op == KILN_OP_CONV && conv->groups > 1 &&
           conv->groups == node->inputs[KILN_CONV_X]->shape.dims[1] &&
           conv->groups == node->outputs[0]->shape.dims[1] && is_square(&conv->window) &&
           conv->window.size[0] <= 5 && conv->window.stride[0] <= 2 &&
           !node->inputs[KILN_CONV_RESIDUAL];
}

/* A window recomputes the convolution around each tile, and more slowly than the other kernels
 * would. Unless K is short, that pays only in a layer so small that a step's delay counts most. */
static bool is_cheap_to_repeat(const kiln_gpu_lowering *lowering, const kiln_node *node,
                               int steps) {
    int64_t work = steps * kiln_shape_elements(&node->outputs[0]->shape);
    return steps <= SHORT_EXPANSION_STEPS ||
           (steps <= MAX_EXPANSION_STEPS &&
            work <= (int64_t)SMALL_EXPANSION_WORK * lowering->device->compute_units);
}

static const kiln_node *find_window(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    const kiln_node *reader = only_reader(lowering, node);
    const kiln_window *taps = &node->attrs.conv.window;
    if (!reader || node->attrs.conv.groups > 1 || node->inputs[KILN_CONV_RESIDUAL] ||
        !is_indexable(node->outputs[0]))
        return NULL;
    int in_c = (int)node->inputs[KILN_CONV_X]->shape.dims[1];
    int steps = kiln_cuda_patch_steps(taps, in_c);
    if (is_small_depthwise(reader) && is_cheap_to_repeat(lowering, node, steps) &&
        (in_c <= NARROW_CHANNELS ? is_narrow(node) : kiln_cuda_is_pointwise(taps)))
        return reader;
    const kiln_window *pool = &reader->attrs.pool.window;
    bool pools =
        is_narrow(node) && is_max_pool(reader) && pool->size[0] <= 3 && pool->stride[0] == 2;
    return pools ? reader : NULL;
}

static bool has_slope_form(kiln_activation activation) {
    return activation.kind == KILN_ACT_NONE || activation.kind == KILN_ACT_RELU ||
           activation.kind == KILN_ACT_LEAKY || activation.kind == KILN_ACT_PRELU;
}

static bool can_have_siblings(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    return kiln_cuda_takes_conv(lowering->device, KILN_FLOAT16, node) &&
           node->attrs.conv.groups == 1 && !node->inputs[KILN_CONV_RESIDUAL] &&
           node->outputs[0]->shape.dims[1] % 8 == 0 &&
           kiln_view_has_layout(lowering->plan, output_view(lowering, node), KILN_LAYOUT_PIXELS) &&
           !find_tail(lowering, node) && !find_window(lowering, node);
}

static void add_siblings(const kiln_gpu_lowering *lowering, kiln_cuda_conv *conv) {
    const kiln_node *first = conv->siblings[0];
    const kiln_tensor *x = first->inputs[KILN_CONV_X];
    for (int i = 0; i < x->readers.count && conv->sibling_count < KILN_CUDA_MAX_SIBLINGS; i++) {
        const kiln_node *other = x->readers.items[i];
        if (other == first || lowering->claimed[other->index] ||
            !can_have_siblings(lowering, other) ||
            memcmp(&other->attrs.conv.window, &first->attrs.conv.window, sizeof(kiln_window)) != 0)
            continue;
        if (!kiln_cuda_same_activation(other->activation, first->activation) &&
            !(has_slope_form(other->activation) && has_slope_form(first->activation)))
            continue;
        conv->out[conv->sibling_count] = output_view(lowering, other);
        conv->siblings[conv->sibling_count++] = other;
        conv->out_c += (int)other->outputs[0]->shape.dims[1];
    }
}

/* A window over the whole of a gapless input is one long pixel. */
static void flatten_dense(kiln_cuda_conv *conv) {
    const kiln_window *taps = &conv->taps;
    if (conv->is_narrow || conv->groups * conv->merged_groups > 1 || conv->in_pitch != conv->in_c ||
        taps->size[0] != conv->in_h || taps->size[1] != conv->in_w || taps->pad_before[0] ||
        taps->pad_before[1] || taps->pad_after[0] || taps->pad_after[1])
        return;
    conv->in_pitch = conv->in_c *= conv->in_h * conv->in_w;
    conv->in_h = conv->in_w = 1;
    conv->taps = (kiln_window){.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
}

static kiln_cuda_conv fuse_after(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                 const kiln_view *in) {
    const kiln_tensor *residual = node->inputs[KILN_CONV_RESIDUAL];
    int merged = groups_to_merge(node), groups = node->attrs.conv.groups / (int)kiln_max(merged, 1);
    kiln_cuda_conv conv = {
        .siblings = {node},
        .sibling_count = 1,
        .tail = find_tail(lowering, node),
        .in = in,
        .residual = residual ? kiln_plan_view(lowering->plan, residual) : NULL,
        .taps = node->attrs.conv.window,
        .batch = (int)in->shape.dims[0],
        .in_h = (int)in->shape.dims[2],
        .in_w = (int)in->shape.dims[3],
        .in_pitch = is_narrow(node) ? 0 : (int)kiln_view_pitch(in),
        .groups = groups,
        .merged_groups = merged,
        .in_c = (int)in->shape.dims[1] / groups,
        .out_c = (int)node->outputs[0]->shape.dims[1] / groups,
        .is_narrow = is_narrow(node),
    };
    conv.window = conv.tail ? NULL : find_window(lowering, node);
    conv.pool = conv.tail && conv.tail->op == KILN_OP_POOL ? 2 : 1;
    const kiln_node *last = conv.tail ? conv.tail : conv.window ? conv.window : node;
    const int64_t *sized = (conv.window || conv.pool > 1 ? last : node)->outputs[0]->shape.dims;
    conv.out_h = conv.pool * (int)sized[2];
    conv.out_w = conv.pool * (int)sized[3];
    conv.out[0] = output_view(lowering, last);
    if (can_have_siblings(lowering, node))
        add_siblings(lowering, &conv);
    flatten_dense(&conv);
    return conv;
}

static float largest_magnitude(const kiln_tensor *constant, float if_absent) {
    float largest = constant ? 0 : if_absent;
    for (int64_t i = 0; constant && i < constant->shape.dims[0]; i++)
        largest = fmaxf(largest, fabsf(kiln_tensor_floats(constant)[i]));
    return largest;
}

/* Whether halves hold its terms, with their usual precision beside the largest. */
static bool is_affine_in_halves(const kiln_node *node) {
    if (node->op != KILN_OP_AFFINE)
        return false;
    float scale = largest_magnitude(node->inputs[KILN_AFFINE_SCALE], 1);
    return scale > 0x1p-7f && scale < 0x1p15f &&
           largest_magnitude(node->inputs[KILN_AFFINE_SHIFT], 0) < 0x1p15f;
}

/* The slot of a product's factor that has one half for each image and channel, or -1. */
static int gate_slot(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    if (node->op != KILN_OP_BINARY || node->attrs.binary != KILN_BINARY_MUL)
        return -1;
    const int64_t *dims = node->outputs[0]->shape.dims;
    for (int slot = 0; slot < 2; slot++) {
        const kiln_view *gate = kiln_plan_view(lowering->plan, node->inputs[slot]);
        if (kiln_shape_equal(&gate->shape, &KILN_SHAPE(dims[0], dims[1], 1, 1)) &&
            kiln_shape_equal(&node->inputs[!slot]->shape, &node->outputs[0]->shape) &&
            gate->dtype == KILN_FLOAT16 && kiln_cuda_has_aligned_channels(gate))
            return slot;
    }
    return -1;
}

/* Describes the 1x1 convolution after `node`, if `node` can be its prologue. */
static bool fuse_prologue(const kiln_gpu_lowering *lowering, const kiln_node *node,
                          kiln_cuda_conv *out_conv) {
    const kiln_node *reader = only_reader(lowering, node);
    if (((const kiln_cuda_device *)lowering->device)->compiler.target < 80 || !reader ||
        !kiln_cuda_takes_conv(lowering->device, KILN_FLOAT16, reader) ||
        reader->attrs.conv.groups > 1 || !kiln_cuda_is_pointwise(&reader->attrs.conv.window) ||
        (node->activation.kind != KILN_ACT_NONE && node->activation.kind != KILN_ACT_RELU))
        return false;
    int gate = gate_slot(lowering, node);
    const kiln_view *in = kiln_plan_view(lowering->plan, node->inputs[gate == 0]);
    if ((gate < 0 && !is_affine_in_halves(node)) || in->shape.dims[1] % 8 != 0 ||
        !kiln_view_has_layout(lowering->plan, in, KILN_LAYOUT_PIXELS) ||
        in->buffer->bytes / sizeof(uint16_t) >= INT32_MAX)
        return false;
    *out_conv = fuse_after(lowering, reader, in);
    out_conv->prologue = node;
    out_conv->gate = gate < 0 ? NULL : kiln_plan_view(lowering->plan, node->inputs[gate]);
    return !out_conv->window && out_conv->pool == 1;
}

bool kiln_cuda_conv_fuse(const kiln_gpu_lowering *lowering, const kiln_node *node,
                         kiln_cuda_conv *out_conv) {
    if (!kiln_cuda_takes_conv(lowering->device, KILN_FLOAT16, node))
        return fuse_prologue(lowering, node, out_conv);
    *out_conv =
        fuse_after(lowering, node, kiln_plan_view(lowering->plan, node->inputs[KILN_CONV_X]));
    return true;
}
