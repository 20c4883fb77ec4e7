/* Gives each test a builder of an empty graph. */
#ifndef KILN_TESTS_GRAPH_FIXTURE_H
#define KILN_TESTS_GRAPH_FIXTURE_H

#include "graph/builder.h"
#include "support/expect.h"

int open_builder(void **state);
int close_builder(void **state);

/* The test's `*state` is its builder. */
#define BUILDER_TEST(function) \
    cmocka_unit_test_setup_teardown(function, open_builder, close_builder)

/* A float32 input. */
kiln_tensor *add_input(kiln_builder *b, kiln_shape shape);
/* A float32 constant that awaits seeding. */
kiln_tensor *add_unset(kiln_builder *b, kiln_shape shape);

#endif
