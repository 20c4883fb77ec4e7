/* The mean of bilinear samples of X in each bin of BOXES, as in graph/ops/roi_align.c. A thread
 * computes one bin of WIDTH channels. */
#include "arithmetic.h"
#include "bilinear.h"

/* A bin's samples along H or W. `count` of them, `step` apart, may touch the picture. */
typedef struct {
    float first, step, total;
    int count;
} samples;

FUNCTION samples samples_of(float start, float end, int bin, int bins, int cells) {
    const float shift = IS_CENTRED ? 0.5f : 0.0f, low = start * SCALE - shift;
    const float span = end * SCALE - shift - low;
    const float width = quotient(IS_CENTRED ? span : fmax(span, 1.0f), (float)bins);
    samples s;
    s.total = SAMPLES ? (float)SAMPLES : fmax(ceil(width), 0.0f);
    s.count = SAMPLES;
    s.step = quotient(width, s.total);
    s.first = low + (float)bin * width + 0.5f * s.step;
    if (!SAMPLES) { /* leaves out those far outside; there are no more than two to a cell */
        const float skipped = fmax(floor((-1.0f - s.first) / s.step), 0.0f);
        s.first += skipped * s.step;
        const float before_end = fmax(((float)cells - s.first) / s.step + 2.0f, 0.0f);
        const float left = fmin(fmax(s.total - skipped, 0.0f), before_end);
        s.count = (int)fmin(left, 2.0f * (float)cells + 4.0f);
    }
    return s;
}

/* Up to one cell outside, a sample reads the edge; further out it adds nothing. */
FUNCTION bool find_place(samples s, int index, int cells, float *out_place) {
    const float place = s.first + (float)index * s.step;
    *out_place = fmin(fmax(place, 0.0f), (float)(cells - 1));
    return place >= -1.0f && place <= (float)cells;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    const uint item = GROUP_ID * THREADS + THREAD_ID;
    const position p = ITEM_AT(item);
    AWAIT_INPUTS();
    float box[4], sums[WIDTH] = {0.0f}, down, across;
    EACH (i, 4)
        LOAD(box + i, BOXES, p.at[0] * BOXES_S0 + i * BOXES_S1, 1, 1);
    const int image = LESSER(GREATER(IMAGES[p.at[0] * IMAGES_S0], 0), X_D0 - 1);
    const samples rows = samples_of(box[1], box[3], p.at[2], Y_D2, X_D2);
    const samples columns = samples_of(box[0], box[2], p.at[3], Y_D3, X_D3);
    for (int i = 0; i < rows.count; i++)
        for (int j = 0; j < columns.count; j++)
            if (find_place(rows, i, X_D2, &down) && find_place(columns, j, X_D3, &across))
                add_sample(IN_CONTEXT, sums, image, p.at[1], down, across);
    EACH (lane, WIDTH)
        sums[lane] /= fmax(rows.total * columns.total, 1.0f);
    if (item < ITEM_COUNT)
        STORE(Y, OFFSET(Y, p), sums, WIDTH, lanes_before(Y_D1, p.at[1], WIDTH));
}
