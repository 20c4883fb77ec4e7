/* The nodes that compute x * scale + shift with constants, whichever operator they use: AFFINE, a
 * linear activation, and the four kinds of BINARY arithmetic. */
#ifndef KILN_OPTIMIZE_AFFINE_MAP_H
#define KILN_OPTIMIZE_AFFINE_MAP_H

#include "optimize/rewrite.h"

#define KILN_NO_AXIS (-1)

typedef struct kiln_linear {
    double scale, shift;
} kiln_linear;

/* Valid until its node changes. An AFFINE's or a BINARY's activation is no part of it. */
typedef struct kiln_affine_map {
    const kiln_node *node;
    kiln_tensor *x;
    const kiln_tensor *operand; /* a BINARY's constant */
    int axis;                   /* along which the constants vary, or KILN_NO_AXIS */
} kiln_affine_map;

/* Fills the map for a float BINARY of any kind, one of whose operands is a constant that varies
 * along one axis at most, while the other has the output's shape. */
bool kiln_find_constant_operand(const kiln_node *node, kiln_affine_map *out_map);

bool kiln_find_affine_map(const kiln_node *node, kiln_affine_map *out_map);
/* Only a map by two numbers, with no activation after it. */
bool kiln_find_uniform_map(const kiln_node *node, kiln_affine_map *out_map);
kiln_linear kiln_affine_map_at(const kiln_affine_map *map, int64_t index);
/* How many different indices there are. */
int64_t kiln_affine_map_length(const kiln_affine_map *map);
bool kiln_affine_map_is_identity(const kiln_affine_map *map);
/* What the map's node applies after it. */
kiln_activation kiln_affine_map_activation(const kiln_affine_map *map);

/* Makes a node an AFFINE of x, with new constants that all hold `value`. */
kiln_status kiln_recast_as_affine(kiln_rewriter *r, kiln_node *node, kiln_tensor *x,
                                  kiln_linear value);

/* Replaces *vector with a constant of shape [count] that this pass may change. It starts with the
 * old one's values, or with `fill` if that was NULL. */
kiln_status kiln_own_vector(kiln_rewriter *r, kiln_tensor **vector, int64_t count, float fill);

/* second(first(x)) */
static inline kiln_linear kiln_linear_then(kiln_linear first, kiln_linear second) {
    return (kiln_linear){first.scale * second.scale, first.shift * second.scale + second.shift};
}

#endif
