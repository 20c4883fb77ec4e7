/* Draws the best members from a long line, in the order of ranking.h. The group shares one line,
 * and all its threads call each function. THREADS is at least 32. */
#include "ranking.h"

#define BATCH (THREADS - THREADS / 8) /* the most that take_best gives */
#define SORTED_RUN LESSER(THREADS, 64)
#define KEEPS_KEYS (ROUNDS(MEMBER_COUNT) * sizeof(key) <= 256) /* in registers */

/* What a thread knows of the line. */
typedef struct {
    int start; /* in X */
    key own[KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 1];
    int taken;
    rank last_taken;
} stock;

/* In local memory, aligned for wide accesses. */
typedef struct __attribute__((aligned(16))) {
    rank best[THREADS], runs[THREADS];
    int bins[THREADS], sums[2 * THREADS];
    int digit, reached, listed;
} selection_board;

FUNCTION void open_stock(CONTEXT, int start, stock *out_stock) {
    const rank above_all = {~0u, ~(key)0};
    out_stock->start = start;
    out_stock->taken = 0;
    out_stock->last_taken = above_all;
    EACH (round, KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 0)
        out_stock->own[round] = load_key(IN_CONTEXT, start, round * THREADS + PART);
}

/* The cut that all members reach, if they take part. */
FUNCTION rank lowest_cut(void) {
#ifdef ABOVE
    const rank cut = {1, key_of(ABOVE) + 1};
#else
    const rank cut = {1, 0};
#endif
    return cut;
}

/* Returns whether this thread has a member in that round. */
FUNCTION bool read_own(CONTEXT, const stock *from, uint round, rank *out_rank) {
    const uint member = round * THREADS + PART;
    const key value = KEEPS_KEYS ? from->own[round] : load_key(IN_CONTEXT, from->start, member);
    *out_rank = rank_of(value, member);
    return member < MEMBER_COUNT;
}

/* Visits the ranks of this thread's members. Kept keys need the whole loop unrolled. */
#define AT_ONCE (KEEPS_KEYS ? ROUNDS(MEMBER_COUNT) : 8)
#define EACH_OWN(next, from)                                                \
    NO_UNROLL                                                               \
    for (uint first_ = 0; first_ < ROUNDS(MEMBER_COUNT); first_ += AT_ONCE) \
        EACH (i_, AT_ONCE)                                                  \
            if (read_own(IN_CONTEXT, from, first_ + i_, &(next)))

/* A radix selection goes through the digits of the value, and then of the tie. Each thread has the
 * bin of one digit, the first thread that of the highest. */
#define BITS_IN(x) (32 - (int)clz((uint)(x)))
#define DIGIT_BITS BITS_IN(THREADS - 1)

/* Counts the members that reach the cut, by how many steps of 2^shift they lie above it. */
FUNCTION void fill_bins(CONTEXT, const stock *from, rank cut, bool is_in_tie, int shift,
                        LOCAL int *bins) {
    rank next;
    EACH_OWN (next, from) {
        const uint in_tie = next.value > cut.value ? ~0u : next.tie - cut.tie;
        const key above = is_in_tie ? in_tie : next.value - cut.value;
        if (is_in_tie ? !outranks(cut, next) : next.value >= cut.value)
            ATOMIC_ADD(bins + THREADS - 1 - LESSER(above >> shift, THREADS - 1), 1);
    }
}

/* A rank that `least` to `most` members reach, or all of them if there are fewer. */
FUNCTION rank find_cut(CONTEXT, const stock *from, int least, int most,
                       LOCAL selection_board *board) {
    rank cut = lowest_cut();
    bool is_in_tie = false;
    int shift = 8 * sizeof(key);
    NO_UNROLL
    for (int reached = most + 1; reached > most;) {
        is_in_tie |= shift == 0;
        shift = max((shift ? shift : BITS_IN(MEMBER_COUNT)) - DIGIT_BITS, 0);
        board->bins[THREAD_ID] = 0;
        BARRIER();
        if (is_in_tie) /* apart, since this is rare and takes twice the work */
            fill_bins(IN_CONTEXT, from, cut, true, shift, board->bins);
        else
            fill_bins(IN_CONTEXT, from, cut, false, shift, board->bins);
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

/* Lists the members that reach the cut and are not yet taken, in any order. */
FUNCTION void list_members(CONTEXT, const stock *from, rank cut, LOCAL selection_board *board) {
    rank next;
    int count = 0;
    EACH_OWN (next, from)
        count += !outranks(cut, next) && outranks(from->last_taken, next);
    LOCAL rank *place = board->best + ATOMIC_ADD(&board->listed, count);
    EACH_OWN (next, from) {
        if (!outranks(cut, next) && outranks(from->last_taken, next))
            *place++ = next;
    }
    BARRIER();
}

/* A binary search of a run, whose best rank is first. */
FUNCTION int count_better(LOCAL const rank *run, rank own) {
    int better = 0;
    UNROLL
    for (int step = SORTED_RUN / 2; step > 0; step /= 2)
        better += outranks(run[better + step - 1], own) ? step : 0;
    return better + outranks(run[better], own);
}

/* A thread finds its rank's place within a run by counting, and then searches all the runs. */
FUNCTION void sort_list(int count, LOCAL selection_board *board) {
    const rank own = board->best[THREAD_ID];
    const int first = THREAD_ID - THREAD_ID % SORTED_RUN;
    if (THREAD_ID < count) {
        int place = first;
        PARTLY_UNROLL
        for (int i = first; i < LESSER(first + SORTED_RUN, count); i++)
            place += outranks(board->best[i], own);
        board->runs[place] = own;
    } else {
        const rank below_all = {0, 0};
        board->runs[THREAD_ID] = below_all;
    }
    BARRIER();
    if (THREAD_ID < count) {
        int place = 0;
        NO_UNROLL
        for (int run = 0; run < count; run += SORTED_RUN)
            place += count_better(board->runs + run, own);
        board->best[place] = own;
    }
    BARRIER();
}

/* Puts the next `wanted` members, at most BATCH, in `board->best`, in order. Returns how many there
 * were. A rough cut takes fewer digits to find, and sorting then trims it. */
FUNCTION int take_best(CONTEXT, stock *from, int wanted, LOCAL selection_board *board) {
    if (THREAD_ID == 0)
        board->listed = 0;
    const int least = from->taken + wanted;
    const rank cut = find_cut(IN_CONTEXT, from, least, least + THREADS - BATCH, board);
    list_members(IN_CONTEXT, from, cut, board);
    const int listed = board->listed, count = LESSER(listed, wanted);
    sort_list(listed, board);
    from->taken += count;
    if (count)
        from->last_taken = board->best[count - 1];
    return count;
}
