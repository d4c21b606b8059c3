/* Invariants, whenever the lock is free:
 *   1. A segment's chunks tile it, in the order of `before` and `after`.
 *   2. No two free chunks are neighbours, and a chunk is in a bin exactly if it is free.
 *   3. Every granule that a taken chunk touches is warm, and holes lie only in free chunks.
 *   4. cached_bytes is what is paid for, less the taken chunks. */
#include "allocator/pool/pool.h"

#include <assert.h>

#include "common/os.h"

_Atomic unsigned nt_in_transit;

/* The most that a trim purges before it lets others have the lock. */
#define PURGE_STEP_BYTES (64 * NT_MIB)

static nt_pool *_Atomic newest;

void nt_pool_init(nt_pool *pool, const nt_provider *provider, nt_lock *lock)
{
    pool->provider = provider;
    pool->lock = lock;
    pool->chunk_records.record_bytes = sizeof(nt_chunk);
    pool->segment_records.record_bytes = sizeof(nt_segment);
    nt_list_init(&pool->segments);
    nt_stat_shard_open(&pool->shard);
    pool->device = NT_NO_DEVICE;
    pool->older = newest;
    while (!atomic_compare_exchange_weak(&newest, &pool->older, pool))
        continue;
}

nt_pool *nt_pool_newest(void)
{
    return newest;
}

void nt_pool_set_limits(nt_pool *pool, nt_pool_limits limits)
{
    nt_lock_take(pool->lock);
    pool->limits = limits;
    nt_lock_drop(pool->lock);
}

/* `change` wraps around where it is negative. */
static inline void add_cached(nt_pool *pool, uint64_t change)
{
    NT_STORE(pool->cached_bytes, NT_LOAD(pool->cached_bytes) + change);
    assert(pool->cached_bytes <= INT64_MAX);
    if (NT_COUNTS && __builtin_expect(pool->device != NT_NO_DEVICE, false))
        nt_stats_add_on(pool->device, pool->provider->cached_stat, change);
    else if ((int64_t)change > 0)
        nt_stats_note_rise(pool->provider->cached_stat, NT_LOAD(pool->cached_bytes));
}

/* `event` is as for nt_count_chunk. */
static inline void account(nt_pool *pool, nt_stat_id event, uint64_t bytes)
{
    if (bytes == 0)
        return;
    nt_count_chunk(&pool->shard, event, bytes);
    add_cached(pool, event == NT_STAT_CHUNK_PUSHED ? bytes : -bytes);
}

static size_t offset_of(const nt_chunk *chunk)
{
    return (size_t)(chunk->base - chunk->segment->extent.base);
}

static bool is_whole_segment(const nt_chunk *chunk)
{
    return !chunk->before && !chunk->after;
}

/* Cuts a chunk that is in no bin after `bytes`, and returns the rest; NULL without a record. */
static nt_chunk *split(nt_pool *pool, nt_chunk *chunk, size_t bytes)
{
    nt_chunk *rest = nt_slab_take(&pool->chunk_records);
    if (!rest)
        return NULL;
    *rest = (nt_chunk){.before = chunk,
                       .after = chunk->after,
                       .segment = chunk->segment,
                       .base = chunk->base + bytes,
                       .bytes = chunk->bytes - bytes};
    if (rest->after)
        rest->after->before = rest;
    chunk->after = rest;
    chunk->bytes = bytes;
    return rest;
}

/* Joins a chunk and the one after it. Neither is in a bin. */
static void join(nt_pool *pool, nt_chunk *chunk)
{
    nt_chunk *after = chunk->after;
    chunk->bytes += after->bytes;
    chunk->after = after->after;
    if (chunk->after)
        chunk->after->before = chunk;
    nt_slab_give(&pool->chunk_records, after);
}

/* Returns the free chunk that `chunk` has become a part of. */
static nt_chunk *merge_and_bin(nt_pool *pool, nt_chunk *chunk)
{
    if (chunk->after && chunk->after->is_free) {
        nt_bins_remove(&pool->bins, chunk->after);
        join(pool, chunk);
    }
    if (chunk->before && chunk->before->is_free) {
        chunk = chunk->before;
        nt_bins_remove(&pool->bins, chunk);
        join(pool, chunk);
    }
    nt_bins_add(&pool->bins, chunk);
    return chunk;
}

/* Makes sure that two splits will find their records. */
static bool reserve_records(nt_pool *pool)
{
    nt_slab *records = &pool->chunk_records;
    void *first = nt_slab_take(records);
    void *second = first ? nt_slab_take(records) : NULL;
    if (second)
        nt_slab_give(records, second);
    if (first)
        nt_slab_give(records, first);
    return second != NULL;
}

