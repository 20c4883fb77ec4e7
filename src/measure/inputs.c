#include "measure/inputs.h"

#include "base/random.h"

#define SEED 42

kiln_status kiln_seeded_inputs(const kiln_graph *graph, kiln_arena *arena,
                               const void *const **out_inputs) {
    const void **inputs = KILN_NEW(arena, const void *, graph->inputs.count);
    if (!inputs)
        return kiln_no_memory();
    for (int port = 0; port < graph->inputs.count; port++) {
        const kiln_tensor *tensor = graph->inputs.items[port].tensor;
        size_t count = kiln_shape_elements(&tensor->shape);
        void *values = kiln_arena_alloc(arena, count, kiln_dtype_size(tensor->dtype));
        if (!values)
            return kiln_no_memory();
        if (tensor->dtype == KILN_FLOAT32) {
            kiln_random_fill(SEED + port, -1, 1, values, count);
        } else if (tensor->dtype == KILN_UINT8 || tensor->dtype == KILN_BOOL) {
            int shift = tensor->dtype == KILN_BOOL ? 31 : 24;
            for (size_t i = 0; i < count; i++)
                ((uint8_t *)values)[i] = kiln_random_bits(SEED + port, i) >> shift;
        }
        inputs[port] = values;
    }
    *out_inputs = inputs;
    return NULL;
}
