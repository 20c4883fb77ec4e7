/* A convolution for Hopper with so few pixels that each group computes a single tile. At that size
 * conv_wgmma.cu is bound by moving weights through shared memory, and its tiles of 64 pixels leave
 * multiprocessors idle. Here the product is turned around: 64 columns' weights are its rows, and
 * wait in registers while the previous layer still runs, and a tile is any multiple of 8 pixels.
 *
 * All the tile's input stays in shared memory. WARPGROUPS divide each chunk's channels among them.
 * Products start in batches, and the weights of DEPTH batches are in flight at once. */
#define PIXELS_ARE_ROWS false
#include "feed.cuh"

constexpr int TILE_COLUMNS = 64, COLUMN_TILES = COLUMNS / TILE_COLUMNS;
constexpr int CHUNKS = ceil_div(IN_C, CHUNK), STAGES = CHUNKS * CHUNK_COPIES;
/* A step is 16 channels of one tap. A batch is one warpgroup's steps for BATCH_TAPS taps. */
constexpr int TAP_STEPS = CHUNK / 16 / WARPGROUPS, BATCH_TAPS = HAS_HALO ? KERNEL_W : 1;
constexpr int BATCH_STEPS = BATCH_TAPS * TAP_STEPS, BATCHES = CHUNKS * TAPS / BATCH_TAPS;
constexpr int STAGE_BATCHES = BATCHES / STAGES;
/* How many batches stay queued while an older one's registers are reloaded: enough to keep the
 * tensor cores busy. */
constexpr int LAG = BATCH_STEPS * TILE_PIXELS < 256 && DEPTH > 5 ? 2 : 1;

/* A part is the sums of two pixels by two channels. They replace the input in shared memory, as
 * [warpgroup][pair of pixels][place of a pair of channels], padded and ordered so that a warp's
 * fall in different banks. */
using Part = Vector<float, 4>;
constexpr int PAIRS = TILE_PIXELS / 2, PAIR_PITCH = TILE_COLUMNS / 2 + 1;
constexpr int BARRIERS_AT = SHARED_BYTES - 8 * STAGES;
static_assert(STAGES <= THREADS, "each barrier has a thread to make it");
static_assert(STAGES * INPUT_STAGE_BYTES <= BARRIERS_AT &&
                  WARPGROUPS * PAIRS * PAIR_PITCH * sizeof(Part) <= BARRIERS_AT,
              "the launch gives too little shared memory");

/* A thread finishes V channels of ROUNDS pairs of pixels. */
constexpr int V = 4, PAIR_THREADS = TILE_COLUMNS / V;
constexpr int ROUNDS = ceil_div(PAIRS * PAIR_THREADS, THREADS);

FUNCTION uint place_of(uint channel_pair) {
    return channel_pair % 2 * 16 + (channel_pair / 2 ^ channel_pair % 2 * 4);
}

/* One thread's weights, packed as [column tile][chunk][tap][step][thread of a warpgroup]. */
struct Weights {
    const Halves<8> *first;
    Halves<8> held[DEPTH][BATCH_STEPS];

    /* A load that is not marked read-only stays above the wait, without the stall of a Pin. */
    FUNCTION void fetch(int batch) {
        UNROLL
        for (int i = 0; i < BATCH_STEPS; i++) {
            int tap = batch * BATCH_TAPS + i / TAP_STEPS;
            uint *to = held[batch % DEPTH][i].at;
            asm volatile("ld.global.L1::no_allocate.v4.b32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                         : "l"(first + (tap * CHUNK / 16 + i % TAP_STEPS) * 128));
        }
    }
};

/* The part of the epilogue that one thread does. */
struct Finisher {
    int tile, column;
    Columns<V> columns;
    Residual<V> added[ROUNDS];

    FUNCTION uint pair_of(int round, Pixel (&pixels)[2]) const {
        uint pair = (round * THREADS + threadIdx.x) / PAIR_THREADS;
        UNROLL
        for (int half = 0; half < 2; half++) {
            pixels[half] = pixel_of(tile, 2 * pair + half);
            pixels[half].valid &= pair < PAIRS;
        }
        return min(pair, PAIRS - 1);
    }

    FUNCTION void fetch(const float *packed, Epilogue &epilogue) {
        columns = Columns<V>::from(packed + column, COLUMNS);
        UNROLL
        for (int round = 0; round < ROUNDS; round++) {
            Pixel pixels[2];
            pair_of(round, pixels);
            added[round] = epilogue.fetch<V>(pixels, column);
        }
    }

