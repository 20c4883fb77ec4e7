/* What the two wgmma kernels share: how kernels/feed.cuh brings in a tile's input, and the
 * instruction's operands. */
#ifndef KILN_BACKEND_CUDA_CONV_FEED_H
#define KILN_BACKEND_CUDA_CONV_FEED_H

#include "backend/cuda/conv.h"

typedef struct kiln_cuda_feed {
    kiln_cuda_feed_kind kind;
    int pixels, blocks_across; /* of a tile; the second is 1 but for a patch */
    kiln_cuda_tensor_map map;
    int grid_h, grid_w, input_rows, stage_bytes;
    int chunks, chunk_copies;
    int64_t tiles;
} kiln_cuda_feed;

bool kiln_cuda_can_feed(const kiln_cuda_conv *conv, kiln_cuda_feed_kind kind);

/* The caller checks that its map is valid. */
kiln_cuda_feed kiln_cuda_plan_feed(const kiln_cuda_conv *conv, kiln_cuda_feed_kind kind, int pixels,
                                   int blocks_across);

const char *kiln_cuda_feed_name(kiln_cuda_feed_kind kind);

/* Gives a launch its feed, and products that are `width` columns wide. */
void kiln_cuda_describe_feed(const kiln_cuda_feed *feed, int width, kiln_cuda_conv_launch *launch);

static inline bool kiln_cuda_has_halo(kiln_cuda_feed_kind kind) {
    return kind == KILN_CUDA_FEED_STRIP || kind == KILN_CUDA_FEED_PATCH;
}

/* The channels in one row of shared memory. */
static inline int kiln_cuda_chunk(const kiln_cuda_conv *conv) {
    return conv->in_c <= 16 ? 16 : conv->in_c <= 32 ? 32 : 64;
}

#endif
