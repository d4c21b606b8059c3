/* Choosing the replicas that leave a device, and demoting them. Hold no fair lock.
 *
 * A device's segments stay, so evicting makes room only where the replicas lie. What is chosen is
 * thus a run of neighbouring chunks: the one whose most valuable replica the policy values least.
 * Each call demotes one replica of it, and the next call finds that run again, or a better one.
 *
 * *status is a failure if the replica could not be written back: NT_ERR_BUSY, with no sentence, if
 * a stream still writes it. Then the next call chooses another run, if there is one. */
#ifndef NT_ALLOCATOR_DEVICE_EVICTION_H
#define NT_ALLOCATOR_DEVICE_EVICTION_H

#include "allocator/device/device.h"
#include "allocator/device/pair.h"

/* A taken chunk's `holder` is its replica; NULL once it is freed, and only waits for streams; or
 * this, if it cannot be evicted. */
extern char nt_unevictable;

/* A held chunk keeps all of its segment from being replaced, and so from a larger request. This
 * says which of the segments that are much larger than a chunk it may go into. */
typedef enum nt_fit {
    NT_FIT_CLOSE, /* none */
    NT_FIT_SPARE, /* those that a large request can do without */
    NT_FIT_ANY
} nt_fit;

typedef struct nt_run_request {
    size_t bytes;
    nt_fit fit;
    uint64_t room_bytes; /* that the limit has left */
    bool spare_awaited;  /* what was promoted and is yet to be used stays */
    bool is_patient;     /* it would rather wait for a stream than evict */
} nt_run_request;

typedef enum nt_run_outcome {
    NT_RUN_DEMOTED, /* see *status */
    NT_RUN_COMING,  /* there is one with no replica left in it */
    NT_RUN_BLOCKED, /* a segment suits the request, but each run has something that must stay */
    NT_RUN_NONE     /* the segments are of the wrong size, or so many that are lie unused */
} nt_run_outcome;

/* Works towards a free chunk in one of `pool`'s segments, and sets *chunk if there is one. */
nt_run_outcome nt_evict_for_run(nt_device *device, nt_pool *pool, nt_run_request request,
                                nt_chunk **chunk, nt_status *status);

/* Works towards a whole free segment, which can go back to the runtime. False if there is none to
 * be had by evicting. */
bool nt_evict_for_segment(nt_device *device, bool spare_awaited, nt_status *status);

/* Whether a replica must move before it is held, because NT_FIT_SPARE would not put it where it is
 * now. Unlike the others, this needs its fair lock. */
bool nt_replica_would_strand(const nt_replica *replica);

/* Has a GC thread demote idle replicas, for as long as any device is crowded. */
void nt_evict_idle_later(void);

/* Call it with nt_pairs_lock. */
bool nt_device_is_crowded(const nt_device *device);

#endif
