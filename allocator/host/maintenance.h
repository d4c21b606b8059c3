/* The chunk cache's tasks: giving back what lies idle, and preparing what keeps being missed. */
#ifndef NT_ALLOCATOR_HOST_MAINTENANCE_H
#define NT_ALLOCATOR_HOST_MAINTENANCE_H

#include "allocator/pool/pool.h"

enum {
    NT_MAX_PREPARED = 8
};

/* Call it after giving memory to any pool. Nearly always one load. */
void nt_maintenance_note_cached(void);

/* Has a GC thread give back what the pinned and device pools hold above their caps. */
void nt_maintenance_note_excess(void);

/* For NT_RECLAIM_CHUNKS. What needs a device's runtime is left to a GC thread, and comes later. */
bool nt_maintenance_reclaim(uint64_t bytes);

/* Puts up to `count` chunks of `bytes` into a pool, as far as there is room without making any. */
typedef void nt_prepare_fn(void *owner, size_t bytes, size_t count);

/* After repeated misses on one size, has a GC thread call `prepare`. */
void nt_maintenance_note_miss(nt_pool *pool, size_t bytes, nt_prepare_fn *prepare, void *owner);

/* Forgets the misses so far. */
void nt_maintenance_reset(void);

#endif
