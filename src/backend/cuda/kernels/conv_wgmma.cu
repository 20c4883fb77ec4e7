/* A convolution for Hopper. One warp feeds activations and another weights through rings in shared
 * memory, and warpgroups multiply them there. A group keeps one tile of columns and walks over
 * tiles of pixels. TEAMS of TEAM_WARPGROUPS take the tiles in turn, so that one team's epilogue
 * hides behind another's products. With SPLIT, a cluster shares one tile and divides its channels.
 *
 * K runs over chunks of CHUNK channels, then taps. */
#define PIXELS_ARE_ROWS true
#include "feed.cuh"
#include "prologue.cuh"

constexpr int V = 8;

constexpr int TEAM_WARPS = 4 * TEAM_WARPGROUPS, MATH_WARPS = TEAMS * TEAM_WARPS;
constexpr int COLUMN_TILES = COLUMNS / TILE_COLUMNS;
constexpr int ALL_CHUNKS = ceil_div(IN_C, CHUNK), CHUNKS = ALL_CHUNKS / SPLIT;
constexpr int TAP_BYTES = TILE_COLUMNS * ROW_BYTES;
/* A weight stage holds STAGE_TAPS taps of one chunk: more than one where a tap is over too quickly
 * to pay for its barriers. */
constexpr int WEIGHT_BYTES = STAGE_TAPS * TAP_BYTES, CHUNK_STAGES = TAPS / STAGE_TAPS;
/* A fragment is 16 pixels by 32 columns: what a warp finishes at once. */
constexpr int ROW_FRAGMENTS = TILE_COLUMNS / 32, WARP_FRAGMENTS = ROW_BLOCKS * ROW_FRAGMENTS;
constexpr int GROUP_FRAGMENTS = TEAM_WARPS * WARP_FRAGMENTS / SPLIT;
constexpr int OWN_FRAGMENTS = ceil_div(GROUP_FRAGMENTS, TEAM_WARPS);
constexpr int FRAGMENT_BYTES = 16 * 32 * 4;

/* Whether any stage is filled twice. If not, nothing need wait for products until the last. */
constexpr bool REFILLS =
    !RESIDENT || ceil_div(ROW_TILES, ROW_GROUPS) * CHUNKS * CHUNK_COPIES > INPUT_STAGES;

using InputRing = Ring<INPUT_STAGES>;
using WeightRing = Ring<RESIDENT ? 1 : WEIGHT_STAGES>; /* resident weights come once, and stay */
using WeightMatrix = SharedMatrix<ROW_BYTES, 8 * ROW_BYTES>;

/* Offsets in shared memory. */
constexpr int WEIGHTS_AT = INPUT_STAGES * INPUT_STAGE_BYTES;
constexpr int PARTS_AT = WEIGHTS_AT + WEIGHT_STAGES * WEIGHT_BYTES;
constexpr int TABLE_AT = PARTS_AT + (SPLIT > 1 ? GROUP_FRAGMENTS * SPLIT * FRAGMENT_BYTES : 0);
constexpr int INPUT_RING_AT = TABLE_AT + TABLE_ROWS * TILE_COLUMNS * 4;
constexpr int WEIGHT_RING_AT = INPUT_RING_AT + InputRing::BARRIER_BYTES;
constexpr int PARTS_BARRIER_AT = WEIGHT_RING_AT + WeightRing::BARRIER_BYTES;
static_assert(PARTS_BARRIER_AT + 8 <= SHARED_BYTES, "the launch gives too little shared memory");

/* This group's share of the convolution. */
struct Share {
    uint memory, rank; /* its shared memory, and its place in the cluster */
    int column_tile, first_tile, tile_count;
    bool backwards;

    /* Alternate layers walk in opposite directions: each starts on what the last one left in L2. */
    FUNCTION int tile(int turn) const {
        int index = first_tile + turn * ROW_GROUPS;
        return backwards ? ROW_TILES - 1 - index : index;
    }
};

