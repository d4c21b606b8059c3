/* Stream-ordered frees: memory that was freed while a stream may still use it. It stays counted
 * against its limits until its fences are done, and is then retired to the chunk cache. */
#ifndef NT_ALLOCATOR_DEVICE_PENDING_H
#define NT_ALLOCATOR_DEVICE_PENDING_H

#include "allocator/device/device.h"
#include "allocator/host/host.h"

/* Takes over the memory and the fences. `device` is where the memory is, or NULL for the host. */
void nt_pending_add(nt_device *device, nt_memory memory, nt_fences *fences);

/* Retires the oldest, up to the first that is not done. Nearly free while there is none. */
void nt_pending_retire_oldest(void);

/* Retires all that are done, and counts them. Fails if a device does, and none could be retired. */
nt_status nt_pending_retire(size_t *count);

/* What counts against a device's limit; or, for NULL, against the host's. */
uint64_t nt_pending_bytes(const nt_device *device);

/* Waits for them all, for as long as they make progress. */
void nt_pending_finish(void);

#endif
