/* Seeded stacks of layers, on each instruction set and on several thread counts. The caches are
 * said to be tiny, so that small layers are blocked, split and chained as large ones would be.
 *
 *   test_cpu_layers [STACKS] */
#include "backend/cpu/program.h"
#include "base/random.h"
#include "base/text.h"
#include "graph/builder.h"
#include "support/expect.h"
#include "support/run.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Bounds a layer's multiplications, since the reference kernels are slow. */
#define MOST_WORK 3000000

static uint32_t stack_count = 120;
static kiln_cpu_machine machine;
static kiln_text kernels_seen;

typedef struct dice {
    uint32_t seed, rolls;
} dice;

static int roll(dice *d, int low, int high) {
    return low + (int)(kiln_random_bits(d->seed, d->rolls++) % (uint32_t)(high - low + 1));
}

#define PICK(d, ...) ((int[]){__VA_ARGS__})[roll(d, 0, KILN_COUNT_OF(((int[]){__VA_ARGS__})) - 1)]

static kiln_tensor *random_constant(kiln_builder *b, dice *d, kiln_shape shape, float size) {
    kiln_tensor *constant;
    KILN_EXPECT_OK(kiln_graph_add_constant(b->graph, KILN_FLOAT32, &shape, &constant));
    kiln_random_fill(roll(d, 0, 1 << 30), -size, size, constant->values->data,
                     kiln_shape_elements(&shape));
    return constant;
}

/* Mostly square, and never larger than the padded input. */
static kiln_window random_window(dice *d, const kiln_shape *shape, int size) {
    kiln_window w = kiln_square_window(size, PICK(d, 1, 1, 1, 1, 2), size / 2);
    bool is_odd = roll(d, 0, 4) == 0;
    for (int axis = 0; axis < 2; axis++) {
        if (is_odd) {
            w.size[axis] = PICK(d, size, size, size, 2);
            w.stride[axis] = PICK(d, 1, 1, 1, 3);
            w.dilation[axis] = PICK(d, 1, 2);
            w.pad_before[axis] = roll(d, 0, 3);
            w.pad_after[axis] = roll(d, 0, 3);
        }
        int extent = w.dilation[axis] * (w.size[axis] - 1) + 1;
        w.pad_after[axis] =
            kiln_max(w.pad_after[axis], extent - shape->dims[2 + axis] - w.pad_before[axis]);
    }
    return w;
}

static kiln_tensor *add_conv(kiln_builder *b, dice *d, kiln_tensor *x, bool is_depthwise) {
    int64_t in = x->shape.dims[1], elements = kiln_shape_elements(&x->shape);
    int size = is_depthwise ? PICK(d, 3, 3, 4, 5, 7) : PICK(d, 1, 1, 1, 3, 3, 3, 5);
    int64_t groups = is_depthwise ? in : in % 2 == 0 && roll(d, 0, 5) == 0 ? 2 : 1;
    int64_t each = is_depthwise ? 1 : PICK(d, 3, 16, 24, 33, 64, 72, 128, 192);
    each = kiln_max(1, kiln_min(each, MOST_WORK / (elements * size * size)));
    int members = PICK(d, 1, 1, 2, 4, 8);
    if (is_depthwise && in % members == 0) {
        groups = in / members;
        each = members;
    }
    kiln_window w = random_window(d, &x->shape, size);
    int64_t out = each * groups, depth = in / groups;
    float scale = 2 / sqrtf((float)(depth * w.size[0] * w.size[1]));
    bool is_transposed = roll(d, 0, 9) == 0 && x->shape.dims[2] > 8 && x->shape.dims[3] > 8;
    kiln_shape filters = is_transposed ? KILN_SHAPE(in, each, w.size[0], w.size[1])
                                       : KILN_SHAPE(out, depth, w.size[0], w.size[1]);
    kiln_tensor *weights = random_constant(b, d, filters, scale);
    kiln_tensor *inputs[] = {x, weights, random_constant(b, d, KILN_SHAPE(out), 0.2f)};
    return kiln_emit(b, is_transposed ? KILN_OP_DECONV : KILN_OP_CONV,
                     &(kiln_attrs){.conv = {w, groups}}, inputs, 3);
}

static kiln_tensor *add_shuffle(kiln_builder *b, dice *d, kiln_tensor *x) {
    int32_t indices[40];
    int count = roll(d, 1, KILN_COUNT_OF(indices)), channels = x->shape.dims[1];
    for (int i = 0; i < count; i++)
        indices[i] = roll(d, -channels, channels - 1);
    kiln_tensor *inputs[] = {x, kiln_add_constant(b, KILN_INT32, KILN_SHAPE(count), indices)};
    return kiln_emit(b, KILN_OP_GATHER, &(kiln_attrs){.axis = 1}, inputs, 2);
}

