/* Detectors and classifiers. */
#include "native.h"

#define DETECTOR "kiln.detector"
#define CLASSIFIER "kiln.classifier"

/* One of the two is set. */
typedef struct finder {
    kiln_detector *detector;
    kiln_classifier *classifier;
} finder;

static finder unwrap(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DETECTOR))
        return (finder){.detector = PyCapsule_GetPointer(capsule, DETECTOR)};
    return (finder){.classifier = PyCapsule_GetPointer(capsule, CLASSIFIER)};
}

static void destroy(finder self) {
    kiln_detector_destroy(self.detector);
    kiln_classifier_destroy(self.classifier);
}

/* A shared finder's capsule owns a reference to the original's. */
static void destroy_capsule(PyObject *capsule) {
    destroy(unwrap(capsule));
    Py_XDECREF(PyCapsule_GetContext(capsule));
}

/* Takes the status and the finder. */
static PyObject *wrap(kiln_status status, finder self) {
    PyObject *capsule = NULL;
    if (!kiln_py_failed(status))
        capsule = self.detector ? PyCapsule_New(self.detector, DETECTOR, destroy_capsule)
                                : PyCapsule_New(self.classifier, CLASSIFIER, destroy_capsule);
    if (!capsule)
        destroy(self);
    return capsule;
}

static PyObject *create_finder(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule = NULL, *packed = NULL;
    kiln_vision_options vision = {0};
    int detects = 0;
    if (!PyArg_ParseTuple(args, "OOO&p", &model_capsule, &packed, kiln_py_read_vision, &vision,
                          &detects))
        return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, KILN_PY_MODEL);
    kiln_build_options build = {0};
    finder made = {0};
    kiln_status status = NULL;
    if (model && kiln_py_read_build(packed, &build))
        KILN_PY_WITHOUT_GIL(
            status, detects ? kiln_detector_create(model, &build, &vision, &made.detector)
                            : kiln_classifier_create(model, &build, &vision, &made.classifier));
    kiln_py_release_build(&build);
    return wrap(status, made);
}

static PyObject *share_finder(PyObject *Py_UNUSED(module), PyObject *original_capsule) {
    finder original = unwrap(original_capsule), made = {0};
    kiln_status status = NULL;
    if (!PyErr_Occurred())
        KILN_PY_WITHOUT_GIL(status,
                            original.detector
                                ? kiln_detector_share(original.detector, &made.detector)
                                : kiln_classifier_share(original.classifier, &made.classifier));
    PyObject *capsule = wrap(status, made);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(original_capsule));
    return capsule;
}

static PyObject *describe_finder(PyObject *Py_UNUSED(module), PyObject *capsule) {
    finder self = unwrap(capsule);
    if (PyErr_Occurred())
        return NULL;
    kiln_vision_info info = self.detector ? kiln_detector_describe(self.detector)
                                          : kiln_classifier_describe(self.classifier);
    PyObject *labels = PyList_New(0);
    for (int i = 0; labels && i < info.class_count; i++)
        kiln_py_append(&labels, kiln_py_text(info.labels[i]));
    return Py_BuildValue("siN", kiln_engine_describe(info.engine).device, info.batch, labels);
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

static PyObject *run(finder self, const kiln_image *const *images, int count) {
    void *results = PyMem_Calloc(count, self.detector ? sizeof(kiln_boxes) : sizeof(kiln_classes));
    if (!results)
        return PyErr_NoMemory();
    kiln_boxes *boxes = results;
    kiln_classes *classes = results;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, self.detector
                                    ? kiln_detector_run(self.detector, images, count, boxes)
                                    : kiln_classifier_run(self.classifier, images, count, classes));
    PyObject *list = kiln_py_failed(status) ? NULL : PyList_New(0);
    for (int i = 0; list && i < count; i++)
        kiln_py_append(&list, self.detector ? list_boxes(boxes[i]) : list_classes(classes[i]));
    PyMem_Free(results);
    return list;
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL, *image_capsules = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &PyList_Type, &image_capsules))
        return NULL;
    int count = (int)PyList_Size(image_capsules);
    const kiln_image **images = PyMem_Calloc(count, sizeof *images);
    if (!images)
        return PyErr_NoMemory();
    finder self = unwrap(capsule);
    for (int i = 0; i < count; i++)
        images[i] = PyCapsule_GetPointer(PyList_GetItem(image_capsules, i), KILN_PY_IMAGE);
    PyObject *results = PyErr_Occurred() ? NULL : run(self, images, count);
    PyMem_Free(images);
    return results;
}

PyMethodDef kiln_py_finder_functions[] = {
    {"create_finder", create_finder, METH_VARARGS},
    {"share_finder", share_finder, METH_O},
    {"describe_finder", describe_finder, METH_O},
    {"find", find, METH_VARARGS},
    {NULL},
};
