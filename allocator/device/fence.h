/* Fences: the work on streams that may still be using some memory. Start a set zeroed. Whoever owns
 * the memory locks. */
#ifndef NT_ALLOCATOR_DEVICE_FENCE_H
#define NT_ALLOCATOR_DEVICE_FENCE_H

#include "common/error.h"

struct nt_device;

typedef struct nt_fence {
    struct nt_device *device;
    void *stream;
    void *event;
    bool writes;
} nt_fence;

enum {
    NT_MAX_FENCES = 6
};

typedef struct nt_fences {
    size_t count;
    nt_fence items[NT_MAX_FENCES];
} nt_fences;

/* Notes that what is on `stream` by now reads the memory, or writes it. If that cannot be noted, it
 * waits for the stream instead; so a failure means that the device is beyond use, or that the
 * stream is capturing a graph. */
nt_status nt_fences_add(nt_fences *fences, struct nt_device *device, void *stream, bool writes);

/* These two prepare for a new use: a reader comes after the writers, and a writer after all. One
 * makes `stream` wait, and the other the calling thread, for up to NT_TIMEOUT. */
nt_status nt_fences_order(nt_fences *fences, bool writes, struct nt_device *device, void *stream);
nt_status nt_fences_wait(nt_fences *fences, bool writes);

/* Drops those that are done. One that cannot be polled stays. */
nt_status nt_fences_prune(nt_fences *fences);

/* Drops them all, done or not. */
void nt_fences_forget(nt_fences *fences);

/* Whether nt_fences_wait would wait, for anything but work on `own_stream` (if not NULL). Not if it
 * would fail. */
bool nt_fences_block(nt_fences *fences, bool writes, const void *own_stream);

/* The error for a wait that has lasted too long. */
nt_status nt_fail_stalled(void);

#endif