/* A gate from the picture's own means, or a batch norm and a ReLU. */
static kiln_tensor *add_scaling(kiln_builder *b, dice *d, kiln_tensor *x) {
    if (roll(d, 0, 1)) {
        kiln_tensor *gate = kiln_emit_reduce(b, KILN_REDUCE_MEAN, x, 1U << 2 | 1U << 3);
        gate = kiln_emit_activation(b, gate, (kiln_activation){KILN_ACT_SIGMOID});
        return kiln_emit_binary(b, KILN_BINARY_MUL, gate, x);
    }
    kiln_shape channels = KILN_SHAPE(x->shape.dims[1]);
    kiln_tensor *scale = random_constant(b, d, channels, 2);
    x = kiln_emit_affine(b, x, scale, random_constant(b, d, channels, 1));
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_RELU});
}

/* Whether every place of the window surely meets the input, so that it has a maximum. */
static bool is_never_empty(const kiln_window *w) {
    bool is_plain_square = w->dilation[0] * w->dilation[1] == 1 && w->size[0] == w->size[1];
    return is_plain_square && w->pad_before[0] == w->size[0] / 2 &&
           w->pad_before[0] + w->pad_after[0] <= w->size[0] && w->pad_before[1] < 2 &&
           w->pad_after[1] < 2;
}

static kiln_tensor *add_pool(kiln_builder *b, dice *d, kiln_tensor *x) {
    kiln_window w = random_window(d, &x->shape, PICK(d, 2, 3, 3, 9));
    int mean = PICK(d, KILN_POOL_MEAN_INSIDE, KILN_POOL_MEAN_PADDED);
    return kiln_emit_pool(b, x, (kiln_pool_attrs){is_never_empty(&w) ? KILN_POOL_MAX : mean, w});
}

static kiln_tensor *add_lrn(kiln_builder *b, kiln_tensor *x) {
    return kiln_emit(b, KILN_OP_LRN, &(kiln_attrs){.lrn = {2, 2, 0.1f, 0.75f, 1, -1}}, &x, 1);
}

static kiln_tensor *add_power(kiln_builder *b, dice *d, kiln_tensor *x) {
    const float exponents[] = {2, 3, 0.5f, -0.5f};
    x = kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_CLIP, 0.25f, 2});
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_POWER, exponents[roll(d, 0, 3)]});
}

/* A convolution and an activation, and perhaps a residual. */
static kiln_tensor *add_block(kiln_builder *b, dice *d, kiln_tensor *x, bool is_depthwise) {
    kiln_tensor *y = add_conv(b, d, x, is_depthwise);
    kiln_activation activation = {
        PICK(d, KILN_ACT_RELU, KILN_ACT_RELU, KILN_ACT_LEAKY, KILN_ACT_MISH), 0.1f};
    y = kiln_emit_activation(b, y, activation);
    if (kiln_shape_equal(&x->shape, &y->shape) && roll(d, 0, 1))
        y = kiln_emit_activation(b, kiln_emit_binary(b, KILN_BINARY_ADD, x, y), activation);
    return y;
}

static kiln_tensor *add_layer(kiln_builder *b, dice *d, kiln_tensor *x) {
    switch (roll(d, 0, 11)) {
    case 0:
    case 1:
        return add_pool(b, d, x);
    case 2:
        return roll(d, 0, 1) ? add_shuffle(b, d, x) : add_lrn(b, x);
    case 3:
        return roll(d, 0, 1) ? add_power(b, d, x) : add_block(b, d, x, true);
    case 4:
        return add_block(b, d, x, true);
    case 10:
    case 11:
        return add_block(b, d, add_scaling(b, d, x), false);
    default:
        return add_block(b, d, x, false);
    }
}

static kiln_graph *random_stack(uint32_t seed) {
    dice d = {seed};
    kiln_builder b = {0};
    KILN_EXPECT_OK(kiln_graph_create(&b.graph));
    kiln_begin_layer(&b, "stack", "test");
    int channels = PICK(&d, 3, 3, 16, 19, 32, 72), most = channels < 32 ? 45 : 20;
    kiln_shape shape = KILN_SHAPE(PICK(&d, 1, 1, 2, 3), channels);
    for (; shape.rank < 4; shape.rank++)
        shape.dims[shape.rank] = seed % 16 ? roll(&d, 1, most) : 1;
    kiln_tensor *x = kiln_add_input(&b, "x", KILN_FLOAT32, shape);
    x = channels > 3 ? kiln_emit_activation(&b, x, (kiln_activation){KILN_ACT_RELU}) : x;
    for (int layers = roll(&d, 1, 4); layers > 0; layers--)
        x = add_layer(&b, &d, x);
    kiln_add_output(&b, "y", x);
    KILN_EXPECT_OK(kiln_builder_take_status(&b));
    KILN_EXPECT_OK(kiln_graph_link(b.graph));
    return b.graph;
}

