#include "engine/cuda_caller.h"

#include "base/dynlib.h"
#include "engine/device.h"
#include "support/expect.h"

kiln_test_cuda kiln_test_enter_cuda(void) {
    static const kiln_symbol symbols[] = {
        {"cuDevicePrimaryCtxRetain", offsetof(kiln_test_cuda, retain_context)},
        {"cuCtxSetCurrent", offsetof(kiln_test_cuda, set_context)},
        {"cuStreamCreate", offsetof(kiln_test_cuda, create_stream)},
        {"cuMemAlloc_v2", offsetof(kiln_test_cuda, allocate)},
        {"cuMemcpyHtoD_v2", offsetof(kiln_test_cuda, upload)},
        {"cuMemcpyDtoH_v2", offsetof(kiln_test_cuda, download)},
        {"cuMemGetInfo_v2", offsetof(kiln_test_cuda, get_memory)},
    };
    kiln_device *device;
    kiln_status status = kiln_device_open("cuda", 1, NULL, &device);
    if (kiln_status_code(status) == KILN_UNAVAILABLE) {
        kiln_status_free(status);
        skip();
    }
    KILN_EXPECT_OK(status);
    kiln_test_cuda cuda;
    KILN_EXPECT_OK(kiln_load_library((const char *[]){"libcuda.so.1", NULL}, symbols,
                                     KILN_COUNT_OF(symbols), &cuda));
    void *context;
    assert_int_equal(cuda.retain_context(&context, 0), 0);
    assert_int_equal(cuda.set_context(context), 0);
    kiln_device_close(device);
    return cuda;
}

long kiln_test_cuda_bytes_used(const kiln_test_cuda *cuda) {
    size_t free_bytes = 0, total_bytes = 0;
    assert_int_equal(cuda->get_memory(&free_bytes, &total_bytes), 0);
    return (long)(total_bytes - free_bytes);
}
