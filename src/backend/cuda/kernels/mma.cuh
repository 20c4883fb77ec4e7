/* Halves, vectors and the warp-wide matrix product that the tensor-core kernels are built from.
 *
 * A product has 16 rows and 8 columns, of which lane 4 * g + t holds rows g and g + 8 and columns
 * 2 * t and 2 * t + 1. Pixels lie along one side and output channels along the other. The packer
 * orders the channels so that a lane's results from V / 2 neighbouring products are V consecutive
 * ones, and orders K so that a lane's operands are consecutive channels too. So operands and
 * results move between registers and memory as whole vectors. */

#define POISON as_float(0x7fc00000u) /* a NaN, for results that follow an overflow */

constexpr __device__ int ceil_div(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

template <typename T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
    T at[COUNT];
};

/* V halves, two to a register. */
template <int V> using Halves = Vector<uint, V / 2>;

template <typename V> FUNCTION V load(const void *address) {
    return *static_cast<const V *>(address);
}

FUNCTION uint shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

FUNCTION int lane_index() {
    return threadIdx.x % 32;
}

/* The shuffle tells the compiler that the value is the same across the warp. */
FUNCTION int warp_index() {
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

template <int V> FUNCTION float half_at(const Halves<V> &halves, int i) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(ushort(halves.at[i / 2] >> i % 2 * 16)));
    return value;
}

/* Rounds to FP16 and remembers whether any value did not fit: infinity times zero is a NaN, which
 * stays in the sum. That costs one instruction for two values. */
struct Narrower {
    uint sum = 0;

    FUNCTION uint check(uint halves) {
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(halves), "r"(0));
        return halves;
    }

    FUNCTION uint pair(float low, float high) {
        return check(pack_halves(low, high));
    }

    FUNCTION uint single(float value) {
        return pair(value, 0);
    }

    FUNCTION uint single(ushort half) {
        return half;
    }

    template <int V> FUNCTION Halves<V> vector(const float (&values)[V]) {
        Halves<V> halves;
        UNROLL
        for (int i = 0; i < V / 2; i++) {
            halves.at[i] = pair(values[2 * i], values[2 * i + 1]);
        }
        return halves;
    }

    /* Likewise, but what is not `wanted` may overflow. It costs no branch. */
    template <int V> FUNCTION Halves<V> vector_if(bool wanted, const float (&values)[V]) {
        uint before = sum;
        Halves<V> halves = vector(values);
        sum = wanted ? sum : before;
        return halves;
    }

    FUNCTION bool overflowed() const {
        return sum != 0;
    }
};

/* Stores under a predicate. Given an `if`, the compiler would branch around all the arithmetic that
 * leads here, and so could not interleave one pixel's with the next. */
template <int WORDS> FUNCTION void store_if(bool wanted, void *to, const Vector<uint, WORDS> &v) {
#define STORE_IF(rest, ...)                                                                        \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global" rest ";}" ::"r"(int(wanted)), \
                 "l"(to), __VA_ARGS__)
    if constexpr (WORDS == 4)
        STORE_IF(".v4.b32 [%1], {%2,%3,%4,%5}", "r"(v.at[0]), "r"(v.at[1]), "r"(v.at[2]),
                 "r"(v.at[3]));
    else if constexpr (WORDS == 2)
        STORE_IF(".v2.b32 [%1], {%2,%3}", "r"(v.at[0]), "r"(v.at[1]));
    else
        STORE_IF(".b32 [%1], %2", "r"(v.at[0]));
}

/* sums += a * b, over 16 values of K. A lane gives four of them for each of its rows and for one
 * column: `a` is the first pair of both rows, then the second pair of both. */
FUNCTION void multiply(float *sums, const Halves<8> &a, const uint *b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b[0]), "r"(b[1]));
#else
    UNROLL
    for (int i = 0; i < 2; i++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{%0,%1,%2,%3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a.at[2 * i]), "r"(a.at[2 * i + 1]), "r"(b[i]));
    }
#endif
}

/* A square of 16 by 16 halves from shared memory, as multiply's `a`. Lane 8 * q + r gives the
 * address of line r of quarter q, and with TRANSPOSED the lines are columns. */
template <bool TRANSPOSED> FUNCTION Halves<8> load_square(uint address) {
#define LOAD_SQUARE(how)                                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];"           \
                 : "=r"(square.at[0]), "=r"(square.at[1]), "=r"(square.at[2]), "=r"(square.at[3]) \
                 : "r"(address)                                                                   \
                 : "memory")
    Halves<8> square;
    if constexpr (TRANSPOSED)
        LOAD_SQUARE(".trans");
    else
        LOAD_SQUARE("");
    return square;
}

/* Keeps work above WAIT_FOR_INPUTS, where it is free. Left alone, the assembler sinks each load and
 * address to its first use. So every value is folded into a test that can never pass. */
struct Pin {
    uint mixed = 0;

    FUNCTION void add(uint value) {
        mixed ^= value;
    }

    FUNCTION void add(float value) {
        mixed ^= __float_as_uint(value);
    }

    FUNCTION void add(const void *pointer) {
        mixed ^= uint(ulong(pointer)) ^ uint(ulong(pointer) >> 32);
    }

    FUNCTION void hold(int *overflow, int step) const {
        if ((mixed & step) >> 31) /* a step is never negative */
            *overflow = 0;
    }
};
