/* Exporters spell swish, hard swish, GELU and mish as x * gate(x), with constant factors spread
 * over several nodes. This finds them, so that each is one activation that a convolution can take.
 */
#include "optimize/affine_map.h"

#include <math.h>

enum {
    MAX_SPELLING_NODES = 16,
    TERMS = 4,
};

/* The nodes between x and the product, which nothing else reads. */
typedef struct spelling {
    kiln_node *nodes[MAX_SPELLING_NODES];
    int count;
} spelling;

/* The factors of 1, x, x^2 and x^3. */
typedef struct cubic {
    double terms[TERMS];
} cubic;

/* after(core(before(x))) */
typedef struct gate {
    cubic before;
    kiln_activation core; /* KILN_ACT_MISH stands for tanh(softplus(x)) */
    kiln_linear after;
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
    for (kiln_node *node;
         (node = next_node(found, *tensor)) && kiln_find_uniform_map(node, &map);) {
        total = kiln_linear_then(kiln_affine_map_at(&map, 0), total);
        step_back(found, tensor, map.x);
    }
    return total;
}

/* False if the product has a higher degree. */
static bool multiply(cubic a, cubic b, cubic *out_product) {
    *out_product = (cubic){0};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++)
            if (i + j < TERMS)
                out_product->terms[i + j] += a.terms[i] * b.terms[j];
            else if (a.terms[i] != 0 && b.terms[j] != 0)
                return false;
    return true;
}

static bool read_cubic(spelling *found, kiln_tensor *tensor, const kiln_tensor *x,
                       cubic *out_value);

/* For a node that is a sum, a product or a cube. */
static bool read_operation(spelling *found, const kiln_node *node, const kiln_tensor *x,
                           cubic *out_value) {
    cubic a, b;
    if (kiln_is_activation(node, KILN_ACT_POWER))
        return node->activation.alpha == 3 && read_cubic(found, node->inputs[0], x, &a) &&
               multiply(a, a, &b) && multiply(a, b, out_value);
    bool is_sum = kiln_is_float_binary(node, KILN_BINARY_ADD);
    if ((!is_sum && !kiln_is_float_binary(node, KILN_BINARY_MUL)) ||
        !read_cubic(found, node->inputs[0], x, &a) || !read_cubic(found, node->inputs[1], x, &b))
        return false;
    for (int i = 0; i < TERMS; i++)
        out_value->terms[i] = a.terms[i] + b.terms[i];
    return is_sum || multiply(a, b, out_value);
}

/* Whether a tensor is a polynomial in x. The spelling's size bounds the recursion. */
static bool read_cubic(spelling *found, kiln_tensor *tensor, const kiln_tensor *x,
                       cubic *out_value) {
    kiln_linear outer = skip_arithmetic(found, &tensor);
    *out_value = (cubic){{0, 1}};
    if (tensor != x) {
        kiln_node *node = next_node(found, tensor);
        if (!node)
            return false;
        found->nodes[found->count++] = node;
        if (!read_operation(found, node, x, out_value))
            return false;
    }
    for (int i = 0; i < TERMS; i++)
        out_value->terms[i] *= outer.scale;
    out_value->terms[0] += outer.shift;
    return true;
}

static bool read_gate(spelling *found, kiln_tensor *tensor, const kiln_tensor *x, gate *out_gate) {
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
    return read_cubic(found, tensor, x, &out_gate->before);
}

/* Equal but for the rounding of constants to float. */
static bool is_near(double value, double wanted) {
    return isfinite(wanted) && fabs(value - wanted) <= 1e-6 * fabs(wanted);
}

static bool is_cubic(cubic value, cubic wanted) {
    for (int i = 0; i < TERMS; i++)
        if (!is_near(value.terms[i], wanted.terms[i]))
            return false;
    return true;
}

/* Whether the gate is a multiple of 1 + core(inner(x)). The core is odd, so both signs may be
 * flipped, as in 1 - erf(-u). */
