/* Stream pools: device memory that belongs to one stream. Work on a stream runs in order, so what
 * is freed there can be used there again at once, with no event and no call to the runtime.
 *
 * A stream pool's segments are chunks of the device. Only when one goes back does it get a fence,
 * so the stream must last until then. Hold no lock. */
#ifndef NT_ALLOCATOR_DEVICE_STREAM_POOL_H
#define NT_ALLOCATOR_DEVICE_STREAM_POOL_H

#include "allocator/device/device.h"

/* A chunk for work that is queued on `stream` from now on. Give it back with nt_pool_give, as soon
 * as no other stream uses it. */
nt_status nt_stream_pool_take(nt_device *device, void *stream, size_t bytes, nt_chunk **chunk);

/* Makes pending frees of the unused segments of all of a device's streams, and returns their size.
 */
uint64_t nt_stream_pools_flush(nt_device *device);

/* Flushes them on every device, and waits for all pending frees, as nt_pending_finish does. */
void nt_stream_pools_finish(void);

/* The size of all their segments, used or not. */
uint64_t nt_stream_pools_bytes(const nt_device *device);

#endif
