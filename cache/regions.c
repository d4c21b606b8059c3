#include "cache/regions.h"

#include <stdlib.h>
#include <string.h>

#include "common/fork.h"

static nt_lock lock = NT_LOCK_INIT(NT_RANK_REGIONS);
static nt_region *regions; /* lock; sorted by address */
static size_t count;       /* lock */

/* How many regions start at or before `address`. */
static size_t count_up_to(const void *address)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)regions[middle].address <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

nt_status nt_regions_add(const nt_region *region)
{
    nt_lock_take(&lock);
    size_t at = count_up_to(region->address);
    nt_region *grown = reallocarray(regions, count + 1, sizeof *grown);
    if (grown) {
        regions = grown;
        memmove(regions + at + 1, regions + at, (count++ - at) * sizeof *regions);
        regions[at] = *region;
    }
    nt_lock_drop(&lock);
    return grown ? NT_OK : nt_fail_heap();
}

static bool look_up(const void *address, nt_region *region, bool remove)
{
    nt_lock_take(&lock);
    size_t after = count_up_to(address);
    bool found = after > 0 && (uintptr_t)address - (uintptr_t)regions[after - 1].address <
                                  nt_max(regions[after - 1].length, 1);
    if (found)
        *region = regions[after - 1];
    if (found && remove)
        memmove(regions + after - 1, regions + after, (count-- - after) * sizeof *regions);
    nt_lock_drop(&lock);
    return found;
}

bool nt_regions_find(const void *address, nt_region *region)
{
    return look_up(address, region, false);
}

bool nt_regions_remove(const void *address, nt_region *region)
{
    return look_up(address, region, true);
}

struct nt_snapshot *nt_regions_find_snapshot(bool (*take)(struct nt_snapshot *, const char *),
                                             const char *name)
{
    struct nt_snapshot *found = NULL;
    nt_lock_take(&lock);
    for (size_t i = 0; i < count && !found; i++) {
        if (regions[i].snapshot && take(regions[i].snapshot, name))
            found = regions[i].snapshot;
    }
    nt_lock_drop(&lock);
    return found;
}

static void take_lock(void)
{
    nt_lock_take(&lock);
}

static void drop_lock(void)
{
    nt_lock_drop(&lock);
}

__attribute__((constructor)) static void hook(void)
{
    static const nt_fork_hooks hooks = {take_lock, drop_lock, drop_lock, NULL};
    nt_fork_register(NT_RANK_REGIONS, &hooks);
}
