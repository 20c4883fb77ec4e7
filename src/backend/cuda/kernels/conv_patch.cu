/* A convolution with so short a K that a warp keeps its weights in registers for good: a network's
 * stem, or the expanding 1x1 of a mobile block. A group walks over tiles of TILE_H by TILE_W
 * outputs. It stages each tile's input patch in shared memory as halves, and fetches the next one
 * meanwhile. An input of up to four channels may have any layout and type.
 *
 * With WINDOW, the convolution's results stay in shared memory, and a max pool or a depthwise
 * convolution turns them into the tile. Then the convolution's own output is MID_H by MID_W, and
 * the epilogue is that of the window. */
#define PIXELS_ARE_ROWS true
#include "epilogue.cuh"

enum {
    WINDOW_NONE,
    WINDOW_MAX,
    WINDOW_DEPTHWISE
};

constexpr int V = WARP_COLUMNS / 4, PRODUCTS = WARP_COLUMNS / 8;
constexpr int TILE_COLUMNS = WARPS_N * WARP_COLUMNS, COLUMN_TILES = COLUMNS / TILE_COLUMNS;
constexpr int TILES_ACROSS = ceil_div(OUT_W, TILE_W), TILES_DOWN = ceil_div(OUT_H, TILE_H);
constexpr int TILES = BATCH * TILES_DOWN * TILES_ACROSS;

/* A step of K is four neighbouring taps of a narrow input, or else 16 channels of one tap. */
constexpr bool NARROW = IN_C <= 4;
constexpr int TAP_STEPS = ceil_div(IN_C, 16);
constexpr int ROW_STEPS = NARROW ? ceil_div(KERNEL_W, 4) : KERNEL_W * TAP_STEPS;
constexpr int STEPS = KERNEL_H * ROW_STEPS;

/* The convolution's pixels for one tile, and the input pixels for those. */
constexpr int CONV_H = (TILE_H - 1) * WINDOW_STRIDE + WINDOW_SIZE;
constexpr int CONV_W = (TILE_W - 1) * WINDOW_STRIDE + WINDOW_SIZE;
constexpr int PATCH_H = (CONV_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_W =
    (CONV_W - 1) * STRIDE_W + ((NARROW ? 4 * ROW_STEPS : KERNEL_W) - 1) * DILATION_W + 1;
/* Pitches are in halves, padded so that a warp's accesses fall in different banks. */
constexpr int PATCH_PITCH = NARROW ? 4 : 16 * (TAP_STEPS | 1);
constexpr int CONV_PITCH = 32 * (ceil_div(TILE_COLUMNS, 32) | 1);
constexpr int CONV_AT = ceil_div(PATCH_H * PATCH_W * PATCH_PITCH, 8) * 8;
static_assert(2 * (CONV_AT + (WINDOW ? CONV_H * CONV_W * CONV_PITCH : 0)) <= SHARED_BYTES,
              "the launch gives too little shared memory");

constexpr uint WINDOW_PADDING =
    WINDOW == WINDOW_MAX ? 0xfc00fc00 : 0; /* minus infinities, or zeros */

extern __shared__ __align__(16) ushort shared[];

struct Tile {
    int image, y, x;

    static FUNCTION Tile at(uint index) {
        return {int(index / (TILES_DOWN * TILES_ACROSS)),
                int(index / TILES_ACROSS % TILES_DOWN * TILE_H),
                int(index % TILES_ACROSS * TILE_W)};
    }

    FUNCTION int conv_y() const {
        return y * WINDOW_STRIDE - WINDOW_PAD_H;
    }

    FUNCTION int conv_x() const {
        return x * WINDOW_STRIDE - WINDOW_PAD_W;
    }
};

/* One thread's part of a patch, on its way from device memory to shared memory. */
struct Patch {
    static constexpr int PIXEL_ITEMS = NARROW ? 1 : 2 * TAP_STEPS;
    static constexpr int ALL_ITEMS = PATCH_H * PATCH_W * PIXEL_ITEMS;
    static constexpr int ITEMS = ceil_div(ALL_ITEMS, THREADS);
    IN_TYPE narrow[ITEMS][4];
    Halves<8> wide[ITEMS];

    FUNCTION void fetch(const IN_TYPE *input, Tile tile) {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            uint item = i * THREADS + threadIdx.x, place = item / PIXEL_ITEMS;
            int y = tile.conv_y() * STRIDE_H - PAD_H + place / PATCH_W;
            int x = tile.conv_x() * STRIDE_W - PAD_W + place % PATCH_W;
            int channel = item % PIXEL_ITEMS * 8;
            bool inside = item < ALL_ITEMS && uint(y) < IN_H && uint(x) < IN_W && channel < IN_C;
            const IN_TYPE *pixel =
                input + (tile.image * IN_STRIDE_N + y * IN_STRIDE_H + x * IN_STRIDE_W);
            wide[i] = !NARROW && inside ? load<Halves<8>>(pixel + channel) : Halves<8>{};
            UNROLL
            for (int c = 0; NARROW && c < 4; c++) {
                narrow[i][c] = inside && c < IN_C ? pixel[c * IN_STRIDE_C] : 0;
            }
        }
    }

    static FUNCTION Halves<4> to_halves(const float (&channels)[4], Narrower &narrower) {
        return narrower.vector(channels);
    }

    static FUNCTION Halves<4> to_halves(const ushort (&channels)[4], Narrower &) {
        return {{channels[0] | uint(channels[1]) << 16, channels[2] | uint(channels[3]) << 16}};
    }

    FUNCTION void stage(Narrower &narrower) const {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            uint item = i * THREADS + threadIdx.x;
            ushort *to = shared + item / PIXEL_ITEMS * PATCH_PITCH + item % PIXEL_ITEMS * 8;
            if (item < ALL_ITEMS && NARROW)
                *reinterpret_cast<Halves<4> *>(to) = to_halves(narrow[i], narrower);
            else if (item < ALL_ITEMS)
                *reinterpret_cast<Halves<8> *>(to) = real_channels(wide[i], item % PIXEL_ITEMS * 8);
        }
    }
};

