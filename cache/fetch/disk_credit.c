#include "cache/fetch/disk_credit.h"

#include <stdio.h>

#include "cache/fetch/evictor.h"
#include "cache/store/space.h"
#include "common/options.h"
#include "common/os.h"

#define USUAL_STEP_BYTES (8 * NT_MIB)
#define LONGEST_STEP_BYTES (256 * NT_MIB)

enum {
    IDLE_MS = 500,
    STUCK_MS = 1000, /* of refusals, after which what is in the way is not just being read */
    FULL_MS = 250,   /* before asking again, when nothing could be evicted */
    BROKEN_MS = 2000 /* and when the disk failed */
};

static struct credit_state {
    const nt_store *store;
    void (*before_eviction)(void);
    nt_order order;
    bool ordered;
    bool tight;       /* the last order got less than it wanted, or had to evict */
    bool is_broken;   /* the last refusal was the disk's, and not for lack of room */
    bool is_outdated; /* a request has ended since the last order was made */
    bool is_behind;   /* the last order stopped because eviction was slow */
    bool is_stuck;    /* waiting would not help with the last refusal */
    uint64_t credit_bytes;
    uint64_t taken_bytes; /* since the start */
    uint64_t refused_ms;  /* since when no room was had; 0 if it was */
    uint64_t limit_bytes;
    uint64_t taken_ms;
    uint64_t none_until_ms[2]; /* for read-ahead, and for a reader who waits */
    char excuse[NT_ERROR_BYTES];
} credit;

void nt_disk_credit_start(const nt_store *store, void (*before_eviction)(void))
{
    nt_size limit = nt_option(NT_OPT_CACHE_LIMIT)->size;
    credit = (struct credit_state){.store = store,
                                   .before_eviction = before_eviction,
                                   .limit_bytes = limit.share > 0 ? UINT64_MAX : limit.bytes};
    nt_space_stats_watch(store);
}

void nt_disk_credit_stop(void)
{
    nt_evictor_stop();
    credit.credit_bytes = 0;
}

bool nt_disk_credit_is_idle(void)
{
    return !credit.ordered;
}

void nt_disk_credit_forget(bool inherited)
{
    nt_evictor_forget(inherited);
    nt_disk_credit_start(credit.store, credit.before_eviction);
}

static void refuse(bool urgent_too, uint64_t for_ms)
{
    credit.is_broken = false;
    credit.none_until_ms[false] = nt_now_ms() + for_ms;
    if (urgent_too)
        credit.none_until_ms[true] = credit.none_until_ms[false];
    snprintf(credit.excuse, sizeof credit.excuse, "%s", nt_last_error());
}

void nt_disk_credit_back_off(void)
{
    nt_evictor_release(credit.credit_bytes);
    credit.credit_bytes = 0;
    refuse(true, BROKEN_MS);
    credit.is_broken = credit.is_stuck = true;
}

void nt_disk_credit_reconsider(void)
{
    credit.none_until_ms[false] = 0;
    credit.none_until_ms[true] = 0;
}

void nt_disk_credit_request_ended(void)
{
    credit.is_outdated = true;
    if (!credit.is_broken && !credit.order.stale_only)
        credit.none_until_ms[true] = 0;
}

/* Measuring costs in proportion to what the store holds, so the step grows with the limit. */
static uint64_t step_bytes(void)
{
    if (credit.limit_bytes == UINT64_MAX)
        return USUAL_STEP_BYTES;
    return nt_clamp(credit.limit_bytes / 32, nt_min(USUAL_STEP_BYTES, credit.limit_bytes / 8),
                    LONGEST_STEP_BYTES);
}

static void on_reply(nt_message *message)
{
    const nt_order *order = NT_CONTAINER_OF(message, nt_order, reply);
    const nt_space *space = &order->space;
    credit.ordered = false;
    if (nt_error_raise(&order->error) != NT_OK) {
        nt_disk_credit_back_off();
        return;
    }
    credit.credit_bytes += order->granted_bytes;
    credit.limit_bytes = space->limit_bytes;
    credit.is_behind = order->obstacle.is_behind;
    credit.tight = space->disk_bytes + space->reserved_bytes + step_bytes() >
                   nt_min(space->limit_bytes, space->disk_bytes + space->free_bytes);
    credit.taken_ms = nt_now_ms();
    nt_space_stats_note(space);
    if (order->needed_bytes > 0 && !credit.is_behind &&
        credit.credit_bytes < nt_disk_credit_cost(nt_span_of(0, 1))) {
        uint64_t coming_bytes = nt_less(space->reserved_bytes, order->wanted_bytes);
        nt_error_set(NT_ERR_NO_SPACE,
                     "the cache in %s is full, with nothing to evict: it holds %s of the %s that "
                     "NT_CACHE_LIMIT allows, and its disk has %s free (%s)",
                     credit.store->root.text, NT_SIZE(space->disk_bytes),
                     NT_SIZE(space->limit_bytes), NT_SIZE(space->free_bytes),
                     space->disk_bytes + space->reserved_bytes + space->headroom_bytes >
                             space->limit_bytes
                         ? "raise NT_CACHE_LIMIT"
                         : "free some of it, or set NT_CACHE_DIR to a larger disk");
        refuse(order->stale_only || (order->urgent && !credit.is_outdated), FULL_MS);
        credit.refused_ms = credit.refused_ms ? credit.refused_ms : credit.taken_ms;
        credit.is_stuck = order->obstacle.unpinned_bytes + coming_bytes <
                              nt_min(order->needed_bytes, space->limit_bytes / 2) ||
                          (!order->stale_only && credit.taken_ms > credit.refused_ms + STUCK_MS);
    }
}

