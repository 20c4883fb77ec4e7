/* Lowers the whole operator table for GPUs that need not be there, and compiles one kernel of each
 * kind for them. It needs only NVRTC. */
#include "backend/cuda/device.h"
#include "backend/gpu/lower.h"
#include "operators/case.h"
#include "optimize/optimize.h"
#include "support/expect.h"

#include <limits.h>
#include <string.h>

enum {
    CANDIDATES = 24
};

typedef struct target {
    kiln_cuda_device device;
    kiln_arena arena;
    kiln_map compiled; /* by kind of kernel */
} target;

static void open_target(target *t, int architecture, int units, int shared_kilobytes) {
    kiln_cuda_device *device = &t->device;
    *t = (target){0};
    kiln_status status =
        kiln_cuda_compiler_load(INT_MAX, architecture, architecture, &device->compiler);
    if (status) {
        print_message("%s\n", kiln_status_message(status));
        kiln_status_free(status);
        skip();
    }
    device->gpu = (kiln_gpu_device){.base.is_gpu = true,
                                    .driver = &kiln_cuda_driver,
                                    .compute_units = units,
                                    .max_threads = 1024,
                                    .max_shared_bytes = 48 << 10,
                                    .max_allocation = INT_MAX};
    device->dynamic_shared_bytes = shared_kilobytes << 10;
    device->overlaps_steps = architecture >= 90;
    device->has_wgmma = architecture == 90 && kiln_nvrtc_is_at_least(&device->compiler, 12, 3);
}

/* A kind is a file, and for wgmma also how it is fed and whether it is split. */
static void compile_if_new(target *t, const kiln_gpu_kernel *kernel) {
    bool is_wgmma = strcmp(kernel->file, "conv_wgmma.cu") == 0;
    char *kind = is_wgmma ? kiln_arena_printf(&t->arena, "%.10s %d", kernel->name,
                                              !strstr(kernel->name, "split 1,"))
                          : kiln_arena_printf(&t->arena, "%s", kernel->file);
    assert_in_range(kernel->shared_bytes, 0, t->device.dynamic_shared_bytes);
    if (kiln_map_get(&t->compiled, kind))
        return;
    KILN_EXPECT_OK(kiln_map_put(&t->arena, &t->compiled, kind, kind));
    kiln_text source = {0};
    kiln_blob *binary;
    KILN_EXPECT_OK(kiln_gpu_kernel_source(&kiln_cuda_driver, kernel, &source));
    KILN_EXPECT_OK(kiln_cuda_compile(&t->device.compiler, source.data, &binary));
    kiln_blob_release(binary);
    kiln_text_free(&source);
}

static void compile_case(target *t, const operator_case *test, kiln_dtype float_type) {
    kiln_builder b = {0};
    kiln_gpu_lowered lowered;
    KILN_EXPECT_OK(
        case_build(test, &(case_builder){&b, .is_embedded = float_type == KILN_FLOAT16}));
    KILN_EXPECT_OK(kiln_optimize(b.graph));
    KILN_EXPECT_OK(kiln_gpu_lower_graph(&t->device.gpu, b.graph,
                                        (kiln_gpu_wishes){float_type, CANDIDATES}, &lowered));
    for (int i = 0; i < lowered.tasks.count; i++)
        for (int j = 0; j < lowered.tasks.items[i].candidates.count; j++)
            compile_if_new(t, &lowered.tasks.items[i].candidates.items[j]);
    kiln_plan_destroy(lowered.plan);
}

static void compile_table(int architecture, int units, int shared_kilobytes) {
    target t;
    open_target(&t, architecture, units, shared_kilobytes);
    for (size_t i = 0; case_families[i]; i++) {
        for (const operator_case *test = case_families[i]; test->name; test++) {
            compile_case(&t, test, KILN_FLOAT16);
            compile_case(&t, test, KILN_FLOAT32);
        }
    }
    const char *const kinds[] = {"conv_direct.cu", "conv_patch.cu", "attention.cu", "matmul.cu"};
    const char *const hopper_kinds[] = {"wgmma rows 0", "wgmma taps 0", "wgmma stri 1",
                                        "wgmma patc 0", "conv_single.cu"};
    assert_non_null(kiln_map_get(&t.compiled, "pool.cl"));
    for (size_t i = 0; i < KILN_COUNT_OF(kinds); i++)
        assert_int_equal(kiln_map_get(&t.compiled, kinds[i]) != NULL,
                         t.device.compiler.target >= 75);
    for (size_t i = 0; i < KILN_COUNT_OF(hopper_kinds); i++)
        assert_int_equal(kiln_map_get(&t.compiled, hopper_kinds[i]) != NULL, t.device.has_wgmma);
    kiln_arena_free(&t.arena);
}

/* NVRTC 13 no longer does, so this is skipped unless an older one is installed. */
static void kernels_compile_for_pascal(void **state) {
    (void)state;
    compile_table(61, 20, 48);
}

static void kernels_compile_for_turing(void **state) {
    (void)state;
    compile_table(75, 40, 64);
}

static void kernels_compile_for_ampere(void **state) {
    (void)state;
    compile_table(86, 82, 99);
}

static void kernels_compile_for_hopper(void **state) {
    (void)state;
    compile_table(90, 132, 227);
}

/* A slice of a Hopper GPU has few multiprocessors, so that the cost models meet other extremes. */
static void kernels_compile_for_a_small_hopper(void **state) {
    (void)state;
    compile_table(90, 8, 227);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_compile_for_pascal),
        cmocka_unit_test(kernels_compile_for_turing),
        cmocka_unit_test(kernels_compile_for_ampere),
        cmocka_unit_test(kernels_compile_for_hopper),
        cmocka_unit_test(kernels_compile_for_a_small_hopper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
