/* Copies between any strides. */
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

static kiln_cpu_copy swap_axes(kiln_cpu_copy p) {
    return (kiln_cpu_copy){p.columns,
                           p.rows,
                           p.out,
                           p.in,
                           {p.out_strides[1], p.out_strides[0]},
                           {p.in_strides[1], p.in_strides[0]}};
}

/* Copies what lies from a row and a column on, one float at a time. */
static void copy_corner(kiln_cpu_copy p, int first_row, int first_column) {
    if (first_row == p.rows || first_column == p.columns)
        return;
    p.out += first_row * p.out_strides[0] + first_column * p.out_strides[1];
    p.in += first_row * p.in_strides[0] + first_column * p.in_strides[1];
    p.rows -= first_row;
    p.columns -= first_column;
    if (p.columns < 8 && p.rows > p.columns)
        p = swap_axes(p);
    for (int r = 0; r < p.rows; r++) {
        const float *in = p.in + r * p.in_strides[0];
        float *out = p.out + r * p.out_strides[0];
        for (int c = 0; c < p.columns; c++)
            out[c * p.out_strides[1]] = in[c * p.in_strides[1]];
    }
}

/* The output's rows are dense, and so are the input's columns. */
static void copy_transposed(kiln_cpu_copy p) {
    int rows = p.rows / 4 * 4, columns = p.columns / 4 * 4;
    for (int r = 0; r < rows; r += 4) {
        for (int c = 0; c < columns; c += 4)
            transpose_quads(p.out + r * p.out_strides[0] + c, p.out_strides[0],
                            p.in + c * p.in_strides[1] + r, p.in_strides[1]);
    }
    copy_corner(p, 0, columns);
    p.columns = columns;
    copy_corner(p, rows, 0);
}

/* The output's rows are dense. The input's are dense too, or one value each. */
static void copy_rows(kiln_cpu_copy p) {
    for (int r = 0; r < p.rows; r++) {
        const float *in = p.in + r * p.in_strides[0];
        float *out = p.out + r * p.out_strides[0];
        int c = 0, rest = p.columns % LANES;
        vec value = vec_splat(*in);
        for (; c + LANES <= p.columns; c += LANES)
            vec_store(out + c, p.in_strides[1] ? vec_load(in + c) : value);
        if (rest)
            vec_store_part(out + c, p.in_strides[1] ? vec_load_part(in + c, rest) : value, rest);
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

void KERNEL(copy)(const kiln_cpu_copy *copy) {
    kiln_cpu_copy p = copy->out_strides[1] == 1 ? *copy : swap_axes(*copy);
    bool is_transposed = p.out_strides[1] == 1 && p.in_strides[0] == 1;
    if (p.out_strides[1] == 1 && (p.in_strides[1] == 0 || p.in_strides[1] == 1))
        copy_rows(p);
    else if (is_transposed && p.columns == 3 && p.out_strides[0] == 3)
        interleave(p.out, p.in, p.in_strides[1], p.rows, 3);
    else if (is_transposed && p.columns == 2 && p.out_strides[0] == 2)
        interleave(p.out, p.in, p.in_strides[1], p.rows, 2);
    else if (is_transposed)
        copy_transposed(p);
    else
        copy_corner(*copy, 0, 0);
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
