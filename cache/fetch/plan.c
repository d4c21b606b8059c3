#include "cache/fetch/plan.h"

#include "cache/store/writer.h"

enum {
    EXTENT_BLOCKS = NT_EXTENT_BYTES / NT_BLOCK_BYTES,
    REQUESTS_IN_ROOM = 32,
    USUAL_MIN_BLOCKS = 8,
    MIN_BLOCKS = 4,
    SHORT_REQUESTS = 32 /* at once, beside streams */
};

nt_plan_step nt_plan_next(const nt_spans *wanted, const nt_spans *held, uint64_t max_blocks)
{
    nt_span first = nt_spans_first(wanted, NT_ALL_BLOCKS);
    if (nt_span_is_empty(first))
        return (nt_plan_step){NT_NO_BLOCKS, false};
    if (max_blocks % EXTENT_BLOCKS == 0)
        max_blocks -= first.first % EXTENT_BLOCKS;
    nt_span reach = nt_spans_around(held, first.first, nt_span_of(first.first, max_blocks));
    nt_plan_step step = {nt_span_meet(first, reach), nt_spans_has(held, first.first)};
    while (!step.held) {
        nt_span next = nt_spans_first(wanted, (nt_span){step.span.end, reach.end});
        if (nt_span_is_empty(next) || next.first - step.span.end > NT_PLAN_BRIDGE_BLOCKS)
            break;
        step.span.end = next.end;
    }
    return step;
}

uint64_t nt_plan_request_blocks(nt_pace pace, uint64_t backlog_blocks, uint64_t room_blocks)
{
    if (pace.streams > 0)
        return nt_min(nt_max(nt_div_up(backlog_blocks, pace.streams), NT_REQUEST_MAX_BLOCKS),
                      nt_clamp(room_blocks / REQUESTS_IN_ROOM, MIN_BLOCKS, NT_STREAM_MAX_BLOCKS));
    uint64_t requests = nt_clamp(pace.flight_blocks / pace.request_blocks, 1, pace.requests);
    uint64_t most = nt_clamp(room_blocks / REQUESTS_IN_ROOM, MIN_BLOCKS, pace.request_blocks);
    uint64_t blocks = nt_min(nt_max(backlog_blocks / requests, USUAL_MIN_BLOCKS), most);
    return blocks > USUAL_MIN_BLOCKS ? nt_round_down(blocks, USUAL_MIN_BLOCKS) : blocks;
}

nt_pace nt_plan_stream_pace(uint64_t streams, uint64_t window_blocks)
{
    streams = nt_clamp(streams, 1, NT_MAX_BLOCKS);
    return (nt_pace){.request_blocks = NT_REQUEST_MAX_BLOCKS,
                     .flight_blocks = NT_MAX_BLOCKS,
                     .requests = streams + SHORT_REQUESTS,
                     .window_blocks = window_blocks,
                     .streams = streams};
}
