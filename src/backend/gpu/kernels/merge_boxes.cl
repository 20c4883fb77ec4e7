/* Lists the best KEPT survivors of each image, with a group for each. Its line is the scores in X.
 * They already lie in the order of the rows, so it only leaves out those below the cut. All
 * operands are dense. */
#define MEMBER_PITCH 1
#include "selection.h"

#define IMAGE ((int)GROUP_ID)
#define IMAGES X_D0
#define ROW_LENGTH Y_D3
#define RUN ROUNDS(MEMBER_COUNT) /* neighbouring members that one thread writes */

typedef struct {
    int before, all;
} row_counts;

/* Adds up the rows of the other images. */
FUNCTION void count_other_rows(CONTEXT, LOCAL row_counts *others) {
    if (THREAD_ID == 0)
        others->before = others->all = 0;
    BARRIER();
    NO_UNROLL
    for (int first = 0; first < IMAGES; first += THREADS) {
        const int image = first + THREAD_ID;
        if (image < IMAGES && image != IMAGE) {
            int count = 0;
            PARTLY_UNROLL
            for (int label = 0; label < CLASSES; label++)
                count += LESSER((uint)COUNTS[image * CLASSES + label], SLOTS);
            ATOMIC_ADD(&others->before, image < IMAGE ? LESSER(count, KEPT) : 0);
            ATOMIC_ADD(&others->all, LESSER(count, KEPT));
        }
    }
}

FUNCTION bool is_chosen(CONTEXT, const stock *survivors, rank cut, uint member) {
    return is_from(survivors, cut, rank_of(load_key(IN_CONTEXT, survivors->start, member), member));
}

FUNCTION void write_row(CONTEXT, int row, int member) {
    float values[ROW_LENGTH] = {(float)IMAGE, (float)(member / SLOTS)};
    EACH (field, X_D1)
        values[2 + field] = X[(IMAGE * X_D1 + field) * X_D2 + member];
    STORE(Y, row * ROW_LENGTH, values, ROW_LENGTH, ROW_LENGTH);
}

/* The groups share the rows past the `count` real ones. With none, each image has a row that holds
 * only its index. */
FUNCTION void write_padding(CONTEXT, int count) {
    NO_UNROLL
    for (uint first = count * ROW_LENGTH; first < Y_D2 * ROW_LENGTH; first += IMAGES * THREADS) {
        const uint i = first + IMAGE * THREADS + THREAD_ID;
        const bool is_index = count == 0 && i % ROW_LENGTH == 0 && i / ROW_LENGTH < IMAGES;
        const float value = is_index ? (float)(i / ROW_LENGTH) : -1.0f;
        STORE(Y, i, &value, 1, i < Y_D2 * ROW_LENGTH);
    }
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY selection_board board;
    LOCAL_ARRAY row_counts others;
    AWAIT_INPUTS();
    stock survivors;
    stock_above(IN_CONTEXT, IMAGE * X_D1 * X_D2, -FLOAT_INFINITY, &survivors);
    count_other_rows(IN_CONTEXT, &others);
#if KEPT < MEMBER_COUNT
    const rank cut = find_cut(IN_CONTEXT, &survivors, KEPT, KEPT, &board);
#else
    const rank cut = survivors.lowest;
#endif

    int own = 0, count;
    PARTLY_UNROLL
    for (int i = 0; i < RUN; i++)
        own += is_chosen(IN_CONTEXT, &survivors, cut, THREAD_ID * RUN + i);
    int row = count_earlier_parts(own, &count, board.sums);
    row += others.before;
    PARTLY_UNROLL
    for (int i = 0; i < RUN; i++) {
        if (is_chosen(IN_CONTEXT, &survivors, cut, THREAD_ID * RUN + i))
            write_row(IN_CONTEXT, row++, THREAD_ID * RUN + i);
    }
    write_padding(IN_CONTEXT, others.all + count);
}
