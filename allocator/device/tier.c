/* Pinned and device memory as a tier that host memory can trim and reclaim: see host/tier.h. */
#include <stdio.h>

#include "allocator/core/copiers.h"
#include "allocator/device/eviction.h"
#include "allocator/device/memory.h"
#include "allocator/device/pending.h"
#include "allocator/device/promote.h"
#include "allocator/device/replicas.h"
#include "allocator/device/stream_pool.h"
#include "allocator/host/reclaim.h"
#include "common/units.h"

static void configure(void)
{
    for (nt_device *device = nt_device_newest(); device; device = device->older)
        nt_device_memory_configure(device);
}

static void shut_down(void)
{
    nt_promotions_cancel(NULL);
    nt_stream_pools_finish();
    for (nt_device *device = nt_device_newest(); device; device = device->older) {
        nt_census census;
        nt_replicas_count(device, &census);
        if (census.count == 0)
            nt_staging_close(device);
        (void)nt_device_pools_trim(device, UINT64_MAX);
    }
    (void)nt_device_pools_trim(NULL, UINT64_MAX);
    nt_copiers_stop();
    nt_devices_forget_choice();
}

/* What a framework has freed goes last: it would take that back at its next step. */
static bool demote(nt_device *full, bool spare_awaited, nt_status *status)
{
    for (nt_device *device = nt_device_newest(); device; device = device->older) {
        if ((full ? device == full : device->facts.is_host_ram) &&
            (nt_evict_for_segment(device, spare_awaited, status) ||
             (!spare_awaited && nt_stream_pools_flush(device) > 0)))
            return true;
    }
    return false;
}

static void tally_host_ram(nt_tally *tally)
{
    static const char on_devices[] = "(copies on devices that use host RAM)";
    for (nt_device *device = nt_device_newest(); device; device = device->older)
        nt_tally_add(tally, on_devices, device->facts.is_host_ram ? device->used_bytes : 0);
}

static uint64_t missing_bytes(nt_shortage shortage)
{
    const nt_device *device = shortage.device;
    return shortage.is_runtimes
               ? shortage.bytes
               : nt_less(device->used_bytes + shortage.bytes, nt_device_limit_bytes(device));
}

static uint64_t max_bytes(nt_device *device)
{
    return nt_less(nt_device_limit_bytes(device), nt_replicas_held_bytes(device));
}

static nt_status fail(nt_shortage shortage, uint64_t asked_bytes)
{
    nt_device *device = shortage.device;
    nt_census census;
    nt_replicas_count(device, &census);
    char others[64] = "";
    uint64_t others_bytes = device->facts.memory_bytes - device->available_bytes;
    if (others_bytes > 0)
        (void)snprintf(others, sizeof others, "; other allocators and processes have %s",
                       NT_SIZE(others_bytes));
    return nt_fail(NT_ERR_NO_MEMORY,
                   "cannot put %s on device %d: %sNT_DEVICE_LIMIT is %s and %s is in use, %s of it "
                   "acquired (%s)%s",
                   NT_SIZE(asked_bytes), device->number,
                   shortage.is_runtimes ? "the device is out of memory, though " : "",
                   NT_SIZE(nt_device_limit_bytes(device)), NT_SIZE(device->used_bytes),
                   NT_SIZE(census.held_bytes),
                   nt_describe_use(&census.tally, nt_pending_bytes(device)).text, others);
}

const nt_tier nt_device_tier = {.configure = configure,
                                .shutdown = shut_down,
                                .take_pinned = nt_pinned_take,
                                .trim = nt_device_pools_trim,
                                .shed = nt_pinned_shed,
                                .retire_oldest = nt_pending_retire_oldest,
                                .retire = nt_pending_retire,
                                .pending_bytes = nt_pending_bytes,
                                .demote = demote,
                                .tally_host_ram = tally_host_ram,
                                .missing_bytes = missing_bytes,
                                .max_bytes = max_bytes,
                                .fail = fail};
