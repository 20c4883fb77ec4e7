/* Turns the graph's weights into panels. All layers' panels are one blob, in running order, so
 * that a kernel's prefetching runs on into the next layer. */
#include "backend/cpu/conv.h"

/* Weights are turned over in blocks of this many channels, by this many values of each. */
#define BLOCK 64
#define BLOCK_ROWS 128
/* The channels read together. Their runs may all fall in one set of the cache. */
#define STREAMS 8
/* What one page table covers, so that threads do not meet on its lock. */
#define POPULATED_BYTES (2 << 20)
/* A task packs about this many weights. */
#define TASK_FLOATS (1 << 17)

/* Where a run of the graph's weights goes: value i is tap i % taps of depth i / taps. */
typedef struct destination {
    float *out;
    int64_t tap_stride, width;
} destination;

/* out[row][BLOCK] = runs[column][row]. The runs are too short for the hardware to fetch ahead. */
static void turn_block(const kiln_cpu_kernels *kernels, const float *runs, int64_t run_stride,
                       int rows, int columns, float *out) {
    for (int c = 0; c < columns; c += STREAMS) {
        for (int next = c + STREAMS; next < c + 2 * STREAMS; next++) {
            const float *run = runs + next % columns * run_stride + (next < columns ? 0 : rows);
            for (int r = 0; r < rows; r += KILN_CPU_MAX_LANES)
                __builtin_prefetch(run + r, 0, 2);
        }
        kiln_cpu_matrix from = {(float *)runs + c * run_stride, 1, run_stride};
        kernels->copy(rows, kiln_min(STREAMS, columns - c), &(kiln_cpu_matrix){out + c, BLOCK, 1},
                      &from);
    }
}

/* Scales and places `count` values for each of `columns` output channels. */
static void place_runs(const kiln_cpu_conv *conv, const float *runs, int64_t run_stride,
                       int64_t count, int channel, int columns, destination to) {
    const float *scale = kiln_tensor_floats(conv->stage.node->inputs[KILN_CONV_SCALE]);
    float block[BLOCK_ROWS][BLOCK], scales[BLOCK];
    for (int c = 0; c < columns; c++)
        scales[c] = scale ? scale[channel + c] : 1;
    int tap = 0;
    for (int64_t done = 0; done < count; done += BLOCK_ROWS) {
        int rows = kiln_min(BLOCK_ROWS, count - done);
        turn_block(conv->stage.kernels, runs + done, run_stride, rows, columns, block[0]);
        for (int r = 0; r < rows; r++) {
            float *out = to.out + (conv->tap_places ? conv->tap_places[tap] : tap) * to.tap_stride;
            for (int c = 0; c < columns; c++)
                out[c] = block[r][c] * scales[c];
            if (++tap == conv->taps) {
                tap = 0;
                to.out += to.width;
            }
        }
    }
}

void kiln_cpu_gather_weights(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                             int count, float *out, int64_t tap_stride) {
    const kiln_node *node = conv->stage.node;
    const float *weights = kiln_tensor_floats(node->inputs[KILN_CONV_WEIGHTS]);
    int64_t taps = conv->taps, depth = conv->depth;
    int64_t group_channels = conv->stage.out.channels / conv->groups;
    for (int c = 0; c < panel->columns; c += BLOCK) {
        int channel = panel->channel + c, columns = kiln_min(BLOCK, panel->columns - c);
        destination to = {out + c, tap_stride, panel->width};
        if (node->op == KILN_OP_CONV) {
            place_runs(conv, weights + (channel * depth + first) * taps, depth * taps, count * taps,
                       channel, columns, to);
            continue;
        }
        for (int k = first; k < first + count; k++, to.out += to.width) {
            int64_t filter = (panel->group * depth + k) * group_channels + channel % group_channels;
            place_runs(conv, weights + filter * taps, taps, taps, channel, columns, to);
        }
    }
}

void kiln_cpu_pack_taps(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                        int count) {
    int64_t width = panel->width;
    kiln_cpu_gather_weights(conv, panel, first, count, panel->weights + first * width,
                            conv->depth * width);
}

/* Panels `first` to `end`, each cut into slices of the depth. */
typedef struct packing {
    const kiln_cpu_conv *conv;
    int first, slices, slice_depth;
} packing;