/* Calls `wait` as late as it can: with the first copy's place worked out. */
template <typename Wait>
FUNCTION void feed_inputs(const Share &share, const TensorMap &map, Wait wait) {
    InputRing ring = {share.memory + INPUT_RING_AT};
    int first_channel =
        share.column_tile * TILE_COLUMNS / GROUP_COLUMNS * IN_C + share.rank * CHUNKS * CHUNK;
    NO_UNROLL
    for (int turn = 0; turn < share.tile_count; turn++) {
        Pixel first = pixel_of(share.tile(turn), 0);

        NO_UNROLL
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            int channel = first_channel + chunk * CHUNK;
            NO_UNROLL
            for (uint tap = 0; tap < CHUNK_COPIES; tap++) {
                uint to = share.memory + ring.stage * INPUT_STAGE_BYTES;
                if (turn == 0 && chunk == 0 && tap == 0)
                    wait();
                ring.fill(INPUT_BYTES,
                          [&](uint barrier) { copy_input(to, barrier, map, first, channel, tap); });
            }
        }
    }
}

/* Weights are packed as shared memory wants them: [column tile][chunk][tap][column][channel]. */
FUNCTION void feed_weights(const Share &share, const float *packed) {
    constexpr int STEPS = CHUNKS * CHUNK_STAGES;
    WeightRing ring = {share.memory + WEIGHT_RING_AT};
    const uchar *weights = reinterpret_cast<const uchar *>(packed + TABLE_ROWS * COLUMNS) +
                           size_t(share.column_tile * SPLIT + share.rank) * STEPS * WEIGHT_BYTES;
    constexpr int COPIES = RESIDENT ? 1 : STEPS, BYTES = STEPS / COPIES * WEIGHT_BYTES;
    NO_UNROLL
    for (int turn = 0; turn < (RESIDENT ? 1 : share.tile_count); turn++) {
        NO_UNROLL
        for (int copy = 0; copy < COPIES; copy++) {
            uint to = share.memory + WEIGHTS_AT + ring.stage * WEIGHT_BYTES;
            ring.fill(BYTES, [&](uint barrier) {
                copy_bytes(to, barrier, weights + copy * BYTES, BYTES);
            });
        }
    }
}

/* Takes a warp's rows of a tile through the prologue, and so into registers. */
struct RowPrologue {
    Prologue prologue;
    Narrower &narrower;
    int first_channel, first_row, images[ROW_BLOCKS][2];

    FUNCTION void prepare(int tile, uint warp) {
        first_row = 64 * (warp / 4 * ROW_BLOCKS) + warp % 4 * 16;
        UNROLL
        for (int block = 0; block < ROW_BLOCKS; block++) {
            uint row = first_row + 64 * block;
            images[block][0] = pixel_of(tile, row + lane_index() / 4).image;
            images[block][1] = pixel_of(tile, row + lane_index() / 4 + 8).image;
        }
        prologue.warm(pixel_of(tile, first_row).image,
                      pixel_of(tile, first_row + 64 * (ROW_BLOCKS - 1) + 15).image);
    }

    FUNCTION Halves<8> square(uint stage, int block, int chunk, int k) const {
        uint row = first_row + 64 * block + lane_index() % 16;
        Halves<8> square = load_square<false>(
            swizzled<ROW_BYTES>(shared_address(shared) + stage * INPUT_STAGE_BYTES +
                                row * ROW_BYTES + 2 * k + lane_index() / 16 * 16));
        UNROLL
        for (int i = 0; i < 4; i++) {
            int channel = first_channel + chunk * CHUNK + k + i / 2 * 8 + lane_index() % 4 * 2;
            square.at[i] =
                prologue.apply<2>({{square.at[i]}}, images[block][i % 2], channel, narrower).at[0];
        }
        return square;
    }
};

/* One warpgroup's products over one tile. */
struct Multiplier {
    InputMatrix input_stages;
    WeightMatrix weight_stages;
    InputRing inputs;
    WeightRing weights;
    int warpgroup;
    RowPrologue &prologue;
    uint used_input = 0, used_weights = 0; /* the empty barriers of what the last batch reads */

    FUNCTION void release() const {
        bool is_leader = is_elected();
        if (REFILLS && used_input && is_leader)
            barrier_arrive(used_input);
        if (!RESIDENT && used_weights && is_leader)
            barrier_arrive(used_weights);
    }