/* A process evicts ahead no more than it has taken so far, so a small file waits for little. */
static void order_more(uint64_t needed_bytes, nt_disk_credit_need need)
{
    if (needed_bytes > 0 && credit.tight && !need.stale_only)
        credit.before_eviction();
    credit.order = (nt_order){.reply.run = on_reply,
                              .store = credit.store,
                              .wanted_bytes = nt_max(step_bytes(), needed_bytes),
                              .needed_bytes = needed_bytes,
                              .spare_bytes = credit.taken_bytes + needed_bytes,
                              .urgent = need.urgent,
                              .stale_only = need.stale_only,
                              .horizon_us = need.horizon_us};
    credit.is_outdated = false;
    credit.ordered = nt_evictor_order(&credit.order) == NT_OK;
    if (!credit.ordered)
        nt_disk_credit_back_off();
}

uint64_t nt_disk_credit_cost(nt_span span)
{
    uint64_t pages = (span.end - 1) / NT_PAGE_BLOCKS - span.first / NT_PAGE_BLOCKS + 1;
    return nt_span_bytes(span) + pages * NT_STORE_PAGE_BYTES;
}

nt_disk_credit_answer nt_disk_credit_take(nt_span *span, nt_disk_credit_need need)
{
    bool urgent = need.urgent;
    /* Straight after an order that fell short, make do with what it brought. */
    uint64_t affordable = nt_less(credit.credit_bytes, NT_STORE_PAGE_BYTES) / NT_BLOCK_BYTES;
    bool fell_short = !credit.ordered && credit.order.granted_bytes < credit.order.needed_bytes;
    if (fell_short && affordable > 0) {
        *span = nt_span_head(*span, affordable);
        *span = nt_span_head(*span, NT_PAGE_BLOCKS - span->first % NT_PAGE_BLOCKS);
    }

    uint64_t cost = nt_disk_credit_cost(*span);
    uint64_t now_ms = nt_now_ms();
    if (cost <= credit.credit_bytes) {
        credit.credit_bytes -= cost;
        credit.taken_bytes += cost;
        credit.taken_ms = now_ms;
        credit.refused_ms = 0;
        credit.is_stuck = false;
        if (!credit.ordered && !credit.tight && credit.credit_bytes < step_bytes() / 2)
            order_more(0, (nt_disk_credit_need){0});
        return NT_DISK_CREDIT_TAKEN;
    }
    if (!credit.ordered && now_ms >= credit.none_until_ms[urgent])
        order_more(cost - credit.credit_bytes, need);

    /* Once it has been refused, a reader does not wait to hear whether that still holds. */
    bool refused = now_ms < credit.none_until_ms[urgent] + (credit.ordered ? FULL_MS : 0);
    return refused ? NT_DISK_CREDIT_NONE : NT_DISK_CREDIT_SOON;
}

void nt_disk_credit_settle(uint64_t bytes)
{
    if (bytes > 0)
        nt_evictor_release(bytes);
}

void nt_disk_credit_return(uint64_t bytes)
{
    credit.credit_bytes += bytes;
}

uint64_t nt_disk_credit_capacity_bytes(void)
{
    return nt_now_ms() < credit.none_until_ms[true] + FULL_MS ? 0 : credit.limit_bytes;
}

uint64_t nt_disk_credit_horizon_us(void)
{
    return credit.order.horizon_us;
}

uint64_t nt_disk_credit_limit_bytes(void)
{
    return credit.limit_bytes;
}

bool nt_disk_credit_is_tight(void)
{
    return credit.tight;
}

bool nt_disk_credit_is_behind(void)
{
    return credit.is_behind;
}

bool nt_disk_credit_is_stuck(void)
{
    return credit.is_stuck;
}

const char *nt_disk_credit_last_refusal(void)
{
    return credit.excuse;
}

void nt_disk_credit_tick(void)
{
    if (credit.credit_bytes == 0)
        return;
    if (nt_now_ms() < credit.taken_ms + IDLE_MS) {
        nt_inbox_alarm(credit.taken_ms + IDLE_MS);
        return;
    }
    nt_evictor_release(credit.credit_bytes);
    credit.credit_bytes = 0;
}
