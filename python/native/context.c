/* Contexts, and their runs on host arrays or GPU tensors. A run's copies leave the caches cold, and
 * a dozen lines of Python would then cost more than a small network. So all of a call is here. */
#include "operand.h"

#include <string.h>

#define CONTEXT "kiln.context"

typedef struct runner {
    kiln_context *context;
    const kiln_engine *engine;
    kiln_engine_info info;
    PyObject *arguments; /* create_context's, which own the objects below */
    PyObject *names;     /* of the inputs and then the outputs, like the next two */
    PyObject *dtypes;
    void **addresses;
    PyTypeObject *array_type;
    PyObject *empty_array, *empty_beside, *filled_part;
} runner;

static void destroy(runner *self) {
    kiln_context_destroy(self->context);
    PyMem_Free(self->addresses);
    Py_XDECREF(self->arguments);
    PyMem_Free(self);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, CONTEXT));
}

static bool fill(runner *self, PyObject *args) {
    if (!PyArg_ParseTuple(args, "O&O!O!O!OOO", kiln_py_read_engine, &self->engine, &PyTuple_Type,
                          &self->names, &PyTuple_Type, &self->dtypes, &PyType_Type,
                          &self->array_type, &self->empty_array, &self->empty_beside,
                          &self->filled_part))
        return false;
    self->arguments = Py_NewRef(args);
    self->info = kiln_engine_describe(self->engine);
    self->addresses = PyMem_Calloc(PyTuple_Size(self->names), sizeof *self->addresses);
    if (!self->addresses)
        return PyErr_NoMemory() != NULL;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_context_create(self->engine, &self->context));
    return !kiln_py_failed(status);
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *args) {
    runner *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    PyObject *capsule = fill(self, args) ? PyCapsule_New(self, CONTEXT, destroy_capsule) : NULL;
    if (!capsule)
        destroy(self);
    return capsule;
}

/* One run. Its operands are numbered as the runner's names are. */
typedef struct call {
    const runner *runner;
    PyObject *operands; /* a list, which keeps them alive while other threads run */
    kiln_py_loans loans;
    kiln_request request;
} call;

static kiln_array port_of(const runner *self, int index, int batch) {
    int output = index - self->info.input_count;
    return output < 0 ? kiln_engine_input(self->engine, index, batch)
                      : kiln_engine_output(self->engine, output, batch);
}

/* `given` is a dict of `count` operands, or else the only one. Borrows the result. */
static PyObject *pick(const runner *self, PyObject *given, int index, int count) {
    PyObject *name = PyTuple_GetItem(self->names, index), *found = count == 1 ? given : NULL;
    if (PyDict_Check(given))
        found = PyDict_Size(given) == count ? PyDict_GetItem(given, name) : NULL;
    return found ? found : PyErr_Format(PyExc_ValueError, "%R was not given", name);
}

static bool has_shape(const kiln_py_operand *operand, kiln_array port) {
    return port.name && operand->shape.rank == port.shape.rank &&
           memcmp(operand->shape.dims, port.shape.dims, port.shape.rank * sizeof(int64_t)) == 0;
}

static void refuse(const call *c, int index, const kiln_py_operand *operand, kiln_array port) {
    bool is_input = index < c->runner->info.input_count;
    bool blames_shape = is_input && !has_shape(operand, port);
    kiln_shape shape = blames_shape ? port_of(c->runner, index, 0).shape : port.shape;
    PyObject *name = PyTuple_GetItem(c->runner->names, index);
    PyObject *wanted = kiln_py_dims(shape.dims, shape.rank);
    PyObject *found = wanted ? kiln_py_dims(operand->shape.dims, operand->shape.rank) : NULL;
    if (found && blames_shape)
        PyErr_Format(PyExc_ValueError,
                     "the engine takes %R of shape %S, or a smaller batch that all inputs share, "
                     "but was given %S",
                     name, wanted, found);
    else if (found)
        PyErr_Format(PyExc_ValueError, "%R must be %scontiguous %s of shape %S", name,
                     is_input || c->request.on_device ? "" : "writable, ",
                     kiln_py_dtype_name(port.dtype), wanted);
    Py_XDECREF(found);
    Py_XDECREF(wanted);
}

/* Takes `value`, which is NULL after an error. The first one sets the batch and the memory's kind.
 */
