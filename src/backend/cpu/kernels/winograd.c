/* The transforms of Winograd convolution, for any side and window size.
 *
 * A line of `side` inputs is evaluated at the points 0, +p, -p for each of (side - 2) / 2 values of
 * p, and infinity, in that order. With M(x) = x * the product of (x^2 - p^2):
 *   inputs   point p takes the coefficients of M(x) / (x - p); infinity takes those of M(x)
 *   weights  point p takes the polynomial's value there; infinity takes the last weight (see blend)
 *   outputs  output k sums p^k * point / M'(p); the last one adds infinity
 * A pair of points shares its even and odd terms. The compiler works out every coefficient. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_SIDE KILN_CPU_MAX_SIDE
#define MAX_PAIRS 3

/* Near 1 and nearly each other's reciprocals, which keeps rounding errors small. */
#define POINTS_OF_SIX 0, 0.625f, -0.625f, 1.5f, -1.5f
#define POINTS_OF_EIGHT 0, 0.5f, -0.5f, 1, -1, 2, -2

INLINE int pairs_of(int side) {
    return (side - 2) / 2;
}

/* The positive point of a pair. */
INLINE float point_of(int side, int pair) {
    static const float points[][MAX_SIDE] = {{POINTS_OF_SIX}, {POINTS_OF_EIGHT}};
    return points[side == MAX_SIDE][2 * pair + 1];
}

INLINE float square_of(int side, int pair) {
    return point_of(side, pair) * point_of(side, pair);
}

/* Takes the polynomial that is the product of (y - p^2) over the pairs but `skipped`, and sums its
 * coefficients times every second value of `line`. */
INLINE vec apply_product(const vec *line, int side, int skipped) {
    float coefficients[MAX_PAIRS + 1] = {1}; /* from the highest power down */
    int degree = 0;
    UNROLL
    for (int pair = 0; pair < pairs_of(side); pair++) {
        if (pair == skipped)
            continue;
        degree++;
        UNROLL
        for (int i = MAX_PAIRS; i > 0; i--)
            coefficients[i] -= square_of(side, pair) * coefficients[i - 1];
    }
    vec sum = line[2 * degree];
    UNROLL
    for (int i = 1; i <= MAX_PAIRS; i++) {
        if (i <= degree)
            sum = vec_fma(vec_splat(coefficients[i]), line[2 * (degree - i)], sum);
    }
    return sum;
}

INLINE void input_line(const vec *in, vec *out, int side) {
    out[0] = apply_product(in, side, -1);
    UNROLL
    for (int pair = 0; pair < pairs_of(side); pair++) {
        vec even = apply_product(in + 2, side, pair), odd = apply_product(in + 1, side, pair);
        out[2 * pair + 1] = vec_fma(vec_splat(point_of(side, pair)), odd, even);
        out[2 * pair + 2] = vec_fma(vec_splat(-point_of(side, pair)), odd, even);
    }
    out[side - 1] = apply_product(in + 1, side, -1);
}

/* 1 / M'(x) at a pair's points, or at 0 for pair -1. */
INLINE float inverse_slope(int side, int pair) {
    double square = pair < 0 ? 0 : square_of(side, pair), slope = pair < 0 ? 1 : 2 * square;
    UNROLL
    for (int other = 0; other < pairs_of(side); other++)
        slope *= other == pair ? 1 : square - square_of(side, other);
    return (float)(1 / slope);
}

INLINE void output_line(const vec *in, vec *out, int side, int count) {
    UNROLL
    for (int k = 0; k < count; k++)
        out[k] = k == 0 ? in[0] * inverse_slope(side, -1) : in[side - 1];
    UNROLL
    for (int pair = 0; pair < pairs_of(side); pair++) {
        vec even = in[2 * pair + 1] + in[2 * pair + 2], odd = in[2 * pair + 1] - in[2 * pair + 2];
        float factor = inverse_slope(side, pair);
        UNROLL
        for (int k = 0; k < count; k++) {
            vec term = k % 2 ? odd : even;
            bool is_first_term = pair == 0 && k > 0 && k < count - 1;
            out[k] = is_first_term ? term * factor : vec_fma(vec_splat(factor), term, out[k]);
            factor *= point_of(side, pair);
        }
    }
}

