/* Winograd convolution. A unit is a tile of m x m outputs. A block of tiles has its inputs
 * transformed, is multiplied at each point of the tile by each panel, and is transformed back.
 *
 * Transformed weights are up to 7 times the size of raw ones. Where a layer has few tiles to share
 * the cost of reading them, they are kept raw, and transformed in the cache during each run. */
#include "backend/cpu/conv.h"

#include <math.h>
#include <string.h>

#define MAX_SIZE 5
#define PACK_FLOATS 256

/* A block of tiles. Each block reads, or makes, all the transformed weights. */
#define LEAST_TILES 20
#define MOST_TILES 64

/* Cycles of one core, for each transformed weight. */
#define BLENDING_CYCLES 0.3   /* to make it from raw ones, if they are 3x3 */
#define READING_CYCLES 0.06   /* to read it once more, from a cache */
#define STORING_CYCLES 0.04   /* a price on the memory that it takes */
#define STREAMING_CYCLES 0.36 /* for it to come from main memory, which all threads wait on */

/* To start one product, or one transform. */
#define CALL_CYCLES 55

/* The tile size decides the rounding, so it is chosen for this many threads, whatever there are. */
#define TYPICAL_THREADS 3

static int tile_size(const kiln_cpu_winograd_form *form) {
    return form->side - form->size + 1;
}

static int point_count(const kiln_cpu_conv *conv) {
    return conv->form->side * conv->form->side;
}

static int64_t padded_depth(const kiln_cpu_conv *conv) {
    return kiln_round_up(conv->depth, conv->stage.kernels->lanes);
}

/* An odd number of cache lines, so that the points do not all fall in one set of the cache. */
static int64_t point_stride(int64_t floats) {
    return (kiln_ceil_div(floats, KILN_CPU_MAX_LANES) | 1) * KILN_CPU_MAX_LANES;
}

static int64_t input_stride(const kiln_cpu_conv *conv, int64_t tiles) {
    return point_stride(tiles * conv->groups * padded_depth(conv));
}

/* A dilated convolution is a plain one on each of several interleaved grids. So along an axis,
 * `dilation` tiles in a row share a span of m * dilation outputs. */
static int64_t tiles_along(const kiln_cpu_stage *stage, int axis, int m) {
    int64_t outputs = axis ? stage->out.width : stage->out.height;
    return kiln_ceil_div(outputs, (int64_t)m * stage->window.dilation[axis]) *
           stage->window.dilation[axis];
}

typedef struct tile_place {
    int64_t image, at[2]; /* of its first output */
} tile_place;

static tile_place place_of(const kiln_cpu_conv *conv, int64_t unit) {
    const int *dilation = conv->stage.window.dilation;
    int m = tile_size(conv->form);
    int across = conv->stage.band_units / dilation[0], each = kiln_cpu_image_units(&conv->stage);
    int index[2] = {unit % each / across, unit % each % across};
    tile_place place = {.image = unit / each};
    for (int axis = 0; axis < 2; axis++) {
        int grid = index[axis] % dilation[axis];
        place.at[axis] = (int64_t)(index[axis] - grid) * m + grid;
    }
    return place;
}

static kiln_cpu_patch patch_of(const kiln_cpu_conv *conv, const kiln_cpu_part *part, int64_t unit) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    int side = conv->form->side;
    tile_place place = place_of(conv, unit);
    int64_t top = place.at[0] - w->pad_before[0], left = place.at[1] - w->pad_before[1];
    int64_t pixel = (place.image * stage->in.height + top) * stage->in.width + left;
    kiln_cpu_patch patch = {.image = part->in.data,
                            .offset = (pixel - part->in.origin) * part->in.pitch,
                            .row_stride = part->in.pitch * stage->in.width * w->dilation[0],
                            .column_stride = part->in.pitch * w->dilation[1],
                            .channels = conv->depth};
    kiln_cpu_taps down = kiln_cpu_taps_inside(top, side, w->dilation[0], stage->in.height);
    kiln_cpu_taps across = kiln_cpu_taps_inside(left, side, w->dilation[1], stage->in.width);
    for (int y = down.first; y < down.first + down.count; y++)
        patch.inside |= (((uint64_t)1 << across.count) - 1) << (y * side + across.first);
    return patch;
}

/* Into out[point][tile][group][padded depth]. */
static void transform_inputs(const kiln_cpu_conv *conv, const kiln_cpu_part *part, float *out,
                             int64_t stride) {
    for (int64_t unit = part->first; unit < part->end; unit++) {
        kiln_cpu_patch patch = patch_of(conv, part, unit);
        for (int group = 0; group < conv->groups; group++) {
            conv->form->transform_input(&patch, out, stride);
            patch.offset += conv->depth;
            out += padded_depth(conv);
        }
    }
}

