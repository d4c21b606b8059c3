/* Mutexes with ranks. A thread takes locks in rising rank only; builds with assertions check it.
 *
 * No lock may be held while touching memory that a user gave us: it may be remote, and serving its
 * fault may need that lock. */
#ifndef NT_COMMON_LOCK_H
#define NT_COMMON_LOCK_H

#include <pthread.h>

#include "common/util.h"

/* Also the order in which fork takes them. A layer with several locks counts up from its rank. */
typedef enum nt_rank {
    NT_RANK_INIT = 0,           /* nt_init and nt_shutdown */
    NT_RANK_DEVICE = 2,         /* allocator locks that may be held across a call into the cache */
    NT_RANK_INTERPOSE = 9,      /* a walk through the loaded objects */
    NT_RANK_LIFECYCLE = 10,     /* starting and stopping the cache's threads */
    NT_RANK_PAGER = 12,         /* the pager, while it is awake */
    NT_RANK_NET = 14,           /* the network thread */
    NT_RANK_WORKERS = 17,       /* the threads that read mounted file systems */
    NT_RANK_EVICTOR = 20,       /* the evictor's queue */
    NT_RANK_VIEW_LEASES = 22,   /* the descriptors that hold the leases of views */
    NT_RANK_COVERAGE = 23,      /* what is known of each file's blocks, for the monitors */
    NT_RANK_ALLOCATOR = 24,     /* allocator locks that a budget's reclaimer may take */
    NT_RANK_LEAF = 48,          /* nothing is taken under these, except to log */
    NT_RANK_REGIONS = 61,       /* the list of what the cache has mapped */
    NT_RANK_LOG_RELAY = 62,     /* the line that is being logged */
    NT_RANK_ERROR_HISTORY = 63, /* the latest failures */
    NT_RANK_COUNT = 64
} nt_rank;

typedef struct nt_lock {
    pthread_mutex_t mutex;
    unsigned rank;
} nt_lock;

#define NT_LOCK_INIT(rank)                                                                         \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, (rank)                                                          \
    }

void nt_lock_init(nt_lock *lock, unsigned rank);
void nt_lock_take(nt_lock *lock);
void nt_lock_drop(nt_lock *lock);

/* Takes it, unless that is not possible within `timeout_ms` (or NT_NEVER). */
bool nt_lock_try(nt_lock *lock, uint64_t timeout_ms);

/* Waits on `cond` until nt_now_ms() reaches `deadline_ms` (or NT_NEVER). False if it has. */
bool nt_lock_wait(nt_lock *lock, pthread_cond_t *cond, uint64_t deadline_ms);

#endif
