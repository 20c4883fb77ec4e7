/* A fully connected layer on a few rows, which is as fast as its weights can be read. A group
 * streams one panel from end to end. Each WIDTH columns of it are a line, whose members are the
 * inputs. If HAS_HALVES, the panel's last row has an exponent of two for each column. */
#include "conv.h"
#include "lines.h"

#define PANELS CEIL_DIV(Y_D1, PANEL)
#define STREAMED (TURNS * AHEAD * ALONG) /* rows of the panel */

/* CUDA's compiler moves a conditional load behind the arithmetic. Where there is much of that, the
 * last turn loads its own weights again instead. Through OpenCL the same GPU is slower for it. */
#ifdef __CUDACC__
#define ALWAYS_LOADS (TURNS > 4 && ROWS > 2)
#else
#define ALWAYS_LOADS false
#endif

/* Of the input that row k of the weights goes with. */
FUNCTION int input_offset(uint k) {
    const uint pixel = X_IS_CHANNEL_MAJOR ? k % (X_D2 * X_D3) : k / X_D1;
    const int channel = X_IS_CHANNEL_MAJOR ? k / (X_D2 * X_D3) : k % X_D1;
    return X_IS_DENSE ? (int)k
                      : OFFSET_NCHW(X, 0, channel, (int)(pixel / X_D3), (int)(pixel % X_D3));
}

/* The weights of AHEAD rounds are in flight at a time. The panel has room for a whole number. */
FUNCTION void load_weights(CONTEXT, float weights[AHEAD][WIDTH], int column, uint k) {
    EACH (i, AHEAD)
        LOAD(weights[i], W, column + (k + i * ALONG) * PANEL, WIDTH, WIDTH);
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float board[ROWS * WIDTH * ROW_PITCH];
    const int panel = GROUP_ID % PANELS, first_row = GROUP_ID / PANELS * ROWS;
    const int in_panel = THREAD_ID % ACROSS * WIDTH, channel = panel * PANEL + in_panel;
    const int column = panel * (DEPTH_ROOM * PANEL) + in_panel;
    const int lanes = channel < Y_D1 ? lanes_before(Y_D1, channel, WIDTH) : 0;
    const channel_terms terms = load_terms(IN_CONTEXT, channel, lanes);
    float weights[AHEAD][WIDTH], sums[ROWS * WIDTH];
    load_weights(IN_CONTEXT, weights, column, PART);
#if HAS_HALVES
    float exponents[WIDTH];
    LOAD(exponents, W, column + (DEPTH_ROOM - 1) * PANEL, WIDTH, WIDTH);
#endif
    EACH (i, ROWS * WIDTH)
        sums[i] = 0.0f;
    AWAIT_INPUTS();

    NO_UNROLL
    for (uint start = 0; start < STREAMED; start += AHEAD * ALONG) {
        float x[AHEAD][ROWS], next[AHEAD][WIDTH];
        EACH (i, AHEAD * ROWS) {
            const uint k = start + i / ROWS * ALONG + PART;
            const int row = LESSER(first_row + i % ROWS, X_D0 - 1);
            LOAD(&x[i / ROWS][i % ROWS], X, row * X_S0 + input_offset(k), 1,
                 DEPTH == STREAMED || k < DEPTH);
        }
        const bool has_next = start + AHEAD * ALONG < STREAMED;
        if (has_next || ALWAYS_LOADS)
            load_weights(IN_CONTEXT, next, column, start + (has_next ? AHEAD * ALONG : 0) + PART);
        EACH (i, AHEAD) {
            EACH (j, ROWS * WIDTH)
                sums[j] += x[i][j / WIDTH] * weights[i][j % WIDTH];
        }
        EACH (i, AHEAD * WIDTH)
            weights[i / WIDTH][i % WIDTH] = next[i / WIDTH][i % WIDTH];
    }

    merge_parts(BY_SUM, sums, ROWS * WIDTH, board);
#if HAS_HALVES
    EACH (i, ROWS * WIDTH)
        sums[i] = ldexp(sums[i], (int)exponents[i % WIDTH]);
#endif
    EACH (row, ROWS) {
        const position output = {{first_row + row, channel}};
        if (PART == row % ALONG && lanes > 0 && first_row + row < Y_D0)
            finish(IN_CONTEXT, sums + row * WIDTH, &terms, output, lanes);
    }
}
