#include "cache/fetch/congestion.h"

#include "cache/fetch/plan.h"

#define SHORTEST_PART_S 0.1 /* each request costs the origin something, however near it is */
#define WINDOW_S 0.3        /* of the network link's time, to ride out a hiccup */

/* What a new connection costs us. Beyond a wait's worth of them, the first is free again sooner. */
#define PLAIN_CONNECTION_S 1e-4
#define SECURE_CONNECTION_S 2e-3

/* Until it is measured, a network link is taken to be this fast, or as fast as so many connections.
 */
#define HOPED_RATE 1.25e9 /* 10 Gbit/s */
#define HOPED_CONNECTIONS 128

#define GAIN 2.0
#define OPENING_GAIN 3.0 /* while nothing tells that requests are in each other's way */
#define HEADROOM 1.3     /* the gain past the usual window, where requests cost much memory */
#define CROWDED 1.25     /* how many times slower than a lone one they are then */
#define DEEPEST_CUT 0.75
#define CLEARLY_LESS 0.85
#define REGAINED 0.125 /* requests at once, for each that goes well after a refusal */

enum {
    MIB_BLOCKS = NT_MIB / NT_BLOCK_BYTES,
    MIN_ROUND = 4,   /* requests; with many at once, a round is half of them */
    TRIAL_EVERY = 8, /* rounds: in the first two, more requests are tried however slow they are */
    TRIAL_ROUNDS = 2,
    MIN_PARTS = 4,
    THREAD_PARTS = 2, /* so that a thread has one to receive while it asks for the next */
    BLIND_FLIGHT_BLOCKS = 16 * MIB_BLOCKS,
    MIN_WINDOW_BLOCKS = 32 * MIB_BLOCKS,
    MIN_REQUESTS = 64,
    PROBATION = 16, /* requests that must go well after a refusal, for it to have been a stray */
    MIN_TOLERATED = 2
};

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double smaller(double a, double b)
{
    return a < b ? a : b;
}

static uint64_t blocks_in(double bytes)
{
    return bytes < 0x1p50 ? (uint64_t)bytes / NT_BLOCK_BYTES : NT_MAX_BLOCKS;
}

/* Long enough that a connection spends most of its time on bytes. The first are long, so that they
 * are few, and tell what a lone one does. */
static uint64_t request_blocks(const nt_congestion *congestion)
{
    if (congestion->lone_rate == 0)
        return NT_REQUEST_MAX_BLOCKS;
    uint64_t blocks =
        blocks_in(congestion->lone_rate * larger(2 * congestion->lone_wait_s, SHORTEST_PART_S));
    return nt_clamp(nt_round_down(blocks + MIB_BLOCKS / 2, MIB_BLOCKS), MIB_BLOCKS,
                    NT_REQUEST_MAX_BLOCKS);
}

static double lone_seconds(const nt_congestion *congestion, double bytes)
{
    return congestion->lone_wait_s + bytes / congestion->lone_rate;
}

/* What must be in flight to bring `rate`. On average, half of a request is still to come. */
static double filling_bytes(const nt_congestion *congestion, double rate)
{
    return rate *
           lone_seconds(congestion, (double)(request_blocks(congestion) * NT_BLOCK_BYTES) / 2);
}

static void take_as_lone(nt_congestion *congestion, nt_timing mean)
{
    /* A body that seems to come in no time has been waiting for us in the socket. */
    congestion->lone_wait_s = mean.wait_s;
    congestion->lone_rate = mean.bytes / larger(mean.total_s - mean.wait_s, mean.wait_s / 3);
}

static void end_round(nt_congestion *congestion, nt_timing mean)
{
    double rate = mean.link_bytes / mean.total_s;
    double requests = mean.link_bytes / mean.bytes;
    bool is_first = congestion->lone_rate == 0;
    double slowdown = is_first ? 0 : mean.total_s / lone_seconds(congestion, mean.bytes);
    bool was_misled = slowdown > CROWDED && requests < CLEARLY_LESS * congestion->peak_requests &&
                      rate < CLEARLY_LESS * congestion->peak_rate;
    if (was_misled || rate > congestion->peak_rate) {
        congestion->peak_rate = rate;
        congestion->peak_requests = requests;
    }
    if (was_misled || slowdown < 1)
        take_as_lone(congestion, mean);

    if (is_first)
        congestion->flight_bytes =
            mean.wait_s * smaller(HOPED_RATE, HOPED_CONNECTIONS * congestion->lone_rate);

    /* Few requests that are fast mean a reader who wants little, and not a network link that is
     * full. */
    double filling = filling_bytes(congestion, rate);
    double flight = congestion->flight_bytes;
    bool is_trial = ++congestion->rounds % TRIAL_EVERY < TRIAL_ROUNDS;
    congestion->flight_bytes = slowdown > CROWDED && !was_misled && !is_trial
                                   ? larger(GAIN * filling, DEEPEST_CUT * flight)
                                   : larger(OPENING_GAIN * filling, flight);
}

