#include "allocator/device/staging.h"

#include "allocator/core/copiers.h"
#include "allocator/device/memory.h"
#include "common/options.h"
#include "common/stats/budget.h"
#include "private/common.h"

#define MIN_SLOT_BYTES (64 * NT_KIB)

/* At PCIe 5's speed a slot lasts some 80 us, which is long beside the calls that queue it. Half of
 * a full ring outlasts a pause between polls, or between two pieces. */
#define MAX_SLOT_BYTES (4 * NT_MIB)

enum {
    MIN_SLOTS = 4
};

static nt_staging *begin(nt_device *device)
{
    nt_lock_take(&nt_pairs_lock);
    nt_fair_lock_acquire(&device->staging.lock);
    nt_lock_drop(&nt_pairs_lock);
    return &device->staging;
}

static void end(nt_staging *staging)
{
    nt_lock_take(&nt_pairs_lock);
    nt_fair_lock_release(&staging->lock);
    nt_lock_drop(&nt_pairs_lock);
}

nt_status nt_staging_open(nt_device *device)
{
    if (NT_LOAD(device->staging.chunk))
        return NT_OK;
    uint64_t share = nt_min(nt_host_limit_bytes() / 16, nt_pinned_limit_bytes() / 2);
    size_t slot_bytes =
        nt_clamp(nt_round_down(share / MIN_SLOTS, MIN_SLOT_BYTES), MIN_SLOT_BYTES, MAX_SLOT_BYTES);
    size_t slot_count = nt_clamp(share / slot_bytes, MIN_SLOTS, NT_MAX_SLOTS);
    nt_thread *self = nt_thread_self();
    nt_chunk *chunk =
        self ? nt_host_take_chunk(self, slot_count * slot_bytes, 0, &(size_t){0}) : NULL;
    if (!chunk)
        return nt_failure();
    (void)nt_pinned_adopt(device, &chunk); /* unpinned it is slower, but works */

    nt_staging *staging = begin(device);
    if (!staging->chunk) {
        staging->slot_bytes = slot_bytes;
        staging->slot_count = slot_count;
        chunk = atomic_exchange(&staging->chunk, chunk);
    }
    end(staging);
    if (chunk)
        nt_host_give_chunk(NULL, chunk);
    return NT_OK;
}

void nt_staging_close(nt_device *device)
{
    nt_staging *staging = begin(device);
    nt_status status = NT_OK;
    for (size_t slot = 0; status == NT_OK && slot < NT_MAX_SLOTS; slot++)
        status = nt_fences_wait(&staging->fences[slot], true);
    nt_chunk *chunk = status == NT_OK ? atomic_exchange(&staging->chunk, NULL) : NULL;
    end(staging);
    if (chunk)
        nt_host_give_chunk(NULL, chunk);
}

static char *slot_at(const nt_staging *staging, size_t slot)
{
    return staging->chunk->base + slot * staging->slot_bytes;
}

static nt_status queue_copy(nt_device *device, size_t slot, char *into, const char *from,
                            size_t bytes, void *stream)
{
    nt_status status = nt_device_copy(device, into, from, bytes, stream);
    return status == NT_OK ? nt_fences_add(&device->staging.fences[slot], device, stream, true)
                           : status;
}

/* A piece is pinned in the cache while it is copied, so it must be a small part of that. */
size_t nt_staging_piece_bytes(const nt_device *device)
{
    uint64_t cache_bytes = nt_size_resolve(nt_option(NT_OPT_CACHE_LIMIT)->size, 1024 * NT_GIB);
    size_t ring_bytes = device->staging.slot_count * device->staging.slot_bytes;
    return nt_max(nt_min(ring_bytes / 2, cache_bytes / 8), MAX_SLOT_BYTES);
}

/* A hint reaches a fixed way, of which a piece would be much. */
void nt_staging_fetch_ahead(const char *from, size_t piece_bytes, size_t rest_bytes)
{
    ntx_hint_sequential(from, rest_bytes);
    if (piece_bytes > MAX_SLOT_BYTES && rest_bytes > piece_bytes)
        ntx_hint_sequential(from + piece_bytes, rest_bytes - piece_bytes);
}

/* An upload, in bytes from its start. What is queued has been filled, in the order of the ring. */
typedef struct ring_upload {
    nt_staging *staging;
    const char *from;
    size_t bytes;
    size_t first_slot;
    size_t filling_to;
    size_t queued_to;
    nt_copy fills[NT_MAX_SLOTS];
} ring_upload;

static size_t slot_of(const ring_upload *self, size_t offset)
{
    return (self->first_slot + offset / self->staging->slot_bytes) % self->staging->slot_count;
}

/* Starts to fill the next slots, up to half of them. It waits for one only if none is being filled,
 * since those could not be queued meanwhile. */
static nt_status start_fills(ring_upload *self)
{
    nt_staging *staging = self->staging;
    size_t end =
        nt_min(self->queued_to + staging->slot_count / 2 * staging->slot_bytes, self->bytes);
    while (self->filling_to < end) {
        size_t slot = slot_of(self, self->filling_to);
        size_t length = nt_min(self->bytes - self->filling_to, staging->slot_bytes);
        if (self->filling_to > self->queued_to &&
            nt_fences_block(&staging->fences[slot], true, NULL))
            break;
        nt_status status = nt_fences_wait(&staging->fences[slot], true);
        if (status != NT_OK)
            return status;
        nt_copy_start(&self->fills[slot], slot_at(staging, slot), self->from + self->filling_to,
                      length);
        self->filling_to += length;
    }
    return NT_OK;
}

nt_status nt_staging_upload(nt_device *device, char *into, const char *from, size_t bytes,
                            void *stream)
{
    nt_staging *staging = begin(device);
    ring_upload self = {staging, from, bytes, .first_slot = staging->next_slot};
    nt_status status = start_fills(&self);

    /* After a failure too, each fill must be finished. */
    while (self.queued_to < self.filling_to) {
        size_t slot = slot_of(&self, self.queued_to);
        size_t length = self.fills[slot].bytes;
        nt_copy_finish(&self.fills[slot]);
        if (status == NT_OK)
            status = queue_copy(device, slot, into + self.queued_to, slot_at(staging, slot), length,
                                stream);
        self.queued_to += length;
        staging->next_slot = slot + 1;
        if (status == NT_OK)
            status = start_fills(&self);
    }
    end(staging);
    return status;
}

nt_status nt_staging_download(nt_device *device, char *into, const char *from, size_t bytes)
{
    nt_staging *staging = begin(device);
    nt_status status = NT_OK;
    size_t step = staging->slot_bytes;
    size_t lap = staging->slot_count;
    size_t pieces = nt_div_up(bytes, step);

    /* Each round empties a slot of the piece that it got a lap ago, and gives it the next. */
    for (size_t i = 0; status == NT_OK && i < pieces + lap; i++) {
        size_t slot = i % lap;
        if (i < pieces || i >= lap)
            status = nt_fences_wait(&staging->fences[slot], true);
        if (status == NT_OK && i >= lap) {
            nt_copy copy;
            size_t at = (i - lap) * step;
            nt_copy_start(&copy, into + at, slot_at(staging, slot), nt_min(bytes - at, step));
            nt_copy_finish(&copy);
        }
        if (status == NT_OK && i < pieces)
            status = queue_copy(device, slot, slot_at(staging, slot), from + i * step,
                                nt_min(bytes - i * step, step), device->handles.download_stream);
    }
    end(staging);
    return status;
}