/* One warp's columns of the convolution. */
struct Convolution {
    Halves<4> weights[STEPS][PRODUCTS];
    Columns<V> columns;
    int column;

    /* Weights are packed as [warp's columns][step][product][lane]. */
    FUNCTION void prepare(const float *packed, int first_column, Pin &pin) {
        const Halves<4> *from = reinterpret_cast<const Halves<4> *>(packed + TABLE_ROWS * COLUMNS) +
                                first_column / 8 * STEPS * 32 + lane_index();
        UNROLL
        for (int i = 0; i < STEPS * PRODUCTS; i++) {
            weights[i / PRODUCTS][i % PRODUCTS] = from[32 * i];
            pin.add(weights[i / PRODUCTS][i % PRODUCTS].at[0]);
        }
        column = first_column + lane_index() % 4 * V;
        columns = Columns<V>::from(packed + column, COLUMNS);
        columns.pin(pin);
    }

    /* Sums a block of 16 pixels, of which this lane has those at (y, x) in the tile. */
    FUNCTION void sum(float (&sums)[2 * V], const int (&y)[2], const int (&x)[2]) const {
        const ushort *corner[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            corner[half] = shared +
                           (y[half] * STRIDE_H * PATCH_W + x[half] * STRIDE_W) * PATCH_PITCH +
                           lane_index() % 4 * 4 * (NARROW ? DILATION_W : 1);
        }
        UNROLL
        for (int k = 0; k < STEPS; k++) {
            int across = NARROW ? k % ROW_STEPS * 4 : k % ROW_STEPS / TAP_STEPS;
            int offset =
                (k / ROW_STEPS * DILATION_H * PATCH_W + across * DILATION_W) * PATCH_PITCH +
                k % TAP_STEPS * 16;
            auto upper = load<Halves<4>>(corner[0] + offset),
                 lower = load<Halves<4>>(corner[1] + offset);
            UNROLL
            for (int product = 0; product < PRODUCTS; product++) {
                multiply(&sums[4 * product], {{upper.at[0], lower.at[0], upper.at[1], lower.at[1]}},
                         weights[k][product].at);
            }
        }
    }

