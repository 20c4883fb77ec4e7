/* Winograd convolution. A unit is a tile of m x m outputs. A block of tiles has its inputs
 * transformed, is multiplied at each point of the tile by each panel, and is transformed back.
 *
 * Transformed weights are 4 to 7 times the size of raw ones. Where a layer has few tiles to share
 * the cost of reading them, they are kept raw, and transformed in the cache during each run. */
#include "backend/cpu/conv.h"

#include <stdlib.h>
#include <string.h>

#define MOST_TAPS 25
#define MOST_PANEL_FLOATS 64
#define STORED_PACK_DEPTH 8

static int knob(const char *name, int fallback) {
    const char *v = getenv(name);
    return v ? atoi(v) : fallback;
}

static int tile_size(const kiln_cpu_winograd_form *form) {
    return form->side - form->size + 1;
}

static int point_count(const kiln_cpu_conv *conv) {
    return conv->winograd.form->side * conv->winograd.form->side;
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
    int m = tile_size(conv->winograd.form);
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
    int side = conv->winograd.form->side;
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
            conv->winograd.form->transform_input(&patch, out, stride);
            patch.offset += conv->depth;
            out += padded_depth(conv);
        }
    }
}

static int64_t all_tiles(const kiln_cpu_stage *stage) {
    return stage->batch * kiln_cpu_image_units(stage);
}

static float *prepared_at(const kiln_cpu_conv *conv, const kiln_cpu_part *part) {
    return part->prepared + part->first * conv->groups * padded_depth(conv);
}

static void prepare_winograd(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    transform_inputs(conv, part, prepared_at(conv, part), input_stride(conv, all_tiles(stage)));
}

/* The operands of a block's products with one panel, each with its distance between points. */
typedef struct products {
    int tiles;
    const float *inputs;
    float *sums, *weights; /* the latter is room for a row of points, if weights are kept raw */
    int64_t input_stride, sum_stride;
} products;

static void multiply(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, const products *p) {
    const kiln_cpu_winograd_form *form = conv->winograd.form;
    bool is_raw = conv->winograd.keeps_raw_weights;
    int block_depth = is_raw ? conv->pack_depth : conv->depth, points = point_count(conv);
    const float *block = panel->weights;
    kiln_cpu_gemm gemm = {.rows = p->tiles,
                          .columns = panel->width,
                          .taps = 1,
                          .row_stride = conv->groups * padded_depth(conv),
                          .target = {.stride = panel->width}};
    for (int k = 0; k < conv->depth; k += block_depth) {
        gemm.depth = kiln_min(block_depth, conv->depth - k);
        gemm.accumulates = k > 0;
        int64_t count = (int64_t)gemm.depth * panel->width;
        int64_t block_floats = count * (is_raw ? conv->taps : points);
        gemm.prefetch_count = block_floats / points;
        for (int point = 0; point < points; point++) {
            if (is_raw && point % form->side == 0)
                form->transform_weights(block, count, point / form->side, p->weights, count);
            gemm.b = is_raw ? p->weights + point % form->side * count : block + point * count;
            gemm.prefetch =
                is_raw ? block + block_floats + point * gemm.prefetch_count : gemm.b + count;
            gemm.a = p->inputs + point * p->input_stride + panel->group * padded_depth(conv) + k;
            gemm.target.data = p->sums + point * p->sum_stride;
            conv->stage.kernels->gemm(&gemm);
        }
        block += block_floats;
    }
}

static void transform_outputs(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                              const kiln_cpu_panel *panel, const products *p) {
    const kiln_cpu_stage *stage = &conv->stage;
    const int *dilation = stage->window.dilation;
    int m = tile_size(conv->winograd.form);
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
        conv->winograd.form->transform_output(p->sums + (int64_t)i * panel->width, p->sum_stride,
                                              &square);
    }
}

static int64_t widest_panel(const kiln_cpu_conv *conv) {
    return kiln_ceil_div(conv->group_vectors, conv->group_panels) * conv->stage.kernels->lanes;
}

static int64_t weight_scratch(const kiln_cpu_conv *conv) {
    return conv->winograd.form->side * conv->pack_depth * widest_panel(conv);
}

static void compute_winograd(const kiln_cpu_stage *stage, const kiln_cpu_part *part) {
    const kiln_cpu_conv *conv = (const kiln_cpu_conv *)stage;
    products p = {.tiles = part->end - part->first,
                  .weights = part->scratch,
                  .sums = part->scratch + weight_scratch(conv)};
    p.sum_stride = point_stride(p.tiles * widest_panel(conv));
    if (part->prepared) {
        p.inputs = prepared_at(conv, part);
        p.input_stride = input_stride(conv, all_tiles(stage));
    } else {
        float *inputs = p.sums + point_count(conv) * p.sum_stride;
        p.inputs = inputs;
        p.input_stride = input_stride(conv, p.tiles);
        transform_inputs(conv, part, inputs, p.input_stride);
    }
    for (int i = part->first_panel; i < part->end_panel; i++) {
        kiln_cpu_panel panel = kiln_cpu_panel_at(conv, i);
        multiply(conv, &panel, &p);
        transform_outputs(conv, part, &panel, &p);
    }
}

