/* A convolution with the least delay between one layer and the next. Weights wait in registers
 * while the previous layer still runs; activations go straight from the cache into the products.
 *
 * A warp covers ROW_BLOCKS * 8 pixels by WARP_COLUMNS columns. K runs over taps and then vectors
 * of 8 channels, in steps of four vectors, and the steps are dealt out to WARPS_K warps, so that a
 * small map still fills the device. WEIGHT_DEPTH and INPUT_DEPTH steps are in flight at once. */
#define PIXELS_ARE_ROWS false /* so that a loaded vector is two operands as it stands */
#include "prologue.cuh"

constexpr int V = WARP_COLUMNS / 8, PRODUCTS = WARP_COLUMNS / 16;
constexpr int VECTORS = ceil_div(IN_C, 8);
constexpr int WARP_STEPS = ceil_div(ceil_div(TAPS * VECTORS, 4), WARPS_K);

constexpr int COLUMN_TILES = COLUMNS / (WARPS_N * WARP_COLUMNS);
/* A fragment is two pixels by FINISHED channels in each lane: what a warp finishes at once. Narrow
 * ones spread the sum over K among more warps. */
constexpr int FINISHED = WARPS_K > 1 && V > 4 ? 4 : V;
constexpr int BLOCK_FRAGMENTS = V / FINISHED, FRAGMENTS = ROW_BLOCKS * BLOCK_FRAGMENTS;
constexpr int OWN_FRAGMENTS = ceil_div(FRAGMENTS, WARPS_K);

/* What a load reads in place of padding. */
__device__ Halves<8> zeros;

/* One of a block's eight pixels. With POOL, a block is two whole windows. */
FUNCTION Pixel pixel_of(uint block, uint which) {
    if (POOL == 1)
        return Pixel::at(8 * block + which);
    uint window = 2 * block + which / 4, row = window / (OUT_W / POOL);
    return Pixel::at(row / (OUT_H / POOL), row % (OUT_H / POOL) * 2 + which % 2,
                     window % (OUT_W / POOL) * 2 + which / 2 % 2);
}

/* Where one lane's vector of one step lies. */
struct Source {
    const void *address;
    int channel;

