/* The chunk cache: one design for host, pinned and device memory.
 *
 * A provider's memory comes in segments. A pool cuts chunks from them by best fit, and merges a
 * freed chunk with its free neighbours. It never reads or writes the memory itself.
 *
 * A segment is eager or lazy. An eager one is paid for as a whole, and can only be released as a
 * whole. A lazy one is only address space: it is paid for, and purged, by granule (residency.h).
 * What is paid for and in no one's hands is "cached". */
#ifndef NT_ALLOCATOR_POOL_POOL_H
#define NT_ALLOCATOR_POOL_POOL_H

#include "allocator/core/slab.h"
#include "allocator/core/sync.h"
#include "allocator/pool/bins.h"
#include "allocator/pool/residency.h"
#include "common/list.h"
#include "common/stats/shard.h"

typedef struct nt_pool nt_pool;

/* What a provider hands over. */
typedef struct nt_extent {
    char *base;
    size_t bytes;
    nt_residency *residency; /* NULL if eager */
    void *cookie;
} nt_extent;

typedef struct nt_segment {
    nt_list link;
    nt_extent extent;
    nt_pool *pool;
    nt_chunk *first;
    bool is_recent; /* a part was freed since the last nt_pool_age */
} nt_segment;

typedef struct nt_provider {
    /* Takes back a segment that is all free, and cold if lazy. Called with no lock. If it
     * cannot, the segment stays in the pool. */
    bool (*release)(const nt_extent *extent);

    /* For lazy segments, under the pool's lock: pay for memory, drop its pages, and refund it. */
    bool (*commit)(uint64_t bytes);
    bool (*purge)(const nt_extent *extent, size_t start, size_t end);
    void (*refund)(uint64_t bytes);

    nt_stat_id cached_stat; /* unless it is a device's, its reader must give `cached_bytes` */
} nt_provider;

typedef struct nt_pool_limits {
    uint64_t cached_bytes;   /* a free that would cache more gives the memory back */
    uint64_t chunk_bytes;    /* as does the free of a larger chunk */
    uint64_t stranded_bytes; /* an unused eager segment is not split to leave more than this */
} nt_pool_limits;

struct nt_pool {
    const nt_provider *provider;
    nt_lock *lock; /* guards what follows; pools may share one */
    nt_pool_limits limits;
    uint64_t oversize_bytes; /* of eager chunks, freed since the last nt_pool_shed */
    nt_list segments;
    nt_slab chunk_records;
    nt_slab segment_records;
    _Atomic uint64_t cached_bytes; /* may be read without the lock */
    nt_bins bins;
    nt_stat_shard shard;
    int device;     /* whose statistics it counts in, or NT_NO_DEVICE; fixed before its first use */
    nt_pool *older; /* fixed */
};

/* Sizes are multiples of a unit that the pool's user chooses, and to which segments are aligned. */
typedef struct nt_take {
    size_t bytes;
    size_t alignment;         /* a power of two above the unit, or 0 */
    size_t spare_bytes;       /* that must be free behind it, for it to grow into */
    size_t max_segment_bytes; /* of an eager one to cut it from, in place of stranded_bytes; or 0 */
    bool only_cached;         /* fail rather than commit */
    size_t cold_bytes;        /* out: what was, or would have to be, committed; 0 if nothing fits */
    size_t used_bytes;        /* out: past this, the chunk is known to hold zeros */
} nt_take;

/* Counts one chunk in NT_STAT_CHUNK_PUSHED, _REUSED or _REMOVED, and its bytes in the next. */
static inline void nt_count_chunk(nt_stat_shard *shard, nt_stat_id event, uint64_t bytes)
{
    nt_stat_shard_add(shard, event, 1);
    nt_stat_shard_add(shard, event + 1, bytes);
}

/* `pool` is zeroed, and lasts for good. */
void nt_pool_init(nt_pool *pool, const nt_provider *provider, nt_lock *lock);
void nt_pool_set_limits(nt_pool *pool, nt_pool_limits limits);

/* NULL if nothing fits, or it cannot be paid for. */
nt_chunk *nt_pool_take(nt_pool *pool, nt_take *take);

/* The same, from the front of a free chunk that the caller has chosen. Hold the pool's lock. */
nt_chunk *nt_pool_carve(nt_chunk *chunk, size_t bytes);

/* Adds a segment. If `chunk` is not NULL, the first `bytes` of it, which is then eager, go there.
 */
nt_status nt_pool_add(nt_pool *pool, const nt_extent *extent, size_t bytes, nt_chunk **chunk);

/* Gives a chunk back to the pool that it came from. Releasing an eager segment may wait for a whole
 * device, so that is left to nt_pool_shed: true if it is due. */
bool nt_pool_give(nt_chunk *chunk);

/* The same, for a chunk that has been counted as cached already, while on a thread's tcache. */
bool nt_pool_give_from_tcache(nt_chunk *chunk);

/* The same, for whatever lies in a slot of a tcache. False if the lock could not be had in time. */
bool nt_pool_clear_slot(nt_pool *pool, nt_chunk *_Atomic *slot, uint64_t timeout_ms);

/* The pool made last; `older` leads to the rest. */
nt_pool *nt_pool_newest(void);

/* Gives back what is above the pool's limits. */
void nt_pool_shed(nt_pool *pool);

/* Makes a chunk shorter, or longer where the memory after it is free and can be paid for. */
bool nt_pool_resize(nt_chunk *chunk, size_t bytes);

/* Gives about `bytes` of cached memory back to the provider, and returns how much it was. Whole
 * granules go first, and then the free pages of those that are partly in use. */
uint64_t nt_pool_trim(nt_pool *pool, uint64_t bytes);

/* The same, but stops when the lock cannot be had within `timeout_ms`. */
uint64_t nt_pool_trim_within(nt_pool *pool, uint64_t bytes, uint64_t timeout_ms);

/* Gives back what has lain unused since the call before. True if a later call may find more. */
bool nt_pool_age(nt_pool *pool);

/* Counts the threads that have memory in hand, on its way to a pool or a provider. While there is
 * any, a limit that seems reached may not be. */
extern _Atomic unsigned nt_in_transit;

#endif
