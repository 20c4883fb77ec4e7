/* From a fused convolution to its candidate kernels: choosing tilings, and spelling each out. */
#include "backend/cuda/conv.h"

#include "base/half.h"

#include <inttypes.h>
#include <math.h>

#define CLOCKS_PER_US 1750.0
#define LONG_KERNEL_US 12

void kiln_cuda_define(kiln_text *text, const char *name, int64_t value) {
    kiln_text_printf(text, "#define %s %" PRId64 "\n", name, value);
}

static void define_pair(kiln_text *text, const char *name, int64_t height, int64_t width) {
    kiln_text_printf(text, "#define %s_H %" PRId64 "\n#define %s_W %" PRId64 "\n", name, height,
                     name, width);
}

/* The stride of a dimension of size 1 is never used. Writing 0 lets more layers share a binary. */
static int64_t stride_of(const kiln_view *view, int axis) {
    return view->shape.dims[axis] > 1 ? view->strides[axis] : 0;
}

static void define_view(kiln_text *text, const char *name, const kiln_view *view) {
    kiln_text_printf(text, "#define %s_TYPE %s\n", name,
                     view->dtype == KILN_FLOAT16 ? "ushort" : "float");
    for (int axis = 0; axis < 4; axis++)
        kiln_text_printf(text, "#define %s_STRIDE_%c (%" PRId64 ")\n", name, "NCHW"[axis],
                         stride_of(view, axis));
}

/* Whether eight channels from any multiple of eight are one aligned vector. */
static bool has_aligned_channels(const kiln_view *view) {
    int64_t unit = 16 / (int64_t)kiln_dtype_size(view->dtype);
    return view->strides[1] == 1 && view->offset % unit == 0 && stride_of(view, 0) % unit == 0 &&
           stride_of(view, 2) % unit == 0 && stride_of(view, 3) % unit == 0;
}

/* The distance between pixels if it is the same across rows and images, else 0. */
static int64_t even_pitch(const kiln_view *view) {
    static const int axes[] = {3, 2, 0};
    int64_t pitch = 0, pixels = 1;
    for (size_t i = 0; i < KILN_COUNT_OF(axes); i++) {
        if (pixels == 1)
            pitch = view->strides[axes[i]];
        else if (view->shape.dims[axes[i]] > 1 && view->strides[axes[i]] != pitch * pixels)
            return 0;
        pixels *= view->shape.dims[axes[i]];
    }
    return pitch;
}

static kiln_activation shared_activation(const kiln_cuda_conv *conv) {
    kiln_activation first = conv->siblings[0]->activation;
    for (int i = 1; i < conv->sibling_count; i++)
        if (!kiln_cuda_same_activation(conv->siblings[i]->activation, first))
            return (kiln_activation){KILN_ACT_PRELU};
    return first;
}

static void define_activations(kiln_text *text, const kiln_cuda_conv *conv) {
    kiln_activation own = shared_activation(conv),
                    last = conv->window ? conv->window->activation : own;
    kiln_activation before = conv->siblings[0]->attrs.conv.before_residual;
    kiln_gpu_define_activation(text, "ACTIVATION", last);
    kiln_gpu_define_activation(text, "BEFORE_RESIDUAL", before);
    kiln_gpu_define_activation(text, "MID_ACTIVATION", own);
    kiln_cuda_define(text, "HAS_SLOPE",
                     own.kind == KILN_ACT_PRELU || last.kind == KILN_ACT_PRELU ||
                         before.kind == KILN_ACT_PRELU);
    if (!conv->tail || conv->tail->op != KILN_OP_YOLO)
        return;
    const kiln_yolo_attrs *yolo = &conv->tail->attrs.yolo;
    kiln_gpu_define_activation(text, "YOLO_SIGMOID", (kiln_activation){KILN_ACT_SIGMOID});
    kiln_text_printf(text,
                     "#define YOLO_ENTRIES %d\n#define YOLO_SIGMOID_ENTRIES %uu\n"
                     "#define YOLO_CENTRE_ENTRIES %uu\n#define YOLO_SCALE __uint_as_float(%uu)\n",
                     yolo->entries, yolo->sigmoid_entries, yolo->centre_entries,
                     (kiln_float_bits){.value = yolo->scale_xy}.bits);
}

