/* How many network threads take new jobs. Pure policy.
 *
 * Their number doubles while they are all but saturated, and falls once they have had time to spare
 * for a while: a thread's connections are its own, so each change costs handshakes. */
#ifndef NT_CACHE_ORIGIN_POLICY_SCALING_H
#define NT_CACHE_ORIGIN_POLICY_SCALING_H

#include "common/util.h"

/* Start with the first three, and `threads` at `least`. */
typedef struct nt_scaling {
    unsigned least;
    unsigned most;
    unsigned threads;

    /* The sample under way, over all threads. */
    uint64_t began_ns;
    uint64_t busy_ns;
    uint64_t bytes;

    uint64_t reviewed_ns;
    double peak_load; /* since then, in threads */
} nt_scaling;

/* A thread has been awake from `woke_ns` until `now_ns`, and has delivered `bytes`. */
void nt_scaling_note(nt_scaling *scaling, uint64_t woke_ns, uint64_t now_ns, uint64_t bytes);

#endif
