/* Products whose columns would leave many lanes idle. Two or four neighbouring lanes share a
 * column, each with its own part of the depth, and are added up at the end. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_ROWS 8
#define MAX_VECTORS 3

/* All but `g` and `row` are constants. */
INLINE void multiply_strip(const kiln_cpu_gemm *g, int row, int rows, int vectors, int fold) {
    vec parts[MAX_ROWS][MAX_VECTORS] = {0};
    const float *a[MAX_ROWS], *b = g->b;
    UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = r ? a[r - 1] + g->row_stride : g->a + row * g->row_stride;
    for (int64_t k = 0, depth = g->depth; k < depth; k += fold, b += vectors * LANES) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            vec inputs = vec_repeat(a[r] + k, fold);
            UNROLL
            for (int v = 0; v < vectors; v++)
                parts[r][v] = vec_fma(inputs, vec_load(b + v * LANES), parts[r][v]);
        }
    }

    const int out_vectors = (vectors + fold - 1) / fold;
    tile t = {rows, out_vectors, rows, g->columns - (out_vectors - 1) * LANES, row, 0};
    vec sums[2 * MAX_ROWS];
    start_tile(sums, t, &g->target);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vec low = vec_add_pairs(parts[r][0], parts[r][1]);
        vec high = vectors == 1 ? low : vec_add_pairs(parts[r][2], parts[r][2]);
        sums[r * out_vectors] += fold == 4 ? vec_add_pairs(low, high) : low;
        if (out_vectors == 2)
            sums[r * out_vectors + 1] += high;
    }
    store_tile(sums, t, &g->target);
}

/* The last strip overlaps the one before: a target never overlaps the inputs, so it may. */
INLINE void multiply(const kiln_cpu_gemm *g, int vectors, int fold) {
    const int rows = ACCUMULATORS / vectors < MAX_ROWS ? ACCUMULATORS / vectors : MAX_ROWS;
    int row = 0;
    for (; g->rows >= rows && g->rows - row > 1; row += rows)
        multiply_strip(g, row + rows <= g->rows ? row : g->rows - rows, rows, vectors, fold);
    for (; row < g->rows; row++)
        multiply_strip(g, row, 1, vectors, fold);
}

void KERNEL(folded_gemm)(const kiln_cpu_gemm *gemm, int fold) {
    bool is_one_vector = gemm->columns * fold <= LANES;
    if (is_one_vector && fold == 2)
        multiply(gemm, 1, 2);
    else if (is_one_vector)
        multiply(gemm, 1, 4);
    else if (fold == 2)
        multiply(gemm, MAX_VECTORS, 2);
    else
        multiply(gemm, MAX_VECTORS, 4);
    finish_curves(&gemm->target, 0, gemm->rows, gemm->columns);
}
