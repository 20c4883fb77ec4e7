/* Work on lines: the sets of elements that some result is drawn from. A group takes ACROSS lines,
 * and shares each among ALONG threads, its parts. Both are powers of two. Neighbouring threads have
 * neighbouring parts if PARTS_ARE_ADJACENT, else neighbouring lines, whichever coalesces. */
#include "arithmetic.h"

#ifndef ALONG /* a group for each line */
#define ALONG THREADS
#define PARTS_ARE_ADJACENT 1
#define WIDTH 1
#endif

#define ACROSS (THREADS / ALONG)
#define PART_PITCH (PARTS_ARE_ADJACENT ? 1 : ACROSS)
#define ROW_PITCH (THREADS + PART_PITCH % 32) /* in local memory: rows start in different banks */
#define PART (THREAD_ID / PART_PITCH % ALONG)
#define LINE (GROUP_ID * ACROSS + THREAD_ID / (PARTS_ARE_ADJACENT ? ALONG : 1) % ACROSS)

/* Visits this thread's members of a line of `count`. The last round may run past the end. Rounds
 * are unrolled, so that several loads are in flight. */
#define ROUNDS(count) CEIL_DIV(count, ALONG)
#define EACH_MEMBER(member, count) \
    PARTLY_UNROLL                  \
    for (uint round_ = 0, member = PART; round_ < ROUNDS(count); round_++, member += ALONG)
#define IS_MEMBER(member, count) ((count) % ALONG == 0 || (member) < (count))

/* The same for the members that exist, and only in lines that do. Every thread goes round equally
 * often: PoCL 3 miscompiles some loops that do not, in kernels with barriers. */
#define EACH_REAL_MEMBER(member, count)                                                     \
    NO_UNROLL                                                                               \
    for (uint round_ = 0, member = PART; round_ < ROUNDS(count); round_++, member += ALONG) \
        if (LINE < LINE_COUNT && IS_MEMBER(member, count))

enum {
    BY_SUM,
    BY_PRODUCT,
    BY_MAX,
    BY_MIN
};

FUNCTION number neutral(int by) {
    return by == BY_MAX ? SMALLEST_NUMBER : by == BY_MIN ? LARGEST_NUMBER : by == BY_PRODUCT;
}

FUNCTION number merge(int by, number a, number b) {
    if (by == BY_MAX || by == BY_MIN)
        return by == BY_MAX ? larger(a, b) : smaller(a, b);
    return by == BY_SUM ? WRAPPING(a, +, b) : WRAPPING(a, *, b);
}

/* How many partial results the first of two levels leaves. */
#define FAN (ALONG >= 256 ? 16 : ALONG >= 64 ? 8 : ALONG >= 16 ? 4 : 1)

/* Merges the first `from` parts of each of a line's `count` rows into the first `to`. The parts
 * share this work out. */
FUNCTION void merge_level(int by, LOCAL number *line, int count, int from, int to) {
    EACH (round, CEIL_DIV(count * to, ALONG)) {
        const uint job = round * ALONG + PART;
        if (job >= count * to)
            continue;
        LOCAL number *first = line + job / to * ROW_PITCH + job % to * PART_PITCH;
        number result = *first;
        EACH (i, from / to - 1)
            result = merge(by, result, first[(i + 1) * to * PART_PITCH]);
        *first = result;
    }
    BARRIER();
}

/* Gives every part of a line the merged values of all, in an order that never changes. The whole
 * group calls it. `board` has `count` rows of ROW_PITCH numbers. */
FUNCTION void merge_parts(int by, number *values, int count, LOCAL number *board) {
#if ALONG > 1
    LOCAL number *line = board + THREAD_ID - PART * PART_PITCH;
    BARRIER();
    EACH (i, count)
        board[i * ROW_PITCH + THREAD_ID] = values[i];
    BARRIER();
#if FAN > 1
    merge_level(by, line, count, ALONG, FAN);
#endif
    merge_level(by, line, count, FAN > 1 ? FAN : ALONG, 1);
    EACH (i, count)
        values[i] = line[i * ROW_PITCH];
#endif
}

/* The same for a thread's WIDTH lanes. They are neighbouring members of one line if parts are
 * adjacent, and else of neighbouring lines. */
#define RESULTS (PARTS_ARE_ADJACENT ? 1 : WIDTH)
#define LINE_LENGTH (MEMBER_COUNT * (WIDTH / RESULTS))
#define LANES_OF(line) \
    (PARTS_ARE_ADJACENT ? WIDTH : lanes_before(LANE_COUNT, (line).at[LANE_AXIS], WIDTH))

FUNCTION void merge_lanes(int by, number *values, LOCAL number *board) {
    EACH (lane, WIDTH - RESULTS)
        values[0] = merge(by, values[0], values[1 + lane]);
    merge_parts(by, values, RESULTS, board);
    EACH (lane, WIDTH - RESULTS)
        values[1 + lane] = values[0];
}

/* Adds to each number those before it, and returns the last. */
FUNCTION int accumulate(LOCAL int *numbers, int count) {
    int sum = 0;
    EACH (i, count)
        numbers[i] = sum += numbers[i];
    return sum;
}

/* For a group with one line: the sum of `count` over the earlier parts, and over all of them. The
 * whole group calls it. `board` has room for two ints a thread. */
FUNCTION int count_earlier_parts(int count, int *out_total, LOCAL int *board) {
    LOCAL int *block_sums = board + THREADS;
    BARRIER();
    board[PART] = count;
    BARRIER();
    if (PART < THREADS / FAN)
        block_sums[PART] = accumulate(board + PART * FAN, FAN);
    BARRIER();
    if (PART == 0)
        accumulate(block_sums, THREADS / FAN);
    BARRIER();
    *out_total = block_sums[THREADS / FAN - 1];
    return (PART < FAN ? 0 : block_sums[PART / FAN - 1]) + board[PART] - count;
}
