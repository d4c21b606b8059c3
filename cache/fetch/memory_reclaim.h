/* Takes the host budget back from memory blocks, for whoever needs it more: first from the copies
 * that nobody holds, then from read-ahead that is still on its way. All on the pager. */
#ifndef NT_CACHE_FETCH_MEMORY_RECLAIM_H
#define NT_CACHE_FETCH_MEMORY_RECLAIM_H

#include "cache/fetch/inbox.h"
#include "common/list.h"

/* Takes `bytes` of the budget if that needs no wait. If not, a later try may succeed. */
bool nt_memory_reclaim_try(uint64_t bytes);

typedef struct nt_memory_reclaim {
    nt_call call;
    uint64_t bytes;
    bool is_taken; /* the answer */
    nt_list link;
    uint64_t deadline_ms;
} nt_memory_reclaim;

/* Runs the `call` of an nt_memory_reclaim. It waits for cancelled requests, never for an origin. */
void nt_memory_reclaim_begin(nt_message *message);

/* Call it each turn. */
void nt_memory_reclaim_poll(void);

/* Read-ahead must pause meanwhile, or it would take again what it has given back. */
bool nt_memory_reclaim_is_waiting(void);

#endif
