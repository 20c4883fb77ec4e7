/* The words that portable kernels are written in, as CUDA. No toolkit header is included, which
 * keeps a compile quick. */

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long long ulong;

#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#ifndef GROUPS_PER_UNIT
#define GROUPS_PER_UNIT 1
#endif
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, GROUPS_PER_UNIT) void

/* Later steps' weights, for this one to pull into L2. Each group asks for `share` of the bytes. */
struct Prefetch {
    const char *start;
    uint bytes, share;
};

/* Where a launch notes the device's clock. Both are null unless steps are being timed. */
struct Stamps {
    ulong *starts; /* a count, then for each run the time at which the steps before it ended */
    ulong *end;    /* when its last group ended */
};

/* Every kernel's first parameters. */
#define STEP_PARAMETERS int *overflow, Stamps stamps, Prefetch prefetch, int step

FUNCTION ulong nanoseconds() {
    ulong now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Notes the end, wherever the kernel returns. */
struct EndStamp {
    ulong *end;

    FUNCTION ~EndStamp() {
        if (end && threadIdx.x == 0)
            atomicMax(end, nanoseconds());
    }
};

/* On Hopper a kernel starts while earlier ones still run. It lets the next one start at once,
 * fetches its constants, and only then waits for the steps before it. Every thread that reads or
 * writes anything else waits first, and so does thread 0 of group 0, exactly once. Activations must
 * never be read through __restrict__ pointers, whose loads may move above the wait. */
FUNCTION void start_next_step(Prefetch prefetch) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
    uint offset = blockIdx.x * prefetch.share;
    if (threadIdx.x == 0 && offset < prefetch.bytes)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(prefetch.start + offset),
                     "r"(min(prefetch.share, prefetch.bytes - offset)));
#endif
}

FUNCTION void wait_for_earlier_steps(ulong *starts) {
    bool notes_time = starts && blockIdx.x == 0 && threadIdx.x == 0;
    ulong entry = notes_time ? atomicAdd(starts, 1ull) + 1 : 0;
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (notes_time)
        starts[entry] = nanoseconds();
}

#define START_STEP()                   \
    EndStamp end_stamp = {stamps.end}; \
    start_next_step(prefetch)
#define WAIT_FOR_INPUTS() wait_for_earlier_steps(stamps.starts)
#define REPORT_OVERFLOW() atomicMin(overflow, step)
#define HAS_OVERFLOWED() (*overflow != 0x7fffffff) /* only after the wait */

/* A portable kernel lists its arguments in OPERANDS. Here each is one pointer. */
#define KERNEL_PARAMETER(type, name) , type *name
#define OPEN_OPERAND(type, name)

#define THREAD_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define LOCAL_ARRAY __shared__
#define LOCAL
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads() /* also orders the group's accesses to global memory */
#define ATOMIC_ADD(address, value) atomicAdd(address, value)
#define ATOMIC_OR(address, value) atomicOr(address, value)
#define ATOMIC_MAX(address, value) atomicMax(address, value)

#define clz(bits) __clz(bits)
#define popcount(bits) __popc(bits)
#define as_float(bits) __uint_as_float(bits)
#define as_uint(value) __float_as_uint(value)

/* Two halves in a word, the first in its low bits. */
FUNCTION void unpack_halves(uint word, float *values) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(values[0]), "=f"(values[1])
        : "r"(word));
}

FUNCTION uint pack_halves(float first, float second) {
    uint word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
#else
    asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(word)
        : "f"(first), "f"(second));
#endif
    return word;
}

#if __CUDA_ARCH__ >= 800
#define HAS_HALF_MAX
#endif

FUNCTION uint max_halves(uint a, uint b) {
#ifdef HAS_HALF_MAX
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    float left[2], right[2];
    unpack_halves(a, left);
    unpack_halves(b, right);
    return pack_halves(fmaxf(left[0], right[0]), fmaxf(left[1], right[1]));
#endif
}

/* These keep a NaN in `value`. */
FUNCTION float at_least(float value, float low) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(low));
    return value;
#else
    return value < low ? low : value;
#endif
}

FUNCTION float at_most(float value, float high) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(high));
    return value;
#else
    return value > high ? high : value;
#endif
}

/* One instruction each, good to about 2^-22. */
FUNCTION float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

FUNCTION float fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

FUNCTION float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
