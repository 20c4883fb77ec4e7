/* BATCHES matrix products of ROW_COUNT x DEPTH by DEPTH x COLUMN_COUNT, tiled through local memory
 * and registers. The file that includes this says where the elements are:
 *
 *   row_source locate_row(batch, row)                  any row, also past the end, can be read
 *   read_left(CONTEXT, values, source, first, i)       LEFT_WIDTH values from depth first + i on
 *   read_right(CONTEXT, values, batch, k, first, i)    4 values from column first + i on
 *   write_result(CONTEXT, sums, batch, row, column)    4 sums along a row
 *
 * A group's threads form SLICES teams that each take a part of every stage, which keeps a small
 * product from leaving the device idle. */
#include "tiles.h"

/* Local memory, in float4: the left tile as [k][row], padded against bank conflicts, then the right
 * tile as [k][column]. There are BUFFERS of each. The teams' sums later pass through the same. */
#define LEFT_PITCH (GROUP_ROWS / 4 + 1)
#define RIGHT_PITCH (GROUP_COLUMNS / 4)
#define BUFFER_SIZE (STAGE * (LEFT_PITCH + RIGHT_PITCH))
#define LOCAL_SIZE GREATER(BUFFERS *BUFFER_SIZE, SLICES > 1 ? 4 * THREADS : 0)

#define RIGHT_SLOTS (RIGHT_PITCH * STAGE)
#define RIGHT_LOADS CEIL_DIV(RIGHT_SLOTS, THREADS)

typedef struct {
    float left[LEFT_LOADS][LEFT_WIDTH], right[RIGHT_LOADS][4];
} stage;

FUNCTION void fetch_left(CONTEXT, stage *next, const row_source *sources, uint k) {
    EACH (i, LEFT_LOADS) {
        if (IS_SLOT(i, LEFT_SLOTS))
            read_left(IN_CONTEXT, next->left[i], sources[i], k, LEFT_K(SLOT(i)));
    }
}

FUNCTION void fetch_right(CONTEXT, stage *next, uint batch, uint k, uint first_column) {
    EACH (i, RIGHT_LOADS) {
        if (IS_SLOT(i, RIGHT_SLOTS))
            read_right(IN_CONTEXT, next->right[i], batch, k + SLOT(i) / RIGHT_PITCH, first_column,
                       SLOT(i) % RIGHT_PITCH * 4);
    }
}

FUNCTION void publish(LOCAL float4 *buffer, const stage *next) {
    LOCAL float *left = (LOCAL float *)buffer;
    EACH (i, LEFT_LOADS) {
        if (IS_SLOT(i, LEFT_SLOTS))
            EACH (j, LEFT_WIDTH)
                left[(LEFT_K(SLOT(i)) + j) * (4 * LEFT_PITCH) + ROW_PLACE(LEFT_ROW(SLOT(i)))] =
                    next->left[i][j];
    }
    EACH (i, RIGHT_LOADS) {
        if (IS_SLOT(i, RIGHT_SLOTS))
            buffer[STAGE * LEFT_PITCH + SLOT(i)] = bundle(next->right[i]);
    }
}

FUNCTION void multiply(float sums[THREAD_ROWS][THREAD_COLUMNS], LOCAL const float4 *buffer) {
    const uint member = THREAD_ID % TEAM, first = THREAD_ID / TEAM;
    LOCAL const float4 *left = buffer + first * LEFT_PITCH + MEMBER_ROW(member);
    LOCAL const float4 *right =
        buffer + STAGE * LEFT_PITCH + first * RIGHT_PITCH + MEMBER_COLUMN(member);
    EACH (k, STAGE / SLICES) {
        float b[THREAD_COLUMNS];
        EACH (j, THREAD_COLUMNS / 4)
            spread(b + 4 * j, right[k * SLICES * RIGHT_PITCH + j * TEAM_COLUMNS]);
        add_products(sums, left + k * SLICES * LEFT_PITCH, b);
    }
}

/* Writes row `i` of a member's 4 x 4 block, whose team's part of the tile starts at row, column. */
FUNCTION void write_piece(CONTEXT, const float *sums, uint batch, uint row, uint column,
                          uint member, uint i) {
    row += BLOCK_ROW(member, i);
    column += MEMBER_COLUMN(member) * 4;
    if ((ROW_COUNT % GROUP_ROWS == 0 || row < ROW_COUNT) &&
        (COLUMN_COUNT % GROUP_COLUMNS == 0 || column < COLUMN_COUNT))
        write_result(IN_CONTEXT, sums, batch, row, column);
}

/* Adds up the teams' blocks that post_block has left in `board`, and writes them. */
FUNCTION void write_merged(CONTEXT, LOCAL const float4 *board, uint batch, uint row, uint column) {
    EACH (n, CEIL_DIV(4, SLICES)) {
        if (SLOT(n) >= 4 * TEAM)
            continue;
        float total[4] = {0.0f, 0.0f, 0.0f, 0.0f}, part[4];
        EACH (team, SLICES) {
            spread(part, board[team * 4 * TEAM + SLOT(n)]);
            EACH (j, 4)
                total[j] += part[j];
        }
        write_piece(IN_CONTEXT, total, batch, row, column, SLOT(n) % TEAM, SLOT(n) / TEAM);
    }
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float4 tiles[LOCAL_SIZE];
    const uint first_column = GROUP_ID % COLUMN_TILES * GROUP_COLUMNS;
    const uint first_row = GROUP_ID / COLUMN_TILES % ROW_TILES * GROUP_ROWS;
    const uint batch = GROUP_ID / (COLUMN_TILES * ROW_TILES) % BATCHES;
    row_source sources[LEFT_LOADS];
    EACH (i, LEFT_LOADS)
        sources[i] = locate_row(batch, first_row + LEFT_ROW(SLOT(i)));
    float sums[THREAD_ROWS][THREAD_COLUMNS];
    EACH (i, THREAD_ROWS * THREAD_COLUMNS)
        sums[i / THREAD_COLUMNS][i % THREAD_COLUMNS] = 0.0f;
    stage next;
    if (W_IS_CONSTANT)
        fetch_right(IN_CONTEXT, &next, batch, 0, first_column);
    AWAIT_INPUTS();
    if (!W_IS_CONSTANT)
        fetch_right(IN_CONTEXT, &next, batch, 0, first_column);
    fetch_left(IN_CONTEXT, &next, sources, 0);

    NO_UNROLL
    for (uint k = 0; k < DEPTH; k += STAGE) {
        LOCAL float4 *buffer = tiles + k / STAGE % BUFFERS * BUFFER_SIZE;
        publish(buffer, &next);
        BARRIER();
        if (k + STAGE < DEPTH) {
            fetch_left(IN_CONTEXT, &next, sources, k + STAGE);
            fetch_right(IN_CONTEXT, &next, batch, k + STAGE, first_column);
        }
        multiply(sums, buffer);
#if BUFFERS == 1
        BARRIER();
#endif
    }

    EACH (block, THREAD_ROWS * THREAD_COLUMNS / 16) {
        const int i = block / (THREAD_COLUMNS / 4) * 4, j = block % (THREAD_COLUMNS / 4) * 4;
        const uint row = first_row + i * TEAM_ROWS, column = first_column + j * TEAM_COLUMNS;
#if SLICES == 1
        EACH (n, 4)
            write_piece(IN_CONTEXT, &sums[i + n][j], batch, row, column, THREAD_ID, n);
#else
        post_block(tiles, sums, i, j);
        write_merged(IN_CONTEXT, tiles, batch, row, column);
#endif
    }
}
