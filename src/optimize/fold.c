/* Folds arithmetic with constants into the convolution or the arithmetic before it. What cannot be
 * folded becomes an AFFINE or an activation, which later nodes can join. Weights are never touched:
 * a convolution has SCALE and BIAS for this. */
#include "graph/ops.h"
#include "optimize/affine_map.h"

#include <float.h>
#include <math.h>

/* Adding and then subtracting a number this large is a way to round, which folding would undo. */
#define ROUNDING_SHIFT 0x1p22

/* How far to look for a node that rounds. */
enum {
    MAX_STEPS_AHEAD = 4,
    MAX_READERS = 4,
};

/* Whether more such arithmetic, or none, leads from a tensor to a rounding or a comparison. There
 * the last bit can decide a whole step, so each operation must round as the model has it. */
static bool leads_to_jump(const kiln_tensor *tensor, int steps_left) {
    for (int i = 0; i < tensor->readers.count && i < MAX_READERS; i++) {
        const kiln_node *reader = tensor->readers.items[i];
        kiln_affine_map map;
        if (reader->outputs[0]->dtype != KILN_FLOAT32 ||
            kiln_activation_jumps(reader->activation.kind))
            return true;
        bool goes_on =
            kiln_find_affine_map(reader, &map) || kiln_is_activation(reader, KILN_ACT_CLIP);
        if (goes_on && steps_left > 0 && leads_to_jump(reader->outputs[0], steps_left - 1))
            return true;
    }
    return false;
}

static bool is_foldable(kiln_linear value) {
    bool is_normal = fabs(value.scale) >= FLT_MIN && fabs(value.scale) <= FLT_MAX;
    return (is_normal || value.scale == 0) && fabs(value.shift) < ROUNDING_SHIFT;
}

/* A rounded reciprocal can leave 160 / 80 just under 2, which matters to index arithmetic. So a
 * division by one number is kept, unless its reciprocal is exact or it follows a convolution. */
static bool is_fragile_division(const kiln_affine_map *map) {
    if (!map->operand || map->node->attrs.binary != KILN_BINARY_DIV ||
        (map->axis == 1 && map->x->shape.rank == 4 &&
         !leads_to_jump(map->node->outputs[0], MAX_STEPS_AHEAD)))
        return false;
    for (int64_t i = 0; i < kiln_affine_map_length(map); i++) {
        double scale = kiln_affine_map_at(map, i).scale;
        if ((float)scale != scale)
            return true;
    }
    return false;
}

/* The slots of a convolution or an AFFINE. */
typedef struct vectors {
    kiln_tensor **scale, **shift, **slope;
} vectors;

static vectors vectors_of(const kiln_node *node) {
    kiln_tensor **in = node->inputs;
    if (node->op == KILN_OP_AFFINE)
        return (vectors){&in[KILN_AFFINE_SCALE], &in[KILN_AFFINE_SHIFT], &in[KILN_AFFINE_SLOPE]};
    return (vectors){&in[KILN_CONV_SCALE], &in[KILN_CONV_BIAS], &in[KILN_CONV_SLOPE]};
}

/* What a host that ends in an affine map applies to one channel. */
static kiln_linear host_value(const kiln_node *host, int64_t channel) {
    if (host->op == KILN_OP_ACTIVATION)
        return (kiln_linear){host->activation.alpha, host->activation.beta};
    const float *scale = kiln_tensor_floats(*vectors_of(host).scale);
    const float *shift = kiln_tensor_floats(*vectors_of(host).shift);
    return (kiln_linear){scale ? scale[channel] : 1, shift ? shift[channel] : 0};
}

static bool ends_in_affine_map(const kiln_node *node) {
    if (kiln_is_activation(node, KILN_ACT_LINEAR))
        return true;
    if (!node || node->activation.kind != KILN_ACT_NONE)
        return false;
    return node->op == KILN_OP_AFFINE ||
           (kiln_has_conv_slots(node) && !node->inputs[KILN_CONV_RESIDUAL]);
}

static bool stays_uniform(const kiln_node *host, const kiln_affine_map *map) {
    return host->op == KILN_OP_ACTIVATION && map->axis == KILN_NO_AXIS;
}

/* Such as x * 6 / 6, which is what remains of a spelled-out hard swish. */
static bool undoes_host(const kiln_node *host, const kiln_affine_map *map) {
    return stays_uniform(host, map) && host->activation.beta == 0 &&
           (float)(host->activation.alpha * kiln_affine_map_at(map, 0).scale) == 1;
}

static bool can_fold(kiln_host host, const kiln_affine_map *map) {
    if (!ends_in_affine_map(host.node) ||
        (map->axis != KILN_NO_AXIS && !kiln_host_has_channels_on(host, map->axis)))
        return false;
    if (!kiln_has_conv_slots(host.node) &&
        (leads_to_jump(map->node->outputs[0], MAX_STEPS_AHEAD) ||
         (is_fragile_division(map) && !undoes_host(host.node, map))))
        return false;
    bool is_uniform = stays_uniform(host.node, map);
    if (is_uniform && kiln_affine_map_activation(map).kind != KILN_ACT_NONE)
        return false;
    int64_t channels = is_uniform ? 1 : host.node->outputs[0]->shape.dims[1];
    for (int64_t c = 0; c < channels; c++) {
        kiln_linear first = host_value(host.node, c), second = kiln_affine_map_at(map, c);
        if (!is_foldable(first) || !is_foldable(second) ||
            !is_foldable(kiln_linear_then(first, second)))
            return false;
    }
    return true;
}

