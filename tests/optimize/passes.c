/* That each pass finds its pattern, and that together they keep every value and every layer. */
#include "base/text.h"
#include "graph/ops.h"
#include "optimize/optimize.h"
#include "optimize/rewrite.h"
#include "random_graphs/sketch.h"
#include "support/expect.h"
#include "support/run.h"

enum {
    GRAPH_COUNT = 300,
    SURVEYED_GRAPHS = 1000,
    MAX_PASSES = 64,
    DEPTH = 10000
};

/* ---- What must hold of every graph ---- */

/* The reference kernels trust shapes, so each node's is worked out again. */
static void check_nodes(const kiln_graph *graph) {
    for (int n = 0; n < graph->nodes.count; n++) {
        const kiln_node *node = graph->nodes.items[n];
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot] && node->inputs[slot]->producer)
                assert_true(node->inputs[slot]->producer->index < n);
        kiln_tensor inferred[KILN_MAX_NODE_OUTPUTS] = {0};
        kiln_node trial = *node;
        for (int i = 0; i < node->output_count; i++)
            trial.outputs[i] = &inferred[i];
        KILN_EXPECT_OK(kiln_op_info_of(node->op)->infer(&trial));
        for (int i = 0; i < node->output_count; i++) {
            assert_ptr_equal(node->outputs[i]->producer, node);
            assert_int_equal(inferred[i].dtype, node->outputs[i]->dtype);
            assert_true(kiln_shape_equal(&inferred[i].shape, &node->outputs[i]->shape));
        }
    }
}

static kiln_status check_layers(kiln_arena *arena, const kiln_graph *before,
                                const kiln_graph *after) {
    bool *is_listed = KILN_NEW(arena, bool, before->layers.count);
    assert_non_null(is_listed);
    for (int n = 0; n < after->nodes.count; n++)
        for (int k = 0; k < after->nodes.items[n]->layers.count; k++)
            is_listed[after->nodes.items[n]->layers.items[k]] = true;
    for (int n = 0; n < before->nodes.count; n++)
        if (kiln_node_flops(before->nodes.items[n]) > 0 &&
            !is_listed[before->nodes.items[n]->layers.items[0]])
            return kiln_fail(KILN_BAD_INPUT, "the layer of node %d is gone", n);
    return NULL;
}

/* Every tensor that has kept its id has kept its values. */
static kiln_status check_values(kiln_arena *arena, const kiln_graph *before,
                                const kiln_graph *after) {
    void **inputs, **expected, **actual;
    double *magnitudes;
    KILN_TRY(kiln_test_make_inputs(arena, before, 1, &inputs));
    KILN_TRY(kiln_test_evaluate(arena, before, inputs, &expected));
    KILN_TRY(kiln_test_evaluate(arena, after, inputs, &actual));
    KILN_TRY(kiln_find_magnitudes(arena, before, expected, &magnitudes));
    for (int id = 0; id < before->tensors.count; id++)
        if (actual[id] && before->tensors.items[id]->dtype == KILN_FLOAT32)
            KILN_TRY(kiln_judge_tensor(before->tensors.items[id], expected[id], actual[id],
                                       magnitudes[id], KILN_PRECISION_FP32));
    for (int port = 0; port < before->outputs.count; port++)
        assert_int_equal(after->outputs.items[port].tensor->id,
                         before->outputs.items[port].tensor->id);
    return NULL;
}

static kiln_graph *optimized; /* the latest */

/* Takes the graph. */
static kiln_status optimize_and_check(kiln_graph *graph) {
    kiln_graph_destroy(optimized);
    KILN_EXPECT_OK(kiln_graph_clone(graph, &optimized));
    KILN_EXPECT_OK(kiln_optimize(optimized));
    KILN_EXPECT_OK(kiln_optimize_strides(optimized));
    kiln_arena arena = {0};
    check_nodes(optimized);
    kiln_status status = check_layers(&arena, graph, optimized);
    if (!status)
        status = check_values(&arena, graph, optimized);
    if (status)
        kiln_print_graph(graph);
    kiln_arena_free(&arena);
    kiln_graph_destroy(graph);
    return status;
}

static void test_random_graphs(void **state) {
    (void)state;
    for (uint32_t seed = 1; seed <= GRAPH_COUNT; seed++) {
        kiln_graph *graph;
        KILN_EXPECT_OK(kiln_random_graph(seed, &graph));
        KILN_EXPECT_OK(kiln_annotate(optimize_and_check(graph), "seed %u", seed));
    }
}

