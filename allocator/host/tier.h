/* What host memory asks of the tier above it: pinned and device memory, which draw on the host's
 * budget and can give it back. That tier registers itself when a device is first looked for.
 *
 * Where a function takes a `device`, NULL means all of the tier's memory that is host RAM. */
#ifndef NT_ALLOCATOR_HOST_TIER_H
#define NT_ALLOCATOR_HOST_TIER_H

#include "allocator/core/tag.h"
#include "allocator/pool/pool.h"

struct nt_device;

typedef struct nt_shortage {
    struct nt_device *device; /* NULL for the host's limit */
    uint64_t bytes;           /* what could not be had */
    bool is_runtimes;         /* the limit had room, but the device had not */
} nt_shortage;

typedef struct nt_tier {
    void (*configure)(void); /* takes up the options in force */
    void (*shutdown)(void);  /* with no GC thread left */

    /* Its cached chunks: see pool.h. */
    nt_chunk *(*take_pinned)(nt_take *take);
    uint64_t (*trim)(struct nt_device *device, uint64_t bytes);
    void (*shed)(void);

    /* Its frees that wait for a stream: see device/pending.h. */
    void (*retire_oldest)(void);
    nt_status (*retire)(size_t *count);
    uint64_t (*pending_bytes)(const struct nt_device *device);

    /* Its live copies. The first is as nt_evict_for_segment. */
    bool (*demote)(struct nt_device *device, bool spare_awaited, nt_status *status);
    void (*tally_host_ram)(nt_tally *tally);

    /* One device's limit: what must be freed, the most that could ever be had, and the error. */
    uint64_t (*missing_bytes)(nt_shortage shortage);
    uint64_t (*max_bytes)(struct nt_device *device);
    nt_status (*fail)(nt_shortage shortage, uint64_t asked_bytes);
} nt_tier;

/* NULL until it is registered, which is for good. */
extern const nt_tier *_Atomic nt_upper_tier;

#endif
