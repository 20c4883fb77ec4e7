/* Decodes the boxes that pass a threshold into a compact list, with one group for each picture.
 * A thread takes a run of boxes. It first counts their candidates, and once it knows how many come
 * before its own, writes them. So the order is the same on every run. */
#define LINE_COUNT Y_D0
#include "lines.h"

#define CELLS (GRID_H * GRID_W)
#define BOXES (ANCHORS_D0 * CELLS)
#define RUN CEIL_DIV(BOXES, THREADS)
#define CAPACITY (Y_D1 - 1)
#define PICTURE ((int)GROUP_ID)

/* `index` counts the picture's elements in C order. */
FUNCTION float entry(CONTEXT, uint index) {
    const position p = {{PICTURE, (int)(index / (X_D2 * X_D3 * X_D4 * X_D5)),
                         (int)(index / (X_D3 * X_D4 * X_D5) % X_D2),
                         (int)(index / (X_D4 * X_D5) % X_D3), (int)(index / X_D5 % X_D4),
                         (int)(index % X_D5)}};
    float value;
    LOAD(&value, X, OFFSET(X, p), 1, 1);
    return value;
}

FUNCTION void write_row(CONTEXT, int row, const float *values) {
    STORE(Y, PICTURE * Y_S0 + row * Y_S1, values, 6, 6);
}

/* Fills the centre and the size. */
FUNCTION void decode(CONTEXT, int anchor, int cell, float *candidate) {
    EACH (axis, 2) {
        float centre = entry(IN_CONTEXT, BOX(anchor, cell, axis));
        float size = entry(IN_CONTEXT, BOX(anchor, cell, 2 + axis)), unit;
        if (CENTRE_IS_LOGISTIC)
            centre = 1.0f / (1.0f + exp(-centre));
        const int place = axis ? cell / GRID_W : cell % GRID_W;
        if (!CENTRE_IS_PLAIN)
            centre = ((float)place + centre) * (axis ? CELL_H : CELL_W);
        if (!SIZE_IS_PLAIN)
            size = SIZE_IS_SQUARED ? size * size : exp(size);
        LOAD(&unit, ANCHORS, anchor * ANCHORS_S0 + axis * ANCHORS_S1, 1, 1);
        candidate[2 + axis] = size * unit;
        candidate[axis] = centre + POINT_OFFSET * candidate[2 + axis];
    }
}

FUNCTION int best_class(CONTEXT, int anchor, int cell) {
    int best = 0;
    float best_score = entry(IN_CONTEXT, SCORE(anchor, cell, 0));
    PARTLY_UNROLL
    for (int c = 1; c < CLASSES; c++) {
        const float score = entry(IN_CONTEXT, SCORE(anchor, cell, c));
        best = score > best_score ? c : best;
        best_score = score > best_score ? score : best_score;
    }
    return best;
}

/* Returns how many candidates the box has. With `writes`, the first goes to `row` of the page. */
FUNCTION int select_box(CONTEXT, int box, bool writes, long row) {
    const int anchor = box / CELLS, cell = box % CELLS;
    float confidence = HAS_OBJECTNESS ? entry(IN_CONTEXT, OBJECTNESS(anchor, cell, 0)) : 1.0f;
    if (HAS_OBJECTNESS && !(confidence > OBJECTNESS_THRESHOLD))
        return 0;
    float doubt = 0.0f;
    EACH (i, 4)
        doubt += HAS_UNCERTAINTY ? 0.25f * entry(IN_CONTEXT, UNCERTAINTY(anchor, cell, i)) : 0.0f;
    confidence *= 1.0f - doubt;
    float candidate[6];
    if (writes)
        decode(IN_CONTEXT, anchor, cell, candidate);
    const int first = BEST_CLASS_ONLY ? best_class(IN_CONTEXT, anchor, cell) : 0;
    int count = 0;
    PARTLY_UNROLL
    for (int c = first; c < (BEST_CLASS_ONLY ? first + 1 : CLASSES); c++) {
        candidate[4] = confidence * entry(IN_CONTEXT, SCORE(anchor, cell, c));
        candidate[5] = (float)c;
        const bool passes = candidate[4] > THRESHOLD;
        if (writes && passes && row + count >= 0 && row + count < CAPACITY)
            write_row(IN_CONTEXT, 1 + (int)(row + count), candidate);
        count += passes;
    }
    return count;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY int board[2 * THREADS] __attribute__((aligned(16)));
    const int start = THREAD_ID * RUN;
    AWAIT_INPUTS();
    int own = 0, first = BOXES; /* the first of its boxes that has a candidate */
    for (int i = 0; i < RUN; i++) {
        own += start + i < BOXES ? select_box(IN_CONTEXT, start + i, false, 0) : 0;
        first = own ? LESSER(first, start + i) : first;
    }
    int total, written = 0;
    const int before = count_earlier_parts(own, &total, board);
    const long skipped = (long)GREATER(PAGE[PICTURE * PAGE_S0], 0) * CAPACITY;
    for (int i = 0; i < RUN; i++) {
        if (start + i >= first && written < own)
            written += select_box(IN_CONTEXT, start + i, true, before + written - skipped);
    }

    EACH_REAL_MEMBER (row, 1 + CAPACITY) {
        const float values[6] = {row ? 0.0f : (float)total};
        if (row == 0 || row > total - skipped)
            write_row(IN_CONTEXT, row, values);
    }
}
