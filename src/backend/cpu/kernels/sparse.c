/* Products that pass over inputs of zero, as a ReLU leaves about half of them. */
#include "backend/cpu/kernels/epilogue.h"

#define VECTORS KILN_CPU_SPARSE_VECTORS
#define WORD KILN_CPU_WORD_BITS
#define PANEL_FLOATS (PANEL_VECTORS * LANES)
#define LINE_FLOATS 16
#define STREAMS 4
#define NARROW_VECTORS 8

INLINE const float *row_of(const kiln_cpu_gemm *gemm, int tap, int row) {
    return gemm->table ? gemm->table[tap * gemm->rows + row] + gemm->table_offset
                       : gemm->a + row * gemm->row_stride;
}

INLINE uint64_t mark_word(const float *a, int count) {
    uint64_t bits = 0;
    UNROLL
    for (int i = 0; i < WORD; i += LANES) {
        if (i < count)
            bits |= vec_nonzero_bits(vec_load_part(a + i, lanes_of(count - i))) << i;
    }
    return bits;
}

int64_t KERNEL(mark_nonzero)(const kiln_cpu_gemm *gemm, uint64_t *out_marks) {
    const int rows = gemm->rows, depth = gemm->depth, words = (depth + WORD - 1) / WORD;
    int64_t count = 0;
    for (int tap = 0; tap < gemm->taps; tap++, out_marks += (int64_t)words * rows) {
        for (int row = 0; row < rows; row++) {
            const float *a = row_of(gemm, tap, row);
            for (int64_t word = 0; word < words; word++, a += WORD) {
                int left = depth - word * WORD;
                uint64_t bits = left >= WORD ? mark_word(a, WORD) : mark_word(a, left);
                out_marks[word * rows + row] = bits;
                count += __builtin_popcountll(bits);
            }
        }
    }
    return count;
}

/* One word of the depth, at one tap. */
typedef struct word_job {
    int tap, k;
    bool is_first, is_last;
    const float *b, *next; /* its weights, and those to fetch meanwhile */
} word_job;

INLINE void multiply_word(const kiln_cpu_gemm *gemm, word_job w, const uint64_t *marks,
                          float *sums) {
    const int rows = gemm->rows;
    const int64_t panel_stride = (int64_t)gemm->taps * gemm->depth * PANEL_FLOATS;
    const int lines_per_row = (WORD * PANEL_FLOATS / LINE_FLOATS + rows - 1) / rows;
    for (int row = 0; row < rows; row++, sums += VECTORS * LANES) {
        const float *a = row_of(gemm, w.tap, row) + w.k;
        vec totals[VECTORS];
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            totals[v] = vec_load((w.is_first ? gemm->target.bias : sums) + v * LANES);
        for (int line = 0; line < lines_per_row; line++, w.next += LINE_FLOATS) {
            UNROLL
            for (int p = 0; p < VECTORS / PANEL_VECTORS; p++)
                __builtin_prefetch(w.next + p * panel_stride, 0, 2);
        }
        for (uint64_t bits = marks[row]; bits; bits &= bits - 1) {
            int64_t i = __builtin_ctzll(bits);
            vec input = vec_splat(a[i]);
            UNROLL
            for (int v = 0; v < VECTORS; v++) {
                const float *weights = w.b + i * PANEL_FLOATS + v / PANEL_VECTORS * panel_stride;
                totals[v] =
                    vec_fma(input, vec_load(weights + v % PANEL_VECTORS * LANES), totals[v]);
            }
        }
        if (w.is_last) {
            store_tile(totals, (tile){1, VECTORS, 1, LANES, row, 0}, &gemm->target);
            continue;
        }
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            vec_store(sums + v * LANES, totals[v]);
    }
}

/* One row at a time, so each multiplication loads a weight. That runs at full speed only from the
 * L1 cache, which is why all rows take one word of the depth before any takes the next. */
void KERNEL(sparse_gemm)(const kiln_cpu_gemm *gemm, const uint64_t *marks, float *sums) {
    const int depth = gemm->depth;
    word_job w = {.is_first = true, .next = gemm->b};
    for (w.tap = 0; w.tap < gemm->taps; w.tap++) {
        for (w.k = 0; w.k < depth; w.k += WORD, marks += gemm->rows, w.is_first = false) {
            int count = depth - w.k < WORD ? depth - w.k : WORD;
            w.is_last = w.tap == gemm->taps - 1 && w.k + count == depth;
            w.b = w.next;
            w.next = w.is_last ? gemm->prefetch : w.b + count * PANEL_FLOATS;
            multiply_word(gemm, w, marks, sums);
        }
    }
    finish_curves(&gemm->target, 0, gemm->rows, VECTORS * LANES);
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

/* A narrow row's sums stay in registers, where a wide one's wait for memory anyway. */
INLINE void add_narrow_rows(const kiln_cpu_sparse_row *row, int vectors) {
    vec sums[NARROW_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] = vec_load(row->sums + v * LANES);
    for (int i = 0; i < row->count; i++) {
        const float *weights = row->weights + (int64_t)row->indices[i] * vectors * LANES;
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = vec_fma(vec_splat(row->values[i]), vec_load(weights + v * LANES), sums[v]);
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vec_store(row->sums + v * LANES, sums[v]);
}

void KERNEL(sparse_row)(const kiln_cpu_sparse_row *row) {
    int64_t width = (row->columns + LANES - 1) / LANES * LANES;
    memcpy(row->sums, row->target.bias, width * sizeof(float));
    UNROLL
    for (int vectors = 1; vectors <= NARROW_VECTORS; vectors++) {
        if (width == vectors * LANES)
            add_narrow_rows(row, vectors);
    }
    int first = width <= NARROW_VECTORS * LANES ? row->count : 0;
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
