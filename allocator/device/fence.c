#include "allocator/device/fence.h"

#include "allocator/core/gc.h"
#include "allocator/device/device.h"
#include "common/options.h"
#include "common/os.h"

static void drop(nt_fences *fences, size_t at)
{
    nt_device_drop(fences->items[at].device, fences->items[at].event);
    fences->items[at] = fences->items[--fences->count];
}

void nt_fences_forget(nt_fences *fences)
{
    while (fences->count > 0)
        drop(fences, 0);
}

nt_status nt_fail_stalled(void)
{
    return nt_fail(NT_ERR_TIMEOUT, "a stream has not finished its work within NT_TIMEOUT (%s)",
                   nt_option(NT_OPT_TIMEOUT)->text);
}

static nt_status await(const nt_fence *fence)
{
    uint64_t deadline_ms = nt_now_ms() + nt_option(NT_OPT_TIMEOUT)->number;
    for (unsigned round = 0;; nt_pause_between_polls(&round)) {
        bool is_late = nt_now_ms() >= deadline_ms;
        bool is_done = false;
        nt_status status = nt_device_poll(fence->device, fence->event, &is_done);
        if (status != NT_OK || is_done)
            return status;
        if (nt_gc_is_this_thread() && nt_gc_is_stopping())
            return nt_fail(NT_ERR_CANCELLED, "the library is shutting down");
        if (is_late)
            return nt_fail_stalled();
    }
}

/* Puts a fence before all later work on `stream`, and tells whether it is done already. */
static nt_status precede(const nt_fence *fence, nt_device *device, void *stream, bool *is_done)
{
    *is_done = true;
    if (fence->device != device)
        return await(fence);
    nt_status status = nt_device_poll(device, fence->event, is_done);
    return status != NT_OK || *is_done ? status : nt_device_follow(device, stream, fence->event);
}

nt_status nt_fences_prune(nt_fences *fences)
{
    nt_status result = NT_OK;
    for (size_t at = fences->count; at-- > 0;) {
        bool is_done = false;
        nt_status status =
            nt_device_poll(fences->items[at].device, fences->items[at].event, &is_done);
        if (status != NT_OK)
            result = status;
        else if (is_done)
            drop(fences, at);
    }
    return result;
}

bool nt_fences_block(nt_fences *fences, bool writes, const void *own_stream)
{
    if (nt_fences_prune(fences) != NT_OK)
        return false;
    bool blocks = false;
    for (size_t at = 0; at < fences->count; at++) {
        const nt_fence *fence = &fences->items[at];
        blocks |= (writes || fence->writes) && !(own_stream && fence->stream == own_stream);
    }
    return blocks;
}

/* The place for a new fence: that of its like, a free one, or else the first. */
static size_t place_for(nt_fences *fences, const nt_fence *fence)
{
    for (size_t at = 0; at < fences->count; at++) {
        const nt_fence *old = &fences->items[at];
        if (old->device == fence->device && old->stream == fence->stream &&
            old->writes == fence->writes)
            return at;
    }
    if (fences->count == NT_MAX_FENCES)
        (void)nt_fences_prune(fences);
    return fences->count % NT_MAX_FENCES;
}

nt_status nt_fences_add(nt_fences *fences, nt_device *device, void *stream, bool writes)
{
    nt_status status = nt_device_refuse_capture(device, stream);
    if (status == NT_ERR_UNSUPPORTED)
        return status;
    nt_fence fence = {device, stream, NULL, writes};
    size_t at = place_for(fences, &fence);

    /* The new fence must stand for the one that it replaces. An equal handle does not prove that:
     * it may be CUDA's per-thread stream, or a new stream where a destroyed one was. */
    if (status == NT_OK && at < fences->count) {
        bool is_done = false;
        status = precede(&fences->items[at], device, stream, &is_done);
        fence.writes |= fences->items[at].writes && !is_done;
    }
    if (status != NT_OK || nt_device_record(device, stream, &fence.event) != NT_OK)
        return nt_device_drain(device, stream);
    if (at < fences->count)
        drop(fences, at);
    fences->items[fences->count++] = fence;
    return NT_OK;
}

nt_status nt_fences_order(nt_fences *fences, bool writes, nt_device *device, void *stream)
{
    for (size_t at = fences->count; at-- > 0;) {
        if (!writes && !fences->items[at].writes)
            continue;
        bool is_done = false;
        nt_status status = precede(&fences->items[at], device, stream, &is_done);
        if (status != NT_OK)
            return status;
        if (is_done)
            drop(fences, at);
    }
    return NT_OK;
}

nt_status nt_fences_wait(nt_fences *fences, bool writes)
{
    return nt_fences_order(fences, writes, NULL, NULL);
}