static bool is_raised_core(gate g, cubic inner) {
    double sign = copysign(1, g.before.terms[1]);
    for (int i = 0; i < TERMS; i++)
        inner.terms[i] *= sign;
    return is_cubic(g.before, inner) && is_near(g.after.shift, sign * g.after.scale);
}

/* Finds the activation f and the factor k with x * gate(x) = k * f(x). */
static bool name_gate(gate g, kiln_activation *out_function, double *out_factor) {
    double alpha = g.core.alpha, beta = g.core.beta, slope = g.before.terms[1];
    *out_factor = g.after.scale;
    switch (g.core.kind) {
    case KILN_ACT_SIGMOID:
        *out_function = (kiln_activation){KILN_ACT_SWISH, (float)slope};
        return is_cubic(g.before, (cubic){{0, slope}}) && g.after.shift == 0;
    case KILN_ACT_MISH:
        *out_function = (kiln_activation){KILN_ACT_MISH};
        return is_cubic(g.before, (cubic){{0, 1}}) && g.after.shift == 0;
    case KILN_ACT_ERF:
        *out_function = (kiln_activation){KILN_ACT_GELU};
        *out_factor = 2 * g.after.shift;
        return is_raised_core(g, (cubic){{0, M_SQRT1_2}});
    case KILN_ACT_TANH:
        *out_function = (kiln_activation){KILN_ACT_GELU_TANH};
        *out_factor = 2 * g.after.shift;
        return is_raised_core(g, (cubic){{0, sqrt(M_2_PI), 0, 0.044715 * sqrt(M_2_PI)}});
    case KILN_ACT_HARD_SIGMOID:
        *out_function = (kiln_activation){KILN_ACT_HARD_SWISH};
        return isnormal(alpha) && g.after.shift == 0 &&
               is_cubic(g.before, (cubic){{(0.5 - beta) / alpha, 1 / (6 * alpha)}});
    case KILN_ACT_CLIP:
        *out_function = (kiln_activation){KILN_ACT_HARD_SWISH};
        *out_factor *= beta;
        return alpha == 0 && beta > 0 && isfinite(beta) &&
               is_cubic(g.before, (cubic){{beta / 2, beta / 6}}) && g.after.shift == 0;
    default:
        return false;
    }
}

/* A factor other than 1 is left as a linear activation, which one applied later may cancel. */
static kiln_status rewrite(kiln_rewriter *r, kiln_node *product, const spelling *found,
                           kiln_tensor *x, kiln_activation function, double factor) {
    kiln_node *node = product;
    if (!is_near(factor, 1)) {
        KILN_TRY(kiln_insert_node(r, KILN_OP_ACTIVATION, NULL, &x, 1, &x));
        node = x->producer;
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
        kiln_tensor *x = node->inputs[1 - side];
        kiln_linear scaling = skip_arithmetic(&found, &x);
        gate g;
        kiln_activation function;
        double factor;
        if (scaling.shift == 0 && read_gate(&found, node->inputs[side], x, &g) &&
            name_gate(g, &function, &factor))
            return rewrite(r, node, &found, x, function, factor * scaling.scale);
    }
    return NULL;
}

/* Hard sigmoid is spelled clip(x + 3, 0, 6) / 6. The addition folds like any other. */
kiln_status kiln_recognize_hard_sigmoid(kiln_rewriter *r, kiln_node *node) {
    kiln_affine_map map;
    kiln_node *clip = kiln_find_uniform_map(node, &map) ? kiln_private_producer(map.x) : NULL;
    if (!kiln_is_activation(clip, KILN_ACT_CLIP))
        return NULL;
    kiln_linear scaling = kiln_affine_map_at(&map, 0);
    if (clip->activation.alpha != 0 || scaling.scale <= 0 || scaling.shift != 0 ||
        !is_near(clip->activation.beta * scaling.scale, 1))
        return NULL;
    clip->activation = (kiln_activation){KILN_ACT_HARD_SIGMOID, (float)scaling.scale};
    return kiln_absorb(r, (kiln_host){clip}, node);
}
