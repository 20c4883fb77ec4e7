/* 1x1 convolutions with so few outputs that they would leave many lanes idle. */
#include "backend/cpu/conv.h"

/* What it takes to add up the lanes, in multiplications for each vector. */
#define FOLDING_COST 2

/* Over how many lanes to spread each output channel of a pointwise layer: 1, 2 or 4. */
static int choose_fold(const kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    int lanes = stage->kernels->lanes, channels = stage->out.channels;
    if (!kiln_cpu_is_pointwise(stage->node) || conv->groups > 1)
        return 1;
    for (int fold = 4; fold > 1; fold /= 2) {
        int vectors = kiln_ceil_div(channels * fold, lanes);
        int saved = conv->depth * kiln_ceil_div(channels, lanes) - conv->depth / fold * vectors;
        if ((vectors == 1 || vectors == 3) && conv->depth % fold == 0 &&
            saved >= FOLDING_COST * (vectors + 1))
            return fold;
    }
    return 1;
}

static int64_t folded_width(const kiln_cpu_conv *conv) {
    return kiln_round_up(conv->stage.out.channels * conv->fold, conv->stage.kernels->lanes);
}

static void pack_folded(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                        int count) {
    for (int k = first; k < first + count; k++) {
        float row[2 * KILN_CPU_MAX_LANES];
        float *out = panel->weights + k / conv->fold * folded_width(conv) + k % conv->fold;
        kiln_cpu_gather_weights(conv, panel, k, 1, row, 0);
        for (int c = 0; c < panel->columns; c++)
            out[c * conv->fold] = row[c];
    }
}

static void compute_folded(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    kiln_cpu_panel panel = kiln_cpu_panel_at(conv, 0);
    kiln_cpu_gemm gemm = {.rows = part->end - part->first,
                          .columns = panel.columns,
                          .depth = conv->depth,
                          .a = kiln_cpu_pixel(&part->in, part->first),
                          .row_stride = part->in.pitch,
                          .b = panel.weights,
                          .target = kiln_cpu_target_at(conv, part, &panel, part->first, 1)};
    stage->kernels->folded_gemm(&gemm, conv->fold);
}

void kiln_cpu_try_folding(kiln_cpu_conv *conv) {
    conv->fold = choose_fold(conv);
    if (conv->fold == 1)
        return;
    conv->stage.compute = compute_folded;
    conv->pack = pack_folded;
}
