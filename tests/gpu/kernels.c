/* The portable kernels inside a network, where tensors are channels-last, padded and FP16, with
 * each candidate forced in turn. An operator on its own is the business of tests/operators.
 *
 * Compiling every candidate in both precisions takes minutes, so each case takes one of each. With
 * KILN_TEST_EVERY_KERNEL=I/N, every N-th case from the I-th on takes them all; 0/1 is everything.
 */
#include "backend/gpu/program.h"
#include "base/random.h"
#include "gpu/rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct kernel_case {
    const char *name;
    kiln_tensor *(*emit)(kiln_builder *b, kiln_tensor *x, const struct kernel_case *c);
    int64_t input[4];
    kiln_op op;
    kiln_attrs attrs;
    int filters;
    bool is_bare; /* reads the graph's input and writes its output */
} kernel_case;

#define WINDOW(size, stride, dilation, pad)                                 \
    {                                                                       \
        {size, size}, {stride, stride}, {dilation, dilation}, {pad, pad}, { \
            pad, pad                                                        \
        }                                                                   \
    }

static kiln_tensor *plain(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    return kiln_emit(b, c->op, &c->attrs, &x, 1);
}

/* With every optional part. */
static kiln_tensor *conv(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    const kiln_conv_attrs *attrs = &c->attrs.conv;
    const int *size = attrs->window.size;
    int64_t channels = x->shape.dims[1];
    kiln_shape shape = c->op == KILN_OP_DECONV
                           ? KILN_SHAPE(channels, c->filters / attrs->groups, size[0], size[1])
                           : KILN_SHAPE(c->filters, channels / attrs->groups, size[0], size[1]);
    float gain = 2 / sqrtf((float)kiln_shape_span(&shape, 1, 4));
    kiln_tensor *inputs[] = {x, rig_weights(b, shape, gain),
                             rig_weights(b, KILN_SHAPE(c->filters), 0.3f),
                             rig_weights(b, KILN_SHAPE(c->filters), 1)};
    kiln_tensor *y = kiln_emit(b, c->op, &c->attrs, inputs, KILN_COUNT_OF(inputs));
    KILN_EXPECT_OK(kiln_builder_take_status(b));
    y->producer->activation.kind = KILN_ACT_PRELU;
    y->producer->inputs[KILN_CONV_SLOPE] = rig_weights(b, KILN_SHAPE(c->filters), 1);
    if (kiln_shape_equal(&x->shape, &y->shape)) {
        y->producer->inputs[KILN_CONV_RESIDUAL] = x;
        y->producer->attrs.conv.before_residual.kind = KILN_ACT_MISH;
    }
    return y;
}

static kiln_tensor *local(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    const int64_t *in = x->shape.dims;
    kiln_tensor *weights = rig_weights(b, KILN_SHAPE(in[2], in[3], c->filters, in[1], 3, 3), 0.2f);
    return kiln_emit(b, KILN_OP_LOCAL, &c->attrs, (kiln_tensor *[]){x, weights}, 2);
}

/* Each channel's plane, by a constant and then by a transposed view of itself. */
static kiln_tensor *matmul(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    kiln_tensor *weights = rig_weights(b, KILN_SHAPE(1, 1, x->shape.dims[3], c->filters), 0.2f);
    kiln_tensor *y = kiln_emit(b, KILN_OP_MATMUL, &c->attrs, (kiln_tensor *[]){x, weights}, 2);
    kiln_tensor *flipped = kiln_emit_transpose(b, y, (const int[]){0, 1, 3, 2});
    return kiln_emit(b, KILN_OP_MATMUL, &c->attrs, (kiln_tensor *[]){y, flipped}, 2);
}

static kiln_tensor *squeeze_and_excite(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    (void)c;
    kiln_tensor *mean = kiln_emit_reduce(b, KILN_REDUCE_MEAN, x, 1U << 2 | 1U << 3);
    return kiln_emit_binary(b, KILN_BINARY_MUL, x, mean);
}

/* The parts of the concatenation start at channels that are not aligned. */
static kiln_tensor *affine_in_concat(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    (void)c;
    kiln_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        kiln_tensor *slice = kiln_emit_slice(b, x, 1, 2 * i, 11 - i);
        parts[i] = kiln_emit_affine(b, slice, rig_weights(b, KILN_SHAPE(11 - i), 1),
                                    rig_weights(b, KILN_SHAPE(11 - i), 1));
    }
    return kiln_emit_concat(b, parts, 3, 1);
}