/* ---- What the random graphs must reach ---- */

/* Changes with any rewrite: each makes a tensor, or changes what some node reads. */
static uint64_t fingerprint_of(const kiln_graph *graph) {
    uint64_t sum = graph->tensors.count;
    for (int n = 0; n < graph->nodes.count; n++) {
        const kiln_node *node = graph->nodes.items[n];
        sum = 31 * sum + node->op;
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot])
                sum = 31 * sum + node->inputs[slot]->id;
    }
    return sum;
}

static void test_random_graphs_reach_everything(void **state) {
    (void)state;
    int nodes[KILN_OP_COUNT] = {0}, rewrites[MAX_PASSES] = {0};
    for (uint32_t seed = 1; seed <= SURVEYED_GRAPHS; seed++) {
        kiln_graph *graph;
        KILN_EXPECT_OK(kiln_random_graph(seed, &graph));
        for (int n = 0; n < graph->nodes.count; n++)
            nodes[graph->nodes.items[n]->op]++;
        for (int i = 0; kiln_passes[i]; i++) {
            assert_true(i < MAX_PASSES);
            uint64_t before = fingerprint_of(graph);
            KILN_EXPECT_OK(kiln_run_pass(graph, kiln_passes[i]));
            rewrites[i] += fingerprint_of(graph) != before;
        }
        kiln_graph_destroy(graph);
    }
    /* The later operators rank boxes or read pictures, and are no layers between others. */
    for (kiln_op op = 0; op < KILN_OP_DETECTION_OUTPUT; op++)
        if (!nodes[op])
            fail_msg("no random graph has a %s", kiln_op_info_of(op)->name);
    for (int i = 0; kiln_passes[i]; i++)
        if (!rewrites[i])
            fail_msg("pass %d changes no random graph", i);
}

/* ---- Patterns ---- */

static kiln_generator sketch;

/* The optimised nodes, as in "conv+residual+relu reshape". */
static void expect_nodes(kiln_tensor *output, const char *expected) {
    KILN_EXPECT_OK(optimize_and_check(kiln_sketch_finish(&sketch, output)));
    kiln_text text = {0};
    for (int n = 0; n < optimized->nodes.count; n++) {
        const kiln_node *node = optimized->nodes.items[n];
        kiln_text_printf(&text, "%s%s", n ? " " : "", kiln_op_info_of(node->op)->name);
        if (node->op == KILN_OP_CONV && node->attrs.conv.before_residual.kind)
            kiln_text_printf(&text, "+%s",
                             kiln_activation_name(node->attrs.conv.before_residual.kind));
        if (node->op == KILN_OP_CONV && node->inputs[KILN_CONV_RESIDUAL])
            kiln_text_printf(&text, "+residual");
        if (node->activation.kind)
            kiln_text_printf(&text, "+%s", kiln_activation_name(node->activation.kind));
    }
    assert_string_equal(text.data, expected);
    kiln_text_free(&text);
}

static kiln_tensor *picture(void) {
    return kiln_sketch_start(&sketch, KILN_SHAPE(2, 4, 7, 6));
}

static kiln_tensor *conv(kiln_tensor *x) {
    return kiln_sketch_conv(&sketch, x, 4, 3, 1);
}

static kiln_tensor *apply(kiln_tensor *x, kiln_activation_kind kind) {
    return kiln_sketch_apply(&sketch, x, kind);
}

static kiln_tensor *binary(kiln_binary_kind kind, kiln_tensor *a, kiln_tensor *b) {
    return kiln_emit_binary(kiln_next_layer(&sketch, "binary"), kind, a, b);
}

static kiln_tensor *constant(kiln_shape shape) {
    return kiln_draw_constant(&sketch, shape, 0.5f, 1.5f);
}

static kiln_tensor *number(float value) {
    return kiln_add_constant(&sketch.builder, KILN_FLOAT32, (kiln_shape){0}, &value);
}

static kiln_tensor *affine(kiln_tensor *x) {
    kiln_tensor *scale = constant(KILN_SHAPE(x->shape.dims[1]));
    return kiln_emit_affine(kiln_next_layer(&sketch, "affine"), x, scale, scale);
}

static kiln_tensor *max_pool(kiln_tensor *x, int size) {
    kiln_pool_attrs pool = {KILN_POOL_MAX, kiln_square_window(size, 1, size / 2)};
    return kiln_emit_pool(kiln_next_layer(&sketch, "pool"), x, pool);
}

