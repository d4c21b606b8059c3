/* The evictor: the thread that measures the store and evicts from it, so that the pager never waits
 * for either. It has this process's reservation in its care. It starts with its first order, and
 * sleeps when it has none. The pager calls all of this. */
#ifndef NT_CACHE_FETCH_EVICTOR_H
#define NT_CACHE_FETCH_EVICTOR_H

#include "cache/fetch/inbox.h"
#include "cache/store/space.h"

typedef struct nt_order {
    nt_message reply; /* posted when the order is done */
    const nt_store *store;
    uint64_t wanted_bytes; /* to add to the reservation; lowered if it takes eviction */
    uint64_t needed_bytes; /* evict only if fewer than this fit */
    uint64_t spare_bytes;  /* and then no more than this beyond them */
    bool urgent;           /* a reader waits for the needed bytes */
    bool stale_only;
    uint64_t horizon_us;

    uint64_t granted_bytes;
    nt_space space;
    nt_obstacle obstacle;
    nt_error error;
} nt_order;

/* One at a time. */
nt_status nt_evictor_order(nt_order *order);

/* Lowers the reservation: these bytes are on disk now, or will not be. */
void nt_evictor_release(uint64_t bytes);

/* No order may be open. */
void nt_evictor_stop(void);

/* In a forked child, which may have `inherited` our descriptors. */
void nt_evictor_forget(bool inherited);

#endif
