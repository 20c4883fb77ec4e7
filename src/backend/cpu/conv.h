/* What the ways to compute a convolution share: panels of output channels, their packed weights,
 * and the epilogue. conv.c picks a way; each has a file. */
#ifndef KILN_BACKEND_CPU_CONV_H
#define KILN_BACKEND_CPU_CONV_H

#include "backend/cpu/stage.h"

/* Neighbouring output channels of one group, whose weights lie together. */
typedef struct kiln_cpu_panel {
    int group;
    int channel, columns; /* the first output channel, and how many */
    int width;            /* the columns, padded to whole vectors */
    float *weights;       /* [column_floats][width] */
} kiln_cpu_panel;

typedef struct kiln_cpu_conv kiln_cpu_conv;

struct kiln_cpu_conv {
    kiln_cpu_stage stage;
    const float *bias;
    kiln_cpu_epilogue epilogue;
    int groups, depth, taps; /* depth is a group's input channels; depthwise counts as one group */
    int group_panels, group_vectors;
    int64_t column_floats;       /* packed, for one output channel */
    int block_taps, block_depth; /* the part of a panel that stays in the cache together */
    const float *zeros;          /* a pixel of padding */
    const int *tap_places;       /* where each tap is packed, or NULL for its own place */
    float *weights;
    int fold;      /* the lanes that share an output channel of a narrow pointwise layer */
    bool is_light; /* too few weights to be worth prefetching */

    /* Fills a panel's weights for a range of the depth, which starts at a whole `pack_depth`. */
    void (*pack)(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first, int count);
    int pack_depth;

    const kiln_cpu_winograd_form *form;
    bool is_transformed; /* a Winograd layer's weights are stored so, rather than raw */
};

/* Cuts each group's output channels into panels of at most `most_vectors`, and sizes the weights.
 * The stage's units must be set. */
void kiln_cpu_cut_panels(const kiln_cpu_program *program, kiln_cpu_conv *conv, int most_vectors,
                         int64_t column_floats);
/* The same for one product over all the taps, with its cycles. */
void kiln_cpu_cut_tap_panels(const kiln_cpu_program *program, kiln_cpu_conv *conv);
kiln_cpu_panel kiln_cpu_panel_at(const kiln_cpu_conv *conv, int index);

/* A panel's outputs from one pixel on, `step` pixels apart. */
kiln_cpu_target kiln_cpu_target_at(const kiln_cpu_conv *conv, const kiln_cpu_part *part,
                                   const kiln_cpu_panel *panel, int64_t pixel, int step);

/* Copies a range of the depth from the graph's weights, times the scale, into
 * out[tap * tap_stride + (k - first) * width + column]. Leaves the padding columns alone: they may
 * hold anything, and their sums are never stored. */
void kiln_cpu_gather_weights(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                             int count, float *out, int64_t tap_stride);
/* The usual `pack`: [tap][depth][width]. */
void kiln_cpu_pack_taps(const kiln_cpu_conv *conv, const kiln_cpu_panel *panel, int first,
                        int count);

/* Each `use` completes a convolution's stage. */
void kiln_cpu_use_direct(const kiln_cpu_program *program, kiln_cpu_conv *conv);
bool kiln_cpu_is_stem(const kiln_node *node);
void kiln_cpu_use_stem(const kiln_cpu_program *program, kiln_cpu_conv *conv);
void kiln_cpu_use_dense(const kiln_cpu_program *program, kiln_cpu_conv *conv);
bool kiln_cpu_is_depthwise(const kiln_cpu_conv *conv);
void kiln_cpu_use_depthwise(const kiln_cpu_program *program, kiln_cpu_conv *conv);
kiln_status kiln_cpu_use_deconv(const kiln_cpu_program *program, kiln_cpu_conv *conv);
/* Each `try` takes over a direct convolution, if that is faster. */
void kiln_cpu_try_folding(kiln_cpu_conv *conv);
void kiln_cpu_try_winograd(kiln_cpu_program *program, kiln_cpu_conv *conv);

#endif
