#include "graph/fixture.h"

#include <stdlib.h>

int open_builder(void **state) {
    kiln_builder *b = *state = calloc(1, sizeof *b);
    if (!b)
        return -1;
    KILN_EXPECT_OK(kiln_graph_create(&b->graph));
    return 0;
}

int close_builder(void **state) {
    kiln_builder *b = *state;
    kiln_status status = kiln_builder_take_status(b);
    kiln_graph_destroy(b->graph);
    free(b);
    KILN_EXPECT_OK(status);
    return 0;
}

kiln_tensor *add_input(kiln_builder *b, kiln_shape shape) {
    return kiln_add_input(b, "x", KILN_FLOAT32, shape);
}

kiln_tensor *add_unset(kiln_builder *b, kiln_shape shape) {
    return kiln_add_weights(b, KILN_FLOAT32, shape, NULL);
}
