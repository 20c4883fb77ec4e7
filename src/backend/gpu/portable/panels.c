#include "backend/gpu/portable/panels.h"

#define COLUMNS_PER_JOB 16 /* a cache line of each row */

typedef struct recipe {
    const kiln_node *node;
    kiln_conv_sizes sizes;
    kiln_panel_layout layout;
    int64_t panels; /* in each phase */
} recipe;

typedef struct job {
    const recipe *what;
    float *packed;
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

static void pack_column(const job *work, int64_t phase, int64_t channel) {
    const recipe *what = work->what;
    const kiln_conv_sizes *sizes = &what->sizes;
    const kiln_panel_layout *layout = &what->layout;
    const int *window = what->node->attrs.conv.window.size;
    int64_t area = (int64_t)window[0] * window[1];
    int64_t group = channel / sizes->out_per_group, in_group = channel % sizes->out_per_group;

    const float *from = what->node->inputs[KILN_CONV_WEIGHTS]->values->data;
    int64_t from_step = area; /* between input channels */
    if (what->node->op == KILN_OP_DECONV) {
        from_step *= sizes->out_per_group;
        from += group * sizes->in_per_group * from_step + in_group * area;
    } else {
        from += channel * sizes->in_per_group * area;
    }
    const float *scales = kiln_tensor_floats(what->node->inputs[KILN_CONV_SCALE]);
    float scale = scales ? scales[channel] : 1;

    int64_t column = group * layout->group_pitch + in_group;
    int64_t panel = phase * what->panels + column / layout->width;
    float *to = work->packed + panel * layout->depth_room * layout->width + column % layout->width;
    int64_t columns = sizes->sweeps[1].taps, taps = sizes->sweeps[0].taps * columns;
    int64_t channel_step = (layout->is_channel_major ? taps : 1) * layout->width;
    int64_t tap_step = (layout->is_channel_major ? 1 : sizes->in_per_group) * layout->width;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t y = kiln_conv_window_index(what->node, &sizes->sweeps[0], 0,
                                           phase / sizes->sweeps[1].phases, tap / columns);
        int64_t x = kiln_conv_window_index(what->node, &sizes->sweeps[1], 1,
                                           phase % sizes->sweeps[1].phases, tap % columns);
        for (int64_t c = 0; y >= 0 && x >= 0 && c < sizes->in_per_group; c++)
            to[tap * tap_step + c * channel_step] = from[c * from_step + y * window[1] + x] * scale;
    }
}

static void pack_columns(void *context, size_t phase, size_t first, size_t count) {
    for (size_t channel = first; channel < first + count; channel++)
        pack_column(context, (int64_t)phase, (int64_t)channel);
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
    double floats = (double)phase_count(&what.sizes) * (double)what.panels * (double)layout.width *
                    (double)layout.depth_room;
    kiln_gpu_packing packing = {
        floats <= KILN_MAX_ELEMENTS ? (size_t)floats * sizeof(float) : SIZE_MAX, KILN_FLOAT32, pack,
        kiln_arena_copy(d->lowering->arena, &what, 1, sizeof what)};
    if (!packing.recipe && !d->status)
        d->status = kiln_no_memory();
    kiln_draft_read_packed(d, "W", packing);
    kiln_draft_define(d, "PANEL", layout.width);
    kiln_draft_define(d, "DEPTH_ROOM", layout.depth_room);
}