/* Pays for what is cold of take->bytes at `start`. */
static bool warm_up(nt_pool *pool, nt_residency *residency, size_t start, nt_take *take)
{
    size_t end = start + take->bytes;
    take->used_bytes = take->bytes;
    take->cold_bytes = residency ? nt_residency_cold_bytes(residency, start, end) : 0;
    if (take->cold_bytes == 0)
        return true;
    if (take->only_cached || !pool->provider->commit(take->cold_bytes))
        return false;
    take->used_bytes = nt_residency_zeros_from(residency, start, end) - start;
    nt_residency_set_warm(residency, start, end);
    return true;
}

/* Takes take->bytes out of a free chunk, `skip` bytes in. */
static nt_chunk *carve(nt_pool *pool, nt_chunk *chunk, size_t skip, nt_take *take)
{
    if (!reserve_records(pool) ||
        !warm_up(pool, chunk->segment->extent.residency, offset_of(chunk) + skip, take))
        return NULL;
    nt_bins_remove(&pool->bins, chunk);
    if (skip > 0) {
        nt_chunk *front = chunk;
        chunk = split(pool, front, skip);
        nt_bins_add(&pool->bins, front);
    }
    if (chunk->bytes > take->bytes)
        nt_bins_add(&pool->bins, split(pool, chunk, take->bytes));
    if (take->cold_bytes < take->bytes)
        account(pool, NT_STAT_CHUNK_REUSED, take->bytes - take->cold_bytes);
    else /* the rest of its last granule */
        account(pool, NT_STAT_CHUNK_PUSHED, take->cold_bytes - take->bytes);
    return chunk;
}

/* One small chunk would keep a large segment from ever being released. */
static bool would_strand(const nt_pool *pool, const nt_chunk *chunk, const nt_take *take)
{
    const nt_extent *extent = &chunk->segment->extent;
    if (extent->residency)
        return false;
    if (take->max_segment_bytes > 0)
        return extent->bytes > take->max_segment_bytes;
    return is_whole_segment(chunk) && chunk->bytes - take->bytes > pool->limits.stranded_bytes;
}

nt_chunk *nt_pool_take(nt_pool *pool, nt_take *take)
{
    take->cold_bytes = 0;
    nt_lock_take(pool->lock);
    nt_chunk *chunk = nt_bins_fit(&pool->bins, take->bytes + take->alignment + take->spare_bytes);
    if (chunk && would_strand(pool, chunk, take))
        chunk = NULL;
    if (chunk) {
        size_t skip = take->alignment ? -(uintptr_t)chunk->base & (take->alignment - 1) : 0;
        chunk = carve(pool, chunk, skip, take);
    }
    nt_lock_drop(pool->lock);
    return chunk;
}

nt_chunk *nt_pool_carve(nt_chunk *chunk, size_t bytes)
{
    return carve(chunk->segment->pool, chunk, 0, &(nt_take){.bytes = bytes});
}

nt_status nt_pool_add(nt_pool *pool, const nt_extent *extent, size_t bytes, nt_chunk **chunk)
{
    nt_lock_take(pool->lock);
    nt_segment *segment = reserve_records(pool) ? nt_slab_take(&pool->segment_records) : NULL;
    if (segment) {
        *segment = (nt_segment){.extent = *extent, .pool = pool, .is_recent = true};
        nt_list_append(&pool->segments, &segment->link);
        nt_chunk *whole = nt_slab_take(&pool->chunk_records);
        *whole = (nt_chunk){.segment = segment, .base = extent->base, .bytes = extent->bytes};
        segment->first = whole;
        if (!chunk) {
            nt_bins_add(&pool->bins, whole);
        } else {
            *chunk = whole;
            if (bytes < whole->bytes)
                nt_bins_add(&pool->bins, split(pool, whole, bytes));
        }
        account(pool, NT_STAT_CHUNK_PUSHED,
                extent->residency ? 0 : extent->bytes - (chunk ? bytes : 0));
    }
    nt_lock_drop(pool->lock);
    return segment ? NT_OK : nt_failure();
}

static uint64_t refund(nt_pool *pool, uint64_t bytes)
{
    pool->provider->refund(bytes);
    account(pool, NT_STAT_CHUNK_REMOVED, bytes);
    return bytes;
}

/* Purges up to `bytes` of a free lazy chunk, from its end, where the next take is least likely. */
static uint64_t purge(nt_pool *pool, const nt_chunk *chunk, uint64_t bytes, bool spare_recent)
{
    const nt_extent *extent = &chunk->segment->extent;
    uint64_t purged = 0;
    size_t start = offset_of(chunk);
    size_t end = start + chunk->bytes;
    while (purged < bytes &&
           nt_residency_last_run(extent->residency, spare_recent, bytes - purged, &start, &end) &&
           pool->provider->purge(extent, start, end)) {
        purged += end - start - nt_residency_cold_bytes(extent->residency, start, end);
        nt_residency_set_cold(extent->residency, start, end);
        end = start;
        start = offset_of(chunk);
    }
    return refund(pool, purged);
}

