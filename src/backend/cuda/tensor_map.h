/* Descriptors for Hopper's copy engine, over an FP16 tensor laid out as channel, x, y, image. */
#ifndef KILN_BACKEND_CUDA_TENSOR_MAP_H
#define KILN_BACKEND_CUDA_TENSOR_MAP_H

#include "backend/cuda/api.h"

typedef struct kiln_cuda_tensor_map {
    int64_t channels, width, height, images, pitch;
    int chunk; /* channels per copy: 16, 32 or 64, swizzled as one row of shared memory */
    /* Either a box of pixels, or with `run` a number of them in reading order. A run steps through
     * the rectangle from `first` to the last pixel plus `beyond`. Pairs are x, y. */
    int box[2];
    int run, first[2], beyond[2], stride[2];
} kiln_cuda_tensor_map;

/* Whether the copy engine can do it. */
bool kiln_cuda_tensor_map_is_valid(const kiln_cuda_tensor_map *map);

kiln_status kiln_cuda_encode_tensor_map(const kiln_cuda_api *api, const kiln_cuda_tensor_map *map,
                                        void *address, CUtensorMap *out_encoded);

#endif
