/* Models, engines and profiles. */
#include "native.h"

#include <stdlib.h>

static void close_model(PyObject *capsule) {
    kiln_model_close(PyCapsule_GetPointer(capsule, KILN_PY_MODEL));
}

static void destroy_engine(PyObject *capsule) {
    kiln_engine_destroy(PyCapsule_GetPointer(capsule, KILN_PY_ENGINE));
}

int kiln_py_read_engine(PyObject *capsule, kiln_engine **out_engine) {
    *out_engine = PyCapsule_GetPointer(capsule, KILN_PY_ENGINE);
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

static PyObject *set_vision_options(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule = NULL;
    kiln_vision_options options = {0};
    if (!PyArg_ParseTuple(args, "OO&", &model_capsule, kiln_py_read_vision, &options))
        return NULL;
    kiln_model *model = PyCapsule_GetPointer(model_capsule, KILN_PY_MODEL);
    kiln_status status = model ? kiln_model_set_vision_options(model, &options) : NULL;
    return kiln_py_failed(status) ? NULL : Py_NewRef(Py_None);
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
        kiln_py_failed(status) ? NULL : PyCapsule_New(engine, KILN_PY_ENGINE, destroy_engine);
    if (!capsule)
        kiln_engine_destroy(engine);
    return capsule;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    PyObject *model_capsule = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&Oy", kiln_py_read_engine, &engine, &model_capsule, &path))
        return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, KILN_PY_MODEL);
    kiln_status status = NULL;
    if (model)
        KILN_PY_WITHOUT_GIL(status, kiln_engine_save(engine, model, path));
    return kiln_py_failed(status) ? NULL : Py_NewRef(Py_None);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    if (!PyArg_ParseTuple(args, "O&", kiln_py_read_engine, &engine))
        return NULL;
    kiln_engine_info info = kiln_engine_describe(engine);
    return Py_BuildValue("O&ssN", kiln_py_text, info.model, info.device,
                         info.precision == KILN_PRECISION_FP16 ? "fp16" : "fp32",
                         PyBool_FromLong(info.has_seeded_weights));
}

typedef kiln_array port_function(const kiln_engine *engine, int index, int batch);

static PyObject *list_ports(const kiln_engine *engine, port_function *port_at) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && port_at(engine, i, 0).name; i++) {
        kiln_array port = port_at(engine, i, 0);
        kiln_py_append(&list, Py_BuildValue("O&Ns", kiln_py_text, port.name,
                                            kiln_py_dims(port.shape.dims, port.shape.rank),
                                            kiln_py_dtype_name(port.dtype)));
    }
    return list;
}

static PyObject *ports(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_engine *engine = NULL;
    if (!PyArg_ParseTuple(args, "O&", kiln_py_read_engine, &engine))
        return NULL;
    PyObject *inputs = list_ports(engine, kiln_engine_input);
    return inputs ? Py_BuildValue("NN", inputs, list_ports(engine, kiln_engine_output)) : NULL;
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
    if (!PyArg_ParseTuple(args, "O&iid", kiln_py_read_engine, &engine, &options.batch,
                          &options.runs, &options.duration_ms))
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
    {"set_vision_options", set_vision_options, METH_VARARGS},
    {"build", build, METH_VARARGS},
    {"save", save, METH_VARARGS},
    {"describe", describe, METH_VARARGS},
    {"ports", ports, METH_VARARGS},
    {"profile", profile, METH_VARARGS},
    {NULL},
};