static void define_outputs(kiln_text *text, const kiln_cuda_conv *conv) {
    const kiln_view *out = conv->out[0];
    bool upsamples = conv->tail && conv->tail->op == KILN_OP_RESIZE;
    define_view(text, "OUT", out);
    define_pair(text, "UPSAMPLE", upsamples ? out->shape.dims[2] / conv->out_h : 1,
                upsamples ? out->shape.dims[3] / conv->out_w : 1);
    kiln_cuda_define(text, "POOL", conv->pool);
    kiln_cuda_define(text, "OUT_PITCH", upsamples || conv->pool > 1 ? 0 : even_pitch(out));
    kiln_cuda_define(text, "OUT_IS_ALIGNED", has_aligned_channels(out));
    kiln_cuda_define(text, "OUT_IS_RESULT", out->buffer->kind == KILN_BUFFER_OUTPUT);
    kiln_cuda_define(text, "HAS_RESIDUAL", conv->residual != NULL);
    const kiln_view *added =
        conv->residual ? conv->residual : &(const kiln_view){.dtype = KILN_FLOAT16};
    define_view(text, "RESIDUAL", added);
    kiln_cuda_define(text, "RESIDUAL_PITCH", even_pitch(added));
    kiln_cuda_define(text, "RESIDUAL_IS_ALIGNED",
                     added->dtype == KILN_FLOAT16 && has_aligned_channels(added));
    int64_t column = 0;
    for (int i = 1; i < KILN_CUDA_MAX_SIBLINGS; i++) {
        bool exists = i < conv->sibling_count;
        column = exists ? column + conv->out[i - 1]->shape.dims[1] : conv->out_c;
        kiln_text_printf(
            text, "#define SIBLING%d_COLUMN %" PRId64 "\n#define SIBLING%d_PITCH %" PRId64 "\n", i,
            column, i, exists ? kiln_view_pitch(conv->out[i]) : 0);
    }
}

/* What every tiling shares. */
static void define_conv(kiln_text *text, const kiln_cuda_conv *conv) {
    const kiln_window *taps = &conv->taps;
    kiln_cuda_define(text, "BATCH", conv->batch);
    kiln_cuda_define(text, "GROUPS", conv->groups);
    kiln_cuda_define(text, "IN_C", conv->in_c);
    kiln_cuda_define(text, "IN_PITCH", conv->in_pitch);
    kiln_cuda_define(text, "OUT_C", conv->out_c);
    define_pair(text, "IN", conv->in_h, conv->in_w);
    define_pair(text, "OUT", conv->out_h, conv->out_w);
    define_pair(text, "KERNEL", taps->size[0], taps->size[1]);
    define_pair(text, "STRIDE", taps->stride[0], taps->stride[1]);
    define_pair(text, "DILATION", taps->dilation[0], taps->dilation[1]);
    define_pair(text, "PAD", taps->pad_before[0], taps->pad_before[1]);
    define_view(text, "IN", conv->in);
    define_outputs(text, conv);
    define_activations(text, conv);
}

double kiln_cuda_epilogue_instructions(const kiln_cuda_conv *conv) {
    const kiln_node *node = conv->siblings[0];
    bool is_smooth = node->activation.kind > KILN_ACT_CLIP ||
                     node->attrs.conv.before_residual.kind > KILN_ACT_CLIP;
    double per_result = 5 + 8 * is_smooth + 2 * (conv->residual != NULL) +
                        (has_aligned_channels(conv->out[0]) ? 0 : 6);
    if (conv->tail && conv->tail->op == KILN_OP_YOLO)
        per_result += 12;
    return conv->pool > 1 ? 1.5 + per_result / 2 : per_result;
}

double kiln_cuda_memory_clocks(const kiln_cuda_conv *conv) {
    enum {
        BYTES_PER_CLOCK = 1600,
        CACHED_BYTES_PER_CLOCK = 3000,
        CACHED_BYTES = 24 << 20
    };
    const kiln_view *out = conv->out[0];
    double results = (double)out->shape.dims[0] * out->shape.dims[2] * out->shape.dims[3] *
                     conv->groups * conv->out_c;
    double bytes =
        (double)kiln_shape_elements(&conv->in->shape) * kiln_dtype_size(conv->in->dtype) +
        results * (kiln_dtype_size(out->dtype) + (conv->residual ? 2 : 0)) +
        2.0 * conv->groups * conv->out_c * conv->in_c * kiln_cuda_tap_count(conv);
    return bytes / (bytes < CACHED_BYTES ? CACHED_BYTES_PER_CLOCK : BYTES_PER_CLOCK);
}

void kiln_cuda_propose(kiln_cuda_shortlist *shortlist, const kiln_cuda_tiling *tiling) {
    if (shortlist->count < (int)KILN_COUNT_OF(shortlist->items))
        shortlist->items[shortlist->count++] = *tiling;
    else if (tiling->clocks < shortlist->items[shortlist->worst].clocks)
        shortlist->items[shortlist->worst] = *tiling;
    else
        return;
    for (int i = 0; i < shortlist->count; i++)
        if (shortlist->items[i].clocks > shortlist->items[shortlist->worst].clocks)
            shortlist->worst = i;
}

/* Takes the best guess out of the list. The model's errors are alike for tilings that are alike, so
 * each one taken makes its kin less attractive. */
static kiln_cuda_tiling take_next(kiln_cuda_shortlist *shortlist) {
    kiln_cuda_tiling *items = shortlist->items, *best = items;
    for (int i = 1; i < shortlist->count; i++)
        if (items[i].clocks * (1 + items[i].handicap) < best->clocks * (1 + best->handicap))
            best = &items[i];
    kiln_cuda_tiling taken = *best;
    *best = items[--shortlist->count];
    for (int i = 0; i < shortlist->count; i++)
        if (items[i].describe == taken.describe)
            items[i].handicap += items[i].variety == taken.variety ? 0.1 : 0.02;
    return taken;
}

