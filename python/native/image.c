/* Images from files, bytes and arrays. */
#include "native.h"

static void free_image(PyObject *capsule) {
    kiln_image_free(PyCapsule_GetPointer(capsule, KILN_PY_IMAGE));
}

/* Takes both arguments, and gives (capsule, width, height). */
static PyObject *wrap_image(kiln_status status, kiln_image *image) {
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(image, KILN_PY_IMAGE, free_image);
    if (!capsule) {
        kiln_image_free(image);
        return NULL;
    }
    kiln_pixels pixels = kiln_image_pixels(image);
    return Py_BuildValue("Nii", capsule, pixels.width, pixels.height);
}

static PyObject *load_image(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    kiln_image *image = NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_image_load(path, &image));
    return wrap_image(status, image);
}

static PyObject *decode_image(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "y*", &bytes))
        return NULL;
    kiln_image *image = NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_image_decode(bytes.buf, bytes.len, &image));
    PyBuffer_Release(&bytes);
    return wrap_image(status, image);
}

static PyObject *copy_image(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer bytes;
    kiln_pixels pixels = {0};
    const char *channels = NULL;
    if (!PyArg_ParseTuple(args, "y*iis", &bytes, &pixels.height, &pixels.width, &channels))
        return NULL;
    kiln_image *image = NULL;
    kiln_status status = NULL;
    pixels.data = bytes.buf;
    pixels.channels = kiln_py_choose("channels", channels, kiln_py_channel_names);
    if (!PyErr_Occurred())
        KILN_PY_WITHOUT_GIL(status, kiln_image_from_pixels(&pixels, &image));
    PyBuffer_Release(&bytes);
    return wrap_image(status, image);
}

PyMethodDef kiln_py_image_functions[] = {
    {"load_image", load_image, METH_VARARGS},
    {"decode_image", decode_image, METH_VARARGS},
    {"copy_image", copy_image, METH_VARARGS},
    {NULL},
};
