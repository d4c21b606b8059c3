#include "allocator/device/stream_pool.h"

#include <stdlib.h>

#include "allocator/device/fair_lock.h"
#include "allocator/device/memory.h"
#include "allocator/device/pending.h"

enum {
    UNIT_BYTES = 256 /* what cudaMalloc aligns to */
};

/* One stream's. It lasts for good, and only the insides of its pools change, under nt_pairs_lock.
 * Small chunks have a pool of their own, so that none keeps a large segment. */
typedef struct stream_pools {
    struct stream_pools *older;
    nt_device *device;
    void *stream;
    size_t step_bytes; /* segments are multiples of this */
    nt_pool small;
    nt_pool large;
} stream_pools;

typedef struct loan {
    const stream_pools *borrower;
    nt_chunk *chunk;
} loan;

static stream_pools *_Atomic newest;
static _Atomic uint64_t lent_bytes[NT_MAX_DEVICES];

static bool release_segment(const nt_extent *extent)
{
    loan *segment = extent->cookie;
    nt_device *device = segment->borrower->device;
    nt_fences fences = {0};
    if (nt_fences_add(&fences, device, segment->borrower->stream, true) != NT_OK)
        return false;
    lent_bytes[device->number] -= extent->bytes;
    nt_pending_add(device, (nt_memory){.chunk = segment->chunk}, &fences);
    free(segment);
    return true;
}

static const nt_provider provider = {.release = release_segment,
                                     .cached_stat = NT_STAT_DEVICE_CACHED_BYTES};

static stream_pools *find(const nt_device *device, const void *stream)
{
    stream_pools *each = NT_LOAD(newest);
    while (each && (each->device != device || each->stream != stream))
        each = each->older;
    return each;
}

/* It keeps all that is freed, and may cut any segment: the work that filled it comes round again.
 */
static void open_pool(nt_pool *pool, const nt_device *device)
{
    nt_pool_init(pool, &provider, &nt_pairs_lock);
    pool->device = device->number;
    pool->limits = (nt_pool_limits){UINT64_MAX, UINT64_MAX, UINT64_MAX};
}

/* NULL with the error set. */
static stream_pools *add(nt_device *device, void *stream)
{
    uint64_t share_bytes = nt_round_down(nt_device_limit_bytes(device) / 256, UNIT_BYTES);
    stream_pools *made = calloc(1, sizeof *made);
    if (!made) {
        (void)nt_fail_heap();
        return NULL;
    }
    made->device = device;
    made->stream = stream;
    made->step_bytes = nt_clamp(share_bytes, UNIT_BYTES, 2 * NT_MIB);

    nt_lock_take(&nt_pairs_lock);
    stream_pools *found = find(device, stream); /* another thread may have been quicker */
    if (!found) {
        open_pool(&made->small, device);
        open_pool(&made->large, device);
        made->older = newest;
        NT_STORE(newest, made);
    }
    nt_lock_drop(&nt_pairs_lock);
    if (found)
        free(made);
    return found ? found : made;
}

static nt_status grow(const stream_pools *self, nt_pool *pool, size_t bytes, nt_chunk **chunk)
{
    /* Each unused segment is too small, and the new one can do its work. Without this, a tensor
     * that grows at each step would leave one of every size behind. */
    (void)nt_pool_trim(pool, bytes);

    loan *segment = malloc(sizeof *segment);
    if (!segment)
        return nt_fail_heap();
    *segment = (loan){.borrower = self};
    nt_status status = nt_device_take(self->device, nt_round_up(bytes, self->step_bytes),
                                      NT_GRANTED, &segment->chunk);
    if (status == NT_OK) {
        nt_chunk *lent = segment->chunk;
        nt_extent extent = {.base = lent->base, .bytes = lent->bytes, .cookie = segment};
        if ((status = nt_pool_add(pool, &extent, bytes, chunk)) == NT_OK) {
            lent_bytes[self->device->number] += extent.bytes;
            return NT_OK;
        }
        nt_host_give_chunk(NULL, lent);
    }
    free(segment);
    return status;
}

nt_status nt_stream_pool_take(nt_device *device, void *stream, size_t bytes, nt_chunk **chunk)
{
    stream_pools *self = find(device, stream);
    if (!self && !(self = add(device, stream)))
        return nt_failure();

    /* Past this no device has room, and rounding up could overflow. */
    nt_take take = {.bytes = nt_round_up(nt_min(bytes, (uint64_t)1 << 47), UNIT_BYTES)};
    nt_pool *pool = take.bytes <= self->step_bytes / 2 ? &self->small : &self->large;
    if (!(*chunk = nt_pool_take(pool, &take)))
        return grow(self, pool, take.bytes, chunk);
    nt_stats_add_on(device->number, NT_STAT_DEVICE_HITS, 1);
    nt_stats_add_on(device->number, NT_STAT_DEVICE_STREAM_HITS, 1);
    return NT_OK;
}

uint64_t nt_stream_pools_flush(nt_device *device)
{
    uint64_t bytes = 0;
    for (stream_pools *each = NT_LOAD(newest); each; each = each->older) {
        if (each->device == device)
            bytes +=
                nt_pool_trim(&each->large, UINT64_MAX) + nt_pool_trim(&each->small, UINT64_MAX);
    }
    return bytes;
}

void nt_stream_pools_finish(void)
{
    nt_pending_finish(); /* what other streams held back returns to its stream pool */
    uint64_t bytes = 0;
    for (nt_device *device = nt_device_newest(); device; device = device->older)
        bytes += nt_stream_pools_flush(device);
    if (bytes > 0)
        nt_pending_finish();
}

uint64_t nt_stream_pools_bytes(const nt_device *device)
{
    return lent_bytes[device->number];
}
