/* Seeded weights. Each tensor's values are modelled as normal, and each layer's weights are sized
 * for a result of unit variance. Biases supply a fifth of that, whatever the input's size, so an
 * error in the model shrinks from layer to layer. A residual branch gets less, the larger the sum
 * that it joins. */
#include "base/random.h"
#include "base/vectors.h"
#include "graph/ops.h"

#include <math.h>
#include <stdlib.h>

#define BIAS_SHARE 0.2

/* How far to look for the sum at the end of a branch, and for the source of its other term. */
enum {
    MAX_STEPS = 6
};

typedef struct moments {
    double mean, square; /* of x, and of x * x */
} moments;

static double variance(moments m) {
    return fmax(m.square - m.mean * m.mean, 1e-9);
}

static moments normal(double mean, double spread) {
    return (moments){mean, spread + mean * mean};
}

static moments activated(moments m, kiln_activation activation) {
    if (activation.kind == KILN_ACT_PRELU)
        activation.alpha = 0.25f;
    moments sum = {0};
    double total = 0, deviation = sqrt(variance(m));
    for (int i = -32; i <= 32; i++) {
        double z = i / 8.0, weight = exp(-z * z / 2);
        double y = kiln_activate(activation, m.mean + z * deviation);
        total += weight;
        sum.mean += isfinite(y) ? weight * y : 0;
        sum.square += isfinite(y) ? weight * y * y : 0;
    }
    return (moments){sum.mean / total, sum.square / total};
}

/* Gives an unset constant uniform values with this mean and variance. */
KILN_WIDEST_VECTORS static kiln_status fill(kiln_tensor *tensor, uint32_t seed, double mean,
                                            double spread) {
    if (!tensor || !tensor->is_constant || tensor->values)
        return NULL;
    double reach = sqrt(3 * spread);
    KILN_TRY(kiln_blob_create(kiln_tensor_bytes(tensor), &tensor->values));
    kiln_blob_populate(tensor->values, 0, tensor->values->size);
    kiln_random_fill(kiln_random_bits(seed, tensor->id), (float)(mean - reach),
                     (float)(mean + reach), tensor->values->data,
                     kiln_shape_elements(&tensor->shape));
    return NULL;
}

/* How many products go into a sum, on average: taps in the padding add nothing. */
static double fan_in(const kiln_node *node) {
    const kiln_window *window = &node->attrs.conv.window;
    const int64_t *in = node->inputs[0]->shape.dims, *out = node->outputs[0]->shape.dims;
    double count = (double)in[1] / (double)kiln_max(node->attrs.conv.groups, 1);
    for (int axis = 0; axis < 2; axis++) {
        double size = window->size[axis], stride = window->stride[axis];
        double pad = (double)window->pad_before[axis] * window->pad_before[axis];
        double lost = pad / window->dilation[axis] / (stride * (double)out[2 + axis]);
        count *= node->op == KILN_OP_DECONV ? size / stride : fmax(size - lost, 1);
    }
    return count;
}

/* The mean square of a tensor, or of the one whose elements it takes; 0 if not known yet. */
static double square_of(const kiln_tensor *tensor, const moments *known) {
    for (int step = 0; step < MAX_STEPS && known[tensor->id].square == 0; step++)
        if (tensor->producer && kiln_node_flops(tensor->producer) == 0)
            tensor = tensor->producer->inputs[0];
    return known[tensor->id].square;
}

static double wanted_variance(const kiln_node *node, const moments *known) {
    const kiln_tensor *branch = node->outputs[0];
    for (int step = 0; step < MAX_STEPS && branch->readers.count; step++) {
        const kiln_node *reader = branch->readers.items[branch->readers.count - 1];
        if (kiln_is_convolution(reader))
            break;
        if (reader->op == KILN_OP_BINARY && reader->attrs.binary == KILN_BINARY_ADD)
            return pow(fmax(square_of(reader->inputs[reader->inputs[0] == branch], known), 1), -3);
        branch = reader->outputs[0];
    }
    return 1;
}

