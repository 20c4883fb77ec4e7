/* Where each tensor lies in memory, and the steps that compute them. The same for every device.
 *
 * A back end makes a plan in three moves:
 *   1. kiln_plan_create gives every tensor a strided view of a buffer. RESHAPE, TRANSPOSE, SLICE
 *      and CONCAT become views and cost nothing; where a view cannot serve, a COPY is inserted.
 *   2. kiln_plan_add_step, in running order, for each group of nodes that one kernel computes.
 *   3. kiln_plan_assign_memory packs the buffers that the steps touch into one arena. */
#ifndef KILN_PLAN_PLAN_H
#define KILN_PLAN_PLAN_H

#include "graph/graph.h"

/* Arena buffers start on this boundary. */
#define KILN_BUFFER_ALIGNMENT 256

typedef struct kiln_buffer {
    int id; /* its place in plan->buffers */
    enum {
        KILN_BUFFER_ARENA,
        KILN_BUFFER_INPUT, /* inputs and outputs are dense, in C order, of their tensors' types */
        KILN_BUFFER_OUTPUT,
        KILN_BUFFER_CONSTANT, /* likewise */
    } kind;
    size_t bytes;
    int port;                    /* INPUT, OUTPUT: the index in graph->inputs or graph->outputs */
    const kiln_tensor *constant; /* CONSTANT */
    size_t arena_offset;         /* ARENA, once memory is assigned */
} kiln_buffer;

/* Element (i0, i1, ...) is at offset + i0 * strides[0] + i1 * strides[1] + ..., counted in elements
 * from the buffer's start. A stride may be negative. */
typedef struct kiln_view {
    kiln_buffer *buffer;
    kiln_dtype dtype; /* as stored: a float32 tensor may be held as float16 */
    kiln_shape shape;
    int64_t offset, strides[KILN_MAX_RANK];
    /* Another tensor may start right after its last channel, as in a concat's buffer. Unless C is
     * aligned, such a view is not KILN_LAYOUT_PIXELS, whose producers may write past C. */
    bool has_neighbour;
} kiln_view;

/* What a kernel needs of one operand's view. */
typedef enum kiln_layout {
    /* Any strides and storage type. A new output follows the axis order of the node's first
     * full-sized input, and is channels-last for the windowed operators. */
    KILN_LAYOUT_ANY,
    KILN_LAYOUT_DENSE, /* C order with no gaps */
    /* Rank 4, of the rules' `float_type`, with strides {H * W * pitch, 1, W * pitch, pitch}. Offset
     * and pitch are multiples of `channel_alignment`. Up to that multiple, the channels past C can
     * be read, but may hold anything, NaN too; the tensor's producer may overwrite them. */
    KILN_LAYOUT_PIXELS,
} kiln_layout;

#define KILN_OUTPUT_SLOT (-1)

typedef struct kiln_layout_rules {
    /* KILN_FLOAT32 or KILN_FLOAT16. With the latter, a tensor stays float32 if it is an input, an
     * output or a constant, or if no convolution or matrix product follows from it: so a final
     * softmax and box decoding are always FP32. So is what only becomes indices or coordinates. */
    kiln_dtype float_type;
    int channel_alignment;
    bool without_views; /* every node is computed, into a dense buffer of its own */
    /* For an input slot, or KILN_OUTPUT_SLOT. Not asked about view nodes, nor about COPY, which
     * takes anything, nor about constants other than a convolution's X and RESIDUAL. */
    kiln_layout (*demand)(const void *user, const kiln_node *node, int slot);
    const void *user;
} kiln_layout_rules;

/* One timed unit of work: a kernel launch, or a parallel loop. */
typedef struct kiln_step {
    KILN_LIST(const kiln_node *) nodes;
    /* What it reads from earlier steps or the graph's inputs, and what later steps or the graph's
     * outputs read from it. Other tensors of its nodes get no memory. Constants are not listed. */
    KILN_LIST(const kiln_tensor *) inputs, outputs;
    KILN_LIST(int) layers; /* ascending; those of view nodes go to a neighbouring step */
    int64_t flops, bytes;  /* bytes: inputs, outputs and weights, each moved once, as stored */
    char kernel[64];       /* set by the back end, for reports */
    kiln_precision precision;
    bool joins_previous; /* set by a back end that may run it at the same time as the step before */
} kiln_step;

typedef struct kiln_plan {
    kiln_graph *graph; /* owned; its arena holds the plan too */
    kiln_layout_rules rules;
    kiln_view *views; /* by tensor id */
    KILN_LIST(kiln_buffer *) buffers;
    KILN_LIST(kiln_step *) steps;
    int *node_steps; /* by node index: its place in `steps`, or -1 */
    size_t arena_bytes, peak_live_bytes;
} kiln_plan;

/* Takes the graph, also on failure, and leaves it linked. Afterwards output i's tensor is the whole
 * of OUTPUT buffer i. */
kiln_status kiln_plan_create(kiln_graph *graph, const kiln_layout_rules *rules,
                             kiln_plan **out_plan);
void kiln_plan_destroy(kiln_plan *plan);

/* True for a node that only names memory, and so belongs to no step. */
bool kiln_plan_is_view(const kiln_plan *plan, const kiln_node *node);

/* `nodes` are in graph order. Every node that is no view goes in exactly one step, after the steps
 * that produce its inputs. The step is complete but for `kernel` and the view nodes' layers. */
kiln_status kiln_plan_add_step(kiln_plan *plan, const kiln_node *const *nodes, int node_count,
                               kiln_step **out_step);

/* A step's outputs never overlap its inputs. */
kiln_status kiln_plan_assign_memory(kiln_plan *plan);

static inline const kiln_view *kiln_plan_view(const kiln_plan *plan, const kiln_tensor *tensor) {
    return &plan->views[tensor->id];
}

/* Whether a view happens to meet a layout. The strides of dimensions of size 1 do not matter. */
bool kiln_view_has_layout(const kiln_plan *plan, const kiln_view *view, kiln_layout layout);

/* The distance between neighbouring pixels of a KILN_LAYOUT_PIXELS view, in elements. */
int64_t kiln_view_pitch(const kiln_view *view);

/* Copies a view out of a host image of its buffer, as dense elements; float16 becomes float32. */
void kiln_view_gather(const kiln_view *view, const void *buffer_bytes, void *out_dense);

#endif
