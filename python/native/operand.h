/* What a run needs to know of an array or a tensor. */
#ifndef KILN_PYTHON_OPERAND_H
#define KILN_PYTHON_OPERAND_H

#include "native.h"

typedef struct kiln_py_operand {
    void *data;
    kiln_shape shape; /* cut to the greatest rank, and then not dense */
    bool is_dense;    /* in C order, and of the type that was asked for */
} kiln_py_operand;

/* An array on the host. It is not dense unless it is also aligned, and writable if that is wanted.
 * The caller keeps it alive. */
kiln_py_operand kiln_py_view_array(PyObject *array, kiln_dtype dtype, bool is_written);

/* Other libraries' GPU tensors, borrowed through DLPack for one run. Starts as {device}. */
typedef struct kiln_py_loans {
    const char *device;              /* the engine's */
    PyTypeObject *type;              /* of the first tensor */
    const struct exchange *exchange; /* of that type, or NULL */
    PyObject *capsules;              /* the exports that have to outlive the run, or NULL */
    /* The one that the first tensor's library is working on, or else CUDA's default one. It comes
     * after the pending work on every borrowed tensor. */
    void *stream;
} kiln_py_loans;

/* Raises ValueError unless the tensor is on the engine's GPU. The caller keeps it alive. */
bool kiln_py_borrow(kiln_py_loans *loans, PyObject *tensor, kiln_array port,
                    kiln_py_operand *out_operand);

void kiln_py_end_loans(kiln_py_loans *loans);

#endif
