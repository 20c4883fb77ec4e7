/* The table of operator cases. A case is one row, which builds a small graph. */
#ifndef KILN_TESTS_OPERATORS_CASE_H
#define KILN_TESTS_OPERATORS_CASE_H

#include "graph/builder.h"

typedef struct case_builder {
    kiln_builder *b;
    /* Feature maps come from and go to convolutions that change nothing. The operator then meets
     * the layout and storage type that it has inside a network, and not those of a port. */
    bool is_embedded;
    bool has_feature_map; /* whether embedding makes a difference */
} case_builder;

typedef struct operator_case {
    const char *name; /* NULL ends a family */
    void (*build)(case_builder *c, const void *row);
    const void *row;
} operator_case;

/* A row of type KIND_row, built by build_KIND, and named by its own text. */
#define CASE(kind, ...)                                             \
    {                                                               \
#kind " " #__VA_ARGS__, build_##kind, &(const kind##_row) { \
            __VA_ARGS__                                             \
        }                                                           \
    }

extern const operator_case chain_cases[], conv_cases[], detection_cases[], elementwise_cases[],
    movement_cases[], reduce_cases[], spatial_cases[];

/* All of those, then NULL. */
extern const operator_case *const case_families[];

/* Makes a case's graph in the builder, with seeded weights. The caller destroys it. */
kiln_status case_build(const operator_case *test, case_builder *c);

/* A shape in a row: its dimensions, up to the first 0. */
typedef int64_t case_dims[KILN_MAX_RANK];
kiln_shape case_shape(const case_dims dims);

kiln_tensor *case_input(case_builder *c, kiln_dtype dtype, kiln_shape shape);
kiln_tensor *case_floats(case_builder *c, const case_dims dims);
void case_output(case_builder *c, kiln_tensor *tensor);

/* A float32 constant, uniform in [low, high). */
kiln_tensor *case_constant(case_builder *c, kiln_shape shape, float low, float high);
/* A float32 constant that is seeded to suit its reader. */
kiln_tensor *case_weights(case_builder *c, kiln_shape shape);

/* In a row, a pair's second number defaults to its first, and a size, stride or dilation to 1. */
typedef struct case_window {
    int size[2], stride[2], dilation[2];
    int pad;     /* on every side */
    int pads[4]; /* added to it: top, left, bottom, right */
} case_window;
kiln_window case_make_window(const case_window *window);

/* The kind with telling parameters. */
kiln_activation case_activation(kiln_activation_kind kind);

#endif
