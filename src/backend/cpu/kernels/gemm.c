/* Matrix products against one panel of packed weights. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_ROWS 8 /* each takes a general register */
#define LINE_BYTES 64

/* What a product does along the way, spread over its strips. */
typedef struct side_jobs {
    uintptr_t address, step; /* of prefetching; it may pass the end of the weights */
    int64_t blended, blend_end;
} side_jobs;

/* Enough for two strips to fetch a whole panel. */
INLINE int prefetches_per_turn(int vectors) {
    return (vectors * (int)sizeof(vec) / 2 + LINE_BYTES - 1) / LINE_BYTES;
}

/* Horner's rule, on a constant number of terms and vectors. */
INLINE void blend_vectors(const kiln_cpu_blend *blend, int64_t at, int terms, int vectors) {
    UNROLL
    for (int v = 0; v < vectors; v++) {
        const float *first = blend->terms + at + v * LANES;
        vec value = vec_load(first + (terms - 1) * blend->stride);
        UNROLL
        for (int t = terms - 2; t >= 0; t--)
            value = vec_fma(value, vec_splat(blend->point), vec_load(first + t * blend->stride));
        vec_store(blend->out + at + v * LANES, value);
    }
}

static void blend_range(kiln_cpu_blend blend, int64_t first, int64_t end) {
    for (int64_t at = first; at < end; at += LANES) {
        if (blend.count == 3)
            blend_vectors(&blend, at, 3, 1);
        else
            blend_vectors(&blend, at, 5, 1);
    }
}

void KERNEL(blend)(const kiln_cpu_blend *blend, int64_t floats) {
    blend_range(*blend, 0, floats);
}

/* A strip blends this many vectors in each turn: half of a panel's row. */
INLINE int blends_per_turn(int vectors) {
    return vectors < 4 ? 1 : 2;
}

INLINE void prefetch_weights(side_jobs *jobs, int vectors) {
    UNROLL
    for (int i = 0; i < prefetches_per_turn(vectors); i++, jobs->address += jobs->step)
        __builtin_prefetch((const void *)jobs->address, 0, 2); // NOLINT(performance-no-int-to-ptr)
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

INLINE tile start_tile(const kiln_cpu_gemm *g, vec *sums, int row, int rows, int vectors) {
    tile t = {rows, vectors, rows, g->columns - (vectors - 1) * LANES, row, 0};
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = (vec){0};
    if (g->accumulates)
        add_tile(sums, t, g->target.data, g->target.stride);
    else
        prefetch_tile(t, g->target.data, g->target.stride);
    if (g->target.residual)
        prefetch_tile(t, g->target.residual, g->target.residual_stride);
    return t;
}

INLINE void multiply_and_blend(const kiln_cpu_gemm *g, int row, side_jobs *jobs, int rows,
                               int vectors) {
    vec sums[ACCUMULATORS];
    tile t = start_tile(g, sums, row, rows, vectors);
    const kiln_cpu_blend blend = *g->blend;
    side_jobs now = *jobs;
    const float *a[MAX_ROWS], *b = g->b;
    UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = g->a + (row + r) * g->row_stride;
    for (int64_t k = 0, depth = g->depth; k < depth; k++, b += vectors * LANES) {
        prefetch_weights(&now, vectors);
        blend_vectors(&blend, now.blended, 3, blends_per_turn(vectors));
        now.blended += blends_per_turn(vectors) * LANES;
        multiply_once(sums, t, a, k, b);
    }
    *jobs = now;
    store_tile(sums, t, &(kiln_cpu_target){.data = g->target.data, .stride = g->target.stride});
}

INLINE void multiply_strip(const kiln_cpu_gemm *g, int row, side_jobs *jobs, int rows,
                           int vectors) {
    vec sums[ACCUMULATORS];
    tile t = start_tile(g, sums, row, rows, vectors);
    const float *b = g->b;
    const int64_t depth = g->depth, width = vectors * LANES;
    side_jobs now = *jobs;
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
            prefetch_weights(&now, vectors);
            multiply_once(sums, t, a, k, b);
        }
    }
    jobs->address = now.address;
    store_tile(sums, t, &g->target);
}

/* A function for each tile shape that fits the registers. */
#define FITS(rows, vectors) ((vectors) <= PANEL_VECTORS && (rows) * (vectors) <= ACCUMULATORS)
#define EACH_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_SHAPE(X) EACH_ROWS(X, 1) EACH_ROWS(X, 2) EACH_ROWS(X, 3) EACH_ROWS(X, 4)
#define DEFINE_STRIP(rows, vectors)                                                          \
    static void strip_##rows##x##vectors(const kiln_cpu_gemm *g, int row, side_jobs *jobs) { \
        if (!FITS(rows, vectors))                                                            \
            return;                                                                          \
        if (jobs->blended < jobs->blend_end)                                                 \
            multiply_and_blend(g, row, jobs, rows, vectors);                                 \
        else                                                                                 \
            multiply_strip(g, row, jobs, rows, vectors);                                     \
    }
#define LIST_STRIP(rows, vectors) strip_##rows##x##vectors,

EACH_SHAPE(DEFINE_STRIP)
static void (*const strips[])(const kiln_cpu_gemm *, int, side_jobs *) = {EACH_SHAPE(LIST_STRIP)};

void KERNEL(gemm)(const kiln_cpu_gemm *gemm) {
    int vectors = (gemm->columns + LANES - 1) / LANES;
    int most_rows = ACCUMULATORS / vectors < MAX_ROWS ? ACCUMULATORS / vectors : MAX_ROWS;
    int count = (gemm->rows + most_rows - 1) / most_rows;

    int64_t turns = (int64_t)count * gemm->taps * gemm->depth;
    int64_t prefetches = turns * prefetches_per_turn(vectors) + 1;
    int64_t step = (gemm->prefetch_count * (int64_t)sizeof(float) + prefetches - 1) / prefetches;
    side_jobs jobs = {(uintptr_t)(gemm->prefetch ? gemm->prefetch : gemm->b),
                      step < LINE_BYTES ? step : LINE_BYTES};
    /* The strips lack the registers to blend more than three terms. */
    int64_t panel_floats = (int64_t)gemm->depth * vectors * LANES;
    jobs.blend_end = gemm->blend && gemm->blend->count == 3 ? panel_floats : 0;

    /* Strips of nearly equal height: a short last one would leave the multipliers idle. */
    int height = gemm->rows / count, taller = gemm->rows % count;
    int finished = 0;
    for (int i = 0, row = 0; i < count; i++) {
        int rows = height + (i < taller);
        strips[(vectors - 1) * MAX_ROWS + rows - 1](gemm, row, &jobs);
        /* A strip behind, since loads would wait for this one's stores to reach the cache. */
        finish_curves(&gemm->target, finished, row - finished, gemm->columns);
        finished = row;
        row += rows;
    }
    finish_curves(&gemm->target, finished, gemm->rows - finished, gemm->columns);
    if (gemm->blend)
        blend_range(*gemm->blend, jobs.blended, panel_floats);
}
