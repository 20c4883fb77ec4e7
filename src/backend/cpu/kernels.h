/* The innermost loops. They are written once, in kernels/, and compiled for each instruction set.
 * Strides count floats. No kernel reads or writes an activation outside the extents it is given. */
#ifndef KILN_BACKEND_CPU_KERNELS_H
#define KILN_BACKEND_CPU_KERNELS_H

#include "graph/attrs.h"

#include <stddef.h>

/* Arrays with a value per channel can be read this far past their end. */
#define KILN_CPU_MAX_LANES 16

/* ReLU, PReLU, clip and hard swish are applied in registers. Any other activation is a curve, and
 * takes a second pass over values that are still in the cache. */
typedef struct kiln_cpu_activation {
    kiln_activation function;
    const float *slopes; /* PReLU's, by channel */
} kiln_cpu_activation;

/* y = after(before(sum) + residual) */
typedef struct kiln_cpu_epilogue {
    kiln_cpu_activation before, after;
    bool has_curve;
} kiln_cpu_epilogue;

/* Where sums go: a row for each pixel, and a column for each channel from `channel` on. */
typedef struct kiln_cpu_target {
    float *data;
    const float *residual; /* or NULL */
    int64_t stride, residual_stride;
    const kiln_cpu_epilogue *epilogue; /* NULL to store bare sums */
    const float *bias;                 /* where the sums start, by column; or NULL */
    int channel;
} kiln_cpu_target;

/* out[i] = the sum over t of terms[t * stride + i] * point ^ t, for 3 or 5 terms. */
typedef struct kiln_cpu_blend {
    const float *terms;
    int64_t stride;
    int count;
    float point;
    float *out;
} kiln_cpu_blend;

/* target[row][column] = the sum over taps and k of A(row, tap)[k] * b[tap][k][column].
 * A(row, tap) is table[tap * rows + row] + table_offset, or without a table
 * a + row * row_stride + tap * tap_stride. */
typedef struct kiln_cpu_gemm {
    int rows, columns, taps, depth; /* columns are at most a panel's */
    const float *a;
    int64_t row_stride, tap_stride;
    const float *const *table;
    int64_t table_offset;
    const float *zeros; /* the table's entry for padding */
    const float *b;     /* each row padded to whole vectors */
    /* A side job as large as `b`, whose loads hide behind the product's arithmetic; or NULL. Only
     * with one tap, no table and no epilogue. */
    const kiln_cpu_blend *blend;
    bool accumulates; /* onto the bare sums that the target holds */
    kiln_cpu_target target;
    const float *prefetch; /* weights needed next, brought into the L2 cache along the way */
    int64_t prefetch_count;
} kiln_cpu_gemm;

/* A sparse product takes this many vectors of columns at once, and the depth a word at a time. */
#define KILN_CPU_SPARSE_VECTORS 8
#define KILN_CPU_WORD_BITS 64

/* One row of a product, from the inputs that are not zero. */
typedef struct kiln_cpu_sparse_row {
    int count, columns;
    const float *values;
    const int *indices; /* for each value, its row of the weights */
    const float *weights;
    float *sums; /* scratch for a row of the weights, which is padded to whole vectors */
    kiln_cpu_target target;
} kiln_cpu_sparse_row;

/* One output row of a depthwise convolution. Output x reads columns x * stride - pad + tap *
 * dilation of `rows` input rows, all of which lie inside the image. */
typedef struct kiln_cpu_depthwise_row {
    const float *in;
    int64_t row_stride, pitch;
    int rows, in_width, out_width, channels;
    int size, stride, dilation, pad;
    /* The channels of a group. More than 1 must divide the lanes, and needs a size of 3, a stride
     * of 1 or 2 and no dilation. */
    int depth;
    const float *weights;
    int64_t weight_row_stride, weight_tap_stride, weight_depth_stride;
    kiln_cpu_target target;
} kiln_cpu_depthwise_row;