    /* A prologue has only one tap, whose squares are thus ready when the batch opens. */
    template <int DEPTH>
    FUNCTION void tap(float (&sums)[WARP_FRAGMENTS * 16], InputMatrix a, WeightMatrix b, int chunk,
                      bool opens, bool accumulate) {
        constexpr int PRODUCTS = DEPTH / 16 * ROW_BLOCKS;
        Halves<8> squares[PRODUCTS];
        UNROLL
        for (int i = 0; PROLOGUE && i < PRODUCTS; i++) {
            squares[i] = prologue.square(inputs.stage, i % ROW_BLOCKS, chunk, i / ROW_BLOCKS * 16);
        }
        if (opens)
            open_products();
        UNROLL
        for (int i = 0; i < PRODUCTS; i++) {
            const int block = i % ROW_BLOCKS, k = i / ROW_BLOCKS * 16;
            float *own = &sums[block * ROW_FRAGMENTS * 16];
            InputMatrix rows = a.plus(first_row_of(warpgroup * ROW_BLOCKS + block), ROW_BYTES);
            if (PROLOGUE)
                start_product(own, squares[i], b.descriptor(2 * k), accumulate || k > 0);
            else
                start_product(own, rows.descriptor(2 * k), b.descriptor(2 * k),
                              accumulate || k > 0);
        }
    }

    /* One weight stage's products, as a batch. The stages of the batch before it are then free. */
    template <int DEPTH>
    FUNCTION void batch(float (&sums)[WARP_FRAGMENTS * 16], int chunk, uint index) {
        bool new_input = !HAS_HALO || index == 0,
             ends_input = !HAS_HALO || index == CHUNK_STAGES - 1;
        InputMatrix a = input_stages.plus(inputs.stage, INPUT_STAGE_BYTES);
        WeightMatrix b = weight_stages.plus(RESIDENT ? chunk * CHUNK_STAGES + index : weights.stage,
                                            WEIGHT_BYTES);
        if (new_input)
            barrier_wait(inputs.full(), inputs.parity);
        if (!RESIDENT)
            barrier_wait(weights.full(), weights.parity);

        UNROLL
        for (uint i = 0; i < STAGE_TAPS; i++) {
            uint down =
                STAGE_TAPS == 1 ? index / KERNEL_W : index * (STAGE_TAPS / KERNEL_W) + i / KERNEL_W;
            uint across = (STAGE_TAPS == 1 ? index : i) % KERNEL_W;
            tap<DEPTH>(sums, a.plus(rows_to_tap(down, across), ROW_BYTES), b.plus(i, TAP_BYTES),
                       chunk, i == 0, i > 0 || index > 0 || chunk > 0);
        }
        commit_products();
        if (PROLOGUE) /* the next batch needs the registers */
            wait_for_products<0>();
        else if (REFILLS)
            wait_for_products<1>();
        release();
        used_input = ends_input ? inputs.empty() : 0;
        used_weights = weights.empty();
        if (ends_input)
            inputs.advance();
        weights.advance();
    }

    /* Multiplies the first DEPTH channels of one chunk. */
    template <int DEPTH> FUNCTION void chunk(float (&sums)[WARP_FRAGMENTS * 16], int chunk) {
#pragma unroll(HAS_HALO &&CHUNK_STAGES <= 9 ? CHUNK_STAGES : 1)
        for (uint index = 0; index < CHUNK_STAGES; index++)
            batch<DEPTH>(sums, chunk, index);
    }

    /* Starts all of a tile's products. The last batch is still running when this returns. */
    FUNCTION void start(float (&sums)[WARP_FRAGMENTS * 16], int turn) {
        constexpr int LAST_DEPTH = SPLIT > 1 ? CHUNK : ceil_div((IN_C - 1) % CHUNK + 1, 16) * 16;
        inputs.seek(turn * CHUNKS * CHUNK_COPIES);
        weights.seek(turn * CHUNKS * CHUNK_STAGES);
        NO_UNROLL
        for (int index = 0; index < CHUNKS - (LAST_DEPTH < CHUNK); index++) {
            chunk<CHUNK>(sums, index);
        }
        if (LAST_DEPTH < CHUNK)
            chunk<LAST_DEPTH>(sums, CHUNKS - 1);
    }
};

