/* How the copy engine brings a tile's activations to shared memory, CHUNK channels at a time, as a
 * matrix with a row for each of TILE_PIXELS pixels:
 *   FEED_ROWS   a 1x1 convolution's input is already the matrix
 *   FEED_TAPS   each tap's pixels are gathered: any stride and dilation
 *   FEED_STRIP  each chunk comes once, as a run through the images laid end to end with their
 *               padding, and a tap is an offset into it; the padding's own results are dropped
 *   FEED_PATCH  likewise, as a rectangle made of 8x8 blocks, which suits wide maps and pooling
 * A strip runs over GRID_H by GRID_W places per image, and a patch has as many. */
#include "epilogue.cuh"
#include "hopper.cuh"

enum {
    FEED_ROWS,
    FEED_TAPS,
    FEED_STRIP,
    FEED_PATCH
};

constexpr bool HAS_HALO = FEED == FEED_STRIP || FEED == FEED_PATCH;
constexpr int CHUNK_COPIES = HAS_HALO ? 1 : TAPS;
constexpr int ROW_BYTES = 2 * CHUNK, INPUT_BYTES = INPUT_ROWS * ROW_BYTES;
constexpr int INPUT_STAGE_BYTES = ceil_div(INPUT_BYTES, 1024) * 1024;

using InputMatrix = SharedMatrix<ROW_BYTES, (FEED == FEED_PATCH ? GRID_W : 8) * ROW_BYTES>;

extern __shared__ __align__(1024) uchar shared[];

/* The pixel of a row of a tile. */
FUNCTION Pixel pixel_of(uint tile, uint row) {
    uint index = tile * TILE_PIXELS + row;
    if (FEED == FEED_STRIP)
        return Pixel::at(index / (GRID_H * GRID_W), index / GRID_W % GRID_H, index % GRID_W);
    if (FEED != FEED_PATCH)
        return Pixel::at(index);
    constexpr int TILE_W = 8 * BLOCKS_ACROSS, TILE_H = TILE_PIXELS / TILE_W;
    constexpr int ACROSS = ceil_div(OUT_W, TILE_W), DOWN = ceil_div(OUT_H, TILE_H);
    return Pixel::at(tile / (ACROSS * DOWN),
                     tile / ACROSS % DOWN * TILE_H + 8 * (row / 64 / BLOCKS_ACROSS) + row / 8 % 8,
                     tile % ACROSS * TILE_W + 8 * (row / 64 % BLOCKS_ACROSS) + row % 8);
}

/* Where a block of 64 pixels starts in a stage, in rows. */
FUNCTION int first_row_of(uint block) {
    return FEED == FEED_PATCH ? 8 * (block / BLOCKS_ACROSS * GRID_W + block % BLOCKS_ACROSS)
                              : 64 * block;
}

/* How many rows further on a tap's pixels lie. */
FUNCTION uint rows_to_tap(uint down, uint across) {
    return HAS_HALO ? down * DILATION_H * GRID_W + across * DILATION_W : 0;
}

/* Starts one of a chunk's copies, for the tile that begins with `first`. */
FUNCTION void copy_input(uint to, uint barrier, const TensorMap &map, const Pixel &first,
                         int channel, uint copy) {
    int x = first.x * STRIDE_W - PAD_W, y = first.y * STRIDE_H - PAD_H;
    if (FEED == FEED_ROWS)
        copy_box(to, barrier, map, channel, first.index, 0, 0);
    else if (FEED == FEED_PATCH)
        copy_box(to, barrier, map, channel, x, y, first.image);
    else
        copy_run(to, barrier, map, channel, x, y, first.image, copy % KERNEL_W * DILATION_W,
                 copy / KERNEL_W * DILATION_H);
}
