/* Seeded weights keep activations near unit size through deep stacks of each kind of block. */
#include "graph/fixture.h"
#include "support/run.h"

#include <math.h>

enum {
    WIDTH = 32,
    DEPTH = 100,
};

static kiln_tensor *conv(kiln_builder *b, kiln_tensor *x, int size, int groups,
                         kiln_activation_kind kind) {
    kiln_tensor *weights = add_unset(b, KILN_SHAPE(WIDTH, x->shape.dims[1] / groups, size, size));
    x = kiln_emit_conv(b, x, weights, NULL, kiln_square_window(size, 1, size / 2), groups);
    kiln_tensor *scale = add_unset(b, KILN_SHAPE(WIDTH)), *shift = add_unset(b, KILN_SHAPE(WIDTH));
    return kiln_emit_activation(b, kiln_emit_affine(b, x, scale, shift),
                                (kiln_activation){kind, 0.1f});
}

static kiln_tensor *plain_block(kiln_builder *b, kiln_tensor *x) {
    return conv(b, x, 3, 1, KILN_ACT_RELU);
}

static kiln_tensor *separable_block(kiln_builder *b, kiln_tensor *x) {
    return conv(b, conv(b, x, 3, WIDTH, KILN_ACT_HARD_SWISH), 1, 1, KILN_ACT_GELU);
}

static kiln_tensor *resnet_block(kiln_builder *b, kiln_tensor *x) {
    x = kiln_emit_binary(b, KILN_BINARY_ADD, x, conv(b, plain_block(b, x), 1, 1, KILN_ACT_NONE));
    return kiln_emit_activation(b, x, (kiln_activation){KILN_ACT_RELU});
}

static kiln_tensor *darknet_block(kiln_builder *b, kiln_tensor *x) {
    kiln_tensor *y = conv(b, conv(b, x, 1, 1, KILN_ACT_MISH), 3, 1, KILN_ACT_LEAKY);
    return kiln_emit_binary(b, KILN_BINARY_ADD, x, y);
}

static kiln_tensor *gated_block(kiln_builder *b, kiln_tensor *x) {
    kiln_tensor *y = conv(b, x, 1, 1, KILN_ACT_RELU);
    kiln_tensor *gate =
        conv(b, kiln_emit_reduce(b, KILN_REDUCE_MEAN, y, 0xc), 1, 1, KILN_ACT_SIGMOID);
    return kiln_emit_binary(b, KILN_BINARY_ADD, kiln_emit_binary(b, KILN_BINARY_MUL, y, gate), x);
}

static void expect_unit_size(kiln_builder *b,
                             kiln_tensor *(*block)(kiln_builder *, kiln_tensor *)) {
    kiln_tensor *results[DEPTH], *x = add_input(b, KILN_SHAPE(1, WIDTH, 6, 6));
    for (int i = 0; i < DEPTH; i++)
        x = results[i] = block(b, x);
    kiln_add_output(b, "y", x);
    KILN_EXPECT_OK(kiln_builder_take_status(b));
    KILN_EXPECT_OK(kiln_graph_link(b->graph));
    KILN_EXPECT_OK(kiln_graph_seed_weights(b->graph, 0));
    void **inputs, **tensors;
    KILN_EXPECT_OK(kiln_test_make_inputs(&b->graph->arena, b->graph, 0, &inputs));
    KILN_EXPECT_OK(kiln_test_evaluate(&b->graph->arena, b->graph, inputs, &tensors));
    for (int i = 0; i < DEPTH; i++) {
        const float *values = tensors[results[i]->id];
        int64_t count = kiln_shape_elements(&results[i]->shape);
        double square = 0;
        for (int64_t k = 0; k < count; k++)
            square += values[k] * values[k] / (double)count;
        if (!(sqrt(square) > 0.15 && sqrt(square) < 5))
            fail_msg("block %d has a root mean square of %g", i, sqrt(square));
    }
}

static void steadies_plain_blocks(void **state) {
    expect_unit_size(*state, plain_block);
}

static void steadies_separable_blocks(void **state) {
    expect_unit_size(*state, separable_block);
}

static void steadies_resnet_blocks(void **state) {
    expect_unit_size(*state, resnet_block);
}

static void steadies_darknet_blocks(void **state) {
    expect_unit_size(*state, darknet_block);
}

static void steadies_gated_blocks(void **state) {
    expect_unit_size(*state, gated_block);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BUILDER_TEST(steadies_plain_blocks),  BUILDER_TEST(steadies_separable_blocks),
        BUILDER_TEST(steadies_resnet_blocks), BUILDER_TEST(steadies_darknet_blocks),
        BUILDER_TEST(steadies_gated_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