static kiln_status compile_for_machine(kiln_device *device, kiln_graph *graph,
                                       const kiln_compile_options *options,
                                       kiln_program **out_program) {
    KILN_TRY(kiln_cpu_compile(&machine, device, graph, options, out_program));
    const kiln_plan *plan = (*out_program)->plan;
    for (int i = 0; i < plan->steps.count; i++)
        kiln_text_printf(&kernels_seen, "%s\n", plan->steps.items[i]->kernel);
    return NULL;
}

/* Every device must agree with the reference, and have the same bits as the first. */
static kiln_status check_stack(kiln_arena *arena, const kiln_graph *graph,
                               kiln_device *const *devices, int count) {
    const kiln_tensor *y = graph->outputs.items[0].tensor;
    const kiln_compile_options options = {KILN_PRECISION_FP32};
    void **inputs, **expected, **first = NULL, **outputs;
    KILN_TRY(kiln_test_make_inputs(arena, graph, 1, &inputs));
    KILN_TRY(kiln_test_evaluate(arena, graph, inputs, &expected));
    const char *const isas[] = {"plain", "avx2", ""}; /* the last is the processor's widest */
    for (size_t isa = 0; isa < KILN_COUNT_OF(isas); isa++) {
        setenv("KILN_CPU_ISA", isas[isa], 1);
        kiln_status refusal = kiln_cpu_detect(&machine);
        if (refusal) { /* of another architecture */
            kiln_status_free(refusal);
            continue;
        }
        machine.l1_floats = 1 << 10;
        machine.l2_floats = (int64_t)1 << (12 + graph->nodes.count % 4);
        for (int i = 0; i < count; i++) {
            KILN_TRY(kiln_test_run(arena, devices[i], graph, &options, inputs, &outputs));
            KILN_TRY(kiln_test_compare(y, expected[y->id], outputs[0], KILN_PRECISION_FP32));
            first = i == 0 ? outputs : first;
            if (memcmp(first[0], outputs[0], kiln_tensor_bytes(y)) != 0)
                return kiln_fail(KILN_DEVICE_ERROR, "the thread count changes the result");
        }
    }
    return first ? NULL : kiln_fail(KILN_DEVICE_ERROR, "no instruction set ran");
}

static void expect_every_kernel_seen(void) {
    const char *const wanted[] = {"winograd 4x4", "winograd 6x6",    "dense",       "deconv",
                                  "stem + ",      "+ depthwise",     "+ pointwise", "+ pool",
                                  "+ direct",     "+ winograd",      "+ lrn",       "small groups",
                                  "+ shuffle",    "scaled pointwise"};
    for (size_t i = 0; i < KILN_COUNT_OF(wanted); i++)
        if (!strstr(kernels_seen.data, wanted[i]))
            fail_msg("no stack ran '%s'", wanted[i]);
}

static void stacks_match_the_reference(void **state) {
    (void)state;
    kiln_backend backend = kiln_cpu_backend;
    backend.compile = compile_for_machine;
    const int threads[] = {1, 4, 7};
    kiln_device *devices[KILN_COUNT_OF(threads)];
    for (size_t i = 0; i < KILN_COUNT_OF(threads); i++) {
        KILN_EXPECT_OK(kiln_test_open_device("cpu", threads[i], &devices[i]));
        devices[i]->backend = &backend;
    }
    for (uint32_t seed = 0; seed < stack_count; seed++) {
        kiln_arena arena = {0};
        kiln_graph *graph = random_stack(seed);
        kiln_status status = check_stack(&arena, graph, devices, KILN_COUNT_OF(devices));
        kiln_graph_destroy(graph);
        kiln_arena_free(&arena);
        KILN_EXPECT_OK(kiln_annotate(status, "stack %u on %s", seed, machine.kernels->name));
    }
    for (size_t i = 0; i < KILN_COUNT_OF(devices); i++)
        backend.close(devices[i]);
    expect_every_kernel_seen();
    kiln_text_free(&kernels_seen);
}

int main(int count, char **arguments) {
    if (count > 1)
        stack_count = strtoul(arguments[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(stacks_match_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
