#include "backend/cuda/lower.h"

bool kiln_cuda_has_tensor_cores(const kiln_gpu_device *device, kiln_dtype float_type) {
    return float_type == KILN_FLOAT16 && ((const kiln_cuda_device *)device)->compiler.target >= 75;
}

kiln_status kiln_cuda_lower(const kiln_gpu_lowering *lowering, const kiln_node *node,
                            kiln_gpu_task *task) {
    if (!kiln_cuda_has_tensor_cores(lowering->device, lowering->plan->rules.float_type))
        return NULL;
    return node->op == KILN_OP_MATMUL ? kiln_cuda_lower_matmul(lowering, node, task)
                                      : kiln_cuda_lower_conv(lowering, node, task);
}

const kiln_node *kiln_cuda_only_reader(const kiln_gpu_lowering *lowering, const kiln_node *node) {
    const kiln_tensor *result = node->outputs[0];
    if (result->is_output || result->readers.count != 1)
        return NULL;
    const kiln_node *reader = result->readers.items[0];
    return lowering->claimed[reader->index] ? NULL : reader;
}

void kiln_cuda_define_type(kiln_text *text, const char *name, const kiln_view *view) {
    kiln_text_printf(text, "#define %s_TYPE %s\n", name,
                     view->dtype == KILN_FLOAT16 ? "ushort" : "float");
}

kiln_status kiln_cuda_add_candidate(kiln_arena *arena, kiln_gpu_kernel kernel, kiln_text *name,
                                    kiln_text *definitions, kiln_gpu_task *task) {
    kiln_gpu_define(definitions, "SHARED_BYTES", kernel.shared_bytes);
    kernel.name = kiln_arena_take_text(arena, name);
    kernel.definitions = kiln_arena_take_text(arena, definitions);
    if (!kernel.name || !kernel.definitions)
        return kiln_no_memory();
    return KILN_APPEND(arena, task->candidates, kernel);
}
