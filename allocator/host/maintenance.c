#include "allocator/host/maintenance.h"

#include <string.h>

#include "allocator/core/gc.h"
#include "allocator/host/host.h"
#include "allocator/host/tier.h"
#include "allocator/pool/pool.h"
#include "common/options.h"
#include "common/stats/budget.h"

#define PREPARE_BYTES (16 * NT_MIB) /* sizes under this are prepared, and this much at a time */

enum {
    MISSES_BEFORE_PREPARING = 3,
    SIZES_WATCHED = 8
};

typedef struct demand {
    nt_pool *pool;
    size_t bytes;
    nt_prepare_fn *prepare;
    void *owner;
    unsigned misses;
} demand;

static nt_lock demand_lock = NT_LOCK_INIT(NT_RANK_DEMAND);
static demand demands[SIZES_WATCHED];
static size_t next_victim;

NT_HOLD_ACROSS_FORK(demand_lock, NULL)

static void age_pools(void)
{
    if (nt_host_age())
        nt_maintenance_note_cached();
}

void nt_maintenance_note_cached(void)
{
    static nt_gc_task task = {.run = age_pools};
    if (!task.is_scheduled)
        nt_gc_enqueue(&task, nt_option(NT_OPT_CHUNK_IDLE)->number);
}

static void shed_pools(void)
{
    if (nt_upper_tier)
        nt_upper_tier->shed();
}

void nt_maintenance_note_excess(void)
{
    static nt_gc_task task = {.run = shed_pools};
    nt_gc_schedule(&task, 0);
}

static _Atomic uint64_t bytes_to_reclaim;

static void reclaim_from_devices(void)
{
    (void)nt_upper_tier->retire(&(size_t){0});
    (void)nt_upper_tier->trim(NULL, atomic_exchange(&bytes_to_reclaim, 0));
}

bool nt_maintenance_reclaim(uint64_t bytes)
{
    static nt_gc_task task = {.run = reclaim_from_devices};
    uint64_t missing_bytes = nt_host_missing_bytes(bytes);
    missing_bytes = nt_less(missing_bytes, nt_host_reclaim(missing_bytes));
    if (missing_bytes > 0 && nt_upper_tier) {
        bytes_to_reclaim = missing_bytes;
        nt_gc_nudge(&task);
    }
    return nt_host_try_take(bytes);
}

/* How much more the pool may cache and still be under a tenth of its cap. */
static uint64_t headroom_bytes(nt_pool *pool)
{
    nt_lock_take(pool->lock);
    uint64_t bytes = nt_less(pool->limits.cached_bytes / 10, pool->cached_bytes);
    nt_lock_drop(pool->lock);
    return bytes;
}

static void meet_demands(void)
{
    for (size_t i = 0; i < SIZES_WATCHED; i++) {
        nt_lock_take(&demand_lock);
        demand wanted = demands[i];
        bool is_due = wanted.misses >= MISSES_BEFORE_PREPARING;
        if (is_due)
            demands[i].misses = 0;
        nt_lock_drop(&demand_lock);
        if (!is_due)
            continue;
        size_t count = nt_min(headroom_bytes(wanted.pool), PREPARE_BYTES) / wanted.bytes;
        nt_in_transit++;
        wanted.prepare(wanted.owner, wanted.bytes, nt_min(count, NT_MAX_PREPARED));
        nt_in_transit--;
        nt_maintenance_note_cached();
    }
}

void nt_maintenance_note_miss(nt_pool *pool, size_t bytes, nt_prepare_fn *prepare, void *owner)
{
    static nt_gc_task task = {.run = meet_demands};
    if (bytes >= PREPARE_BYTES || headroom_bytes(pool) < bytes)
        return;
    nt_lock_take(&demand_lock);
    size_t i = 0;
    while (i < SIZES_WATCHED && (demands[i].pool != pool || demands[i].bytes != bytes))
        i++;
    if (i == SIZES_WATCHED) {
        i = next_victim++ % SIZES_WATCHED;
        demands[i] = (demand){pool, bytes, prepare, owner, 0};
    }
    bool is_due = ++demands[i].misses >= MISSES_BEFORE_PREPARING;
    nt_lock_drop(&demand_lock);
    if (is_due)
        nt_gc_schedule(&task, 0);
}

void nt_maintenance_reset(void)
{
    nt_lock_take(&demand_lock);
    memset(demands, 0, sizeof demands);
    nt_lock_drop(&demand_lock);
}