/* Raw weights are [block of depth][tap][depth][width]; transformed ones [point][depth][width]. */
static void pack_winograd(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                          int count) {
    const kiln_cpu_winograd_form *form = conv->winograd.form;
    int64_t width = panel->width, stride = conv->depth * width;
    float raw[MOST_TAPS * STORED_PACK_DEPTH * MOST_PANEL_FLOATS];
    for (int k = first; k < first + count; k += conv->pack_depth) {
        int depth = kiln_min(conv->pack_depth, first + count - k);
        if (conv->winograd.keeps_raw_weights) {
            kiln_cpu_gather_weights(conv, panel, k, depth, panel->weights + k * width * conv->taps,
                                    depth * width);
            continue;
        }
        if (panel->columns < width)
            memset(raw, 0, conv->taps * depth * width * sizeof *raw);
        kiln_cpu_gather_weights(conv, panel, k, depth, raw, depth * width);
        for (int row = 0; row < form->side; row++)
            form->transform_weights(raw, depth * width, row,
                                    panel->weights + row * form->side * stride + k * width, stride);
    }
}

typedef struct candidate {
    const kiln_cpu_winograd_form *form;
    bool keeps_raw_weights;
    double cycles;
} candidate;

/* In cycles of one core. It leaves out the thread count, so that results do not depend on it. */
static double estimate(const kiln_cpu_conv *conv, candidate c) {
    const kiln_cpu_stage *stage = &conv->stage;
    int m = tile_size(c.form), lanes = stage->kernels->lanes;
    double points = c.form->side * c.form->side;
    double tiles = (double)stage->batch * tiles_along(stage, 0, m) * tiles_along(stage, 1, m);
    double in_vectors = (double)conv->groups * kiln_ceil_div(conv->depth, lanes);
    double out_vectors = (double)conv->groups * conv->group_vectors;
    double weight_vectors = points * conv->depth * out_vectors;
    double multiplying = tiles * (weight_vectors + points * out_vectors * 4) / 2;
    double transforming = tiles * (points * (in_vectors + out_vectors) * c.form->side / 2 + 100);
    double weights =
        c.keeps_raw_weights ? multiplying * 0.1 + weight_vectors * 3 : weight_vectors * lanes * 0.4;
    return multiplying + transforming + weights;
}

static void use_winograd(const kiln_cpu_program *program, kiln_cpu_conv *conv, candidate c) {
    kiln_cpu_stage *stage = &conv->stage;
    const kiln_cpu_kernels *kernels = stage->kernels;
    int m = tile_size(c.form), points = c.form->side * c.form->side;
    int vectors = knob("W_NV", kernels->panel_vectors);
    conv->winograd.form = c.form;
    conv->winograd.keeps_raw_weights = c.keeps_raw_weights;
    conv->pack = pack_winograd;
    kiln_cpu_cut_panels(program, conv, vectors,
                        (int64_t)conv->depth * (c.keeps_raw_weights ? conv->taps : points));
    conv->pack_depth = c.keeps_raw_weights ? knob("W_KC", 32) : STORED_PACK_DEPTH;

    stage->name = kiln_arena_printf(kiln_cpu_arena(program), "winograd %dx%d%s", m, m,
                                    c.keeps_raw_weights ? "r" : "");
    stage->compute = compute_winograd;
    stage->prepare = prepare_winograd;
    stage->cycles = c.cycles;
    stage->band_rows = m * stage->window.dilation[0];
    stage->band_units = tiles_along(stage, 1, m) * stage->window.dilation[0];
    stage->unit_multiple = 2;
    stage->panel_multiple = 1;
    stage->most_units = knob("W_T", c.keeps_raw_weights ? 64 : 36);
    stage->least_units = knob("W_L", c.keeps_raw_weights ? 32 : 12);
    int64_t tiles = kiln_min(stage->most_units, all_tiles(stage));
    stage->scratch_floats =
        weight_scratch(conv) +
        points * (point_stride(tiles * widest_panel(conv)) + input_stride(conv, tiles));
    stage->prepared_floats = points * input_stride(conv, all_tiles(stage));
}

void kiln_cpu_try_winograd(const kiln_cpu_program *program, kiln_cpu_conv *conv) {
    const kiln_cpu_stage *stage = &conv->stage;
    const kiln_window *w = &stage->window;
    if (w->stride[0] != 1 || w->stride[1] != 1 || w->size[0] != w->size[1] ||
        w->dilation[0] > stage->out.height || w->dilation[1] > stage->out.width)
        return;
    candidate best = {.cycles = stage->cycles * 0.9};
    if (knob("W_SIDE", 0))
        best.cycles = 1e30;
    for (const kiln_cpu_winograd_form *form = stage->kernels->winograd_forms; form->side; form++) {
        for (int raw = 0; raw < 2 && form->size == w->size[0]; raw++) {
            if (knob("W_SIDE", form->side) != form->side || knob("W_RAW", raw) != raw)
                continue;
            candidate c = {form, raw};
            c.cycles = estimate(conv, c);
            best = c.cycles < best.cycles ? c : best;
        }
    }
    if (best.form)
        use_winograd(program, conv, best);
}