    /* A block is two rows of eight pixels, as a fused 2x2 pool needs. */
    FUNCTION void finish_block(uint block, Tile tile, Epilogue &epilogue) const {
        int top = block / ceil_div(TILE_W, 8) * 2;
        int left = block % ceil_div(TILE_W, 8) * 8 + lane_index() / 4;
        Pixel pixels[2] = {Pixel::at(tile.image, tile.y + top, tile.x + left),
                           Pixel::at(tile.image, tile.y + top + 1, tile.x + left)};
        Residual<V> added = epilogue.fetch<V>(pixels, column);
        float sums[2 * V] = {};
        sum(sums, {top, top + 1}, {left, left});
        epilogue.finish(sums, pixels, column, columns, added);
    }

    /* A block is 16 pixels in reading order. Those outside the map become the window's padding.
     * So do columns past the real ones, whose zeros a logarithm would make infinite. */
    FUNCTION void keep_block(uint block, Tile tile, Narrower &narrower) const {
        int y[2], x[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            uint place = min(16 * block + 8 * half + lane_index() / 4, CONV_H * CONV_W - 1);
            y[half] = place / CONV_W;
            x[half] = place % CONV_W;
        }
        float sums[2 * V] = {};
        sum(sums, y, x);
        UNROLL
        for (int half = 0; half < 2; half++) {
            float row[V];
            UNROLL
            for (int i = 0; i < V; i++) {
                [[maybe_unused]] float slope = columns.slope.at[i];
                float value = columns.affine(sum_at(sums, half, i), i);
                row[i] = OUT_C % V != 0 && column + i >= OUT_C ? 0 : MID_ACTIVATION(value);
            }
            bool inside = Epilogue::is_real(column) && uint(tile.conv_y() + y[half]) < MID_H &&
                          uint(tile.conv_x() + x[half]) < MID_W;
            Halves<V> kept = narrower.vector_if(inside, row);
            UNROLL
            for (int i = 0; i < V / 2; i++) {
                kept.at[i] = inside ? kept.at[i] : WINDOW_PADDING;
            }
            if (16 * block + 8 * half + lane_index() / 4 < CONV_H * CONV_W)
                *reinterpret_cast<Halves<V> *>(shared + CONV_AT +
                                               (y[half] * CONV_W + x[half]) * CONV_PITCH +
                                               column % TILE_COLUMNS) = kept;
        }
    }
};

/* One thread's WINDOW_LANES channels of the window. It slides down RUN outputs, reading each row
 * once. */
struct Window {
    static constexpr int V = WINDOW_LANES, PIXEL_THREADS = TILE_COLUMNS / V;
    static constexpr int WINDOW_TAPS = WINDOW_SIZE * WINDOW_SIZE;
    Vector<float, V> weights[WINDOW_TAPS];
    Columns<V> columns;
    int column;

    /* A pool's maximum so far, or a depthwise convolution's sums. */
    struct Result {
        Halves<V> peak;
        float values[V];
    };

    /* A depthwise convolution's `packed` is its column table, then a row of floats per tap. */
    FUNCTION void prepare(const float *packed, int first_column, Pin &pin) {
        column = first_column + threadIdx.x % PIXEL_THREADS * V;
        if (WINDOW != WINDOW_DEPTHWISE)
            return;
        columns = Columns<V>::from(packed + column, COLUMNS);
        columns.pin(pin);
        UNROLL
        for (int tap = 0; tap < WINDOW_TAPS; tap++) {
            weights[tap] = load<Vector<float, V>>(packed + (TABLE_ROWS + tap) * COLUMNS + column);
            pin.add(weights[tap].at[0]);
        }
    }

