/* What the kernels that multiply matrices share. A group computes GROUP_ROWS x GROUP_COLUMNS
 * results, STAGE of the depth at a time. Its threads form teams that each cover that whole tile. A
 * member of one holds THREAD_ROWS x THREAD_COLUMNS sums, in blocks of 4 x 4. */
#include "operands.h"

#define TEAM_ROWS (GROUP_ROWS / THREAD_ROWS)
#define TEAM_COLUMNS (GROUP_COLUMNS / THREAD_COLUMNS)
#define TEAM (TEAM_ROWS * TEAM_COLUMNS)
#define ROW_TILES CEIL_DIV(ROW_COUNT, GROUP_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMN_COUNT, GROUP_COLUMNS)

/* The group shares out `slots` pieces of work, and SLOT(i) is a thread's i-th. */
#define SLOT(i) (THREAD_ID + (i)*THREADS)
#define IS_SLOT(i, slots) ((slots) % THREADS == 0 || SLOT(i) < (slots))

/* A slot of the left side is LEFT_WIDTH values along the depth. LEFT_RUN neighbouring threads load
 * along one row, before the next take the next row. */
#define LEFT_SLOTS (GROUP_ROWS * STAGE / LEFT_WIDTH)
#define LEFT_LOADS CEIL_DIV(LEFT_SLOTS, THREADS)
#define LEFT_ROW(slot) ((slot) / LEFT_RUN % GROUP_ROWS)
#define LEFT_K(slot) \
    (((slot) / (LEFT_RUN * GROUP_ROWS) * LEFT_RUN + (slot) % LEFT_RUN) * LEFT_WIDTH)

/* Neighbouring members write neighbouring memory. Where that goes along the rows, a block's four
 * rows are therefore TEAM_ROWS apart, and ROW_PLACE brings them together in local memory. */
#if ROWS_ARE_ADJACENT
#define MEMBER_ROW(member) ((member) % TEAM_ROWS)
#define MEMBER_COLUMN(member) ((member) / TEAM_ROWS)
#define BLOCK_ROW(member, i) (MEMBER_ROW(member) + (i)*TEAM_ROWS)
#define ROW_PLACE(row) \
    ((row) - (row) % (4 * TEAM_ROWS) + (row) % TEAM_ROWS * 4 + (row) / TEAM_ROWS % 4)
#else
#define MEMBER_ROW(member) ((member) / TEAM_COLUMNS)
#define MEMBER_COLUMN(member) ((member) % TEAM_COLUMNS)
#define BLOCK_ROW(member, i) (MEMBER_ROW(member) * 4 + (i))
#define ROW_PLACE(row) (row)
#endif

FUNCTION void spread(float *values, float4 all) {
    values[0] = all.x;
    values[1] = all.y;
    values[2] = all.z;
    values[3] = all.w;
}

FUNCTION float4 bundle(const float *values) {
    float4 all;
    all.x = values[0];
    all.y = values[1];
    all.z = values[2];
    all.w = values[3];
    return all;
}

/* One step along the depth. `left` points at the member's first four rows. */
FUNCTION void add_products(float sums[THREAD_ROWS][THREAD_COLUMNS], LOCAL const float4 *left,
                           const float *right) {
    float rows[THREAD_ROWS];
    EACH (i, THREAD_ROWS / 4)
        spread(rows + 4 * i, left[i * TEAM_ROWS]);
    EACH (i, THREAD_ROWS) {
        EACH (j, THREAD_COLUMNS)
            sums[i][j] += rows[i] * right[j];
    }
}

/* Shows the group each thread's block at `row`, `column` of its sums. The whole group calls it.
 * `board` is [team][row of the block][member]. */
FUNCTION void post_block(LOCAL float4 *board, float sums[THREAD_ROWS][THREAD_COLUMNS], int row,
                         int column) {
    BARRIER();
    EACH (i, 4)
        board[(THREAD_ID / TEAM * 4 + i) * TEAM + THREAD_ID % TEAM] =
            bundle(&sums[row + i][column]);
    BARRIER();
}
