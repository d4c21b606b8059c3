/* A job in progress. A *task* says what to ask and what a reply means; the transfer does what all
 * tasks share: redirects, retries, stalls, the deadline and the final sentence.
 *
 *                  attempt                    the reply ends, breaks or stalls
 *     waiting  ------------->  exchanging  -------------------------------------->  conclude
 *        ^                         ^                                                 | | |
 *        |                         '------------- a redirect, or AGAIN --------------' | |
 *        '----------------------------------------- RETRY or DOUBT --------------------' |
 *                                                             ended  <-- DONE or FAIL ---'
 *
 * 1. Only a reply that the task has accepted is payload, and `position` only rises: the job gets
 *    each byte once and in order.
 * 2. Within libcurl's callbacks nothing is opened, closed or ended. A decision made there waits in
 *    `verdict` for the next step.
 * 3. Only new bytes, or a new page of a listing, are progress: see deadline.h.
 * 4. Only its own thread touches a transfer, unless it is among its origin's waiters. It has then
 *    no exchange but a standby, which takes the state lock before it does anything. */
#ifndef NT_CACHE_ORIGIN_TRANSFER_H
#define NT_CACHE_ORIGIN_TRANSFER_H

#include "cache/origin/exchange.h"
#include "cache/origin/net.h"
#include "cache/origin/policy/listing.h"
#include "cache/origin/policy/version.h"
#include "common/list.h"
#include "common/os.h"

/* With the last three, this thread's error holds the cause, without the file's name. */
typedef enum nt_step {
    NT_STEP_WAIT,  /* for the exchange, or for `resume_ms` */
    NT_STEP_USUAL, /* no opinion on this reply: go by its status */
    NT_STEP_AGAIN, /* attempt at once */
    NT_STEP_DONE,
    NT_STEP_RETRY, /* attempt after a backoff, until the deadline */
    NT_STEP_DOUBT, /* the same, but only a few times in a row */
    NT_STEP_FAIL
} nt_step;

#define nt_step_with(step, ...) (nt_error_set(__VA_ARGS__), (step))

typedef struct nt_task {
    nt_step (*attempt)(nt_transfer *transfer);

    /* Judges the head of a success, within libcurl, and may make the exchange payload. */
    nt_step (*take_head)(nt_transfer *transfer);

    /* Judges a reply whose head came, once it is over, however it ended. */
    nt_step (*conclude)(nt_transfer *transfer);

    /* For replies that are documents, not the file: the largest to keep. */
    size_t max_text_bytes;

    /* For an attempt that makes no request, but sets `work`: says at each step how that stands,
     * with NT_STEP_WAIT while it goes on; and ends it, at any point. */
    nt_step (*poll)(nt_transfer *transfer);
    void (*stop)(nt_transfer *transfer);
} nt_task;

extern const nt_task nt_probe_task;
extern const nt_task nt_read_task;
extern const nt_task nt_whole_task;

typedef struct nt_standby nt_standby;
typedef struct nt_work nt_work;

/* What credential_access.c keeps. Loads and versions are those of the locator's provider. */
typedef struct nt_access_state {
    uint64_t load; /* that the last request was made with */
    uint64_t version;
    bool has_credentials;
    uint64_t refused_load; /* the next request needs a later one */
    uint64_t refused_version;
    unsigned renewals; /* that this transfer has caused since its last progress or backoff */
    bool is_waiting;
} nt_access_state;

struct nt_transfer {
    nt_list node;
    nt_list waiting; /* among the origin's waiters, or alone */
    nt_net_thread *thread;
    nt_job *job;
    nt_origin *origin;
    const nt_locator *locator;
    const nt_task *task;
    _Atomic bool is_cancelled; /* any thread */

    /* The request. A task sets the first three before it sends. */
    bool is_head;
    uint64_t range_start;
    uint64_t range_end; /* 0: no range */
    char *url;
    unsigned redirects;
    bool is_retry;
    nt_exchange *exchange;
    nt_access_state access;
    nt_standby *standby; /* an earlier request, or NULL */
    nt_work *work;       /* in place of the exchange, or NULL */

    /* The bytes [position, end) are still to be delivered. */
    uint64_t position;
    uint64_t end;

    /* deadline.h */
    uint64_t timeout_ms;
    nt_progress progress;
    uint64_t received_ms;  /* when bytes last came, however few */
    uint64_t suspended_ms; /* since the last progress */
    uint64_t suspended_until_ms;

    /* The pace. The counts are of events since the last new byte. */
    uint64_t resume_ms;  /* NT_NEVER while it waits for the origin's finder */
    bool has_progressed; /* in this attempt */
    bool is_refused;     /* its last attempt failed, and not by silence */
    unsigned failures;
    unsigned doubts;
    unsigned stalls;
    unsigned wholes;
    bool has_renewed;

    nt_step verdict;
    nt_error cause; /* of the verdict, or of the last failure */
    bool cause_is_the_jobs;

    /* What tasks remember between requests. */
    bool avoids_head;
    bool needs_head; /* GET has given no size */
    bool was_planned_for_ranges;
    uint64_t validator_hash; /* of the GET that gave no size */
    uint64_t generation;     /* of the target that was asked */
    nt_file_version found;
    char asked[NT_HASH_BYTES]; /* the commit or the region that the request named */
    nt_listing listing;

    /* identity.h */
    unsigned settle_waits;
    bool sent_foreign_headers;
    bool has_volatile_redirect;
};

/* For the net. A step returns true, with the `outcome`, once the transfer has ended. */
nt_status nt_transfer_new(nt_job *job, nt_transfer **transfer);
bool nt_transfer_step(nt_transfer *transfer, uint64_t now_ms, nt_error *outcome);
uint64_t nt_transfer_wake_ms(const nt_transfer *transfer);
void nt_transfer_free(nt_transfer *transfer);

/* For the exchange. Taking returns false if some of the bytes are not this transfer's. */
void nt_transfer_rule(nt_transfer *transfer, nt_step verdict);
bool nt_transfer_take_payload(nt_transfer *transfer, const char *bytes, size_t length);

/* The rest are for tasks. */

/* NT_STEP_FAIL for a read that was planned before its origin was known to ignore Range; else
 * NT_STEP_WAIT. */
nt_step nt_transfer_check_plan(const nt_transfer *transfer);

/* Requests `url`, and takes it. NULL stands for a failure to make it. */
nt_step nt_transfer_send(nt_transfer *transfer, char *url);

/* Has the task attempt again after a wait, which does not count against the timeout. */
nt_step nt_transfer_pause(nt_transfer *transfer, uint64_t wait_ms);

/* Hands bytes to the job: NT_STEP_WAIT, or NT_STEP_FAIL with the job's own error. */
nt_step nt_transfer_deliver(nt_transfer *transfer, const void *bytes, size_t length);

/* Notes that the work had handed the job all before `position`, by `at_ms`. */
void nt_transfer_advance(nt_transfer *transfer, uint64_t position, uint64_t at_ms);

/* Ends a page of the listing, and takes `next`. After the last page, delivers the listing. */
nt_step nt_transfer_turn_page(nt_transfer *transfer, char *next);

/* NT_STEP_WAIT if the reply is a whole document; else what to do about it. */
nt_step nt_transfer_check_body(nt_transfer *transfer);

/* For a reply that broke off or stalled. */
nt_step nt_transfer_broke(nt_transfer *transfer);

/* "HOST answers 403 (its reason)", with secrets masked. */
typedef struct nt_answer {
    char text[512];
} nt_answer;
nt_answer nt_transfer_answer(const nt_transfer *transfer);

#endif