    FUNCTION void slide(int top, int left, Tile tile, Epilogue &epilogue) const {
        const ushort *corner = shared + CONV_AT +
                               (top * CONV_W + left) * WINDOW_STRIDE * CONV_PITCH +
                               threadIdx.x % PIXEL_THREADS * V;
        Result results[RUN];
        UNROLL
        for (int row = 0; row < (RUN - 1) * WINDOW_STRIDE + WINDOW_SIZE; row++) {
            UNROLL
            for (int across = 0; across < WINDOW_SIZE; across++) {
                auto cell = load<Halves<V>>(corner + (row * CONV_W + across) * CONV_PITCH);
                UNROLL
                for (int down = row % WINDOW_STRIDE; down < WINDOW_SIZE; down += WINDOW_STRIDE) {
                    int output = (row - down) / WINDOW_STRIDE;
                    if (down <= row && output < RUN)
                        add(results[output], cell, down * WINDOW_SIZE + across);
                }
            }
        }
        UNROLL
        for (int output = 0; output < RUN; output++) {
            Pixel pixel = Pixel::at(tile.image, tile.y + top + output, tile.x + left);
            Result &result = results[output];
            UNROLL
            for (int i = 0; WINDOW == WINDOW_MAX && i < V; i++) {
                result.values[i] = half_at<V>(result.peak, i);
            }
            if (WINDOW == WINDOW_MAX)
                epilogue.store(result.values, pixel, column);
            else
                epilogue.finish_row(result.values, pixel, column, columns);
        }
    }

    FUNCTION void add(Result &result, const Halves<V> &cell, int tap) const {
        UNROLL
        for (int i = 0; WINDOW == WINDOW_MAX && i < V / 2; i++) {
            result.peak.at[i] = tap ? max_halves(result.peak.at[i], cell.at[i]) : cell.at[i];
        }
        UNROLL
        for (int i = 0; WINDOW == WINDOW_DEPTHWISE && i < V; i++) {
            result.values[i] =
                fmaf(half_at<V>(cell, i), weights[tap].at[i], tap ? result.values[i] : 0);
        }
    }
};

KERNEL run(STEP_PARAMETERS, const IN_TYPE *input, CONV_PARAMETERS) {
    START_STEP();
    const uint warp = warp_index();
    const int first_column = blockIdx.x % COLUMN_TILES * TILE_COLUMNS;
    Pin pin;
    Convolution convolution;
    Window window;
    convolution.prepare(packed, first_column + warp % WARPS_N * WARP_COLUMNS, pin);
    window.prepare(static_cast<const float *>(extra), first_column, pin);
    /* A stem has nothing to wait for, so its first patch had better be on its way too. */
    if (!NARROW)
        pin.hold(overflow, step);

    WAIT_FOR_INPUTS();
    /* Alternate layers walk in opposite directions: each starts on what the last one left in L2. */
    auto tile_at = [&](int index) { return Tile::at(step % 2 ? TILES - 1 - index : index); };
    Patch patch;
    int index = blockIdx.x / COLUMN_TILES;
    patch.fetch(input, tile_at(index));
    Epilogue epilogue = BEGIN_EPILOGUE();
    NO_UNROLL
    for (bool more = true; more; index += ROW_GROUPS) {
        const Tile tile = tile_at(index);
        patch.stage(epilogue.narrower);
        __syncthreads();
        more = ROW_GROUPS < TILES && index + ROW_GROUPS < TILES;
        if (more)
            patch.fetch(input, tile_at(index + ROW_GROUPS));
#pragma unroll(STEPS <= 4 ? 2 : 1)
        for (uint block = warp / WARPS_N; block < ceil_div(CONV_H * CONV_W, 16); block += WARPS_M) {
            if (WINDOW)
                convolution.keep_block(block, tile, epilogue.narrower);
            else
                convolution.finish_block(block, tile, epilogue);
        }
        if (WINDOW || more)
            __syncthreads();
        NO_UNROLL
        for (uint run = threadIdx.x / Window::PIXEL_THREADS; WINDOW && run < TILE_H / RUN * TILE_W;
             run += THREADS / Window::PIXEL_THREADS) {
            window.slide(run / TILE_W * RUN, run % TILE_W, tile, epilogue);
        }
    }
    if (epilogue.narrower.overflowed())
        REPORT_OVERFLOW();
}
