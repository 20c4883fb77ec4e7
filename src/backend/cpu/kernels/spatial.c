/* Pools, resizing and local response normalisation, with channels in the lanes. */
#include "backend/cpu/kernels/exports.h"
#include "backend/cpu/kernels/functions.h"

#include <float.h>

#define POOL_VECTORS 4

/* The taps of a window at `start` that fall from `first` up to `end`. */
typedef struct tap_range {
    int first, count;
} tap_range;

INLINE tap_range taps_within(const kiln_cpu_pool_row *row, int64_t start, int first, int end) {
    int low = 0, high = row->size;
    if (start < first)
        low = (first - start + row->dilation - 1) / row->dilation;
    if (start + (int64_t)(row->size - 1) * row->dilation >= end)
        high = (end - start + row->dilation - 1) / row->dilation;
    return (tap_range){low, high > low ? high - low : 0};
}

/* One window, over a constant number of vectors. `at` is its first cell inside the image. */
INLINE void pool_window(const kiln_cpu_pool_row *row, int64_t at, int rows, int columns,
                        float scale, float *out, int lanes, int vectors, bool is_max) {
    vec results[POOL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = vec_splat(is_max ? -FLT_MAX : 0);
    for (int y = 0; y < rows; y++, at += row->row_stride) {
        for (int x = 0; x < columns; x++) {
            const float *cell = row->in + at + x * row->dilation * row->in_pitch;
            UNROLL
            for (int v = 0; v < vectors; v++) {
                vec value = vec_load_part(cell + v * LANES, lanes);
                results[v] = is_max ? vec_max(value, results[v]) : value + results[v];
            }
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store_part(out + v * LANES, is_max ? results[v] : results[v] * scale, lanes);
}

INLINE void pool_channels(const kiln_cpu_pool_row *row, int64_t at, int rows, int columns,
                          float scale, float *out, bool is_max) {
    int c = 0;
    for (; c + POOL_VECTORS * LANES <= row->channels; c += POOL_VECTORS * LANES)
        pool_window(row, at + c, rows, columns, scale, out + c, LANES, POOL_VECTORS, is_max);
    for (; c < row->channels; c += LANES)
        pool_window(row, at + c, rows, columns, scale, out + c, lanes_of(row->channels - c), 1,
                    is_max);
}

/* Maxima of windows of a constant size that lie inside the image. Returns the first pixel left. */
INLINE int pool_interior(const kiln_cpu_pool_row *row, int first, int size) {
    int64_t last_start = row->in_width - size + row->pad;
    int64_t end = last_start / row->stride + 1 < row->out_width ? last_start / row->stride + 1
                                                                : row->out_width;
    int64_t at = ((int64_t)first * row->stride - row->pad) * row->in_pitch;
    for (int x = first; x < end; x++, at += row->stride * row->in_pitch)
        pool_channels(row, at, size, size, 0, row->out + x * row->out_pitch, true);
    return end;
}

INLINE void pool_pixels(const kiln_cpu_pool_row *row, bool is_max) {
    int square = is_max && row->rows == row->size && row->dilation == 1 ? row->size : 0;
    for (int x = 0; x < row->out_width;) {
        int64_t start = (int64_t)x * row->stride - row->pad;
        tap_range inside = taps_within(row, start, 0, row->in_width);
        if (inside.count == square && (square == 2 || square == 3)) {
            x = square == 2 ? pool_interior(row, x, 2) : pool_interior(row, x, 3);
            continue;
        }
        float scale = 0;
        if (!is_max) {
            tap_range counted = taps_within(row, start, row->counted_first, row->counted_end);
            float cells = (float)row->counted_rows * (float)counted.count;
            scale = cells > 0 ? 1 / cells : 0;
        }
        int64_t at = (start + (int64_t)inside.first * row->dilation) * row->in_pitch;
        pool_channels(row, at, row->rows, inside.count, scale, row->out + x++ * row->out_pitch,
                      is_max);
    }
}

void KERNEL(pool_row)(const kiln_cpu_pool_row *row) {
    const kiln_cpu_pool_row local = *row;
    if (local.is_max)
        pool_pixels(&local, true);
    else
        pool_pixels(&local, false);
}

/* One pixel from `taps` others, which lie `stride` apart for each cell. */
INLINE void mix_pixel(const kiln_cpu_sample *sample, const float *in, int64_t stride, float *out,
                      int channels, int taps) {
    const kiln_cpu_sample s = *sample;
    for (int c = 0; c < channels; c += LANES) {
        int lanes = lanes_of(channels - c);
        vec sum = vec_load_part(in + s.cells[0] * stride + c, lanes);
        sum = taps == 1 ? sum : sum * s.weights[0];
        UNROLL
        for (int i = 1; i < taps; i++)
            sum = vec_fma(vec_load_part(in + s.cells[i] * stride + c, lanes),
                          vec_splat(s.weights[i]), sum);
        vec_store_part(out + c, sum, lanes);
    }
}

/* Mixes the rows into the scratch, and then its columns. */
INLINE void resize_pixels(const kiln_cpu_resize_row *row, int taps) {
    const float *mixed = taps == 1 ? row->in + row->row->cells[0] * row->row_stride : row->scratch;
    int64_t pitch = taps == 1 ? row->in_pitch : (row->channels + LANES - 1) / LANES * LANES;
    for (int x = 0; x < row->in_width && taps > 1; x++)
        mix_pixel(row->row, row->in + x * row->in_pitch, row->row_stride, row->scratch + x * pitch,
                  row->channels, taps);
    for (int x = 0; x < row->out_width; x++)
        mix_pixel(&row->columns[x], mixed, pitch, row->out + x * row->out_pitch, row->channels,
                  taps);
}

void KERNEL(resize_row)(const kiln_cpu_resize_row *row) {
    const kiln_cpu_resize_row local = *row;
    if (local.taps == 1)
        resize_pixels(&local, 1);
    else if (local.taps == 2)
        resize_pixels(&local, 2);
    else
        resize_pixels(&local, 4);
}

void KERNEL(mix_rows)(const kiln_cpu_sample *samples, const kiln_cpu_block *block) {
    for (int r = 0; r < block->rows; r++) {
        const float *weights = samples[r].weights;
        float *out = block->out + r * block->out_stride;
        if (weights[0] + weights[1] + weights[2] + weights[3] == 0)
            __builtin_memset(out, 0, block->columns * sizeof *out);
        else
            mix_pixel(&samples[r], block->in[0], block->in_strides[0], out, block->columns, 4);
    }
}

INLINE void store_squares(const kiln_lrn_attrs *lrn, const float *in, int channels, float *out) {
    for (int c = 0; c < lrn->before; c++)
        out[c] = 0;
    out += lrn->before;
    for (int c = 0; c < channels; c += LANES) {
        vec x = vec_load_part(in + c, lanes_of(channels - c));
        vec_store_part(out + c, x * x, lanes_of(channels - c));
    }
    for (int c = 0; c < lrn->after; c++)
        out[channels + c] = 0;
}

/* x ^ -beta. Nearly every network has Krizhevsky's 3 / 4. */
INLINE vec inverse_power(vec x, float beta) {
    if (beta != 0.75f)
        return vec_exp(-beta * vec_log(x));
    vec root = vec_sqrt(x);
    return 1 / (root * vec_sqrt(root));
}

void KERNEL(lrn)(const kiln_lrn_attrs *lrn, const kiln_cpu_block *block, float *squares) {
    const kiln_lrn_attrs attrs = *lrn;
    const int channels = block->columns, span = attrs.before + attrs.after + 1;
    const int64_t stride = channels + span - 1;
    /* All the squares come first: a shifted load would wait on a recent store. */
    for (int r = 0; r < block->rows; r++)
        store_squares(&attrs, block->in[0] + r * block->in_strides[0], channels,
                      squares + r * stride);
    for (int r = 0; r < block->rows; r++, squares += stride) {
        const float *in = block->in[0] + r * block->in_strides[0];
        float start =
            attrs.subtracted_channel < 0 ? 0 : -squares[attrs.before + attrs.subtracted_channel];
        for (int c = 0; c < channels; c += LANES) {
            int lanes = lanes_of(channels - c);
            vec sum = vec_splat(start);
            for (int i = 0; i < span; i++)
                sum += vec_load_part(squares + c + i, lanes);
            vec factor = inverse_power(vec_fma(sum, vec_splat(attrs.alpha), vec_splat(attrs.bias)),
                                       attrs.beta);
            vec_store_part(block->out + r * block->out_stride + c,
                           vec_load_part(in + c, lanes) * factor, lanes);
        }
    }
}
