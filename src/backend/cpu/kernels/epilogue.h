/* What every convolution does with its sums. A kernel calls store_tile for each tile of registers,
 * then finish_curves for all that it has stored. */
#ifndef KILN_BACKEND_CPU_KERNELS_EPILOGUE_H
#define KILN_BACKEND_CPU_KERNELS_EPILOGUE_H

#include "backend/cpu/kernels/exports.h"

/* Sums in registers, as [rows][vectors]; those two are constants. */
typedef struct tile {
    int rows, vectors;
    int live_rows, last_lanes; /* the part of it that exists in memory */
    int row, column;           /* its place in the target */
} tile;

INLINE int tile_lanes(tile t, int vector) {
    return vector == t.vectors - 1 ? t.last_lanes : LANES;
}

/* `data` is a matrix laid out like the target. */
INLINE void add_tile(vec *sums, tile t, const float *data, int64_t stride) {
    data += t.row * stride + t.column;
    UNROLL
    for (int r = 0; r < t.rows; r++) {
        if (r >= t.live_rows)
            continue;
        UNROLL
        for (int v = 0; v < t.vectors; v++)
            sums[r * t.vectors + v] +=
                vec_load_part(data + r * stride + v * LANES, tile_lanes(t, v));
    }
}

INLINE void rectify_tile(vec *sums, tile t, const kiln_cpu_activation *activation, int channel) {
    if (activation->slopes) {
        UNROLL
        for (int i = 0; i < t.rows * t.vectors; i++)
            sums[i] =
                vec_leak(sums[i], vec_load(activation->slopes + channel + i % t.vectors * LANES));
    }
    if (activation->clamps) {
        UNROLL
        for (int i = 0; i < t.rows * t.vectors; i++)
            sums[i] = vec_clamp(sums[i], activation->low, activation->high);
    }
}

INLINE void store_tile(vec *sums, tile t, const kiln_cpu_target *target) {
    const kiln_cpu_epilogue *epilogue = target->epilogue;
    if (epilogue) {
        int channel = target->channel + t.column;
        UNROLL
        for (int i = 0; i < t.rows * t.vectors; i++)
            sums[i] += vec_load(epilogue->bias + channel + i % t.vectors * LANES);
        if (!epilogue->has_curve) {
            if (target->residual) {
                rectify_tile(sums, t, &epilogue->before, channel);
                add_tile(sums, t, target->residual, target->residual_stride);
            }
            rectify_tile(sums, t, &epilogue->after, channel);
        }
    }
    int64_t stride = target->stride;
    float *data = target->data + t.row * stride + t.column;
    UNROLL
    for (int r = 0; r < t.rows; r++) {
        if (r >= t.live_rows)
            continue;
        UNROLL
        for (int v = 0; v < t.vectors; v++)
            vec_store_part(data + r * stride + v * LANES, sums[r * t.vectors + v],
                           tile_lanes(t, v));
    }
}

void KERNEL(apply_curves)(const kiln_cpu_target *target, int first_row, int rows, int columns);

INLINE void finish_curves(const kiln_cpu_target *target, int first_row, int rows, int columns) {
    if (target->epilogue && target->epilogue->has_curve)
        KERNEL(apply_curves)(target, first_row, rows, columns);
}

#endif
