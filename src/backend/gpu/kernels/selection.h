/* Draws the best members from a long line, in the order of ranking.h. The group shares one line,
 * and all its threads call each function. THREADS is at least 32. */
#include "ranking.h"

#define BATCH (THREADS - THREADS / 8)                          /* the most that take_best gives */
#define KEEPS_KEYS (ROUNDS(MEMBER_COUNT) * sizeof(key) <= 256) /* in registers */

/* The members that are still to be had: from `lowest` up to, but without, `limit`. */
typedef struct {
    int start;
    rank lowest, limit;
    key own[KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 1];
} stock;

typedef struct {
    rank listed[THREADS], best[THREADS];
    int bins[THREADS], sums[2 * THREADS];
    int digit, reached, listed_count;
} selection_board;

FUNCTION void stock_all(CONTEXT, int start, stock *out_stock) {
    const rank lowest = {1, 0}, limit = {~0u, ~(key)0};
    out_stock->start = start;
    out_stock->lowest = lowest;
    out_stock->limit = limit;
    EACH (round, KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 0)
        out_stock->own[round] = load_key(IN_CONTEXT, start, round * THREADS + THREAD_ID);
}

/* Only floats that exceed the threshold, which leaves out NaN. */
FUNCTION void stock_above(CONTEXT, int start, number threshold, stock *out_stock) {
    stock_all(IN_CONTEXT, start, out_stock);
    out_stock->lowest.value = key_of(threshold) + 1;
    out_stock->limit.tie = 0;
}

FUNCTION bool is_from(const stock *from, rank cut, rank r) {
    return !outranks(cut, r) && outranks(from->limit, r);
}

/* Visits this thread's members that are in stock and reach `cut`. A few at a time, if their keys
 * are read afresh. */
#define AT_ONCE (KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 8)
#define EACH_FROM(next, from, cut)                                          \
    NO_UNROLL                                                               \
    for (uint first_ = 0; first_ < ROUNDS(MEMBER_COUNT); first_ += AT_ONCE) \
        EACH (i_, AT_ONCE)                                                  \
            if (is_from(from, cut, next = rank_in_round(IN_CONTEXT, from, first_, i_)))

FUNCTION rank rank_in_round(CONTEXT, const stock *from, uint first, int i) {
    const uint member = (first + i) * THREADS + THREAD_ID;
    return rank_of(KEEPS_KEYS ? from->own[i] : load_key(IN_CONTEXT, from->start, member), member);
}

/* A radix selection goes through the digits of the value, and then of the tie. Each thread has the
 * bin of one digit, the first thread that of the highest. */
#define BITS_IN(x) (32 - (int)clz((uint)(x)))
#define DIGIT_BITS BITS_IN(THREADS - 1)

/* How many steps of 2^shift a rank lies above the cut. */
FUNCTION int digit_of(rank r, rank cut, bool is_in_tie, int shift) {
    if (is_in_tie && r.value > cut.value)
        return THREADS - 1;
    const key above = is_in_tie ? r.tie - cut.tie : r.value - cut.value;
    return (int)LESSER(above >> shift, THREADS - 1);
}

/* A rank that `least` to `most` members of the stock reach, or all of them if there are fewer. */
FUNCTION rank find_cut(CONTEXT, const stock *from, int least, int most,
                       LOCAL selection_board *board) {
    rank cut = from->lowest, next;
    bool is_in_tie = false;
    int shift = 8 * sizeof(key);
    NO_UNROLL
    for (int reached = most + 1; reached > most;) {
        is_in_tie |= shift == 0;
        shift = max((shift ? shift : BITS_IN(MEMBER_COUNT)) - DIGIT_BITS, 0);
        board->bins[THREAD_ID] = 0;
        BARRIER();
        EACH_FROM (next, from, cut)
            ATOMIC_ADD(&board->bins[THREADS - 1 - digit_of(next, cut, is_in_tie, shift)], 1);
        BARRIER();
        const int own = board->bins[THREAD_ID];
        const int higher = count_earlier_parts(own, &reached, board->sums);
        if (higher < least && higher + own >= least) {
            board->digit = THREADS - 1 - THREAD_ID;
            board->reached = higher + own;
        }
        BARRIER();
        if (reached > most) {
            cut.value += is_in_tie ? 0 : (key)board->digit << shift;
            cut.tie += is_in_tie ? (uint)board->digit << shift : 0;
            reached = board->reached;
        }
    }
    return cut;
}

/* Moves the `wanted` best of the stock, at most BATCH, to `board->best`, in order. Returns their
 * count. A rough cut takes fewer digits to find, and sorting then trims it. */
FUNCTION int take_best(CONTEXT, stock *from, int wanted, LOCAL selection_board *board) {
    if (THREAD_ID == 0)
        board->listed_count = 0;
    const rank cut = find_cut(IN_CONTEXT, from, wanted, wanted + THREADS - BATCH, board);
    rank next;
    EACH_FROM (next, from, cut)
        board->listed[ATOMIC_ADD(&board->listed_count, 1)] = next;
    BARRIER();
    const int listed = board->listed_count;
    if (THREAD_ID < listed) {
        const rank own = board->listed[THREAD_ID];
        int better = 0;
        PARTLY_UNROLL
        for (int i = 0; i < listed; i++)
            better += outranks(board->listed[i], own);
        board->best[better] = own;
    }
    BARRIER();
    const int count = LESSER(listed, wanted);
    if (count)
        from->limit = board->best[count - 1];
    return count;
}
