/* From a convolution's sums to memory: scale, bias, activations, residual, and whichever of a 2x2
 * max pool, an upsample or a YOLO head follows. All convolution kernels end here.
 *
 * A column is a place in the packed weights. Each group has GROUP_COLUMNS of them, the first OUT_C
 * real. Sibling convolutions that share an input lie side by side, each with its own output. */
#include "activation.h"
#include "mma.cuh"

/* `packed` is the column table (scales, biases, slopes: COLUMNS floats each), then the weights.
 * `extra` is the operand of a prologue or a window. */
#define CONV_PARAMETERS                                                             \
    const float *__restrict__ packed, const RESIDUAL_TYPE *residual, OUT_TYPE *out, \
        OUT_TYPE *out1, OUT_TYPE *out2, OUT_TYPE *out3, const void *extra
#define CONV_OUTPUTS residual, out, out1, out2, out3

constexpr int COLUMNS = GROUPS * GROUP_COLUMNS;
constexpr int TABLE_ROWS = 3;
constexpr int TAPS = KERNEL_H * KERNEL_W;

/* Channels `first` to `first + 7` of an input pixel. Those from IN_C on may hold anything in
 * memory, and become zeros. */
FUNCTION Halves<8> real_channels(Halves<8> halves, int first) {
    if (IN_C % 8 != 0 && first + 8 > IN_C) {
        UNROLL
        for (int i = IN_C % 8 / 2; i < 4; i++) {
            halves.at[i] &= 2 * i < IN_C % 8 ? 0xffff : 0;
        }
    }
    return halves;
}

/* Of 2 * V sums in the order that the products leave them: the one for this lane's pixel `half` and
 * its channel i. */
FUNCTION float sum_at(const float *sums, int half, int i) {
    return sums[i / 2 * 4 + (PIXELS_ARE_ROWS ? half * 2 + i % 2 : i % 2 * 2 + half)];
}

/* A place in the convolution's output. The compiler drops whichever form goes unused. */
struct Pixel {
    int image, y, x;
    uint index;
    bool valid;

    static FUNCTION Pixel at(int image, int y, int x) {
        return {image, y, x, uint((image * OUT_H + y) * OUT_W + x),
                image < BATCH && y < OUT_H && x < OUT_W};
    }

    static FUNCTION Pixel at(uint index) {
        return {int(index / (OUT_H * OUT_W)), int(index / OUT_W % OUT_H), int(index % OUT_W), index,
                index < BATCH * OUT_H * OUT_W};
    }
};

/* One lane's part of a column table whose rows are `stride` floats apart. */
template <int V> struct Columns {
    Vector<float, V> scale, bias, slope;

    static FUNCTION Columns from(const float *table, int stride) {
        using Row = Vector<float, V>;
        return {load<Row>(table), load<Row>(table + stride), load<Row>(table + 2 * stride)};
    }

    FUNCTION float affine(float sum, int i) const {
        return fmaf(sum, scale.at[i], bias.at[i]);
    }

    FUNCTION void pin(Pin &pin) const {
        UNROLL
        for (int i = 0; i < V; i += 4) {
            pin.add(scale.at[i]);
            pin.add(bias.at[i]);
            if (HAS_SLOPE)
                pin.add(slope.at[i]);
        }
    }
};

/* The residual of a lane's two pixels. */
template <int V> struct Residual { Halves<V> rows[2]; };

struct Epilogue {
    const RESIDUAL_TYPE *residual;
    OUT_TYPE *out, *out1, *out2, *out3;
    bool poisoned; /* an earlier step overflowed, so results must not look like answers */
    Narrower narrower;

    static FUNCTION int channel_of(int column) {
        return GROUPS == 1 ? column : column / GROUP_COLUMNS * OUT_C + column % GROUP_COLUMNS;
    }

    /* How many channels there are from this column to the end of its group. */
    static FUNCTION int channels_from(int column) {
        return OUT_C - (GROUPS == 1 ? column : column % GROUP_COLUMNS);
    }

    static FUNCTION bool is_real(int column) {
        return GROUP_COLUMNS == OUT_C || channels_from(column) > 0;
    }

    template <int V> FUNCTION Residual<V> fetch(const Pixel (&pixels)[2], int column) {
        Residual<V> fetched = {};
        UNROLL
        for (int half = 0; half < 2; half++) {
            const Pixel &pixel = pixels[half];
            if (!HAS_RESIDUAL || !pixel.valid || !is_real(column))
                continue;
            const RESIDUAL_TYPE *from =
                RESIDUAL_PITCH > 0
                    ? residual + (int(pixel.index) * RESIDUAL_PITCH +
                                  channel_of(column) * RESIDUAL_STRIDE_C)
                    : residual +
                          (pixel.image * RESIDUAL_STRIDE_N + pixel.y * RESIDUAL_STRIDE_H +
                           pixel.x * RESIDUAL_STRIDE_W + channel_of(column) * RESIDUAL_STRIDE_C);
            if (RESIDUAL_IS_ALIGNED)
                fetched.rows[half] = load<Halves<V>>(from);
            UNROLL
            for (int i = 0; !RESIDUAL_IS_ALIGNED && i < V; i++) {
                if (i < channels_from(column))
                    fetched.rows[half].at[i / 2] |= narrower.single(from[i * RESIDUAL_STRIDE_C])
                                                    << i % 2 * 16;
            }
        }
        return fetched;
    }

