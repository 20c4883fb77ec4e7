/* The K best members of each line, for a large K. It finds the rank of the K-th a bit at a time,
 * lists in CHOSEN the members that reach it, and puts those in order by counting. */
#include "ranking.h"

FUNCTION int own_members_from(CONTEXT, position line, rank lowest) {
    int count = 0;
    EACH_MEMBER (member, MEMBER_COUNT) {
        const rank next = rank_of(IN_CONTEXT, line, LESSER(member, MEMBER_COUNT - 1));
        count += IS_MEMBER(member, MEMBER_COUNT) && !outranks(lowest, next);
    }
    return count;
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY int board[2 * THREADS];
    const position line = LINE_AT(LINE);
    GLOBAL int *chosen = CHOSEN + LINE % LINE_COUNT * K;
    AWAIT_INPUTS();

    rank lowest = {0, 0};
    int total;
    NO_UNROLL
    for (int bit = 8 * (int)sizeof(key) + TIE_BITS - 1; bit >= 0; bit--) {
        rank trial = lowest;
        if (bit >= TIE_BITS)
            trial.value |= (key)1 << (bit - TIE_BITS);
        else
            trial.tie |= 1u << bit;
        count_earlier_parts(own_members_from(IN_CONTEXT, line, trial), &total, board);
        lowest = total >= K ? trial : lowest;
    }

    int place = count_earlier_parts(own_members_from(IN_CONTEXT, line, lowest), &total, board);
    EACH_REAL_MEMBER (member, MEMBER_COUNT) {
        if (!outranks(lowest, rank_of(IN_CONTEXT, line, member)))
            chosen[place++] = member;
    }
    GLOBAL_BARRIER();

    EACH_REAL_MEMBER (i, K) {
        const rank own = rank_of(IN_CONTEXT, line, chosen[i]);
        int better = 0;
        PARTLY_UNROLL
        for (int j = 0; j < K; j++)
            better += outranks(rank_of(IN_CONTEXT, line, chosen[j]), own);
        write_member(IN_CONTEXT, line, better, chosen[i]);
    }
}
