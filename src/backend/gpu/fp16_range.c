/* Overflow can be caught as it happens, but values that sink into FP16's subnormals leave no trace.
 * So each tensor's typical magnitude is estimated from the weights, for inputs of size 1. */
#include "backend/gpu/program.h"
#include "graph/ops.h"

#include <math.h>
#include <stdlib.h>

#define SMALLEST_SAFE 1e-4 /* FP16's normal numbers end at 6.1e-5 */
/* Behind this gain, inputs of ordinary size overflow, and the spacing of FP16's subnormals, 6e-8,
 * shows in the results of any others. */
#define LARGEST_SAFE_GAIN 2e5
#define SAMPLES 8

/* The root mean square of `count` values, `stride` apart. */
static double rms(const float *values, int64_t count, int64_t stride) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)values[i * stride] * values[i * stride];
    return sqrt(sum / kiln_max(count, 1));
}

static double magnitude_of(const double *magnitudes, const kiln_tensor *tensor, double if_absent) {
    if (!tensor)
        return if_absent;
    if (tensor->dtype != KILN_FLOAT32 || !(tensor->producer || tensor->is_constant))
        return 1;
    if (!tensor->is_constant)
        return magnitudes[tensor->id];
    return rms(kiln_tensor_floats(tensor), kiln_shape_elements(&tensor->shape), 1);
}

/* How much a convolution magnifies uncorrelated inputs, judged by about `samples` channels. */
static double conv_gain(const kiln_node *node, int64_t samples) {
    const kiln_tensor *weights = node->inputs[KILN_CONV_WEIGHTS];
    const kiln_tensor *scale = node->op == KILN_OP_LOCAL ? NULL : node->inputs[KILN_CONV_SCALE];
    int64_t channels = kiln_max(node->outputs[0]->shape.dims[1], 1);
    int64_t row = kiln_shape_elements(&weights->shape) / channels;
    int64_t step = kiln_max(channels / samples, 1);
    double sum = 0;
    for (int64_t c = 0; c < channels; c += step) {
        double size = rms(kiln_tensor_floats(weights) + c * row, row, 1);
        size *= scale ? kiln_tensor_floats(scale)[c] : 1;
        sum += size * size * row;
    }
    return sqrt(sum / kiln_ceil_div(channels, step));
}

static double after_activation(kiln_activation activation, double magnitude) {
    if (activation.kind == KILN_ACT_NONE || activation.kind == KILN_ACT_PRELU)
        return magnitude;
    double result = fmax(fabs(kiln_activate(activation, magnitude)),
                         fabs(kiln_activate(activation, -magnitude)));
    return isfinite(result) ? result : 1;
}

static double conv_magnitude(const double *magnitudes, const kiln_node *node, int64_t samples) {
    double sum = conv_gain(node, samples) * magnitude_of(magnitudes, node->inputs[KILN_CONV_X], 0);
    if (node->op == KILN_OP_LOCAL)
        return sum;
    sum = hypot(sum, magnitude_of(magnitudes, node->inputs[KILN_CONV_BIAS], 0));
    return hypot(after_activation(node->attrs.conv.before_residual, sum),
                 magnitude_of(magnitudes, node->inputs[KILN_CONV_RESIDUAL], 0));
}

static double before_activation(const double *magnitudes, const kiln_node *node, int64_t samples) {
    if (kiln_is_convolution(node))
        return conv_magnitude(magnitudes, node, samples);
    double x = magnitude_of(magnitudes, node->inputs[0], 0);
    const kiln_tensor *second = node->input_count > 1 ? node->inputs[1] : NULL;
    switch (node->op) {
    case KILN_OP_MATMUL:
        return x * magnitude_of(magnitudes, second, 1) *
               sqrt((double)node->inputs[0]->shape.dims[node->inputs[0]->shape.rank - 1]);
    case KILN_OP_NORMALIZE:
        x = 1;
        /* fall through */
    case KILN_OP_AFFINE:
        return hypot(x * magnitude_of(magnitudes, second, 1),
                     magnitude_of(magnitudes, node->inputs[2], 0));
    case KILN_OP_SOFTMAX:
    case KILN_OP_YOLO:
        return 1;
    case KILN_OP_BINARY:
        if (node->attrs.binary == KILN_BINARY_MUL)
            return x * magnitude_of(magnitudes, second, 1);
        if (node->attrs.binary == KILN_BINARY_DIV)
            return x / magnitude_of(magnitudes, second, 1);
        return fmax(x, magnitude_of(magnitudes, second, 0));
    case KILN_OP_CONCAT:
    case KILN_OP_WHERE:
        for (int i = 1; i < node->input_count; i++)
            x = fmax(x, magnitude_of(magnitudes, node->inputs[i], 0));
        return x;
    default:
        return x;
    }
}

/* Estimates a node's results. Returns what is wrong with its layer in FP16, or NULL. */
static const char *judge(double *magnitudes, const kiln_node *node) {
    if (kiln_is_convolution(node) && conv_gain(node, SAMPLES) > LARGEST_SAFE_GAIN)
        return "weights that would overflow FP16";
    double size = before_activation(magnitudes, node, SAMPLES);
    if (size < SMALLEST_SAFE) /* the sample may have met only dead channels */
        size = before_activation(magnitudes, node, INT64_MAX);
    size = after_activation(node->activation, size);
    magnitudes[node->outputs[0]->id] = size;
    bool is_too_small = size > 0 && size < SMALLEST_SAFE && node->outputs[0]->readers.count;
    return is_too_small ? "values too small for FP16" : NULL;
}

kiln_status kiln_gpu_check_fp16_range(const kiln_graph *graph, const kiln_observer *observer,
                                      bool *out_fits) {
    double *magnitudes = calloc(graph->tensors.count + 1, sizeof *magnitudes);
    if (!magnitudes)
        return kiln_no_memory();
    *out_fits = true;
    for (int i = 0; i < graph->nodes.count && *out_fits; i++) {
        const kiln_node *node = graph->nodes.items[i];
        const char *fault = judge(magnitudes, node);
        *out_fits = !fault;
        if (fault)
            kiln_notice(observer, "layer '%s' has %s; building in FP32",
                        node->layers.count ? graph->layers.items[node->layers.items[0]].name : "?",
                        fault);
    }
    free(magnitudes);
    return NULL;
}
