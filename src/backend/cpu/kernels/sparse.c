/* Products that pass over inputs of zero, as a ReLU leaves about half of them. */
#include "backend/cpu/kernels/epilogue.h"

#define VECTORS KILN_CPU_SPARSE_VECTORS
#define WORD KILN_CPU_WORD_BITS
#define PANEL_FLOATS (PANEL_VECTORS * LANES)
#define LINE_FLOATS 16
#define STREAMS 4

INLINE const float *row_of(const kiln_cpu_gemm *gemm, int row) {
    return gemm->table ? gemm->table[row] + gemm->table_offset : gemm->a + row * gemm->row_stride;
}

int64_t KERNEL(mark_nonzero)(const kiln_cpu_gemm *gemm, uint64_t *out_marks) {
    const int rows = gemm->rows, depth = gemm->depth;
    int64_t count = 0;
    for (int row = 0; row < rows; row++) {
        const float *a = row_of(gemm, row);
        for (int k = 0; k < depth; k += WORD) {
            uint64_t bits = 0;
            UNROLL
            for (int i = 0; i < WORD; i += LANES) {
                if (k + i < depth)
                    bits |= vec_nonzero_bits(vec_load_part(a + k + i, lanes_of(depth - k - i)))
                            << i;
            }
            out_marks[k / WORD * rows + row] = bits;
            count += __builtin_popcountll(bits);
        }
    }
    return count;
}

/* One row at a time, so each multiplication loads a weight. That runs at full speed only from the
 * L1 cache, which is why all rows take one word of the depth before any takes the next. */
void KERNEL(sparse_gemm)(const kiln_cpu_gemm *gemm, const uint64_t *marks, float *sums) {
    const int rows = gemm->rows, depth = gemm->depth;
    const int64_t panel_stride = (int64_t)depth * PANEL_FLOATS;
    const int lines_per_row = (WORD * PANEL_FLOATS / LINE_FLOATS + rows - 1) / rows;
    for (int k = 0; k < depth; k += WORD) {
        const bool is_last = k + WORD >= depth;
        const float *b = gemm->b + (int64_t)k * PANEL_FLOATS;
        const float *next = is_last ? gemm->prefetch : b + WORD * PANEL_FLOATS;
        for (int row = 0; row < rows; row++) {
            float *partial = sums + row * VECTORS * LANES;
            const float *a = row_of(gemm, row) + k;
            vec totals[VECTORS];
            UNROLL
            for (int v = 0; v < VECTORS; v++)
                totals[v] = k ? vec_load(partial + v * LANES) : load_bias(&gemm->target, v * LANES);
            for (int line = 0; line < lines_per_row; line++, next += LINE_FLOATS) {
                UNROLL
                for (int p = 0; p < VECTORS / PANEL_VECTORS; p++)
                    __builtin_prefetch(next + p * panel_stride, 0, 2);
            }
            for (uint64_t bits = *marks++; bits; bits &= bits - 1) {
                int64_t i = __builtin_ctzll(bits);
                vec input = vec_splat(a[i]);
                UNROLL
                for (int v = 0; v < VECTORS; v++) {
                    const float *weights = b + i * PANEL_FLOATS + v / PANEL_VECTORS * panel_stride;
                    totals[v] =
                        vec_fma(input, vec_load(weights + v % PANEL_VECTORS * LANES), totals[v]);
                }
            }
            if (is_last) {
                store_tile(totals, (tile){1, VECTORS, 1, LANES, row, 0}, &gemm->target);
                continue;
            }
            UNROLL
            for (int v = 0; v < VECTORS; v++)
                vec_store(partial + v * LANES, totals[v]);
        }
    }
    finish_curves(&gemm->target, 0, rows, VECTORS * LANES);
}

/* Adds `count` rows of the weights, from value `first` on, and fetches the next `count`. */
INLINE void add_weight_rows(const kiln_cpu_sparse_row *row, int64_t width, int first, int count) {
    const float *weights[STREAMS], *next[STREAMS];
    vec values[STREAMS];
    UNROLL
    for (int i = 0; i < count; i++) {
        int later = first + count + i < row->count ? first + count + i : first;
        weights[i] = row->weights + row->indices[first + i] * width;
        next[i] = row->weights + row->indices[later] * width;
        values[i] = vec_splat(row->values[first + i]);
    }
    float *sums = row->sums;
    for (int64_t c = 0; c < width; c += LANES) {
        vec sum = vec_load(sums + c);
        UNROLL
        for (int i = 0; i < count; i++) {
            __builtin_prefetch(next[i] + c, 0, 2);
            sum = vec_fma(values[i], vec_load(weights[i] + c), sum);
        }
        vec_store(sums + c, sum);
    }
}

void KERNEL(sparse_row)(const kiln_cpu_sparse_row *row) {
    int64_t width = (row->columns + LANES - 1) / LANES * LANES;
    memcpy(row->sums, row->target.bias, width * sizeof(float));
    int first = 0;
    for (; first + STREAMS <= row->count; first += STREAMS)
        add_weight_rows(row, width, first, STREAMS);
    for (; first < row->count; first++)
        add_weight_rows(row, width, first, 1);
    for (int c = 0; c < row->columns; c += LANES) {
        vec sum = vec_load(row->sums + c);
        store_tile(&sum, (tile){1, 1, 1, lanes_of(row->columns - c), 0, c}, &row->target);
    }
    finish_curves(&row->target, 0, 1, row->columns);
}