static int64_t all_tiles(const kiln_cpu_stage *stage) {
    return stage->batch * kiln_cpu_image_units(stage);
}

/* The operands of a block's products with one panel, each with its distance between points. */
typedef struct products {
    int tiles;
    const float *inputs;
    float *sums, *weights; /* the latter is room for a row of a window, and two points */
    int64_t input_stride, sum_stride;
} products;

/* The weights at one point, and the blend that makes them, if they are not raw ones. */
typedef struct point_weights {
    int point;
    const float *values;
    kiln_cpu_blend blend;
} point_weights;

/* One column of the window, at a row of points. `raw` is [tap][count]. The first row of points
 * takes the window's first row as it is, and the last its last. */
static void find_column(const kiln_cpu_winograd_form *form, const float *raw, int64_t count,
                        int row, int x, float *room, point_weights *out) {
    int size = form->size;
    bool is_raw = row == 0 || row == form->side - 1;
    out->blend = (kiln_cpu_blend){raw + x * count, size * count, size, form->points[row],
                                  is_raw ? NULL : room + x * count};
    out->values = is_raw ? raw + ((row ? (size - 1) * size : 0) + x) * count : room + x * count;
}

/* A row's first and last points are the window's first and last columns, so they are taken first.
 * The others are blends of all the columns, and take turns in two places. */
static void find_weights(const kiln_cpu_winograd_form *form, const float *raw, int64_t count,
                         int row, int turn, float *room, point_weights *out) {
    int size = form->size, column = turn < 2 ? turn * (form->side - 1) : turn - 1;
    find_column(form, raw, count, row, turn == 1 ? size - 1 : 0, room, out);
    if (turn >= 2) {
        float *place = room + (size + turn % 2) * count;
        out->blend = (kiln_cpu_blend){out->values, count, size, form->points[column], place};
        out->values = place;
    }
    out->point = row * form->side + column;
}

/* Must come before a row's third turn. */
static void blend_inner_columns(const kiln_cpu_conv *conv, const float *raw, int64_t count, int row,
                                float *room) {
    for (int x = 1; x < conv->form->size - 1; x++) {
        point_weights inner;
        find_column(conv->form, raw, count, row, x, room, &inner);
        if (inner.blend.out)
            conv->stage.kernels->blend(&inner.blend, count);
    }
}

/* Multiplies at every point, for a block of the depth. Each product makes the next one's weights.
 */
static void multiply_block(const kiln_cpu_conv *conv, const products *p, const float *raw,
                           kiln_cpu_gemm gemm) {
    const kiln_cpu_winograd_form *form = conv->form;
    const float *inputs = gemm.a;
    int64_t count = (int64_t)gemm.depth * gemm.columns;
    gemm.prefetch = raw + count * conv->taps;
    gemm.prefetch_count = count * conv->taps / point_count(conv);
    point_weights next;
    find_weights(form, raw, count, 0, 0, p->weights, &next);
    for (int i = 1, row = 0, turn = 1; i <= point_count(conv); i++) {
        if (turn == 2)
            blend_inner_columns(conv, raw, count, row, p->weights);
        gemm.a = inputs + next.point * p->input_stride;
        gemm.b = next.values;
        gemm.target.data = p->sums + next.point * p->sum_stride;
        if (row < form->side)
            find_weights(form, raw, count, row, turn, p->weights, &next);
        gemm.blend = row < form->side && next.blend.out ? &next.blend : NULL;
        conv->stage.kernels->gemm(&gemm);
        gemm.prefetch += gemm.prefetch_count;
        row += turn == form->side - 1;
        turn = turn == form->side - 1 ? 0 : turn + 1;
    }
}

static void multiply_transformed(const kiln_cpu_conv *conv, const products *p, const float *weights,
                                 kiln_cpu_gemm gemm) {
    gemm.depth = conv->depth;
    gemm.prefetch_count = (int64_t)gemm.depth * gemm.columns;
    for (int point = 0; point < point_count(conv); point++) {
        gemm.b = weights + point * gemm.prefetch_count;
        gemm.prefetch = gemm.b + gemm.prefetch_count;
        gemm.target.data = p->sums + point * p->sum_stride;
        conv->stage.kernels->gemm(&gemm);
        gemm.a += p->input_stride;
    }
}

