/* Read-ahead and its flow control, for one file. Pure policy.
 *
 * An access joins the stream that it continues, or starts one. A stream earns a window in
 * proportion to the bytes that it has passed over, so a lone access earns none, unless it is of a
 * large file's very first page, where scans and long headers begin. The window stops at the end of
 * a tensor, and then of a group, until the stream has read across one (see boundaries.h). And over
 * all streams, the blocks brought in stay between `least` and `most` times the blocks consumed,
 * both counted with decay.
 *
 * We cannot see reads of a block that is mapped. So blocks are mapped a step at a time, and an
 * access beyond a step is the evidence that the step was consumed. */
#ifndef NT_CACHE_PREFETCH_READAHEAD_H
#define NT_CACHE_PREFETCH_READAHEAD_H

#include "cache/prefetch/boundaries.h"
#include "common/spans.h"

enum {
    NT_STREAMS = 32
};

typedef struct nt_stream {
    uint64_t start;     /* the offset of its first access */
    uint64_t position;  /* and of its latest */
    uint64_t run_bytes; /* passed over so far */
    nt_span mapped;     /* for its latest access; empty in a stream that is not in use */
    uint64_t ahead_end; /* blocks before this one have been asked for */
    uint64_t touched_ms;
} nt_stream;

/* All zero is a file that nobody has accessed. */
typedef struct nt_readahead {
    nt_stream streams[NT_STREAMS];
    uint64_t consumed_blocks;
    uint64_t brought_blocks;
    nt_boundaries *boundaries; /* or NULL; the caller's */
} nt_readahead;

typedef struct nt_ahead_limits {
    nt_span reach;          /* the blocks that the faulting thread has mapped */
    uint64_t window_blocks; /* for all streams together */
    uint64_t
        cluster_blocks; /* a lone access has this much mapped around it, where that is present */
    double least;
    double most;
    bool is_fault;            /* and not a call, which has said how much it wants */
    bool stays_in_tensor;     /* since another policy knows which comes next */
    uint64_t capacity_blocks; /* of the cache */
} nt_ahead_limits;

/* Why a window is shorter than its stream has earned. */
typedef enum nt_restraint {
    NT_UNRESTRAINED,
    NT_AT_BOUNDARY,
    NT_AT_RATIO,
    NT_AT_WINDOW
} nt_restraint;

typedef struct nt_advice {
    nt_span demand; /* fetch first, if missing */
    nt_span to_map; /* map as much of this around the access as is present */
    nt_span fresh;  /* newly in the window: fetch ahead */
    nt_span window; /* all of the window */
    nt_restraint restraint;
    size_t stream;
    bool is_scanning;
} nt_advice;

nt_advice nt_readahead_touch(nt_readahead *state, uint64_t offset, uint64_t now_ms,
                             const nt_ahead_limits *limits);

/* `span` has been mapped for the access that got this advice. */
void nt_readahead_mapped(nt_readahead *state, const nt_advice *advice, nt_span span,
                         uint64_t now_ms);

/* Adds the blocks that are probably being read right now. False if the heap is full. */
bool nt_readahead_add_hot(const nt_readahead *state, uint64_t now_ms, nt_spans *hot);

/* What to fetch now of `rest`, which a caller has said that it will read in order. */
nt_span nt_readahead_sequential(nt_span rest, uint64_t capacity_blocks);

#endif
