/* Operators that read or write at indices. */
#include "graph/ops.h"
#include "import/onnx/onnx.h"

#include <stdio.h>

/* What a constant list of indices comes to. */
typedef struct index_summary {
    int64_t first, step, lowest, highest;
    bool is_evenly_spaced;
} index_summary;

static bool holds_indices(const kiln_tensor *tensor) {
    return tensor->is_constant && kiln_shape_elements(&tensor->shape) > 0 &&
           (tensor->dtype == KILN_INT32 || tensor->dtype == KILN_INT64);
}

static index_summary summarize(const kiln_tensor *indices) {
    int64_t first = kiln_load_integer(indices->dtype, indices->values->data, 0), previous = first;
    index_summary summary = {first, 1, first, first, true};
    for (int64_t i = 1; i < kiln_shape_elements(&indices->shape); i++) {
        int64_t index = kiln_load_integer(indices->dtype, indices->values->data, i);
        int64_t step = (int64_t)((uint64_t)index - (uint64_t)previous);
        summary.step = i == 1 ? step : summary.step;
        summary.is_evenly_spaced &= step == summary.step && step != 0 && (index < 0) == (first < 0);
        summary.lowest = kiln_min(summary.lowest, index);
        summary.highest = kiln_max(summary.highest, index);
        previous = index;
    }
    return summary;
}

/* Many nodes may read one long list, under any shape, so each is summarised once. NULL after a
 * failure. */
static const index_summary *summary_of(kiln_onnx *onnx, const kiln_tensor *indices) {
    char key[32];
    snprintf(key, sizeof key, "%p", (void *)indices->values);
    index_summary *summary = kiln_map_get(&onnx->index_summaries, key);
    if (summary)
        return summary;
    kiln_arena *scratch = onnx->job->scratch;
    const char *kept_key = kiln_arena_strdup(scratch, key);
    summary = KILN_NEW(scratch, index_summary, 1);
    if (!kept_key || !summary) {
        kiln_builder_check(onnx->b, kiln_no_memory());
        return NULL;
    }
    *summary = summarize(indices);
    kiln_status status = kiln_map_put(scratch, &onnx->index_summaries, kept_key, summary);
    return kiln_builder_check(onnx->b, status) ? summary : NULL;
}

/* An index that may count from the end, as 0 to the size - 1. Gives 0 after a failure. */
static int64_t position_of(kiln_builder *b, int64_t index, const kiln_tensor *x, int axis) {
    int64_t size = x->shape.dims[axis];
    if (index >= -size && index < size)
        return index < 0 ? index + size : index;
    kiln_builder_fail(b, "index %" PRId64 " is outside axis %d of shape %s", index, axis,
                      kiln_shape_name(&x->shape).text);
    return 0;
}

/* Evenly spaced indices make a slice, which needs no copy. */
static kiln_tensor *gather_evenly(kiln_onnx_node *n, int axis, const index_summary *summary) {
    kiln_tensor *x = n->inputs[0];
    const kiln_shape *indices = &n->inputs[1]->shape;
    kiln_slice_attrs slice = kiln_whole_slice(&x->shape);
    slice.start[axis] = position_of(n->b, summary->first, x, axis);
    slice.step[axis] = summary->step;
    slice.shape.dims[axis] = kiln_shape_elements(indices);
    kiln_shape shape;
    if (!kiln_builder_check(n->b, kiln_gathered_shape(&x->shape, indices, axis, &shape)))
        return kiln_builder_placeholder(n->b);
    return kiln_emit_reshape(n->b, kiln_emit_strided_slice(n->b, x, &slice), shape);
}

static kiln_tensor *gather(kiln_onnx_node *n) {
    kiln_tensor *x = n->inputs[0], *indices = n->inputs[1];
    int axis = kiln_onnx_axis(n->b, kiln_onnx_int(n, "axis", 0), x->shape.rank);
    const index_summary *summary = holds_indices(indices) ? summary_of(n->onnx, indices) : NULL;
    if (summary) {
        position_of(n->b, summary->lowest, x, axis);
        position_of(n->b, summary->highest, x, axis);
        if (n->op->variant == KILN_OP_GATHER && summary->is_evenly_spaced)
            return gather_evenly(n, axis, summary);
    }
    return kiln_emit(n->b, n->op->variant, &(kiln_attrs){.axis = axis}, n->inputs, 2);
}

/* The indices of GatherND and ScatterND are tuples, each of which names a block of x. */
typedef struct blocks {
    int depth;          /* the length of a tuple, and so the axes of x that it covers */
    int64_t tuples;     /* how many there are */
    int64_t rows, size; /* x as a matrix with a row for each block */
    kiln_shape named;   /* the shape of all the named blocks together */
} blocks;

