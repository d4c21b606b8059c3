/* The element types of the formats, under one set of names. */
#ifndef NT_MODEL_FORMATS_TABLE_DTYPE_H
#define NT_MODEL_FORMATS_TABLE_DTYPE_H

#include "common/util.h"

typedef struct nt_dtype {
    const char *name;
    uint32_t block_elements;
    uint32_t block_bytes; /* 0 if only the file can tell */
} nt_dtype;

/* Each returns NULL for a type that it does not know. */
const nt_dtype *nt_dtype_of_safetensors(const char *name);
const nt_dtype *nt_dtype_of_ggml(uint64_t number);
const nt_dtype *nt_dtype_of_numpy(char kind, uint64_t item_bytes);
const nt_dtype *
nt_dtype_of_ml_dtypes(const char *name); /* which NumPy knows once that is imported */

/* The number that ggml had for the type of that name, if it has retired it; else 0. */
unsigned nt_dtype_retired_number(const char *name);

#endif