static void test_folding_leaves_weights_alone(void **state) {
    (void)state;
    kiln_tensor *x = conv(picture());
    const kiln_blob *weights = x->producer->inputs[KILN_CONV_WEIGHTS]->values;
    x = binary(KILN_BINARY_DIV, apply(affine(x), KILN_ACT_LINEAR), constant(KILN_SHAPE(4, 1, 1)));
    expect_nodes(apply(binary(KILN_BINARY_SUB, number(2), x), KILN_ACT_RELU), "conv+relu");
    assert_ptr_equal(optimized->nodes.items[0]->inputs[KILN_CONV_WEIGHTS]->values, weights);
    assert_int_equal(optimized->nodes.items[0]->layers.count, 6);
}

static void test_folding_stops_at_a_second_use(void **state) {
    (void)state;
    kiln_tensor *x = conv(picture());
    kiln_make_output(&sketch, x);
    expect_nodes(apply(affine(affine(x)), KILN_ACT_RELU), "conv affine+relu");
    expect_nodes(affine(apply(conv(picture()), KILN_ACT_RELU)), "conv+relu affine");
    expect_nodes(apply(conv(picture()), KILN_ACT_THRESHOLD), "conv activation+threshold");
}

static void test_folding_keeps_exact_arithmetic(void **state) {
    (void)state;
    kiln_tensor *x = picture();
    x = binary(KILN_BINARY_ADD, x, number(0x1.8p23f));
    expect_nodes(binary(KILN_BINARY_SUB, x, number(0x1.8p23f)), "binary binary");
    x = picture();
    expect_nodes(binary(KILN_BINARY_DIV, x, number(80)), "binary");
    x = picture();
    expect_nodes(binary(KILN_BINARY_DIV, x, number(64)), "activation+linear");
}

static void test_prelu(void **state) {
    (void)state;
    kiln_tensor *x = picture();
    expect_nodes(binary(KILN_BINARY_PRELU, x, constant(KILN_SHAPE(4, 1, 1))), "affine+prelu");
    x = picture();
    x = binary(KILN_BINARY_ADD, conv(x), x);
    expect_nodes(binary(KILN_BINARY_PRELU, x, constant(KILN_SHAPE(4, 1, 1))),
                 "conv+residual+prelu");
    x = conv(picture());
    expect_nodes(binary(KILN_BINARY_PRELU, x, number(0.1f)), "conv+leaky");
}

static void test_dense_layers(void **state) {
    (void)state;
    kiln_tensor *x = apply(affine(kiln_sketch_dense(&sketch, picture(), 5)), KILN_ACT_RELU);
    expect_nodes(kiln_sketch_dense(&sketch, x, 3), "conv+relu conv reshape");

    x = kiln_sketch_start(&sketch, KILN_SHAPE(2, 5, 6));
    kiln_tensor *y = kiln_sketch_dense(&sketch, x, 6);
    y = binary(KILN_BINARY_ADD, y, constant(KILN_SHAPE(6)));
    expect_nodes(binary(KILN_BINARY_ADD, x, y), "reshape reshape conv+residual reshape");
}

static void test_residuals(void **state) {
    (void)state;
    kiln_tensor *x = picture();
    expect_nodes(binary(KILN_BINARY_ADD, x, apply(conv(x), KILN_ACT_LEAKY)), "conv+leaky+residual");
    x = picture();
    kiln_tensor *first = affine(conv(x));
    expect_nodes(apply(binary(KILN_BINARY_ADD, first, affine(conv(x))), KILN_ACT_RELU),
                 "conv conv+residual+relu");
    x = picture();
    first = conv(x);
    expect_nodes(binary(KILN_BINARY_ADD, first, max_pool(x, 3)), "pool conv+residual");
    x = conv(picture());
    expect_nodes(binary(KILN_BINARY_ADD, x, x), "conv binary");
}

/* clip(x + 3, 0, 6) */
static kiln_tensor *hard_gate(kiln_tensor *x) {
    x = binary(KILN_BINARY_ADD, x, number(3));
    return kiln_emit_activation(&sketch.builder, x, (kiln_activation){KILN_ACT_CLIP, 0, 6});
}

