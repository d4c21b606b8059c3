/* Grants: device memory that a framework holds by its address alone. It has no host side, counts
 * against NT_DEVICE_LIMIT, and is never demoted. Any thread may call these, with no lock. */
#ifndef NT_ALLOCATOR_FRAMEWORKS_GRANT_H
#define NT_ALLOCATOR_FRAMEWORKS_GRANT_H

#include "allocator/device/device.h"
#include "allocator/device/fence.h"

/* cudaStreamPerThread. It names another stream on each thread, so it cannot have a stream pool. */
#define NT_PER_THREAD_STREAM ((void *)2)

typedef struct nt_grant_user {
    struct nt_grant_user *next;
    void *stream;
} nt_grant_user;

typedef struct nt_grant {
    struct nt_grant *next; /* in its bucket */
    nt_device *device;
    nt_chunk *chunk;
    nt_grant_user owner; /* the stream that it was made for, and then those that were added */
    bool has_lost_track; /* of a user, so it is never safe to reuse */
} nt_grant;

/* What a NULL stream stands for on a device, or else `stream`. */
void *nt_grant_stream(const nt_device *device, void *stream);

/* Takes over a chunk, even if it fails. Returns its address, or NULL with the error set. */
void *nt_grant_open(nt_device *device, nt_chunk *chunk, void *stream);

/* Notes that another stream uses the grant at `address`. Ignores an address that is of none. */
void nt_grant_add_user(const void *address, void *stream);

/* Takes the grant at `address` for the caller to close. If there is none, warns and returns NULL.
 */
nt_grant *nt_grant_remove(const void *address);

/* When its chunk goes back to the pool that it came from. */
typedef enum nt_grant_end {
    NT_GRANT_AT_ONCE,
    NT_GRANT_BEHIND_STREAMS, /* once they have finished what is on them by now */
    NT_GRANT_AFTER_WAITING   /* and every other stream too, before the call returns */
} nt_grant_end;

void nt_grant_close(nt_grant *grant, nt_grant_end when);

#endif
