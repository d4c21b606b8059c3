/* What callers tell read-ahead. They say what they know, and cache/prefetch/ decides what to fetch.
 * ntx_hint_sequential is in private/common.h. */
#ifndef NT_CACHE_API_HINTS_H
#define NT_CACHE_API_HINTS_H

#include "cache/prefetch/tensor_scan.h"
#include "private/common.h"

/* Read-ahead stops at their ends in any case: see prefetch/boundaries.h. */
typedef enum nt_tensor_use {
    NT_TENSORS_BY_NAME,     /* through an nt_model */
    NT_TENSORS_TAKEN_FIRST, /* by PyTorch, from safetensors: see prefetch/model_load.h */
    NT_TENSORS_IN_ZIP       /* by torch.load, which first reads the zip header in front of each */
} nt_tensor_use;

/* The tensors of the file that is mapped at `address`, by rising offset. */
nt_status nt_hint_tensors(const void *address, const nt_tensor *tensors, size_t count,
                          nt_tensor_use use);

/* The tensor at `place` in the scan's order is about to be read whole. */
void nt_hint_tensor_taken(nt_tensor_scan *scan, size_t place);

#endif