static void test_gates(void **state) {
    (void)state;
    kiln_tensor *x = conv(picture());
    expect_nodes(binary(KILN_BINARY_MUL, x, apply(x, KILN_ACT_SIGMOID)), "conv+swish");
    x = conv(picture());
    kiln_tensor *gate = apply(apply(x, KILN_ACT_SOFTPLUS), KILN_ACT_TANH);
    expect_nodes(binary(KILN_BINARY_MUL, gate, x), "conv+mish");

    x = conv(picture());
    gate = apply(binary(KILN_BINARY_DIV, x, number(1.4142135f)), KILN_ACT_ERF);
    x = binary(KILN_BINARY_MUL, x, binary(KILN_BINARY_ADD, gate, number(1)));
    expect_nodes(conv(binary(KILN_BINARY_MUL, x, number(0.5f))), "conv+gelu conv");

    x = conv(picture());
    x = binary(KILN_BINARY_MUL, x, hard_gate(x));
    expect_nodes(conv(binary(KILN_BINARY_DIV, x, number(6))), "conv+hard_swish conv");

    gate = hard_gate(conv(picture()));
    expect_nodes(binary(KILN_BINARY_DIV, gate, number(6)), "conv+hard_sigmoid");
}

static void test_views_and_identities(void **state) {
    (void)state;
    kiln_builder *b = &sketch.builder;
    kiln_tensor *x = kiln_emit_transpose(b, conv(picture()), (int[]){0, 2, 3, 1});
    x = kiln_emit_transpose(b, x, (int[]){0, 3, 1, 2});
    x = kiln_emit_reshape(b, kiln_emit_reshape(b, x, KILN_SHAPE(8, 42)), KILN_SHAPE(2, 4, 7, 6));
    expect_nodes(apply(max_pool(x, 1), KILN_ACT_RELU), "conv+relu");
}

static void test_heads(void **state) {
    (void)state;
    kiln_builder *b = &sketch.builder;
    kiln_tensor *x = kiln_emit_transpose(b, conv(picture()), (int[]){0, 2, 3, 1});
    x = kiln_emit_reshape(b, x, KILN_SHAPE(2, 42, 4));
    expect_nodes(apply(x, KILN_ACT_SIGMOID), "conv+sigmoid transpose reshape");
}

static void test_tanh_gelu(void **state) {
    (void)state;
    for (int is_exact = 0; is_exact < 2; is_exact++) {
        kiln_tensor *x = conv(picture()), *y = binary(KILN_BINARY_MUL, x, x);
        y = binary(KILN_BINARY_MUL, y, number(is_exact ? 0.044715f : 0.05f));
        y = binary(KILN_BINARY_ADD, y, number(1));
        y = binary(KILN_BINARY_MUL, y, binary(KILN_BINARY_MUL, x, number(0.7978845608f)));
        y = binary(KILN_BINARY_ADD, apply(y, KILN_ACT_TANH), number(1));
        y = binary(KILN_BINARY_MUL, y, binary(KILN_BINARY_MUL, x, number(0.5f)));
        expect_nodes(y, is_exact ? "conv+gelu_tanh"
                                 : "conv binary+linear activation+linear binary+tanh "
                                   "activation+linear activation+linear binary");
    }
}

static void test_channels_last_residual(void **state) {
    (void)state;
    kiln_builder *b = &sketch.builder;
    kiln_tensor *x = kiln_sketch_start(&sketch, KILN_SHAPE(2, 7, 6, 4));
    kiln_tensor *y = conv(kiln_emit_transpose(b, x, (int[]){0, 3, 1, 2}));
    y = kiln_emit_transpose(b, y, (int[]){0, 2, 3, 1});
    y = binary(KILN_BINARY_ADD, y, constant(KILN_SHAPE(4)));
    expect_nodes(apply(binary(KILN_BINARY_ADD, x, y), KILN_ACT_RELU),
                 "transpose transpose conv+residual+relu transpose");
}

static void test_product_scales(void **state) {
    (void)state;
    kiln_tensor *x = kiln_sketch_start(&sketch, KILN_SHAPE(2, 5, 5)), *factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = binary(KILN_BINARY_MUL, x, number(0.5f));
    factors[0] = kiln_emit_transpose(&sketch.builder, factors[0], (int[]){0, 2, 1});
    x = kiln_emit(kiln_next_layer(&sketch, "matmul"), KILN_OP_MATMUL, NULL, factors, 2);
    x = binary(KILN_BINARY_DIV, x, number(3));
    expect_nodes(binary(KILN_BINARY_ADD, x, number(1)),
                 "transpose matmul+linear activation+linear");
}

