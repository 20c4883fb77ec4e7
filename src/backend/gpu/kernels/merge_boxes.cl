/* Lists the best KEPT survivors of each image, with a group for each. Its line is the scores in X.
 * They already lie in the order of the rows, so it only leaves out those below the cut. All
 * operands are dense. */
#define MEMBER_PITCH 1
#define ABOVE (-FLOAT_INFINITY)
#include "selection.h"

#define IMAGE ((int)GROUP_ID)
#define IMAGES X_D0
#define ROW_LENGTH Y_D3
#define RUN ROUNDS(MEMBER_COUNT) /* neighbouring members that one thread lists */

typedef struct {
    int before, all;
} row_counts;

/* Adds up the rows of the other images, by the next barrier. Counts are bounded here because the
 * tuner's are noise. */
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

FUNCTION bool reaches(CONTEXT, uint member, rank cut) {
    const rank own = rank_of(load_key(IN_CONTEXT, IMAGE * X_S0, member), member);
    return member < MEMBER_COUNT && !outranks(cut, own);
}

/* Lists the members that reach the cut, in their order, and returns their count. */
FUNCTION int choose(CONTEXT, rank cut, GLOBAL int *out_chosen, LOCAL int *board) {
    int own = 0, count;
    PARTLY_UNROLL
    for (int i = 0; i < RUN; i++)
        own += reaches(IN_CONTEXT, PART * RUN + i, cut);
    out_chosen += count_earlier_parts(own, &count, board);
    PARTLY_UNROLL
    for (int i = 0; i < RUN; i++) {
        if (own && reaches(IN_CONTEXT, PART * RUN + i, cut))
            *out_chosen++ = PART * RUN + i;
    }
    GLOBAL_BARRIER();
    return count;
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
    open_stock(IN_CONTEXT, IMAGE * X_S0, &survivors);
    count_other_rows(IN_CONTEXT, &others);
#if KEPT < MEMBER_COUNT
    const rank cut = find_cut(IN_CONTEXT, &survivors, KEPT, KEPT, &board);
#else
    const rank cut = lowest_cut();
#endif
    GLOBAL int *chosen = CHOSEN + IMAGE * KEPT;
    const int count = choose(IN_CONTEXT, cut, chosen, board.sums);
    NO_UNROLL
    for (int first = 0; first < count; first += THREADS) {
        if (first + PART < count)
            write_row(IN_CONTEXT, others.before + first + PART, chosen[first + PART]);
    }
    write_padding(IN_CONTEXT, others.all + count);
}
