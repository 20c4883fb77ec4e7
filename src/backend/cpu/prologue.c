/* A scaling by channel whose only reader is a 1x1 convolution, as in a squeeze-and-excite gate or a
 * batch norm before the convolution. Each part of the convolution scales its own pixels, into the
 * scratch, so the scaled picture is never written out. */
#include "backend/cpu/stage.h"

/* So many scaled floats are still in the L1 cache for their activation. */
#define BLOCK_FLOATS 2048

typedef struct prologue_stage {
    kiln_cpu_stage stage;
    const kiln_cpu_stage *conv;
    const kiln_view *gate; /* a scale for each image and channel; NULL for an affine node */
    int64_t scaled_floats;
} prologue_stage;

static bool is_gate_of(const kiln_tensor *gate, const kiln_tensor *picture) {
    const int64_t *dims = picture->shape.dims;
    return kiln_shape_equal(&gate->shape, &KILN_SHAPE(dims[0], dims[1], 1, 1));
}

/* The slot of the input that is as large as the output. */
static int picture_slot(const kiln_node *node) {
    return node->op == KILN_OP_BINARY && is_gate_of(node->inputs[0], node->outputs[0]);
}

static bool scales_channels(const kiln_cpu_program *program, const kiln_node *node) {
    if (node->op == KILN_OP_AFFINE)
        return !node->inputs[KILN_AFFINE_SLOPE];
    if (node->op != KILN_OP_BINARY || node->attrs.binary != KILN_BINARY_MUL)
        return false;
    const kiln_tensor *gate = node->inputs[!picture_slot(node)];
    return is_gate_of(gate, node->outputs[0]) && kiln_cpu_view(program, gate)->strides[1] == 1;
}

bool kiln_cpu_is_prologue(const kiln_cpu_program *program, const kiln_node *node) {
    const kiln_tensor *scaled = node->outputs[0];
    if (scaled->readers.count != 1 || scaled->is_output)
        return false;
    const kiln_node *reader = scaled->readers.items[0];
    if (!kiln_cpu_is_pointwise(reader) || reader->inputs[KILN_CONV_X] != scaled ||
        kiln_shape_elements(&scaled->shape) == 0 || kiln_shape_span(&scaled->shape, 2, 4) == 1 ||
        reader->attrs.conv.groups > 1 || scaled->shape.dims[1] == 1 ||
        !scales_channels(program, node))
        return false;
    const kiln_tensor *picture = node->inputs[picture_slot(node)];
    return kiln_shape_equal(&picture->shape, &scaled->shape) &&
           kiln_view_has_layout(program->host.base.plan, kiln_cpu_view(program, picture),
                                KILN_LAYOUT_PIXELS);
}

/* For pixels of one image. */
static void scale_pixels(const prologue_stage *p, const kiln_cpu_part *part, int64_t image,
                         kiln_cpu_block block) {
    const kiln_node *node = p->stage.prologue;
    if (p->gate) {
        block.in[1] =
            (const float *)kiln_host_address(part->session, p->gate) + image * p->gate->strides[0];
    } else {
        block.in[1] = kiln_tensor_floats(node->inputs[KILN_AFFINE_SCALE]);
        block.in[2] = kiln_tensor_floats(node->inputs[KILN_AFFINE_SHIFT]);
    }
    p->stage.kernels->combine(block.in[2] ? KILN_CPU_MUL_ADD : KILN_CPU_MUL, &block);
    block.in[0] = block.out;
    block.in_strides[0] = block.out_stride;
    if (node->activation.kind != KILN_ACT_NONE)
        p->stage.kernels->activate(&node->activation, &block);
}

static void compute_both(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const prologue_stage *p = (const prologue_stage *)stage;
    int64_t image_pixels = (int64_t)stage->in.height * stage->in.width;
    int64_t most = kiln_ceil_div(BLOCK_FLOATS, stage->in.channels);
    kiln_cpu_part rest = *part;
    rest.in = (kiln_cpu_image){part->scratch, part->first, stage->in.channels};
    rest.scratch += p->scaled_floats;
    for (int64_t first = part->first, end; first < part->end && !part->has_same_units;
         first = end) {
        end = kiln_min(kiln_min(first + most, part->end), kiln_round_up(first + 1, image_pixels));
        scale_pixels(p, part, first / image_pixels,
                     (kiln_cpu_block){.rows = end - first,
                                      .columns = stage->in.channels,
                                      .out = kiln_cpu_pixel(&rest.in, first),
                                      .in = {kiln_cpu_pixel(&part->in, first)},
                                      .out_stride = rest.in.pitch,
                                      .in_strides = {part->in.pitch}});
    }
    p->conv->compute(p->conv, &rest);
}

kiln_status kiln_cpu_add_prologue(kiln_cpu_program *program, kiln_cpu_stage **stage) {
    const kiln_cpu_stage *conv = *stage;
    const kiln_node *node = conv->node->inputs[KILN_CONV_X]->producer;
    prologue_stage *p = KILN_NEW(kiln_cpu_arena(program), prologue_stage, 1);
    if (!p)
        return kiln_no_memory();
    *p = (prologue_stage){.stage = *conv, .conv = conv};
    if (node->op == KILN_OP_BINARY)
        p->gate = kiln_cpu_view(program, node->inputs[!picture_slot(node)]);
    int64_t most =
        kiln_min((int64_t)conv->most_units * conv->in.channels, kiln_cpu_floats(conv, conv->in));
    p->scaled_floats = kiln_round_up(most, KILN_CPU_MAX_LANES);
    p->stage.name = "scaled pointwise";
    p->stage.prologue = node;
    p->stage.in_view = kiln_cpu_view(program, node->inputs[picture_slot(node)]);
    p->stage.must_lead = true;
    p->stage.scratch_floats += p->scaled_floats;
    p->stage.compute = compute_both;
    *stage = &p->stage;
    return NULL;
}