static bool find_blocks(kiln_onnx_node *n, blocks *out_blocks) {
    const kiln_shape *x = &n->inputs[0]->shape, *list = &n->inputs[1]->shape;
    int64_t depth = list->rank ? list->dims[list->rank - 1] : 0;
    if (!kiln_onnx_constant_input(n, 1) || n->inputs[1]->dtype != KILN_INT64 || depth < 1 ||
        depth > x->rank || list->rank - 1 + x->rank - depth > KILN_MAX_RANK) {
        kiln_builder_fail(n->b, "%s indices of shape %s do not fit an input of shape %s",
                          kiln_dtype_name(n->inputs[1]->dtype), kiln_shape_name(list).text,
                          kiln_shape_name(x).text);
        return false;
    }
    *out_blocks = (blocks){.depth = (int)depth,
                           .tuples = kiln_shape_elements(list) / depth,
                           .rows = kiln_shape_span(x, 0, (int)depth),
                           .size = kiln_shape_span(x, (int)depth, x->rank),
                           .named = *list};
    kiln_shape *named = &out_blocks->named;
    named->rank--;
    for (int axis = (int)depth; axis < x->rank; axis++)
        named->dims[named->rank++] = x->dims[axis];
    return true;
}

/* A new constant with the row that each tuple names. Returns its values, or NULL. */
static const int32_t *named_rows(kiln_onnx_node *n, const blocks *layout, kiln_tensor **out_rows) {
    const kiln_tensor *x = n->inputs[0];
    const int64_t *index = n->inputs[1]->values->data;
    int32_t *rows = kiln_generate_constant(n->b, KILN_INT32, KILN_SHAPE(layout->tuples), out_rows);
    for (int64_t i = 0; rows && i < layout->tuples; i++)
        for (int axis = 0; axis < layout->depth; axis++)
            rows[i] =
                (int32_t)(rows[i] * x->shape.dims[axis] + position_of(n->b, *index++, x, axis));
    return n->b->status ? NULL : rows;
}

static kiln_tensor *gather_rows(kiln_builder *b, kiln_tensor *matrix, kiln_tensor *rows,
                                kiln_shape shape) {
    return kiln_emit_reshape(
        b, kiln_emit(b, KILN_OP_GATHER, NULL, (kiln_tensor *[]){matrix, rows}, 2), shape);
}

static kiln_tensor *gather_blocks(kiln_onnx_node *n) {
    blocks layout;
    kiln_tensor *rows;
    if (!find_blocks(n, &layout) || !named_rows(n, &layout, &rows))
        return kiln_builder_placeholder(n->b);
    kiln_tensor *matrix =
        kiln_emit_reshape(n->b, n->inputs[0], KILN_SHAPE(layout.rows, layout.size));
    return gather_rows(n->b, matrix, rows, layout.named);
}

/* An assignment to parts of a tensor. Each block of the result is gathered from x or the updates.
 */
static kiln_tensor *scatter_blocks(kiln_onnx_node *n) {
    kiln_builder *b = n->b;
    blocks layout;
    kiln_tensor *target_list, *source_list;
    const int32_t *targets = find_blocks(n, &layout) ? named_rows(n, &layout, &target_list) : NULL;
    if (!targets)
        return kiln_builder_placeholder(b);
    int32_t *sources =
        kiln_generate_constant(n->b, KILN_INT32, KILN_SHAPE(layout.rows), &source_list);
    for (int64_t row = 0; sources && row < layout.rows; row++)
        sources[row] = (int32_t)row;
    for (int64_t i = 0; sources && i < layout.tuples; i++)
        sources[targets[i]] = (int32_t)(layout.rows + i);
    kiln_tensor *parts[2];
    parts[0] = kiln_emit_reshape(b, n->inputs[0], KILN_SHAPE(layout.rows, layout.size));
    parts[1] = kiln_emit_reshape(b, n->inputs[2], KILN_SHAPE(layout.tuples, layout.size));
    return gather_rows(b, kiln_emit_concat(b, parts, 2, 0), source_list, n->inputs[0]->shape);
}

/* Opset 20 renamed the mode. */
static kiln_tensor *grid_sample(kiln_onnx_node *n) {
    kiln_attrs attrs = {
        .grid_sample = {.aligns_corners = kiln_onnx_int(n, "align_corners", 0),
                        .repeats_edge = kiln_onnx_string_is(n, "padding_mode", "border")}};
    return kiln_emit(n->b, KILN_OP_GRID_SAMPLE, &attrs, n->inputs, 2);
}

const kiln_onnx_operator kiln_onnx_gathering[] = {
    {"Gather", gather, 2, 2, "axis", KILN_OP_GATHER},
    {"GatherElements", gather, 2, 2, "axis", KILN_OP_GATHER_ELEMENTS},
    {"GatherND", gather_blocks, 2, 2, "batch_dims=0", .constant_slots = 1U << 1},
    {"GridSample", grid_sample, 2, 2,
     "align_corners mode=bilinear|linear padding_mode=zeros|border"},
    {"ScatterND", scatter_blocks, 3, 3, "reduction=none", .constant_slots = 1U << 1},
    {0},
};
