/* What happens at a limit. A caller that finds no room calls nt_reclaim_step and tries again, until
 * it has its memory or that fails. Each call takes the mildest step that is left:
 *
 *   1. Retire the frees whose streams have finished.
 *   2. Trim the chunk cache.
 *   3. If pending frees would be enough, wait for them a little.
 *   4. Demote a copy that nobody holds.
 *   5. Wait for pending frees, until NT_TIMEOUT.
 *
 * Hold no lock and no fair lock. */
#ifndef NT_ALLOCATOR_HOST_RECLAIM_H
#define NT_ALLOCATOR_HOST_RECLAIM_H

#include "allocator/host/tier.h"

/* One request's progress. Start it zeroed but for the first two. */
typedef struct nt_reclaim_state {
    uint64_t asked_bytes;
    bool spare_awaited; /* do not demote what was promoted and is yet to be used */
    uint64_t deadline_ms;
    uint64_t wait_until_ms;
    unsigned pauses;
    bool found_nothing; /* in the step before */
} nt_reclaim_state;

/* Fails with the limit, what is in use, and the largest tags. */
nt_status nt_reclaim_step(nt_reclaim_state *reclaim, nt_shortage shortage);

/* Its parts, for a caller with steps of its own. The first starts the clock, and fails if time is
 * up or live memory rules the request out. The second restarts the wait of step 3. */
nt_status nt_reclaim_check(nt_reclaim_state *reclaim, nt_shortage shortage);
void nt_reclaim_extend_wait(nt_reclaim_state *reclaim);
nt_status nt_reclaim_fail(const nt_reclaim_state *reclaim, nt_shortage shortage);

/* That error, for a request that is above NT_HOST_LIMIT. */
nt_status nt_fail_host_limit(uint64_t bytes);

typedef struct nt_use_text {
    char text[400];
} nt_use_text;

/* The end of such an error: what is pending, and the largest tags. */
nt_use_text nt_describe_use(nt_tally *tally, uint64_t pending_bytes);

#endif
