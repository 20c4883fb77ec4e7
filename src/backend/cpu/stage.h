/* A stage computes any part of a channels-last output: a convolution, a pool, a resize. It runs
 * either alone, cut into tasks (stage.c), or in a chain of stages, band by band (chain.c). */
#ifndef KILN_BACKEND_CPU_STAGE_H
#define KILN_BACKEND_CPU_STAGE_H

#include "backend/cpu/program.h"

/* Pixels are numbered through the whole batch. Memory may hold only those from `origin` on. */
typedef struct kiln_cpu_image {
    float *data;
    int64_t origin, pitch;
} kiln_cpu_image;

static inline float *kiln_cpu_pixel(const kiln_cpu_image *image, int64_t pixel) {
    return image->data + (pixel - image->origin) * image->pitch;
}

/* A range of a stage's units, and a range of its panels. */
typedef struct kiln_cpu_part {
    kiln_cpu_image in, out, residual;
    int64_t first, end;
    int first_panel, end_panel;
    const kiln_host_session *session;
    float *scratch;
    bool has_same_units; /* as the last part, and the scratch is as that left it */
} kiln_cpu_part;

typedef struct kiln_cpu_extent {
    int channels, height, width;
} kiln_cpu_extent;

typedef struct kiln_cpu_stage kiln_cpu_stage;

/* The output is cut across space into units (pixels, rows or Winograd tiles), and across channels
 * into panels. Each `band_rows` rows of an image are `band_units` consecutive units. */
struct kiln_cpu_stage {
    const char *name;
    const kiln_node *node;
    const kiln_node *prologue; /* an earlier node that it applies to its input; or NULL */
    const kiln_cpu_kernels *kernels;
    const kiln_view *in_view, *out_view, *residual_view;
    int batch;
    kiln_cpu_extent in, out;
    kiln_window window; /* says which input rows an output row needs */
    bool must_lead;     /* it reads its input in some other way, so it can only start a chain */

    int band_rows, band_units, panels;
    int least_units, most_units; /* a part: fewer are slow, and more would not fit the scratch */
    int unit_multiple;           /* a part of such a size fills every register tile */
    int panel_multiple;          /* so many panels are faster together than apart */
    int64_t scratch_floats, weight_floats;
    double cycles; /* estimated, on one core */

    void (*compute)(const kiln_cpu_stage *stage, const kiln_cpu_part *part);
};

/* Allocates `size` bytes that start with a stage whose units are rows, with one panel. */
void *kiln_cpu_new_stage(kiln_cpu_program *program, const kiln_node *node, size_t size);

static inline int64_t kiln_cpu_image_units(const kiln_cpu_stage *stage) {
    return kiln_ceil_div(stage->out.height, stage->band_rows) * stage->band_units;
}

static inline int64_t kiln_cpu_floats(const kiln_cpu_stage *stage, kiln_cpu_extent extent) {
    return (int64_t)stage->batch * extent.height * extent.width * extent.channels;
}

/* The taps of a window at `start`, along one axis, that fall from 0 up to `limit`. */
typedef struct kiln_cpu_taps {
    int first, count;
} kiln_cpu_taps;
kiln_cpu_taps kiln_cpu_taps_inside(int64_t start, int size, int dilation, int64_t limit);

/* The input rows under a unit that is a row. `data` is the first, or NULL if there is none. */
typedef struct kiln_cpu_rows {
    const float *data;
    int64_t stride, start; /* `start` is the window's top, which may lie above the image */
    kiln_cpu_taps taps;
} kiln_cpu_rows;
kiln_cpu_rows kiln_cpu_rows_under(const kiln_cpu_stage *stage, const kiln_cpu_part *part,
                                  int64_t unit);

/* The input and output of a part whose units are pixels. */
static inline kiln_cpu_block kiln_cpu_pixel_block(const kiln_cpu_stage *stage,
                                                  const kiln_cpu_part *part) {
    return (kiln_cpu_block){.rows = part->end - part->first,
                            .columns = stage->out.channels,
                            .out = kiln_cpu_pixel(&part->out, part->first),
                            .in = {kiln_cpu_pixel(&part->in, part->first)},
                            .out_stride = part->out.pitch,
                            .in_strides = {part->in.pitch}};
}

/* A part with all panels and no units. A tensor that a chain keeps to itself has no address, so
 * the caller says which of the input and the output to look up. */
kiln_cpu_part kiln_cpu_bind(const kiln_cpu_stage *stage, const kiln_cpu_worker *worker,
                            bool binds_in, bool binds_out);
/* Computes a part of any size. */
void kiln_cpu_compute(const kiln_cpu_stage *stage, kiln_cpu_part part);

/* Among how many threads, or teams of them, the units will be shared out. */
int64_t kiln_cpu_unit_shares(const kiln_cpu_program *program, const kiln_cpu_stage *stage);
kiln_status kiln_cpu_add_stage(kiln_cpu_program *program, const kiln_cpu_stage *stage);

#define KILN_CPU_MAX_CHAIN 5

/* The cycles that each thread saves, or loses, if two or more stages run as a chain. Each must be
 * the only reader of the one before. */
double kiln_cpu_chain_gain(const kiln_cpu_program *program, kiln_cpu_stage *const *stages,
                           int count);
kiln_status kiln_cpu_add_chain(kiln_cpu_program *program, kiln_cpu_stage *const *stages, int count);

/* conv.c, spatial.c and shuffle.c */
bool kiln_cpu_is_pointwise(const kiln_node *node);
kiln_layout kiln_cpu_conv_layout(const kiln_node *node, int slot);
kiln_status kiln_cpu_make_conv(kiln_cpu_program *program, const kiln_node *node,
                               kiln_cpu_stage **out_stage);
kiln_status kiln_cpu_make_pool(kiln_cpu_program *program, const kiln_node *node,
                               kiln_cpu_stage **out_stage);
kiln_status kiln_cpu_make_lrn(kiln_cpu_program *program, const kiln_node *node,
                              kiln_cpu_stage **out_stage);
kiln_status kiln_cpu_make_resize(kiln_cpu_program *program, const kiln_node *node,
                                 kiln_cpu_stage **out_stage);
kiln_layout kiln_cpu_grid_sample_layout(const kiln_node *node, int slot);
kiln_status kiln_cpu_make_grid_sample(kiln_cpu_program *program, const kiln_node *node,
                                      kiln_cpu_stage **out_stage);
bool kiln_cpu_is_shuffle(const kiln_node *node);
kiln_status kiln_cpu_make_shuffle(kiln_cpu_program *program, const kiln_node *node,
                                  kiln_cpu_stage **out_stage);

/* prologue.c */

/* Whether the node is left to the 1x1 convolution that reads it. */
bool kiln_cpu_is_prologue(const kiln_cpu_program *program, const kiln_node *node);
/* Replaces that convolution's stage with one that does both. */
kiln_status kiln_cpu_add_prologue(kiln_cpu_program *program, kiln_cpu_stage **stage);

#endif