static kiln_status seed_inputs(const kiln_node *node, uint32_t seed, const moments *known) {
    kiln_tensor *const *inputs = node->inputs;
    double wanted = wanted_variance(node, known);
    double gain = (1 - BIAS_SHARE) * wanted / fmax(known[inputs[0]->id].square, 1e-6);
    if (kiln_is_convolution(node)) {
        KILN_TRY(fill(inputs[1], seed, 0, gain / fan_in(node)));
        if (node->op != KILN_OP_LOCAL)
            KILN_TRY(fill(inputs[KILN_CONV_BIAS], seed, 0, BIAS_SHARE * wanted));
    } else if (node->op == KILN_OP_AFFINE) {
        KILN_TRY(fill(inputs[KILN_AFFINE_SCALE], seed, sqrt(gain), 0.004 * gain));
        KILN_TRY(fill(inputs[KILN_AFFINE_SHIFT], seed, 0, BIAS_SHARE * wanted));
        KILN_TRY(fill(inputs[KILN_AFFINE_SLOPE], seed, 0.25, 0.003));
    }
    bool adds = node->op == KILN_OP_BINARY && node->attrs.binary <= KILN_BINARY_SUB;
    for (int slot = 0; slot < node->input_count; slot++)
        KILN_TRY(fill(inputs[slot], seed, adds ? 0 : 1, 0.01));
    return NULL;
}

static moments of_constant(const kiln_tensor *tensor) {
    int64_t count =
        tensor->dtype == KILN_FLOAT32 ? kiln_min(kiln_shape_elements(&tensor->shape), 4096) : 0;
    moments m = {0};
    for (int64_t i = 0; i < count; i++) {
        double value = kiln_tensor_floats(tensor)[i];
        m.mean += value / (double)count;
        m.square += value * value / (double)count;
    }
    return m;
}

static moments of_input(const kiln_node *node, int slot, const moments *known) {
    const kiln_tensor *tensor = node->inputs[slot];
    return !tensor ? (moments){0} : tensor->is_constant ? of_constant(tensor) : known[tensor->id];
}

static moments sum_of(moments a, moments b) {
    return normal(a.mean + b.mean, variance(a) + variance(b));
}

static moments product_of(moments a, moments b) {
    return (moments){a.mean * b.mean, a.square * b.square};
}

static moments of_parts(const kiln_node *node, const moments *known) {
    moments mixed = {0};
    for (int slot = 0; slot < node->input_count; slot++) {
        double share = (double)kiln_shape_elements(&node->inputs[slot]->shape) /
                       (double)kiln_shape_elements(&node->outputs[0]->shape);
        mixed.mean += share * of_input(node, slot, known).mean;
        mixed.square += share * of_input(node, slot, known).square;
    }
    return mixed;
}

/* Before the node's activation. */
static moments of_result(const kiln_node *node, const moments *known) {
    moments x = of_input(node, 0, known);
    const kiln_window *window = &node->attrs.pool.window;
    switch (node->op) {
    case KILN_OP_CONV:
    case KILN_OP_DECONV:
        return normal(0, x.square * fan_in(node) * of_input(node, KILN_CONV_WEIGHTS, known).square +
                             of_input(node, KILN_CONV_BIAS, known).square);
    case KILN_OP_LOCAL:
        return normal(0, 1);
    case KILN_OP_AFFINE:
        return sum_of(product_of(x, of_input(node, KILN_AFFINE_SCALE, known)),
                      of_input(node, KILN_AFFINE_SHIFT, known));
    case KILN_OP_BINARY:
        if (node->attrs.binary == KILN_BINARY_MUL)
            return product_of(x, of_input(node, 1, known));
        return node->attrs.binary == KILN_BINARY_ADD ? sum_of(x, of_input(node, 1, known)) : x;
    case KILN_OP_POOL: /* most of the variance lies between channels, and pooling leaves that */
        if (node->attrs.pool.kind != KILN_POOL_MAX)
            return x;
        return normal(x.mean +
                          0.3 * sqrt(variance(x) * log((double)window->size[0] * window->size[1])),
                      variance(x));
    case KILN_OP_CONCAT:
        return of_parts(node, known);
    default:
        return x;
    }
}

kiln_status kiln_graph_seed_weights(kiln_graph *graph, uint32_t seed) {
    KILN_TRY(kiln_graph_link(graph));
    moments *known = calloc(graph->tensors.count + 1, sizeof *known);
    if (!known)
        return kiln_no_memory();
    for (int i = 0; i < graph->inputs.count; i++)
        known[graph->inputs.items[i].tensor->id] = normal(0, 1.0 / 3); /* uniform in [-1, 1] */
    kiln_status status = NULL;
    for (int i = 0; i < graph->nodes.count && !status; i++) {
        const kiln_node *node = graph->nodes.items[i];
        status = seed_inputs(node, seed, known);
        if (!status)
            known[node->outputs[0]->id] = activated(of_result(node, known), node->activation);
    }
    for (int i = 0; i < graph->outputs.count && !status; i++)
        status = fill(graph->outputs.items[i].tensor, seed, 0, 1);
    free(known);
    return status;
}
