/* Fetching ahead of a caller who takes whole tensors in some order. Pure policy.
 *
 * Read-ahead cannot see such a scan: the order of the names is not that of the bytes. */
#ifndef NT_CACHE_PREFETCH_TENSOR_SCAN_H
#define NT_CACHE_PREFETCH_TENSOR_SCAN_H

#include "common/spans.h"
#include "nettensors/model.h"

/* Start with all zero but the first two. */
typedef struct nt_tensor_scan {
    const nt_tensor *const *order;
    size_t count;
    size_t first; /* of the present run of tensors, which ends before `next` */
    size_t next;
    size_t asked; /* those from `next` up to this one have been asked for */
    uint64_t taken_bytes;
    uint64_t ahead_bytes;
} nt_tensor_scan;

/* The tensor at `place` in the order is being taken. Returns the places to fetch now. The bytes
 * brought in stay within `max_ratio` times those taken, and at most `window_bytes` ahead. */
nt_span nt_tensor_scan_take(nt_tensor_scan *scan, size_t place, double max_ratio,
                            uint64_t window_bytes);

/* All tensors from `place` on will be taken next, as the caller knows. Returns the places to fetch
 * now: those that start within `window_bytes`. */
nt_span nt_tensor_scan_expect(nt_tensor_scan *scan, size_t place, uint64_t window_bytes);

#endif
