/* Decides where tensors should lie so that few COPY nodes are needed. These are only choices:
 * plan.c then meets every demand, whatever was chosen here. */
#ifndef KILN_PLAN_PLACEMENT_H
#define KILN_PLAN_PLACEMENT_H

#include "graph/ops.h"
#include "plan/view.h"

#define KILN_LAYOUT_COUNT (KILN_LAYOUT_PIXELS + 1)

typedef struct kiln_placement {
    kiln_dtype storage;
    bool is_demanded[KILN_LAYOUT_COUNT]; /* by a kernel that reads it */
    kiln_view preferred;                 /* the best layout for a buffer of its own */
    int preferred_copies;                /* what that layout still costs */
    /* Where it must end up, if this has a buffer. Every CONCAT's output has a home. So may a tensor
     * that goes, directly or through RESHAPE and TRANSPOSE, into a concat or an output. */
    kiln_view home;
} kiln_placement;

typedef struct kiln_planner {
    kiln_plan *plan;
    kiln_placement *tensors; /* by id, for the tensors that the graph came with */
    int fuel;                /* how many more tensors the current estimate may visit */
} kiln_planner;

/* Fills planner->tensors. `outputs` are the views of the OUTPUT buffers, by port. */
kiln_status kiln_place_tensors(kiln_planner *planner, const kiln_view *outputs);

/* Brings a tensor's `preferred` up to date with the views of its producer's inputs. */
const kiln_view *kiln_choose_layout(kiln_planner *planner, const kiln_tensor *tensor);

kiln_layout kiln_plan_demand(const kiln_plan *plan, const kiln_node *node, int slot);

/* Gives a layout a new buffer of its size. */
kiln_status kiln_plan_add_buffer(kiln_plan *plan, int kind, kiln_view *view);

/* A view node whose output follows from its one input: any but CONCAT. */
static inline bool kiln_plan_is_alias(const kiln_plan *plan, const kiln_node *node) {
    return node->op != KILN_OP_CONCAT && kiln_plan_is_view(plan, node);
}

#endif
