#include "backend/gpu/portable/panels.h"

#include "base/half.h"

#include <math.h>

#define COLUMNS_PER_JOB 16  /* a cache line of each row */
#define HALF_EXPONENT 10    /* of a column's largest weight, as a half */
#define LEAST_SCALED 1e-30f /* below this, the factor itself could overflow */

typedef struct recipe {
    const kiln_node *node;
    kiln_conv_sizes sizes;
    kiln_panel_layout layout;
    int64_t panels; /* in each phase */
} recipe;

typedef struct job {
    const recipe *what;
    void *packed;
} job;

kiln_conv_sizes kiln_conv_sizes_of(const kiln_node *node) {
    const kiln_conv_attrs *conv = &node->attrs.conv;
    bool is_transposed = node->op == KILN_OP_DECONV;
    kiln_conv_sizes sizes = {{kiln_sweep_of(&conv->window, 0, is_transposed),
                              kiln_sweep_of(&conv->window, 1, is_transposed)},
                             conv->groups,
                             node->inputs[KILN_CONV_X]->shape.dims[1] / conv->groups,
                             node->outputs[0]->shape.dims[1] / conv->groups};
    sizes.depth = sizes.in_per_group * sizes.sweeps[0].taps * sizes.sweeps[1].taps;
    return sizes;
}

int64_t kiln_conv_window_index(const kiln_node *node, const kiln_sweep *sweep, int axis,
                               int64_t phase, int64_t tap) {
    if (node->op != KILN_OP_DECONV)
        return tap;
    const kiln_window *window = &node->attrs.conv.window;
    int64_t reach = (phase + sweep->phase_shift) % sweep->phases + tap * sweep->phases;
    int64_t index = reach / window->dilation[axis];
    return reach % window->dilation[axis] == 0 && index < window->size[axis] ? index : -1;
}

/* One output channel's weights, and their column in a phase's panels. */
typedef struct column {
    const float *from;
    int64_t from_step; /* between input channels */
    float scale;
    int64_t to; /* elements into the packed weights */
} column;

static column locate_column(const job *work, int64_t phase, int64_t channel) {
    const recipe *what = work->what;
    const kiln_conv_sizes *sizes = &what->sizes;
    const kiln_panel_layout *layout = &what->layout;
    const int *window = what->node->attrs.conv.window.size;
    int64_t area = (int64_t)window[0] * window[1];
    int64_t group = channel / sizes->out_per_group, in_group = channel % sizes->out_per_group;
    const float *scales = kiln_tensor_floats(what->node->inputs[KILN_CONV_SCALE]);

    column c = {what->node->inputs[KILN_CONV_WEIGHTS]->values->data, area,
                scales ? scales[channel] : 1};
    if (what->node->op == KILN_OP_DECONV) {
        c.from_step *= sizes->out_per_group;
        c.from += group * sizes->in_per_group * c.from_step + in_group * area;
    } else {
        c.from += channel * sizes->in_per_group * area;
    }
    int64_t place = group * layout->group_pitch + in_group;
    int64_t panel = phase * what->panels + place / layout->width;
    c.to = panel * layout->depth_room * layout->width + place % layout->width;
    return c;
}

static void pack_taps(const job *work, int64_t phase, column c) {
    const recipe *what = work->what;
    const kiln_conv_sizes *sizes = &what->sizes;
    const kiln_sweep *h = &sizes->sweeps[0], *w = &sizes->sweeps[1];
    bool is_by_channel = what->layout.order == KILN_ROWS_BY_CHANNEL_AND_TAP;
    int64_t taps = (int64_t)h->taps * w->taps;
    int64_t channel_step = (is_by_channel ? taps : 1) * what->layout.width;
    int64_t tap_step = (is_by_channel ? 1 : sizes->in_per_group) * what->layout.width;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t y = kiln_conv_window_index(what->node, h, 0, phase / w->phases, tap / w->taps);
        int64_t x = kiln_conv_window_index(what->node, w, 1, phase % w->phases, tap % w->taps);
        if (y < 0 || x < 0)
            continue;
        const float *from = c.from + y * what->node->attrs.conv.window.size[1] + x;
        for (int64_t i = 0; i < sizes->in_per_group; i++) {
            float weight = from[i * c.from_step] * c.scale;
            int64_t to = c.to + tap * tap_step + i * channel_step;
            if (what->layout.has_halves)
                ((uint16_t *)work->packed)[to] = kiln_float_to_half(weight);
            else
                ((float *)work->packed)[to] = weight;
        }
    }
}

