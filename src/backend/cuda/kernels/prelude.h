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

/* Every kernel's first parameters. `stamps` is null unless steps are being timed. */
#define STEP_PARAMETERS int *overflow, ulong *stamps, int step

/* On Hopper a kernel starts while earlier ones still run. It lets the next one start at once,
 * fetches its constants, and only then waits for the steps before it. Every thread that reads or
 * writes anything else waits first, and so does thread 0 of group 0, always. Activations must never
 * be read through __restrict__ pointers, whose loads may move above the wait. */
FUNCTION void start_next_step() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FUNCTION void wait_for_earlier_steps(ulong *stamps, int step) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (stamps && blockIdx.x == 0 && threadIdx.x == 0) { /* the previous step has just ended */
        ulong now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        stamps[step] = now;
    }
}

#define START_STEP() start_next_step()
#define WAIT_FOR_INPUTS() wait_for_earlier_steps(stamps, step)
#define REPORT_OVERFLOW() atomicMin(overflow, step)
#define HAS_OVERFLOWED() (*(volatile int *)overflow != 0x7fffffff)
