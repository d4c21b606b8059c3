/* The host memory budget (NT_HOST_LIMIT), which the cache and the allocator both draw on. */
#ifndef NT_COMMON_STATS_BUDGET_H
#define NT_COMMON_STATS_BUDGET_H

#include "common/machine.h"

uint64_t nt_host_limit_bytes(void);
uint64_t nt_host_used_bytes(void);

/* How much must be given back before `bytes` fit. */
uint64_t nt_host_missing_bytes(uint64_t bytes);

/* Takes `bytes` if they fit under the limit. Takes no lock. */
bool nt_host_try_take(uint64_t bytes);

/* The same, but first asks the reclaimers for what does not fit. Hold no lock of
 * NT_RANK_ALLOCATOR or above; and, except on the pager, none of NT_RANK_LIFECYCLE or above. */
bool nt_host_take(uint64_t bytes);

void nt_host_give(uint64_t bytes);

/* Those who hold memory that they can do without, in the order in which they are asked. */
typedef enum nt_reclaimer {
    NT_RECLAIM_CHUNKS, /* freed chunks; also runs on the pager, so it must never wait for a fault */
    NT_RECLAIM_MEMORY_BLOCKS, /* blocks that were read through into memory */
    NT_RECLAIM_COUNT
} nt_reclaimer;

/* `reclaim` gives back what is missing for `bytes`, if it can, and then takes those for its caller.
 * False if they still do not fit. */
void nt_host_set_reclaimer(nt_reclaimer who, bool (*reclaim)(uint64_t bytes));

#endif
