/* The reference kernels against answers worked out from the operators' definitions. The inputs are
 * constants, so the builder runs each kernel at once. */
#include "graph/element.h"
#include "graph/fixture.h"
#include "graph/ops.h"

#define FLOATS(shape, ...) kiln_add_constant(b, KILN_FLOAT32, shape, (float[]){__VA_ARGS__})
#define INTEGERS(shape, ...) kiln_add_constant(b, KILN_INT64, shape, (int64_t[]){__VA_ARGS__})
#define MAP(height, width) KILN_SHAPE(1, 1, height, width)
#define EMIT(op, attrs, ...)                                \
    kiln_emit(b, op, attrs, (kiln_tensor *[]){__VA_ARGS__}, \
              KILN_COUNT_OF(((kiln_tensor *[]){__VA_ARGS__})))
#define EXPECT(tensor, ...)                                                                     \
    expect_values(b, tensor, (double[]){__VA_ARGS__}, KILN_COUNT_OF(((double[]){__VA_ARGS__})), \
                  __LINE__)

static void expect_values(kiln_builder *b, const kiln_tensor *tensor, const double *expected,
                          int64_t count, int line) {
    KILN_EXPECT_OK(kiln_builder_take_status(b));
    assert_int_equal(kiln_shape_elements(&tensor->shape), count);
    for (int64_t i = 0; i < count; i++) {
        double actual = kiln_load_real(tensor->dtype, tensor->values->data, i);
        if (!(fabs(actual - expected[i]) <= 2e-6 * fmax(fabs(expected[i]), 1)))
            fail_msg("line %d: element %d is %.8g, not %.8g", line, (int)i, actual, expected[i]);
    }
}

static kiln_tensor *one_to_nine(kiln_builder *b) {
    return FLOATS(MAP(3, 3), 1, 2, 3, 4, 5, 6, 7, 8, 9);
}

static void convolves(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = one_to_nine(b), *weights = FLOATS(MAP(2, 2), 1, 10, 100, 1000);
    kiln_window window = kiln_square_window(2, 1, 0);
    EXPECT(kiln_emit_conv(b, x, weights, NULL, window, 1), 5421, 6532, 8754, 9865);
    EXPECT(kiln_emit_conv(b, x, weights, NULL, kiln_square_window(2, 2, 1), 1), 1000, 3200, 7040,
           9865);
    window.dilation[0] = window.dilation[1] = 2;
    window.pad_after[1] = 1;
    EXPECT(kiln_emit_conv(b, x, weights, NULL, window, 1), 9731, 802);
    EXPECT(kiln_emit_conv(b, FLOATS(KILN_SHAPE(1, 4, 1, 1), 1, 2, 3, 4),
                          FLOATS(KILN_SHAPE(2, 2, 1, 1), 1, 10, 100, 1000),
                          FLOATS(KILN_SHAPE(2), 0.5f, 1), kiln_square_window(1, 1, 0), 2),
           21.5, 4301);
    /* A float would lose the 1. */
    EXPECT(kiln_emit_dense(b, FLOATS(KILN_SHAPE(1, 3), 1e8f, 1, -1e8f), 1,
                           FLOATS(KILN_SHAPE(3), 1, 1, 1), NULL),
           1);
}

static void applies_the_epilogue_in_order(void **state) {
    kiln_builder *b = *state;
    kiln_attrs attrs = {.conv = {kiln_square_window(1, 1, 0), 1, {KILN_ACT_PRELU}}};
    kiln_tensor *inputs[KILN_CONV_SLOTS] = {
        FLOATS(MAP(1, 3), -2, 1, 3), FLOATS(MAP(1, 1), 2),        FLOATS(KILN_SHAPE(1), 1),
        FLOATS(KILN_SHAPE(1), 3),    FLOATS(KILN_SHAPE(1), 0.5f), FLOATS(MAP(1, 3), 10, -20, 1),
    };
    EXPECT(kiln_emit_activated(b, KILN_OP_CONV, &attrs, (kiln_activation){KILN_ACT_RELU}, inputs,
                               KILN_CONV_SLOTS),
           4.5, 0, 20);
}