static kiln_tensor *shuffle(kiln_tensor *x) {
    kiln_builder *b = kiln_next_layer(&sketch, "shuffle");
    kiln_tensor *y = kiln_emit_reshape(b, x, KILN_SHAPE(2, 2, 4, 7, 6));
    return kiln_emit_reshape(b, kiln_emit_transpose(b, y, (int[]){0, 2, 1, 3, 4}), x->shape);
}

static void test_shuffles(void **state) {
    (void)state;
    expect_nodes(conv(shuffle(kiln_sketch_start(&sketch, KILN_SHAPE(2, 8, 7, 6)))), "conv");

    kiln_tensor *x = picture(), *kept = conv(x);
    for (int unit = 0; unit < 3; unit++) {
        kiln_tensor *both = shuffle(KILN_SKETCH_CONCAT(&sketch, kept, conv(x)));
        kept = kiln_emit_slice(&sketch.builder, both, 1, 0, 4);
        x = kiln_emit_slice(&sketch.builder, both, 1, 4, 4);
    }
    expect_nodes(x, "conv conv concat gather conv concat gather conv concat gather");
}

static void test_padding(void **state) {
    (void)state;
    for (int value = 0; value < 2; value++) {
        kiln_attrs attrs = {.pad = {.after = {0, 0, 1, 1}, .value = value}};
        kiln_tensor *x = picture();
        x = kiln_emit(kiln_next_layer(&sketch, "pad"), KILN_OP_PAD, &attrs, &x, 1);
        expect_nodes(conv(x), value ? "pad conv" : "conv");
    }
}

static void test_pools(void **state) {
    (void)state;
    kiln_pool_attrs whole = {KILN_POOL_MEAN_INSIDE, kiln_square_window(7, 1, 0), {0, 1}};
    kiln_tensor *x = picture();
    expect_nodes(kiln_emit_pool(kiln_next_layer(&sketch, "pool"), x, whole), "reduce");

    x = picture();
    kiln_tensor *large = max_pool(x, 13), *middle = max_pool(x, 9), *small = max_pool(x, 5);
    expect_nodes(KILN_SKETCH_CONCAT(&sketch, large, middle, small), "pool pool pool concat");
    for (int n = 0; n < 3; n++)
        assert_int_equal(optimized->nodes.items[n]->attrs.pool.window.size[0], 5);
}

static void test_strides(void **state) {
    (void)state;
    kiln_tensor *x = picture();
    x = binary(KILN_BINARY_ADD, kiln_sketch_conv(&sketch, conv(x), 4, 1, 1), x);
    kiln_tensor *first = kiln_sketch_conv(&sketch, x, 5, 1, 2);
    expect_nodes(KILN_SKETCH_CONCAT(&sketch, first, kiln_sketch_conv(&sketch, x, 3, 1, 2)),
                 "conv slice conv+residual conv conv concat");
    assert_true(
        kiln_shape_equal(&optimized->nodes.items[0]->outputs[0]->shape, &KILN_SHAPE(2, 4, 4, 3)));
}

static void test_deep_chain_needs_no_more_constants(void **state) {
    (void)state;
    kiln_tensor *x = conv(picture());
    for (int i = 0; i < DEPTH; i++)
        x = kiln_emit_activation(kiln_next_layer(&sketch, "negate"), x,
                                 (kiln_activation){KILN_ACT_LINEAR, -1});
    x = binary(KILN_BINARY_MUL, x, number(-1));
    int tensors = sketch.builder.graph->tensors.count;
    expect_nodes(x, "conv");
    assert_int_equal(optimized->tensors.count, tensors + 2);
}

static int release(void **state) {
    (void)state;
    kiln_graph_destroy(optimized);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_graphs),
        cmocka_unit_test(test_random_graphs_reach_everything),
        cmocka_unit_test(test_folding_leaves_weights_alone),
        cmocka_unit_test(test_folding_stops_at_a_second_use),
        cmocka_unit_test(test_folding_keeps_exact_arithmetic),
        cmocka_unit_test(test_prelu),
        cmocka_unit_test(test_dense_layers),
        cmocka_unit_test(test_residuals),
        cmocka_unit_test(test_gates),
        cmocka_unit_test(test_views_and_identities),
        cmocka_unit_test(test_heads),
        cmocka_unit_test(test_tanh_gelu),
        cmocka_unit_test(test_channels_last_residual),
        cmocka_unit_test(test_product_scales),
        cmocka_unit_test(test_shuffles),
        cmocka_unit_test(test_padding),
        cmocka_unit_test(test_pools),
        cmocka_unit_test(test_strides),
        cmocka_unit_test(test_deep_chain_needs_no_more_constants),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
