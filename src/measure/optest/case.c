#include "measure/optest/case.h"

#include "graph/builder.h"

#include <inttypes.h>

const char *const kiln_case_op_names[KILN_CASE_OP_COUNT] = {
    [KILN_CASE_FULLYCONNECTED] = "fullyconnected",
    [KILN_CASE_CONV] = "conv",
    [KILN_CASE_DEPTHWISECONV] = "depthwiseconv",
    [KILN_CASE_AVGPOOL] = "avgpool",
    [KILN_CASE_MAXPOOL] = "maxpool",
    [KILN_CASE_SOFTMAX] = "softmax",
    [KILN_CASE_GEMM] = "gemm",
    [KILN_CASE_RESHAPE] = "reshape",
    [KILN_CASE_RESIZEBILINEAR] = "resizebilinear",
};

const char *const kiln_sampling_names[KILN_SAMPLING_COUNT] = {"plain", "half-pixel", "corners"};

kiln_op_case kiln_default_case(kiln_case_op op, kiln_shape input) {
    return (kiln_op_case){.op = op,
                          .seed = KILN_DEFAULT_CASE_SEED,
                          .input = input,
                          .filters = (int)input.dims[1],
                          .groups = 1,
                          .window = kiln_square_window(1, 1, 0),
                          .alpha = 1};
}

/* ---- As options ---- */

/* Leaves out a pair that is all `usual`. */
static void append_pair(kiln_text *out, const char *option, const int *pair, int usual) {
    if (pair[0] != pair[1])
        kiln_text_printf(out, " --%s %dx%d", option, pair[0], pair[1]);
    else if (pair[0] != usual)
        kiln_text_printf(out, " --%s %d", option, pair[0]);
}

static void append_window(kiln_text *out, const kiln_window *window) {
    const int *before = window->pad_before, *after = window->pad_after;
    append_pair(out, "kernel", window->size, 0);
    append_pair(out, "stride", window->stride, 1);
    append_pair(out, "dilation", window->dilation, 1);
    if (before[0] == after[0] && before[1] == after[1])
        append_pair(out, "pad", before, 0);
    else
        kiln_text_printf(out, " --pad %d,%d,%d,%d", before[0], before[1], after[0], after[1]);
}

static void append_gemm(kiln_text *out, const kiln_op_case *c) {
    const int64_t *dims = c->input.dims;
    kiln_text_printf(out, " --m %" PRId64 " --n %d --k %" PRId64, dims[2], c->filters, dims[3]);
    if (c->alpha != 1)
        kiln_text_printf(out, " --alpha %.9g", c->alpha);
    if (c->beta != 0)
        kiln_text_printf(out, " --beta %.9g", c->beta);
    if (dims[0] != 1)
        kiln_text_printf(out, " --batch %" PRId64, dims[0]);
}

void kiln_case_arguments(const kiln_op_case *c, kiln_text *out) {
    kiln_text_printf(out, "%s", kiln_case_op_names[c->op]);
    if (c->op == KILN_CASE_GEMM) {
        append_gemm(out, c);
        return;
    }
    kiln_text_printf(out, " --shape %s", kiln_shape_name(&c->input).text);
    bool is_pool = c->op == KILN_CASE_AVGPOOL || c->op == KILN_CASE_MAXPOOL;
    if (c->op == KILN_CASE_FULLYCONNECTED || c->op == KILN_CASE_CONV ||
        (c->op == KILN_CASE_DEPTHWISECONV && c->filters != c->input.dims[1]))
        kiln_text_printf(out, " --filters %d", c->filters);
    if (c->op == KILN_CASE_CONV || c->op == KILN_CASE_DEPTHWISECONV || is_pool)
        append_window(out, &c->window);
    if (c->op == KILN_CASE_CONV && c->groups != 1)
        kiln_text_printf(out, " --groups %d", c->groups);
    if (is_pool)
        append_pair(out, "overhang", c->overhang, 0);
    if (c->op == KILN_CASE_AVGPOOL && c->excludes_pads)
        kiln_text_printf(out, " --exclude-pad");
    if (c->op == KILN_CASE_RESHAPE)
        kiln_text_printf(out, " --to %dx%dx%d", c->output[0], c->output[1], c->output[2]);
    if (c->op == KILN_CASE_RESIZEBILINEAR)
        kiln_text_printf(out, " --size %dx%d", c->output[1], c->output[2]);
    if (c->op == KILN_CASE_RESIZEBILINEAR && c->sampling != KILN_SAMPLE_PLAIN)
        kiln_text_printf(out, " --sampling %s", kiln_sampling_names[c->sampling]);
    if (c->is_channels_last && c->op != KILN_CASE_RESHAPE)
        kiln_text_printf(out, " --nhwc");
}

/* ---- As a graph ---- */

kiln_resize_attrs kiln_case_resize(const kiln_op_case *c) {
    kiln_resize_attrs resize = {.kind = KILN_RESIZE_LINEAR, .size = {c->output[1], c->output[2]}};
    for (int i = 0; i < 2; i++) {
        int64_t in = c->input.dims[2 + i], out = resize.size[i];
        resize.step[i] = in;
        resize.denominator[i] = out;
        if (c->sampling == KILN_SAMPLE_HALF_PIXEL) {
            resize.step[i] = 2 * in;
            resize.origin[i] = in - out;
            resize.denominator[i] = 2 * out;
        } else if (c->sampling == KILN_SAMPLE_CORNERS) {
            resize.step[i] = in - 1;
            resize.denominator[i] = kiln_max(out - 1, 1);
        }
    }
    return resize;
}

