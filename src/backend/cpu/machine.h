/* What the processor offers. Every tile and block size follows from this. */
#ifndef KILN_BACKEND_CPU_MACHINE_H
#define KILN_BACKEND_CPU_MACHINE_H

#include "backend/cpu/kernels.h"
#include "base/status.h"

typedef struct kiln_cpu_machine {
    const char *processor;
    const kiln_cpu_kernels *kernels;
    int64_t l1_floats, l2_floats; /* one core's share of each cache */
} kiln_cpu_machine;

/* Takes the widest instruction set that the processor has, up to the one in $KILN_CPU_ISA. */
kiln_status kiln_cpu_detect(kiln_cpu_machine *out_machine);

/* Rounds to nearest, traps nothing, and takes denormal numbers as zero. */
#if defined(__x86_64__)
#define KILN_CPU_FLOAT_MODE 0x9fc0
#else
#define KILN_CPU_FLOAT_MODE (1 << 24)
#endif

/* Sets the calling thread's floating-point control register, and returns what it held. */
uint64_t kiln_cpu_swap_float_mode(uint64_t mode);

#endif
