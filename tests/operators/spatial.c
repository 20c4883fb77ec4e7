/* Pooling, resizing and sampling. */
#include "operators/case.h"

typedef struct max_pool_row {
    case_dims in;
    case_window window;
    int overhang[2];
    bool counts_padding;
} max_pool_row, mean_pool_row, unpool_row;

static kiln_pool_attrs pool_of(const max_pool_row *row) {
    return (kiln_pool_attrs){
        KILN_POOL_MAX, case_make_window(&row->window), {row->overhang[0], row->overhang[1]}};
}

static void build_max_pool(case_builder *c, const void *data) {
    const max_pool_row *row = data;
    case_output(c, kiln_emit_pool(c->b, case_floats(c, row->in), pool_of(row)));
}

static void build_mean_pool(case_builder *c, const void *data) {
    const mean_pool_row *row = data;
    kiln_pool_attrs pool = pool_of(row);
    pool.kind = row->counts_padding ? KILN_POOL_MEAN_PADDED : KILN_POOL_MEAN_INSIDE;
    case_output(c, kiln_emit_pool(c->b, case_floats(c, row->in), pool));
}

static void build_unpool(case_builder *c, const void *data) {
    const unpool_row *row = data;
    kiln_attrs attrs = {.pool = pool_of(row)};
    kiln_tensor *x = case_floats(c, row->in);
    kiln_tensor *places = kiln_emit(c->b, KILN_OP_POOL_INDEX, &attrs, &x, 1);
    kiln_tensor *inputs[] = {case_input(c, KILN_FLOAT32, places->shape), places};
    case_output(c, places);
    case_output(c, kiln_emit(c->b, KILN_OP_UNPOOL, &(kiln_attrs){.shape = x->shape}, inputs, 2));
}

typedef struct resize_row {
    case_dims in;
    int size[2], kind;
    enum {
        FROM_ORIGIN,
        HALF_PIXEL,
        CORNERS
    } alignment;
} resize_row;

static void build_resize(case_builder *c, const void *data) {
    const resize_row *row = data;
    kiln_attrs attrs = {.resize = {row->kind, {row->size[0], row->size[1]}, .cubic_a = -0.75f}};
    for (int axis = 0; axis < 2; axis++) {
        int64_t from = row->in[2 + axis] - (row->alignment == CORNERS);
        int64_t to = row->size[axis] - (row->alignment == CORNERS);
        attrs.resize.step[axis] = 2 * from;
        attrs.resize.origin[axis] = row->alignment == HALF_PIXEL ? from - to : 0;
        attrs.resize.denominator[axis] = 2 * to;
    }
    kiln_tensor *x = case_floats(c, row->in);
    case_output(c, kiln_emit(c->b, KILN_OP_RESIZE, &attrs, &x, 1));
}

typedef struct grid_sample_row {
    case_dims in, grid;
    kiln_grid_sample_attrs attrs;
} grid_sample_row;

static void build_grid_sample(case_builder *c, const void *data) {
    const grid_sample_row *row = data;
    kiln_tensor *x = case_floats(c, row->in);
    kiln_tensor *grid = kiln_emit_activation(c->b, case_floats(c, row->grid),
                                             (kiln_activation){KILN_ACT_LINEAR, 2});
    case_output(c, kiln_emit(c->b, KILN_OP_GRID_SAMPLE, &(kiln_attrs){.grid_sample = row->attrs},
                             (kiln_tensor *[]){x, grid}, 2));
}

typedef struct roi_align_row {
    case_dims in;
    int boxes;
    kiln_roi_align_attrs attrs;
} roi_align_row;

/* Some boxes lie partly outside, and some are inside out. */
static void build_roi_align(case_builder *c, const void *data) {
    const roi_align_row *row = data;
    kiln_tensor *inputs[3] = {case_floats(c, row->in)};
    inputs[1] = kiln_emit_activation(c->b, case_floats(c, (case_dims){row->boxes, 4}),
                                     (kiln_activation){KILN_ACT_LINEAR, 16, 8});
    inputs[2] = case_input(c, KILN_INT32, KILN_SHAPE(row->boxes));
    kiln_attrs attrs = {.roi_align = row->attrs};
    case_output(c, kiln_emit(c->b, KILN_OP_ROI_ALIGN, &attrs, inputs, 3));
}