/* The first pass of an input transform, down the columns. */
INLINE void input_columns(const kiln_cpu_patch *patch, int channel, uint64_t inside, int lanes,
                          vec half_way[MAX_SIDE][MAX_SIDE], int side) {
    for (int x = 0; x < side; x++, inside = inside >> 1 | inside << 63) {
        vec column[MAX_SIDE];
        int64_t at = patch->offset + x * patch->column_stride + channel;
        UNROLL
        for (int y = 0; y < side; y++, at += patch->row_stride)
            column[y] = inside >> y * side & 1 ? vec_load_part(patch->image + at, lanes) : (vec){0};
        input_line(column, half_way[x], side);
    }
}

INLINE void transform_input(const kiln_cpu_patch *patch, float *out, int64_t stride, int side) {
    bool is_whole = patch->inside == UINT64_MAX >> (64 - side * side);
    for (int c = 0; c < patch->channels; c += LANES) {
        vec half_way[MAX_SIDE][MAX_SIDE];
        int lanes = lanes_of(patch->channels - c);
        if (is_whole && lanes == LANES)
            input_columns(patch, c, UINT64_MAX, LANES, half_way, side);
        else
            input_columns(patch, c, patch->inside, lanes, half_way, side);
        float *to = out + c;
        for (int y = 0; y < side; y++) {
            vec row[MAX_SIDE], points[MAX_SIDE];
            UNROLL
            for (int x = 0; x < side; x++)
                row[x] = half_way[x][y];
            input_line(row, points, side);
            UNROLL
            for (int x = 0; x < side; x++)
                vec_store(to + (y * side + x) * stride, points[x]);
        }
    }
}

INLINE kiln_cpu_target square_row(const kiln_cpu_square *square, int y) {
    kiln_cpu_target target = square->target;
    target.data += y * square->row_stride;
    if (target.residual)
        target.residual += y * square->residual_row_stride;
    return target;
}

INLINE void transform_output(const float *in, int64_t stride, const kiln_cpu_square *square,
                             int side, int count) {
    for (int c = 0; c < square->channels; c += LANES) {
        vec half_way[MAX_SIDE][MAX_SIDE], line[MAX_SIDE];
        for (int x = 0; x < side; x++) {
            UNROLL
            for (int y = 0; y < side; y++)
                line[y] = vec_load(in + (y * side + x) * stride + c);
            output_line(line, half_way[x], side, count);
        }
        tile t = {count, 1, square->columns, lanes_of(square->channels - c), 0, c};
        for (int y = 0; y < square->rows; y++) {
            vec sums[MAX_SIDE];
            UNROLL
            for (int x = 0; x < side; x++)
                line[x] = half_way[x][y];
            output_line(line, sums, side, count);
            UNROLL
            for (int x = 0; x < count; x++)
                sums[x] += load_bias(&square->target, c);
            kiln_cpu_target target = square_row(square, y);
            store_tile(sums, t, &target);
        }
    }
    for (int y = 0; y < square->rows && square->target.epilogue->has_curve; y++) {
        kiln_cpu_target target = square_row(square, y);
        finish_curves(&target, 0, square->columns, square->channels);
    }
}

#define DEFINE_INPUT(side)                                                              \
    static void input_##side(const kiln_cpu_patch *patch, float *out, int64_t stride) { \
        transform_input(patch, out, stride, side);                                      \
    }
#define DEFINE_OUTPUT(side, size)                                        \
    static void output_##side##_##size(const float *in, int64_t stride,  \
                                       const kiln_cpu_square *square) {  \
        transform_output(in, stride, square, side, (side) - (size) + 1); \
    }

DEFINE_INPUT(6)
DEFINE_INPUT(8)
DEFINE_OUTPUT(6, 3)
DEFINE_OUTPUT(8, 3)
DEFINE_OUTPUT(6, 5)
DEFINE_OUTPUT(8, 5)

const kiln_cpu_winograd_form KERNEL(winograd_forms)[] = {
    {6, 3, {POINTS_OF_SIX}, input_6, output_6_3},
    {8, 3, {POINTS_OF_EIGHT}, input_8, output_8_3},
    {6, 5, {POINTS_OF_SIX}, input_6, output_6_5},
    {8, 5, {POINTS_OF_EIGHT}, input_8, output_8_5},
    {0},
};