    static FUNCTION Source of(const ushort *x, const Pixel &pixel, int k_step) {
        constexpr bool PADDED = PAD_H > 0 || PAD_W > 0 ||
                                (OUT_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H >= IN_H ||
                                (OUT_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W >= IN_W;
        constexpr bool POINTWISE = TAPS == 1 && STRIDE_H * STRIDE_W == 1 && POOL == 1 && !PADDED;
        uint t = lane_index() % 4, vector = 4 * k_step + t;
        uint tap = VECTORS % 4 == 0 ? uint(k_step) / ceil_div(VECTORS, 4) : vector / VECTORS;
        int channel = 8 * (vector - tap * VECTORS);
        int top = pixel.y * STRIDE_H - PAD_H, down = tap / KERNEL_W * DILATION_H;
        int left = pixel.x * STRIDE_W - PAD_W, across = tap % KERNEL_W * DILATION_W;
        bool inside = pixel.valid && (TAPS * VECTORS == 4 * WARP_STEPS * WARPS_K || tap < TAPS) &&
                      (!PADDED || (uint(top + down) < IN_H && uint(left + across) < IN_W));
        uint corner = POINTWISE ? pixel.index : (pixel.image * IN_H + top) * IN_W + left;
        uint shift = TAPS == 1 ? 0 : down * IN_W + across;
        const void *address = x + (corner * IN_PITCH + (shift * IN_PITCH + channel));
        return {inside ? address : &zeros, channel};
    }

    FUNCTION Halves<8> read() const {
        Halves<8> halves;
        asm volatile("ld.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(halves.at[0]), "=r"(halves.at[1]), "=r"(halves.at[2]),
                       "=r"(halves.at[3])
                     : "l"(address));
        return real_channels(halves, channel);
    }
};

/* Weights that only one warp of the group reads would just push activations out of L1. */
FUNCTION Halves<8> load_weights(const Halves<8> *address) {
#if WARPS_M > 1 || 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ < 1104
    return *address;
#else
    Halves<8> w;
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
        : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
        : "l"(address));
    return w;
#endif
}

/* Adds up the WARPS_K parts of each fragment. A warp is left with its own, at the front. */
FUNCTION void gather_parts(float (&sums)[ROW_BLOCKS * 2 * V], int warp, int warp_k) {
    using Part = Vector<float, 4>;
    constexpr int PARTS = FINISHED / 2;
    extern __shared__ Part parts[]; /* [warp][fragment][part][lane] */
    Part *own = reinterpret_cast<Part *>(sums);
    UNROLL
    for (int i = 0; i < FRAGMENTS * PARTS; i++) {
        parts[(warp * FRAGMENTS * PARTS + i) * 32 + lane_index()] = own[i];
    }
    __syncthreads();
    UNROLL
    for (int i = 0; i < OWN_FRAGMENTS * PARTS; i++) {
        int fragment = i / PARTS * WARPS_K + warp_k;
        if (FRAGMENTS % WARPS_K != 0 && fragment >= FRAGMENTS)
            break;
        const Part *first =
            &parts[(((warp - warp_k) * FRAGMENTS + fragment) * PARTS + i % PARTS) * 32 +
                   lane_index()];
        own[i] = *first;
        UNROLL
        for (int k = 1; k < WARPS_K; k++) {
            Part part = first[k * FRAGMENTS * PARTS * 32];
            UNROLL
            for (int j = 0; j < 4; j++) {
                own[i].at[j] += part.at[j];
            }
        }
    }
}

KERNEL run(STEP_PARAMETERS, const ushort *x, CONV_PARAMETERS) {
    START_STEP();
    const int warp = warp_index(), warp_k = uint(warp) % WARPS_K;
    const int column_tile = blockIdx.x % COLUMN_TILES * WARPS_N + uint(warp) / WARPS_K % WARPS_N;
    const int first_column = column_tile * WARP_COLUMNS;
    const int first_block =
        (blockIdx.x / COLUMN_TILES * WARPS_M + uint(warp) / (WARPS_K * WARPS_N)) * ROW_BLOCKS;
    if (GROUPS > 1)
        x += first_column / GROUP_COLUMNS * IN_C;

    /* [column tile][step][product][half of the step][lane] */
    const Halves<8> *weights = reinterpret_cast<const Halves<8> *>(packed + TABLE_ROWS * COLUMNS) +
                               size_t(column_tile * WARP_STEPS * WARPS_K + warp_k) * V * 32 +
                               lane_index();
    auto weights_of = [&](int turn, int i) {
        return load_weights(weights + (turn * WARPS_K * V + i) * 32);
    };
    auto source_of = [&](int turn, int block) {
        return Source::of(x, pixel_of(first_block + block, lane_index() / 4),
                          turn * WARPS_K + warp_k);
    };
    auto own_fragment = [&](int i, Pixel(&pixels)[2]) {
        uint fragment = i * WARPS_K + warp_k;
        UNROLL
        for (int half = 0; half < 2; half++) {
            pixels[half] =
                pixel_of(first_block + fragment / BLOCK_FRAGMENTS, lane_index() % 4 * 2 + half);
            pixels[half].valid &= fragment < FRAGMENTS;
        }
        return int(first_column + (fragment % BLOCK_FRAGMENTS * 8 + lane_index() / 4) * FINISHED);
    };

    /* A large tile has no registers for the epilogue's operands until its sums are done. */
    constexpr bool EARLY_OPERANDS = OWN_FRAGMENTS * FINISHED <= 16;
    Pin pin;
    Pixel pixels[2];
    Halves<8> w[WEIGHT_DEPTH][V], inputs[INPUT_DEPTH][ROW_BLOCKS];
    Source sources[INPUT_DEPTH][ROW_BLOCKS];
    Columns<FINISHED> columns[OWN_FRAGMENTS];
    UNROLL
    for (int i = 0; i < WEIGHT_DEPTH * V; i++) {
        w[i / V][i % V] = weights_of(i / V, i % V);
        pin.add(w[i / V][i % V].at[0]);
    }
    UNROLL
    for (int i = 0; EARLY_OPERANDS && i < OWN_FRAGMENTS; i++) {
        columns[i] = Columns<FINISHED>::from(packed + own_fragment(i, pixels), COLUMNS);
        columns[i].pin(pin);
    }
    UNROLL
    for (int turn = 0; turn < INPUT_DEPTH; turn++) {
        UNROLL
        for (int block = 0; block < ROW_BLOCKS; block++) {
            sources[turn][block] = source_of(turn, block);
            pin.add(sources[turn][block].address);
        }
    }
    pin.hold(overflow, step);

    WAIT_FOR_INPUTS();
    UNROLL
    for (int turn = 0; turn < INPUT_DEPTH; turn++) {
        UNROLL
        for (int block = 0; block < ROW_BLOCKS; block++) {
            inputs[turn][block] = sources[turn][block].read();
        }
    }
    Epilogue epilogue = BEGIN_EPILOGUE();
    Residual<FINISHED> added[OWN_FRAGMENTS];
    UNROLL
    for (int i = 0; EARLY_OPERANDS && i < OWN_FRAGMENTS; i++) {
        added[i] = epilogue.fetch<FINISHED>(pixels, own_fragment(i, pixels));
    }

    const Prologue prologue = BEGIN_PROLOGUE();
    prologue.warm(pixel_of(first_block, 0).image, pixel_of(first_block + ROW_BLOCKS - 1, 7).image);

    alignas(16) float sums[ROW_BLOCKS * 2 * V] = {};
    NO_UNROLL
    for (int base = 0; base < WARP_STEPS; base += WEIGHT_DEPTH) {
        UNROLL
        for (int slot = 0; slot < WEIGHT_DEPTH; slot++) {
            int turn = base + slot;
            if (WARP_STEPS % WEIGHT_DEPTH != 0 && turn >= WARP_STEPS)
                break;
            Halves<8> *blocks = inputs[slot % INPUT_DEPTH];
            UNROLL
            for (int block = 0; PROLOGUE && block < ROW_BLOCKS; block++) {
                int image = pixel_of(first_block + block, lane_index() / 4).image;
                int channel = 8 * (4 * (turn * WARPS_K + warp_k) + lane_index() % 4);
                blocks[block] = prologue.apply<8>(blocks[block], image, channel, epilogue.narrower);
            }
            UNROLL
            for (int half = 0; half < 2; half++) {
                UNROLL
                for (int i = 0; i < ROW_BLOCKS * PRODUCTS; i++) {
                    multiply(&sums[4 * i], w[slot][i % PRODUCTS * 2 + half],
                             &blocks[i / PRODUCTS].at[2 * half]);
                }
            }
            UNROLL
            for (int block = 0; block < ROW_BLOCKS; block++) {
                if (turn + INPUT_DEPTH < WARP_STEPS)
                    blocks[block] = source_of(turn + INPUT_DEPTH, block).read();
            }
            UNROLL
            for (int i = 0; i < V; i++) {
                if (turn + WEIGHT_DEPTH < WARP_STEPS)
                    w[slot][i] = weights_of(turn + WEIGHT_DEPTH, i);
            }
        }
    }

    if (WARPS_K > 1)
        gather_parts(sums, warp, warp_k);
    UNROLL
    for (int i = 0; i < OWN_FRAGMENTS; i++) {
        if (FRAGMENTS % WARPS_K != 0 && i * WARPS_K + warp_k >= FRAGMENTS)
            break;
        int column = own_fragment(i, pixels);
        if (!EARLY_OPERANDS) {
            columns[i] = Columns<FINISHED>::from(packed + column, COLUMNS);
            added[i] = epilogue.fetch<FINISHED>(pixels, column);
        }
        epilogue.finish(&sums[i * 2 * FINISHED], pixels, column, columns[i], added[i]);
    }
    if (epilogue.narrower.overflowed())
        REPORT_OVERFLOW();
}
