#include "cache/origin/deadline.h"

#include <inttypes.h>

#include "cache/origin/net.h"
#include "cache/origin/state.h"
#include "common/log.h"

enum {
    REFUSED_WITH_FALLBACK_MS = 3500
};

/* A refusal shows that the origin is down. Silence may only be a slow reply. */
static uint64_t timeout_ms(const nt_transfer *transfer)
{
    bool is_short = transfer->job->has_fallback && transfer->is_refused;
    return is_short ? nt_min(transfer->timeout_ms, REFUSED_WITH_FALLBACK_MS) : transfer->timeout_ms;
}

uint64_t nt_deadline_ms(const nt_transfer *transfer)
{
    /* A reply that is passing over bytes on the way to ours, or bringing a page, counts for as long
     * as it lasts. */
    const nt_exchange *exchange = transfer->exchange;
    uint64_t flowing_ms = exchange && !exchange->is_over ? exchange->progress.at_ms : 0;
    uint64_t awaited_ms = transfer->job->awaited_ms;
    return nt_max(nt_max(transfer->progress.at_ms, flowing_ms), awaited_ms) + timeout_ms(transfer) +
           transfer->suspended_ms;
}

nt_step nt_deadline_expire(const nt_transfer *transfer)
{
    const nt_transfer *finder = transfer->origin->finder;
    const nt_error *cause = &transfer->cause;
    if (cause->status == NT_OK && finder)
        cause = &finder->cause;
    nt_status status = NT_ERR_TIMEOUT;
    const char *why = "the origin has gone silent";
    if (transfer->received_ms > transfer->progress.at_ms + transfer->timeout_ms / 2) {
        why = "the origin sends only a trickle";
    } else if (cause->status != NT_OK) {
        status = cause->status;
        why = cause->message;
    }
    return nt_step_with(NT_STEP_FAIL, status, "no progress for %g s (NT_TIMEOUT): %s",
                        (double)timeout_ms(transfer) / 1000, why);
}

uint64_t nt_deadline_stall_ms(const nt_transfer *transfer, nt_stall *stall)
{
    const nt_origin *origin = transfer->origin;
    const nt_exchange *exchange = transfer->exchange;
    *stall = NT_STALL_SILENT;
    /* What cannot be resumed is dear to start again. */
    if (transfer->job->kind == NT_JOB_WHOLE && transfer->position > 0)
        return exchange->active_ms + transfer->timeout_ms / 2;
    bool is_overtaken = !origin->is_uneven && origin->last_served_made_ms > exchange->active_ms;
    uint64_t limit_ms = nt_retry_stall_ms(
        (nt_silence){transfer->timeout_ms, origin->usual_wait_ms, transfer->stalls, is_overtaken});
    if (exchange->is_stream)
        return exchange->active_ms + 4 * limit_ms;

    uint64_t silent_ms = exchange->active_ms + limit_ms;
    uint64_t trickling_ms =
        nt_max(exchange->flowing_ms, exchange->progress.at_ms) + transfer->timeout_ms / 4;
    if (!exchange->is_payload || !exchange->flowing_ms || silent_ms <= trickling_ms)
        return silent_ms;
    *stall = NT_STALL_TRICKLING;
    return trickling_ms;
}

/* For how much longer a wait until `until_ms` would stop the clock. */
static uint64_t suspension_ms(const nt_transfer *self, uint64_t now_ms, uint64_t until_ms)
{
    uint64_t more_ms = nt_less(until_ms, nt_max(now_ms, self->suspended_until_ms));
    return self->job->has_fallback ? 0 : nt_min(more_ms, NT_MAX_ASKED_WAIT_MS - self->suspended_ms);
}

void nt_deadline_suspend(nt_transfer *transfer, uint64_t now_ms)
{
    uint64_t until_ms = transfer->origin->quiet_until_ms;
    transfer->suspended_ms += suspension_ms(transfer, now_ms, until_ms);
    transfer->suspended_until_ms = until_ms;
}

bool nt_deadline_grant_wait(nt_transfer *transfer, uint64_t now_ms, uint64_t asked_ms)
{
    nt_origin *origin = transfer->origin;
    uint64_t until_ms = now_ms + asked_ms;
    if (until_ms >= nt_deadline_ms(transfer) + suspension_ms(transfer, now_ms, until_ms)) {
        (void)nt_fail(nt_failure(), "%s and asks us to wait %" PRIu64 " s%s, which is too long",
                      nt_last_error(), asked_ms / 1000, transfer->suspended_ms ? " more" : "");
        return false;
    }
    if (!transfer->job->has_fallback && nt_net_is_new_wait(origin->net, now_ms, asked_ms))
        nt_warn("%s: %s and asks us to wait %" PRIu64 " s; waiting", transfer->locator->name,
                nt_last_error(), asked_ms / 1000);
    origin->quiet_until_ms = nt_max(origin->quiet_until_ms, until_ms);
    nt_deadline_suspend(transfer, now_ms);
    nt_net_wake(origin->net); /* the others stop their clocks at their next step */
    return true;
}
