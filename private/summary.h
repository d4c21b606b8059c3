/* For `nt run --summary`: as it ends, each process appends one record to the file that the variable
 * names. The preload and `nt` are of one build, so the format has no version. */
#ifndef NT_PRIVATE_SUMMARY_H
#define NT_PRIVATE_SUMMARY_H

#include "common/util.h"

#define PRELOAD_SUMMARY_VARIABLE "NT_RUN_SUMMARY"

/* X(field, statistic). A forked child's start at 0, so their sums count everything once. */
#define PRELOAD_SUMMARY_COUNTERS(X)                                                                \
    X(fetched_bytes, "fetch.bytes")                                                                \
    X(requests, "fetch.requests")                                                                  \
    X(retries, "fetch.retries")                                                                    \
    X(evicted_bytes, "cache.evicted_bytes")                                                        \
    X(cache_hits, "cache.hits")                                                                    \
    X(cache_misses, "cache.misses")                                                                \
    X(faults, "map.faults")                                                                        \
    X(stalled_ns, "map.stalled_ns")                                                                \
    X(chunk_hits, "chunk.hits")                                                                    \
    X(chunk_misses, "chunk.misses")

typedef struct preload_summary {
#define FIELD(field, statistic) uint64_t field;
    PRELOAD_SUMMARY_COUNTERS(FIELD)
#undef FIELD
    uint64_t peak_bytes; /* of live large blocks */
    bool has_met_url;    /* was given a URL, or a symlink to one */
} preload_summary;

#endif