static kiln_tensor *normalize(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    kiln_shape channels = KILN_SHAPE(1, x->shape.dims[1], 1, 1);
    kiln_tensor *inputs[] = {x, rig_weights(b, channels, 1), rig_weights(b, channels, 1)};
    return kiln_emit(b, KILN_OP_NORMALIZE, &c->attrs, inputs, 3);
}

static kiln_tensor *lrn_and_pool(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    x = kiln_emit(b, KILN_OP_LRN, &(kiln_attrs){.lrn = {2, 1, 0.1f, 0.75f, 2, 2}}, &x, 1);
    return kiln_emit_pool(b, x, c->attrs.pool);
}

static kiln_tensor *pool_and_unpool(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    kiln_tensor *inputs[] = {kiln_emit(b, KILN_OP_POOL, &c->attrs, &x, 1),
                             kiln_emit(b, KILN_OP_POOL_INDEX, &c->attrs, &x, 1)};
    return kiln_emit(b, KILN_OP_UNPOOL, &(kiln_attrs){.shape = x->shape}, inputs, 2);
}

static kiln_tensor *top_k_and_gather(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    kiln_tensor *best[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(b, KILN_OP_TOP_K, &c->attrs, &x, 1, best);
    kiln_tensor *again =
        kiln_emit(b, KILN_OP_GATHER_ELEMENTS, &(kiln_attrs){.axis = c->attrs.top_k.axis},
                  (kiln_tensor *[]){x, best[1]}, 2);
    return kiln_emit_binary(b, KILN_BINARY_ADD, best[0], again);
}

static kiln_tensor *integers(kiln_builder *b, kiln_tensor *x, float scale, float shift) {
    x = kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_LINEAR, scale, shift});
    return kiln_emit_cast(b, x, KILN_INT32);
}

/* Taps at random, some of them padding and some past the end. */
static kiln_tensor *sample_picture(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    enum {
        TAP_COUNT = 2 * (9 + 11)
    };
    kiln_tap taps[TAP_COUNT];
    for (int i = 0; i < TAP_COUNT; i++) {
        int32_t weight = (int32_t)(kiln_random_bits(1, i) >> 8);
        taps[i] = (kiln_tap){i * 37 % 160 - 8, i * 53 % 170, weight, KILN_TAP_ONE - weight};
    }
    kiln_tensor *pixels = kiln_emit_cast(b, integers(b, x, 128, 128), KILN_UINT8);
    kiln_tensor *inputs[] = {kiln_emit_reshape(b, pixels, KILN_SHAPE(2, 300)),
                             kiln_add_constant(b, KILN_INT32, KILN_SHAPE(2, 9 + 11, 4), taps)};
    return kiln_emit(b, KILN_OP_SAMPLE_PICTURE, &c->attrs, inputs, 2);
}

/* A first page that is full, and a last one that is not. */
static kiln_tensor *select_boxes(kiln_builder *b, kiln_tensor *x, const kernel_case *c) {
    kiln_attrs attrs = {.select_boxes = {30,
                                         25,
                                         2,
                                         5,
                                         {0, 1, 7500, 750},
                                         {3000, 1, 7500, 750},
                                         .scores = {3750, 1, 7500, 750},
                                         KILN_CENTRE_LOGISTIC,
                                         KILN_SIZE_EXPONENTIAL,
                                         8,
                                         4,
                                         0,
                                         0.5f,
                                         0.1f,
                                         .best_class_only = c->filters,
                                         .capacity = 200}};
    kiln_tensor *inputs[] = {x, rig_weights(b, KILN_SHAPE(2, 2), 9),
                             kiln_add_constant(b, KILN_INT32, KILN_SHAPE(2), (int32_t[]){0, 1})};
    return kiln_emit(b, KILN_OP_SELECT_BOXES, &attrs, inputs, 3);
}

#define CONV(name, op, n, c, h, w, filters, window, groups, is_bare) \
    { name, conv, {n, c, h, w}, op, {.conv = {window, groups}}, filters, is_bare }
#define POOL(name, c, h, w, kind, window)          \
    {                                              \
        name, plain, {2, c, h, w}, KILN_OP_POOL, { \
            .pool = { kind, window, {1, 0} }       \
        }                                          \
    }

