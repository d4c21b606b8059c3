/* Workers: threads that make a transfer's blocking calls, one thread for each attempt.
 *
 * 1. A call may never return, so nobody joins a worker. A transfer that ends *abandons* its work,
 *    and whichever of the two is done with it last frees it.
 * 2. A worker uses only what its work holds. It reaches the job and the net only through
 *    nt_worker_deliver and its own end, and not once it is abandoned.
 * 3. Abandoning and forking wait for deliveries, which touch only the cache, and for nothing else.
 */
#ifndef NT_CACHE_ORIGIN_MOUNT_WORKER_H
#define NT_CACHE_ORIGIN_MOUNT_WORKER_H

#include "cache/origin/transfer.h"

/* The worker's, until a poll has shown that it is over. */
struct nt_work {
    char *path;
    nt_file_version version; /* at first, the origin's */
    uint64_t position;       /* only nt_worker_deliver moves it */
    uint64_t end;
    nt_listing listing;
};

/* For a task's `attempt`. What `run` returns, with its error, is what the last poll does. */
nt_step nt_worker_start(nt_transfer *transfer, const char *path, nt_step (*run)(nt_work *work));

/* For its `poll` and `stop`. */
nt_step nt_worker_poll(nt_transfer *transfer);
void nt_worker_stop(nt_transfer *transfer);

/* Within `run`: hands the bytes at `position` to the job. NT_STEP_DONE, or else stop. */
nt_step nt_worker_deliver(nt_work *work, nt_slice bytes);

#endif
