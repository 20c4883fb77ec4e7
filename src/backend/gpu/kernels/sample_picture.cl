/* Resizes 8-bit RGB pictures by their tables of taps, and maps the colours to the network's
 * channels. A thread computes one pixel. */
#include "operands.h"

typedef struct {
    int offset[2];
    float weight[2];
} tap;

FUNCTION tap read_tap(CONTEXT, int picture, int index) {
    GLOBAL const int *words = TAPS + picture * TAPS_S0 + index * TAPS_S1;
    tap result;
    EACH (i, 2) {
        result.offset[i] = words[i * TAPS_S2];
        result.weight[i] = (float)words[(2 + i) * TAPS_S2] * (1.0f / TAP_ONE);
    }
    return result;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const int x = item % Y_D3, y = item / Y_D3 % Y_D2, picture = item / (Y_D2 * Y_D3);
    AWAIT_INPUTS();
    if (picture >= Y_D0)
        return;
    const tap row = read_tap(IN_CONTEXT, picture, y),
              column = read_tap(IN_CONTEXT, picture, Y_D2 + x);
    float rgb[3] = {0.0f, 0.0f, 0.0f};
    EACH (corner, 4) {
        const long wanted = (long)row.offset[corner / 2] + column.offset[corner % 2];
        const int offset = (int)GREATER(LESSER(wanted, PIXELS_D1 - 3), 0);
        const float weight = row.weight[corner / 2] * column.weight[corner % 2];
        EACH (color, 3)
            rgb[color] += weight * PIXELS[picture * PIXELS_S0 + (offset + color) * PIXELS_S1];
    }
    if (row.offset[0] < 0 || column.offset[0] < 0)
        rgb[0] = rgb[1] = rgb[2] = PADDING;
    const float map[3 * 4] = COLOR_MAP; /* for each channel: red, green, blue, and an offset */
    float channels[4];
    EACH (c, 4)
        channels[c] = c < Y_D1 ? map[4 * c] * rgb[0] + map[4 * c + 1] * rgb[1] +
                                     map[4 * c + 2] * rgb[2] + map[4 * c + 3]
                               : 0.0f;
    STORE(Y, OFFSET_NCHW(Y, picture, 0, y, x), channels, 4, Y_D1);
}