static const kernel_case cases[] = {
    CONV("depthwise", KILN_OP_CONV, 2, 20, 9, 11, 20, WINDOW(3, 1, 1, 1), 20, false),
    CONV("depthwise, strided", KILN_OP_CONV, 2, 20, 9, 11, 20, WINDOW(5, 2, 1, 2), 20, false),
    CONV("depthwise, dilated", KILN_OP_CONV, 2, 20, 9, 11, 40, WINDOW(3, 1, 2, 2), 20, false),
    CONV("narrow groups", KILN_OP_CONV, 2, 20, 9, 11, 20, WINDOW(3, 1, 1, 1), 5, false),
    CONV("odd groups", KILN_OP_CONV, 2, 20, 9, 11, 18, WINDOW(3, 2, 1, 0), 2, false),
    CONV("dense", KILN_OP_CONV, 2, 20, 9, 11, 20, WINDOW(3, 1, 1, 1), 1, false),
    CONV("dense, in groups", KILN_OP_CONV, 3, 38, 12, 7, 74, WINDOW(3, 1, 1, 2), 2, false),
    CONV("dense, bare", KILN_OP_CONV, 1, 64, 21, 18, 70, WINDOW(3, 1, 1, 0), 1, true),
    CONV("pointwise", KILN_OP_CONV, 3, 72, 37, 41, 133, WINDOW(1, 1, 1, 0), 1, false),
    CONV("stem", KILN_OP_CONV, 1, 3, 33, 31, 24, WINDOW(7, 2, 1, 3), 1, true),
    CONV("fully connected", KILN_OP_CONV, 3, 20, 7, 7, 37, WINDOW(7, 1, 1, 0), 1, false),
    CONV("fully connected, bare", KILN_OP_CONV, 11, 333, 3, 3, 64, WINDOW(3, 1, 1, 0), 1, true),
    CONV("transposed", KILN_OP_DECONV, 2, 20, 9, 11, 20, WINDOW(5, 3, 1, 1), 1, false),
    CONV("transposed, depthwise", KILN_OP_DECONV, 2, 20, 9, 11, 20, WINDOW(4, 2, 1, 1), 20, false),
    POOL("max pool", 20, 9, 11, KILN_POOL_MAX, WINDOW(3, 1, 1, 1)),
    POOL("wide max pool", 20, 9, 11, KILN_POOL_MAX, WINDOW(13, 1, 1, 6)),
    POOL("mean pool", 20, 9, 11, KILN_POOL_MEAN_PADDED, WINDOW(3, 2, 1, 1)),
    {"local", local, {2, 20, 9, 11}, .attrs.conv = {WINDOW(3, 1, 1, 1), 1}, .filters = 20},
    {"matmul", matmul, {2, 3, 70, 36}, .filters = 45, .is_bare = true},
    {"squeeze and excite", squeeze_and_excite, {2, 20, 9, 11}},
    {"squeeze a large map", squeeze_and_excite, {1, 12, 81, 79}},
    {"affine in a concat", affine_in_concat, {2, 20, 9, 11}},
    {"instance norm", normalize, {2, 20, 9, 11}, .attrs.normalize = {0, 1U << 2 | 1U << 3, 1e-5f}},
    {"instance norm of large planes",
     normalize,
     {2, 5, 93, 91},
     .attrs.normalize = {0, 1U << 2 | 1U << 3, 1e-5f}},
    {"layer norm", normalize, {2, 24, 9, 11}, .attrs.normalize = {0, 1U << 1 | 1U << 3, 1e-5f}},
    {"sum of all", plain, {2, 20, 9, 11}, KILN_OP_REDUCE, {.reduce = {KILN_REDUCE_SUM_ABS, 14}}},
    {"softmax", plain, {2, 20, 9, 11}, KILN_OP_SOFTMAX, {.softmax = {1}}},
    {"long softmax", plain, {1, 9001, 1, 2}, KILN_OP_SOFTMAX, {.softmax = {1, true}}, 0, true},
    {"lrn", plain, {2, 24, 9, 11}, KILN_OP_LRN, {.lrn = {2, 2, 0.3f, 0.75f, 1, -1}}},
    {"lrn and pool", lrn_and_pool, {2, 24, 9, 11}, .attrs.pool = {0, WINDOW(3, 2, 1, 1)}},
    {"yolo", plain, {2, 20, 9, 11}, KILN_OP_YOLO, {.yolo = {10, ~0xcU, 3, 1.1f}}},
    {"bilinear",
     plain,
     {2, 20, 9, 11},
     KILN_OP_RESIZE,
     {.resize = {KILN_RESIZE_LINEAR, {18, 22}, {2, 2}, {-1, -1}, {4, 4}}}},
    {"pad", plain, {2, 20, 9, 11}, KILN_OP_PAD, {.pad = {0, {0, 0, 4, 5}, {0, 0, 5, 6}, 0.5}}},
    {"pad channels", plain, {2, 20, 9, 11}, KILN_OP_PAD, {.pad = {0, {0, 4}, {0, 3}, 0.5}}},
    {"unpool", pool_and_unpool, {2, 5, 9, 11}, .attrs.pool = {0, WINDOW(3, 2, 1, 1)}, 0, true},
    {"top 3", top_k_and_gather, {2, 20, 9, 11}, .attrs.top_k = {1, 3}},
    {"sample picture",
     sample_picture,
     {2, 3, 10, 10},
     .attrs.sample = {9, 11, 3, {{0, 0, 1}, {0, 2, 0}, {3, 0, 1}}, {1, 2, 3}, 127},
     0,
     true},
    {"select boxes", select_boxes, {2, 20, 30, 25}, .is_bare = true},
    {"select best boxes", select_boxes, {2, 20, 30, 25}, .filters = 1, true},
    {"top 300", top_k_and_gather, {2, 1, 1, 2100}, .attrs.top_k = {3, 300}, 0, true},
};

