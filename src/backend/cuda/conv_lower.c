/* From a fused convolution to its candidate kernels: choosing tilings, and spelling each out. */
#include "backend/cuda/conv.h"

#include "backend/gpu/lower.h"
#include "base/half.h"

#include <inttypes.h>
#include <math.h>

/* A tiling whose estimate is this many times the best one has no hope, unless the caller asks for
 * more than the usual number. */
#define HOPELESS 1.6

static void define_view(kiln_text *text, const char *name, const kiln_view *view) {
    kiln_cuda_define_type(text, name, view);
    for (int axis = 0; axis < 4; axis++)
        kiln_text_printf(text, "#define %s_STRIDE_%c (%" PRId64 ")\n", name, "NCHW"[axis],
                         kiln_view_stride(view, axis));
}

bool kiln_cuda_has_aligned_channels(const kiln_view *view) {
    int64_t unit = 16 / (int64_t)kiln_dtype_size(view->dtype);
    return view->strides[1] == 1 && view->offset % unit == 0 &&
           kiln_view_stride(view, 0) % unit == 0 && kiln_view_stride(view, 2) % unit == 0 &&
           kiln_view_stride(view, 3) % unit == 0;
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
    kiln_activation own = shared_activation(conv);
    kiln_activation last = conv->window ? conv->window->activation : own;
    kiln_activation before = conv->siblings[0]->attrs.conv.before_residual;
    kiln_gpu_define_activation(text, "ACTIVATION", last);
    kiln_gpu_define_activation(text, "BEFORE_RESIDUAL", before);
    kiln_gpu_define_activation(text, "MID_ACTIVATION", own);
    kiln_gpu_define(text, "HAS_SLOPE",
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
    kiln_gpu_define_pair(text, "UPSAMPLE", upsamples ? out->shape.dims[2] / conv->out_h : 1,
                         upsamples ? out->shape.dims[3] / conv->out_w : 1);
    kiln_gpu_define(text, "POOL", conv->pool);
    kiln_gpu_define(text, "OUT_PITCH", upsamples || conv->pool > 1 ? 0 : even_pitch(out));
    kiln_gpu_define(text, "OUT_IS_ALIGNED", kiln_cuda_has_aligned_channels(out));
    kiln_gpu_define(text, "OUT_IS_RESULT", out->buffer->kind == KILN_BUFFER_OUTPUT);
    kiln_gpu_define(text, "HAS_RESIDUAL", conv->residual != NULL);
    const kiln_view *added =
        conv->residual ? conv->residual : &(const kiln_view){.dtype = KILN_FLOAT16};
    define_view(text, "RESIDUAL", added);
    kiln_gpu_define(text, "RESIDUAL_PITCH", even_pitch(added));
    kiln_gpu_define(text, "RESIDUAL_IS_ALIGNED",
                    added->dtype == KILN_FLOAT16 && kiln_cuda_has_aligned_channels(added));
    int64_t column = 0;
    for (int i = 1; i < KILN_CUDA_MAX_SIBLINGS; i++) {
        bool exists = i < conv->sibling_count;
        column = exists ? column + conv->out[i - 1]->shape.dims[1] : conv->out_c;
        kiln_text_printf(
            text, "#define SIBLING%d_COLUMN %" PRId64 "\n#define SIBLING%d_PITCH %" PRId64 "\n", i,
            column, i, exists ? kiln_view_pitch(conv->out[i]) : 0);
    }
}

static void define_prologue(kiln_text *text, const kiln_cuda_conv *conv) {
    kiln_text_printf(text, "#define PROLOGUE PROLOGUE_%s\n",
                     conv->gate       ? "GATE"
                     : conv->prologue ? "AFFINE"
                                      : "NONE");
    kiln_gpu_define(text, "PROLOGUE_RELU",
                    conv->prologue && conv->prologue->activation.kind == KILN_ACT_RELU);
    kiln_gpu_define(text, "GATE_PITCH", conv->gate ? kiln_view_stride(conv->gate, 0) : 0);
}

/* What every tiling shares. */
static void define_conv(kiln_text *text, const kiln_cuda_conv *conv) {
    const kiln_window *taps = &conv->taps;
    kiln_gpu_define(text, "BATCH", conv->batch);
    kiln_gpu_define(text, "GROUPS", conv->groups);
    kiln_gpu_define(text, "IN_C", conv->in_c);
    kiln_gpu_define(text, "IN_PITCH", conv->in_pitch);
    kiln_gpu_define(text, "OUT_C", conv->out_c);
    kiln_gpu_define_pair(text, "IN", conv->in_h, conv->in_w);
    kiln_gpu_define_pair(text, "OUT", conv->out_h, conv->out_w);
    kiln_gpu_define_pair(text, "KERNEL", taps->size[0], taps->size[1]);
    kiln_gpu_define_pair(text, "STRIDE", taps->stride[0], taps->stride[1]);
    kiln_gpu_define_pair(text, "DILATION", taps->dilation[0], taps->dilation[1]);
    kiln_gpu_define_pair(text, "PAD", taps->pad_before[0], taps->pad_before[1]);
    define_view(text, "IN", conv->in);
    define_prologue(text, conv);
    define_outputs(text, conv);
    define_activations(text, conv);
}

double kiln_cuda_epilogue_instructions(const kiln_cuda_conv *conv) {
    const kiln_node *node = conv->siblings[0];
    bool is_smooth = node->activation.kind > KILN_ACT_CLIP ||
                     node->attrs.conv.before_residual.kind > KILN_ACT_CLIP;
    double per_result = 5 + 8 * is_smooth + 2 * (conv->residual != NULL) +
                        (kiln_cuda_has_aligned_channels(conv->out[0]) ? 0 : 6);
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
    for (int i = 0; shortlist->count == KILN_COUNT_OF(shortlist->items) && i < shortlist->count;
         i++)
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
            items[i].handicap += items[i].variety == taken.variety ? 0.07 : 0.025;
    return taken;
}

static kiln_status add_arguments(kiln_arena *arena, const kiln_cuda_conv *conv,
                                 const kiln_cuda_conv_launch *launch, kiln_gpu_kernel *kernel) {
    kiln_gpu_argument arguments[4 + KILN_CUDA_MAX_SIBLINGS] = {
        {.view = conv->in}, {.kind = KILN_GPU_PACKED}, {.view = conv->residual}};
    kiln_gpu_argument *extra = &arguments[KILN_COUNT_OF(arguments) - 1];
    for (int i = 0; i < KILN_CUDA_MAX_SIBLINGS; i++)
        arguments[3 + i].view = conv->out[i];
    KILN_TRY(kiln_cuda_conv_packings(arena, conv, &launch->layout, &arguments[1].packing,
                                     &extra->packing));
    extra->kind = extra->packing.bytes ? KILN_GPU_PACKED : KILN_GPU_VIEW;
    extra->view = conv->gate;
    if (launch->map.chunk) {
        arguments[0].descriptor = kiln_arena_copy(arena, &launch->map, 1, sizeof launch->map);
        if (!arguments[0].descriptor)
            return kiln_no_memory();
    }
    for (size_t i = 0; i < KILN_COUNT_OF(arguments); i++)
        KILN_TRY(KILN_APPEND(arena, kernel->arguments, arguments[i]));
    return NULL;
}

static kiln_status add_candidate(kiln_arena *arena, const kiln_cuda_conv *conv,
                                 const kiln_cuda_tiling *tiling, kiln_gpu_task *task) {
    kiln_cuda_conv_launch launch = {0};
    define_conv(&launch.definitions, conv);
    tiling->describe(conv, tiling, &launch);
    kiln_gpu_define(&launch.definitions, "GROUP_COLUMNS", launch.layout.group_columns);
    kiln_gpu_define(&launch.definitions, "GROUPS_PER_UNIT", tiling->groups_per_unit);
    kiln_gpu_kernel kernel = {.file = launch.file,
                              .groups = launch.groups,
                              .threads = launch.threads,
                              .shared_bytes = tiling->shared_bytes,
                              .estimate_us = tiling->clocks / KILN_CUDA_CLOCKS_PER_US};
    kiln_status status = add_arguments(arena, conv, &launch, &kernel);
    return kiln_first_failure(
        status, kiln_cuda_add_candidate(arena, kernel, &launch.name, &launch.definitions, task));
}

static kiln_status add_candidates(const kiln_gpu_lowering *lowering, const kiln_cuda_conv *conv,
                                  kiln_gpu_task *task) {
    const kiln_cuda_device *device = (const kiln_cuda_device *)lowering->device;
    kiln_cuda_shortlist shortlist = {.count = 0};
    kiln_cuda_propose_patch(device, conv, &shortlist);
    if (!conv->is_narrow && !conv->window) {
        kiln_cuda_propose_direct(device, conv, &shortlist);
        if (device->has_wgmma) {
            kiln_cuda_propose_wgmma(device, conv, &shortlist);
            kiln_cuda_propose_single(device, conv, &shortlist);
        }
    }
    double best = INFINITY;
    while (shortlist.count > 0 && task->candidates.count < lowering->max_candidates) {
        kiln_cuda_tiling tiling = take_next(&shortlist);
        best = fmin(best, tiling.clocks);
        if (tiling.clocks < best * HOPELESS ||
            lowering->max_candidates > KILN_GPU_DEFAULT_CANDIDATES)
            KILN_TRY(add_candidate(lowering->arena, conv, &tiling, task));
    }
    return NULL;
}

kiln_status kiln_cuda_lower_conv(const kiln_gpu_lowering *lowering, const kiln_node *node,
                                 kiln_gpu_task *task) {
    kiln_cuda_conv conv;
    if (!kiln_cuda_conv_fuse(lowering, node, &conv))
        return NULL;
    if (conv.prologue)
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, conv.prologue));
    for (int i = 0; i < conv.sibling_count; i++)
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, conv.siblings[i]));
    if (conv.tail || conv.window)
        KILN_TRY(KILN_APPEND(lowering->arena, task->nodes, conv.tail ? conv.tail : conv.window));
    return add_candidates(lowering, &conv, task);
}
