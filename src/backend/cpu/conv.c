#include "backend/cpu/conv.h"

kiln_layout kiln_cpu_conv_layout(const kiln_node *node, int slot) {
    return slot == KILN_CONV_X && kiln_cpu_is_stem(node) ? KILN_LAYOUT_ANY : KILN_LAYOUT_PIXELS;
}

bool kiln_cpu_is_pointwise(const kiln_node *node) {
    const kiln_window *w = &node->attrs.conv.window;
    bool is_pointwise = node->op == KILN_OP_CONV;
    for (int axis = 0; axis < 2 && is_pointwise; axis++)
        is_pointwise = w->size[axis] == 1 && w->stride[axis] == 1 && w->pad_before[axis] == 0 &&
                       w->pad_after[axis] == 0;
    return is_pointwise;
}

void kiln_cpu_cut_panels(const kiln_cpu_program *program, kiln_cpu_conv *conv, int most_vectors,
                         int64_t column_floats) {
    kiln_cpu_stage *stage = &conv->stage;
    int vectors = kiln_ceil_div(stage->out.channels / conv->groups, stage->kernels->lanes);
    conv->group_vectors = vectors;
    conv->column_floats = column_floats;
    stage->weight_floats = column_floats * conv->groups * vectors * stage->kernels->lanes;

    /* Where threads will split the panels, narrower ones may divide evenly among them. */
    int64_t panels = kiln_ceil_div(vectors, most_vectors);
    int64_t sharers = program->threads / kiln_cpu_unit_shares(program, stage);
    if (conv->groups == 1)
        panels = kiln_max(panels, kiln_min(kiln_round_up(panels, sharers), vectors / 2));
    conv->group_panels = panels;
    stage->panels = conv->groups * panels;
}

void kiln_cpu_cut_tap_panels(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    kiln_cpu_stage *stage = &conv->stage;
    kiln_cpu_cut_panels(program, conv, stage->kernels->panel_vectors,
                        (int64_t)conv->taps * conv->depth);
    double pixels = (double)stage->batch * stage->out.height * stage->out.width;
    stage->cycles = pixels * conv->groups * conv->group_vectors * (conv->column_floats + 4) / 2;
}

kiln_cpu_panel kiln_cpu_panel_at(const kiln_cpu_conv *conv, int index) {
    int lanes = conv->stage.kernels->lanes,
        group_channels = conv->stage.out.channels / conv->groups;
    int group = index / conv->group_panels, within = index % conv->group_panels;
    int first = kiln_cpu_cut(conv->group_vectors, conv->group_panels, within) * lanes;
    int end = kiln_cpu_cut(conv->group_vectors, conv->group_panels, within + 1) * lanes;
    int64_t columns_before = (int64_t)group * conv->group_vectors * lanes + first;
    return (kiln_cpu_panel){.group = group,
                            .channel = group * group_channels + first,
                            .columns = kiln_min(end, group_channels) - first,
                            .width = end - first,
                            .weights = conv->weights + columns_before * conv->column_floats};
}

kiln_cpu_target kiln_cpu_target_at(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                                   const kiln_cpu_panel *panel, int64_t pixel, int step) {
    const kiln_cpu_image *residual = &part->residual;
    return (kiln_cpu_target){
        .data = kiln_cpu_pixel(&part->out, pixel) + panel->channel,
        .residual = residual->data ? kiln_cpu_pixel(residual, pixel) + panel->channel : NULL,
        .stride = part->out.pitch * step,
        .residual_stride = residual->pitch * step,
        .epilogue = &conv->epilogue,
        .bias = conv->bias + panel->channel,
        .channel = panel->channel,
    };
}

/* A padded copy of a constant by channel, or `fill` in every channel. NULL without memory. */
static const float *by_channel(kiln_arena *arena, int channels, const kiln_tensor *constant,
                               float fill) {
    float *values = KILN_NEW(arena, float, (size_t)channels + KILN_CPU_MAX_LANES);
    for (int c = 0; values && c < channels; c++)
        values[c] = constant ? kiln_tensor_floats(constant)[c] : fill;
    return values;
}

static kiln_status resolve_activation(kiln_arena *arena, const kiln_cpu_stage *stage,
                                      kiln_activation activation, kiln_cpu_activation *out) {
    out->function = activation;
    if (activation.kind != KILN_ACT_LEAKY && activation.kind != KILN_ACT_PRELU)
        return NULL;
    const kiln_tensor *slopes =
        activation.kind == KILN_ACT_PRELU ? stage->node->inputs[KILN_CONV_SLOPE] : NULL;
    out->function.kind = KILN_ACT_PRELU;
    out->slopes = by_channel(arena, stage->out.channels, slopes, activation.alpha);
    return out->slopes ? NULL : kiln_no_memory();
}

static bool is_curve(const kiln_cpu_activation *activation) {
    kiln_activation_kind kind = activation->function.kind;
    return kind != KILN_ACT_NONE && kind != KILN_ACT_RELU && kind != KILN_ACT_PRELU &&
           kind != KILN_ACT_CLIP && kind != KILN_ACT_HARD_SWISH;
}

static kiln_status make_epilogue(kiln_arena *arena, const kiln_cpu_stage *stage,
                                 kiln_cpu_epilogue *out) {
    const kiln_node *node = stage->node;
    KILN_TRY(resolve_activation(arena, stage, node->attrs.conv.before_residual, &out->before));
    KILN_TRY(resolve_activation(arena, stage, node->activation, &out->after));
    out->has_curve = is_curve(&out->before) || is_curve(&out->after);
    return NULL;
}

static kiln_status choose_method(kiln_cpu_program *program, kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    if (kiln_cpu_is_depthwise(conv)) {
        kiln_cpu_use_depthwise(program, conv);
    } else if (stage->node->op == KILN_OP_DECONV) {
        return kiln_cpu_use_deconv(program, conv);
    } else if (kiln_cpu_is_stem(stage->node)) {
        kiln_cpu_use_stem(program, conv);
    } else if (kiln_cpu_floats(stage, stage->out) == stage->out.channels) {
        kiln_cpu_use_dense(program, conv);
    } else {
        kiln_cpu_use_direct(program, conv);
        kiln_cpu_try_folding(conv);
        if (!program->without_winograd)
            kiln_cpu_try_winograd(program, conv);
    }
    return NULL;
}

kiln_status kiln_cpu_make_conv(kiln_cpu_program *program, const kiln_node *node,
                               kiln_cpu_stage **out_stage) {
    kiln_arena *arena = kiln_cpu_arena(program);
    kiln_cpu_conv *conv = kiln_cpu_new_stage(program, node, sizeof *conv);
    if (!conv)
        return kiln_no_memory();
    kiln_cpu_stage *stage = *out_stage = &conv->stage;
    stage->window = node->attrs.conv.window;
    stage->residual_view = kiln_cpu_optional_view(program, node, KILN_CONV_RESIDUAL);
    conv->groups = node->attrs.conv.groups;
    conv->depth = stage->in.channels / conv->groups;
    conv->taps = stage->window.size[0] * stage->window.size[1];
    conv->pack = kiln_cpu_pack_taps;
    conv->pack_depth = 1;
    conv->zeros = KILN_NEW(arena, float, stage->in.channels);
    conv->bias = by_channel(arena, stage->out.channels, node->inputs[KILN_CONV_BIAS], 0);
    if (!conv->zeros || !conv->bias)
        return kiln_no_memory();
    KILN_TRY(make_epilogue(arena, stage, &conv->epilogue));
    KILN_TRY(choose_method(program, conv));
    return KILN_APPEND(arena, program->convs, conv);
}
