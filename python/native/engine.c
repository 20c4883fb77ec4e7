/* Models, engines, runs and profiles. */
#include "native.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

#define ENGINE "kiln.engine"
#define CONTEXT "kiln.context"

static void close_model(PyObject *capsule) {
    kiln_model_close(PyCapsule_GetPointer(capsule, KILN_PY_MODEL));
}

static void destroy_engine(PyObject *capsule) {
    kiln_engine_destroy(PyCapsule_GetPointer(capsule, ENGINE));
}

/* A context's capsule owns a reference to its engine's. */
static void destroy_context(PyObject *capsule) {
    kiln_context_destroy(PyCapsule_GetPointer(capsule, CONTEXT));
    Py_XDECREF(PyCapsule_GetContext(capsule));
}

static int read_engine(PyObject *capsule, kiln_engine **out_engine) {
    *out_engine = PyCapsule_GetPointer(capsule, ENGINE);
    return *out_engine != NULL;
}

static PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path = NULL, *weights = NULL;
    if (!PyArg_ParseTuple(args, "y|y", &path, &weights))
        return NULL;
    kiln_model *model = NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_model_open(path, weights, &model));
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(model, KILN_PY_MODEL, close_model);
    if (!capsule)
        kiln_model_close(model);
    return capsule;
}

static PyObject *build(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule = NULL, *packed = NULL;
    if (!PyArg_ParseTuple(args, "OO", &model_capsule, &packed))
        return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, KILN_PY_MODEL);
    kiln_build_options options = {0};
    kiln_engine *engine = NULL;
    kiln_status status = NULL;
    if (model && kiln_py_read_build(packed, &options))
        KILN_PY_WITHOUT_GIL(status, kiln_engine_build(model, &options, &engine));
    kiln_py_release_build(&options);
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(engine, ENGINE, destroy_engine);
    if (!capsule)
        kiln_engine_destroy(engine);
    return capsule;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    PyObject *model_capsule = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&Oy", read_engine, &engine, &model_capsule, &path))
        return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, KILN_PY_MODEL);
    kiln_status status = NULL;
    if (model)
        KILN_PY_WITHOUT_GIL(status, kiln_engine_save(engine, model, path));
    return kiln_py_failed(status) ? NULL : Py_NewRef(Py_None);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    if (!PyArg_ParseTuple(args, "O&", read_engine, &engine))
        return NULL;
    kiln_engine_info info = kiln_engine_describe(engine);
    return Py_BuildValue("O&ssN", kiln_py_text, info.model, info.device,
                         info.precision == KILN_PRECISION_FP16 ? "fp16" : "fp32",
                         PyBool_FromLong(info.has_seeded_weights));
}

static PyObject *make_dims(const int64_t *dims, int rank) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < rank; i++)
        kiln_py_append(&list, PyLong_FromLongLong(dims[i]));
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

typedef kiln_array port_function(const kiln_engine *engine, int index, int batch);

static PyObject *list_ports(const kiln_engine *engine, port_function *port_at, int batch) {
    static const char *const dtypes[] = {
        [KILN_FLOAT32] = "float32", [KILN_FLOAT16] = "float16", [KILN_INT32] = "int32",
        [KILN_INT64] = "int64",     [KILN_UINT8] = "uint8",     [KILN_BOOL] = "bool",
    };
    PyObject *list = PyList_New(0);
    for (int i = 0; list && port_at(engine, i, batch).name; i++) {
        kiln_array port = port_at(engine, i, batch);
        kiln_py_append(&list, Py_BuildValue("O&Ns", kiln_py_text, port.name,
                                            make_dims(port.shape.dims, port.shape.rank),
                                            dtypes[port.dtype]));
    }
    return list;
}

static PyObject *ports(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    int batch = 0;
    if (!PyArg_ParseTuple(args, "O&i", read_engine, &engine, &batch))
        return NULL;
    PyObject *inputs = list_ports(engine, kiln_engine_input, batch);
    return inputs ? Py_BuildValue("NN", inputs, list_ports(engine, kiln_engine_output, batch))
                  : NULL;
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *engine_capsule) {
    kiln_engine *engine = NULL;
    if (!read_engine(engine_capsule, &engine))
        return NULL;
    kiln_context *context = NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_context_create(engine, &context));
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(context, CONTEXT, destroy_context);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(engine_capsule));
    else
        kiln_context_destroy(context);
    return capsule;
}

/* The tensor of a DLPack capsule, which stays its owner. */
static const DLTensor *read_tensor(PyObject *capsule) {
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    return managed ? &managed->dl_tensor : NULL;
}