static void deconvolves_and_convolves_unshared(void **state) {
    kiln_builder *b = *state;
    kiln_attrs attrs = {.conv = {{{1, 3}, {1, 2}, {1, 1}}, 1}};
    kiln_tensor *x = FLOATS(MAP(1, 2), 1, 2), *weights = FLOATS(MAP(1, 3), 1, 10, 100);
    EXPECT(EMIT(KILN_OP_DECONV, &attrs, x, weights), 1, 10, 102, 20, 200);
    attrs.conv.window.pad_before[1] = 1;
    attrs.conv.window.pad_after[1] = -1;
    EXPECT(EMIT(KILN_OP_DECONV, &attrs, x, weights), 10, 102, 20, 200, 0);
    attrs.conv.window = kiln_square_window(1, 1, 0);
    EXPECT(EMIT(KILN_OP_LOCAL, &attrs, x, FLOATS(KILN_SHAPE(1, 2, 2, 1, 1, 1), 3, 4, 5, 6)), 3, 10,
           4, 12);
}

static void multiplies_matrices(void **state) {
    kiln_builder *b = *state;
    EXPECT(EMIT(KILN_OP_MATMUL, NULL, FLOATS(KILN_SHAPE(2, 1, 2), 1, 2, 3, 4),
                FLOATS(KILN_SHAPE(1, 2, 2), 5, 6, 7, 8)),
           19, 22, 43, 50);
}

static void pools(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = one_to_nine(b);
    kiln_attrs attrs = {.pool = {KILN_POOL_MAX, kiln_square_window(2, 2, 0), {1, 1}}};
    kiln_tensor *maxima = kiln_emit_pool(b, x, attrs.pool),
                *places = EMIT(KILN_OP_POOL_INDEX, &attrs, x);
    EXPECT(maxima, 5, 6, 8, 9);
    EXPECT(places, 4, 5, 7, 8);
    EXPECT(EMIT(KILN_OP_UNPOOL, &(kiln_attrs){.shape = x->shape}, maxima, places), 0, 0, 0, 0, 5, 6,
           0, 8, 9);
    kiln_pool_attrs mean = {KILN_POOL_MEAN_INSIDE, kiln_square_window(3, 3, 1), {1, 1}};
    EXPECT(kiln_emit_pool(b, x, mean), 3, 4.5, 7.5, 9);
    mean.kind = KILN_POOL_MEAN_PADDED;
    EXPECT(kiln_emit_pool(b, x, mean), 12.0 / 9, 9.0 / 6, 15.0 / 6, 9.0 / 4);
}

static void resizes(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(MAP(1, 2), 0, 4);
    EXPECT(kiln_emit_upsample(b, x, 1, 2), 0, 0, 4, 4);
    kiln_attrs attrs = {.resize = {KILN_RESIZE_LINEAR, {1, 4}, {1, 2}, {0, -1}, {1, 4}, -0.75f}};
    EXPECT(EMIT(KILN_OP_RESIZE, &attrs, x), 0, 1, 3, 4);
    attrs.resize.kind = KILN_RESIZE_CUBIC;
    EXPECT(EMIT(KILN_OP_RESIZE, &attrs, x), -0.421875, 0.90625, 3.09375, 4.421875);
}

static void samples_at_a_grid(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(MAP(2, 2), 1, 2, 3, 4);
    kiln_tensor *grid = FLOATS(KILN_SHAPE(1, 1, 4, 2), 0, 0, 1, -1, -0.5f, 0.5f, 9, NAN);
    EXPECT(EMIT(KILN_OP_GRID_SAMPLE, NULL, x, grid), 2.5, 0.5, 3, 0);
    EXPECT(EMIT(KILN_OP_GRID_SAMPLE, &((kiln_attrs){.grid_sample = {true, true}}), x, grid), 2.5, 2,
           2.75, 2);
    /* A place outside reads nothing, not even the nearest edge with no weight. */
    EXPECT(EMIT(KILN_OP_GRID_SAMPLE, NULL, FLOATS(MAP(1, 1), NAN),
                FLOATS(KILN_SHAPE(1, 1, 2, 2), -9, 0, 0, 9)),
           0, 0);
}

