/* A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3), which takes 16 products where 36 would do it
 * directly. A row is a patch: 2 x 2 outputs, and the 4 x 4 inputs under them. Patches and filters
 * are both transformed into 16 points, and each point is a matrix product over the channels.
 *
 * Each point has SLICES teams. No two teams use the same weights, so those go straight to
 * registers, AHEAD steps before they are needed. W is [panel][channel][point][PANEL]. */
#define WIDTH 4
#include "conv.h"
#include "tiles.h"

#define POINTS 16
#define PATCHES_H CEIL_DIV(Y_D2, 2)
#define PATCHES_W CEIL_DIV(Y_D3, 2)
#define STAGES CEIL_DIV(IN_PER_GROUP, STAGE)
#define STEPS (STAGE / SLICES)
#define STAGE_WEIGHTS (STAGE * POINTS * PANEL)

/* Local memory, in float4: BUFFERS stages as [channel][point][row], padded against bank conflicts.
 * The teams' sums later pass through the same. */
#define POINT_PITCH (GROUP_ROWS / 4)
#define CHANNEL_PITCH (POINTS * POINT_PITCH + 1)
#define BUFFER_SIZE (STAGE * CHANNEL_PITCH)
#define LOCAL_SIZE GREATER(BUFFERS *BUFFER_SIZE, 4 * THREADS)

/* Of a patch's first output. Rows past the end wrap around. */
FUNCTION position locate_patch(uint row) {
    const position p = {{(int)(row / (PATCHES_H * PATCHES_W) % Y_D0), 0,
                         (int)(row / PATCHES_W % PATCHES_H * 2), (int)(row % PATCHES_W * 2)}};
    return p;
}

/* Channels past the end repeat the last one, and meet weights of zero. */
FUNCTION void fetch_patches(CONTEXT, float patches[LEFT_LOADS][POINTS], uint first_row, uint group,
                            uint stage) {
    EACH (i, LEFT_LOADS) {
        const position p = locate_patch(first_row + LEFT_ROW(SLOT(i)));
        const int top = p.at[2] - PAD_H, left = p.at[3] - PAD_W;
        const uint k = stage * STAGE + LEFT_K(SLOT(i)) % STAGE;
        const int channel =
            group * IN_PER_GROUP + (IN_PER_GROUP % STAGE ? LESSER(k, IN_PER_GROUP - 1) : k);
        GLOBAL const X_TYPE *corner = X + OFFSET_NCHW(X, p.at[0], channel, top, left);
        EACH (cell, POINTS) {
            READ(X_TYPE, &patches[i][cell], corner + OFFSET_NCHW(X, 0, 0, cell / 4, cell % 4), 1,
                 is_within(top + cell / 4, X_D2) && is_within(left + cell % 4, X_D3));
        }
    }
}

/* The input's transform along one axis, of four values `pitch` apart. */
FUNCTION void transform_inputs(float *values, int pitch) {
    const float a = values[0], b = values[pitch], c = values[2 * pitch], d = values[3 * pitch];
    values[0] = a - c;
    values[pitch] = b + c;
    values[2 * pitch] = c - b;
    values[3 * pitch] = b - d;
}

FUNCTION void publish_patches(LOCAL float4 *buffer, float patches[LEFT_LOADS][POINTS]) {
    EACH (i, LEFT_LOADS) {
        EACH (line, 4)
            transform_inputs(patches[i] + 4 * line, 1);
        EACH (line, 4)
            transform_inputs(patches[i] + line, 4);
        LOCAL float *first = (LOCAL float *)(buffer + LEFT_K(SLOT(i)) * CHANNEL_PITCH) +
                             ROW_PLACE(LEFT_ROW(SLOT(i)));
        if (IS_SLOT(i, LEFT_SLOTS))
            EACH (point, POINTS)
                first[point * GROUP_ROWS] = patches[i][point];
    }
}

/* `first` points at the thread's weights for the first step of a stage. */
FUNCTION void fetch_weights(float *weights, GLOBAL const float *first, int step_in_stage) {
    EACH (j, THREAD_COLUMNS / 4) {
        read_f32(weights + 4 * j,
                 first + step_in_stage * (SLICES * POINTS * PANEL) + 4 * j * TEAM_COLUMNS, 4, true);
    }
}

/* Waits for the group's patches, and adds their products. Compilers put loads off to save
 * registers, but not past a barrier. A small layer has no other groups to cover the delay, so there
 * the next stage's weights are all asked for first. */
FUNCTION void multiply_stage(float sums[THREAD_ROWS][THREAD_COLUMNS], LOCAL const float4 *rows,
                             float weights[AHEAD][THREAD_COLUMNS], GLOBAL const float *current,
                             GLOBAL const float *next) {
#if SLICES > 1 && AHEAD == STEPS
    float held[STEPS][THREAD_COLUMNS];
    EACH (k, STEPS) {
        EACH (j, THREAD_COLUMNS)
            held[k][j] = weights[k][j];
        fetch_weights(weights[k], next, k);
    }
    BARRIER();
    EACH (k, STEPS)
        add_products(sums, rows + k * SLICES * CHANNEL_PITCH, held[k]);
#else
    BARRIER();
    EACH (k, STEPS) {
        add_products(sums, rows + k * SLICES * CHANNEL_PITCH, weights[k % AHEAD]);
        fetch_weights(weights[k % AHEAD], k + AHEAD < STEPS ? current : next, (k + AHEAD) % STEPS);
    }
#endif
}

