/* The allocator's lock ranks, and the habits of its concurrent code. */
#ifndef NT_ALLOCATOR_CORE_SYNC_H
#define NT_ALLOCATOR_CORE_SYNC_H

#include <stdatomic.h>

#include "common/fork.h"

/* No lock here is held while waiting for a device or an origin, save RUNTIME while one starts. */
enum {
    NT_RANK_RUNTIME = NT_RANK_DEVICE, /* choosing and opening devices */
    NT_RANK_PAIRS,   /* fair locks, the order of use, and the queue of promotions */
    NT_RANK_PENDING, /* frees that wait for a stream */
    NT_RANK_CONSTANTS,
    NT_RANK_CUTTING,                          /* unmapping a part of a remote point */
    NT_RANK_DEVICE_POOLS = NT_RANK_ALLOCATOR, /* the pinned pool and every device's */
    NT_RANK_HOST_POOL,
    NT_RANK_POINTS, /* spare point records */
    NT_RANK_DEMAND, /* the sizes that were missed lately */
    NT_RANK_GC,
    NT_RANK_COPIERS
};

/* Plain moves on x86-64, where an assignment to an atomic is a locked exchange. */
#define NT_LOAD(object) atomic_load_explicit(&(object), memory_order_acquire)
#define NT_STORE(object, value) atomic_store_explicit(&(object), value, memory_order_release)

/* Sleeps between two polls: hardly at all at first, and longer as `*round` counts up from 0. */
void nt_pause_between_polls(unsigned *round);

#endif
