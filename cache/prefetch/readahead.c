#include "cache/prefetch/readahead.h"

enum {
    GROWTH = 16,            /* blocks of window for each block passed over */
    EVIDENCE_BYTES = 32768, /* less than this is one row that lay across two blocks */
    EDGE_BYTES = 4096,      /* an access this near a block's end will probably run over it */
    OPENING_BLOCKS = 7,
    LARGE_FILE_BLOCKS = 4096, /* beside which the opening is nothing */
    DECAY_BLOCKS = 4096,      /* the counts halve each time that this much has been consumed */
    LONGEST_STEP_BLOCKS = 512,
    RACING_BLOCKS_A_MS = 32, /* 2 GB/s: the faults between steps are then a cost that matters */
    RACING_GROWTH = 3,
    LONGEST_RACING_STEP_BLOCKS = 4096, /* the pager takes some milliseconds to map as much */
    ALIGN_BLOCKS = 32,                 /* 2 MiB: steps that end here can be mapped as huge pages */
    GOOD_EXTENSION_BLOCKS = 64,
    SEQUENTIAL_BLOCKS = 1024, /* 64 MiB */
    ACTIVE_MS = 1000,
    HOT_MS = 250
};

static bool is_scanning(const nt_stream *stream)
{
    return stream->run_bytes >= EVIDENCE_BYTES;
}

static bool continues(const nt_stream *stream, uint64_t block)
{
    return !nt_span_is_empty(stream->mapped) && block >= stream->position / NT_BLOCK_BYTES &&
           block <= nt_max(stream->mapped.end, stream->ahead_end);
}

/* The nearest stream behind `block` that it continues; else the one unused for longest, cleared. */
static nt_stream *find_stream(nt_readahead *state, uint64_t block)
{
    nt_stream *nearest = NULL;
    nt_stream *oldest = state->streams;
    for (nt_stream *stream = state->streams; stream < state->streams + NT_STREAMS; stream++) {
        if (continues(stream, block) && (!nearest || stream->position > nearest->position))
            nearest = stream;
        if (stream->touched_ms < oldest->touched_ms)
            oldest = stream;
    }
    if (!nearest)
        *oldest = (nt_stream){0};
    return nearest ? nearest : oldest;
}

static void advance(nt_readahead *state, nt_stream *stream, uint64_t offset)
{
    uint64_t block = offset / NT_BLOCK_BYTES;
    uint64_t from = stream->position / NT_BLOCK_BYTES;
    uint64_t consumed = 1;
    if (nt_span_is_empty(stream->mapped)) {
        stream->start = offset;
        stream->ahead_end = block;
    } else {
        uint64_t passed_to = nt_min(offset, stream->mapped.end * NT_BLOCK_BYTES);
        stream->run_bytes += nt_less(passed_to, stream->position);
        consumed = nt_min(block, stream->mapped.end) - from;
    }
    state->consumed_blocks += consumed;
    state->brought_blocks += nt_less(block + 1, stream->ahead_end);
    if (state->consumed_blocks > DECAY_BLOCKS) {
        state->consumed_blocks /= 2;
        state->brought_blocks /= 2;
    }
    stream->position = nt_max(offset, stream->position);
    stream->ahead_end = nt_max(stream->ahead_end, block + 1);
    stream->mapped = nt_span_of(block, 1);
}

static uint64_t boundary_limit(const nt_readahead *state, const nt_stream *stream,
                               const nt_ahead_limits *limits)
{
    if (!state->boundaries)
        return UINT64_MAX;
    /* An access is known only to its page, so it may seem to lie in the tensor before its own. */
    uint64_t start = limits->stays_in_tensor ? stream->position : stream->start;
    uint64_t limit =
        nt_boundaries_limit(state->boundaries, start + NT_BLOCK_BYTES, stream->position);
    return limit == UINT64_MAX ? limit : nt_div_up(limit, NT_BLOCK_BYTES);
}

static uint64_t share_of_window(const nt_readahead *state, uint64_t now_ms, uint64_t window_blocks)
{
    uint64_t active = 0;
    for (const nt_stream *stream = state->streams; stream < state->streams + NT_STREAMS; stream++)
        active += is_scanning(stream) && stream->touched_ms + ACTIVE_MS > now_ms;
    return window_blocks / nt_max(active, 1);
}

/* The blocks that may still be brought in before the ratio passes `ratio`. */
static uint64_t room_under(const nt_readahead *state, double ratio)
{
    double allowed = ratio * (double)state->consumed_blocks;
    return nt_less(allowed < 0x1p40 ? (uint64_t)allowed : NT_MAX_BLOCKS, state->brought_blocks);
}

static void restrain(uint64_t *end, uint64_t limit, nt_restraint why, nt_advice *advice)
{
    if (limit < *end) {
        *end = limit;
        advice->restraint = why;
    }
}

static uint64_t earned_blocks(const nt_stream *stream, const nt_ahead_limits *limits)
{
    if (is_scanning(stream))
        return stream->run_bytes / (NT_BLOCK_BYTES / GROWTH);
    bool opens = stream->position < EDGE_BYTES && limits->reach.end >= LARGE_FILE_BLOCKS;
    return opens && limits->is_fault ? OPENING_BLOCKS : 0;
}