/* Along one axis, output 0 is points 0 + 1 + 2, and output 1 is points 1 - 2 - 3. */
FUNCTION float sign_of(uint output, int term) {
    return output && term ? -1.0f : 1.0f;
}

/* Turns the blocks that post_block has left in `board` into outputs. A slot is four channels of one
 * pixel. The teams' part of the tile starts at `row` and `column`. */
FUNCTION void write_pixels(CONTEXT, LOCAL const float4 *board, uint group, uint row, uint column) {
    if (!IS_SLOT(0, POINTS * TEAM))
        return;
    const uint member = THREAD_ID / (ROWS_ARE_ADJACENT ? 2 : 1) % TEAM;
    const uint x = THREAD_ID / (ROWS_ARE_ADJACENT ? 1 : TEAM) % 2;
    const uint i = THREAD_ID / (2 * TEAM) % 4, y = THREAD_ID / (8 * TEAM);
    LOCAL const float4 *first = board + ((4 * y + x) * 4 + i) * TEAM + member;
    float total[4] = {0.0f, 0.0f, 0.0f, 0.0f}, part[4];
    EACH (n, 9 * SLICES) {
        const int slice = n / 9, term_y = n / 3 % 3, term_x = n % 3;
        spread(part, first[(slice * POINTS + 4 * term_y + term_x) * 4 * TEAM]);
        EACH (j, 4)
            total[j] += sign_of(y, term_y) * sign_of(x, term_x) * part[j];
    }

    row += BLOCK_ROW(member, i);
    column += MEMBER_COLUMN(member) * 4;
    position p = locate_patch(row);
    p.at[1] = group * OUT_PER_GROUP + column;
    p.at[2] += y;
    p.at[3] += x;
    if (row >= ROW_COUNT || column >= COLUMN_COUNT || p.at[2] >= Y_D2 || p.at[3] >= Y_D3)
        return;
    const int lanes = lanes_before(COLUMN_COUNT, column, 4);
    const channel_terms terms = load_terms(IN_CONTEXT, p.at[1], lanes);
    finish(IN_CONTEXT, total, &terms, p, lanes);
}

KERNEL run(PARAMETERS) {
    BEGIN();
    LOCAL_ARRAY float4 tiles[LOCAL_SIZE];
    /* Groups that run together share weights, which are the larger side. */
    const uint first_row = GROUP_ID % ROW_TILES * GROUP_ROWS, panel = GROUP_ID / ROW_TILES;
    const uint first_column = panel % COLUMN_TILES * GROUP_COLUMNS;
    const uint group = panel / COLUMN_TILES % BATCHES;
    const uint team = THREAD_ID / TEAM, member = THREAD_ID % TEAM;
    const uint own_rows =
        team / POINTS * CHANNEL_PITCH + team % POINTS * POINT_PITCH + MEMBER_ROW(member);
    GLOBAL const float *own_weights =
        W + (panel * DEPTH_ROOM + team) * PANEL + MEMBER_COLUMN(member) * 4;

    float sums[THREAD_ROWS][THREAD_COLUMNS], weights[AHEAD][THREAD_COLUMNS];
    float patches[LEFT_LOADS][POINTS];
    EACH (i, THREAD_ROWS * THREAD_COLUMNS)
        sums[i / THREAD_COLUMNS][i % THREAD_COLUMNS] = 0.0f;
    EACH (k, AHEAD)
        fetch_weights(weights[k], own_weights, k);
    AWAIT_INPUTS();
    fetch_patches(IN_CONTEXT, patches, first_row, group, 0);

    /* The last stage fetches itself again, which costs less than a branch. */
    NO_UNROLL
    for (uint stage = 0; stage < STAGES; stage++) {
        LOCAL float4 *buffer = tiles + stage % BUFFERS * BUFFER_SIZE;
        const uint next = LESSER(stage + 1, STAGES - 1);
        publish_patches(buffer, patches);
        fetch_patches(IN_CONTEXT, patches, first_row, group, next);
        multiply_stage(sums, buffer + own_rows, weights, own_weights + stage * STAGE_WEIGHTS,
                       own_weights + next * STAGE_WEIGHTS);
#if BUFFERS == 1
        BARRIER();
#endif
    }

    EACH (block, THREAD_ROWS * THREAD_COLUMNS / 16) {
        const int i = block / (THREAD_COLUMNS / 4) * 4, j = block % (THREAD_COLUMNS / 4) * 4;
        post_block(tiles, sums, i, j);
        write_pixels(IN_CONTEXT, tiles, group, first_row + i * TEAM_ROWS,
                     first_column + j * TEAM_COLUMNS);
    }
}
