#include "backend/cuda/tensor_map.h"

#include <stdlib.h>

bool kiln_cuda_tensor_map_is_valid(const kiln_cuda_tensor_map *map) {
    for (int axis = 0; axis < 2; axis++)
        if (map->box[axis] > 256 || map->stride[axis] > 8 || abs(map->first[axis]) > 127 ||
            abs(map->beyond[axis]) > 127)
            return false;
    return map->run <= 1024;
}

kiln_status kiln_cuda_encode_tensor_map(const kiln_cuda_api *api, const kiln_cuda_tensor_map *map,
                                        void *address, CUtensorMap *out_encoded) {
    enum {
        RANK = 4,
        NOT_INTERLEAVED = 0,
        FILL_WITH_ZEROS = 0
    };
    const uint64_t dims[RANK] = {map->channels, map->width, map->height, map->images};
    const uint64_t pixel = 2 * map->pitch;
    const uint64_t strides[RANK - 1] = {pixel, pixel * dims[1], pixel * dims[1] * dims[2]};
    int swizzle = map->chunk == 64 ? 3 : map->chunk / 16; /* 128, 64 or 32 bytes */
    int promotion = map->chunk == 64 ? 2 : 1;             /* L2 fetches 128 or 64 bytes at once */
    if (map->run) {
        const uint32_t steps[RANK] = {1, map->stride[0], map->stride[1], 1};
        return KILN_CUDA(api, cuTensorMapEncodeIm2col, out_encoded, CU_TENSOR_MAP_FLOAT16, RANK,
                         address, dims, strides, map->first, map->beyond, map->chunk, map->run,
                         steps, NOT_INTERLEAVED, swizzle, promotion, FILL_WITH_ZEROS);
    }
    const uint32_t box[RANK] = {map->chunk, map->box[0], map->box[1], 1},
                   steps[RANK] = {1, 1, 1, 1};
    return KILN_CUDA(api, cuTensorMapEncodeTiled, out_encoded, CU_TENSOR_MAP_FLOAT16, RANK, address,
                     dims, strides, box, steps, NOT_INTERLEAVED, swizzle, promotion,
                     FILL_WITH_ZEROS);
}