static void aligns_boxes(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = one_to_nine(b);
    kiln_tensor *image = kiln_add_constant(b, KILN_INT32, KILN_SHAPE(1), (int32_t[]){7});
    kiln_attrs attrs = {.roi_align = {{1, 2}, .samples = 1, .scale = 0.5f}};
    EXPECT(EMIT(KILN_OP_ROI_ALIGN, &attrs, x, FLOATS(KILN_SHAPE(1, 4), 0, 0, 4, 2), image), 3, 4);
    /* Of the nine samples across, those at -1 to 3 read 4, 4, 5, 6 and 6. */
    attrs.roi_align = (kiln_roi_align_attrs){{1, 1}, .scale = 1, .is_centred = true};
    EXPECT(EMIT(KILN_OP_ROI_ALIGN, &attrs, x, FLOATS(KILN_SHAPE(1, 4), -4, 1, 5, 2), image),
           25.0 / 9);
    EXPECT(EMIT(KILN_OP_ROI_ALIGN, &attrs, x, FLOATS(KILN_SHAPE(1, 4), NAN, 0, 1, 1e30f), image),
           0);
}

static void activates(void **state) {
    (void)state;
    static const struct {
        kiln_activation activation;
        double x, y;
    } answers[] = {
        {{KILN_ACT_NONE}, -3, -3},
        {{KILN_ACT_LINEAR, 2, 1}, -3, -5},
        {{KILN_ACT_RELU}, -3, 0},
        {{KILN_ACT_LEAKY, 0.25f}, -2, -0.5},
        {{KILN_ACT_PRELU, 0.25f}, 2, 2},
        {{KILN_ACT_CLIP, 0, 6}, 7, 6},
        {{KILN_ACT_SIGMOID}, 1, 0.73105858},
        {{KILN_ACT_TANH}, 1, 0.76159416},
        {{KILN_ACT_ELU, 2, 3}, -1, -3.79272335},
        {{KILN_ACT_SWISH, 2}, 0.5, 0.36552929},
        {{KILN_ACT_MISH}, 1, 0.86509839},
        {{KILN_ACT_HARD_MISH}, -1, -0.5},
        {{KILN_ACT_HARD_SIGMOID, 0.25f, 0.5f}, 1, 0.75},
        {{KILN_ACT_HARD_SWISH}, 1.5, 1.125},
        {{KILN_ACT_GELU}, 1, 0.84134475},
        {{KILN_ACT_GELU_TANH}, 1, 0.84119199},
        {{KILN_ACT_SOFTPLUS}, 1000, 1000},
        {{KILN_ACT_THRESHOLD, 1}, 1, 0},
        {{KILN_ACT_EXP}, 1, 2.71828183},
        {{KILN_ACT_LOG}, 2, 0.69314718},
        {{KILN_ACT_SQRT}, 9, 3},
        {{KILN_ACT_POWER, 3}, -2, -8},
        {{KILN_ACT_ABS}, -2, 2},
        {{KILN_ACT_FLOOR}, -1.5, -2},
        {{KILN_ACT_CEIL}, -1.5, -1},
        {{KILN_ACT_ROUND}, -2.5, -2},
        {{KILN_ACT_ERF}, 1, 0.84270079},
        {{KILN_ACT_SIN}, 1, 0.84147098},
        {{KILN_ACT_COS}, 1, 0.54030231},
        {{KILN_ACT_ATAN}, 1, 0.78539816},
    };
    assert_int_equal(KILN_COUNT_OF(answers), KILN_ACT_COUNT);
    for (size_t i = 0; i < KILN_COUNT_OF(answers); i++)
        if (!(fabs(kiln_activate(answers[i].activation, answers[i].x) - answers[i].y) < 1e-8))
            fail_msg("%s is wrong", kiln_activation_name(answers[i].activation.kind));
}

static void maps_channels(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(KILN_SHAPE(1, 2, 2), 1, -2, 3, -4),
                *factors = FLOATS(KILN_SHAPE(2), 2, 10);
    EXPECT(kiln_emit_affine(b, x, factors, factors), 4, -2, 40, -30);
    EXPECT(kiln_emit_prelu(b, x, factors), 1, -4, 3, -40);
    kiln_attrs attrs = {.yolo = {3, 0x5, 0x1, 2}};
    EXPECT(EMIT(KILN_OP_YOLO, &attrs, FLOATS(KILN_SHAPE(1, 3, 1, 1), 1, 1, 1)), 0.96211716, 1,
           0.73105858);
}