/* For a CONV, whose filters each lie in one piece. */
static void fit_into_halves(const job *work, column *c) {
    const kiln_panel_layout *layout = &work->what->layout;
    float largest = 0;
    for (int64_t i = 0; i < work->what->sizes.depth; i++)
        largest = fabsf(c->from[i]) > largest ? fabsf(c->from[i]) : largest;
    int exponent = 0;
    if (isnormal(largest * c->scale) && largest > LEAST_SCALED)
        exponent = ilogbf(largest * c->scale) - HALF_EXPONENT;
    c->scale = ldexpf(c->scale, -exponent);
    uint16_t *halves = work->packed;
    halves[c->to + (layout->depth_room - 1) * layout->width] = kiln_float_to_half((float)exponent);
}

/* Winograd's transform of a filter along one axis: three values into four. */
static void transform_taps(float a, float b, float c, float *to, int64_t step) {
    to[0] = a;
    to[step] = 0.5f * (a + c + b);
    to[2 * step] = 0.5f * (a + c - b);
    to[3 * step] = c;
}

static void pack_points(const job *work, column c) {
    const recipe *what = work->what;
    float *to = (float *)work->packed + c.to;
    int64_t width = what->layout.width;
    for (int64_t i = 0; i < what->sizes.in_per_group; i++) {
        const float *filter = c.from + i * c.from_step;
        float rows[4][3];
        for (int x = 0; x < 3; x++)
            transform_taps(filter[x] * c.scale, filter[3 + x] * c.scale, filter[6 + x] * c.scale,
                           (float *)rows + x, 3);
        for (int y = 0; y < 4; y++)
            transform_taps(rows[y][0], rows[y][1], rows[y][2],
                           to + (i * KILN_WINOGRAD_POINTS + 4 * y) * width, width);
    }
}

static void pack_columns(void *context, size_t phase, size_t first, size_t count) {
    const job *work = context;
    for (size_t channel = first; channel < first + count; channel++) {
        column c = locate_column(work, (int64_t)phase, (int64_t)channel);
        if (work->what->layout.has_halves)
            fit_into_halves(work, &c);
        if (work->what->layout.order == KILN_ROWS_BY_CHANNEL_AND_POINT)
            pack_points(work, c);
        else
            pack_taps(work, (int64_t)phase, c);
    }
}

static int64_t phase_count(const kiln_conv_sizes *sizes) {
    return (int64_t)sizes->sweeps[0].phases * sizes->sweeps[1].phases;
}

static void pack(const void *opaque, pthreadpool_t threads, void *out_zeroed) {
    const recipe *what = opaque;
    pthreadpool_parallelize_2d_tile_1d(threads, pack_columns, &(job){what, out_zeroed},
                                       phase_count(&what->sizes),
                                       what->node->outputs[0]->shape.dims[1], COLUMNS_PER_JOB, 0);
}

void kiln_draft_panels(kiln_draft *d, kiln_panel_layout layout) {
    recipe what = {d->node, kiln_conv_sizes_of(d->node), layout};
    what.panels = kiln_ceil_div(what.sizes.groups * layout.group_pitch, layout.width);
    double count = (double)phase_count(&what.sizes) * (double)what.panels * (double)layout.width *
                   (double)layout.depth_room;
    kiln_dtype dtype = layout.has_halves ? KILN_FLOAT16 : KILN_FLOAT32;
    kiln_gpu_packing packing = {
        count <= KILN_MAX_ELEMENTS ? (size_t)count * kiln_dtype_size(dtype) : SIZE_MAX, dtype, pack,
        kiln_arena_copy(d->lowering->arena, &what, 1, sizeof what)};
    if (!packing.recipe && !d->status)
        d->status = kiln_no_memory();
    kiln_draft_read_packed(d, "W", packing);
    kiln_draft_define(d, "PANEL", layout.width);
    kiln_draft_define(d, "DEPTH_ROOM", layout.depth_room);
}