static kiln_status add_arguments(kiln_arena *arena, const kiln_cuda_conv *conv,
                                 const kiln_cuda_conv_launch *launch, kiln_gpu_kernel *kernel) {
    kiln_gpu_argument arguments[4 + KILN_CUDA_MAX_SIBLINGS] = {
        {.view = conv->in}, {.kind = KILN_GPU_PACKED}, {.view = conv->residual}};
    kiln_gpu_argument *window = &arguments[KILN_COUNT_OF(arguments) - 1];
    for (int i = 0; i < KILN_CUDA_MAX_SIBLINGS; i++)
        arguments[3 + i].view = conv->out[i];
    KILN_TRY(kiln_cuda_conv_packings(arena, conv, &launch->layout, &arguments[1].packing,
                                     &window->packing));
    if (window->packing.bytes)
        window->kind = KILN_GPU_PACKED;
    if (launch->map.chunk) {
        arguments[0].descriptor = kiln_arena_copy(arena, &launch->map, 1, sizeof launch->map);
        if (!arguments[0].descriptor)
            return kiln_no_memory();
    }
    for (size_t i = 0; i < KILN_COUNT_OF(arguments) - !launch->takes_window; i++)
        KILN_TRY(KILN_APPEND(arena, kernel->arguments, arguments[i]));
    return NULL;
}

static kiln_status add_candidate(kiln_arena *arena, const kiln_cuda_conv *conv,
                                 const char *shared_definitions, const kiln_cuda_tiling *tiling,
                                 kiln_gpu_task *task) {
    kiln_cuda_conv_launch launch = {0};
    tiling->describe(conv, tiling, &launch);
    kiln_cuda_define(&launch.definitions, "GROUP_COLUMNS", launch.layout.group_columns);
    kiln_cuda_define(&launch.definitions, "GROUPS_PER_UNIT", tiling->groups_per_unit);
    kiln_cuda_define(&launch.definitions, "SHARED_BYTES", tiling->shared_bytes);
    kiln_gpu_kernel kernel = {.file = launch.file,
                              .groups = launch.groups,
                              .threads = launch.threads,
                              .shared_bytes = tiling->shared_bytes,
                              .cluster = launch.cluster,
                              .estimate_us = tiling->clocks / CLOCKS_PER_US};
    if (!launch.name.failed && !launch.definitions.failed) {
        kernel.name = kiln_arena_strndup(arena, launch.name.data, launch.name.length);
        kernel.definitions =
            kiln_arena_printf(arena, "%s%s", shared_definitions, launch.definitions.data);
    }
    kiln_text_free(&launch.name);
    kiln_text_free(&launch.definitions);
    if (!kernel.name || !kernel.definitions)
        return kiln_no_memory();
    KILN_TRY(add_arguments(arena, conv, &launch, &kernel));
    return KILN_APPEND(arena, task->candidates, kernel);
}

/* The model is better at long kernels, which are also dearer to compile and to time. */
static int wanted_count(const kiln_gpu_lowering *lowering, double best_clocks) {
    bool is_long = best_clocks > LONG_KERNEL_US * CLOCKS_PER_US;
    return is_long ? (int)kiln_ceil_div(2 * lowering->max_candidates, 3) : lowering->max_candidates;
}

static kiln_status add_candidates(const kiln_gpu_lowering *lowering, const kiln_cuda_conv *conv,
                                  kiln_gpu_task *task) {
    const kiln_cuda_device *device = (const kiln_cuda_device *)lowering->device;
    kiln_cuda_shortlist shortlist = {.count = 0};
    kiln_cuda_propose_patch(device, conv, &shortlist);
    if (!conv->is_narrow && !conv->window) {
        kiln_cuda_propose_direct(device, conv, &shortlist);
        if (device->has_wgmma)
            kiln_cuda_propose_wgmma(device, conv, &shortlist);
    }
    kiln_text definitions = {0};
    define_conv(&definitions, conv);
    kiln_status status = definitions.failed ? kiln_no_memory() : NULL;
    double best = INFINITY;
    while (!status && shortlist.count > 0 &&
           task->candidates.count < wanted_count(lowering, best)) {
        kiln_cuda_tiling tiling = take_next(&shortlist);
        best = fmin(best, tiling.clocks);
        if (tiling.clocks < best * (1 + 0.04 * lowering->max_candidates)) /* else it has no hope */
            status = add_candidate(lowering->arena, conv, definitions.data, &tiling, task);
    }
    kiln_text_free(&definitions);
    return status;
}

kiln_status kiln_cuda_conv_lower(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                 kiln_gpu_task *task) {
    kiln_cuda_conv conv;
    kiln_cuda_conv_fuse(lowering, node, &conv);
    for (int i = 0; i < conv.sibling_count; i++)
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, conv.siblings[i]));
    if (conv.tail || conv.window)
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, conv.tail ? conv.tail : conv.window));
    return add_candidates(lowering, &conv, task);
}
