/* The inside of the generator. A move adds a few nodes to a picture (N, C, H, W) and returns
 * another picture, or the same one if the move does not suit it. */
#ifndef KILN_TESTS_RANDOM_GRAPHS_MOVES_H
#define KILN_TESTS_RANDOM_GRAPHS_MOVES_H

#include "random_graphs/generator.h"

enum {
    KILN_MAX_PICTURES = 128,
    KILN_MAX_GROWING_ELEMENTS = 12000, /* larger pictures are not made larger still */
};

typedef struct kiln_generator {
    kiln_builder builder;
    uint32_t seed, draws;
    bool has_round_channels; /* multiples of 8, which take the fast paths */
    kiln_tensor *pictures[KILN_MAX_PICTURES];
    int picture_count;
} kiln_generator;

typedef kiln_tensor *kiln_move(kiln_generator *g, kiln_tensor *x);

/* From low to high, both included. */
int kiln_draw(kiln_generator *g, int64_t low, int64_t high);
/* True once in `times`. */
bool kiln_one_in(kiln_generator *g, int times);
int kiln_draw_channels(kiln_generator *g);
kiln_tensor *kiln_draw_constant(kiln_generator *g, kiln_shape shape, float low, float high);
/* An earlier picture with x's size on every axis but `free_axis` (-1 for none), or NULL. */
kiln_tensor *kiln_draw_match(kiln_generator *g, const kiln_tensor *x, int free_axis);

/* Starts a source layer, and returns the builder. */
kiln_builder *kiln_next_layer(kiln_generator *g, const char *type);
/* Lets later moves pick a picture, and returns it. */
kiln_tensor *kiln_keep(kiln_generator *g, kiln_tensor *picture);
void kiln_make_output(kiln_generator *g, kiln_tensor *tensor);

/* layers.c */
kiln_move kiln_move_conv, kiln_move_deconv, kiln_move_dense, kiln_move_residual,
    kiln_move_bottleneck, kiln_move_excite, kiln_move_pool, kiln_move_pyramid, kiln_move_epilogue,
    kiln_move_binary, kiln_move_normalize, kiln_move_attention;
/* A convolution that keeps H and W, with some of what usually follows one. */
kiln_tensor *kiln_same_conv(kiln_generator *g, kiln_tensor *x, int64_t filters);
kiln_tensor *kiln_multiply(kiln_generator *g, kiln_tensor *a, kiln_tensor *b);

/* shapes.c */
kiln_move kiln_move_concat, kiln_move_branches, kiln_move_split, kiln_move_dense_block,
    kiln_move_slice, kiln_move_shuffle, kiln_move_transpose, kiln_move_reshape, kiln_move_pad,
    kiln_move_upsample, kiln_move_heads;

/* exported.c */
kiln_move kiln_move_channels_last, kiln_move_shuffle_units, kiln_move_scaled_attention,
    kiln_move_expand;

/* rare.c */
kiln_move kiln_move_rare;

#endif
