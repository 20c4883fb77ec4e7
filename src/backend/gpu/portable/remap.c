/* Operators that only choose which element goes where: PAD, TILE and the gathers. */
#include "backend/gpu/portable/draft.h"
#include "graph/element.h"
#include "graph/ops.h"

#include <inttypes.h>

/* The output axis that an axis of X becomes, for those that stay. */
static int output_axis(const kiln_node *node, int axis) {
    bool is_shifted = node->op == KILN_OP_GATHER && axis > node->attrs.axis;
    return is_shifted ? axis + node->inputs[1]->shape.rank - 1 : axis;
}

static bool is_untouched(const kiln_node *node, int axis) {
    if (node->op == KILN_OP_GATHER || node->op == KILN_OP_GATHER_ELEMENTS)
        return axis != node->attrs.axis;
    return node->inputs[0]->shape.dims[axis] == node->outputs[0]->shape.dims[axis];
}

static void define_source(kiln_draft *d) {
    static const char *const paddings[] = {[KILN_PAD_CONSTANT] = "inside_or_none",
                                           [KILN_PAD_EDGE] = "clamp_index",
                                           [KILN_PAD_REFLECT] = "reflect",
                                           [KILN_PAD_WRAP] = "wrap"};
    const kiln_node *node = d->node;
    kiln_text *text = &d->definitions;
    kiln_text_printf(text, "#define SOURCE(p) {{");
    for (int axis = 0; axis < node->inputs[0]->shape.rank; axis++) {
        if (is_untouched(node, axis))
            kiln_text_printf(text, "p.at[%d], ", output_axis(node, axis));
        else if (node->op == KILN_OP_PAD)
            kiln_text_printf(text, "%s(p.at[%d] - %" PRId64 ", X_D%d), ",
                             paddings[node->attrs.pad.kind], axis, node->attrs.pad.before[axis],
                             axis);
        else if (node->op == KILN_OP_TILE)
            kiln_text_printf(text, "p.at[%d] %% X_D%d, ", axis, axis);
        else
            kiln_text_printf(text, "gathered(index, X_D%d), ", axis);
    }
    kiln_text_printf(text, "%s}}\n", node->inputs[0]->shape.rank ? "" : "0");
}

static void define_fill(kiln_draft *d) {
    kiln_dtype dtype = d->node->inputs[0]->dtype;
    if (dtype == KILN_FLOAT32) {
        kiln_draft_define_float(d, "FILL", (float)d->node->attrs.pad.value);
        return;
    }
    union {
        int64_t wide;
        int32_t narrow;
        uint8_t byte;
    } stored;
    kiln_store_real(dtype, &stored, 0, d->node->attrs.pad.value);
    kiln_text_printf(&d->definitions, "#define FILL ((long)0x%" PRIx64 "UL)\n",
                     (uint64_t)kiln_load_integer(dtype, &stored, 0));
}

/* The indices as a view that broadcasts to the output. */
static kiln_view aligned_indices(const kiln_draft *d) {
    const kiln_view *indices = kiln_draft_input_view(d, 1);
    int first = d->node->op == KILN_OP_GATHER ? d->node->attrs.axis : 0;
    kiln_view view = *indices;
    view.shape.rank = first + indices->shape.rank;
    for (int axis = 0; axis < view.shape.rank; axis++) {
        view.shape.dims[axis] = axis < first ? 1 : indices->shape.dims[axis - first];
        view.strides[axis] = axis < first ? 0 : indices->strides[axis - first];
    }
    return view;
}

/* How many neighbours along an axis can move together, at most `run`. */
static int lanes_along(const kiln_node *node, int axis, int run) {
    if (node->op == KILN_OP_GATHER_ELEMENTS)
        return 1;
    if (is_untouched(node, axis))
        return run;
    bool is_padded = node->op == KILN_OP_PAD && node->attrs.pad.kind == KILN_PAD_CONSTANT;
    if (!is_padded && node->op != KILN_OP_TILE)
        return 1;
    int64_t multiples =
        run | node->inputs[0]->shape.dims[axis] | (is_padded ? node->attrs.pad.before[axis] : 0);
    return kiln_lowest_bit(multiples);
}

void kiln_draft_remap(kiln_draft *d) {
    const kiln_node *node = d->node;
    const kiln_view *x = kiln_draft_input_view(d, 0), *y = kiln_draft_output_view(d, 0);
    int x_axis = kiln_view_fastest_axis(x), y_axis = output_axis(node, x_axis);
    int width = lanes_along(node, x_axis, kiln_view_run(y, y_axis));
    kiln_walk walk = {y->shape, y->strides};
    walk.steps[y_axis] = width;

    kiln_draft_compute_in(d, x->dtype);
    kiln_draft_lanes(d, &y->shape, y_axis, width);
    kiln_draft_walk(d, "ITEM", &walk);
    define_source(d);
    if (node->op == KILN_OP_PAD && node->attrs.pad.kind == KILN_PAD_CONSTANT)
        define_fill(d);
    kiln_draft_read(d, "X", x, x_axis);
    if (node->op == KILN_OP_GATHER || node->op == KILN_OP_GATHER_ELEMENTS) {
        const kiln_view indices = aligned_indices(d);
        kiln_draft_read(d, "INDICES", &indices, KILN_NO_LANES);
    }
    kiln_draft_write(d, "Y", y, y_axis);
    kiln_draft_propose(d, "remap.cl", kiln_draft_spread(d, kiln_walk_count(&walk), 80), "%s",
                       kiln_op_info_of(node->op)->name);
}
