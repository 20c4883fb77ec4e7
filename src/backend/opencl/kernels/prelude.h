/* The words that portable kernels are written in, as OpenCL C 1.2. Halves are only ever stored, so
 * no extension is needed. */

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void

/* Every kernel's first parameters. A queue runs one kernel at a time, so none has to wait. */
#define STEP_PARAMETERS __global int *overflow, int step
#define START_STEP()
#define WAIT_FOR_INPUTS()
#define REPORT_OVERFLOW() atomic_min(overflow, step)
#define HAS_OVERFLOWED() (*overflow != 0x7fffffff)

/* A portable kernel lists its arguments in OPERANDS. Here each is a buffer and a byte offset. */
#define KERNEL_PARAMETER(type, name) , __global char *name##_buffer, ulong name##_offset
#define OPEN_OPERAND(type, name) \
    __global type *name = (__global type *)(name##_buffer + name##_offset);

#define THREAD_ID ((uint)get_local_id(0))
#define GROUP_ID ((uint)get_group_id(0))
#define LOCAL_ARRAY __local
#define LOCAL __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ATOMIC_ADD(address, value) atomic_add(address, value)
#define ATOMIC_OR(address, value) atomic_or(address, value)
#define ATOMIC_MAX(address, value) atomic_max(address, value)

/* Two halves in a word, the first in its low bits. */
FUNCTION void unpack_halves(uint word, float *values) {
    const ushort bits[2] = {(ushort)word, (ushort)(word >> 16)};
    const float2 pair = vload_half2(0, (const __private half *)bits);
    values[0] = pair.x;
    values[1] = pair.y;
}

FUNCTION uint pack_halves(float first, float second) {
    ushort bits[2];
    vstore_half2_rte((float2)(first, second), 0, (__private half *)bits);
    return bits[0] | (uint)bits[1] << 16;
}

/* These keep a NaN in `value`. */
FUNCTION float at_least(float value, float low) {
    return value < low ? low : value;
}

FUNCTION float at_most(float value, float high) {
    return value > high ? high : value;
}

/* OpenCL's division may be 2.5 units in the last place off, so that floor(6 / 3) can be 1. */
#ifndef ON_INTEGERS
FUNCTION float corrected_quotient(float a, float b) {
    const float guess = a / b, correction = fma(-guess, b, a) / b;
    return isfinite(correction) && correction != 0.0f ? guess + correction : guess;
}
#define quotient(a, b) corrected_quotient(a, b)
#endif

/* The native_ functions promise no accuracy at all. */
#define fast_exp2(x) exp2(x)
#define fast_log2(x) log2(x)
#define fast_reciprocal(x) (1.0f / (x))
