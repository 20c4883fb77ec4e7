/* Operators that move elements. */
#include "operators/case.h"

static void emit_unary(case_builder *c, kiln_op op, const kiln_attrs *attrs, kiln_dtype dtype,
                       const case_dims in) {
    kiln_tensor *x = case_input(c, dtype, case_shape(in));
    case_output(c, kiln_emit(c->b, op, attrs, &x, 1));
}

typedef struct reshape_row {
    case_dims in, out;
    kiln_dtype dtype;
} reshape_row, tile_row, copy_row;

static void build_copy(case_builder *c, const void *data) {
    const copy_row *row = data;
    emit_unary(c, KILN_OP_COPY, NULL, row->dtype, row->in);
}

static void build_reshape(case_builder *c, const void *data) {
    const reshape_row *row = data;
    emit_unary(c, KILN_OP_RESHAPE, &(kiln_attrs){.shape = case_shape(row->out)}, row->dtype,
               row->in);
}

static void build_tile(case_builder *c, const void *data) {
    const tile_row *row = data;
    emit_unary(c, KILN_OP_TILE, &(kiln_attrs){.shape = case_shape(row->out)}, row->dtype, row->in);
}

typedef struct transpose_row {
    case_dims in;
    int order[KILN_MAX_RANK];
    kiln_dtype dtype;
} transpose_row;

static void build_transpose(case_builder *c, const void *data) {
    const transpose_row *row = data;
    kiln_tensor *x = case_input(c, row->dtype, case_shape(row->in));
    case_output(c, kiln_emit_transpose(c->b, x, row->order));
}

typedef struct slice_row {
    case_dims in, out, start, step; /* a step of 0 is 1 */
    kiln_dtype dtype;
} slice_row;

static void build_slice(case_builder *c, const void *data) {
    const slice_row *row = data;
    kiln_attrs attrs = {.slice = {case_shape(row->out)}};
    for (int i = 0; i < KILN_MAX_RANK; i++) {
        attrs.slice.start[i] = row->start[i];
        attrs.slice.step[i] = row->step[i] ? row->step[i] : 1;
    }
    emit_unary(c, KILN_OP_SLICE, &attrs, row->dtype, row->in);
}

typedef struct concat_row {
    case_dims in; /* but for the axis */
    int axis;
    case_dims lengths;
    kiln_dtype dtype;
    bool repeats, with_constant; /* adds the first part again; adds a constant */
} concat_row;

static void build_concat(case_builder *c, const void *data) {
    const concat_row *row = data;
    kiln_tensor *parts[KILN_MAX_RANK + 2];
    kiln_shape shape = case_shape(row->in);
    int count = 0;
    for (; count < KILN_MAX_RANK && row->lengths[count]; count++) {
        shape.dims[row->axis] = row->lengths[count];
        parts[count] = case_input(c, row->dtype, shape);
    }
    if (row->repeats && count > 0)
        parts[count++] = parts[0];
    if (row->with_constant)
        parts[count++] = case_constant(c, shape, -1, 1);
    case_output(c, kiln_emit_concat(c->b, parts, count, row->axis));
}

typedef struct pad_row {
    case_dims in;
    kiln_pad_attrs pad;
    kiln_dtype dtype;
} pad_row;

static void build_pad(case_builder *c, const void *data) {
    const pad_row *row = data;
    emit_unary(c, KILN_OP_PAD, &(kiln_attrs){.pad = row->pad}, row->dtype, row->in);
}

/* Seeded indices run from -5 to 4, so the axis has at least 5 items. */
typedef struct gather_row {
    case_dims in;
    int axis;
    case_dims indices;
    kiln_dtype index_type, dtype;
} gather_row, gather_elements_row;

static void emit_gather(case_builder *c, kiln_op op, const gather_row *row) {
    kiln_tensor *inputs[2];
    inputs[0] = case_input(c, row->dtype, case_shape(row->in));
    inputs[1] = case_input(c, row->index_type, case_shape(row->indices));
    case_output(c, kiln_emit(c->b, op, &(kiln_attrs){.axis = row->axis}, inputs, 2));
}

/* By a constant list, as in a channel shuffle. */
typedef struct pick_row {
    case_dims in;
    int count, step;
} pick_row;

static void build_pick(case_builder *c, const void *data) {
    const pick_row *row = data;
    int32_t picks[128];
    for (int i = 0; i < row->count; i++)
        picks[i] = (int32_t)(i * row->step % row->in[1]);
    kiln_tensor *inputs[] = {case_floats(c, row->in),
                             kiln_add_constant(c->b, KILN_INT32, KILN_SHAPE(row->count), picks)};
    case_output(c, kiln_emit(c->b, KILN_OP_GATHER, &(kiln_attrs){.axis = 1}, inputs, 2));
}