/* The bytes of the free chunks from `first` on that lie in [start, end); with `purges`, of those
 * that could be purged. */
static size_t free_bytes_in(const nt_chunk *first, size_t start, size_t end, bool purges)
{
    const nt_segment *segment = first->segment;
    size_t bytes = 0;
    for (const nt_chunk *chunk = first; chunk && offset_of(chunk) < end; chunk = chunk->after) {
        size_t from = nt_max(start, offset_of(chunk));
        size_t to = nt_min(end, offset_of(chunk) + chunk->bytes);
        if (chunk->is_free &&
            (!purges || segment->pool->provider->purge(&segment->extent, from, to)))
            bytes += to - from;
    }
    return bytes;
}

/* Purges the free pages of the granule at `start`, which `chunk` touches, if that gains enough to
 * be worth breaking up a huge page. */
static uint64_t punch(nt_pool *pool, const nt_chunk *chunk, size_t start, bool spare_recent)
{
    nt_residency *residency = chunk->segment->extent.residency;
    size_t end = start + nt_residency_granule_bytes(residency);
    size_t cold_bytes = nt_residency_cold_bytes(residency, start, end);
    if (spare_recent && nt_residency_is_recent(residency, start))
        return 0;
    while (offset_of(chunk) > start)
        chunk = chunk->before;
    size_t paid_bytes = end - start - cold_bytes;
    if (nt_less(free_bytes_in(chunk, start, end, false), cold_bytes) <= paid_bytes / 8)
        return 0;
    size_t purged = nt_less(free_bytes_in(chunk, start, end, true), cold_bytes);
    nt_residency_add_hole(residency, start, purged);
    return refund(pool, purged);
}

/* Purges about `bytes` from the granules that free chunks share with taken ones. That leaves out
 * the end of a segment, where the heap grows. */
static uint64_t punch_holes(nt_pool *pool, uint64_t bytes, bool spare_recent)
{
    uint64_t given = 0;
    for (nt_chunk *chunk = NULL;
         given < bytes && (chunk = nt_bins_next_down(&pool->bins, chunk));) {
        const nt_residency *residency = chunk->segment->extent.residency;
        if (!residency || !chunk->after)
            continue;
        size_t edges[] = {offset_of(chunk), offset_of(chunk->after)};
        for (size_t i = 0; i < NT_COUNT_OF(edges); i++) {
            size_t start = nt_round_down(edges[i], nt_residency_granule_bytes(residency));
            given += start < edges[i] ? punch(pool, chunk, start, spare_recent) : 0;
        }
    }
    return given;
}

/* Gives up to `bytes` of a free chunk back. If that leaves its segment with nothing, takes the
 * segment out of the pool, and describes it in `released` for unlock_and_release. */
static uint64_t shed(nt_pool *pool, nt_chunk *chunk, uint64_t bytes, bool spare_recent,
                     nt_extent *released)
{
    nt_segment *segment = chunk->segment;
    nt_residency *residency = segment->extent.residency;
    uint64_t given = residency ? purge(pool, chunk, bytes, spare_recent) : 0;
    if (!is_whole_segment(chunk) || (spare_recent && segment->is_recent) ||
        (residency && nt_residency_total_bytes(residency) > 0))
        return given;
    if (!residency) {
        given = chunk->bytes;
        account(pool, NT_STAT_CHUNK_REMOVED, given);
    }
    *released = segment->extent;
    nt_in_transit++;
    nt_bins_remove(&pool->bins, chunk);
    nt_list_remove(&segment->link);
    nt_slab_give(&pool->chunk_records, chunk);
    nt_slab_give(&pool->segment_records, segment);
    return given;
}

/* False if the provider would not have it. */
static bool unlock_and_release(nt_pool *pool, const nt_extent *released)
{
    nt_lock_drop(pool->lock);
    if (!released->base)
        return true;
    bool is_gone = pool->provider->release(released);
    if (!is_gone)
        (void)nt_pool_add(pool, released, 0, NULL);
    nt_in_transit--;
    return is_gone;
}

