/* The pinned and the device providers of the chunk cache, and their limits.
 *
 * Pinned memory is never allocated as such. A host chunk is pinned where it lies, when a device
 * first needs it, and from then on is a segment of the pinned pool. So no allocation ever spans the
 * edge of a pinned range, which CUDA's copies do not allow.
 *
 * To allocate, free, pin or unpin may wait for a whole device, and deadlock a collective. So no
 * timer gives segments back, and a full device reuses those that it has (eviction.h). */
#ifndef NT_ALLOCATOR_DEVICE_MEMORY_H
#define NT_ALLOCATOR_DEVICE_MEMORY_H

#include "allocator/device/device.h"
#include "allocator/host/host.h"
#include "allocator/host/tier.h"

extern const nt_tier nt_device_tier;

/* Takes up the options in force. */
void nt_device_memory_configure(nt_device *device);

/* A percentage is of what was ours or free at the last nt_device_survey. */
uint64_t nt_device_limit_bytes(const nt_device *device);

/* Asks the runtime what is free. */
nt_status nt_device_survey(nt_device *device, uint64_t *free_bytes);

typedef enum nt_urgency {
    NT_GRANTED, /* may be held for good, so a much larger segment is its last resort */
    NT_NEEDED,
    NT_PROMOTED,      /* evicts no copy that was promoted and is yet to be used */
    NT_PROMOTED_AGAIN /* nor, since this is a loop, replaces a segment if it could wait for one */
} nt_urgency;

/* A chunk on a device, for nt_host_give_chunk. Makes room and waits if it must, so hold no fair
 * lock. */
nt_status nt_device_take(nt_device *device, size_t bytes, nt_urgency urgency, nt_chunk **chunk);

/* Makes a host chunk one that `device` can copy from in place, or reach: if that takes pinning,
 * *chunk is replaced by a pinned one of the same bytes. Reclaims nothing. */
nt_status nt_pinned_adopt(nt_device *device, nt_chunk **chunk);
bool nt_chunk_is_pinned(const nt_chunk *chunk);

/* A cached pinned chunk, or NULL. Nearly free while there is none. */
nt_chunk *nt_pinned_take(nt_take *take);

/* As nt_pool_trim: for one device; or, with NULL, for all that is host memory, pinned or a
 * device's. */
uint64_t nt_device_pools_trim(nt_device *device, uint64_t bytes);

/* As nt_pool_shed. */
void nt_pinned_shed(void);

#endif