static void build_gather(case_builder *c, const void *row) {
    emit_gather(c, KILN_OP_GATHER, row);
}

static void build_gather_elements(case_builder *c, const void *row) {
    emit_gather(c, KILN_OP_GATHER_ELEMENTS, row);
}

const operator_case movement_cases[] = {
    CASE(copy, {2, 9, 5, 7}),
    CASE(copy, {13}, .dtype = KILN_BOOL),
    CASE(reshape, {2, 9, 3, 5}, {2, 135}),
    CASE(reshape, {1, 16, 4, 6}, {1, 4, 8, 12}),
    CASE(reshape, {2, 48}, {2, 8, 2, 3}),
    CASE(reshape, {3, 4}, {12}, KILN_INT64),
    CASE(tile, {1, 3, 2, 5}, {2, 9, 2, 10}),
    CASE(tile, {1, 16, 1, 1}, {1, 16, 5, 5}),
    CASE(tile, {2, 1}, {4, 7}, KILN_INT32),

    CASE(transpose, {2, 17, 5, 3}, {0, 2, 3, 1}),
    CASE(transpose, {1, 7, 5, 32}, {0, 3, 1, 2}),
    CASE(transpose, {1, 16, 5, 7}, {0, 1, 3, 2}),
    CASE(transpose, {65, 33}, {1, 0}),
    CASE(transpose, {2, 3, 2, 4, 3, 5}, {0, 3, 5, 1, 2, 4}),
    CASE(transpose, {3, 5, 7}, {2, 0, 1}, KILN_UINT8),

    /* Input, output, start, step. */
    CASE(slice, {1, 32, 5, 5}, {1, 16, 5, 5}, {0, 16}),
    CASE(slice, {2, 17, 3, 3}, {2, 7, 3, 3}, {0, 3}),
    CASE(slice, {1, 16, 4, 4}, {1, 3, 4, 4}),
    CASE(slice, {3, 8, 9, 9}, {1, 8, 5, 4}, {2, 0, 2, 3}),
    CASE(slice, {1, 3, 8, 8}, {1, 3, 4, 4}, {0, 0, 1, 0}, {1, 1, 2, 2}),
    CASE(slice, {1, 9, 5, 7}, {1, 9, 5, 3}, {0, 8, 0, 6}, {1, -1, 1, -3}),
    CASE(slice, {11}, {4}, {9}, {-2}, KILN_INT64),

    CASE(concat, {1, 1, 5, 5}, 1, {16, 32, 16}),
    CASE(concat, {2, 1, 3, 5}, 1, {3, 7, 1, 9, 17}),
    CASE(concat, {1, 1, 4, 4}, 1, {8, 3}, .repeats = true),
    CASE(concat, {1, 1, 3, 3}, 1, {16}, .with_constant = true),
    CASE(concat, {1, 9, 3, 3}, 0, {1, 2}),
    CASE(concat, {2, 8, 1, 3}, 2, {2, 5}),
    CASE(concat, {2, 7, 3, 1}, 3, {4, 1}),
    CASE(concat, {3, 1}, 1, {2, 5}, KILN_INT64),

    CASE(pad, {1, 9, 4, 5}, {KILN_PAD_CONSTANT, {0, 0, 1, 2}, {0, 0, 3, 0}}),
    CASE(pad, {1, 7, 3, 3}, {KILN_PAD_CONSTANT, {1, 2}, {0, 8}, 0.75}),
    CASE(pad, {2, 16, 3, 4}, {KILN_PAD_EDGE, {0, 0, 2, 1}, {0, 0, 1, 3}}),
    CASE(pad, {1, 3, 4, 3}, {KILN_PAD_REFLECT, {0, 0, 3, 7}, {0, 0, 2, 2}}),
    CASE(pad, {3, 4}, {KILN_PAD_WRAP, {4, 1}, {1, 9}}),
    CASE(pad, {5}, {KILN_PAD_CONSTANT, {2}, {1}, -3}, KILN_INT32),

    CASE(gather, {1, 9, 3, 5}, 1, {16}, KILN_INT64),
    CASE(gather, {7, 5, 3}, 0, {2, 3}, KILN_INT32),
    CASE(gather, {3, 6}, 1, {0}, KILN_INT64, KILN_INT64),
    CASE(pick, {2, 128, 5, 3}, 58, 37),
    CASE(pick, {1, 7, 4, 4}, 19, -3),
    CASE(gather_elements, {2, 8, 5, 3}, 2, {2, 7, 9, 3}, KILN_INT64),
    CASE(gather_elements, {6, 4}, 0, {3, 4}, KILN_INT32, KILN_INT32),
    {0},
};
