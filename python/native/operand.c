#include "operand.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's shape is read as DLPack's is");

static kiln_py_operand make_operand(void *data, const void *dims, int rank, bool is_dense) {
    kiln_py_operand operand = {data, {rank < KILN_MAX_RANK ? rank : KILN_MAX_RANK}};
    if (rank > 0)
        memcpy(operand.shape.dims, dims, operand.shape.rank * sizeof(int64_t));
    operand.is_dense = is_dense && rank <= KILN_MAX_RANK;
    return operand;
}

/* ---- The host ---- */

/* By the struct module's letters. NumPy marks an unaligned or byte-swapped type with a prefix. */
static bool has_format(const Py_buffer *view, kiln_dtype dtype) {
    static const char *const letters[] = {
        [KILN_FLOAT32] = "f", [KILN_FLOAT16] = "e", [KILN_INT32] = "i",
        [KILN_INT64] = "lq",  [KILN_UINT8] = "B",   [KILN_BOOL] = "?",
    };
    return view->format && strlen(view->format) == 1 && strchr(letters[dtype], view->format[0]);
}

kiln_py_operand kiln_py_view_array(PyObject *array, kiln_dtype dtype, bool is_written) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return (kiln_py_operand){0};
    }
    bool is_dense = has_format(&view, dtype) && PyBuffer_IsContiguous(&view, 'C') &&
                    !(is_written && view.readonly);
    kiln_py_operand operand = make_operand(view.buf, view.shape, view.ndim, is_dense);
    PyBuffer_Release(&view);
    return operand;
}

/* ---- GPUs ----
 * `__dlpack__` serves every library, but PyTorch's takes longer than a small network's run. So a
 * library's C exchange table is used where it has one. */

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

static bool is_contiguous(const DLTensor *view) {
    int64_t stride = 1;
    for (int i = view->ndim - 1; view->strides && i >= 0; i--) {
        if (view->shape[i] > 1 && view->strides[i] != stride)
            return false;
        stride *= view->shape[i];
    }
    return true;
}

static bool is_on_device(const DLTensor *view, const char *device, const char *name) {
    static const char cuda[] = "cuda:";
    if (view->device.device_type != kDLCUDA)
        PyErr_Format(PyExc_ValueError,
                     "'%s' is not in CUDA's memory, as every tensor of a run on a GPU must be",
                     name);
    else if (strncmp(device, cuda, strlen(cuda)) != 0 ||
             view->device.device_id != atoi(device + strlen(cuda)))
        PyErr_Format(PyExc_ValueError, "'%s' is on cuda:%d, but the engine is on %s", name,
                     view->device.device_id, device);
    return !PyErr_Occurred();
}

bool kiln_py_borrow(kiln_py_loans *loans, PyObject *tensor, kiln_array port,
                    kiln_py_operand *out_operand) {
    bool is_first = !loans->type;
    if (is_first) {
        loans->type = Py_TYPE(tensor);
        loans->exchange = find_exchange(loans->type);
    }
    DLTensor view;
    if (!describe(loans, tensor, &view) || !is_on_device(&view, loans->device, port.name))
        return false;
    if (is_first && loans->exchange &&
        loans->exchange->current_stream(kDLCUDA, view.device.device_id, &loans->stream) != 0)
        return false;
    *out_operand = make_operand((char *)view.data + view.byte_offset, view.shape, view.ndim,
                                has_dtype(&view, port.dtype) && is_contiguous(&view));
    return true;
}
