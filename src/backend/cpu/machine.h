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

#endif
