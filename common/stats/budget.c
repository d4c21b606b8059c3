#include "common/stats/budget.h"

#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

typedef bool reclaim_fn(uint64_t bytes);

static _Atomic uint64_t used_bytes;
static reclaim_fn *_Atomic reclaimers[NT_RECLAIM_COUNT];

uint64_t nt_host_limit_bytes(void)
{
    nt_size limit = nt_option(NT_OPT_HOST_LIMIT)->size;
    return limit.share > 0 ? nt_size_resolve(limit, nt_machine_memory_bytes()) : limit.bytes;
}

uint64_t nt_host_used_bytes(void)
{
    return used_bytes;
}

bool nt_host_try_take(uint64_t bytes)
{
    uint64_t limit = nt_host_limit_bytes();
    uint64_t used = used_bytes;
    do {
        if (bytes > nt_less(limit, used))
            return false;
    } while (!atomic_compare_exchange_weak(&used_bytes, &used, used + bytes));
    nt_stats_add(NT_STAT_HOST_BYTES, bytes);
    return true;
}

uint64_t nt_host_missing_bytes(uint64_t bytes)
{
    return nt_less(used_bytes + bytes, nt_host_limit_bytes());
}

bool nt_host_take(uint64_t bytes)
{
    if (nt_host_try_take(bytes))
        return true;
    for (size_t who = 0; who < NT_RECLAIM_COUNT && bytes <= nt_host_limit_bytes(); who++) {
        reclaim_fn *reclaim = reclaimers[who];
        if (reclaim && reclaim(bytes))
            return true;
    }
    return false;
}

void nt_host_give(uint64_t bytes)
{
    nt_stats_sub(NT_STAT_HOST_BYTES, bytes);
    used_bytes -= bytes;
}

void nt_host_set_reclaimer(nt_reclaimer who, reclaim_fn *reclaim)
{
    reclaimers[who] = reclaim;
}
