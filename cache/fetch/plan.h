/* The planner: from the blocks that are wanted to the requests that get them. Pure policy. */
#ifndef NT_CACHE_FETCH_PLAN_H
#define NT_CACHE_FETCH_PLAN_H

#include "cache/spans.h"

enum {
    NT_PART_MOST_BLOCKS =
        64, /* 4 MiB: long enough to hide a round trip, short enough to share out */
    NT_PLAN_BRIDGE_BLOCKS = 1 /* a gap this short costs less than a request does */
};

typedef struct nt_step {
    nt_span span; /* starts at the first wanted block; empty if none is wanted */
    bool held;    /* these need no request */
} nt_step;

/* The next step through `wanted`. Take its span out of `wanted`, and ask again. A request holds no
 * block of `held`, and at most `most_blocks`; `held` need only be right that far. */
nt_step nt_plan_next(const nt_spans *wanted, const nt_spans *held, uint64_t most_blocks);

/* How long a request should be when `backlog_blocks` are wanted or on their way, and read-ahead may
 * reach `window_blocks`: few requests for a little, enough to fill the link for a lot. */
uint64_t nt_plan_part_blocks(uint64_t backlog_blocks, uint64_t window_blocks);

#endif
