/* Room on disk, as the pager sees it: a credit that the evictor tops up, a step at a time, and that
 * goes back to the other processes when this one stops fetching. */
#ifndef NT_CACHE_FETCH_DISK_CREDIT_H
#define NT_CACHE_FETCH_DISK_CREDIT_H

#include "cache/store/store.h"
#include "common/spans.h"

/* `before_eviction` is called when this process is about to evict, so that it can unmap what it is
 * not reading: only then can it be evicted, and only a new page fault tells that it is still used.
 */
void nt_disk_credit_start(const nt_store *store, void (*before_eviction)(void));

/* Once nt_disk_credit_is_idle. */
void nt_disk_credit_stop(void);
bool nt_disk_credit_is_idle(void);

/* In a forked child, which may have `inherited` our descriptors. */
void nt_disk_credit_forget(bool inherited);

typedef enum nt_disk_credit_answer {
    NT_DISK_CREDIT_TAKEN,
    NT_DISK_CREDIT_SOON, /* the pager gets another turn when the evictor knows */
    NT_DISK_CREDIT_NONE
} nt_disk_credit_answer;

typedef struct nt_disk_credit_need {
    bool urgent;
    bool stale_only;     /* nothing else is to be evicted for it */
    uint64_t horizon_us; /* see eviction_policy.h */
} nt_disk_credit_need;

/* Takes room for `*span`, which it may shorten. */
nt_disk_credit_answer nt_disk_credit_take(nt_span *span, nt_disk_credit_need need);

/* What nt_disk_credit_take took for a span: its blocks, and the map pages that they may need. */
uint64_t nt_disk_credit_cost(nt_span span);

/* Room that was taken has been written to; or has not, and can be taken again. */
void nt_disk_credit_settle(uint64_t bytes);
void nt_disk_credit_return(uint64_t bytes);

/* The disk has refused a write, with this thread's error: leave it alone for a while. */
void nt_disk_credit_back_off(void);

/* A request has ended, so its blocks can be evicted: a reader who was refused may ask again. */
void nt_disk_credit_request_ended(void);

/* Forgets that there was no room: the next take asks again. */
void nt_disk_credit_reconsider(void);

/* The limit, as far as it is known. The capacity is that, or 0 while the disk gives no room. */
uint64_t nt_disk_credit_limit_bytes(void);
uint64_t nt_disk_credit_capacity_bytes(void);

/* Whether more room takes eviction; and whether that is slower than fetching. */
bool nt_disk_credit_is_tight(void);
bool nt_disk_credit_is_behind(void);

/* Whether the last refusal is one that will last, and so worth a warning. */
bool nt_disk_credit_is_stuck(void);

/* Why the disk last gave no room, as a part of a sentence. */
const char *nt_disk_credit_last_refusal(void);

/* Call it each turn. */
void nt_disk_credit_tick(void);

/* That of the last order for room: see eviction_policy.h. */
uint64_t nt_disk_credit_horizon_us(void);

#endif
