/* Which copy leaves a full device. Pure: no lock, no clock, no device.
 *
 * Inference reads its weights in a loop. If the loop is larger than the device, dropping the least
 * lately used copy drops the one that is needed next, and nothing ever hits. So we measure how long
 * each range goes between uses, also across its eviction, and drop the one that is due last. Only a
 * copy that is well overdue goes first, which is how one model gives way to another.
 *
 * Time is counted in uses of the device. */
#ifndef NT_ALLOCATOR_DEVICE_EVICTION_POLICY_H
#define NT_ALLOCATOR_DEVICE_EVICTION_POLICY_H

#include "common/util.h"

typedef struct nt_usage {
    uint64_t last;     /* its last use, or 0 */
    uint64_t interval; /* between its last two, or 0 */
    uint64_t promoted; /* when it was promoted, if it has not been used since; or 0 */
    uint32_t count;    /* of its uses; for the statistics */
} nt_usage;

enum {
    NT_GHOSTS = 16384
};

/* Start it zeroed. */
typedef struct nt_history {
    uint64_t now;
    uint64_t loop; /* about the longest that an evicted range has lately taken to come back */
    struct {
        uint64_t key;
        uint64_t last;
        uint32_t count;
    } ghosts[NT_GHOSTS]; /* of evicted ranges; a newer one may take an older one's place */
} nt_history;

/* Names a range of an allocation. */
uint64_t nt_policy_key(uint64_t point_id, size_t offset);

/* A range is wanted that has no copy. Call this before making room for it. */
nt_usage nt_policy_miss(nt_history *history, uint64_t key);

/* Whether the range was never evicted, for certain: its ghost may have lost its place. */
bool nt_policy_is_new(const nt_history *history, uint64_t key);

void nt_policy_use(nt_history *history, nt_usage *usage);
void nt_policy_promote(nt_history *history, nt_usage *usage);
void nt_policy_evict(nt_history *history, uint64_t key, const nt_usage *usage);

/* The copy with the highest rank goes first. Rank 0 is for one that was promoted and is awaited. */
uint64_t nt_policy_rank(const nt_history *history, const nt_usage *usage);

/* Whether a copy of this rank is one of those that go first. */
bool nt_policy_is_overdue(uint64_t rank);

#endif
