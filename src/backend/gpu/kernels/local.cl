/* An unshared convolution. Each output is a line, whose members are its own weights. */
#include "lines.h"
#include "window.h"

#define DEPTH (X_D1 * TAPS_H * TAPS_W)

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float board[THREADS];
    const position p = LINE_AT(LINE);
    const int weights = p.at[2] * W_S0 + p.at[3] * W_S1 + p.at[1] * W_S2;
    float sum = 0.0f;
    AWAIT_INPUTS();
    EACH_MEMBER (member, DEPTH) {
        const int c = member / (TAPS_H * TAPS_W), row = member / TAPS_W % TAPS_H;
        const int column = member % TAPS_W;
        const int y = ORIGIN(H, p.at[2], 0) + row * DILATION_H;
        const int x = ORIGIN(W, p.at[3], 0) + column * DILATION_W;
        const bool counts = IS_MEMBER(member, DEPTH) && is_within(y, X_D2) && is_within(x, X_D3);
        float value, weight;
        LOAD(&value, X, OFFSET_NCHW(X, p.at[0], c, y, x), 1, counts);
        LOAD(&weight, W, weights + c * W_S3 + row * W_S4 + column * W_S5, 1, counts);
        sum += value * weight;
    }
    merge_parts(BY_SUM, &sum, 1, board);
    if (PART == 0 && LINE < LINE_COUNT)
        STORE(Y, OFFSET(Y, p), &sum, 1, 1);
}
