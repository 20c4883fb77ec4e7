/* Operators that read or write at indices. */
#include "graph/ops.h"
#include "import/onnx/onnx.h"

/* What a constant list of indices comes to. */
typedef struct index_summary {
    int64_t first, step, lowest, highest;
    bool is_evenly_spaced;
} index_summary;

static bool has_index_type(const kiln_tensor *tensor) {
    return tensor->dtype == KILN_INT32 || tensor->dtype == KILN_INT64;
}

static bool holds_indices(const kiln_tensor *tensor) {
    return tensor->is_constant && kiln_shape_elements(&tensor->shape) > 0 && has_index_type(tensor);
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
    const char *key = kiln_onnx_key_of(onnx, indices->values);
    index_summary *summary = key ? kiln_map_get(&onnx->index_summaries, key) : NULL;
    if (summary)
        return summary;
    kiln_arena *scratch = onnx->job->scratch;
    summary = KILN_NEW(scratch, index_summary, 1);
    if (!key || !summary) {
        kiln_builder_check(onnx->b, kiln_no_memory());
        return NULL;
    }
    *summary = summarize(indices);
    kiln_status status = kiln_map_put(scratch, &onnx->index_summaries, key, summary);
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
    int first, depth;       /* a tuple covers `depth` axes of x, after `first` that the two share */
    int64_t tuples, groups; /* how many there are, and in how many equal groups along those */
    int64_t rows, size;     /* x as a matrix with a row for each block */
    kiln_shape named;       /* the shape of all the named blocks together */
} blocks;

static bool find_blocks(kiln_onnx_node *n, blocks *out_blocks) {
    const kiln_shape *x = &n->inputs[0]->shape, *list = &n->inputs[1]->shape;
    int64_t first = kiln_onnx_int(n, "batch_dims", 0);
    int64_t depth = list->rank ? list->dims[list->rank - 1] : 0;
    bool fits = has_index_type(n->inputs[1]) && first >= 0 && first < list->rank &&
                first + depth <= x->rank &&
                list->rank - 1 + x->rank - first - depth <= KILN_MAX_RANK;
    for (int axis = 0; fits && axis < first; axis++)
        fits = list->dims[axis] == x->dims[axis];
    if (!fits) {
        kiln_builder_fail(n->b, "%s indices of shape %s do not fit an input of shape %s",
                          kiln_dtype_name(n->inputs[1]->dtype), kiln_shape_name(list).text,
                          kiln_shape_name(x).text);
        return false;
    }
    int end = (int)(first + depth);
    *out_blocks = (blocks){.first = (int)first,
                           .depth = (int)depth,
                           .tuples = kiln_shape_span(list, 0, list->rank - 1),
                           .groups = kiln_shape_span(x, 0, (int)first),
                           .rows = kiln_shape_span(x, 0, end),
                           .size = kiln_shape_span(x, end, x->rank),
                           .named = *list};
    kiln_shape *named = &out_blocks->named;
    named->rank--;
    for (int axis = end; axis < x->rank; axis++)
        named->dims[named->rank++] = x->dims[axis];
    return true;
}

/* A new constant with the row that each constant tuple names. Returns its values, or NULL. */
static const int32_t *named_rows(kiln_onnx_node *n, const blocks *layout, kiln_tensor **out_rows) {
    const kiln_tensor *x = n->inputs[0], *list = kiln_onnx_constant_input(n, 1);
    int32_t *rows = kiln_generate_constant(n->b, KILN_INT32, KILN_SHAPE(layout->tuples), out_rows);
    for (int64_t i = 0, next = 0; list && rows && i < layout->tuples; i++) {
        int64_t row = i / (layout->tuples / layout->groups);
        for (int axis = layout->first; axis < layout->first + layout->depth; axis++) {
            int64_t index = kiln_load_integer(list->dtype, list->values->data, next++);
            row = row * x->shape.dims[axis] + position_of(n->b, index, x, axis);
        }
        rows[i] = (int32_t)row;
    }
    return n->b->status ? NULL : rows;
}