void nt_congestion_note_wait(nt_congestion *congestion, double wait_s)
{
    if (congestion->latency_s == 0 || wait_s < congestion->latency_s)
        congestion->latency_s = larger(wait_s, 1e-9);
}

void nt_congestion_note(nt_congestion *congestion, nt_timing timing)
{
    nt_congestion_note_wait(congestion, timing.wait_s);
    congestion->probation -= congestion->probation > 0;
    if (congestion->tolerated_requests > 0)
        congestion->tolerated_requests += REGAINED;
    if (timing.bytes < NT_BULK_BLOCKS * NT_BLOCK_BYTES || timing.total_s <= 0)
        return;

    nt_timing *sum = &congestion->round;
    sum->bytes += timing.bytes;
    sum->wait_s += timing.wait_s;
    sum->total_s += timing.total_s;
    sum->link_bytes += timing.link_bytes;
    double count = ++congestion->round_count;
    if (congestion->lone_rate > 0 && count < larger(MIN_ROUND, sum->link_bytes / sum->bytes / 2))
        return;
    end_round(congestion, (nt_timing){sum->bytes / count, sum->wait_s / count, sum->total_s / count,
                                      sum->link_bytes / count});
    congestion->round = (nt_timing){0};
    congestion->round_count = 0;
}

void nt_congestion_note_refusal(nt_congestion *congestion, uint64_t requests)
{
    bool is_stray = congestion->probation == 0;
    congestion->probation = PROBATION;
    if (is_stray)
        return;

    /* All who were turned away together say the same thing, and one of a few says nothing. */
    double half = (double)requests / 2;
    if (half >= MIN_TOLERATED &&
        (congestion->tolerated_requests == 0 || half < congestion->tolerated_requests))
        congestion->tolerated_requests = half;
}

static uint64_t earned_window_blocks(const nt_congestion *congestion)
{
    double rate = congestion->peak_rate;
    double bytes =
        rate > 0 ? larger(2 * HEADROOM * filling_bytes(congestion, rate), rate * WINDOW_S) : 0;
    return nt_max(blocks_in(bytes), NT_USUAL_WINDOW_BLOCKS);
}

nt_pace nt_congestion_pace(const nt_congestion *congestion, uint64_t max_window_blocks)
{
    nt_pace pace = {request_blocks(congestion), BLIND_FLIGHT_BLOCKS, MIN_REQUESTS, 0, 0};
    max_window_blocks = nt_min(max_window_blocks, earned_window_blocks(congestion));
    if (congestion->latency_s > 0) {
        double cost_s = congestion->is_secure ? SECURE_CONNECTION_S : PLAIN_CONNECTION_S;
        pace.requests = nt_max((uint64_t)(congestion->latency_s / cost_s), MIN_REQUESTS);
        pace.flight_blocks =
            blocks_in(congestion->lone_rate > 0 ? congestion->flight_bytes
                                                : congestion->latency_s * HOPED_RATE);
    }
    uint64_t parts = nt_max(MIN_PARTS, (uint64_t)THREAD_PARTS * congestion->threads);
    pace.flight_blocks = nt_min(nt_max(pace.flight_blocks, parts * pace.request_blocks),
                                nt_max(max_window_blocks / 2, BLIND_FLIGHT_BLOCKS));
    pace.requests = nt_max(pace.requests, nt_div_up(2 * pace.flight_blocks, pace.request_blocks));
    if (congestion->tolerated_requests > 0)
        pace.requests = nt_min(pace.requests, (uint64_t)congestion->tolerated_requests);

    uint64_t window =
        nt_max(pace.flight_blocks / 4 * 9, blocks_in(congestion->peak_rate * WINDOW_S));
    pace.window_blocks = nt_min(nt_max(window, MIN_WINDOW_BLOCKS), max_window_blocks);
    return pace;
}