static PyObject *describe_tensor(PyObject *Py_UNUSED(module), PyObject *capsule) {
    static const char *const kinds[] = {
        [kDLInt] = "int", [kDLUInt] = "uint", [kDLFloat] = "float", "handle", "bfloat", "complex",
    };
    const DLTensor *tensor = read_tensor(capsule);
    if (!tensor)
        return NULL;
    bool is_dense = true;
    int64_t stride = 1;
    for (int i = tensor->ndim - 1; tensor->strides && i >= 0; i--) {
        is_dense &= tensor->shape[i] == 1 || tensor->strides[i] == stride;
        stride *= tensor->shape[i];
    }
    PyObject *dtype =
        tensor->dtype.code <= kDLComplex
            ? PyUnicode_FromFormat("%s%d", kinds[tensor->dtype.code], tensor->dtype.bits)
            : PyUnicode_FromString(tensor->dtype.code == kDLComplex + 1 ? "bool" : "unknown");
    return Py_BuildValue("NNiN", make_dims(tensor->shape, tensor->ndim), dtype,
                         tensor->device.device_id, PyBool_FromLong(is_dense));
}

/* The address of a dense NumPy array or DLPack capsule, which the caller keeps alive. */
static void *address_of(PyObject *array, bool on_device) {
    if (on_device) {
        const DLTensor *tensor = read_tensor(array);
        return tensor ? (char *)tensor->data + tensor->byte_offset : NULL;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    void *address = view.buf;
    PyBuffer_Release(&view);
    return address;
}

static PyObject *list_output_shapes(const kiln_context *context, Py_ssize_t count) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++) {
        kiln_shape shape = kiln_context_output(context, i).shape;
        kiln_py_append(&list, make_dims(shape.dims, shape.rank));
    }
    return list;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *context_capsule = NULL, *arrays = NULL;
    int batch = 0, input_count = 0, on_device = 0;
    if (!PyArg_ParseTuple(args, "OiO!ip", &context_capsule, &batch, &PyList_Type, &arrays,
                          &input_count, &on_device))
        return NULL;
    kiln_context *context = PyCapsule_GetPointer(context_capsule, CONTEXT);
    Py_ssize_t count = PyList_Size(arrays);
    void **addresses = PyMem_Calloc(count, sizeof *addresses);
    if (!addresses)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        addresses[i] = address_of(PyList_GetItem(arrays, i), on_device);

    /* Device memory is used on the default stream, which the tensors' owners were told of. */
    kiln_request request = {.inputs = (const void *const *)addresses,
                            .outputs = addresses + input_count,
                            .batch = batch,
                            .on_device = on_device,
                            .has_stream = on_device};
    kiln_status status = NULL;
    if (!PyErr_Occurred())
        KILN_PY_WITHOUT_GIL(status, kiln_context_run(context, &request));
    PyMem_Free(addresses);
    return kiln_py_failed(status) ? NULL : list_output_shapes(context, count - input_count);
}

static PyObject *make_report(const kiln_profile *measured, kiln_report_format format) {
    char *text = NULL;
    bool failed = kiln_py_failed(kiln_profile_report(measured, format, &text));
    PyObject *report = failed ? NULL : kiln_py_text(text);
    free(text);
    return report;
}

static PyObject *profile(PyObject *Py_UNUSED(module), PyObject *args) {
    static const kiln_report_format formats[] = {KILN_REPORT_TEXT, KILN_REPORT_JSON,
                                                 KILN_REPORT_HTML};
    kiln_engine *engine = NULL;
    kiln_profile_options options = {.observer = kiln_py_observer(Py_None)};
    if (!PyArg_ParseTuple(args, "O&iid", read_engine, &engine, &options.batch, &options.runs,
                          &options.duration_ms))
        return NULL;
    kiln_profile *measured = NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_engine_profile(engine, &options, &measured));
    PyObject *reports = kiln_py_failed(status) ? NULL : PyList_New(0);
    for (size_t i = 0; reports && i < sizeof formats / sizeof *formats; i++)
        kiln_py_append(&reports, make_report(measured, formats[i]));
    kiln_profile_free(measured);
    return reports;
}

PyMethodDef kiln_py_engine_functions[] = {
    {"open_model", open_model, METH_VARARGS},
    {"build", build, METH_VARARGS},
    {"save", save, METH_VARARGS},
    {"describe", describe, METH_VARARGS},
    {"ports", ports, METH_VARARGS},
    {"create_context", create_context, METH_O},
    {"describe_tensor", describe_tensor, METH_O},
    {"run", run, METH_VARARGS},
    {"profile", profile, METH_VARARGS},
    {NULL},
};
