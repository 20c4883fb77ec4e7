/* Matrix products against one panel of packed weights. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_ROWS 8 /* each takes a general register */
#define LINE_BYTES 64
/* So many strips are still in the L1 cache when their curve is applied. */
#define STRIPS_PER_CURVE 8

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
    data += t.row * stride;
    UNROLL
    for (int r = 0; r < t.rows; r++, data += stride) {
        UNROLL
        for (int c = 0; c < t.vectors * LANES; c += LINE_BYTES / sizeof(float))
            __builtin_prefetch(data + c);
    }
}

INLINE tile strip_at(const kiln_cpu_gemm *g, int row, int rows, int vectors) {
    return (tile){rows, vectors, rows, g->columns - (vectors - 1) * LANES, row, 0};
}

INLINE void start_strip(const kiln_cpu_gemm *g, vec *sums, tile t) {
    start_tile(sums, t, &g->target);
    if (g->accumulates)
        add_tile(sums, t, g->target.data, g->target.stride);
    else
        prefetch_tile(t, g->target.data, g->target.stride);
    if (g->target.residual)
        prefetch_tile(t, g->target.residual, g->target.residual_stride);
}

INLINE void multiply_and_blend(const kiln_cpu_gemm *g, int row, side_jobs *jobs, int rows,
                               int vectors) {
    vec sums[ACCUMULATORS];
    tile t = strip_at(g, row, rows, vectors);
    start_strip(g, sums, t);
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

INLINE bool is_all_padding(const kiln_cpu_gemm *g, const float *const *entries, int rows) {
    for (int r = 0; r < rows; r++) {
        if (entries[r] != g->zeros)
            return false;
    }
    return true;
}

INLINE void multiply_strip(const kiln_cpu_gemm *g, int row, side_jobs *jobs, int rows,
                           int vectors) {
    vec sums[ACCUMULATORS];
    tile t = strip_at(g, row, rows, vectors);
    start_strip(g, sums, t);
    const float *b = g->b;
    const int64_t depth = g->depth, width = vectors * LANES;
    side_jobs now = *jobs;
    for (int tap = 0; tap < g->taps; tap++) {
        const float *a[MAX_ROWS];
        if (g->table) {
            const float *const *entries = g->table + tap * g->rows + row;
            if (is_all_padding(g, entries, rows)) {
                b += depth * width;
                continue;
            }
            UNROLL
            for (int r = 0; r < rows; r++)
                a[r] = entries[r] + g->table_offset;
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

/* With few weights a strip is short, and fetching ahead would cost more than it saves. */
INLINE void multiply_light_strips(const kiln_cpu_gemm *g, int row, int count, int rows,
                                  int vectors) {
    const int64_t depth = g->depth, row_stride = g->row_stride;
    for (; count > 0; count--, row += rows) {
        vec sums[ACCUMULATORS];
        tile t = strip_at(g, row, rows, vectors);
        start_tile(sums, t, &g->target);
        const float *b = g->b, *first = g->a + row * row_stride;
        for (int tap = 0; tap < g->taps; tap++, first += g->tap_stride) {
            const float *a[MAX_ROWS];
            UNROLL
            for (int r = 0; r < rows; r++)
                a[r] = r ? a[r - 1] + row_stride : first;
            for (int64_t k = 0; k < depth; k++, b += vectors * LANES)
                multiply_once(sums, t, a, k, b);
        }
        store_tile(sums, t, &g->target);
    }
}

/* Functions for each tile shape that fits the registers. */
#define FITS(rows, vectors) ((vectors) <= PANEL_VECTORS && (rows) * (vectors) <= ACCUMULATORS)
#define EACH_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_SHAPE(X) EACH_ROWS(X, 1) EACH_ROWS(X, 2) EACH_ROWS(X, 3) EACH_ROWS(X, 4)
#define DEFINE_SHAPE(rows, vectors)                                                           \
    static void strip_##rows##x##vectors(const kiln_cpu_gemm *g, int row, side_jobs *jobs) {  \
        if (!FITS(rows, vectors))                                                             \
            return;                                                                           \
        if (jobs->blended < jobs->blend_end)                                                  \
            multiply_and_blend(g, row, jobs, rows, vectors);                                  \
        else                                                                                  \
            multiply_strip(g, row, jobs, rows, vectors);                                      \
    }                                                                                         \
    static void light_strips_##rows##x##vectors(const kiln_cpu_gemm *g, int row, int count) { \
        if (FITS(rows, vectors))                                                              \
            multiply_light_strips(g, row, count, rows, vectors);                              \
    }
#define LIST_SHAPE(rows, vectors) {strip_##rows##x##vectors, light_strips_##rows##x##vectors},

EACH_SHAPE(DEFINE_SHAPE)

static const struct shape {
    void (*strip)(const kiln_cpu_gemm *g, int row, side_jobs *jobs);
    void (*light_strips)(const kiln_cpu_gemm *g, int row, int count);
} shapes[] = {EACH_SHAPE(LIST_SHAPE)};

static side_jobs plan_side_jobs(const kiln_cpu_gemm *gemm, int strips, int vectors) {
    int64_t turns = (int64_t)strips * gemm->taps * gemm->depth;
    int64_t prefetches = turns * prefetches_per_turn(vectors) + 1;
    int64_t step = (gemm->prefetch_count * (int64_t)sizeof(float) + prefetches - 1) / prefetches;
    /* The strips lack the registers to blend more than three terms. */
    bool blends = gemm->blend && gemm->blend->count == 3;
    return (side_jobs){.address = (uintptr_t)(gemm->prefetch ? gemm->prefetch : gemm->b),
                       .step = step < LINE_BYTES ? step : LINE_BYTES,
                       .blend_end = blends ? (int64_t)gemm->depth * vectors * LANES : 0};
}

void KERNEL(gemm)(const kiln_cpu_gemm *gemm) {
    int vectors = (gemm->columns + LANES - 1) / LANES;
    int most_rows = ACCUMULATORS / vectors < MAX_ROWS ? ACCUMULATORS / vectors : MAX_ROWS;
    int count = (gemm->rows + most_rows - 1) / most_rows;

    bool is_light = !gemm->prefetch && !gemm->table && !gemm->accumulates;
    side_jobs jobs = is_light ? (side_jobs){0} : plan_side_jobs(gemm, count, vectors);

    /* Strips of nearly equal height: a short last one would leave the multipliers idle. */
    int height = gemm->rows / count, taller = gemm->rows % count;
    for (int done = 0, row = 0; done < count;) {
        int rows = height + (done < taller), alike = (done < taller ? taller : count) - done;
        int strips = alike < STRIPS_PER_CURVE ? alike : STRIPS_PER_CURVE;
        const struct shape *shape = &shapes[(vectors - 1) * MAX_ROWS + rows - 1];
        if (is_light)
            shape->light_strips(gemm, row, strips);
        for (int i = 0; i < strips && !is_light; i++)
            shape->strip(gemm, row + i * rows, &jobs);
        finish_curves(&gemm->target, row, strips * rows, gemm->columns);
        done += strips;
        row += strips * rows;
    }
    if (gemm->blend)
        blend_range(*gemm->blend, jobs.blended, (int64_t)gemm->depth * vectors * LANES);
}
