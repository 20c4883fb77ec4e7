/* FP16 convolutions on tensor cores: what one kernel computes, and the ways to tile it. */
#ifndef KILN_BACKEND_CUDA_CONV_H
#define KILN_BACKEND_CUDA_CONV_H

#include "backend/cuda/lower.h"
#include "backend/cuda/tensor_map.h"

enum {
    KILN_CUDA_MAX_SIBLINGS = 4,
    KILN_CUDA_TABLE_ROWS = 3
};

/* A convolution with what is fused around it, in the terms of kernels/epilogue.cuh. */
typedef struct kiln_cuda_conv {
    const kiln_node *prologue; /* an affine map or a gate, applied to the input: see prologue.cuh */
    /* Convolutions of one input with one window, computed as a single wider one. */
    const kiln_node *siblings[KILN_CUDA_MAX_SIBLINGS];
    int sibling_count;
    const kiln_node *tail;   /* a 2x2 max pool, an upsample or a YOLO head, done in the epilogue */
    const kiln_node *window; /* a max pool or a depthwise convolution, done in shared memory */
    const kiln_view *in, *gate, *residual, *out[KILN_CUDA_MAX_SIBLINGS];

    /* A fully connected layer appears as a 1x1 convolution over all its input at once. */
    kiln_window taps;
    int batch, in_h, in_w, in_pitch;
    int out_h, out_w; /* before a tail; after a window */
    /* Narrow groups are merged, with block-diagonal weights. Channels are per group. */
    int groups, merged_groups, in_c, out_c;
    int pool;       /* 2 if the tail is a pool, else 1 */
    bool is_narrow; /* the input is read through any strides, by the patch kernel */
} kiln_cuda_conv;

/* The order in which a kernel wants its weights. */
typedef struct kiln_cuda_weight_layout {
    int tile_columns;     /* packed together */
    int group_columns;    /* each group's, as padded */
    int lane_channels;    /* consecutive output channels that end in one lane */
    bool pixels_are_rows; /* of the matrix product; else output channels are */
    int vector;           /* input channels that stay together */
    int spread[8];        /* where each lies from the vector's start */
    int column_halves;    /* K, as padded */
    int chunk;
    /* Where a vector starts among its tile's halves. `column` counts within the tile. */
    int64_t (*place)(const kiln_cuda_conv *conv, const struct kiln_cuda_weight_layout *layout,
                     int column, int tap, int channel);
} kiln_cuda_weight_layout;

/* A tiling, spelled out as a launch. */
typedef struct kiln_cuda_conv_launch {
    const char *file;
    kiln_text name, definitions;
    int groups, threads;
    kiln_cuda_weight_layout layout;
    kiln_cuda_tensor_map map; /* how the input is passed, if it has a chunk */
} kiln_cuda_conv_launch;

/* As in kernels/feed.cuh. */
typedef enum kiln_cuda_feed_kind {
    KILN_CUDA_FEED_ROWS,
    KILN_CUDA_FEED_TAPS,
    KILN_CUDA_FEED_STRIP,
    KILN_CUDA_FEED_PATCH,
    KILN_CUDA_FEED_KINDS
} kiln_cuda_feed_kind;

/* Each kernel's own choices, which its source file explains. */
typedef struct kiln_cuda_direct_tiling {
    int row_blocks, warp_columns, warps_m, warps_n, warps_k, weight_depth, input_depth;
} kiln_cuda_direct_tiling;

typedef struct kiln_cuda_patch_tiling {
    int tile_h, tile_w, warp_columns, warps_m, warps_n, window_lanes, run;
} kiln_cuda_patch_tiling;

typedef struct kiln_cuda_wgmma_tiling {
    kiln_cuda_feed_kind feed;
    int teams, team_warpgroups, row_blocks, blocks_across, tile_columns, split;
    int input_stages, weight_stages, stage_taps;
    bool resident, rebalances;
} kiln_cuda_wgmma_tiling;