/* The same for tuples that are computed at run time. An index that is out of range wraps round. */
static kiln_tensor *computed_rows(kiln_onnx_node *n, const blocks *layout) {
    kiln_builder *b = n->b;
    const kiln_shape *x = &n->inputs[0]->shape;
    int64_t strides[KILN_MAX_RANK], group_size = layout->tuples / kiln_max(layout->groups, 1);
    for (int i = 0; i < layout->depth; i++)
        strides[i] = kiln_shape_span(x, layout->first + i + 1, layout->first + layout->depth);
    kiln_shape tuple = KILN_SHAPE(layout->depth);
    kiln_tensor *rows = kiln_emit_cast(b, n->inputs[1], KILN_INT64), *group_starts;
    rows = kiln_emit_reshape(b, rows, KILN_SHAPE(layout->groups, group_size, layout->depth));
    rows = kiln_emit_binary(b, KILN_BINARY_MOD, rows,
                            kiln_add_constant(b, KILN_INT64, tuple, x->dims + layout->first));
    rows = kiln_emit_binary(b, KILN_BINARY_MUL, rows,
                            kiln_add_constant(b, KILN_INT64, tuple, strides));
    rows = kiln_emit_reduce(b, KILN_REDUCE_SUM, rows, 1U << 2);
    if (layout->groups > 1) {
        int64_t *starts =
            kiln_generate_constant(b, KILN_INT64, KILN_SHAPE(layout->groups, 1, 1), &group_starts);
        for (int64_t i = 0; starts && i < layout->groups; i++)
            starts[i] = i * (layout->rows / layout->groups);
        rows = kiln_emit_binary(b, KILN_BINARY_ADD, rows, group_starts);
    }
    return kiln_emit_reshape(b, rows, KILN_SHAPE(layout->tuples));
}

static kiln_tensor *gather_rows(kiln_builder *b, kiln_tensor *matrix, kiln_tensor *rows,
                                kiln_shape shape) {
    return kiln_emit_reshape(
        b, kiln_emit(b, KILN_OP_GATHER, NULL, (kiln_tensor *[]){matrix, rows}, 2), shape);
}

static kiln_tensor *gather_blocks(kiln_onnx_node *n) {
    blocks layout;
    kiln_tensor *rows;
    if (!find_blocks(n, &layout))
        return kiln_builder_placeholder(n->b);
    if (n->inputs[1]->is_constant)
        named_rows(n, &layout, &rows);
    else
        rows = computed_rows(n, &layout);
    kiln_tensor *matrix =
        kiln_emit_reshape(n->b, n->inputs[0], KILN_SHAPE(layout.rows, layout.size));
    return gather_rows(n->b, matrix, rows, layout.named);
}

/* An assignment to parts of x. Each block of the result is gathered from x or the updates. */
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

/* Opset 16 added the choice of coordinates, and changed the default. */
static kiln_tensor *roi_align(kiln_onnx_node *n) {
    kiln_attrs attrs = {
        .roi_align = {
            .size = {kiln_onnx_narrow(kiln_onnx_int(n, "output_height", 1)),
                     kiln_onnx_narrow(kiln_onnx_int(n, "output_width", 1))},
            .samples = kiln_onnx_narrow(kiln_max(kiln_onnx_int(n, "sampling_ratio", 0), 0)),
            .scale = kiln_onnx_float(n, "spatial_scale", 1),
            .is_centred =
                kiln_onnx_attribute(n, "coordinate_transformation_mode", KILN_ONNX_STRING)
                    ? kiln_onnx_string_is(n, "coordinate_transformation_mode", "half_pixel")
                    : n->onnx->opset >= 16}};
    kiln_tensor *images = kiln_emit_cast(n->b, n->inputs[2], KILN_INT32);
    return kiln_emit(n->b, KILN_OP_ROI_ALIGN, &attrs,
                     (kiln_tensor *[]){n->inputs[0], n->inputs[1], images}, 3);
}

const kiln_onnx_operator kiln_onnx_gathering[] = {
    {"Gather", gather, 2, 2, "axis", KILN_OP_GATHER},
    {"GatherElements", gather, 2, 2, "axis", KILN_OP_GATHER_ELEMENTS},
    {"GatherND", gather_blocks, 2, 2, "batch_dims"},
    {"GridSample", grid_sample, 2, 2,
     "align_corners mode=bilinear|linear padding_mode=zeros|border"},
    {"RoiAlign", roi_align, 3, 3,
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg output_height "
     "output_width sampling_ratio spatial_scale"},
    {"ScatterND", scatter_blocks, 3, 3, "reduction=none", .constant_slots = 1U << 1},
    {0},
};
