/* Max and mean pooling. A thread computes TILE_H x TILE_W pixels of WIDTH channels, and pools each
 * input row once for all the output rows that share it. It may normalise its input first. */
#include "lrn.h"
#include "window.h"

#ifdef BEFORE
#define LOAD_CELL(values, offset, valid) load_normalized(IN_CONTEXT, values, offset, p.at[1], valid)
#else
#define LOAD_CELL(values, offset, valid) LOAD(values, X, offset, WIDTH, valid)
#endif

#if defined(HAS_HALF_MAX) && MAY_PACK
typedef uint part; /* two halves */
#define PARTS (WIDTH / 2)
#define EMPTY 0xfc00fc00u
#define POOL(a, b) max_halves(a, b)
#define READ_CELL(parts, offset, valid) read_words(parts, X + (offset), 2 * WIDTH, valid, EMPTY)
#define WIDEN(parts, i, values) unpack_halves((parts)[i], (values) + 2 * (i))
#else
typedef float part;
#define PARTS WIDTH
#define EMPTY (IS_MAX ? -3.402823466e38f : 0.0f)
#define POOL(a, b) (IS_MAX ? fmax(a, b) : (a) + (b))
#define READ_CELL(parts, offset, valid)                             \
    do {                                                            \
        LOAD_CELL(parts, offset, valid);                            \
        EACH (i_, PARTS) {                                          \
            (parts)[i_] = IS_MAX && !(valid) ? EMPTY : (parts)[i_]; \
        }                                                           \
    } while (0)
#define WIDEN(parts, i, values) (values)[i] = (parts)[i]
#endif

/* The taps of output `i` that count towards a mean: those from COUNT_FROM to before COUNT_TO. */
#define COUNTED(A, i) \
    taps_between(ORIGIN(A, i, 0), DILATION_##A, TAPS_##A, COUNT_FROM_##A, COUNT_TO_##A)

FUNCTION int taps_between(int origin, int dilation, int taps, int from, int to) {
    const int first = CEIL_DIV(GREATER(from - origin, 0), dilation);
    const int end = LESSER(CEIL_DIV(GREATER(to - origin, 0), dilation), taps);
    return GREATER(end - first, 1);
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    const int top = ORIGIN(H, p.at[2], 0), left = ORIGIN(W, p.at[3], 0);
    const int corner = OFFSET_NCHW(X, p.at[0], p.at[1], top, left);
    const int lanes = lanes_before(Y_D1, p.at[1], WIDTH);
    part results[TILE_H][TILE_W][PARTS];
    EACH (i, TILE_H * TILE_W * PARTS)
        results[i / PARTS / TILE_W][i / PARTS % TILE_W][i % PARTS] = EMPTY;
    AWAIT_INPUTS();
    if (item >= ITEM_COUNT)
        return;

    EACH_ROW (row) {
        part pooled[TILE_W][PARTS];
        EACH (i, TILE_W * PARTS)
            pooled[i / PARTS][i % PARTS] = EMPTY;
        EACH_COLUMN (column) {
            const int dy = row * GRID_H, dx = column * GRID_W;
            const bool is_inside = is_within(top + dy, X_D2) && is_within(left + dx, X_D3);
            part cell[GREATER(PARTS, 4)];
            READ_CELL(cell, corner + dy * X_S2 + dx * X_S3, is_inside ? lanes : 0);
            EACH (x, TILE_W) {
                if (TAP(W, column, x) >= 0)
                    EACH (i, PARTS)
                        pooled[x][i] = POOL(pooled[x][i], cell[i]);
            }
        }
        EACH (y, TILE_H) {
            if (TAP(H, row, y) >= 0)
                EACH (i, TILE_W * PARTS)
                    results[y][i / PARTS][i % PARTS] =
                        POOL(results[y][i / PARTS][i % PARTS], pooled[i / PARTS][i % PARTS]);
        }
    }

    EACH (i, TILE_H * TILE_W) {
        const int y = p.at[2] + i / TILE_W, x = p.at[3] + i % TILE_W;
        const float scale = IS_MAX ? 1.0f : fast_reciprocal((float)COUNTED(H, y) * COUNTED(W, x));
        float values[WIDTH];
        EACH (j, PARTS)
            WIDEN(results[i / TILE_W][i % TILE_W], j, values);
        EACH (lane, WIDTH)
            values[lane] *= scale;
        if (y < Y_D2 && x < Y_D3)
            STORE(Y, OFFSET_NCHW(Y, p.at[0], p.at[1], y, x), values, WIDTH, lanes);
    }
}
