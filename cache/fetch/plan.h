/* The planner: from the blocks that are wanted to the requests that get them. Pure policy. */
#ifndef NT_CACHE_FETCH_PLAN_H
#define NT_CACHE_FETCH_PLAN_H

#include "cache/fetch/congestion.h"

enum {
    NT_REQUEST_MAX_BLOCKS =
        64, /* 4 MiB: long enough to cover a round trip, short enough to share out */
    NT_STREAM_MAX_BLOCKS = 1024, /* 64 MiB */
    NT_PLAN_BRIDGE_BLOCKS = 1    /* a gap this short costs less than a request does */
};

typedef struct nt_plan_step {
    nt_span span; /* starts at the first wanted block; empty if none is wanted */
    bool held;    /* these need no request */
} nt_plan_step;

/* The next step through `wanted`. Take its span out of `wanted`, and ask again. A request holds no
 * block of `held`, and at most `max_blocks`; `held` need only be right that far. If
 * that is a number of extents (writer.h), it ends where one does, so that the next are whole. */
nt_plan_step nt_plan_next(const nt_spans *wanted, const nt_spans *held, uint64_t max_blocks);

/* How long a request should be. While a reader waits, `backlog_blocks` (those wanted or on their
 * way) are shared out among all the requests that the network link bears, so that the start and the
 * end of a scan are quick; otherwise pass NT_MAX_BLOCKS. The place that they go to holds
 * `room_blocks`.
 *
 * A pace with streams always shares out its backlog, in requests that may be far longer. */
uint64_t nt_plan_request_blocks(nt_pace pace, uint64_t backlog_blocks, uint64_t room_blocks);

/* The pace of mounted file systems. Many read ahead for each descriptor, and waste that at each
 * seek, so more and shorter requests bring less. Congestion control would only add to them. */
nt_pace nt_plan_stream_pace(uint64_t streams, uint64_t window_blocks);

#endif
