/* Eviction: taking blocks, in the order of eviction_policy.h, from under whoever maps them. */
#ifndef NT_CACHE_STORE_EVICT_H
#define NT_CACHE_STORE_EVICT_H

#include "cache/store/ledger.h"
#include "cache/store/scan.h"

typedef struct nt_need {
    uint64_t bytes;        /* to free */
    uint64_t urgent_bytes; /* those of them that a reader waits for, which outrank read-ahead */
    uint64_t horizon_us;   /* see eviction_policy.h */
    bool stale_only;       /* and unless some bytes are urgent, holders get only a moment */
    bool *
        is_behind; /* if not NULL, set when it stops early because small files are slow to delete */
} nt_need;

/* Frees about `need->bytes` of the scan's victims, if it can, and uses them up. Holders are asked
 * to let go; it waits for them under half a second in all. Returns the bytes that it freed. */
uint64_t nt_evict(const nt_store *store, nt_ledger *ledger, nt_scan *scan, const nt_need *need);

/* For a file system that cannot punch holes: removes whole entries that nobody has open or has
 * pinned, least recently used first. */
uint64_t nt_evict_entries(const nt_store *store, nt_scan *scan, const nt_need *need);

/* Whether a punched block gives its disk back. */
bool nt_evict_can_punch(const nt_store *store);

#endif