static kiln_tensor *add_zeros(kiln_builder *b, kiln_shape shape) {
    kiln_tensor *zeros = NULL;
    if (!b->status)
        kiln_builder_check(b, kiln_graph_add_constant(b->graph, KILN_FLOAT32, &shape, &zeros));
    return zeros;
}

static kiln_tensor *emit_conv(kiln_builder *b, const kiln_op_case *c, kiln_tensor *x,
                              kiln_case_graph *built) {
    const int64_t *in = c->input.dims;
    kiln_window window = c->window;
    int groups = c->op == KILN_CASE_DEPTHWISECONV ? (int)in[1] : c->groups;
    if (c->op == KILN_CASE_FULLYCONNECTED) {
        window = kiln_square_window(1, 1, 0);
        window.size[0] = (int)in[2];
        window.size[1] = (int)in[3];
        groups = 1;
    }
    if (b->status || in[1] % groups != 0)
        return kiln_builder_fail(b, "%" PRId64 " channels cannot be split into %d groups", in[1],
                                 groups);
    kiln_shape shape = KILN_SHAPE(c->filters, in[1] / groups, window.size[0], window.size[1]);
    built->weights = add_zeros(b, shape);
    built->bias = add_zeros(b, KILN_SHAPE(c->filters));
    built->terms = b->status ? 0 : kiln_shape_span(&shape, 1, 4);
    return kiln_emit_conv(b, x, built->weights, built->bias, window, groups);
}

static kiln_tensor *emit_pool(kiln_builder *b, const kiln_op_case *c, kiln_tensor *x) {
    kiln_pool_attrs pool = {KILN_POOL_MAX, c->window, {c->overhang[0], c->overhang[1]}};
    if (c->op == KILN_CASE_AVGPOOL)
        pool.kind = c->excludes_pads ? KILN_POOL_MEAN_INSIDE : KILN_POOL_MEAN_PADDED;
    return kiln_emit_pool(b, x, pool);
}

static kiln_tensor *scale_by(kiln_builder *b, kiln_tensor *x, double factor) {
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_LINEAR, (float)factor});
}

static kiln_tensor *emit_gemm(kiln_builder *b, const kiln_op_case *c, kiln_tensor *left,
                              kiln_case_graph *built) {
    const int64_t *in = c->input.dims;
    built->terms = in[3];
    kiln_tensor *right =
        kiln_add_input(b, "B", KILN_FLOAT32, KILN_SHAPE(in[0], 1, in[3], c->filters));
    kiln_tensor *y = kiln_emit(b, KILN_OP_MATMUL, NULL, (kiln_tensor *[]){left, right}, 2);
    y = scale_by(b, y, c->alpha);
    if (c->beta == 0)
        return y;
    kiln_tensor *added = kiln_add_input(b, "C", KILN_FLOAT32, y->shape);
    return kiln_emit_binary(b, KILN_BINARY_ADD, y, scale_by(b, added, c->beta));
}

static kiln_tensor *emit_operator(kiln_builder *b, const kiln_op_case *c, kiln_tensor *x,
                                  kiln_case_graph *built) {
    switch (c->op) {
    case KILN_CASE_AVGPOOL:
    case KILN_CASE_MAXPOOL:
        return emit_pool(b, c, x);
    case KILN_CASE_SOFTMAX:
        return kiln_emit_softmax(b, x, 1);
    case KILN_CASE_GEMM:
        return emit_gemm(b, c, x, built);
    case KILN_CASE_RESHAPE:
        return kiln_emit_reshape(
            b, x, KILN_SHAPE(c->input.dims[0], c->output[0], c->output[1], c->output[2]));
    case KILN_CASE_RESIZEBILINEAR:
        return kiln_emit(b, KILN_OP_RESIZE, &(kiln_attrs){.resize = kiln_case_resize(c)}, &x, 1);
    default:
        return emit_conv(b, c, x, built);
    }
}

kiln_status kiln_case_build(const kiln_op_case *c, kiln_case_graph *out_built) {
    *out_built = (kiln_case_graph){0};
    KILN_TRY(kiln_graph_create(&out_built->graph));
    kiln_builder b = {.graph = out_built->graph};
    const char *name = kiln_case_op_names[c->op];
    const int64_t *in = c->input.dims;
    bool is_channels_last =
        c->is_channels_last && c->op != KILN_CASE_GEMM && c->op != KILN_CASE_RESHAPE;
    kiln_begin_layer(&b, name, name);
    kiln_shape stored = is_channels_last ? KILN_SHAPE(in[0], in[2], in[3], in[1]) : c->input;
    kiln_tensor *x = kiln_add_input(&b, c->op == KILN_CASE_GEMM ? "A" : "x", KILN_FLOAT32, stored);
    if (is_channels_last)
        x = kiln_emit_transpose(&b, x, (const int[]){0, 3, 1, 2});
    kiln_tensor *y = emit_operator(&b, c, x, out_built);
    out_built->output = y->shape;
    if (is_channels_last)
        y = kiln_emit_transpose(&b, y, (const int[]){0, 2, 3, 1});
    kiln_add_output(&b, "y", y);
    kiln_status status = b.status ? kiln_builder_take_status(&b) : kiln_graph_link(b.graph);
    if (status) {
        kiln_graph_destroy(b.graph);
        *out_built = (kiln_case_graph){0};
    }
    return status;
}
