/* The limit on disk, which binds all processes together.
 *
 * What is in use is what the file system says that our files take, or the index does, plus the
 * reservations in the ledger. A process first raises its reservation, then
 * measures, and writes only what fitted; so of two that race, one at least sees the other. */
#ifndef NT_CACHE_STORE_SPACE_H
#define NT_CACHE_STORE_SPACE_H

#include "cache/store/evict.h"

typedef struct nt_space {
    uint64_t disk_bytes;     /* what our files take */
    uint64_t metadata_bytes; /* the part of that which is not data files */
    uint64_t reserved_bytes;
    uint64_t free_bytes; /* of the file system */
    uint64_t limit_bytes;
    uint64_t headroom_bytes; /* left by a claim that evicts little, for metadata to come */
} nt_space;

/* Walks the store, and changes nothing. */
nt_status nt_space_measure(const nt_store *store, const nt_ledger *ledger, nt_space *space);

/* By how much what is in use passes the limit, or the disk. */
uint64_t nt_space_excess(const nt_space *space);

/* What a process has reserved, and how badly it needs it. */
typedef struct nt_claim_on_space {
    uint64_t own_bytes;
    uint64_t taken_bytes; /* the part of that which blocks may have been claimed for */
    uint64_t spare_bytes; /* the part of that which it can do without */
    bool urgent;          /* a reader waits for the rest */
    bool stale_only;
    uint64_t horizon_us; /* see eviction_policy.h */
} nt_claim_on_space;

/* As nt_space_measure, but from the index where there is one, which may say more than is so. With
 * a `claim`, which `ledger` has reserved, it makes the index if that is due. */
nt_status nt_space_estimate(const nt_store *store, const nt_ledger *ledger,
                            const nt_claim_on_space *claim, nt_space *space);

/* What stood in eviction's way. */
typedef struct nt_obstacle {
    uint64_t unpinned_bytes; /* that it saw and had to leave, for now */
    bool is_behind;          /* see nt_need */
} nt_obstacle;

/* Given a measure in `space`, evicts until all reservations fit, as far as it can, and leaves a
 * new measure there. With no `obstacle` to report, it does not stop for being slow. */
nt_status nt_space_make_room(const nt_store *store, nt_ledger *ledger,
                             const nt_claim_on_space *claim, nt_space *space,
                             nt_obstacle *obstacle);

/* Evicts from all entries: by block where the file system can, and by entry where it cannot. */
nt_status nt_space_free(const nt_store *store, nt_ledger *ledger, const nt_need *need,
                        uint64_t *freed_bytes);

/* Removes the history of evicted blocks, entries that hold nothing else, and the names of entries
 * that are gone. With `all_notes`, profiles too, and listings unless anything is pinned. */
void nt_space_tidy(const nt_store *store, bool all_notes);

/* Only the names. */
void nt_space_drop_names(const nt_store *store);

/* The store is in use: from now on it is measured when a user reads the statistics of what it
 * holds. */
void nt_space_stats_watch(const nt_store *store);

/* Somebody has measured it anyway. */
void nt_space_stats_note(const nt_space *space);

#endif
