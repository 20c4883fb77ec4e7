/* Build options, from the tuple that _options.py packs. */
#include "native.h"

static bool read_int(PyObject *item, void *out) {
    return PyArg_Parse(item, "i", out);
}

static bool read_name(PyObject *item, void *out) {
    return PyArg_Parse(item, "s", out);
}

static bool read_shape(PyObject *item, void *out) {
    kiln_named_shape *named = out;
    PyObject *dims = NULL;
    if (!PyArg_ParseTuple(item, "zO!", &named->name, &PyTuple_Type, &dims))
        return false;
    if (PyTuple_Size(dims) > KILN_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a shape has at most %d dimensions", KILN_MAX_RANK);
        return false;
    }
    named->shape.rank = (int)PyTuple_Size(dims);
    for (int i = 0; i < named->shape.rank && !PyErr_Occurred(); i++)
        named->shape.dims[i] = PyLong_AsLongLong(PyTuple_GetItem(dims, i));
    return !PyErr_Occurred();
}

/* Gives an array of the tuple's items, or NULL with an exception. */
static void *read_array(PyObject *tuple, size_t item_size, bool (*read)(PyObject *, void *),
                        int *out_count) {
    *out_count = (int)PyTuple_Size(tuple);
    char *items = PyMem_Calloc(*out_count, item_size);
    if (!items)
        return PyErr_NoMemory();
    for (int i = 0; i < *out_count; i++) {
        if (!read(PyTuple_GetItem(tuple, i), items + i * item_size)) {
            PyMem_Free(items);
            return NULL;
        }
    }
    return items;
}

bool kiln_py_read_build(PyObject *packed, kiln_build_options *options) {
    static const char *const precisions[] = {
        [KILN_PRECISION_AUTO] = "auto",
        [KILN_PRECISION_FP32] = "fp32",
        [KILN_PRECISION_FP16] = "fp16",
        NULL,
    };
    const char *precision_name = NULL;
    PyObject *batches = NULL, *shapes = NULL, *outputs = NULL, *progress = NULL;
    int tunes = 0, allows_seeded = 0;
    *options = (kiln_build_options){0};
    if (!PyArg_ParseTuple(packed, "ssiO!O!O!ppO", &options->device, &precision_name,
                          &options->threads, &PyTuple_Type, &batches, &PyTuple_Type, &shapes,
                          &PyTuple_Type, &outputs, &tunes, &allows_seeded, &progress))
        return false;
    int precision = kiln_py_choose("precision", precision_name, precisions);
    if (precision < 0)
        return false;
    options->precision = precision;
    options->skip_tuning = !tunes;
    options->allow_seeded_weights = allows_seeded;
    options->observer = kiln_py_observer(progress);

    options->batches = read_array(batches, sizeof(int), read_int, &options->batch_count);
    if (!options->batches)
        return false;
    options->shapes =
        read_array(shapes, sizeof(kiln_named_shape), read_shape, &options->shape_count);
    if (!options->shapes)
        return false;
    options->outputs = read_array(outputs, sizeof(char *), read_name, &options->output_count);
    return options->outputs;
}

void kiln_py_release_build(kiln_build_options *options) {
    PyMem_Free((void *)options->batches);
    PyMem_Free((void *)options->shapes);
    PyMem_Free((void *)options->outputs);
}