/* Output rows of a depthwise convolution whose window is 3x3 or 5x5 at stride 1 or 2, or 7x7 at
 * stride 1. The first one's window starts `rows_above` rows above `in`, and `pad` columns to its
 * left; neither is negative. Of the target's epilogue it applies only `activation`. */
typedef struct kiln_cpu_sliding {
    const float *in, *zeros;
    int64_t row_stride, pitch, out_row_stride;
    int rows_above, in_rows, in_width, out_rows, out_width, channels;
    int size, stride, pad;
    const float *weights;
    int64_t tap_stride;
    kiln_cpu_target target;
    kiln_cpu_activation activation; /* not a curve */
} kiln_cpu_sliding;

/* One output row of a pool. Output x reads columns x * stride - pad + tap * dilation of `rows`
 * input rows. A mean divides by `counted_rows` times the columns in [counted_first, counted_end).
 */
typedef struct kiln_cpu_pool_row {
    const float *in;
    float *out;
    int64_t row_stride, in_pitch, out_pitch;
    int rows, in_width, out_width, channels;
    int size, stride, dilation, pad;
    bool is_max;
    int counted_rows, counted_first, counted_end;
} kiln_cpu_pool_row;

/* Where one output coordinate of a resize samples, or one pixel of a grid. */
typedef struct kiln_cpu_sample {
    int cells[4];
    float weights[4];
} kiln_cpu_sample;

typedef struct kiln_cpu_resize_row {
    const float *in; /* the image */
    float *out;
    int64_t row_stride, in_pitch, out_pitch;
    int in_width, out_width, channels, taps;
    float *scratch; /* an input row, each pixel padded to whole vectors; unused with one tap */
    const kiln_cpu_sample *row, *columns;
} kiln_cpu_resize_row;

/* Winograd's F(m x m, size x size) works on squares of side = m + size - 1. */
#define KILN_CPU_MAX_SIDE 8

/* A square of input pixels. Cell (y, x) is at image[offset + y * row_stride + x * column_stride] if
 * bit y * side + x of `inside` is set, and is zero otherwise. */
typedef struct kiln_cpu_patch {
    const float *image;
    int64_t offset, row_stride, column_stride;
    uint64_t inside;
    int channels;
} kiln_cpu_patch;

/* The part of an output square that lies inside the image. `target` is its first row. */
typedef struct kiln_cpu_square {
    kiln_cpu_target target;
    int64_t row_stride, residual_row_stride;
    int rows, columns, channels;
} kiln_cpu_square;

/* Transformed values are padded to whole vectors, and lie `stride` apart for each of the side *
 * side points. */
typedef struct kiln_cpu_winograd_form {
    int side, size;
    float points[KILN_CPU_MAX_SIDE]; /* the first is 0, and the last stands for infinity */
    void (*transform_input)(const kiln_cpu_patch *patch, float *out, int64_t stride);
    void (*transform_output)(const float *in, int64_t stride, const kiln_cpu_square *square);
} kiln_cpu_winograd_form;

/* Rows of neighbouring floats. An input may be the output. */
typedef struct kiln_cpu_block {
    int rows, columns;
    float *out;
    const float *in[3]; /* x, p, q */
    int64_t out_stride, in_strides[3];
} kiln_cpu_block;

/* Some lanes of an output vector, taken from `count` neighbouring columns of the input. */
typedef struct kiln_cpu_pick {
    int32_t lanes[KILN_CPU_MAX_LANES]; /* counted from column `first`; -1 for another pick's */
    int first, count;
    bool is_last; /* of its output vector */
} kiln_cpu_pick;

typedef enum kiln_cpu_formula {
    KILN_CPU_ADD, /* x + p, and so on */
    KILN_CPU_SUB,
    KILN_CPU_MUL,
    KILN_CPU_DIV,
    KILN_CPU_MAX,
    KILN_CPU_MIN,
    KILN_CPU_PRELU,
    KILN_CPU_SIGMOID_IF, /* p > 0 ? sigmoid(x) : x */
    KILN_CPU_MUL_ADD,    /* x * p + q */
} kiln_cpu_formula;

