#include "graph/fixture.h"

/* x -> "scaled" -> output "y", in a layer each. */
static kiln_graph *two_layers(kiln_builder *b) {
    kiln_tensor *x = add_input(b, KILN_SHAPE(1, 2));
    kiln_begin_layer(b, "first", "Scale");
    kiln_tensor *scaled = kiln_emit_affine(
        b, x, kiln_add_constant(b, KILN_FLOAT32, KILN_SHAPE(2), (float[]){2, 3}), NULL);
    kiln_name_tensor(b, "scaled", scaled);
    kiln_end_layer(b, &x, 1, &scaled, 1);
    kiln_begin_layer(b, "second", "Square");
    kiln_add_output(b, "y", kiln_emit_binary(b, KILN_BINARY_MUL, scaled, scaled));
    KILN_EXPECT_OK(kiln_graph_link(b->graph));
    return b->graph;
}

static void links_a_reader_for_each_slot(void **state) {
    kiln_graph *graph = two_layers(*state);
    KILN_EXPECT_OK(kiln_graph_link(graph));
    assert_int_equal(graph->nodes.items[0]->outputs[0]->readers.count, 2);
    assert_true(graph->nodes.items[1]->outputs[0]->is_output);
}

static void clones_outlive_their_original(void **state) {
    kiln_builder *b = *state;
    kiln_graph *original = two_layers(b);
    KILN_EXPECT_OK(kiln_graph_clone(original, &b->graph));
    const kiln_blob *values = original->nodes.items[0]->inputs[KILN_AFFINE_SCALE]->values;
    kiln_graph_destroy(original);
    const kiln_tensor *scaled = kiln_map_get(&b->graph->tensors_by_name, "scaled");
    assert_ptr_equal(scaled, b->graph->tensors.items[scaled->id]);
    assert_ptr_equal(scaled->producer->inputs[KILN_AFFINE_SCALE]->values, values);
    assert_string_equal(b->graph->layers.items[scaled->readers.items[0]->layers.items[0]].name,
                        "second");
    assert_int_equal(b->graph->layers.items[0].output_shapes.items[0].dims[1], 2);
}

static void prunes_to_the_chosen_outputs(void **state) {
    kiln_graph *graph = two_layers(*state);
    const kiln_tensor *scale = graph->nodes.items[0]->inputs[KILN_AFFINE_SCALE];
    KILN_EXPECT_FAILURE(kiln_graph_select_outputs(graph, (const char *[]){"z"}, 1),
                        KILN_BAD_ARGUMENT, "'z'");
    KILN_EXPECT_FAILURE(kiln_graph_select_outputs(graph, (const char *[]){"y", "y"}, 2),
                        KILN_BAD_ARGUMENT, "twice");
    KILN_EXPECT_OK(kiln_graph_select_outputs(graph, (const char *[]){"scaled"}, 1));
    KILN_EXPECT_OK(kiln_graph_prune(graph));
    assert_int_equal(graph->nodes.count, 1);
    assert_non_null(scale->values);
    KILN_EXPECT_FAILURE(kiln_graph_select_outputs(graph, (const char *[]){"y"}, 1),
                        KILN_BAD_ARGUMENT, "not computed");
    KILN_EXPECT_OK(kiln_graph_select_outputs(graph, (const char *[]){"x"}, 1));
    KILN_EXPECT_OK(kiln_graph_prune(graph));
    assert_null(scale->values);
}

static void inherits_layers_in_order_and_once(void **state) {
    kiln_graph *graph = two_layers(*state);
    kiln_node *first = graph->nodes.items[0], *second = graph->nodes.items[1];
    for (int i = 0; i < 2; i++)
        KILN_EXPECT_OK(kiln_node_inherit_layers(graph, second, first));
    assert_int_equal(second->layers.count, 2);
    assert_memory_equal(second->layers.items, ((int[]){0, 1}), 2 * sizeof(int));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BUILDER_TEST(links_a_reader_for_each_slot),
        BUILDER_TEST(clones_outlive_their_original),
        BUILDER_TEST(prunes_to_the_chosen_outputs),
        BUILDER_TEST(inherits_layers_in_order_and_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
