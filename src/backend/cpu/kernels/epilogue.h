/* What every convolution does with its sums. A kernel calls start_tile and store_tile for each tile
 * of registers, then finish_curves for all that it has stored. */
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

INLINE vec load_bias(const kiln_cpu_target *target, int column) {
    return target->bias ? vec_load(target->bias + column) : (vec){0};
}

INLINE void start_tile(vec *sums, tile t, const kiln_cpu_target *target) {
    UNROLL
    for (int i = 0; i < t.rows * t.vectors; i++)
        sums[i] = i < t.vectors ? load_bias(target, t.column + i * LANES) : sums[i - t.vectors];
}

/* `data` is a matrix laid out like the target. */
INLINE void add_tile(vec *sums, tile t, const float *data, int64_t stride) {
    data += t.row * stride + t.column;
    UNROLL
    for (int r = 0; r < t.rows; r++, data += stride) {
        if (r >= t.live_rows)
            continue;
        UNROLL
        for (int v = 0; v < t.vectors; v++)
            sums[r * t.vectors + v] += vec_load_part(data + v * LANES, tile_lanes(t, v));
    }
}

INLINE vec vec_hard_swish(vec x) {
    return x * vec_clamp(vec_fma(x, vec_splat(1 / 6.0f), vec_splat(0.5f)), 0, 1);
}

/* For the activations that are not curves. */
INLINE void rectify_tile(vec *sums, tile t, const kiln_cpu_activation *activation, int channel) {
    const kiln_activation function = activation->function;
    const int count = t.rows * t.vectors;
    if (function.kind == KILN_ACT_NONE)
        return;
    if (function.kind == KILN_ACT_RELU) {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = vec_max((vec){0}, sums[i]);
    } else if (function.kind == KILN_ACT_PRELU) {
        const float *slopes = activation->slopes + channel;
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = vec_leak(sums[i], vec_load(slopes + i % t.vectors * LANES));
    } else if (function.kind == KILN_ACT_CLIP) {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = vec_clamp(sums[i], function.alpha, function.beta);
    } else {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = vec_hard_swish(sums[i]);
    }
}

INLINE void store_tile(vec *sums, tile t, const kiln_cpu_target *target) {
    const kiln_cpu_epilogue *epilogue = target->epilogue;
    if (epilogue && !epilogue->has_curve) {
        int channel = target->channel + t.column;
        if (target->residual) {
            rectify_tile(sums, t, &epilogue->before, channel);
            add_tile(sums, t, target->residual, target->residual_stride);
        }
        rectify_tile(sums, t, &epilogue->after, channel);
    }
    int64_t stride = target->stride;
    float *data = target->data + t.row * stride + t.column;
    UNROLL
    for (int r = 0; r < t.rows; r++, data += stride) {
        if (r >= t.live_rows)
            continue;
        UNROLL
        for (int v = 0; v < t.vectors; v++)
            vec_store_part(data + v * LANES, sums[r * t.vectors + v], tile_lanes(t, v));
    }
}

INLINE void finish_curves(const kiln_cpu_target *target, int first_row, int rows, int columns) {
    if (target->epilogue && target->epilogue->has_curve)
        KERNEL(apply_epilogue)(target, first_row, rows, columns);
}

#endif