static void pack_slice(void *context, int64_t task) {
    const packing *p = context;
    kiln_cpu_panel panel = kiln_cpu_panel_at(p->conv, p->first + task / p->slices);
    int first = task % p->slices * p->slice_depth;
    uint64_t callers_mode = kiln_cpu_swap_float_mode(KILN_CPU_FLOAT_MODE);
    p->conv->pack(p->conv, &panel, first, kiln_min(p->slice_depth, p->conv->depth - first));
    kiln_cpu_swap_float_mode(callers_mode);
}

/* Goes a few megabytes at a time, and lets go of the file's pages behind it. */
static void pack_conv(const kiln_cpu_conv *conv, kiln_crew *crew) {
    const kiln_blob *source = conv->stage.node->inputs[KILN_CONV_WEIGHTS]->values;
    int panels = conv->stage.panels;
    int64_t panel_floats = conv->stage.weight_floats / panels;
    int64_t slices = kiln_ceil_div(panel_floats, TASK_FLOATS);
    packing p = {.conv = conv};
    p.slice_depth = kiln_round_up(kiln_ceil_div(conv->depth, slices), conv->pack_depth);
    p.slices = kiln_ceil_div(conv->depth, p.slice_depth);
    int batch = kiln_max(1, 32 * TASK_FLOATS / panel_floats);
    for (; p.first < panels; p.first += batch) {
        int count = kiln_min(batch, panels - p.first);
        bool is_last = p.first + count == panels;
        kiln_crew_share(crew, pack_slice, &p, (int64_t)count * p.slices);
        kiln_blob_evict(source, 0,
                        is_last ? source->size : source->size / panels * (p.first + count));
    }
}

typedef struct byte_range {
    const kiln_blob *blob;
    int64_t first, end;
} byte_range;

static void populate_part(void *context, int64_t part) {
    const byte_range *range = context;
    int64_t first = range->first + part * POPULATED_BYTES;
    kiln_blob_populate(range->blob, first, kiln_min(POPULATED_BYTES, range->end - first));
}

static void populate(const kiln_blob *blob, int64_t first, int64_t end, kiln_crew *crew) {
    if (first < end)
        kiln_crew_share(crew, populate_part, &(byte_range){blob, first, end},
                        kiln_ceil_div(end - first, POPULATED_BYTES));
}

/* `packed_uses` counts, by tensor id, the readers that no longer need a constant. The pages of a
 * dropped one go to the packed weights, which have none yet from byte `*unmapped` on. */
static kiln_status drop_constants(const kiln_cpu_program *program, const kiln_node *node,
                                  int *packed_uses, size_t *unmapped) {
    for (int slot = KILN_CONV_WEIGHTS; slot <= KILN_CONV_SLOPE; slot++) {
        kiln_tensor *constant = node->inputs[slot];
        if (constant && ++packed_uses[constant->id] == constant->readers.count &&
            !constant->is_output) {
            kiln_blob *values = constant->values;
            constant->values = NULL;
            KILN_TRY(kiln_blob_release_into(values, program->weights, unmapped));
        }
    }
    return NULL;
}

static int64_t packed_floats(const kiln_cpu_conv *conv) {
    return kiln_round_up(conv->stage.weight_floats, KILN_CPU_MAX_LANES);
}

kiln_status kiln_cpu_pack(kiln_cpu_program *program, const kiln_observer *observer) {
    const kiln_graph *graph = program->host.base.plan->graph;
    int *packed_uses = KILN_NEW(kiln_cpu_arena(program), int, graph->tensors.count);
    if (!packed_uses)
        return kiln_no_memory();
    int64_t total = 0, done = 0;
    for (int i = 0; i < program->convs.count; i++)
        total += packed_floats(program->convs.items[i]);
    KILN_TRY(kiln_blob_create(total * sizeof(float), &program->weights));

    kiln_crew *crew = kiln_host_device_of(&program->host)->crews[0];
    size_t unmapped = 0;
    for (int i = 0; i < program->convs.count; i++) {
        kiln_cpu_conv *conv = program->convs.items[i];
        conv->weights = (float *)program->weights->data + done;
        done += packed_floats(conv);
        populate(program->weights, unmapped, done * sizeof(float), crew);
        pack_conv(conv, crew);
        unmapped = kiln_max(unmapped, done * sizeof(float));
        KILN_TRY(drop_constants(program, conv->stage.node, packed_uses, &unmapped));
        KILN_TRY(kiln_progress(observer, "packing weights", done, total));
    }
    program->host.base.weight_bytes = program->weights->size + kiln_host_constant_bytes(graph);
    return NULL;
}
