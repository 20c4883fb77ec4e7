#include "graph/ops.h"

#include "graph/ops/rows.h"

#define LIST_ROW(op, name) [KILN_OP_##op] = &kiln_##name##_op,
static const kiln_op_info *const table[KILN_OP_COUNT] = {KILN_ROWS(LIST_ROW)};

#define MARK_ROW(op, name) 0,
_Static_assert(sizeof(char[]){KILN_ROWS(MARK_ROW)} == KILN_OP_COUNT,
               "an operator is missing from ops/rows.h");

const kiln_op_info *kiln_op_info_of(kiln_op op) {
    return table[op];
}

int64_t kiln_node_flops(const kiln_node *node) {
    return table[node->op]->flops ? table[node->op]->flops(node) : 0;
}