    FUNCTION void finish(const Part *parts, Epilogue &epilogue) const {
        UNROLL
        for (int round = 0; round < ROUNDS; round++) {
            Pixel pixels[2];
            const Part *own = parts + pair_of(round, pixels) * PAIR_PITCH;
            float sums[2 * V];
            UNROLL
            for (int i = 0; i < WARPGROUPS * V / 2; i++) {
                Part part = own[i / (V / 2) * PAIRS * PAIR_PITCH +
                                place_of(threadIdx.x % PAIR_THREADS * (V / 2) + i % (V / 2))];
                UNROLL
                for (int j = 0; j < 4; j++) {
                    float &sum = sums[i % (V / 2) * 4 + j];
                    sum = i < V / 2 ? part.at[j] : sum + part.at[j];
                }
            }
            epilogue.finish(sums, pixels, column, columns, added[round]);
        }
    }
};

FUNCTION void feed_inputs(uint memory, const TensorMap &map, const Pixel &first) {
    NO_UNROLL
    for (uint stage = 0; stage < STAGES; stage++) {
        uint barrier = memory + BARRIERS_AT + 8 * stage;
        if (is_elected()) {
            barrier_expect(barrier, INPUT_BYTES);
            copy_input(memory + stage * INPUT_STAGE_BYTES, barrier, map, first,
                       stage / CHUNK_COPIES * CHUNK, stage % CHUNK_COPIES);
        }
    }
}

FUNCTION void start_batch(float *sums, const Weights &weights, uint memory, uint warpgroup,
                          int batch) {
    const int stage = batch / STAGE_BATCHES;
    const InputMatrix input =
        InputMatrix::at(memory).plus(warpgroup, 32 * TAP_STEPS).plus(stage, INPUT_STAGE_BYTES);
    if (batch % STAGE_BATCHES == 0)
        barrier_wait(memory + BARRIERS_AT + 8 * stage, 0);
    open_products();
    UNROLL
    for (int i = 0; i < BATCH_STEPS; i++) {
        InputMatrix tap = input.plus(rows_to_tap(batch % STAGE_BATCHES, i / TAP_STEPS), ROW_BYTES);
        start_product(sums, weights.held[batch % DEPTH][i], tap.descriptor(i % TAP_STEPS * 32),
                      batch > 0 || i > 0);
    }
    commit_products();
}

KERNEL run(STEP_PARAMETERS, const __grid_constant__ TensorMap input, CONV_PARAMETERS) {
    START_STEP();
    const uint memory = shared_address(shared), warp = warp_index(), warpgroup = warp / 4;
    const int tile = blockIdx.x / COLUMN_TILES, column_tile = blockIdx.x % COLUMN_TILES;
    Weights weights;
    weights.first = reinterpret_cast<const Halves<8> *>(packed + TABLE_ROWS * COLUMNS) +
                    (column_tile * CHUNKS * TAPS * CHUNK / 16 + warpgroup * TAP_STEPS) * 128 +
                    threadIdx.x % 128;
    UNROLL
    for (int batch = 0; batch < DEPTH; batch++) {
        weights.fetch(batch);
    }
    if (threadIdx.x < STAGES)
        barrier_init(memory + BARRIERS_AT + 8 * threadIdx.x, 1);
    if (warp == 0)
        prefetch_map(input);
    publish_barriers<false>();

    WAIT_FOR_INPUTS();
    if (warp == 0)
        feed_inputs(memory, input, pixel_of(tile, 0));
    Epilogue epilogue = BEGIN_EPILOGUE();
    Finisher finisher = {tile, int(column_tile * TILE_COLUMNS + threadIdx.x % PAIR_THREADS * V)};
    /* Many weights leave no registers for the epilogue's operands until some are spent. */
    constexpr int FETCH_AFTER = DEPTH * BATCH_STEPS <= 16 ? -1 : BATCHES - ceil_div(2 * DEPTH, 3);
    if (FETCH_AFTER < 0)
        finisher.fetch(packed, epilogue);
    float sums[TILE_PIXELS / 2];
    UNROLL
    for (int batch = 0; batch < BATCHES; batch++) {
        start_batch(sums, weights, memory, warpgroup, batch);
        const bool reloads = batch >= LAG && batch - LAG + DEPTH < BATCHES;
        if (reloads || batch == FETCH_AFTER)
            wait_for_products<LAG>();
        if (reloads)
            weights.fetch(batch - LAG + DEPTH);
        if (batch == FETCH_AFTER)
            finisher.fetch(packed, epilogue);
    }
    wait_for_products<0>();
    take_sums(sums);

    Part *parts = reinterpret_cast<Part *>(shared);
    __syncthreads();
    UNROLL
    for (int i = 0; i < TILE_PIXELS / 8; i++) {
        parts[(warpgroup * PAIRS + 4 * i + lane_index() % 4) * PAIR_PITCH +
              place_of(threadIdx.x % 128 / 4)] = {
            {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
    }
    __syncthreads();
    finisher.finish(parts, epilogue);
    if (epilogue.narrower.overflowed())
        REPORT_OVERFLOW();
}