static void computes_in_each_type(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *column = FLOATS(KILN_SHAPE(2, 1), -7, 7), *row = FLOATS(KILN_SHAPE(2), 2, -2);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_SUB, column, row), -9, -5, 5, 9);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_MOD, column, row), 1, -1, 1, -1);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_FMOD, column, row), -1, -1, 1, 1);
    kiln_tensor *is_less = kiln_emit_binary(b, KILN_BINARY_LESS, column, row);
    EXPECT(EMIT(KILN_OP_WHERE, NULL, is_less, column, kiln_emit_raise_rank(b, row, 2)), -7, -7, 2,
           -2);
    kiln_tensor *left = INTEGERS(KILN_SHAPE(3), -7, 5, INT64_MIN),
                *right = INTEGERS(KILN_SHAPE(3), 2, 0, -1);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_DIV, left, right), -3, 0, -0x1p63);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_MOD, left, right), 1, 0, 0);
    EXPECT(kiln_emit_binary(b, KILN_BINARY_POW, left, right), 49, 1, 0);
    EXPECT(kiln_emit_cast(b, FLOATS(KILN_SHAPE(3), -1.9f, NAN, 1e30f), KILN_INT64), -1, 0, 0x1p63);
    EXPECT(kiln_emit_cast(b, FLOATS(KILN_SHAPE(2), 0.1f, 0), KILN_BOOL), 1, 0);
}

static void reduces_and_normalizes(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(KILN_SHAPE(2, 2), 3, -4, 1, 2);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_SUM, x, 1), 4, -2);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_MEAN, x, 3), 0.5);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_MAX, x, 2), 3, 2);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_MIN, x, 2), -4, 1);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_PRODUCT, x, 1), 3, -8);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_SUM_ABS, x, 2), 7, 3);
    EXPECT(kiln_emit_reduce(b, KILN_REDUCE_SUM_SQUARES, x, 2), 25, 5);
    EXPECT(kiln_emit_softmax(b, FLOATS(KILN_SHAPE(2, 1), 1000, 1001), 0), 0.26894142, 0.73105858);
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, 2}};
    EXPECT(EMIT(KILN_OP_NORMALIZE, &attrs, x, FLOATS(KILN_SHAPE(1, 2), 2, 3),
                FLOATS(KILN_SHAPE(2, 1), 0, 10)),
           2, -3, 8, 13);
    attrs.normalize = (kiln_normalize_attrs){KILN_NORMALIZE_L2, 3, 70};
    EXPECT(EMIT(KILN_OP_NORMALIZE, &attrs, x), 0.3, -0.4, 0.1, 0.2);
    attrs.lrn = (kiln_lrn_attrs){0, 1, 1, 1, 2, 0};
    EXPECT(EMIT(KILN_OP_LRN, &attrs, FLOATS(KILN_SHAPE(1, 3, 1, 1), 1, 2, 3)), 1.0 / 6, 2.0 / 14,
           0.3);
}

/* In two stages, as a back end would split a long normalisation. */
static void normalizes_by_moments(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(KILN_SHAPE(2, 2), 0, 2, 2, 8);
    kiln_tensor *rows[KILN_MAX_NODE_OUTPUTS], *whole[KILN_MAX_NODE_OUTPUTS];
    kiln_attrs attrs = {.normalize = {KILN_NORMALIZE_STANDARD, 2}};
    kiln_emit_node(b, KILN_OP_MOMENTS, &attrs, &x, 1, rows);
    EXPECT(rows[0], 1, 5);
    EXPECT(rows[1], 1, 9);
    attrs.normalize.axes = 3;
    kiln_emit_node(b, KILN_OP_MOMENTS, &attrs, rows, 2, whole);
    EXPECT(whole[0], 3);
    EXPECT(whole[1], 9);
    EXPECT(EMIT(KILN_OP_NORMALIZE, &attrs, FLOATS(KILN_SHAPE(1, 2), 9, 0), NULL, NULL, whole[0],
                whole[1]),
           2, -1);
}

static void ranks(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = FLOATS(KILN_SHAPE(6), 2, 7, 1, 7, 5, 1), *outputs[KILN_MAX_NODE_OUTPUTS];
    kiln_emit_node(b, KILN_OP_TOP_K, &(kiln_attrs){.top_k = {0, 3}}, &x, 1, outputs);
    EXPECT(outputs[0], 7, 7, 5);
    EXPECT(outputs[1], 1, 3, 4);
    kiln_emit_node(b, KILN_OP_TOP_K, &(kiln_attrs){.top_k = {0, 3, true, true}}, &x, 1, outputs);
    EXPECT(outputs[1], 5, 2, 0);
}

