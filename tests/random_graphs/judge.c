#include "graph/ops.h"
#include "random_graphs/generator.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static double largest_in(const kiln_tensor *tensor, const float *values) {
    double largest = 0;
    for (int64_t i = 0; i < kiln_shape_elements(&tensor->shape); i++)
        largest = fmax(largest, fabsf(values[i]));
    return largest;
}

kiln_status kiln_find_magnitudes(kiln_arena *arena, const kiln_graph *graph, void *const *values,
                                 double **out_magnitudes) {
    double *magnitudes = *out_magnitudes = KILN_NEW(arena, double, graph->tensors.count);
    if (!magnitudes)
        return kiln_no_memory();
    for (int id = 0; id < graph->tensors.count; id++)
        if (values[id] && graph->tensors.items[id]->dtype == KILN_FLOAT32)
            magnitudes[id] = largest_in(graph->tensors.items[id], values[id]);
    for (int n = 0; n < graph->nodes.count; n++) {
        const kiln_node *node = graph->nodes.items[n];
        double *own = &magnitudes[node->outputs[0]->id];
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot])
                *own = fmax(*own, magnitudes[node->inputs[slot]->id]);
    }
    return NULL;
}

kiln_status kiln_judge_tensor(const kiln_tensor *tensor, const float *expected, const float *actual,
                              double magnitude, kiln_precision precision) {
    /* Half the usual bounds or less, since `magnitude` can be well above the tensor's own. */
    double bound = (precision == KILN_PRECISION_FP16 ? 1e-2 : 5e-5) * magnitude;
    for (int64_t i = 0; i < kiln_shape_elements(&tensor->shape); i++)
        if (!(fabs((double)expected[i] - actual[i]) <= bound))
            return kiln_fail(KILN_DEVICE_ERROR, "element %" PRId64 " of t%d (%s) is %g, not %g", i,
                             tensor->id, kiln_shape_name(&tensor->shape).text, actual[i],
                             expected[i]);
    return NULL;
}

static void print_window(const kiln_window *w) {
    fprintf(stderr, " size %dx%d stride %dx%d dilation %dx%d pads %d,%d and %d,%d", w->size[0],
            w->size[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1],
            w->pad_before[0], w->pad_before[1], w->pad_after[0], w->pad_after[1]);
}

void kiln_print_graph(const kiln_graph *graph) {
    for (int n = 0; n < graph->nodes.count; n++) {
        const kiln_node *node = graph->nodes.items[n];
        const kiln_tensor *y = node->outputs[0];
        fprintf(stderr, "  %s t%d %s = %s", y->is_output ? "out" : "   ", y->id,
                kiln_shape_name(&y->shape).text, kiln_op_info_of(node->op)->name);
        for (int slot = 0; slot < node->input_count; slot++) {
            const kiln_tensor *x = node->inputs[slot];
            if (x && x->producer)
                fprintf(stderr, " t%d", x->id);
            else if (x)
                fprintf(stderr, " %s[%s]", x->is_constant ? "" : "in",
                        kiln_shape_name(&x->shape).text);
        }
        if (node->op == KILN_OP_CONV || node->op == KILN_OP_DECONV)
            print_window(&node->attrs.conv.window);
        if (node->op == KILN_OP_POOL)
            print_window(&node->attrs.pool.window);
        if (node->activation.kind != KILN_ACT_NONE)
            fprintf(stderr, " %s", kiln_activation_name(node->activation.kind));
        fputc('\n', stderr);
    }
}
