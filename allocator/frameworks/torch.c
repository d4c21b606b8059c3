/* PyTorch's pluggable allocator, for every tensor of a process: see private/python.h. */
#include <stdio.h>

#include "allocator/device/fair_lock.h"
#include "allocator/device/memory.h"
#include "allocator/device/stream_pool.h"
#include "allocator/frameworks/grant.h"
#include "nettensors/device.h"
#include "private/python.h"

static ntx_torch_usage usages[NT_MAX_DEVICES]; /* under nt_pairs_lock */
static ntx_torch_check_fn *_Atomic check;
static _Atomic unsigned capture_count;

/* ---- Statistics */

static void move_to(ntx_torch_stat *stat, uint64_t now)
{
    stat->allocated += nt_less(now, stat->current);
    stat->freed += nt_less(stat->current, now);
    stat->peak = nt_max(stat->peak, now);
    stat->current = now;
}

/* Both changes wrap around where they are negative. Under nt_pairs_lock. */
static ntx_torch_usage *update(const nt_device *device, uint64_t count, uint64_t bytes)
{
    ntx_torch_stat *stats = usages[device->number].stats;
    move_to(&stats[NTX_TORCH_TENSORS], stats[NTX_TORCH_TENSORS].current + count);
    move_to(&stats[NTX_TORCH_ALLOCATED_BYTES], stats[NTX_TORCH_ALLOCATED_BYTES].current + bytes);
    move_to(&stats[NTX_TORCH_RESERVED_BYTES],
            nt_max(nt_stream_pools_bytes(device), stats[NTX_TORCH_ALLOCATED_BYTES].current));
    return &usages[device->number];
}

/* `sign` is 1, or -1 wrapped around. */
static void count_tensor(const nt_device *device, const nt_chunk *chunk, uint64_t sign)
{
    nt_lock_take(&nt_pairs_lock);
    (void)update(device, sign, sign * chunk->bytes);
    nt_lock_drop(&nt_pairs_lock);
}

void ntx_torch_read_usage(int number, bool resets_peaks, bool resets_totals, ntx_torch_usage *usage)
{
    *usage = (ntx_torch_usage){0};
    const nt_device *device = nt_device_newest(); /* to start one would make a context on it */
    while (device && device->number != number)
        device = device->older;
    if (!device)
        return;
    nt_lock_take(&nt_pairs_lock);
    ntx_torch_usage *own = update(device, 0, 0);
    for (ntx_torch_stat *stat = own->stats; stat < own->stats + NTX_TORCH_STATS; stat++) {
        if (resets_peaks)
            stat->peak = stat->current;
        if (resets_totals)
            stat->allocated = stat->freed = own->failures = 0;
    }
    *usage = *own;
    nt_lock_drop(&nt_pairs_lock);
}

/* ---- Tensors */

void ntx_torch_set_check(ntx_torch_check_fn *function)
{
    check = function;
}

void ntx_torch_capture_begin(void)
{
    capture_count++;
}

void ntx_torch_capture_end(void)
{
    unsigned count = capture_count;
    while (count > 0 && !atomic_compare_exchange_weak(&capture_count, &count, count - 1))
        continue;
}

/* A graph would go on writing to the memory after it had been freed, and given to others. */
static nt_status refuse_capture(nt_device *device, void *stream)
{
    nt_status status = NT_LOAD(capture_count) ? nt_device_refuse_capture(device, stream) : NT_OK;
    if (status != NT_ERR_UNSUPPORTED)
        return status;
    return nt_fail(status, "cannot allocate on a stream while it captures a graph: use mem_pool() "
                           "in place of install_allocator()");
}

static nt_status take(nt_device *device, void *stream, size_t bytes, nt_chunk **chunk)
{
    if (refuse_capture(device, stream) != NT_OK)
        return nt_failure();
    nt_status status = stream == NT_PER_THREAD_STREAM
                           ? nt_device_take(device, bytes, NT_GRANTED, chunk)
                           : nt_stream_pool_take(device, stream, bytes, chunk);
    if (status == NT_ERR_NO_MEMORY) {
        nt_lock_take(&nt_pairs_lock);
        usages[device->number].failures++;
        nt_lock_drop(&nt_pairs_lock);
    }
    return status;
}

/* The exception passes through our frames, so they hold nothing by now. Programs know a lack of
 * memory by PyTorch's first words for it. */
static void *fail(void)
{
    ntx_torch_check_fn *throw_unless = check;
    char message[1024];
    (void)snprintf(message, sizeof message, "%snettensors: %s",
                   nt_last_status() == NT_ERR_NO_MEMORY ? "CUDA out of memory. " : "",
                   nt_last_error());
    if (throw_unless)
        throw_unless(false, "ntx_torch_alloc", "nettensors", 0, message);
    return NULL;
}

void *ntx_torch_alloc(size_t bytes, int number, void *stream)
{
    nt_device *device = NULL;
    nt_chunk *chunk = NULL;
    if (bytes == 0)
        return NULL;
    if (nt_device_get(number, &device) != NT_OK ||
        take(device, nt_grant_stream(device, stream), bytes, &chunk) != NT_OK ||
        !nt_grant_open(device, chunk, stream))
        return fail();
    count_tensor(device, chunk, 1);
    return chunk->base;
}

/* PyTorch also calls this for memory that it only wraps, so an unknown address is no error. */
void ntx_torch_record_stream(void *address, void *stream)
{
    nt_grant_add_user(address, stream);
}

void ntx_torch_free(void *address, size_t bytes, int device, void *stream)
{
    (void)bytes, (void)device, (void)stream;
    nt_grant *grant = address ? nt_grant_remove(address) : NULL;
    if (!grant)
        return;
    count_tensor(grant->device, grant->chunk, UINT64_MAX);
    bool is_one_streams = !grant->owner.next && grant->owner.stream != NT_PER_THREAD_STREAM;
    nt_grant_close(grant, is_one_streams ? NT_GRANT_AT_ONCE : NT_GRANT_BEHIND_STREAMS);
}

void ntx_torch_empty_cache(void)
{
    nt_stream_pools_finish();
    for (nt_device *device = nt_device_newest(); device; device = device->older)
        (void)nt_device_trim(device->number, 0, NULL);
}
