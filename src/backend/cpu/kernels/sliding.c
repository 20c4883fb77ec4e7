/* Depthwise convolution with the common square windows. A vector of channels slides along a few
 * output rows at once, with the weights in registers. Each input column is loaded once, and added
 * to all the outputs that are under way. */
#include "backend/cpu/kernels/epilogue.h"

#define MAX_SIZE 7
#define MAX_ROWS 4
#define MAX_INPUT_ROWS 9

/* The constants of one variant. */
typedef struct form {
    int size, stride, rows;
} form;

INLINE int input_rows(form f) {
    return (f.rows - 1) * f.stride + f.size;
}

/* The outputs of a row that one column is part of. */
INLINE int open_outputs(form f) {
    return (f.size + f.stride - 1) / f.stride;
}

/* A row outside the image stays on a pixel of zeros. */
typedef struct cursors {
    const float *at[MAX_INPUT_ROWS];
    int64_t steps[MAX_INPUT_ROWS];
} cursors;

/* sums[m] are the outputs that started m strides before this column's stride. */
INLINE void add_column(form f, vec sums[MAX_SIZE][MAX_ROWS], const vec *taps, cursors *in,
                       int phase, int lanes) {
    vec inputs[MAX_INPUT_ROWS];
    UNROLL
    for (int y = 0; y < input_rows(f); y++) {
        inputs[y] = vec_load_part(in->at[y], lanes);
        in->at[y] += in->steps[y];
    }
    UNROLL
    for (int y = 0; y < f.size; y++) {
        UNROLL
        for (int x = phase; x < f.size; x += f.stride) {
            vec *open = sums[x / f.stride];
            UNROLL
            for (int r = 0; r < f.rows; r++)
                open[r] = vec_fma(inputs[r * f.stride + y], taps[y * f.size + x], open[r]);
        }
    }
}

INLINE void slide_vector(form f, const kiln_cpu_sliding *s, cursors in, float *out, int channel,
                         int lanes) {
    const int last = open_outputs(f) - 1, in_width = s->in_width, out_width = s->out_width;
    const int64_t out_pitch = s->target.stride, out_row_stride = s->out_row_stride;
    const vec bias = load_bias(&s->target, channel);
    const kiln_cpu_activation activation = s->activation;
    vec taps[MAX_SIZE * MAX_SIZE], sums[MAX_SIZE][MAX_ROWS];
    UNROLL
    for (int y = 0; y < f.size; y++) {
        UNROLL
        for (int x = 0; x < f.size; x++)
            taps[y * f.size + x] =
                vec_load(s->weights + (y * f.size + x) * s->tap_stride + channel);
        UNROLL
        for (int r = 0; r < f.rows; r++)
            sums[y][r] = bias;
    }
    UNROLL
    for (int y = 0; y < input_rows(f); y++)
        in.at[y] += channel;

    for (int x = -last, column = -s->pad; x < out_width; x++) {
        UNROLL
        for (int phase = 0; phase < f.stride; phase++, column++) {
            if (__builtin_expect((unsigned)column < (unsigned)in_width, 1))
                add_column(f, sums, taps, &in, phase, lanes);
        }
        if (__builtin_expect(x >= 0, 1)) {
            rectify_tile(sums[last], (tile){f.rows, 1}, &activation, channel);
            UNROLL
            for (int r = 0; r < f.rows; r++)
                vec_store_part(out + r * out_row_stride, sums[last][r], lanes);
            out += out_pitch;
        }
        UNROLL
        for (int m = last; m >= 0; m--) {
            UNROLL
            for (int r = 0; r < f.rows; r++)
                sums[m][r] = m ? sums[m - 1][r] : bias;
        }
    }
}

/* Returns the first row that is still to do. */
INLINE int slide_rows(form f, const kiln_cpu_sliding *s, int row) {
    for (; row + f.rows <= s->out_rows; row += f.rows) {
        cursors in;
        UNROLL
        for (int i = 0; i < input_rows(f); i++) {
            int y = row * f.stride + i - s->rows_above;
            bool is_inside = y >= 0 && y < s->in_rows;
            in.at[i] = is_inside ? s->in + y * s->row_stride : s->zeros;
            in.steps[i] = is_inside ? s->pitch : 0;
        }
        float *out = s->target.data + row * s->out_row_stride;
        int c = 0;
        for (; c + LANES <= s->channels; c += LANES)
            slide_vector(f, s, in, out + c, c, LANES);
        if (c < s->channels)
            slide_vector(f, s, in, out + c, c, s->channels - c);
    }
    return row;
}

/* As many rows at once as the registers hold, then fewer for the rest. */
INLINE void slide(const kiln_cpu_sliding *s, int size, int stride) {
    int row = 0;
    if (ACCUMULATORS >= 24 && size == 3 && stride == 1)
        row = slide_rows((form){size, stride, MAX_ROWS}, s, row);
    if (ACCUMULATORS >= 24 || size == 5)
        row = slide_rows((form){size, stride, 2}, s, row);
    slide_rows((form){size, stride, 1}, s, row);
}

#define DEFINE_SLIDE(size, stride)                                                             \
    static __attribute__((noinline)) void slide_##size##_##stride(const kiln_cpu_sliding *s) { \
        slide(s, size, stride);                                                                \
    }

DEFINE_SLIDE(3, 1)
DEFINE_SLIDE(3, 2)
DEFINE_SLIDE(5, 1)
DEFINE_SLIDE(5, 2)
DEFINE_SLIDE(7, 1)

void KERNEL(sliding)(const kiln_cpu_sliding *sliding) {
    if (sliding->size == 3)
        (sliding->stride == 1 ? slide_3_1 : slide_3_2)(sliding);
    else if (sliding->size == 5)
        (sliding->stride == 1 ? slide_5_1 : slide_5_2)(sliding);
    else
        slide_7_1(sliding);
}