static uint64_t choose_window_end(const nt_readahead *state, const nt_stream *stream,
                                  const nt_ahead_limits *limits, nt_advice *advice)
{
    uint64_t next = stream->mapped.end;
    uint64_t window = share_of_window(state, stream->touched_ms, limits->window_blocks);
    uint64_t end = nt_min(next + earned_blocks(stream, limits), limits->reach.end);
    restrain(&end, next + window, NT_AT_WINDOW, advice);
    restrain(&end, stream->ahead_end + room_under(state, limits->most), NT_AT_RATIO, advice);
    restrain(&end, boundary_limit(state, stream, limits), NT_AT_BOUNDARY, advice);

    /* A window that crept forward by a block would make a request for each. */
    if (end < limits->reach.end && advice->restraint != NT_AT_BOUNDARY) {
        if (end - next >= 4 * ALIGN_BLOCKS)
            end = nt_round_down(end, ALIGN_BLOCKS);
        if (end < stream->ahead_end + nt_min((end - next) / 8, GOOD_EXTENSION_BLOCKS))
            end = stream->ahead_end;
    }
    uint64_t floor = nt_min(stream->ahead_end + room_under(state, limits->least), next + window);
    return nt_max(stream->ahead_end, nt_min(nt_max(end, floor), limits->reach.end));
}

/* Whether the step that was last mapped has been passed at the speed of memory. */
static bool is_racing(const nt_stream *stream, uint64_t block, uint64_t now_ms)
{
    uint64_t taken_ms = nt_less(now_ms, stream->touched_ms) + 1;
    return block == stream->mapped.end &&
           nt_span_count(stream->mapped) >= taken_ms * RACING_BLOCKS_A_MS;
}

static uint64_t step_blocks(const nt_stream *stream, bool races, const nt_ahead_limits *limits)
{
    uint64_t run = stream->run_bytes / NT_BLOCK_BYTES;
    uint64_t longest = nt_clamp(limits->window_blocks / 4, 1, LONGEST_STEP_BLOCKS);
    bool is_cramped = longest < LONGEST_STEP_BLOCKS; /* what is mapped is hard to evict */
    if (races && !is_cramped) {
        run *= RACING_GROWTH;
        longest = nt_clamp(limits->capacity_blocks / 4, longest, LONGEST_RACING_STEP_BLOCKS);
    }
    return nt_min(nt_max(run, ALIGN_BLOCKS), longest);
}

static nt_span choose_to_map(const nt_stream *stream, bool races, const nt_ahead_limits *limits)
{
    uint64_t block = stream->mapped.first;
    if (!is_scanning(stream))
        return nt_span_of(nt_round_down(block, limits->cluster_blocks), limits->cluster_blocks);
    uint64_t step = step_blocks(stream, races, limits);
    return (nt_span){block, step < ALIGN_BLOCKS ? block + step
                                                : nt_round_down(block + step, ALIGN_BLOCKS)};
}

nt_advice nt_readahead_touch(nt_readahead *state, uint64_t offset, uint64_t now_ms,
                             const nt_ahead_limits *limits)
{
    uint64_t block = offset / NT_BLOCK_BYTES;
    nt_stream *stream = find_stream(state, block);
    bool races = limits->is_fault && is_racing(stream, block, now_ms);
    advance(state, stream, offset);
    stream->touched_ms = now_ms;

    nt_advice advice = {.stream = (size_t)(stream - state->streams),
                        .is_scanning = is_scanning(stream)};
    uint64_t end = choose_window_end(state, stream, limits, &advice);
    bool at_edge = offset % NT_BLOCK_BYTES >= NT_BLOCK_BYTES - EDGE_BYTES;
    advice.demand = nt_span_meet(nt_span_of(block, at_edge ? 2 : 1), limits->reach);
    advice.to_map = nt_span_meet(choose_to_map(stream, races, limits), limits->reach);
    advice.fresh = (nt_span){stream->ahead_end, end};
    advice.window = nt_span_meet((nt_span){block + 1, end}, limits->reach);
    state->brought_blocks += nt_span_count(advice.fresh);
    stream->ahead_end = end;
    return advice;
}

void nt_readahead_mapped(nt_readahead *state, const nt_advice *advice, nt_span span,
                         uint64_t now_ms)
{
    /* While the access waited, its stream may have gone on, or to another reader. */
    nt_stream *stream = &state->streams[advice->stream];
    if (nt_span_has(span, stream->position / NT_BLOCK_BYTES)) {
        stream->mapped = span;
        stream->touched_ms = now_ms;
    }
}

bool nt_readahead_add_hot(const nt_readahead *state, uint64_t now_ms, nt_spans *hot)
{
    for (const nt_stream *stream = state->streams; stream < state->streams + NT_STREAMS; stream++) {
        /* With the block before: one instruction may read across the two. */
        nt_span span = {nt_less(stream->mapped.first, 1), stream->mapped.end};
        if (stream->touched_ms + HOT_MS > now_ms && !nt_spans_add(hot, span))
            return false;
    }
    return true;
}

/* A window that filled the cache would evict its own start before that is read. */
nt_span nt_readahead_sequential(nt_span rest, uint64_t capacity_blocks)
{
    return nt_span_head(rest, nt_min(SEQUENTIAL_BLOCKS, capacity_blocks / 4 * 3));
}