static void moves_elements(void **state) {
    kiln_builder *b = *state;
    kiln_tensor *x = INTEGERS(KILN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6),
                *row = kiln_emit_slice(b, x, 0, 0, 1);
    EXPECT(kiln_emit_transpose(b, x, (int[]){1, 0}), 1, 4, 2, 5, 3, 6);
    kiln_attrs attrs = {.slice = {KILN_SHAPE(1, 2), {1, 2}, {1, -2}}};
    EXPECT(EMIT(KILN_OP_SLICE, &attrs, x), 6, 4);
    EXPECT(kiln_emit_concat(b, (kiln_tensor *[]){x, kiln_emit_slice(b, x, 1, 0, 1)}, 2, 1), 1, 2, 3,
           1, 4, 5, 6, 4);
    EXPECT(EMIT(KILN_OP_TILE, &(kiln_attrs){.shape = KILN_SHAPE(1, 6)}, row), 1, 2, 3, 1, 2, 3);
    attrs.pad = (kiln_pad_attrs){KILN_PAD_CONSTANT, {0, 3}, {0, 1}, 9};
    EXPECT(EMIT(KILN_OP_PAD, &attrs, row), 9, 9, 9, 1, 2, 3, 9);
    attrs.pad.kind = KILN_PAD_EDGE;
    EXPECT(EMIT(KILN_OP_PAD, &attrs, row), 1, 1, 1, 1, 2, 3, 3);
    attrs.pad.kind = KILN_PAD_REFLECT;
    EXPECT(EMIT(KILN_OP_PAD, &attrs, row), 2, 3, 2, 1, 2, 3, 2);
    attrs.pad.kind = KILN_PAD_WRAP;
    EXPECT(EMIT(KILN_OP_PAD, &attrs, row), 1, 2, 3, 1, 2, 3, 1);
    attrs.axis = 1;
    EXPECT(EMIT(KILN_OP_GATHER, &attrs, x, INTEGERS(KILN_SHAPE(2), -1, 0)), 3, 1, 6, 4);
    EXPECT(EMIT(KILN_OP_GATHER_ELEMENTS, &attrs, x, INTEGERS(KILN_SHAPE(2, 1), -1, 0)), 3, 4);
}

/* The second prior overlaps the first, and scores less. */
static void detects(void **state) {
    kiln_builder *b = *state;
    kiln_attrs attrs = {
        .detection_output = {KILN_BOX_CENTRE_SIZE, 2, 0, -1, 3, true, true, 0.5f, 0.5f, 1}};
    kiln_tensor *priors = add_unset(b, KILN_SHAPE(1, 2, 12));
    const kiln_node *node = EMIT(KILN_OP_DETECTION_OUTPUT, &attrs, add_input(b, KILN_SHAPE(1, 12)),
                                 add_input(b, KILN_SHAPE(1, 6)), priors)
                                ->producer;
    float locations[12] = {[8] = 0.5f}, scores[] = {0.9f, 0.7f, 0, 0.6f, 0, 0.8f}, rows[21];
    float corners[24] = {0, 0, 1, 1, 0, 0, 1, 0.9f, 2, 2, 4, 4};
    kiln_operands operands = {(const void *[]){locations, scores, corners}, (void *[]){rows}};
    KILN_EXPECT_OK(kiln_op_info_of(node->op)->reference(node, &operands));
    EXPECT(kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(15), rows), 0, 1, 0.8, 3, 2, 5, 4, 0, 1,
           0.7, 0, 0, 1, 1, -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BUILDER_TEST(convolves),
        BUILDER_TEST(applies_the_epilogue_in_order),
        BUILDER_TEST(deconvolves_and_convolves_unshared),
        BUILDER_TEST(multiplies_matrices),
        BUILDER_TEST(pools),
        BUILDER_TEST(resizes),
        BUILDER_TEST(samples_at_a_grid),
        BUILDER_TEST(aligns_boxes),
        BUILDER_TEST(activates),
        BUILDER_TEST(maps_channels),
        BUILDER_TEST(computes_in_each_type),
        BUILDER_TEST(reduces_and_normalizes),
        BUILDER_TEST(normalizes_by_moments),
        BUILDER_TEST(ranks),
        BUILDER_TEST(moves_elements),
        BUILDER_TEST(detects),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
