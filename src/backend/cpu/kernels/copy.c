/* Copies between any strides, and shuffles of columns. */
#include "backend/cpu/kernels/exports.h"

#define SHUFFLED_ROWS 8

typedef float quad __attribute__((vector_size(16), aligned(4)));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
typedef int32_t quad_lanes __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_lanes){__VA_ARGS__})
#endif

/* Four rows of four floats become four columns. */
INLINE void transpose_quads(float *out, int64_t out_stride, const float *in, int64_t in_stride) {
    quad a = *(const quad *)in, b = *(const quad *)(in + in_stride);
    quad c = *(const quad *)(in + 2 * in_stride), d = *(const quad *)(in + 3 * in_stride);
    quad low_ab = SHUFFLE(a, b, 0, 4, 1, 5), high_ab = SHUFFLE(a, b, 2, 6, 3, 7);
    quad low_cd = SHUFFLE(c, d, 0, 4, 1, 5), high_cd = SHUFFLE(c, d, 2, 6, 3, 7);
    *(quad *)out = SHUFFLE(low_ab, low_cd, 0, 1, 4, 5);
    *(quad *)(out + out_stride) = SHUFFLE(low_ab, low_cd, 2, 3, 6, 7);
    *(quad *)(out + 2 * out_stride) = SHUFFLE(high_ab, high_cd, 0, 1, 4, 5);
    *(quad *)(out + 3 * out_stride) = SHUFFLE(high_ab, high_cd, 2, 3, 6, 7);
}

typedef struct transfer {
    int rows, columns;
    kiln_cpu_matrix to, from;
} transfer;

INLINE transfer swap_axes(transfer t) {
    return (transfer){t.columns,
                      t.rows,
                      {t.to.data, t.to.column_stride, t.to.row_stride},
                      {t.from.data, t.from.column_stride, t.from.row_stride}};
}

/* Copies what lies from a row and a column on, one float at a time. */
static void copy_corner(transfer t, int first_row, int first_column) {
    if (first_row == t.rows || first_column == t.columns)
        return;
    t = (transfer){t.rows - first_row, t.columns - first_column,
                   kiln_cpu_corner(t.to, first_row, first_column),
                   kiln_cpu_corner(t.from, first_row, first_column)};
    if (t.columns < 8 && t.rows > t.columns)
        t = swap_axes(t);
    for (int r = 0; r < t.rows; r++) {
        for (int c = 0; c < t.columns; c++)
            *kiln_cpu_corner(t.to, r, c).data = *kiln_cpu_corner(t.from, r, c).data;
    }
}

/* The output's rows are dense, and so are the input's columns. */
static void copy_transposed(transfer t) {
    int rows = t.rows / 4 * 4, columns = t.columns / 4 * 4;
    for (int r = 0; r < rows; r += 4) {
        for (int c = 0; c < columns; c += 4)
            transpose_quads(t.to.data + r * t.to.row_stride + c, t.to.row_stride,
                            t.from.data + c * t.from.column_stride + r, t.from.column_stride);
    }
    copy_corner(t, 0, columns);
    t.columns = columns;
    copy_corner(t, rows, 0);
}

/* The output's rows are dense. The input's are dense too, or one value each. */
static void copy_rows(transfer t) {
    const bool is_dense = t.from.column_stride;
    for (int r = 0; r < t.rows; r++) {
        const float *in = t.from.data + r * t.from.row_stride;
        float *out = t.to.data + r * t.to.row_stride;
        int c = 0, rest = t.columns % LANES;
        vec value = vec_splat(*in);
        for (; c + LANES <= t.columns; c += LANES)
            vec_store(out + c, is_dense ? vec_load(in + c) : value);
        if (rest)
            vec_store_part(out + c, is_dense ? vec_load_part(in + c, rest) : value, rest);
    }
}

/* The output's rows are dense, and take every second float of the input's. */
static void copy_alternate(transfer t) {
    const ivec evens = vec_lane_numbers() * 2 & (LANES - 1);
    for (int r = 0; r < t.rows; r++) {
        const float *in = t.from.data + r * t.from.row_stride;
        float *out = t.to.data + r * t.to.row_stride;
        for (int c = 0; c < t.columns; c += LANES, in += 2 * LANES) {
            int count = lanes_of(t.columns - c), span = 2 * count - 1;
            vec low = vec_load_part(in, lanes_of(span));
            vec high = span > LANES ? vec_load_part(in + LANES, span - LANES) : low;
            vec_store_part(out + c,
                           vec_select(vec_first_lanes(LANES / 2), vec_permute(low, evens),
                                      vec_permute(high, evens)),
                           count);
        }
    }
}

/* A constant number of planes become pixels. The compiler finds the shuffles. */
INLINE void interleave(float *restrict out, const float *restrict in, int64_t plane_stride,
                       int64_t pixels, int planes) {
    for (int64_t i = 0; i < pixels; i++) {
        UNROLL
        for (int plane = 0; plane < planes; plane++)
            out[i * planes + plane] = in[plane * plane_stride + i];
    }
}

void KERNEL(copy)(int rows, int columns, const kiln_cpu_matrix *to, const kiln_cpu_matrix *from) {
    const transfer given = {rows, columns, *to, *from};
    const transfer t = to->column_stride == 1 ? given : swap_axes(given);
    bool is_transposed = t.to.column_stride == 1 && t.from.row_stride == 1;
    if (t.to.column_stride == 1 && (t.from.column_stride == 0 || t.from.column_stride == 1))
        copy_rows(t);
    else if (is_transposed && t.columns == 3 && t.to.row_stride == 3)
        interleave(t.to.data, t.from.data, t.from.column_stride, t.rows, 3);
    else if (is_transposed && t.columns == 2 && t.to.row_stride == 2)
        interleave(t.to.data, t.from.data, t.from.column_stride, t.rows, 2);
    else if (is_transposed)
        copy_transposed(t);
    else if (t.to.column_stride == 1 && t.from.column_stride == 2)
        copy_alternate(t);
    else
        copy_corner(given, 0, 0);
}

/* For a constant number of rows. */
INLINE void shuffle_rows(const kiln_cpu_pick *pick, const kiln_cpu_block *b, int row, int rows) {
    const float *in = b->in[0] + row * b->in_strides[0];
    for (int c = 0; c < b->columns; c += LANES) {
        vec results[SHUFFLED_ROWS] = {0};
        do {
            ivec lanes;
            memcpy(&lanes, pick->lanes, sizeof lanes);
            UNROLL
            for (int r = 0; r < rows; r++) {
                vec source = vec_load_part(in + r * b->in_strides[0] + pick->first, pick->count);
                results[r] =
                    vec_select(lanes >= 0, vec_permute(source, lanes & (LANES - 1)), results[r]);
            }
        } while (!pick++->is_last);
        UNROLL
        for (int r = 0; r < rows; r++)
            vec_store_part(b->out + (row + r) * b->out_stride + c, results[r],
                           lanes_of(b->columns - c));
    }
}

void KERNEL(shuffle)(const kiln_cpu_pick *picks, const kiln_cpu_block *block) {
    const kiln_cpu_block local = *block;
    int row = 0;
    for (; row + SHUFFLED_ROWS <= local.rows; row += SHUFFLED_ROWS)
        shuffle_rows(picks, &local, row, SHUFFLED_ROWS);
    for (; row < local.rows; row++)
        shuffle_rows(picks, &local, row, 1);
}
