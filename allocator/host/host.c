#include "allocator/host/host.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "allocator/host/maintenance.h"
#include "allocator/host/reclaim.h"
#include "allocator/pool/pool.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/budget.h"

#define TCACHE_CHUNK_BYTES NT_MIB /* the largest chunk that a thread keeps to itself */
#define SLACK_BYTES (32 * NT_MIB) /* see nt_host_limit_growth */
#define MAX_TIMEOUT_MS 2000

static nt_lock pool_lock = NT_LOCK_INIT(NT_RANK_HOST_POOL);
static nt_pool pool;

/* Set by nt_host_configure. A free needs no init, so one may run meanwhile. */
size_t nt_small_below_bytes;
static size_t page_bytes;
static _Atomic size_t tcache_chunk_bytes;

static void forget_transit(void)
{
    nt_in_transit = 0;
}

NT_HOLD_ACROSS_FORK(pool_lock, forget_transit)

/* ---- The provider: address space that the kernel fills on first touch */

static bool release_segment(const nt_extent *extent)
{
    munmap(extent->base, extent->bytes);
    if (extent->residency)
        nt_residency_free(extent->residency);
    nt_huge_pages_close(extent);
    return true;
}

static bool purge_pages(const nt_extent *extent, size_t start, size_t end)
{
    nt_huge_pages_forget(extent, start, end);
    /* It fails if the program has locked them. */
    return madvise(extent->base + start, end - start, MADV_DONTNEED) == 0;
}

static const nt_provider provider = {release_segment, nt_host_try_take, purge_pages, nt_host_give,
                                     NT_STAT_CHUNK_CACHED_BYTES};

/* One large segment fragments least, unless address space itself is rationed. */
static size_t usual_segment_bytes(void)
{
    struct rlimit space = {0};
    struct rlimit data = {0};
    char overcommit[4];
    if (getrlimit(RLIMIT_AS, &space) < 0 || space.rlim_cur != RLIM_INFINITY ||
        getrlimit(RLIMIT_DATA, &data) < 0 || data.rlim_cur != RLIM_INFINITY ||
        (nt_read_small_file("/proc/sys/vm/overcommit_memory", overcommit, sizeof overcommit) &&
         overcommit[0] == '2'))
        return 32 * NT_MIB;
    return 2 * nt_min(nt_host_limit_bytes(), 8 * NT_GIB);
}

