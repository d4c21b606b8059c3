/* The strings by which an npy header may give a type: whatever numpy.dtype takes on 64-bit Linux.
 * NumPy writes "<f4", and other writers "<f", "f4" or "float32". */
#ifndef NT_MODEL_FORMATS_NPY_TYPE_H
#define NT_MODEL_FORMATS_NPY_TYPE_H

#include "common/error.h"

typedef struct nt_npy_type {
    char name[48]; /* as NumPy's dtype.str, whatever the spelling was; or ml_dtypes' name */
    char kind;
    uint64_t bytes; /* at most INT32_MAX, as in NumPy */
} nt_npy_type;

nt_status nt_npy_type_parse(const char *text, size_t length, nt_npy_type *type);

/* Makes an element `factor` times as large. */
nt_status nt_npy_type_scale(nt_npy_type *type, uint64_t factor);

#endif