    static FUNCTION float yolo(float value, int channel) {
#ifdef YOLO_ENTRIES
        int entry = channel % YOLO_ENTRIES;
        if (YOLO_SIGMOID_ENTRIES >> min(entry, 31) & 1)
            value = YOLO_SIGMOID(value);
        if (YOLO_SCALE != 1 && entry < 32 && YOLO_CENTRE_ENTRIES >> entry & 1)
            value = value * YOLO_SCALE - (YOLO_SCALE - 1) / 2;
#endif
        return value;
    }

    FUNCTION OUT_TYPE *address_of(const Pixel &pixel, int column) const {
        if (column >= SIBLING1_COLUMN && SIBLING1_COLUMN < OUT_C) {
            bool third = SIBLING3_COLUMN < OUT_C && column >= SIBLING3_COLUMN;
            bool second = SIBLING2_COLUMN < OUT_C && column >= SIBLING2_COLUMN;
            OUT_TYPE *base = third    ? out3 - SIBLING3_COLUMN
                             : second ? out2 - SIBLING2_COLUMN
                                      : out1 - SIBLING1_COLUMN;
            uint pitch = third ? SIBLING3_PITCH : second ? SIBLING2_PITCH : SIBLING1_PITCH;
            return base + (pixel.index * pitch + column);
        }
        uint offset = OUT_PITCH > 0 ? pixel.index * OUT_PITCH
                                    : pixel.image * OUT_STRIDE_N +
                                          (uint(pixel.y) * UPSAMPLE_H / POOL) * OUT_STRIDE_H +
                                          (uint(pixel.x) * UPSAMPLE_W / POOL) * OUT_STRIDE_W;
        return out + offset + channel_of(column) * OUT_STRIDE_C;
    }

    /* Calls `write` with the address of each copy that an upsample makes. */
    template <typename Write> static FUNCTION void for_copies(OUT_TYPE *address, Write write) {
        UNROLL
        for (int i = 0; i < UPSAMPLE_H * UPSAMPLE_W; i++) {
            write(address + (i / UPSAMPLE_W * OUT_STRIDE_H + i % UPSAMPLE_W * OUT_STRIDE_W));
        }
    }

    /* Writes V finished channels of one pixel. */
    template <int V> FUNCTION void store(float (&values)[V], const Pixel &pixel, int column) {
        constexpr bool IS_HALF = sizeof(OUT_TYPE) == 2;
        Vector<float, V> floats;
        UNROLL
        for (int i = 0; i < V; i++) {
            values[i] = yolo(values[i], column + i);
            floats.at[i] = poisoned ? POISON : values[i];
        }
        OUT_TYPE *address = address_of(pixel, column);
        bool real = pixel.valid && is_real(column);
        bool whole = OUT_IS_ALIGNED && real && (OUT_C % V == 0 || channels_from(column) >= V);
        if constexpr (OUT_IS_ALIGNED && IS_HALF) {
            Halves<V> halves = narrower.vector_if(whole, values);
            for_copies(address, [&](void *to) { store_if(whole, to, halves); });
        } else if (whole) {
            for_copies(address, [&](void *to) { *static_cast<Vector<float, V> *>(to) = floats; });
        }
        UNROLL
        for (int i = 0; i < V; i++) {
            if (!real || whole || (OUT_C % V != 0 && i >= channels_from(column)))
                continue;
            OUT_TYPE value =
                IS_HALF ? OUT_TYPE(narrower.single(values[i])) : OUT_TYPE(floats.at[i]);
            for_copies(address + i * OUT_STRIDE_C, [&](OUT_TYPE *to) { *to = value; });
        }
    }

    template <int V>
    FUNCTION void finish_row(float (&sums)[V], const Pixel &pixel, int column,
                             const Columns<V> &columns, const Halves<V> &added = {}) {
        UNROLL
        for (int i = 0; i < V; i++) {
            [[maybe_unused]] float slope = columns.slope.at[i];
            float value = columns.affine(sums[i], i);
            if (HAS_RESIDUAL) {
                value = BEFORE_RESIDUAL(value);
                value += half_at<V>(added, i);
            }
            sums[i] = ACTIVATION(value);
        }
        store(sums, pixel, column);
    }

    /* Finishes a lane's 2 * V sums; the whole warp calls it together. With POOL, a lane's two
     * pixels lie one above the other, and beside those of the next lane with other pixels. Scales
     * are positive and the activation never falls, so the maximum can be taken first. */
    template <int V>
    FUNCTION void finish(const float *sums, const Pixel (&pixels)[2], int column,
                         const Columns<V> &columns, const Residual<V> &added) {
        UNROLL
        for (int half = 0; half < 2 / POOL; half++) {
            float row[V];
            Pixel pixel = pixels[half];
            UNROLL
            for (int i = 0; i < V; i++) {
                row[i] = sum_at(sums, half, i);
                if (POOL == 2) {
                    row[i] = fmaxf(row[i], sum_at(sums, 1, i));
                    row[i] = fmaxf(row[i], __shfl_xor_sync(~0u, row[i], PIXELS_ARE_ROWS ? 4 : 1));
                }
            }
            pixel.valid &= pixel.x % POOL == 0;
            finish_row(row, pixel, column, columns, added.rows[half]);
        }
    }
};

#define BEGIN_EPILOGUE()                               \
    Epilogue {                                         \
        CONV_OUTPUTS, OUT_IS_RESULT &&HAS_OVERFLOWED() \
    }
