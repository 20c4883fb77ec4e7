/* Work on lines: the sets of elements that some result is drawn from. A group takes ACROSS lines,
 * and shares each among ALONG threads, its parts. Both are powers of two. Neighbouring threads have
 * neighbouring parts if PARTS_ARE_ADJACENT, else neighbouring lines, whichever coalesces. */
#include "arithmetic.h"

#define ACROSS (THREADS / ALONG)
#define PART_PITCH (PARTS_ARE_ADJACENT ? 1 : ACROSS)
#define PART (THREAD_ID / PART_PITCH % ALONG)
#define LINE (GROUP_ID * ACROSS + THREAD_ID / (PARTS_ARE_ADJACENT ? ALONG : 1) % ACROSS)

/* Visits this thread's members of a line of `count`. The last round may run past the end. Rounds
 * are unrolled, so that several loads are in flight. */
#define ROUNDS(count) CEIL_DIV(count, ALONG)
#define EACH_MEMBER(member, count) \
    PARTLY_UNROLL                  \
    for (uint round_ = 0, member = PART; round_ < ROUNDS(count); round_++, member += ALONG)
#define IS_MEMBER(member, count) ((count) % ALONG == 0 || (member) < (count))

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

/* The parts that merge in the first of two levels. */
#define FAN (ALONG >= 256 ? 16 : ALONG >= 64 ? 8 : ALONG >= 16 ? 4 : 1)

/* Gives every part of a line the merged values of all, in an order that never changes. The whole
 * group calls it. `board` has room for `count` numbers a thread. */
FUNCTION void merge_parts(int by, number *values, int count, LOCAL number *board) {
#if ALONG > 1
    LOCAL number *own = board + THREAD_ID, *line = own - PART * PART_PITCH;
    BARRIER();
    EACH (i, count)
        own[i * THREADS] = values[i];
    BARRIER();
    if (PART < FAN) {
        EACH (i, count) {
            EACH (j, ALONG / FAN - 1)
                values[i] = merge(by, values[i], own[i * THREADS + (j + 1) * FAN * PART_PITCH]);
            own[i * THREADS] = values[i];
        }
    }
    BARRIER();
    EACH (i, count) {
        values[i] = line[i * THREADS];
        EACH (j, FAN - 1)
            values[i] = merge(by, values[i], line[i * THREADS + (j + 1) * PART_PITCH]);
    }
#endif
}

/* The sum of `count` over the line's earlier parts, and over all of them. The whole group calls it.
 * `board` has room for two ints a thread. */
FUNCTION int count_earlier_parts(int count, int *out_total, LOCAL int *board) {
    LOCAL int *counts = board + THREAD_ID - PART * PART_PITCH, *block_sums = counts + THREADS;
    const uint block = PART / FAN;
    int earlier = 0;
    BARRIER();
    board[THREAD_ID] = count;
    BARRIER();
    EACH (i, FAN)
        earlier += block * FAN + i < PART ? counts[(block * FAN + i) * PART_PITCH] : 0;
    if (PART % FAN == FAN - 1)
        block_sums[block * PART_PITCH] = earlier + count;
    BARRIER();
    *out_total = 0;
    EACH (i, ALONG / FAN) {
        earlier += i < block ? block_sums[i * PART_PITCH] : 0;
        *out_total += block_sums[i * PART_PITCH];
    }
    return earlier;
}