/* A depthwise 1 x 1 convolution: its output is channels-last, and before it comes FP16. */
static kiln_tensor *scale_channels(kiln_builder *b, kiln_tensor *x) {
    int64_t channels = x->shape.dims[1];
    return kiln_emit_conv(b, x, rig_weights(b, KILN_SHAPE(channels, 1, 1, 1), 2), NULL,
                          kiln_square_window(1, 1, 0), (int)channels);
}

static kiln_graph *make_graph(const kernel_case *c) {
    kiln_builder b = rig_begin();
    const int64_t *in = c->input;
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, KILN_SHAPE(in[0], in[1], in[2], in[3]));
    if (c->is_bare)
        return rig_end(&b, c->emit(&b, x, c));
    return rig_end(&b, scale_channels(&b, c->emit(&b, scale_channels(&b, x), c)));
}

/* Returns the most candidates that a step has. */
static int check_candidate(kiln_device *device, const kernel_case *c, kiln_precision precision,
                           int candidate, int *failures) {
    char number[16];
    snprintf(number, sizeof number, "%d", candidate);
    setenv("KILN_GPU_CANDIDATE", number, 1);
    kiln_graph *graph = make_graph(c);
    rig r = rig_build(device, graph, (kiln_compile_options){precision});
    int overflow = rig_run(&r), most = 0;
    double error = rig_disagreement(&r, graph);
    bool is_half = precision == KILN_PRECISION_FP16;
    bool is_wrong = overflow != KILN_NO_OVERFLOW || error > (is_half ? 4e-3 : 1e-5);
    if (is_wrong)
        printf("%s, %s: off by %g, overflow at %d\n", c->name, is_half ? "FP16" : "FP32", error,
               overflow);
    const kiln_gpu_lowered *lowered = &((const kiln_gpu_program *)r.program)->lowered;
    for (int i = 0; i < lowered->tasks.count; i++) {
        most = kiln_max(most, lowered->tasks.items[i].candidates.count);
        if (is_wrong)
            printf("    %s\n", lowered->plan->steps.items[i]->kernel);
    }
    *failures += is_wrong;
    rig_free(&r);
    kiln_graph_destroy(graph);
    return most;
}

static void every_case_agrees_with_the_reference(void **state) {
    static const kiln_precision precisions[] = {KILN_PRECISION_FP16, KILN_PRECISION_FP32};
    kiln_device *device = *state;
    const char *share = getenv("KILN_TEST_EVERY_KERNEL");
    char *slash = NULL;
    int first = share ? (int)strtol(share, &slash, 10) : 0, failures = 0;
    int step = share && *slash ? (int)kiln_max(strtol(slash + 1, NULL, 10), 1) : 1;
    for (int i = first; i < (int)KILN_COUNT_OF(cases); i += step) {
        if (!share)
            check_candidate(device, &cases[i], precisions[i % 4 == 3], i % 3, &failures);
        for (size_t p = 0; share && p < KILN_COUNT_OF(precisions); p++) {
            for (int candidate = 0, count = 1; candidate < count; candidate++)
                count = check_candidate(device, &cases[i], precisions[p], candidate, &failures);
        }
    }
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_case_agrees_with_the_reference)};
    return rig_run_on_gpus(tests, KILN_COUNT_OF(tests));
}
