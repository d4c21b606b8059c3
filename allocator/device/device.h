/* The devices: finding them, starting them, and calling their runtime. A device lasts for good. */
#ifndef NT_ALLOCATOR_DEVICE_DEVICE_H
#define NT_ALLOCATOR_DEVICE_DEVICE_H

#include "allocator/device/backends/backend.h"
#include "allocator/device/eviction_policy.h"
#include "allocator/device/staging.h"
#include "allocator/pool/pool.h"

typedef struct nt_device {
    int number;
    const nt_backend *backend;
    nt_device_facts facts;
    nt_device_handles handles;
    struct nt_device *older; /* among those that are started */
    atomic_bool is_started;

    /* memory.c's. Small chunks have a pool of their own, so that none keeps a large segment. */
    nt_pool small_pool;
    nt_pool large_pool;
    _Atomic uint64_t used_bytes;
    _Atomic uint64_t available_bytes; /* what is ours or free, as last seen */

    /* replicas.c's, under nt_pairs_lock. */
    nt_list replicas_by_use; /* replicas, least lately used first */
    uint64_t resident_bytes;
    uint64_t held_bytes;
    nt_history history;
    size_t quick_searches_left; /* eviction.c's */

    _Atomic uint64_t pending_bytes; /* pending.c's */
    _Atomic uint64_t granted_bytes; /* frameworks/grant.c's */
    nt_staging staging;
} nt_device;

/* The started device of this number, which may be NT_THREAD_DEVICE. Hold no lock. */
nt_status nt_device_get(int number, nt_device **device);

/* The device started last; `older` leads to the rest. NULL too if nt_devices_are_lost. */
nt_device *nt_device_newest(void);

/* Whether this is a child that was forked after a runtime was loaded, which it must not call. */
bool nt_devices_are_lost(void);

/* Has the next use of a device read NT_DEVICE again. */
void nt_devices_forget_choice(void);

/* Fails with NT_ERR_UNSUPPORTED if `stream` is capturing a graph. What we queued there would run
 * at each launch of it, whatever had become of the memory, and an event there cannot be polled. */
nt_status nt_device_refuse_capture(nt_device *device, void *stream);

/* The back end's functions. Each fails with the runtime's words, and with NT_ERR_DEVICE unless the
 * cause is NT_ERR_NO_MEMORY, or NT_ERR_CANCELLED because the process is exiting. */
nt_status nt_device_measure_free(nt_device *device, uint64_t *bytes);
nt_status nt_device_alloc(nt_device *device, size_t bytes, void **address);
nt_status nt_device_free(nt_device *device, void *address);
nt_status nt_device_pin(nt_device *device, void *host, size_t bytes);
nt_status nt_device_unpin(nt_device *device, void *host);
nt_status nt_device_address_of_host(nt_device *device, void *host, void **address);
nt_status nt_device_copy(nt_device *device, void *into, const void *from, size_t bytes,
                         void *stream);
nt_status nt_device_record(nt_device *device, void *stream, void **event);
nt_status nt_device_poll(nt_device *device, void *event, bool *is_done);
nt_status nt_device_follow(nt_device *device, void *stream, void *event);
nt_status nt_device_drain(nt_device *device, void *stream);
nt_status nt_device_drain_all(nt_device *device);
void nt_device_drop(nt_device *device, void *event);

#endif