/* Deals the tile's fragments out to the cluster's groups, and adds up the parts of this warp's. */
FUNCTION void gather_parts(float (&sums)[WARP_FRAGMENTS * 16], const Share &share, int warp) {
    /* Parts arrive as [fragment][sender][quarter][lane][4]. */
    UNROLL
    for (int i = 0; i < WARP_FRAGMENTS * 4; i++) {
        uint fragment = warp * WARP_FRAGMENTS + i / 4, owner = fragment % SPLIT;
        uint place =
            (fragment - owner + share.rank) * FRAGMENT_BYTES + (i % 4 * 32 + lane_index()) * 16;
        if (owner == share.rank) /* the network between groups is several times slower than this */
            *reinterpret_cast<Vector<float, 4> *>(shared + PARTS_AT + place) = {
                {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
        else
            send_floats(address_in(owner, share.memory + PARTS_AT + place),
                        address_in(owner, share.memory + PARTS_BARRIER_AT), &sums[4 * i]);
    }
    barrier_arrive(share.memory + PARTS_BARRIER_AT);
    barrier_wait_for_cluster(share.memory + PARTS_BARRIER_AT, 0);
    UNROLL
    for (int i = 0; i < OWN_FRAGMENTS * 4; i++) {
        int fragment = i / 4 * TEAM_WARPS + warp;
        if (GROUP_FRAGMENTS % TEAM_WARPS != 0 && fragment >= GROUP_FRAGMENTS)
            break;
        UNROLL
        for (int sender = 0; sender < SPLIT; sender++) {
            auto part = load<Vector<float, 4>>(shared + PARTS_AT +
                                               (fragment * SPLIT + sender) * FRAGMENT_BYTES +
                                               (i % 4 * 32 + lane_index()) * 16);
            UNROLL
            for (int j = 0; j < 4; j++) {
                sums[4 * i + j] = sender ? sums[4 * i + j] + part.at[j] : part.at[j];
            }
        }
    }
}

/* Gives the pixels of a warp's i-th fragment to finish, and this lane's column within the tile. */
FUNCTION int own_fragment(const Share &share, int tile, uint warp, uint i, Pixel (&pixels)[2]) {
    bool exists = true;
    if (SPLIT > 1) {
        uint fragment = (i * TEAM_WARPS + warp) * SPLIT + share.rank;
        exists = fragment < GROUP_FRAGMENTS * SPLIT;
        warp = fragment / WARP_FRAGMENTS;
        i = fragment % WARP_FRAGMENTS;
    }
    uint row = 64 * (warp / 4 * ROW_BLOCKS + i / ROW_FRAGMENTS) + warp % 4 * 16 + lane_index() / 4;
    UNROLL
    for (int half = 0; half < 2; half++) {
        pixels[half] = pixel_of(tile, row + 8 * half);
        pixels[half].valid &= exists;
    }
    return i % ROW_FRAGMENTS * 32 + lane_index() % 4 * V;
}

FUNCTION void compute_tiles(const Share &share, int team, int warp, Prologue prologue,
                            Epilogue &epilogue) {
    constexpr int TURN_THREADS = 2 * 32 * TEAM_WARPS; /* the team that gives way, and the next */
    const int first_column = share.column_tile * TILE_COLUMNS;
    if (RESIDENT)
        barrier_wait(share.memory + WEIGHT_RING_AT, 0);
    NO_UNROLL
    for (int turn = team; turn < share.tile_count; turn += TEAMS) {
        const int tile = share.tile(turn);
        Pixel pixels[2];
        Residual<V> added[OWN_FRAGMENTS];
        UNROLL
        for (int i = 0; i < OWN_FRAGMENTS; i++) {
            int column = own_fragment(share, tile, warp, i, pixels);
            added[i] = epilogue.fetch<V>(pixels, first_column + column);
        }

        RowPrologue rows = {prologue, epilogue.narrower, int(share.rank * CHUNKS * CHUNK)};
        rows.prepare(tile, warp);

        float sums[WARP_FRAGMENTS * 16];
        Multiplier multiplier = {InputMatrix::at(share.memory),
                                 WeightMatrix::at(share.memory + WEIGHTS_AT),
                                 {share.memory + INPUT_RING_AT},
                                 {share.memory + WEIGHT_RING_AT},
                                 int(uint(warp) / 4),
                                 rows};
        if (TEAMS > 1 && turn > 0)
            asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(TURN_THREADS) : "memory");
        multiplier.start(sums, turn);
        if (TEAMS > 1 && turn + 1 < share.tile_count)
            asm volatile("bar.arrive %0, %1;" ::"r"(1 + (team + 1) % TEAMS), "n"(TURN_THREADS)
                         : "memory");
        wait_for_products<0>();
        take_sums(sums);
        multiplier.release();

        if (SPLIT > 1)
            gather_parts(sums, share, warp);
        UNROLL
        for (int i = 0; i < OWN_FRAGMENTS; i++) {
            int column = own_fragment(share, tile, warp, i, pixels);
            const float *table = reinterpret_cast<const float *>(shared + TABLE_AT) + column;
            epilogue.finish(&sums[16 * i], pixels, first_column + column,
                            Columns<V>::from(table, TILE_COLUMNS), added[i]);
        }
    }
}

FUNCTION void prepare_barriers(uint memory) {
    constexpr int STAGES = (PARTS_BARRIER_AT - INPUT_RING_AT) / 16;
    if (threadIdx.x < STAGES) {
        barrier_init(memory + INPUT_RING_AT + 16 * threadIdx.x, 1);
        barrier_init(memory + INPUT_RING_AT + 16 * threadIdx.x + 8, TEAM_WARPS);
    }
    if (SPLIT > 1 && threadIdx.x == 0) {
        barrier_init(memory + PARTS_BARRIER_AT, 1 + 32 * TEAM_WARPS);
        barrier_expect(memory + PARTS_BARRIER_AT, GROUP_FRAGMENTS * (SPLIT - 1) * FRAGMENT_BYTES);
    }
    publish_barriers<(SPLIT > 1)>();
}

#if SPLIT > 1
#define CLUSTER __cluster_dims__(SPLIT, 1, 1)
#else
#define CLUSTER
#endif

KERNEL CLUSTER run(STEP_PARAMETERS, const __grid_constant__ TensorMap input, CONV_PARAMETERS) {
    START_STEP();
    const uint warp = warp_index(), cluster = blockIdx.x / SPLIT;
    Share share = {shared_address(shared), blockIdx.x % SPLIT, int(cluster % COLUMN_TILES),
                   int(cluster / COLUMN_TILES)};
    share.tile_count =
        ROW_GROUPS == ROW_TILES ? 1 : ceil_div(ROW_TILES - share.first_tile, ROW_GROUPS);
    share.backwards = step % 2;
    prepare_barriers(share.memory);

    if (warp >= MATH_WARPS) {
        if constexpr (MATH_REGISTERS > 0)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEED_REGISTERS));
        if (warp == MATH_WARPS) {
            prefetch_map(input);
            feed_inputs(share, input, [&] { WAIT_FOR_INPUTS(); });
        } else if (warp == MATH_WARPS + 1) {
            feed_weights(share, packed);
        }
    } else {
        if constexpr (MATH_REGISTERS > 0)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MATH_REGISTERS));
        for (int i = threadIdx.x; i < TABLE_ROWS * TILE_COLUMNS; i += 32 * MATH_WARPS)
            reinterpret_cast<float *>(shared + TABLE_AT)[i] =
                packed[i / TILE_COLUMNS * COLUMNS + share.column_tile * TILE_COLUMNS +
                       i % TILE_COLUMNS];
        asm volatile("bar.sync %0, %1;" ::"n"(1 + TEAMS), "n"(32 * MATH_WARPS) : "memory");
        WAIT_FOR_INPUTS();
        Epilogue epilogue = BEGIN_EPILOGUE();
        compute_tiles(share, warp / TEAM_WARPS, warp % TEAM_WARPS, BEGIN_PROLOGUE(), epilogue);
        if (epilogue.narrower.overflowed())
            REPORT_OVERFLOW();
    }
}
