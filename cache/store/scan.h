/* What the store holds, block by block, as far as eviction cares. A scan is out of date as soon
 * as it is made; the locks that eviction takes make that harmless. */
#ifndef NT_CACHE_STORE_SCAN_H
#define NT_CACHE_STORE_SCAN_H

#include "cache/store/entry.h"
#include "cache/store/eviction_policy.h"

typedef struct nt_scanned_entry {
    nt_key key;
    uint64_t nonce;
    uint64_t size;
    uint64_t held_bytes;
    uint64_t pinned_bytes;
    uint64_t disk_blocks; /* marked or not */
    uint64_t last_use_us;
    bool in_use;
} nt_scanned_entry;

/* All zero is an empty scan. */
typedef struct nt_scan {
    bool drops_history; /* the stamps of evicted blocks, and entries that hold nothing else */
    nt_scanned_entry *entries;
    size_t entry_count;
    nt_victim *victims; /* every run that takes disk and is not pinned */
    size_t victim_count;
} nt_scan;

nt_status nt_scan_add(nt_scan *scan, const nt_entry *entry);

/* Adds every entry that is whole, and clears away what crashes and cleaners left. */
nt_status nt_scan_store(nt_scan *scan, const nt_store *store);

/* Adds the entries last written to, and then the least recently used, until those have `bytes`
 * that nobody leases, or `most` of them have any. */
void nt_scan_by_index(nt_scan *scan, const nt_store *store, const nt_index_header *index,
                      uint64_t bytes, size_t most);

/* If `found` is left over from a crash, or may be, removes it. */
void nt_scan_clear_away(const nt_store *store, const nt_found *found);

void nt_scan_clear(nt_scan *scan);

#endif
