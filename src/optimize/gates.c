/* Exporters spell swish, hard swish, GELU and mish as x * gate(x), with constant factors spread
 * over several nodes. This finds them, so that each is one activation that a convolution can take.
 */
#include "optimize/affine_map.h"

#include <math.h>

enum {
    MAX_SPELLING_NODES = 12
};

/* The nodes between x and the product, which nothing else reads. */
typedef struct spelling {
    kiln_node *nodes[MAX_SPELLING_NODES];
    int count;
} spelling;

/* after(core(before(x))) */
typedef struct gate {
    kiln_tensor *x;
    kiln_linear before, after;
    kiln_activation core; /* KILN_ACT_MISH stands for tanh(softplus(x)) */
} gate;

/* Takes the producer of *tensor into the spelling, and moves *tensor to `source`. */
static void step_back(spelling *found, kiln_tensor **tensor, kiln_tensor *source) {
    found->nodes[found->count++] = (*tensor)->producer;
    *tensor = source;
}

static kiln_node *next_node(const spelling *found, const kiln_tensor *tensor) {
    return found->count < MAX_SPELLING_NODES ? kiln_private_producer(tensor) : NULL;
}

/* Moves *tensor back over arithmetic with single numbers, and returns what that computes. */
static kiln_linear skip_arithmetic(spelling *found, kiln_tensor **tensor) {
    kiln_linear total = {1, 0};
    kiln_affine_map map;
    for (kiln_node *node; (node = next_node(found, *tensor)) && kiln_find_affine_map(node, &map);) {
        if (map.axis != KILN_NO_AXIS || kiln_affine_map_activation(&map).kind != KILN_ACT_NONE)
            break;
        total = kiln_linear_then(kiln_affine_map_at(&map, 0), total);
        step_back(found, tensor, map.x);
    }
    return total;
}

static bool read_gate(spelling *found, kiln_tensor *tensor, gate *out_gate) {
    out_gate->after = skip_arithmetic(found, &tensor);
    kiln_node *core = next_node(found, tensor);
    if (!core || core->op != KILN_OP_ACTIVATION || core->activation.kind == KILN_ACT_MISH)
        return false;
    out_gate->core = core->activation;
    step_back(found, &tensor, core->inputs[0]);
    if (core->activation.kind == KILN_ACT_TANH &&
        kiln_is_activation(next_node(found, tensor), KILN_ACT_SOFTPLUS)) {
        out_gate->core.kind = KILN_ACT_MISH;
        step_back(found, &tensor, tensor->producer->inputs[0]);
    }
    out_gate->before = skip_arithmetic(found, &tensor);
    out_gate->x = tensor;
    return true;
}

/* Equal but for the rounding of constants to float. */
static bool is_near(double value, double wanted) {
    return fabs(value - wanted) <= 1e-6 * fabs(wanted);
}

static bool is_linear(kiln_linear value, double scale, double shift) {
    return is_near(value.scale, scale) && is_near(value.shift, shift);
}

/* Finds the activation f and the factor k with x * gate(x) = k * f(x). */
static bool name_gate(gate g, kiln_activation *out_function, double *out_factor) {
    double alpha = g.core.alpha, beta = g.core.beta;
    *out_factor = g.after.scale;
    switch (g.core.kind) {
    case KILN_ACT_SIGMOID:
        *out_function = (kiln_activation){KILN_ACT_SWISH, (float)g.before.scale};
        return g.before.shift == 0 && g.after.shift == 0;
    case KILN_ACT_MISH:
        *out_function = (kiln_activation){KILN_ACT_MISH};
        return is_linear(g.before, 1, 0) && g.after.shift == 0;
    case KILN_ACT_ERF:
        *out_function = (kiln_activation){KILN_ACT_GELU};
        *out_factor *= 2;
        return is_linear(g.before, M_SQRT1_2, 0) && is_near(g.after.shift, g.after.scale);
    case KILN_ACT_HARD_SIGMOID:
        *out_function = (kiln_activation){KILN_ACT_HARD_SWISH};
        return is_linear(kiln_linear_then(g.before, (kiln_linear){alpha, beta}), 1.0 / 6, 0.5) &&
               g.after.shift == 0;
    case KILN_ACT_CLIP:
        *out_function = (kiln_activation){KILN_ACT_HARD_SWISH};
        *out_factor *= beta;
        return alpha == 0 && beta > 0 && isfinite(beta) &&
               is_linear(g.before, beta / 6, beta / 2) && g.after.shift == 0;
    default:
        return false;
    }
}

/* A factor other than 1 is left as a linear activation, which one applied later may cancel. */
static kiln_status rewrite(kiln_rewriter *r, kiln_node *product, const spelling *found,
                           kiln_tensor *x, kiln_activation function, double factor) {
    kiln_node *node = product;
    if (!is_near(factor, 1)) {
        KILN_TRY(kiln_graph_make_node(r->graph, KILN_OP_ACTIVATION, NULL, &x, 1, &node));
        KILN_TRY(kiln_place_node(r, node));
        x = node->outputs[0];
    }
    KILN_TRY(kiln_recast_node(r, product, KILN_OP_ACTIVATION, &x, 1));
    product->activation = (kiln_activation){KILN_ACT_LINEAR, (float)factor};
    node->activation = function;
    for (int i = 0; i < found->count; i++)
        KILN_TRY(kiln_node_inherit_layers(r->graph, node, found->nodes[i]));
    return NULL;
}

kiln_status kiln_recognize_gate(kiln_rewriter *r, kiln_node *node) {
    for (int side = 0; side < 2 && kiln_is_float_binary(node, KILN_BINARY_MUL); side++) {
        spelling found = {0};
        gate g;
        kiln_activation function;
        double factor;
        if (!read_gate(&found, node->inputs[side], &g) || !name_gate(g, &function, &factor))
            continue;
        kiln_tensor *other = node->inputs[1 - side];
        kiln_linear scaling = skip_arithmetic(&found, &other);
        if (other == g.x && scaling.shift == 0)
            return rewrite(r, node, &found, g.x, function, factor * scaling.scale);
    }
    return NULL;
}
