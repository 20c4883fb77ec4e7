/* What only C callers see of a source: memory, side files, metadata and ownership. */
#include "import/source.h"
#include "support/expect.h"

#include <stdlib.h>
#include <string.h>

static kiln_source *from_text(const char *text) {
    kiln_source_file file = {KILN_FILE_MODEL, "text"};
    kiln_source *source;
    KILN_EXPECT_OK(kiln_blob_borrow(text, strlen(text), &file.bytes));
    KILN_EXPECT_OK(kiln_source_create(&file, 1, &source));
    kiln_blob_release(file.bytes);
    return source;
}

/* Closes the source, which the graph must outlive. */
static kiln_graph *import(kiln_source *source, kiln_import_options options) {
    kiln_graph *graph;
    KILN_EXPECT_OK(kiln_source_import(source, &options, &graph));
    kiln_source_close(source);
    return graph;
}

static kiln_source *open_darknet(void) {
    kiln_source *source;
    KILN_EXPECT_OK(kiln_source_open("tests/data/layers/darknet-conv-padding/net.cfg",
                                    "tests/data/layers/darknet-conv-padding/net.weights", &source));
    return source;
}

static const kiln_blob *first_filters(const kiln_graph *graph) {
    return graph->nodes.items[0]->inputs[KILN_CONV_WEIGHTS]->values;
}

static void darknet_weights_are_not_copied(void **state) {
    (void)state;
    kiln_source *source = open_darknet();
    const kiln_blob *file = kiln_source_file_at(source, 1).bytes;
    kiln_graph *graph = import(source, (kiln_import_options){0});
    assert_ptr_equal(first_filters(graph)->parent, file);
    assert_false(graph->has_seeded_weights);
    kiln_graph_destroy(graph);
}

static void a_source_is_made_again_from_its_files_at_any_address(void **state) {
    (void)state;
    kiln_source *original = open_darknet(), *copy;
    assert_int_equal(kiln_source_file_count(original), 2);
    kiln_source_file files[] = {kiln_source_file_at(original, 1), kiln_source_file_at(original, 0)};
    size_t size = files[0].bytes->size;
    char *memory = test_malloc(size + 1);
    memcpy(memory + 1, files[0].bytes->data, size);
    KILN_EXPECT_OK(kiln_blob_borrow(memory + 1, size, &files[0].bytes));
    KILN_EXPECT_OK(kiln_source_create(files, 2, &copy));
    kiln_blob_release(files[0].bytes);
    test_free(memory);

    kiln_graph *a = import(original, (kiln_import_options){0});
    kiln_graph *b = import(copy, (kiln_import_options){0});
    assert_int_equal((uintptr_t)first_filters(b)->data % sizeof(float), 0);
    assert_memory_equal(first_filters(a)->data, first_filters(b)->data, first_filters(a)->size);
    kiln_graph_destroy(a);
    kiln_graph_destroy(b);
}

static void side_files_stay_inside_the_folder(void **state) {
    (void)state;
    kiln_source *source = open_darknet();
    kiln_blob *first, *again;
    KILN_EXPECT_OK(kiln_source_side_file(source, "input.npy", &first));
    KILN_EXPECT_OK(kiln_source_side_file(source, "input.npy", &again));
    assert_ptr_equal(first, again);
    assert_int_equal(kiln_source_file_count(source), 3);
    KILN_EXPECT_FAILURE(kiln_source_side_file(source, "../darknet-sam/input.npy", &first),
                        KILN_BAD_INPUT, "outside");
    KILN_EXPECT_FAILURE(kiln_source_side_file(source, "absent", &first), KILN_BAD_INPUT, "missing");
    kiln_source_close(source);
}

static void heads_and_recipe_survive_a_clone(void **state) {
    (void)state;
    kiln_graph *clone,
        *graph = import(from_text("[net]\nwidth=2\nheight=2\nchannels=12\nletter_box=1\n"
                                  "[yolo]\nclasses=1\nnum=3\nmask=2,0\nanchors=1,2,3,4,5\n"
                                  "nms_kind=diounms\nbeta_nms=0.25\n"),
                        (kiln_import_options){0});
    KILN_EXPECT_OK(kiln_graph_clone(graph, &clone));
    kiln_graph_destroy(graph);
    const kiln_metadata *metadata = &clone->metadata;
    assert_int_equal(metadata->heads.count, 1);
    assert_string_equal(metadata->heads.items[0].output, "0");
    assert_memory_equal(metadata->heads.items[0].anchors, ((float[]){5, 0.5f, 1, 2}),
                        4 * sizeof(float));
    assert_true(metadata->nms_distance_power == 0.25f);
    assert_int_equal(metadata->picture.fit, KILN_FIT_LETTERBOX);
    kiln_graph_destroy(clone);
}

static void a_data_layer_gives_the_shape_and_recipe(void **state) {
    (void)state;
    kiln_graph *graph =
        import(from_text("layer { type: 'Data' top: 'x' top: 'label' data_param { batch_size: 64 }"
                         "  transform_param { crop_size: 7 scale: 2 mean_value: 9 } }"),
               (kiln_import_options){.batch = 3});
    assert_int_equal(graph->inputs.count, 1);
    assert_string_equal(kiln_shape_name(&graph->inputs.items[0].tensor->shape).text, "3x3x7x7");
    assert_true(graph->metadata.picture.scale == 2 && graph->metadata.picture.mean[2] == 9);
    kiln_graph_destroy(graph);
}

static void only_inputs_that_share_the_batch_follow_it(void **state) {
    (void)state;
    static const char text[] = "layer { type: 'Input' top: ['a', 'b', 'c'] input_param {"
                               "  shape: [{ dim: [10, 2] }, { dim: [10, 3] }, { dim: 4 }] } }";
    kiln_input_shape chosen = {"a", KILN_SHAPE(5, 6)};
    kiln_graph *graph =
        import(from_text(text), (kiln_import_options){.shapes = &chosen, .shape_count = 1});
    assert_string_equal(kiln_shape_name(&graph->inputs.items[1].tensor->shape).text, "5x3");
    assert_string_equal(kiln_shape_name(&graph->inputs.items[2].tensor->shape).text, "4");
    kiln_graph_destroy(graph);

    kiln_source *source = from_text(text);
    KILN_EXPECT_FAILURE(kiln_source_import(source, &(kiln_import_options){2, &chosen, 1}, &graph),
                        KILN_BAD_ARGUMENT, "conflicts");
    chosen.name = "d";
    KILN_EXPECT_FAILURE(kiln_source_import(source, &(kiln_import_options){0, &chosen, 1}, &graph),
                        KILN_BAD_ARGUMENT, "'a', 'b', 'c'");
    kiln_source_close(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(darknet_weights_are_not_copied),
        cmocka_unit_test(a_source_is_made_again_from_its_files_at_any_address),
        cmocka_unit_test(side_files_stay_inside_the_folder),
        cmocka_unit_test(heads_and_recipe_survive_a_clone),
        cmocka_unit_test(a_data_layer_gives_the_shape_and_recipe),
        cmocka_unit_test(only_inputs_that_share_the_batch_follow_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
