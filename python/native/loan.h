/* Other libraries' GPU tensors, borrowed through DLPack for one run. */
#ifndef KILN_PYTHON_LOAN_H
#define KILN_PYTHON_LOAN_H

#include "native.h"

typedef struct kiln_py_loans {
    const struct exchange *exchange; /* of the first tensor's type, or NULL */
    PyTypeObject *type;              /* of the first tensor */
    PyObject *capsules;              /* the exports that have to outlive the run, or NULL */
    const char *device;              /* the engine's */
    int gpu;                         /* its CUDA index, or -1 */
    void *stream;                    /* comes after the pending work on every borrowed tensor */
} kiln_py_loans;

/* Takes the stream that the library of `first` is working on, or else CUDA's default one. That
 * may raise. End the loans in any case. */
void kiln_py_begin_loans(PyObject *first, const char *device, kiln_py_loans *out_loans);

/* The tensor's address. Raises ValueError unless it is dense, on the engine's GPU, and of the
 * port's type and shape. The caller keeps the tensor alive. */
void *kiln_py_borrow(kiln_py_loans *loans, PyObject *tensor, kiln_array port);

void kiln_py_end_loans(kiln_py_loans *loans);

#endif