static void multiply(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, const products *p) {
    kiln_cpu_gemm gemm = {.rows = p->tiles,
                          .columns = panel->width,
                          .taps = 1,
                          .a = p->inputs + panel->group * padded_depth(conv),
                          .row_stride = conv->groups * padded_depth(conv),
                          .target = {.stride = panel->width}};
    if (conv->is_transformed) {
        multiply_transformed(conv, p, panel->weights, gemm);
        return;
    }
    for (int k = 0; k < conv->depth; k += gemm.depth, gemm.a += gemm.depth) {
        const float *raw = panel->weights + (int64_t)k * conv->taps * panel->width;
        gemm.depth = kiln_min(conv->pack_depth, conv->depth - k);
        gemm.accumulates = k > 0;
        multiply_block(conv, p, raw, gemm);
    }
}

static void transform_outputs(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                              const kiln_cpu_panel *panel, const products *p) {
    const kiln_cpu_stage *stage = &conv->stage;
    const int *dilation = stage->window.dilation;
    int m = tile_size(conv->form);
    int64_t row_pixels = (int64_t)stage->out.width * dilation[0];
    for (int i = 0; i < p->tiles; i++) {
        tile_place place = place_of(conv, part->first + i);
        kiln_cpu_square square = {
            .row_stride = row_pixels * part->out.pitch,
            .residual_row_stride = row_pixels * part->residual.pitch,
            .rows = kiln_cpu_taps_inside(place.at[0], m, dilation[0], stage->out.height).count,
            .columns = kiln_cpu_taps_inside(place.at[1], m, dilation[1], stage->out.width).count,
            .channels = panel->columns};
        if (square.rows == 0 || square.columns == 0)
            continue;
        int64_t pixel =
            (place.image * stage->out.height + place.at[0]) * stage->out.width + place.at[1];
        square.target = kiln_cpu_target_at(conv, part, panel, pixel, dilation[1]);
        conv->form->transform_output(p->sums + (int64_t)i * panel->width, p->sum_stride, &square);
    }
}

static int64_t widest_panel(const kiln_cpu_conv *conv) {
    return kiln_ceil_div(conv->group_vectors, conv->group_panels) * conv->stage.kernels->lanes;
}

static int64_t weight_scratch(const kiln_cpu_conv *conv) {
    return (conv->form->size + 2LL) * conv->pack_depth * widest_panel(conv);
}

static void compute_winograd(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    products p = {.tiles = part->end - part->first,
                  .weights = part->scratch,
                  .sums = part->scratch + weight_scratch(conv)};
    p.sum_stride = point_stride(p.tiles * widest_panel(conv));
    float *inputs = p.sums + point_count(conv) * p.sum_stride;
    p.inputs = inputs;
    p.input_stride = input_stride(conv, p.tiles);
    if (!part->has_same_units)
        transform_inputs(conv, part, inputs, p.input_stride);
    for (int i = part->first_panel; i < part->end_panel; i++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, i);
        multiply(conv, &panel, &p);
        transform_outputs(conv, part, &panel, &p);
    }
}

/* [block of the depth][tap][depth][width] */
static void pack_raw(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first, int count) {
    int64_t width = panel->width;
    for (int k = first; k < first + count; k += conv->pack_depth) {
        int depth = kiln_min(conv->pack_depth, first + count - k);
        kiln_cpu_gather_weights(conv, panel, k, depth, panel->weights + k * width * conv->taps,
                                depth * width);
    }
}

/* [point][depth][width], with the same bits that multiply_block makes. */
static void pack_transformed(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                             int count) {
    const kiln_cpu_winograd_form *form = conv->form;
    const kiln_cpu_kernels *kernels = conv->stage.kernels;
    float raw[MAX_SIZE * MAX_SIZE * PACK_FLOATS] = {0}, room[(MAX_SIZE + 2) * PACK_FLOATS];
    int64_t width = panel->width, most = PACK_FLOATS / width;
    for (int64_t k = first; k < first + count; k += most) {
        int64_t depth = kiln_min(most, first + count - k), floats = depth * width;
        kiln_cpu_gather_weights(conv, panel, k, depth, raw, floats);
        for (int i = 0; i < point_count(conv); i++) {
            int row = i / form->side, turn = i % form->side;
            if (turn == 2)
                blend_inner_columns(conv, raw, floats, row, room);
            point_weights weights;
            find_weights(form, raw, floats, row, turn, room, &weights);
            if (weights.blend.out)
                kernels->blend(&weights.blend, floats);
            memcpy(panel->weights + ((int64_t)weights.point * conv->depth + k) * width,
                   weights.values, floats * sizeof(float));
        }
    }
}