static char *map_aligned(size_t bytes, size_t alignment)
{
    char *wide = mmap(NULL, bytes + alignment, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t skip = -(uintptr_t)wide & (alignment - 1);
    if (skip > 0)
        munmap(wide, skip);
    munmap(wide + skip + bytes, alignment - skip);
    return wide + skip;
}

/* A touch brings in a whole huge page, so that is what must be counted: too coarse for a small
 * limit. With larger base pages, huge ones are 32 MiB or more: too coarse for any. */
static bool wants_huge_pages(void)
{
    return nt_option(NT_OPT_HUGE_PAGES)->number && page_bytes == 4 * NT_KIB &&
           nt_host_limit_bytes() >= 256 * NT_MIB;
}

static nt_status add_segment(size_t min_bytes, size_t wanted_bytes)
{
    bool is_huge = wants_huge_pages();
    size_t granule_bytes = is_huge ? NT_HUGE_PAGE_BYTES : nt_max(page_bytes, 64 * NT_KIB);
    nt_extent extent = {.bytes = nt_max(min_bytes, wanted_bytes)};
    for (;; extent.bytes = min_bytes) {
        extent.bytes = nt_round_up(extent.bytes, granule_bytes);
        extent.base = map_aligned(extent.bytes, granule_bytes);
        if (extent.base)
            break;
        if (extent.bytes < min_bytes + granule_bytes)
            return nt_fail_errno(errno, "cannot map %s of host memory", NT_SIZE(min_bytes));
    }
    (void)madvise(extent.base, extent.bytes, MADV_NOHUGEPAGE);
    extent.residency = nt_residency_new(extent.bytes, granule_bytes);
    if (extent.residency && (!is_huge || nt_huge_pages_open(&extent) == NT_OK) &&
        nt_pool_add(&pool, &extent, 0, NULL) == NT_OK)
        return NT_OK;
    (void)release_segment(&extent);
    return nt_failure();
}

/* ---- Each thread's tcache: the last chunk that it freed of a few sizes */

static size_t slot_of(size_t bytes)
{
    return (bytes * 0x9e3779b97f4a7c15 >> 32) % NT_TCACHE_SLOTS;
}

static inline nt_chunk *take_from_tcache(nt_thread *self, size_t bytes)
{
    size_t slot = slot_of(bytes);
    nt_chunk *chunk = NT_LOAD(self->tcache_bytes[slot]) == bytes
                          ? atomic_exchange(&self->tcache[slot], NULL)
                          : NULL;
    if (chunk)
        nt_count_chunk(&self->shard, NT_STAT_CHUNK_REUSED, bytes);
    return chunk;
}

/* Returns the chunk that had to make way, if any. */
static nt_chunk *put_in_tcache(nt_thread *self, nt_chunk *chunk)
{
    size_t slot = slot_of(chunk->bytes);
    NT_STORE(self->tcache_bytes[slot], chunk->bytes);
    nt_count_chunk(&self->shard, NT_STAT_CHUNK_PUSHED, chunk->bytes);
    return atomic_exchange(&self->tcache[slot], chunk);
}

/* These two are false if the pool's lock could not be had within `timeout_ms`. */
static bool clear_tcache(nt_thread *thread, uint64_t timeout_ms)
{
    for (size_t slot = 0; slot < NT_TCACHE_SLOTS; slot++) {
        if (thread->tcache[slot] && !nt_pool_clear_slot(&pool, &thread->tcache[slot], timeout_ms))
            return false;
    }
    return true;
}

static bool clear_tcaches(uint64_t timeout_ms)
{
    nt_thread *thread = nt_thread_newest();
    nt_in_transit++;
    while (thread && clear_tcache(thread, timeout_ms))
        thread = thread->older;
    nt_in_transit--;
    return !thread;
}

static uint64_t read_cached_bytes(nt_stat_id unused)
{
    (void)unused;
    uint64_t bytes = NT_LOAD(pool.cached_bytes);
    for (nt_thread *thread = nt_thread_newest(); thread; thread = thread->older) {
        for (size_t slot = 0; slot < NT_TCACHE_SLOTS; slot++)
            bytes += thread->tcache[slot] ? thread->tcache_bytes[slot] : 0;
    }
    return bytes;
}

/* ---- Chunks */

/* Pinned memory goes first: it was dearer to get, and what is allocated now is likely to need it.
 */
static nt_chunk *take_pinned(nt_take *take)
{
    const nt_tier *tier = nt_upper_tier;
    return tier ? tier->take_pinned(take) : NULL;
}

static nt_chunk *take_cached(nt_take *take)
{
    take->only_cached = true;
    nt_chunk *chunk = take_pinned(take);
    return chunk ? chunk : nt_pool_take(&pool, take);
}

/* The most that has been in use at any call. A race can only lose a rise, until the next. */
static uint64_t note_peak(void)
{
    static _Atomic uint64_t peak_bytes;
    uint64_t in_use_bytes = nt_less(nt_host_used_bytes(), NT_LOAD(pool.cached_bytes));
    if (in_use_bytes > NT_LOAD(peak_bytes))
        NT_STORE(peak_bytes, in_use_bytes);
    return NT_LOAD(peak_bytes);
}

/* If the budget has no room, NULL with take->cold_bytes above 0. Otherwise NULL sets the error. */
static nt_chunk *take_within(nt_take *take, size_t max_segment_bytes)
{
    take->only_cached = false;
    nt_chunk *chunk = NULL;
    while (!(chunk = nt_pool_take(&pool, take)) && take->cold_bytes == 0 &&
           add_segment(take->bytes + take->alignment + take->spare_bytes,
                       nt_min(max_segment_bytes, usual_segment_bytes())) == NT_OK)
        continue;
    (void)note_peak();
    return chunk;
}

static nt_chunk *take_uncached(nt_take *take)
{
    nt_chunk *chunk = take_within(take, SIZE_MAX);
    if (chunk && take->cold_bytes > 0)
        nt_huge_pages_assign(chunk, 0, NT_USE_DENSE);
    return chunk;
}

/* Takes more than are cached, so that some are new, and has the kernel fill them. */
static void prepare(void *unused, size_t bytes, size_t count)
{
    (void)unused;
    nt_chunk *chunks[NT_MAX_PREPARED];
    size_t taken = 0;
    while (taken < count && (chunks[taken] = take_uncached(&(nt_take){.bytes = bytes}))) {
        for (size_t at = 0; at < bytes; at += page_bytes)
            ((volatile char *)chunks[taken]->base)[at] = 0;
        taken++;
    }
    nt_stats_add(NT_STAT_CHUNK_PREPARED, taken);
    while (taken > 0)
        (void)nt_pool_give(chunks[--taken]);
}

static nt_chunk *take_after_miss(nt_thread *self, nt_take *take)
{
    nt_reclaim_state reclaim = {.asked_bytes = take->bytes};
    if (take->bytes > nt_host_limit_bytes()) {
        (void)nt_fail_host_limit(take->bytes);
        return NULL;
    }
    (void)clear_tcache(self, NT_NEVER); /* what lies there may keep free neighbours apart */
    if (nt_upper_tier)
        nt_upper_tier->retire_oldest();
    nt_chunk *chunk = NULL;
    while (!(chunk = take_pinned(take)) && !(chunk = take_uncached(take))) {
        if (take->cold_bytes == 0 ||
            nt_reclaim_step(&reclaim, (nt_shortage){.bytes = take->cold_bytes}) != NT_OK)
            return NULL;
    }
    if (take->cold_bytes > 0 && !reclaim.deadline_ms)
        nt_maintenance_note_miss(&pool, take->bytes, prepare, NULL);
    return chunk;
}

nt_chunk *nt_host_take_chunk(nt_thread *self, size_t bytes, size_t alignment, size_t *used_bytes)
{
    nt_take take = {.bytes = (nt_max(bytes, 1) + page_bytes - 1) & -page_bytes,
                    .alignment = alignment > page_bytes ? alignment : 0,
                    .used_bytes = bytes};
    nt_chunk *chunk = take.alignment ? NULL : take_from_tcache(self, take.bytes);
    if (!chunk)
        chunk = take_cached(&take);
    if (!chunk)
        chunk = take_after_miss(self, &take);
    nt_thread_count(self, chunk && !take.cold_bytes ? NT_STAT_CHUNK_HITS : NT_STAT_CHUNK_MISSES);
    *used_bytes = take.used_bytes;
    return chunk;
}

/* After a take has failed for lack of budget, or else of address space. */
static bool make_room_for(const nt_take *take)
{
    if (take->cold_bytes == 0)
        return nt_host_trim(UINT64_MAX) > 0;
    if (!nt_host_take(take->cold_bytes)) {
        (void)nt_fail_host_limit(take->bytes);
        return false;
    }
    nt_host_give(take->cold_bytes);
    return true;
}

/* Segments grow with the heap: a program may yet set RLIMIT_AS, or call mlockall. */
static nt_chunk *take_plain_after_miss(nt_thread *self, nt_take *take, nt_expected_use use)
{
    (void)clear_tcache(self, NT_NEVER);
    nt_chunk *chunk = NULL;
    while (!(chunk = take_within(take, nt_max(nt_host_used_bytes(), 64 * NT_MIB))) &&
           make_room_for(take))
        continue;
    if (chunk && take->cold_bytes > 0)
        nt_huge_pages_assign(chunk, 0, use);
    return chunk;
}

nt_chunk *nt_host_take_plain(nt_thread *self, nt_take *take, nt_expected_use use)
{
    take->only_cached = true;
    take->used_bytes = take->bytes;
    take->cold_bytes = 0;
    nt_chunk *chunk =
        take->alignment || take->spare_bytes ? NULL : take_from_tcache(self, take->bytes);
    if (!chunk)
        chunk = nt_pool_take(&pool, take);
    if (!chunk)
        chunk = take_plain_after_miss(self, take, use);
    nt_thread_count(self, chunk && !take->cold_bytes ? NT_STAT_CHUNK_HITS : NT_STAT_CHUNK_MISSES);
    return chunk;
}

void nt_host_give_chunk(nt_thread *self, nt_chunk *chunk)
{
    if (self && chunk->bytes <= tcache_chunk_bytes && chunk->segment->pool == &pool) {
        if ((chunk = put_in_tcache(self, chunk)))
            (void)nt_pool_give_from_tcache(chunk);
    } else if (nt_pool_give(chunk)) {
        nt_maintenance_note_excess();
    }
    nt_maintenance_note_cached();
}

bool nt_host_resize_chunk(nt_chunk *chunk, size_t bytes, nt_expected_use use)
{
    size_t old_bytes = chunk->bytes;
    bool is_resized = nt_pool_resize(chunk, nt_round_up(nt_max(bytes, 1), page_bytes));
    if (chunk->segment->pool == &pool && chunk->bytes > old_bytes)
        nt_huge_pages_assign(chunk, old_bytes, use);
    nt_maintenance_note_cached();
    return is_resized;
}

void nt_host_limit_growth(void)
{
    uint64_t peak_bytes = note_peak();
    uint64_t excess_bytes = nt_less(nt_host_used_bytes(), peak_bytes / 5 * 6 + SLACK_BYTES);
    if (excess_bytes > 0)
        (void)nt_host_trim(excess_bytes);
}

uint64_t nt_host_trim(uint64_t bytes)
{
    (void)clear_tcaches(NT_NEVER);
    return nt_pool_trim(&pool, bytes);
}

uint64_t nt_host_reclaim(uint64_t bytes)
{
    uint64_t timeout_ms = nt_min(nt_option(NT_OPT_TIMEOUT)->number / 2, MAX_TIMEOUT_MS);
    return clear_tcaches(timeout_ms) ? nt_pool_trim_within(&pool, bytes, timeout_ms) : 0;
}

bool nt_host_age(void)
{
    (void)clear_tcaches(NT_NEVER);
    return nt_pool_age(&pool);
}

/* ---- Options */

uint64_t nt_pinned_limit_bytes(void)
{
    return nt_size_resolve(nt_option(NT_OPT_PINNED_LIMIT)->size, nt_machine_memory_bytes());
}

nt_pool_limits nt_chunk_limits(uint64_t tier_limit_bytes)
{
    return (nt_pool_limits){
        .cached_bytes =
            nt_size_resolve(nt_option(NT_OPT_CHUNK_CACHE_LIMIT)->size, tier_limit_bytes),
        .chunk_bytes = nt_size_resolve(nt_option(NT_OPT_CHUNK_LARGEST)->size, tier_limit_bytes),
        .stranded_bytes = tier_limit_bytes / 8};
}

void nt_host_configure(void)
{
    if (!pool.provider) {
        page_bytes = nt_page_bytes();
        nt_pool_init(&pool, &provider, &pool_lock);
        nt_host_set_reclaimer(NT_RECLAIM_CHUNKS, nt_maintenance_reclaim);
        nt_stats_set_reader(NT_STAT_CHUNK_CACHED_BYTES, read_cached_bytes);
    }
    nt_pool_limits limits = nt_chunk_limits(nt_host_limit_bytes());
    nt_pool_set_limits(&pool, limits);
    nt_credit_bytes = nt_min(nt_host_limit_bytes() / 4096, 64 * NT_KIB);
    nt_small_below_bytes = nt_option(NT_OPT_CHECK_ACCESS)->number ? 0 : 8 * page_bytes;

    /* The pool does not see the tcaches, so a small cap could not be kept with them. */
    tcache_chunk_bytes =
        limits.cached_bytes >= 256 * NT_MIB ? nt_min(TCACHE_CHUNK_BYTES, limits.chunk_bytes) : 0;
}
