/* Convolutions with few input channels to a group: depthwise ones above all. A thread computes
 * TILE_H x TILE_W pixels of WIDTH channels, which are whole groups or lie within one. If
 * KEEPS_WEIGHTS, it fetches them all before it waits for its inputs. */
#include "conv.h"

/* The input channels that it reads. */
#define SPAN (CEIL_DIV(WIDTH, OUT_PER_GROUP) * IN_PER_GROUP)

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    const uint phase_h = (uint)p.at[2] % PHASES_H, phase_w = (uint)p.at[3] % PHASES_W;
    const int top = ORIGIN(H, p.at[2] / PHASES_H, phase_h);
    const int left = ORIGIN(W, p.at[3] / PHASES_W, phase_w);
    const int corner = OFFSET_NCHW(X, p.at[0], p.at[1] / OUT_PER_GROUP * IN_PER_GROUP, top, left);
    const int lanes = lanes_before(Y_D1, p.at[1], WIDTH);
    const int inputs = CEIL_DIV(lanes, OUT_PER_GROUP) * IN_PER_GROUP;
    const int weights = (phase_h * PHASES_W + phase_w) * (DEPTH_ROOM * PANEL) + p.at[1];

    const channel_terms terms = load_terms(IN_CONTEXT, p.at[1], lanes);
#if KEEPS_WEIGHTS
    float kept[DEPTH][WIDTH];
    EACH (k, DEPTH)
        LOAD(kept[k], W, weights + k * PANEL, WIDTH, WIDTH);
#endif
    float sums[TILE_H * TILE_W][WIDTH];
    EACH (i, TILE_H * TILE_W * WIDTH)
        sums[i / WIDTH][i % WIDTH] = 0.0f;
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;

    EACH_ROW (row) {
        EACH_COLUMN (column) {
            const int dy = row * GRID_H, dx = column * GRID_W;
            const bool is_inside = is_within(top + dy, X_D2) && is_within(left + dx, X_D3);
            float cell[SPAN];
            LOAD(cell, X, corner + dy * X_S2 + dx * X_S3, SPAN, is_inside ? inputs : 0);
            EACH (i, TILE_H * TILE_W) {
                const int tap_h = TAP(H, row, i / TILE_W), tap_w = TAP(W, column, i % TILE_W);
                if (tap_h < 0 || tap_w < 0)
                    continue;
                EACH (c, IN_PER_GROUP) {
                    const int k = (tap_h * TAPS_W + tap_w) * IN_PER_GROUP + c;
#if KEEPS_WEIGHTS
                    const float *weight = kept[k];
#else
                    float weight[WIDTH];
                    LOAD(weight, W, weights + k * PANEL, WIDTH, WIDTH);
#endif
                    EACH (lane, WIDTH)
                        sums[i][lane] +=
                            cell[lane / OUT_PER_GROUP * IN_PER_GROUP + c] * weight[lane];
                }
            }
        }
    }

    EACH (i, TILE_H * TILE_W) {
        const position output = {{p.at[0], p.at[1], p.at[2] + i / TILE_W, p.at[3] + i % TILE_W}};
        if (output.at[2] < Y_D2 && output.at[3] < Y_D3)
            finish(IN_CONTEXT, sums[i], &terms, output, lanes);
    }
}
