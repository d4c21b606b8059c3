/* Making replicas, keeping each device's in the order of their use, and demoting one. */
#ifndef NT_ALLOCATOR_DEVICE_REPLICAS_H
#define NT_ALLOCATOR_DEVICE_REPLICAS_H

#include "allocator/core/tag.h"
#include "allocator/device/pair.h"

/* Why a replica is wanted. */
typedef enum nt_purpose {
    NT_FOR_USE,
    NT_FOR_PROMOTION,
    NT_FOR_FALLBACK /* in host memory that the device can reach */
} nt_purpose;

/* Whether `bytes` of a point may stay in host memory when `device` has no room for them. */
bool nt_may_use_host_memory(const nt_point *point, const nt_device *device, size_t bytes);

/* The next five need the pair's fair lock. */

/* Finds or makes a replica on `device` that covers `span`. To make one it lets go of the fair lock.
 */
nt_status nt_replica_place(nt_pair *pair, nt_device *device, nt_span span, nt_purpose purpose,
                           nt_replica **replica);

void nt_replica_hold(nt_replica *replica);
void nt_replica_unhold(nt_replica *replica);

/* Both are for a replica that nobody holds. Only the first writes it back. */
nt_status nt_replica_demote(nt_replica *replica);
void nt_replica_drop(nt_replica *replica);

/* The rest need that no fair lock is held. */

typedef struct nt_census {
    uint64_t held_bytes;
    uint64_t thread_bytes; /* the calling thread's */
    size_t count;
    nt_tally tally;
} nt_census;

void nt_replicas_count(nt_device *device, nt_census *census);

/* What no eviction can free: held copies, and PyTorch's allocations. */
uint64_t nt_replicas_held_bytes(nt_device *device);

#endif