typedef struct kiln_cuda_single_tiling {
    kiln_cuda_feed_kind feed;
    int pixels, warpgroups, depth;
} kiln_cuda_single_tiling;

/* One way to cut a convolution up. */
typedef struct kiln_cuda_tiling {
    void (*describe)(const kiln_cuda_conv *conv, const struct kiln_cuda_tiling *tiling,
                     kiln_cuda_conv_launch *launch);
    double clocks;   /* the cost model's guess */
    int variety;     /* equal among tilings that are likely to take about the same time */
    double handicap; /* grows as its kin are chosen */
    int groups_per_unit, row_groups, shared_bytes;
    union {
        kiln_cuda_direct_tiling direct;
        kiln_cuda_patch_tiling patch;
        kiln_cuda_wgmma_tiling wgmma;
        kiln_cuda_single_tiling single;
    };
} kiln_cuda_tiling;

/* The best tilings so far, in no order. */
typedef struct kiln_cuda_shortlist {
    kiln_cuda_tiling items[128];
    int count, worst;
} kiln_cuda_shortlist;

void kiln_cuda_propose(kiln_cuda_shortlist *shortlist, const kiln_cuda_tiling *tiling);

/* Each proposes every tiling of its kernel that can run the convolution. */
void kiln_cuda_propose_direct(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                              kiln_cuda_shortlist *shortlist);
void kiln_cuda_propose_patch(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                             kiln_cuda_shortlist *shortlist);
void kiln_cuda_propose_wgmma(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                             kiln_cuda_shortlist *shortlist);
void kiln_cuda_propose_single(const kiln_cuda_device *device, const kiln_cuda_conv *conv,
                              kiln_cuda_shortlist *shortlist);

/* Steps of K in the patch kernel, whose weights must all fit in registers. */
int kiln_cuda_patch_steps(const kiln_window *taps, int in_c);

/* Describes the convolution that `node` is or is the prologue of, with whatever else can be fused.
 * False if it is neither. */
bool kiln_cuda_conv_fuse(const kiln_gpu_lowering *lowering, const kiln_node *node,
                         kiln_cuda_conv *out_conv);

/* The column table and weights of the convolution, and the constants of its prologue or its window,
 * which may be none. `conv` and `layout` are copied into the arena. */
kiln_status kiln_cuda_conv_packings(kiln_arena *arena, const kiln_cuda_conv *conv,
                                    const kiln_cuda_weight_layout *layout,
                                    kiln_gpu_packing *out_conv, kiln_gpu_packing *out_extra);

/* For the cost models, in clocks of one multiprocessor. */
double kiln_cuda_epilogue_instructions(const kiln_cuda_conv *conv); /* per sum */
double kiln_cuda_memory_clocks(const kiln_cuda_conv *conv);         /* to move each operand once */

/* Whether eight channels from any multiple of eight are one aligned vector. */
bool kiln_cuda_has_aligned_channels(const kiln_view *view);

/* Whether each output pixel reads just the input pixel in its place. */
static inline bool kiln_cuda_is_pointwise(const kiln_window *taps) {
    return taps->size[0] * taps->size[1] == 1 && taps->stride[0] * taps->stride[1] == 1 &&
           !(taps->pad_before[0] | taps->pad_before[1] | taps->pad_after[0] | taps->pad_after[1]);
}

static inline bool kiln_cuda_same_activation(kiln_activation a, kiln_activation b) {
    return a.kind == b.kind && a.alpha == b.alpha && a.beta == b.beta;
}

static inline int kiln_cuda_tap_count(const kiln_cuda_conv *conv) {
    return conv->taps.size[0] * conv->taps.size[1];
}

static inline int64_t kiln_cuda_pixel_count(const kiln_cuda_conv *conv) {
    return (int64_t)conv->batch * conv->out_h * conv->out_w;
}

#endif
