/* Options, from the tuples that _options.py packs. */
#include "native.h"

const char *const kiln_py_channel_names[] = {
    [KILN_CHANNELS_AUTO] = "auto",
    [KILN_CHANNELS_RGB] = "rgb",
    [KILN_CHANNELS_BGR] = "bgr",
    [KILN_CHANNELS_GRAY] = "gray",
    NULL,
};

static const char *const fit_names[] = {
    [KILN_FIT_AUTO] = "auto",
    [KILN_FIT_STRETCH] = "stretch",
    [KILN_FIT_LETTERBOX] = "letterbox",
    [KILN_FIT_CROP] = "crop",
    NULL,
};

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
    int tunes = 0, uses_winograd = 0, allows_seeded = 0, ignores_kernels = 0;
    *options = (kiln_build_options){0};
    if (!PyArg_ParseTuple(packed, "ssiO!O!O!ppppO", &options->device, &precision_name,
                          &options->threads, &PyTuple_Type, &batches, &PyTuple_Type, &shapes,
                          &PyTuple_Type, &outputs, &tunes, &uses_winograd, &allows_seeded,
                          &ignores_kernels, &progress))
        return false;
    int precision = kiln_py_choose("precision", precision_name, precisions);
    if (precision < 0)
        return false;
    options->precision = precision;
    options->skip_tuning = !tunes;
    options->without_winograd = !uses_winograd;
    options->allow_seeded_weights = allows_seeded;
    options->ignore_stored_kernels = ignores_kernels;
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

static int read_optional_path(PyObject *path, const char **out_path) {
    return path == Py_None || PyArg_Parse(path, "y", out_path);
}

static bool read_optional_float(PyObject *number, bool *out_is_given, float *out_value) {
    *out_is_given = number != Py_None;
    return !*out_is_given || PyArg_Parse(number, "f", out_value);
}

int kiln_py_read_vision(PyObject *packed, kiln_vision_options *options) {
    const char *fit = NULL, *channels = NULL;
    PyObject *mean = NULL, *threshold = NULL, *nms = NULL;
    kiln_rectangle *crop = &options->crop;
    if (!PyArg_ParseTuple(packed, "O&ssOO&(fff)(iiii)OOi", read_optional_path,
                          &options->labels_path, &fit, &channels, &mean, read_optional_path,
                          &options->mean_path, &options->scale[0], &options->scale[1],
                          &options->scale[2], &crop->x, &crop->y, &crop->width, &crop->height,
                          &threshold, &nms, &options->top))
        return false;
    options->fit = kiln_py_choose("resize", fit, fit_names);
    options->channels = kiln_py_choose("channels", channels, kiln_py_channel_names);
    options->has_mean = mean != Py_None;
    return !PyErr_Occurred() &&
           (!options->has_mean ||
            PyArg_Parse(mean, "(fff)", &options->mean[0], &options->mean[1], &options->mean[2])) &&
           read_optional_float(threshold, &options->has_threshold, &options->threshold) &&
           read_optional_float(nms, &options->has_nms, &options->nms);
}
