/* Exporters spell layer norm as d / sqrt(mean(d * d) + epsilon), with d = x - mean(x), and then a
 * constant scale and shift. This makes all of that one NORMALIZE. Keras multiplies d by the root's
 * reciprocal times the scale, and takes the square of mean(d), which is 0, from the variance. */
#include "optimize/affine_map.h"

enum {
    MAX_SPELLING_NODES = 20
};

typedef struct spelling {
    const kiln_node *nodes[MAX_SPELLING_NODES];
    int count;
    kiln_tensor *x, *scale; /* x and `axes` are known from the first d on; scale may be NULL */
    unsigned axes;
    float epsilon;
} spelling;

/* The tensor's producer, which joins the spelling, if it is such arithmetic; else NULL. */
static const kiln_node *take_binary(spelling *found, const kiln_tensor *tensor,
                                    kiln_binary_kind kind) {
    if (!tensor || !tensor->producer || !kiln_is_float_binary(tensor->producer, kind))
        return NULL;
    return found->nodes[found->count++] = tensor->producer;
}

/* These take a node likewise, and give its operand or NULL. They accept NULL. */

static const kiln_tensor *take_mean(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *mean = tensor ? tensor->producer : NULL;
    if (!mean || mean->op != KILN_OP_REDUCE || mean->attrs.reduce.kind != KILN_REDUCE_MEAN ||
        (found->x && mean->attrs.reduce.axes != found->axes))
        return NULL;
    found->axes = mean->attrs.reduce.axes;
    found->nodes[found->count++] = mean;
    return mean->inputs[0];
}

static const kiln_tensor *take_square(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *product = take_binary(found, tensor, KILN_BINARY_MUL);
    return product && product->inputs[0] == product->inputs[1] ? product->inputs[0] : NULL;
}

static bool is_number(const kiln_tensor *tensor, float value) {
    return tensor->is_constant && kiln_shape_elements(&tensor->shape) == 1 &&
           *kiln_tensor_floats(tensor) == value;
}

/* Whether a tensor is d. */
static bool read_centred(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *difference = take_binary(found, tensor, KILN_BINARY_SUB);
    if (!difference || take_mean(found, difference->inputs[1]) != difference->inputs[0] ||
        (found->x && found->x != difference->inputs[0]))
        return false;
    found->x = difference->inputs[0];
    return true;
}

/* mean(d * d), or max(mean(d * d) - mean(d)^2, 0). */
static bool read_variance(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *larger = take_binary(found, tensor, KILN_BINARY_MAX);
    if (larger) {
        const kiln_node *rest = take_binary(found, larger->inputs[0], KILN_BINARY_SUB);
        if (!rest || !is_number(larger->inputs[1], 0) ||
            !read_centred(found, take_mean(found, take_square(found, rest->inputs[1]))))
            return false;
        tensor = rest->inputs[0];
    }
    return read_centred(found, take_square(found, take_mean(found, tensor)));
}

/* sqrt(variance + epsilon) */
static bool read_deviation(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *root = kiln_private_producer(tensor);
    if (!kiln_is_activation(root, KILN_ACT_SQRT))
        return false;
    found->nodes[found->count++] = root;
    const kiln_node *sum = take_binary(found, root->inputs[0], KILN_BINARY_ADD);
    kiln_affine_map map;
    if (!sum || !kiln_find_uniform_map(sum, &map))
        return false;
    found->epsilon = (float)kiln_affine_map_at(&map, 0).shift;
    return read_variance(found, map.x);
}

/* 1 / deviation, perhaps times a constant. */
static bool read_factor(spelling *found, const kiln_tensor *tensor) {
    const kiln_node *product = take_binary(found, tensor, KILN_BINARY_MUL);
    if (product) {
        int side = product->inputs[1]->is_constant;
        found->scale = product->inputs[side];
        tensor = product->inputs[!side];
    }
    const kiln_node *division = take_binary(found, tensor, KILN_BINARY_DIV);
    return division && is_number(division->inputs[0], 1) &&
           (!found->scale || found->scale->is_constant) &&
           read_deviation(found, division->inputs[1]);
}

/* For a quotient or a product, with d on one `side`. */
static bool find_spelling(const kiln_node *node, int side, spelling *out_found) {
    *out_found = (spelling){0};
    if (!read_centred(out_found, node->inputs[side]) ||
        !kiln_shape_equal(&out_found->x->shape, &node->outputs[0]->shape))
        return false;
    return node->attrs.binary == KILN_BINARY_DIV ? read_deviation(out_found, node->inputs[!side])
                                                 : read_factor(out_found, node->inputs[!side]);
}

static kiln_status rewrite(kiln_rewriter *r, kiln_node *node, const spelling *found) {
    for (int i = 0; i < found->count; i++)
        KILN_TRY(kiln_node_inherit_layers(r->graph, node, found->nodes[i]));
    KILN_TRY(
        kiln_recast_node(r, node, KILN_OP_NORMALIZE, (kiln_tensor *[]){found->x, found->scale}, 2));
    node->attrs.normalize =
        (kiln_normalize_attrs){KILN_NORMALIZE_STANDARD, found->axes, found->epsilon};
    return NULL;
}

/* Moves a constant factor (slot 1) or term (slot 2) into the NORMALIZE before it. */
static kiln_status absorb_operand(kiln_rewriter *r, kiln_node *node, int slot) {
    int side = node->inputs[1]->is_constant;
    kiln_tensor *x = node->inputs[!side], *operand = node->inputs[side];
    kiln_node *host = kiln_private_producer(x);
    if (!host || host->op != KILN_OP_NORMALIZE || host->inputs[slot] || host->inputs[2] ||
        !operand->is_constant || !kiln_shape_equal(&x->shape, &node->outputs[0]->shape))
        return NULL;
    host->inputs[slot] = operand;
    return kiln_absorb(r, (kiln_host){host}, node);
}

kiln_status kiln_recognize_layer_norm(kiln_rewriter *r, kiln_node *node) {
    bool is_product = kiln_is_float_binary(node, KILN_BINARY_MUL);
    spelling found;
    if (((is_product || kiln_is_float_binary(node, KILN_BINARY_DIV)) &&
         find_spelling(node, 0, &found)) ||
        (is_product && find_spelling(node, 1, &found)))
        return rewrite(r, node, &found);
    if (is_product)
        return absorb_operand(r, node, 1);
    return kiln_is_float_binary(node, KILN_BINARY_ADD) ? absorb_operand(r, node, 2) : NULL;
}
