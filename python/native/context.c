/* Contexts, and their runs on host arrays or GPU tensors. */
#include "loan.h"

#define CONTEXT "kiln.context"

/* A context's capsule owns a reference to its engine's. */
static void destroy_context(PyObject *capsule) {
    kiln_context_destroy(PyCapsule_GetPointer(capsule, CONTEXT));
    Py_XDECREF(PyCapsule_GetContext(capsule));
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *engine_capsule) {
    const kiln_engine *engine = PyCapsule_GetPointer(engine_capsule, KILN_PY_ENGINE);
    if (!engine)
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

typedef struct call {
    kiln_context *context;
    const kiln_engine *engine;
    kiln_engine_info info;
    PyObject *operands; /* a list of the inputs and then the outputs */
    void **addresses;   /* one for each operand */
    kiln_request request;
} call;

/* On success, the caller releases `addresses` with PyMem_Free. */
static bool read_call(PyObject *args, call *out) {
    PyObject *capsule = NULL;
    *out = (call){0};
    if (!PyArg_ParseTuple(args, "OiO!", &capsule, &out->request.batch, &PyList_Type,
                          &out->operands) ||
        !(out->context = PyCapsule_GetPointer(capsule, CONTEXT)))
        return false;
    out->engine = PyCapsule_GetPointer(PyCapsule_GetContext(capsule), KILN_PY_ENGINE);
    out->info = kiln_engine_describe(out->engine);
    out->addresses = PyMem_Calloc(out->info.input_count + out->info.output_count, sizeof(void *));
    if (!out->addresses) {
        PyErr_NoMemory();
        return false;
    }
    out->request.inputs = (const void *const *)out->addresses;
    out->request.outputs = out->addresses + out->info.input_count;
    return true;
}

/* Runs, unless an exception is pending. False if there is one by the end. */
static bool run(const call *self) {
    kiln_status status = NULL;
    if (!PyErr_Occurred())
        KILN_PY_WITHOUT_GIL(status, kiln_context_run(self->context, &self->request));
    return !kiln_py_failed(status);
}

/* The address of a dense array, which the caller keeps alive. */
static void *address_of(PyObject *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    void *address = view.buf;
    PyBuffer_Release(&view);
    return address;
}

static PyObject *run_on_host(PyObject *Py_UNUSED(module), PyObject *args) {
    call self;
    if (!read_call(args, &self))
        return NULL;
    for (int i = 0; i < self.info.input_count + self.info.output_count && !PyErr_Occurred(); i++)
        self.addresses[i] = address_of(PyList_GetItem(self.operands, i));
    PyObject *shapes = run(&self) ? PyList_New(0) : NULL;
    for (int i = 0; shapes && i < self.info.output_count; i++) {
        kiln_shape shape = kiln_context_output(self.context, i).shape;
        kiln_py_append(&shapes, kiln_py_dims(shape.dims, shape.rank));
    }
    PyMem_Free(self.addresses);
    return shapes;
}

static kiln_array port_of(const call *self, int operand) {
    int output = operand - self->info.input_count;
    return output < 0 ? kiln_engine_input(self->engine, operand, self->request.batch)
                      : kiln_engine_output(self->engine, output, self->request.batch);
}

static PyObject *run_on_gpu(PyObject *Py_UNUSED(module), PyObject *args) {
    call self;
    if (!read_call(args, &self))
        return NULL;
    kiln_py_loans loans;
    kiln_py_begin_loans(PyList_GetItem(self.operands, 0), self.info.device, &loans);
    for (int i = 0; i < self.info.input_count + self.info.output_count && !PyErr_Occurred(); i++)
        self.addresses[i] =
            kiln_py_borrow(&loans, PyList_GetItem(self.operands, i), port_of(&self, i));
    self.request.on_device = self.request.has_stream = true;
    self.request.stream = loans.stream;
    bool has_run = run(&self);
    kiln_py_end_loans(&loans);
    PyMem_Free(self.addresses);
    return has_run ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef kiln_py_context_functions[] = {
    {"create_context", create_context, METH_O},
    {"run_on_host", run_on_host, METH_VARARGS},
    {"run_on_gpu", run_on_gpu, METH_VARARGS},
    {NULL},
};
