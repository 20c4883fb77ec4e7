/* NumPy's .npy files. */
#ifndef KILN_BASE_NPY_H
#define KILN_BASE_NPY_H

#include "base/blob.h"
#include "base/shape.h"

/* An array as a file stores it. */
typedef struct kiln_npy {
    kiln_blob *file; /* borrowed */
    size_t offset;   /* of the first element */
    kiln_shape shape;
    char kind; /* NumPy's: 'f', 'i', 'u' or 'b' */
    int item_size;
    bool is_big_endian, is_fortran_order;
} kiln_npy;

/* Reads the header, of any version, and checks that the file holds just that array. */
kiln_status kiln_npy_parse(kiln_blob *file, kiln_npy *out_array);

/* The elements as `dtype`, in C order. A value that an integer type cannot hold is an error. */
kiln_status kiln_npy_values(const kiln_npy *array, kiln_dtype dtype, kiln_blob **out_values);

kiln_status kiln_npy_write(const char *path, kiln_dtype dtype, const kiln_shape *shape,
                           const void *values);

#endif