const operator_case spatial_cases[] = {
    /* Input, window, overhang. */
    CASE(max_pool, {1, 1, 4, 4}, {{2}, {2}}),
    CASE(max_pool, {2, 7, 9, 7}, {{2}, {2}, .pads = {0, 0, 1, 1}}),
    CASE(max_pool, {1, 16, 13, 13}, {{2}, .pads = {0, 0, 1, 1}}),
    CASE(max_pool, {1, 17, 12, 12}, {{3}, {2}}, {1, 1}),
    CASE(max_pool, {1, 64, 15, 17}, {{3}, {2}, .pad = 1}),
    CASE(max_pool, {1, 33, 13, 13}, {{13}, .pad = 6}),
    CASE(max_pool, {1, 130, 5, 5}, {{5}, .pad = 2}),
    CASE(max_pool, {1, 9, 11, 11}, {{3, 2}, {1, 2}, {2, 3}, .pad = 1}),
    CASE(mean_pool, {1, 3, 8, 8}, {{2}, {2}}),
    CASE(mean_pool, {2, 15, 7, 9}, {{3}, .pad = 1}),
    CASE(mean_pool, {1, 32, 7, 9}, {{3}, .pad = 1}, .counts_padding = true),
    CASE(mean_pool, {1, 31, 8, 8}, {{3}, {2}, .pad = 1}, {1, 1}, .counts_padding = true),
    CASE(mean_pool, {1, 8, 8, 8}, {{3}, {2}}, {1, 1}),
    CASE(mean_pool, {1, 65, 7, 7}, {{7}}),
    CASE(mean_pool, {1, 9, 9, 9}, {{2}, {2}, {3}, .pad = 2}, {1, 0}, .counts_padding = true),
    CASE(mean_pool, {1, 8, 2, 2}, {{2}, {2}, .pad = 2}),
    CASE(unpool, {2, 9, 7, 8}, {{2}, {2}}, {1, 0}),
    CASE(unpool, {1, 16, 9, 9}, {{3}, {2}, .pad = 1}),

    CASE(resize, {1, 3, 5, 7}, {10, 14}, KILN_RESIZE_FLOOR),
    CASE(resize, {2, 64, 7, 7}, {14, 21}, KILN_RESIZE_FLOOR),
    CASE(resize, {1, 17, 9, 6}, {4, 11}, KILN_RESIZE_FLOOR, HALF_PIXEL),
    CASE(resize, {1, 33, 5, 5}, {10, 10}, KILN_RESIZE_LINEAR, HALF_PIXEL),
    CASE(resize, {2, 8, 4, 6}, {13, 9}, KILN_RESIZE_LINEAR, CORNERS),
    CASE(resize, {1, 130, 1, 1}, {5, 5}, KILN_RESIZE_LINEAR, HALF_PIXEL),
    CASE(resize, {1, 7, 12, 12}, {5, 7}, KILN_RESIZE_LINEAR),
    CASE(resize, {1, 9, 5, 6}, {11, 13}, KILN_RESIZE_CUBIC, HALF_PIXEL),
    CASE(resize, {1, 16, 9, 9}, {4, 5}, KILN_RESIZE_CUBIC, CORNERS),

    CASE(grid_sample, {2, 19, 5, 7}, {2, 9, 4, 2}),
    CASE(grid_sample, {1, 32, 6, 1}, {1, 30, 4, 2}, {.aligns_corners = true}),
    CASE(grid_sample, {1, 3, 4, 4}, {1, 5, 5, 2}, {.repeats_edge = true}),

    /* Input, boxes; bins, samples, scale. */
    CASE(roi_align, {3, 19, 9, 7}, 20, {{3, 4}, 2, 0.5f}),
    CASE(roi_align, {1, 32, 12, 13}, 33, {{2, 2}, 0, 1, .is_centred = true}),
    CASE(roi_align, {2, 3, 2, 3}, 9, {{1, 2}, 0, 2}),
    {0},
};