static bool add_operand(call *c, int index, PyObject *value) {
    kiln_py_append(&c->operands, value);
    if (!c->operands)
        return false;
    const runner *self = c->runner;
    bool is_input = index < self->info.input_count, is_first = is_input && index == 0;
    if (is_first)
        c->request.on_device = !PyObject_TypeCheck(value, self->array_type);
    kiln_array port = port_of(self, index, 0);
    kiln_py_operand operand;
    if (!c->request.on_device)
        operand = kiln_py_view_array(value, port.dtype, !is_input);
    else if (!kiln_py_borrow(&c->loans, value, port, &operand))
        return false;
    if (is_first && operand.shape.rank >= 2 && operand.shape.dims[0] <= INT32_MAX)
        c->request.batch = (int)operand.shape.dims[0];
    port = port_of(self, index, c->request.batch);
    self->addresses[index] = operand.data;
    if (operand.is_dense && has_shape(&operand, port))
        return true;
    refuse(c, index, &operand, port);
    return false;
}

static PyObject *new_output(const call *c, int index) {
    const runner *self = c->runner;
    kiln_shape shape = port_of(self, index, c->request.batch).shape;
    PyObject *dims = kiln_py_dims(shape.dims, shape.rank), *made = NULL;
    PyObject *dtype = PyTuple_GetItem(self->dtypes, index);
    if (dims && c->request.on_device)
        made = PyObject_CallFunctionObjArgs(self->empty_beside, PyList_GetItem(c->operands, 0),
                                            dims, dtype, NULL);
    else if (dims)
        made = PyObject_CallFunctionObjArgs(self->empty_array, dims, dtype, NULL);
    Py_XDECREF(dims);
    return made;
}

static bool add_operands(call *c, PyObject *inputs, PyObject *out) {
    const runner *self = c->runner;
    int input_count = self->info.input_count, output_count = self->info.output_count;
    bool fits = c->operands != NULL;
    for (int i = 0; fits && i < input_count; i++)
        fits = add_operand(c, i, Py_XNewRef(pick(self, inputs, i, input_count)));
    for (int i = input_count; fits && i < input_count + output_count; i++)
        fits = add_operand(
            c, i, out == Py_None ? new_output(c, i) : Py_XNewRef(pick(self, out, i, output_count)));
    return fits;
}

/* An output such as SSD's detections fills only as many rows as were found. */
static PyObject *result_of(const call *c, int index) {
    const runner *self = c->runner;
    PyObject *whole = PyList_GetItem(c->operands, index);
    kiln_array filled = kiln_context_output(self->context, index - self->info.input_count);
    if (filled.bytes == port_of(self, index, c->request.batch).bytes)
        return Py_NewRef(whole);
    return PyObject_CallFunction(self->filled_part, "ON", whole,
                                 kiln_py_dims(filled.shape.dims, filled.shape.rank));
}

static PyObject *run_and_collect(call *c) {
    const runner *self = c->runner;
    int first = self->info.input_count;
    c->request.inputs = (const void *const *)self->addresses;
    c->request.outputs = self->addresses + first;
    c->request.has_stream = c->request.on_device;
    c->request.stream = c->loans.stream;
    kiln_status status = NULL;
    KILN_PY_WITHOUT_GIL(status, kiln_context_run(self->context, &c->request));
    PyObject *results = kiln_py_failed(status) ? NULL : PyDict_New();
    for (int i = first; results && i < first + self->info.output_count; i++) {
        PyObject *result = result_of(c, i);
        if (!result || PyDict_SetItem(results, PyTuple_GetItem(self->names, i), result) < 0)
            Py_CLEAR(results);
        Py_XDECREF(result);
    }
    return results;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL, *inputs = NULL, *out = NULL;
    int explains = 0;
    if (!PyArg_ParseTuple(args, "OOOp", &capsule, &inputs, &out, &explains))
        return NULL;
    const runner *self = PyCapsule_GetPointer(capsule, CONTEXT);
    if (!self)
        return NULL;
    call c = {self, PyList_New(0), {self->info.device}};
    PyObject *results = NULL;
    if (add_operands(&c, inputs, out)) {
        results = run_and_collect(&c);
    } else if (!explains && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        results = Py_NewRef(Py_None);
    }
    kiln_py_end_loans(&c.loans);
    Py_XDECREF(c.operands);
    return results;
}

PyMethodDef kiln_py_context_functions[] = {
    {"create_context", create_context, METH_VARARGS},
    {"run", run, METH_VARARGS},
    {NULL},
};
