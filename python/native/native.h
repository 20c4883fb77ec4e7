/* kiln._native: the public C API, with handles as capsules. _native.pyi gives the signatures, and
 * the package around it the names and defaults that users see. */
#ifndef KILN_PYTHON_NATIVE_H
#define KILN_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <kiln/kiln.h>

#define KILN_PY_MODEL "kiln.model"
#define KILN_PY_ENGINE "kiln.engine"
#define KILN_PY_IMAGE "kiln.image"

/* Assigns a call's result while other Python threads run. */
#define KILN_PY_WITHOUT_GIL(result, call)            \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        (result) = (call);                           \
        PyEval_RestoreThread(thread);                \
    } while (0)

extern PyMethodDef kiln_py_engine_functions[], kiln_py_context_functions[],
    kiln_py_image_functions[], kiln_py_finder_functions[];

/* By kiln_channel_order, and ending with NULL. */
extern const char *const kiln_py_channel_names[];

/* Takes `status`. True, with an exception set, if it is a failure or a callback has raised. */
bool kiln_py_failed(kiln_status status);

/* Notices go to the logger "kiln". Progress lets signal handlers run, so that Ctrl-C stops the
 * work, and then calls `callback` unless that is None. */
kiln_observer kiln_py_observer(PyObject *callback);

/* For Py_BuildValue's O&. Names come from models, so bytes that are not UTF-8 are replaced. */
PyObject *kiln_py_text(const void *text);

/* For PyArg_ParseTuple's O&. */
int kiln_py_read_engine(PyObject *capsule, kiln_engine **out_engine);

/* A tuple of the dimensions. */
PyObject *kiln_py_dims(const int64_t *dims, int rank);

/* NumPy's name for the type. */
const char *kiln_py_dtype_name(kiln_dtype dtype);

/* Takes `item`, which may be NULL after an error. On failure, releases `*list` and clears it. */
void kiln_py_append(PyObject **list, PyObject *item);

/* The index of `name` in `names`, which ends with NULL; or -1 with a ValueError about `option`. */
int kiln_py_choose(const char *option, const char *name, const char *const *names);

/* Reads _options.pack_build's tuple, and borrows from it. Release `options` also on failure. */
bool kiln_py_read_build(PyObject *packed, kiln_build_options *options);
void kiln_py_release_build(kiln_build_options *options);

/* Reads _options.pack_vision's tuple, and borrows from it. For PyArg_ParseTuple's O&. */
int kiln_py_read_vision(PyObject *packed, kiln_vision_options *options);

#endif
