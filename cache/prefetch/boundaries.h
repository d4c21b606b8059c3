/* Where a file's tensors start, and where its groups of them do. Pure policy.
 *
 * A group is the tensors whose names agree up to the first dot. Who has read only "model.*" has
 * shown no interest in the "optimizer.*" that follows it. */
#ifndef NT_CACHE_PREFETCH_BOUNDARIES_H
#define NT_CACHE_PREFETCH_BOUNDARIES_H

#include "common/util.h"
#include "nettensors/model.h"

/* One allocation, for free(). */
typedef struct nt_boundaries nt_boundaries;

bool nt_is_same_group(const char *name, const char *other_name);

/* `tensors` are by rising offset. NULL if the heap is full. */
nt_boundaries *nt_boundaries_new(const nt_tensor *tensors, size_t count);

/* The offset up to which to read ahead of a scan from `start` to `position`: the end of its tensor;
 * once it has crossed that, the end of its group; and once it has crossed that too, UINT64_MAX. */
uint64_t nt_boundaries_limit(const nt_boundaries *boundaries, uint64_t start, uint64_t position);

#endif
