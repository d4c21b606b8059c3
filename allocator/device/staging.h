/* A device's staging buffer: a ring of pinned slots, through which goes what may not be pinned
 * itself. While the device copies some slots, the copier threads fill or empty others. */
#ifndef NT_ALLOCATOR_DEVICE_STAGING_H
#define NT_ALLOCATOR_DEVICE_STAGING_H

#include "allocator/device/fair_lock.h"
#include "allocator/device/fence.h"
#include "allocator/pool/bins.h"

enum {
    NT_MAX_SLOTS = 16
};

typedef struct nt_staging {
    nt_fair_lock lock; /* guards the rest */
    nt_chunk *_Atomic chunk;
    size_t slot_bytes; /* these two are fixed while there is a chunk */
    size_t slot_count;
    size_t next_slot;
    nt_fences fences[NT_MAX_SLOTS];
} nt_staging;

/* Makes the staging buffer, unless it is there. Hold no fair lock. */
nt_status nt_staging_open(struct nt_device *device);

/* Frees it, for shutdown, once nothing on the device can need it. */
void nt_staging_close(struct nt_device *device);

/* How much of a longer range to upload at a time, once the buffer is open. */
size_t nt_staging_piece_bytes(const struct nt_device *device);

/* Starts to fetch the piece at `from`, and what follows of the `rest_bytes` that begin there. */
void nt_staging_fetch_ahead(const char *from, size_t piece_bytes, size_t rest_bytes);

/* Returns once the host's bytes have been read, with the last copies still queued on `stream`. */
nt_status nt_staging_upload(struct nt_device *device, char *into, const char *from, size_t bytes,
                            void *stream);

/* Returns once the bytes are there. The device's side must be ready. */
nt_status nt_staging_download(struct nt_device *device, char *into, const char *from, size_t bytes);

#endif
