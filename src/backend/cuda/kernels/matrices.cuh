/* The operands and the result of a batched matrix product, in any strides and either float type.
 *
 * An operand's inner axis is the one that the product sums over, and its outer axis is the other.
 * For each matrix M the host defines M_TYPE, M_OUTER_STRIDE, M_INNER_STRIDE, M_OFFSET(batch), and
 * M_RUN: how many halves along its adjacent axis one aligned access can move. The result's outer
 * axis is its rows. */
#include "mma.cuh"

extern __shared__ __align__(16) ushort shared[];

/* OUTER by INNER elements of an operand, on their way through registers into shared memory. There
 * they keep their own adjacent axis, in lines that start in different banks. */
template <typename T, int OUTER_STRIDE, int INNER_STRIDE, int RUN, int OUTER, int INNER>
struct Block {
    static constexpr bool ALONG_INNER = INNER_STRIDE == 1 || OUTER_STRIDE != 1;
    static constexpr int LINES = ALONG_INNER ? OUTER : INNER, LENGTH = ALONG_INNER ? INNER : OUTER;
    static constexpr int LINE_STRIDE = ALONG_INNER ? OUTER_STRIDE : INNER_STRIDE;
    static constexpr int STRIDE = ALONG_INNER ? INNER_STRIDE : OUTER_STRIDE;
    static constexpr int PITCH = LENGTH + 8, HALVES = LINES * PITCH;
    static constexpr int ALL_ITEMS = LINES * LENGTH / 8, ITEMS = ceil_div(ALL_ITEMS, THREADS);
    ushort *memory;
    Halves<8> held[ITEMS];

    /* Starts at (outer, inner) of a matrix of the given size, beyond which it holds zeros. */
    FUNCTION void fetch(const T *matrix, int outer, int inner, int outer_size, int inner_size,
                        Narrower &narrower) {
        const T *corner = matrix + (outer * OUTER_STRIDE + inner * INNER_STRIDE);
        const int lines = ALONG_INNER ? outer_size - outer : inner_size - inner;
        const int length = ALONG_INNER ? inner_size - inner : outer_size - outer;
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            uint item = i * THREADS + threadIdx.x;
            int line = item / (LENGTH / 8), place = item % (LENGTH / 8) * 8;
            bool exists = item < ALL_ITEMS && line < lines;
            const T *from = corner + (line * LINE_STRIDE + place * STRIDE);
            held[i] = RUN == 8 && exists && place < length ? load<Halves<8>>(from) : Halves<8>{};
            UNROLL
            for (int j = 0; RUN < 8 && j < 8; j++) {
                T value = exists && place + j < length ? from[j * STRIDE] : 0;
                held[i].at[j / 2] |= narrower.single(value) << j % 2 * 16;
            }
        }
    }

    FUNCTION void stage() const {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            uint item = i * THREADS + threadIdx.x;
            if (item < ALL_ITEMS)
                *reinterpret_cast<Halves<8> *>(memory + item / (LENGTH / 8) * PITCH +
                                               item % (LENGTH / 8) * 8) = held[i];
        }
    }

    /* 16 by 16 elements, in the order of multiply's `a`. The whole warp calls it. */
    FUNCTION Halves<8> square(int outer, int inner) const {
        outer += lane_index() / 8 % 2 * 8;
        inner += lane_index() / 16 * 8;
        int line = (ALONG_INNER ? outer : inner) + lane_index() % 8;
        return load_square<!ALONG_INNER>(
            shared_address(memory + line * PITCH + (ALONG_INNER ? inner : outer)));
    }
};

#define BLOCK_OF(M, outer, inner) \
    Block<M##_TYPE, M##_OUTER_STRIDE, M##_INNER_STRIDE, M##_RUN, outer, inner>

/* sums += a * b for two squares. The sums are those of two products, side by side. */
FUNCTION void multiply_squares(float (&sums)[8], const Halves<8> &a, const Halves<8> &b) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        const uint column[2] = {b.at[i], b.at[2 + i]};
        multiply(&sums[4 * i], a, column);
    }
}

/* One matrix of the result, ROWS by COLUMNS. */
struct Result {
    OUT_TYPE *matrix;
    bool poisoned; /* an earlier step overflowed, so results must not look like answers */

    /* Writes two neighbours in a row, as far as they exist. `column` is even. */
    FUNCTION void store(int row, int column, float first, float second, Narrower &narrower) const {
        if (row >= ROWS || column >= COLUMNS)
            return;
        OUT_TYPE *to = matrix + (row * OUT_OUTER_STRIDE + column * OUT_INNER_STRIDE);
        if (OUT_INNER_STRIDE == 1 && OUT_RUN >= 2) {
            *reinterpret_cast<uint *>(to) = narrower.pair(first, second);
            return;
        }
        UNROLL
        for (int i = 0; i < 2 && column + i < COLUMNS; i++) {
            float value = poisoned ? POISON : i ? second : first;
            to[i * OUT_INNER_STRIDE] =
                sizeof(OUT_TYPE) == 2 ? OUT_TYPE(narrower.single(value)) : OUT_TYPE(value);
        }
    }
};

#define BEGIN_RESULT(batch)                                       \
    Result {                                                      \
        out + OUT_OFFSET(batch), OUT_IS_RESULT &&HAS_OVERFLOWED() \
    }
