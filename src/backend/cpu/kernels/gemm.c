/* Matrix products against one panel of packed weights. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_ROWS 8 /* each takes a general register */
#define LINE_BYTES 64

/* Walks through the weights that are needed next, spread evenly over the multiplications. */
typedef struct prefetcher {
    uintptr_t address; /* may pass the end of the weights, so it is no pointer */
    uintptr_t step;
} prefetcher;

/* Enough for two strips to fetch a whole panel. */
INLINE int prefetches_per_turn(int vectors) {
    return (vectors * (int)sizeof(vec) / 2 + LINE_BYTES - 1) / LINE_BYTES;
}

INLINE void multiply_once(vec *sums, tile t, const float *const *a, int64_t k, const float *b) {
    vec weights[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < t.vectors; v++)
        weights[v] = vec_load(b + v * LANES);
    UNROLL
    for (int r = 0; r < t.rows; r++) {
        vec input = vec_splat(a[r][k]);
        UNROLL
        for (int v = 0; v < t.vectors; v++)
            sums[r * t.vectors + v] = vec_fma(input, weights[v], sums[r * t.vectors + v]);
    }
}

INLINE void prefetch_tile(tile t, const float *data, int64_t stride) {
    UNROLL
    for (int r = 0; r < t.rows; r++) {
        UNROLL
        for (int c = 0; c < t.vectors * LANES; c += LINE_BYTES / sizeof(float))
            __builtin_prefetch(data + (t.row + r) * stride + c);
    }
}

INLINE void multiply_strip(const kiln_cpu_gemm *g, int row, prefetcher *ahead, int rows,
                           int vectors) {
    tile t = {rows, vectors, rows, g->columns - (vectors - 1) * LANES, row, 0};
    vec sums[ACCUMULATORS];
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = (vec){0};
    if (g->accumulates)
        add_tile(sums, t, g->target.data, g->target.stride);
    else
        prefetch_tile(t, g->target.data, g->target.stride);
    if (g->target.residual)
        prefetch_tile(t, g->target.residual, g->target.residual_stride);

    const float *b = g->b;
    const int64_t depth = g->depth, width = vectors * LANES;
    prefetcher next = *ahead;
    for (int tap = 0; tap < g->taps; tap++) {
        const float *a[MAX_ROWS];
        if (g->table) {
            UNROLL
            for (int r = 0; r < rows; r++)
                a[r] = g->table[tap * g->rows + row + r] + g->table_offset;
        } else {
            UNROLL
            for (int r = 0; r < rows; r++)
                a[r] = g->a + tap * g->tap_stride + (row + r) * g->row_stride;
        }
        for (int64_t k = 0; k < depth; k++, b += width) {
            UNROLL
            for (int i = 0; i < prefetches_per_turn(vectors); i++, next.address += next.step)
                __builtin_prefetch((const void *)next.address, 0, 2); // NOLINT(*-int-to-ptr)
            multiply_once(sums, t, a, k, b);
        }
    }
    ahead->address = next.address;
    store_tile(sums, t, &g->target);
}

/* A function for each tile shape that fits the registers. */
#define FITS(rows, vectors) ((vectors) <= PANEL_VECTORS && (rows) * (vectors) <= ACCUMULATORS)
#define EACH_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_SHAPE(X) EACH_ROWS(X, 1) EACH_ROWS(X, 2) EACH_ROWS(X, 3) EACH_ROWS(X, 4)
#define DEFINE_STRIP(rows, vectors)                                                            \
    static void strip_##rows##x##vectors(const kiln_cpu_gemm *g, int row, prefetcher *ahead) { \
        if (FITS(rows, vectors))                                                               \
            multiply_strip(g, row, ahead, rows, vectors);                                      \
    }
#define LIST_STRIP(rows, vectors) strip_##rows##x##vectors,

EACH_SHAPE(DEFINE_STRIP)
static void (*const strips[])(const kiln_cpu_gemm *, int, prefetcher *) = {EACH_SHAPE(LIST_STRIP)};

void KERNEL(gemm)(const kiln_cpu_gemm *gemm) {
    int vectors = (gemm->columns + LANES - 1) / LANES;
    int most_rows = ACCUMULATORS / vectors < MAX_ROWS ? ACCUMULATORS / vectors : MAX_ROWS;
    int count = (gemm->rows + most_rows - 1) / most_rows;

    int64_t turns = (int64_t)count * gemm->taps * gemm->depth;
    int64_t prefetches = turns * prefetches_per_turn(vectors) + 1;
    int64_t step = (gemm->prefetch_count * (int64_t)sizeof(float) + prefetches - 1) / prefetches;
    prefetcher ahead = {(uintptr_t)(gemm->prefetch ? gemm->prefetch : gemm->b),
                        step < LINE_BYTES ? step : LINE_BYTES};

    /* Strips of nearly equal height: a short last one would leave the multipliers idle. */
    int height = gemm->rows / count, taller = gemm->rows % count;
    for (int i = 0, row = 0; i < count; i++) {
        int rows = height + (i < taller);
        strips[(vectors - 1) * MAX_ROWS + rows - 1](gemm, row, &ahead);
        finish_curves(&gemm->target, row, rows, gemm->columns);
        row += rows;
    }
}
