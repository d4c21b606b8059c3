#include "allocator/frameworks/grant.h"

#include <stdlib.h>

#include "allocator/device/fair_lock.h"
#include "allocator/device/pending.h"
#include "common/log.h"
#include "common/units.h"

enum {
    BUCKET_BITS = 14
};

/* Under nt_pairs_lock, where nothing may call malloc: so the table is fixed, and chained. */
static nt_grant *buckets[1 << BUCKET_BITS];

/* The link that leads to the grant at `address`, or else the NULL that ends its bucket. */
static nt_grant **link_to(const void *address)
{
    nt_grant **link =
        &buckets[(uint64_t)(uintptr_t)address * 0x9E3779B97F4A7C15 >> (64 - BUCKET_BITS)];
    while (*link && (*link)->chunk->base != address)
        link = &(*link)->next;
    return link;
}

void *nt_grant_stream(const nt_device *device, void *stream)
{
    return stream ? stream : device->handles.default_stream;
}

/* `sign` is 1, or -1 wrapped around. */
static void account(const nt_grant *self, uint64_t sign)
{
    self->device->granted_bytes += sign * self->chunk->bytes;
    nt_stats_add_on(self->device->number, NT_STAT_DEVICE_GRANTED_BYTES, sign * self->chunk->bytes);
}

void *nt_grant_open(nt_device *device, nt_chunk *chunk, void *stream)
{
    nt_grant *self = malloc(sizeof *self);
    if (!self) {
        nt_host_give_chunk(NULL, chunk);
        (void)nt_fail_heap();
        return NULL;
    }
    *self = (nt_grant){
        .device = device, .chunk = chunk, .owner.stream = nt_grant_stream(device, stream)};
    account(self, 1);
    nt_lock_take(&nt_pairs_lock);
    *link_to(chunk->base) = self;
    nt_lock_drop(&nt_pairs_lock);
    return chunk->base;
}

/* Takes over `*spare` if it needs one. */
static void add_user(nt_grant *self, void *stream, nt_grant_user **spare)
{
    nt_grant_user *last = &self->owner;
    while (last->stream != stream && last->next)
        last = last->next;
    if (last->stream == stream)
        return;
    if (!*spare) {
        self->has_lost_track = true;
        return;
    }
    **spare = (nt_grant_user){.stream = stream};
    last->next = *spare;
    *spare = NULL;
}

void nt_grant_add_user(const void *address, void *stream)
{
    nt_grant_user *spare = malloc(sizeof *spare);
    nt_lock_take(&nt_pairs_lock);
    nt_grant *self = *link_to(address);
    if (self)
        add_user(self, nt_grant_stream(self->device, stream), &spare);
    nt_lock_drop(&nt_pairs_lock);
    free(spare);
}

nt_grant *nt_grant_remove(const void *address)
{
    nt_lock_take(&nt_pairs_lock);
    nt_grant **link = link_to(address);
    nt_grant *self = *link;
    if (self)
        *link = self->next;
    nt_lock_drop(&nt_pairs_lock);
    if (!self) {
        nt_error_set(NT_ERR_INVALID,
                     "cannot free %p: it was freed already, or is not from this allocator",
                     address);
        nt_warn("%s", nt_last_error());
    }
    return self;
}

/* The thread that frees may not be the one whose stream was meant. The legacy stream waits for
 * every thread's. */
static void *stream_to_fence(const nt_grant *self, const nt_grant_user *user)
{
    return user->stream == NT_PER_THREAD_STREAM ? self->device->handles.default_stream
                                                : user->stream;
}

static nt_status give_back(const nt_grant *self, nt_grant_end when)
{
    nt_fences fences = {0};
    nt_status status = self->has_lost_track ? nt_fail_heap() : NT_OK;
    for (const nt_grant_user *each = when == NT_GRANT_AT_ONCE ? NULL : &self->owner;
         each && status == NT_OK; each = each->next)
        status = nt_fences_add(&fences, self->device, stream_to_fence(self, each), true);
    if (status == NT_OK && when == NT_GRANT_AFTER_WAITING)
        status = nt_device_drain_all(self->device);
    if (status != NT_OK) {
        nt_fences_forget(&fences);
        return status;
    }
    if (when == NT_GRANT_AFTER_WAITING)
        (void)nt_fences_wait(&fences, true); /* if that times out, it is pending as any other */
    nt_in_transit++;
    account(self, UINT64_MAX);
    if (fences.count > 0)
        nt_pending_add(self->device, (nt_memory){.chunk = self->chunk}, &fences);
    else
        (void)nt_pool_give(self->chunk);
    nt_in_transit--;
    return NT_OK;
}

void nt_grant_close(nt_grant *grant, nt_grant_end when)
{
    if (!nt_devices_are_lost() && give_back(grant, when) != NT_OK)
        nt_warn_once("%s of freed memory is lost: %s", NT_SIZE(grant->chunk->bytes),
                     nt_last_error());
    for (nt_grant_user *each = grant->owner.next, *next = NULL; each; each = next) {
        next = each->next;
        free(each);
    }
    free(grant);
}
