/* Computes each output element from the elements at the same place, on any strides. */
#ifndef KILN_BACKEND_CPU_MAP_H
#define KILN_BACKEND_CPU_MAP_H

#include "backend/cpu/program.h"

#define KILN_CPU_MAP_OPERANDS 5

typedef struct kiln_cpu_operand {
    kiln_view view;      /* dimensions of 1 broadcast */
    const float *values; /* in place of the view's buffer; or NULL */
} kiln_cpu_operand;

/* out = activation(formulas(x)). Each formula takes the next operand, or the next two. */
typedef struct kiln_cpu_map {
    kiln_cpu_operand operands[KILN_CPU_MAP_OPERANDS]; /* out, x, then the formulas' */
    kiln_cpu_formula formulas[KILN_CPU_MAP_OPERANDS - 2];
    int operand_count, formula_count;
    kiln_activation activation;
} kiln_cpu_map;

/* Only such a map may be of another type than float32. */
static inline bool kiln_cpu_is_plain_copy(const kiln_cpu_map *map) {
    return map->formula_count == 0 && map->activation.kind == KILN_ACT_NONE;
}

kiln_status kiln_cpu_add_map(kiln_cpu_program *program, const kiln_cpu_map *map);

#endif