/* Called with the lock, which it drops. Returns as nt_pool_give. */
static bool give_and_unlock(nt_pool *pool, nt_chunk *chunk)
{
    nt_segment *segment = chunk->segment;
    size_t bytes = chunk->bytes;
    segment->is_recent = true;
    if (segment->extent.residency)
        nt_residency_set_recent(segment->extent.residency, offset_of(chunk),
                                offset_of(chunk) + bytes);
    add_cached(pool, bytes);
    chunk = merge_and_bin(pool, chunk);

    nt_extent released = {0};
    uint64_t excess = nt_less(NT_LOAD(pool->cached_bytes), pool->limits.cached_bytes);
    uint64_t oversize = bytes > pool->limits.chunk_bytes ? bytes : 0;
    bool is_eager = !segment->extent.residency;
    excess = nt_max(excess, oversize);
    if (is_eager)
        pool->oversize_bytes += oversize;
    else if (excess > 0)
        (void)shed(pool, chunk, excess, false, &released);
    (void)unlock_and_release(pool, &released);
    return is_eager && excess > 0;
}

bool nt_pool_give(nt_chunk *chunk)
{
    nt_pool *pool = chunk->segment->pool;
    nt_lock_take(pool->lock);
    nt_count_chunk(&pool->shard, NT_STAT_CHUNK_PUSHED, chunk->bytes);
    return give_and_unlock(pool, chunk);
}

bool nt_pool_give_from_tcache(nt_chunk *chunk)
{
    nt_pool *pool = chunk->segment->pool;
    nt_lock_take(pool->lock);
    return give_and_unlock(pool, chunk);
}

bool nt_pool_clear_slot(nt_pool *pool, nt_chunk *_Atomic *slot, uint64_t timeout_ms)
{
    if (!nt_lock_try(pool->lock, timeout_ms))
        return false;
    nt_chunk *chunk = atomic_exchange(slot, NULL);
    if (chunk)
        (void)give_and_unlock(pool, chunk);
    else
        nt_lock_drop(pool->lock);
    return true;
}

bool nt_pool_resize(nt_chunk *chunk, size_t bytes)
{
    nt_pool *pool = chunk->segment->pool;
    nt_lock_take(pool->lock);
    nt_chunk *rest = bytes < chunk->bytes ? split(pool, chunk, bytes) : NULL;
    if (rest) {
        nt_count_chunk(&pool->shard, NT_STAT_CHUNK_PUSHED, rest->bytes);
        (void)give_and_unlock(pool, rest);
        return true;
    }
    nt_chunk *after = chunk->after;
    nt_take more = {.bytes = nt_less(bytes, chunk->bytes)};
    if (more.bytes > 0 && after && after->is_free && after->bytes >= more.bytes &&
        carve(pool, after, 0, &more))
        join(pool, chunk);
    nt_lock_drop(pool->lock);
    return chunk->bytes == bytes;
}

/* Called with the lock, which it drops. Largest chunks first. False if there was nothing to give
 * back. */
static bool trim_step(nt_pool *pool, uint64_t bytes, bool spare_recent, uint64_t *total)
{
    nt_extent released = {0};
    uint64_t given = 0;
    bytes = nt_min(bytes, PURGE_STEP_BYTES);
    for (nt_chunk *chunk = NULL;
         given < bytes && !released.base && (chunk = nt_bins_next_down(&pool->bins, chunk));)
        given += shed(pool, chunk, bytes - given, spare_recent, &released);
    if (given == 0 && !released.base)
        given = punch_holes(pool, bytes, spare_recent);
    if (!unlock_and_release(pool, &released))
        return false;
    *total += given;
    return given > 0 || released.base;
}

uint64_t nt_pool_trim_within(nt_pool *pool, uint64_t bytes, uint64_t timeout_ms)
{
    uint64_t total = 0;
    while (total < bytes && nt_lock_try(pool->lock, timeout_ms) &&
           trim_step(pool, bytes - total, false, &total))
        continue;
    return total;
}

uint64_t nt_pool_trim(nt_pool *pool, uint64_t bytes)
{
    return nt_pool_trim_within(pool, bytes, NT_NEVER);
}

void nt_pool_shed(nt_pool *pool)
{
    nt_lock_take(pool->lock);
    uint64_t bytes =
        nt_max(nt_less(pool->cached_bytes, pool->limits.cached_bytes), pool->oversize_bytes);
    pool->oversize_bytes = 0;
    nt_lock_drop(pool->lock);
    (void)nt_pool_trim(pool, bytes);
}

bool nt_pool_age(nt_pool *pool)
{
    uint64_t total = 0;
    do
        nt_lock_take(pool->lock);
    while (trim_step(pool, UINT64_MAX, true, &total));
    bool was_used = false;
    nt_lock_take(pool->lock);
    NT_LIST_FOR_EACH (nt_segment, segment, &pool->segments, link) {
        was_used |= segment->is_recent;
        segment->is_recent = false;
        if (segment->extent.residency)
            nt_residency_age(segment->extent.residency);
    }
    nt_lock_drop(pool->lock);
    return was_used;
}
