/* `__dlpack__` serves every library, but PyTorch's takes longer than a small network's run. So a
 * library's C exchange table is used where it has one. */
#include "loan.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

/* DLPack 1.2's DLPackExchangeAPI and type code, which Debian's header predates. */
typedef struct exchange {
    uint32_t major, minor;
    const struct exchange *older;
    void (*allocate)(void), (*export_managed)(void), (*import_managed)(void);
    int (*describe)(void *tensor, DLTensor *out_view); /* may be NULL */
    int (*current_stream)(DLDeviceType type, int32_t index, void **out_stream);
} exchange;

enum {
    DLPACK_BOOL = 6,
    DLPACK_DEFAULT_STREAM = 1 /* how `__dlpack__` names CUDA's stream 0 */
};

static const exchange *find_exchange(PyTypeObject *type) {
    PyObject *capsule = PyObject_GetAttrString((PyObject *)type, "__dlpack_c_exchange_api__");
    const exchange *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    while (table && table->major != 1)
        table = table->older;
    return table && table->describe ? table : NULL;
}

void kiln_py_begin_loans(PyObject *first, const char *device, kiln_py_loans *out_loans) {
    static const char cuda[] = "cuda:";
    bool is_cuda = strncmp(device, cuda, strlen(cuda)) == 0;
    *out_loans = (kiln_py_loans){
        .exchange = find_exchange(Py_TYPE(first)),
        .type = Py_TYPE(first),
        .device = device,
        .gpu = is_cuda ? atoi(device + strlen(cuda)) : -1,
    };
    if (is_cuda && out_loans->exchange)
        out_loans->exchange->current_stream(kDLCUDA, out_loans->gpu, &out_loans->stream);
}

void kiln_py_end_loans(kiln_py_loans *loans) {
    Py_CLEAR(loans->capsules);
}

/* Naming the stream makes the owner order it after its own work on the tensor. */
static PyObject *export_tensor(PyObject *tensor, void *stream) {
    unsigned long long number = stream ? (uintptr_t)stream : DLPACK_DEFAULT_STREAM;
    PyObject *method = PyObject_GetAttrString(tensor, "__dlpack__");
    PyObject *arguments = method ? PyTuple_New(0) : NULL;
    PyObject *keywords = arguments ? Py_BuildValue("{sK}", "stream", number) : NULL;
    PyObject *capsule = keywords ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    Py_XDECREF(method);
    return capsule;
}

static bool describe(kiln_py_loans *loans, PyObject *tensor, DLTensor *out_view) {
    if (loans->exchange && Py_TYPE(tensor) == loans->type)
        return loans->exchange->describe(tensor, out_view) == 0;
    if (!loans->capsules && !(loans->capsules = PyList_New(0)))
        return false;
    PyObject *capsule = export_tensor(tensor, loans->stream);
    const DLManagedTensor *managed = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    bool is_kept = managed && PyList_Append(loans->capsules, capsule) == 0;
    if (is_kept)
        *out_view = managed->dl_tensor;
    Py_XDECREF(capsule);
    return is_kept;
}

static bool has_dtype(const DLTensor *view, kiln_dtype dtype) {
    static const DLDataType types[] = {
        [KILN_FLOAT32] = {kDLFloat, 32, 1}, [KILN_FLOAT16] = {kDLFloat, 16, 1},
        [KILN_INT32] = {kDLInt, 32, 1},     [KILN_INT64] = {kDLInt, 64, 1},
        [KILN_UINT8] = {kDLUInt, 8, 1},     [KILN_BOOL] = {DLPACK_BOOL, 8, 1},
    };
    return memcmp(&view->dtype, &types[dtype], sizeof view->dtype) == 0;
}

static bool is_dense_of_shape(const DLTensor *view, const kiln_shape *shape) {
    if (view->ndim != shape->rank)
        return false;
    int64_t stride = 1;
    for (int i = view->ndim - 1; i >= 0; i--) {
        bool has_gaps = view->strides && view->shape[i] > 1 && view->strides[i] != stride;
        if (view->shape[i] != shape->dims[i] || has_gaps)
            return false;
        stride *= view->shape[i];
    }
    return true;
}

void *kiln_py_borrow(kiln_py_loans *loans, PyObject *tensor, kiln_array port) {
    DLTensor view;
    if (!describe(loans, tensor, &view))
        return NULL;
    if (view.device.device_type != kDLCUDA)
        return PyErr_Format(
            PyExc_ValueError,
            "'%s' is not in CUDA's memory, as every tensor of a run on a GPU must be", port.name);
    if (view.device.device_id != loans->gpu)
        return PyErr_Format(PyExc_ValueError, "'%s' is on cuda:%d, but the engine is on %s",
                            port.name, view.device.device_id, loans->device);
    if (has_dtype(&view, port.dtype) && is_dense_of_shape(&view, &port.shape))
        return (char *)view.data + view.byte_offset;
    PyObject *dims = kiln_py_dims(port.shape.dims, port.shape.rank);
    if (dims)
        PyErr_Format(PyExc_ValueError, "'%s' must be contiguous %s of shape %S", port.name,
                     kiln_py_dtype_name(port.dtype), dims);
    Py_XDECREF(dims);
    return NULL;
}
