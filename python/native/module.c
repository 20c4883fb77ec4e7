/* The module, and how errors, notices and progress reach Python. */
#include "native.h"

#include <stdio.h>
#include <string.h>

static PyObject *error_type;

static const char *const code_names[] = {
    [KILN_BAD_ARGUMENT] = "bad_argument", [KILN_BAD_INPUT] = "bad_input",
    [KILN_UNSUPPORTED] = "unsupported",   [KILN_UNAVAILABLE] = "unavailable",
    [KILN_NO_MEMORY] = "no_memory",       [KILN_IO_ERROR] = "io_error",
    [KILN_DEVICE_ERROR] = "device_error", [KILN_CANCELLED] = "cancelled",
};

PyObject *kiln_py_text(const void *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *kiln_py_dims(const int64_t *dims, int rank) {
    PyObject *tuple = PyTuple_New(rank);
    for (int i = 0; tuple && i < rank; i++) {
        PyObject *size = PyLong_FromLongLong(dims[i]);
        if (!size || PyTuple_SetItem(tuple, i, size) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

const char *kiln_py_dtype_name(kiln_dtype dtype) {
    static const char *const names[] = {
        [KILN_FLOAT32] = "float32", [KILN_FLOAT16] = "float16", [KILN_INT32] = "int32",
        [KILN_INT64] = "int64",     [KILN_UINT8] = "uint8",     [KILN_BOOL] = "bool",
    };
    return names[dtype];
}

static void raise_error(kiln_status status) {
    PyObject *error =
        PyObject_CallFunction(error_type, "O&", kiln_py_text, kiln_status_message(status));
    PyObject *code = error ? kiln_py_text(code_names[kiln_status_code(status)]) : NULL;
    if (code && PyObject_SetAttrString(error, "code", code) == 0)
        PyErr_SetObject(error_type, error);
    Py_XDECREF(code);
    Py_XDECREF(error);
}

bool kiln_py_failed(kiln_status status) {
    if (status && !PyErr_Occurred())
        raise_error(status);
    kiln_status_free(status);
    return PyErr_Occurred();
}

/* An exception from either callback stays pending until the call that led to it has returned. */
static void notice(void *user, const char *message) {
    (void)user;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *logging = PyErr_Occurred() ? NULL : PyImport_ImportModule("logging");
    PyObject *logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "kiln") : NULL;
    if (logger)
        Py_XDECREF(PyObject_CallMethod(logger, "warning", "O&", kiln_py_text, message));
    Py_XDECREF(logger);
    Py_XDECREF(logging);
    PyGILState_Release(state);
}

static bool progress(void *user, const char *task, int64_t done, int64_t total) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && user != Py_None)
        Py_XDECREF(PyObject_CallFunction(user, "O&LL", kiln_py_text, task, (long long)done,
                                         (long long)total));
    bool goes_on = !PyErr_Occurred();
    PyGILState_Release(state);
    return goes_on;
}

kiln_observer kiln_py_observer(PyObject *callback) {
    return (kiln_observer){.notice = notice, .progress = progress, .user = callback};
}

void kiln_py_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

int kiln_py_choose(const char *option, const char *name, const char *const *names) {
    char choices[100] = "";
    for (int i = 0; names[i]; i++) {
        if (strcmp(name, names[i]) == 0)
            return i;
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", names[i]);
    }
    PyErr_Format(PyExc_ValueError, "%s is '%s', but must be one of: %s", option, name, choices);
    return -1;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "kiln._native",
    .m_size = -1,
    .m_methods = kiln_py_engine_functions,
};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
    error_type = PyErr_NewExceptionWithDoc(
        "kiln.Error", "A failure in kiln. `code` gives its kind, such as 'bad_input'.", NULL, NULL);
    PyObject *module = error_type ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddFunctions(module, kiln_py_context_functions) < 0 ||
                   PyModule_AddFunctions(module, kiln_py_image_functions) < 0 ||
                   PyModule_AddFunctions(module, kiln_py_finder_functions) < 0 ||
                   PyModule_AddObjectRef(module, "Error", error_type) < 0 ||
                   PyModule_AddStringConstant(module, "version", kiln_version()) < 0))
        Py_CLEAR(module);
    return module;
}
