/* Segments for a framework's own memory pool: see private/python.h. */
#include "allocator/device/memory.h"
#include "allocator/frameworks/grant.h"
#include "common/log.h"
#include "private/python.h"

nt_status ntx_segment_take(size_t bytes, int number, void *stream, void **address)
{
    nt_device *device = NULL;
    nt_chunk *chunk = NULL;
    *address = NULL;
    if (bytes == 0)
        return NT_OK;
    if (nt_device_get(number, &device) != NT_OK ||
        nt_device_take(device, bytes, NT_GRANTED, &chunk) != NT_OK)
        return nt_failure();
    *address = nt_grant_open(device, chunk, stream);
    return *address ? NT_OK : nt_failure();
}

void *ntx_segment_alloc(size_t bytes, int device, void *stream)
{
    void *address = NULL;
    if (ntx_segment_take(bytes, device, stream, &address) != NT_OK)
        nt_warn("%s", nt_last_error());
    return address;
}

/* A pool frees only when it is told to, or is short: so someone is waiting for this memory. It
 * counts on cudaFree to wait for streams that it never named, such as one that replays a graph. */
void ntx_segment_free(void *address, size_t bytes, int device, void *stream)
{
    (void)bytes, (void)device, (void)stream;
    nt_grant *grant = address ? nt_grant_remove(address) : NULL;
    if (!grant)
        return;
    nt_device *home = grant->device;
    size_t freed_bytes = grant->chunk->bytes;
    nt_grant_close(grant, NT_GRANT_AFTER_WAITING);
    if (!nt_devices_are_lost())
        (void)nt_device_pools_trim(home, freed_bytes);
}