static kiln_activation as_activation(kiln_linear value) {
    return (kiln_activation){KILN_ACT_LINEAR, (float)value.scale, (float)value.shift};
}

/* Makes a convolution or an AFFINE apply the map, and then its node's activation. */
static kiln_status append_map(kiln_rewriter *r, kiln_node *host, const kiln_affine_map *map) {
    int64_t channels = host->outputs[0]->shape.dims[1];
    vectors slots = vectors_of(host);
    bool scales = false;
    for (int64_t c = 0; c < channels; c++)
        scales |= kiln_affine_map_at(map, c).scale != 1;
    if (scales)
        KILN_TRY(kiln_own_vector(r, slots.scale, channels, 1));
    KILN_TRY(kiln_own_vector(r, slots.shift, channels, 0));
    float *scale = scales ? (*slots.scale)->values->data : NULL;
    float *shift = (*slots.shift)->values->data;
    for (int64_t c = 0; c < channels; c++) {
        kiln_linear both = kiln_linear_then(host_value(host, c), kiln_affine_map_at(map, c));
        if (scale)
            scale[c] = (float)both.scale;
        shift[c] = (float)both.shift;
    }
    host->activation = kiln_affine_map_activation(map);
    if (host->activation.kind == KILN_ACT_PRELU)
        *slots.slope = map->node->inputs[KILN_AFFINE_SLOPE];
    return NULL;
}

static kiln_status fold(kiln_rewriter *r, kiln_node *host, const kiln_affine_map *map) {
    if (stays_uniform(host, map)) {
        host->activation =
            as_activation(kiln_linear_then(host_value(host, 0), kiln_affine_map_at(map, 0)));
        return NULL;
    }
    if (host->op == KILN_OP_ACTIVATION)
        KILN_TRY(kiln_recast_as_affine(r, host, host->inputs[0], host_value(host, 0)));
    return append_map(r, host, map);
}

/* Turns BINARY arithmetic into a linear activation or an AFFINE, if one of them can express it. */
static kiln_status recast_arithmetic(kiln_rewriter *r, kiln_node *node, kiln_affine_map map) {
    if (node->op != KILN_OP_BINARY || node->activation.kind != KILN_ACT_NONE ||
        is_fragile_division(&map))
        return NULL;
    for (int64_t i = 0; i < kiln_affine_map_length(&map); i++)
        if (!is_foldable(kiln_affine_map_at(&map, i)))
            return NULL;
    kiln_node original = *node;
    map.node = &original;
    if (map.axis == 1) {
        KILN_TRY(kiln_recast_as_affine(r, node, map.x, (kiln_linear){1, 0}));
        return append_map(r, node, &map);
    }
    if (map.axis == KILN_NO_AXIS) {
        KILN_TRY(kiln_recast_node(r, node, KILN_OP_ACTIVATION, &map.x, 1));
        node->activation = as_activation(kiln_affine_map_at(&map, 0));
    }
    return NULL;
}

/* Turns a BINARY PReLU with one slope, or one for each channel, into an activation. */
static kiln_status recast_prelu(kiln_rewriter *r, kiln_node *node) {
    kiln_affine_map found;
    if (!kiln_find_constant_operand(node, &found) || found.x != node->inputs[0])
        return NULL;
    if (found.axis == KILN_NO_AXIS) {
        KILN_TRY(kiln_recast_node(r, node, KILN_OP_ACTIVATION, &found.x, 1));
        node->activation = (kiln_activation){KILN_ACT_LEAKY, *kiln_tensor_floats(found.operand)};
    } else if (found.axis == 1) {
        KILN_TRY(kiln_recast_as_affine(r, node, found.x, (kiln_linear){1, 0}));
        node->activation.kind = KILN_ACT_PRELU;
        return kiln_share_constant(r, found.operand, &KILN_SHAPE(found.x->shape.dims[1]),
                                   &node->inputs[KILN_AFFINE_SLOPE]);
    }
    return NULL;
}

kiln_status kiln_fold_arithmetic(kiln_rewriter *r, kiln_node *node) {
    if (kiln_is_float_binary(node, KILN_BINARY_PRELU))
        KILN_TRY(recast_prelu(r, node));
    kiln_affine_map map;
    if (!kiln_find_affine_map(node, &map))
        return NULL;
    kiln_host host = kiln_find_host(map.x);
    if (!can_fold(host, &map))
        return recast_arithmetic(r, node, map);
    KILN_TRY(fold(r, host.node, &map));
    return kiln_absorb(r, host, node);
}
