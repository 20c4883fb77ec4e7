/* Images, detectors and classifiers. */
#include "native.h"

#define IMAGE "kiln.image"
#define DETECTOR "kiln.detector"
#define CLASSIFIER "kiln.classifier"

static const char *const channel_names[] = {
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

static void free_image(PyObject *capsule) {
    kiln_image_free(PyCapsule_GetPointer(capsule, IMAGE));
}

/* Takes both arguments, and gives (capsule, width, height). */
static PyObject *wrap_image(kiln_status status, kiln_image *image) {
    PyObject *capsule = kiln_py_failed(status) ? NULL : PyCapsule_New(image, IMAGE, free_image);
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
    pixels.channels = kiln_py_choose("channels", channels, channel_names);
    if (!PyErr_Occurred())
        KILN_PY_WITHOUT_GIL(status, kiln_image_from_pixels(&pixels, &image));
    PyBuffer_Release(&bytes);
    return wrap_image(status, image);
}

static int read_optional_path(PyObject *path, const char **out_path) {
    return path == Py_None || PyArg_Parse(path, "y", out_path);
}

static bool read_optional_float(PyObject *number, bool *out_is_given, float *out_value) {
    *out_is_given = number != Py_None;
    return !*out_is_given || PyArg_Parse(number, "f", out_value);
}

/* Reads _options.pack_vision's tuple, and borrows from it. */
static int read_vision(PyObject *packed, kiln_vision_options *options) {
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
    options->channels = kiln_py_choose("channels", channels, channel_names);
    options->has_mean = mean != Py_None;
    return !PyErr_Occurred() &&
           (!options->has_mean ||
            PyArg_Parse(mean, "(fff)", &options->mean[0], &options->mean[1], &options->mean[2])) &&
           read_optional_float(threshold, &options->has_threshold, &options->threshold) &&
           read_optional_float(nms, &options->has_nms, &options->nms);
}

/* What a detector or a classifier is made from. */
typedef struct recipe {
    const kiln_model *model;
    kiln_build_options build;
    kiln_vision_options vision;
} recipe;

/* Release the build options also on failure. */
static bool read_recipe(PyObject *args, recipe *out) {
    PyObject *model = NULL, *build = NULL;
    *out = (recipe){0};
    if (!PyArg_ParseTuple(args, "OOO&", &model, &build, read_vision, &out->vision))
        return false;
    out->model = PyCapsule_GetPointer(model, KILN_PY_MODEL);
    return out->model && kiln_py_read_build(build, &out->build);
}

static void destroy_detector(PyObject *capsule) {
    kiln_detector_destroy(PyCapsule_GetPointer(capsule, DETECTOR));
}

static void destroy_classifier(PyObject *capsule) {
    kiln_classifier_destroy(PyCapsule_GetPointer(capsule, CLASSIFIER));
}

static PyObject *create_detector(PyObject *Py_UNUSED(module), PyObject *args) {
    recipe from;
    kiln_detector *made = NULL;
    kiln_status status = NULL;
    if (read_recipe(args, &from))
        KILN_PY_WITHOUT_GIL(status,
                            kiln_detector_create(from.model, &from.build, &from.vision, &made));
    kiln_py_release_build(&from.build);
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(made, DETECTOR, destroy_detector);
    if (!capsule)
        kiln_detector_destroy(made);
    return capsule;
}

static PyObject *create_classifier(PyObject *Py_UNUSED(module), PyObject *args) {
    recipe from;
    kiln_classifier *made = NULL;
    kiln_status status = NULL;
    if (read_recipe(args, &from))
        KILN_PY_WITHOUT_GIL(status,
                            kiln_classifier_create(from.model, &from.build, &from.vision, &made));
    kiln_py_release_build(&from.build);
    PyObject *capsule =
        kiln_py_failed(status) ? NULL : PyCapsule_New(made, CLASSIFIER, destroy_classifier);
    if (!capsule)
        kiln_classifier_destroy(made);
    return capsule;
}

static PyObject *list_boxes(kiln_boxes boxes) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < boxes.count; i++) {
        const kiln_box *box = &boxes.items[i];
        kiln_py_append(&list, Py_BuildValue("iO&fffff", box->class_id, kiln_py_text, box->label,
                                            box->score, box->x, box->y, box->width, box->height));
    }
    return list;
}

static PyObject *list_classes(kiln_classes classes) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < classes.count; i++) {
        const kiln_class *item = &classes.items[i];
        kiln_py_append(
            &list, Py_BuildValue("iO&f", item->class_id, kiln_py_text, item->label, item->score));
    }
    return list;
}

static PyObject *detect(kiln_detector *detector, const kiln_image *const *images, int count) {
    kiln_boxes *results = PyMem_Calloc(count, sizeof *results);
    if (!results)
        return PyErr_NoMemory();
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_detector_run(detector, images, count, results));
    PyObject *list = kiln_py_failed(status) ? NULL : PyList_New(0);
    for (int i = 0; list && i < count; i++)
        kiln_py_append(&list, list_boxes(results[i]));
    PyMem_Free(results);
    return list;
}

static PyObject *classify(kiln_classifier *classifier, const kiln_image *const *images, int count) {
    kiln_classes *results = PyMem_Calloc(count, sizeof *results);
    if (!results)
        return PyErr_NoMemory();
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_classifier_run(classifier, images, count, results));
    PyObject *list = kiln_py_failed(status) ? NULL : PyList_New(0);
    for (int i = 0; list && i < count; i++)
        kiln_py_append(&list, list_classes(results[i]));
    PyMem_Free(results);
    return list;
}

static PyObject *look(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *handle = NULL, *capsules = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &handle, &PyList_Type, &capsules))
        return NULL;
    int count = (int)PyList_Size(capsules);
    const kiln_image **images = PyMem_Calloc(count, sizeof *images);
    if (!images)
        return PyErr_NoMemory();
    for (int i = 0; i < count; i++)
        images[i] = PyCapsule_GetPointer(PyList_GetItem(capsules, i), IMAGE);
    bool detects = PyCapsule_IsValid(handle, DETECTOR);
    void *pointer = PyCapsule_GetPointer(handle, detects ? DETECTOR : CLASSIFIER);
    PyObject *results = NULL;
    if (!PyErr_Occurred())
        results = detects ? detect(pointer, images, count) : classify(pointer, images, count);
    PyMem_Free(images);
    return results;
}

PyMethodDef kiln_py_vision_functions[] = {
    {"load_image", load_image, METH_VARARGS},
    {"decode_image", decode_image, METH_VARARGS},
    {"copy_image", copy_image, METH_VARARGS},
    {"create_detector", create_detector, METH_VARARGS},
    {"create_classifier", create_classifier, METH_VARARGS},
    {"look", look, METH_VARARGS},
    {NULL},
};
