/* Congestion control: from how requests have fared on a network link, to how to use it. Pure
 * policy.
 *
 * A request that has the network link to itself takes a wait, and then its bytes at some rate. Once
 * the network link is full, more requests only make each one slower. So congestion control keeps in
 * flight twice what lone requests would need to bring what the network link now does: that grows by
 * itself while requests keep their speed, and stops at twice what fills the network link.
 *
 * It counts the bytes that are still to come, not the requests. Requests then start as evenly as
 * bytes arrive; by their number, they would fall into step, and all wait at the same time.
 *
 * It judges by rounds of requests, never by the luckiest one. And it distrusts its own memory: if
 * fewer requests have brought less, they were slow for some other reason than each other; and now
 * and then it tries more, in case those bring more. */
#ifndef NT_CACHE_FETCH_CONGESTION_H
#define NT_CACHE_FETCH_CONGESTION_H

#include "common/spans.h"

enum {
    NT_BULK_BLOCKS =
        4, /* a shorter request is all wait: it neither fills a network link nor measures one */
    NT_USUAL_WINDOW_BLOCKS =
        3584 /* 224 MiB: a longer one is only for a link that has shown the need */
};

/* A request that went well, or the sum of several. */
typedef struct nt_timing {
    double bytes;
    double wait_s;     /* until the head of its reply */
    double total_s;    /* until its last byte */
    double link_bytes; /* that all requests on the network link brought meanwhile */
} nt_timing;

/* All zero is a network link that is not known. */
typedef struct nt_congestion {
    bool is_secure;   /* each connection costs a handshake */
    unsigned threads; /* of ours, which each need requests of their own */
    double latency_s; /* the shortest wait, which has none of our own queueing in it */
    nt_timing round;
    unsigned round_count;
    unsigned rounds;

    double lone_wait_s;
    double lone_rate; /* bytes a second; 0 before the first round */
    double peak_rate; /* of the whole link */
    double peak_requests;
    double flight_bytes;
    double tolerated_requests; /* 0 unless the origin has turned some away */
    unsigned probation;
} nt_congestion;

/* How long some request waited for the head of its reply. */
void nt_congestion_note_wait(nt_congestion *congestion, double wait_s);
void nt_congestion_note(nt_congestion *congestion, nt_timing timing);

/* The origin said "too many" to one of `requests` at once. */
void nt_congestion_note_refusal(nt_congestion *congestion, uint64_t requests);

typedef struct nt_pace {
    uint64_t request_blocks; /* of a request, when there is plenty to fetch */
    uint64_t flight_blocks;  /* the most that is asked for and has not come */
    uint64_t requests;       /* the most at once, however small they are */
    uint64_t window_blocks;  /* how far ahead of a reader that takes fetching */
    uint64_t streams; /* if not 0, the most long requests at once: see nt_plan_request_blocks */
} nt_pace;

nt_pace nt_congestion_pace(const nt_congestion *congestion, uint64_t max_window_blocks);

#endif
