/* What is wanted of one file, and what has become of that. The wants are hints: whoever waits says
 * again what it is waiting for.
 *
 * The fetcher looks only at the active queues, so that a turn costs no more with thousands of files
 * open. The others that have work wait in line. */
#ifndef NT_CACHE_FETCH_QUEUE_H
#define NT_CACHE_FETCH_QUEUE_H

#include "common/error.h"
#include "common/list.h"
#include "common/spans.h"

typedef enum nt_priority {
    NT_TOUCHED, /* a thread is stopped on it */
    NT_AWAITED, /* a call waits for it */
    NT_AHEAD,
    NT_PRIORITIES
} nt_priority;

typedef struct nt_fetch_queue {
    nt_list link; /* among the active, or in line */
    bool is_active;
    nt_spans wanted[NT_PRIORITIES];
    nt_spans deferred;   /* wanted, but claimed by another process */
    nt_spans taken_over; /* to be fetched whatever the store says */
    uint64_t recheck_ms; /* when to look at the deferred again */
    nt_list requests;
    bool has_fetched;
    bool stalled;    /* somebody waits, this turn */
    bool overdue;    /* and has for too long to go on waiting for eviction */
    bool starved;    /* and there was no room for it, last turn */
    bool swept;      /* the origin ignores Range, and the whole file has been asked for */
    nt_spans failed; /* since those who wait last looked */
    nt_error failure;
} nt_fetch_queue;

extern nt_list nt_active_queues;

/* The queue has work: it joins the line, or passes it if somebody waits (`at_once`). */
void nt_fetch_queue_schedule(nt_fetch_queue *queue, bool at_once);

/* Makes those at the head of the line active, up to `most` in all. Returns whether any are left. */
bool nt_fetch_queues_admit(uint64_t most);

bool nt_fetch_queue_has_wants(const nt_fetch_queue *queue);

/* Gives up the queue's place if it has nothing left to do, and returns whether it did. */
bool nt_fetch_queue_retire(nt_fetch_queue *queue);

/* Forgets the blocks, and gives up its place. It has no requests. */
void nt_fetch_queue_clear(nt_fetch_queue *queue);

#endif