typedef struct candidate {
    const kiln_cpu_winograd_form *form;
    bool is_transformed;
    double cycles;
} candidate;

/* The better way to hold the weights for a tile size. The two give the same bits. */
static candidate estimate(const kiln_cpu_conv *conv, const kiln_cpu_winograd_form *form,
                          int threads, bool may_transform) {
    const kiln_cpu_stage *stage = &conv->stage;
    int m = tile_size(form), lanes = stage->kernels->lanes;
    int64_t tiles = stage->batch * tiles_along(stage, 0, m) * tiles_along(stage, 1, m);
    int64_t blocks =
        kiln_max(kiln_ceil_div(tiles, MOST_TILES), kiln_min(threads, tiles / LEAST_TILES));
    double points = form->side * form->side;
    double in_vectors = (double)conv->groups * kiln_ceil_div(conv->depth, lanes);
    double out_vectors = (double)conv->groups * conv->group_vectors;
    double weights = points * conv->depth * out_vectors * lanes;

    double transforming = tiles * (points * (in_vectors + out_vectors) * form->side / 2 +
                                   CALL_CYCLES * 2 * conv->groups);
    double multiplying = tiles * points * out_vectors * (conv->depth + 4) / 2 +
                         points * blocks * stage->panels * CALL_CYCLES;
    double raw = multiplying + weights * blocks * BLENDING_CYCLES * (form->size - 1) / 2;
    double transformed = fmax(multiplying, weights * threads * STREAMING_CYCLES) +
                         weights * (blocks * READING_CYCLES + STORING_CYCLES);
    bool is_transformed = may_transform && transformed < raw;
    return (candidate){form, is_transformed, transforming + (is_transformed ? transformed : raw)};
}

static void use_winograd(kiln_cpu_program *program, kiln_cpu_conv *conv,
                         const kiln_cpu_winograd_form *form) {
    kiln_cpu_stage *stage = &conv->stage;
    const kiln_cpu_kernels *kernels = stage->kernels;
    int m = tile_size(form), points = form->side * form->side;
    int64_t growth = stage->weight_floats / conv->taps * (points - conv->taps);
    candidate chosen = estimate(conv, form, program->threads, growth <= program->spare_floats);
    program->spare_floats -= chosen.is_transformed ? growth : 0;
    conv->form = form;
    conv->is_transformed = chosen.is_transformed;
    conv->pack = chosen.is_transformed ? pack_transformed : pack_raw;

    stage->name = m == 2 ? "winograd 2x2" : m == 4 ? "winograd 4x4" : "winograd 6x6";
    stage->compute = compute_winograd;
    stage->cycles = chosen.cycles;
    stage->band_rows = m * stage->window.dilation[0];
    stage->band_units = tiles_along(stage, 1, m) * stage->window.dilation[0];
    stage->unit_multiple = stage->panel_multiple = 1;
    stage->most_units = MOST_TILES;
    stage->least_units = chosen.is_transformed ? LEAST_TILES / 2 : LEAST_TILES;
    kiln_cpu_cut_panels(program, conv, kernels->panel_vectors,
                        (int64_t)conv->depth * (chosen.is_transformed ? points : conv->taps));

    /* What is made of a block of raw weights stays in the L1 cache. */
    int64_t depth = program->machine.l1_floats / (form->size + 3) / widest_panel(conv);
    conv->pack_depth = kiln_ceil_div(conv->depth, kiln_ceil_div(conv->depth, kiln_max(depth, 32)));
    int64_t tiles = kiln_min(stage->most_units, all_tiles(stage));
    stage->scratch_floats =
        weight_scratch(conv) +
        points * (point_stride(tiles * widest_panel(conv)) + input_stride(conv, tiles));
}

void kiln_cpu_try_winograd(kiln_cpu_program *program, kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    if (w->stride[0] != 1 || w->stride[1] != 1 || w->size[0] != w->size[1] ||
        w->dilation[0] > stage->out.height || w->dilation[1] > stage->out.width)
        return;
    /* Each larger tile adds rounding error, so it must win by a margin. */
    candidate best = {.cycles = stage->cycles};
    for (const kiln_cpu_winograd_form *form = stage->kernels->winograd_forms; form->side; form++) {
        if (form->size != w->size[0])
            continue;
        candidate next = estimate(conv, form, TYPICAL_THREADS, true);
        best = next.cycles < 0.95 * best.cycles ? next : best;
    }
    if (best.form)
        use_winograd(program, conv, best.form);
}