/* Floats with any strides. */
typedef struct kiln_cpu_matrix {
    float *data;
    int64_t row_stride, column_stride;
} kiln_cpu_matrix;

static inline kiln_cpu_matrix kiln_cpu_corner(kiln_cpu_matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

/* Lines that are each reduced or normalised. Either the lines lie side by side and their elements
 * a stride apart, or the elements lie side by side and the lines a stride apart. A reduction gives
 * lines of one element. */
typedef struct kiln_cpu_lines {
    int count, length;
    bool side_by_side;
    const float *in;
    float *out;
    int64_t in_stride, out_stride;
} kiln_cpu_lines;

typedef struct kiln_cpu_kernels {
    const char *name;
    int lanes;                     /* floats in a vector */
    int panel_vectors, strip_rows; /* the tile of sums that fills the registers */

    void (*gemm)(const kiln_cpu_gemm *gemm);
    /* For columns too few to fill vectors. A row of `b` is [column][fold] for 2 or 4 neighbouring
     * k, padded to one vector or three. It takes one tap, and no table. */
    void (*folded_gemm)(const kiln_cpu_gemm *gemm, int fold);
    /* Sets marks[tap][word][row] to a bit for each value of A that is not zero, and returns how
     * many there are. This and the next need a table for more than one tap. */
    int64_t (*mark_nonzero)(const kiln_cpu_gemm *gemm, uint64_t *out_marks);
    /* The same bits as `gemm`, from the marked values alone. `b` is as many whole panels in a row
     * as make KILN_CPU_SPARSE_VECTORS, and `sums` has room for the target. */
    void (*sparse_gemm)(const kiln_cpu_gemm *gemm, const uint64_t *marks, float *sums);
    void (*sparse_row)(const kiln_cpu_sparse_row *row);
    void (*depthwise_row)(const kiln_cpu_depthwise_row *row);
    void (*sliding)(const kiln_cpu_sliding *sliding);
    /* The target's whole epilogue, over sums that it already holds. */
    void (*apply_epilogue)(const kiln_cpu_target *target, int first_row, int rows, int columns);
    void (*blend)(const kiln_cpu_blend *blend, int64_t floats);
    const kiln_cpu_winograd_form *winograd_forms; /* ends with a side of 0 */

    void (*pool_row)(const kiln_cpu_pool_row *row);
    void (*resize_row)(const kiln_cpu_resize_row *row);
    /* A row of the block's output mixes the four rows of its input that a sample names. With no
     * weight at all it is zero, even if they hold NaN. */
    void (*mix_rows)(const kiln_cpu_sample *samples, const kiln_cpu_block *block);
    /* A row of the block is a pixel. Each row of `squares` has before + columns + after floats. */
    void (*lrn)(const kiln_lrn_attrs *lrn, const kiln_cpu_block *block, float *squares);

    void (*activate)(const kiln_activation *activation, const kiln_cpu_block *block);
    void (*combine)(kiln_cpu_formula formula, const kiln_cpu_block *block);
    void (*copy)(int rows, int columns, const kiln_cpu_matrix *to, const kiln_cpu_matrix *from);
    void (*shuffle)(const kiln_cpu_pick *picks, const kiln_cpu_block *block);

    /* `divisor` is for a mean. */
    void (*reduce)(kiln_reduce_kind kind, float divisor, const kiln_cpu_lines *lines);
    void (*softmax)(bool logarithm, const kiln_cpu_lines *lines);
    void (*normalize)(const kiln_normalize_attrs *normalize, const kiln_cpu_lines *lines);
    /* For a k of 1. The indices lie as the values do. */
    void (*best)(const kiln_top_k_attrs *top, const kiln_cpu_lines *lines, int64_t *out_indices);
} kiln_cpu_kernels;

/* Each exists only on its own architecture, but for the first. */
extern const kiln_cpu_kernels kiln_plain_kernels, kiln_avx2_kernels, kiln_avx512_kernels,
    kiln_neon_kernels;

#endif
