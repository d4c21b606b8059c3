/* What tasks and exchanges ask of their transfer. */
#include <stdio.h>
#include <stdlib.h>

#include "cache/origin/credential_access.h"
#include "cache/origin/policy/reply_body.h"
#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/standby.h"
#include "cache/origin/state.h"

nt_step nt_transfer_send(nt_transfer *transfer, char *url)
{
    if (!url)
        return NT_STEP_FAIL;
    nt_exchange_close(transfer->exchange);
    transfer->exchange = NULL;
    free(transfer->url);
    transfer->url = url;
    if (transfer->locator->is_offline)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_OFFLINE, "the network is switched off");
    nt_step step = nt_access_await(transfer);
    if (step != NT_STEP_USUAL)
        return step;
    transfer->exchange = nt_exchange_open(transfer);
    transfer->is_retry = false;
    return transfer->exchange ? NT_STEP_WAIT : NT_STEP_FAIL;
}

nt_step nt_transfer_check_plan(const nt_transfer *transfer)
{
    if (transfer->was_planned_for_ranges && nt_origin_ignores_range(transfer->origin))
        return nt_step_with(NT_STEP_FAIL, NT_ERR_BUSY, "its origin ignores Range");
    return NT_STEP_WAIT;
}

static void note_progress(nt_transfer *self, uint64_t bytes, uint64_t at_ms)
{
    if (nt_retry_note_bytes(&self->progress, bytes, at_ms, self->timeout_ms)) {
        self->suspended_ms = 0;
        self->suspended_until_ms = 0;
    }
    nt_standby_dismiss(self, NULL);
    self->has_progressed = true;
    self->failures = 0;
    self->doubts = 0;
    self->stalls = 0;
    self->wholes = 0;
    self->has_renewed = false;
    self->access.renewals = 0;
    self->cause.status = NT_OK;
}

nt_step nt_transfer_deliver(nt_transfer *transfer, const void *bytes, size_t length)
{
    if (length && transfer->job->data(transfer->job, bytes, length) != NT_OK) {
        transfer->cause_is_the_jobs = true;
        return NT_STEP_FAIL;
    }
    transfer->position += length;
    note_progress(transfer, length, nt_now_ms());
    nt_net_note_delivery(transfer->thread, length);
    return NT_STEP_WAIT;
}

void nt_transfer_advance(nt_transfer *transfer, uint64_t position, uint64_t at_ms)
{
    note_progress(transfer, position - transfer->position, at_ms);
    transfer->position = position;
}

void nt_transfer_rule(nt_transfer *transfer, nt_step verdict)
{
    transfer->verdict = verdict;
    if (verdict >= NT_STEP_RETRY)
        nt_error_save(&transfer->cause, nt_failure());
}

bool nt_transfer_take_payload(nt_transfer *transfer, const char *bytes, size_t length)
{
    const nt_exchange *exchange = transfer->exchange;
    uint64_t bytes_end = exchange->position + length;
    uint64_t end = nt_min(bytes_end, nt_min(exchange->end, transfer->end));
    if (end > transfer->position)
        nt_transfer_rule(transfer, nt_transfer_deliver(
                                       transfer, bytes + (transfer->position - exchange->position),
                                       end - transfer->position));
    /* A reply that ends with the job is left to finish, so that its connection can be kept. */
    if (transfer->verdict == NT_STEP_WAIT && transfer->position == transfer->end &&
        (exchange->end > transfer->end || end < bytes_end))
        transfer->verdict = NT_STEP_DONE;
    return end == bytes_end && transfer->verdict != NT_STEP_FAIL;
}

nt_step nt_transfer_turn_page(nt_transfer *transfer, char *next)
{
    const nt_buffer *text = &transfer->listing.text;
    if (nt_listing_turn_page(&transfer->listing, next) != NT_OK)
        return NT_STEP_FAIL;
    note_progress(transfer, NT_MAX_PAGE_BYTES, nt_now_ms()); /* however short it was */
    if (next)
        return NT_STEP_AGAIN;
    nt_step step = nt_transfer_deliver(transfer, text->bytes, text->length);
    return step == NT_STEP_WAIT ? NT_STEP_DONE : step;
}

nt_step nt_transfer_check_body(nt_transfer *transfer)
{
    const nt_exchange *exchange = transfer->exchange;
    if (!nt_reply_is_success(&exchange->reply))
        return NT_STEP_USUAL;
    if (exchange->text.failed) {
        (void)nt_fail_heap();
        return NT_STEP_FAIL;
    }
    if (exchange->text.length > transfer->task->max_text_bytes)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_PROTOCOL, "a page of it is larger than %zu MiB",
                            transfer->task->max_text_bytes >> 20);
    return exchange->result == NT_HTTP_COMPLETE ? NT_STEP_WAIT : nt_transfer_broke(transfer);
}

static void mask(const nt_transfer *self, char *text)
{
    nt_locator_mask(self->locator, text);
    nt_cookies_mask(self->origin->cookies, text);
    if (self->url)
        nt_secret_mask_url(text, self->url);
}

/* A read that took over a parked reply has no URL of its own. */
static nt_slice host_of(const nt_transfer *self)
{
    return self->url ? nt_url_host(self->url) : nt_slice_of("the origin");
}

nt_answer nt_transfer_answer(const nt_transfer *transfer)
{
    const nt_reply *reply = &transfer->exchange->reply;
    nt_buffer reason = {0};
    nt_slice field = nt_reply_field(reply, "X-Error-Message");
    nt_buffer_add(&reason, field.start, field.length);
    if (!field.length && !nt_reply_coding(reply).length)
        nt_reply_body_reason(nt_slice_of(transfer->exchange->text.bytes), &reason);
    if (reason.bytes)
        mask(transfer, reason.bytes);

    nt_answer answer;
    (void)snprintf(answer.text, sizeof answer.text, "%.*s answers %u%s%.300s%s",
                   NT_SLICE_ARGS(host_of(transfer)), reply->status, reason.length ? " (" : "",
                   nt_buffer_text(&reason), reason.length ? ")" : "");
    nt_buffer_clear(&reason);
    return answer;
}

nt_step nt_transfer_broke(nt_transfer *transfer)
{
    nt_exchange *exchange = transfer->exchange;
    nt_slice host = host_of(transfer);
    const char *detail = exchange->detail;
    mask(transfer, exchange->detail);
    if (exchange->stall != NT_STALL_NONE)
        return nt_step_with(NT_STEP_RETRY, NT_ERR_TIMEOUT, "%.*s %s", NT_SLICE_ARGS(host),
                            exchange->stall == NT_STALL_SILENT ? "has gone silent"
                                                               : "sends only a trickle");

    bool is_opening = transfer->job->kind == NT_JOB_PROBE || transfer->job->kind == NT_JOB_LIST;
    bool is_dead = is_opening && nt_now_ms() >= transfer->progress.at_ms + transfer->suspended_ms +
                                                    NT_DEAD_HOST_MS;
    switch (exchange->result) {
    case NT_HTTP_UNREACHABLE:
        return nt_step_with(is_dead ? NT_STEP_FAIL : NT_STEP_RETRY, NT_ERR_NETWORK,
                            "%.*s cannot be reached (%s)", NT_SLICE_ARGS(host), detail);
    case NT_HTTP_UNTRUSTED:
        return nt_step_with(NT_STEP_FAIL, NT_ERR_PROTOCOL, "%.*s cannot be trusted (%s)",
                            NT_SLICE_ARGS(host), detail);
    case NT_HTTP_FORBIDDEN:
        return nt_step_with(NT_STEP_FAIL, NT_ERR_DENIED, "the proxy refuses to reach %.*s (%s)",
                            NT_SLICE_ARGS(host), detail);
    case NT_HTTP_MISUSED:
        return nt_step_with(NT_STEP_FAIL, NT_ERR_INVALID,
                            "the URL, the proxy or the CA bundle cannot be used (%s)", detail);
    default:
        return nt_step_with(NT_STEP_RETRY, NT_ERR_NETWORK, "the reply from %.*s was cut (%s)",
                            NT_SLICE_ARGS(host),
                            exchange->result == NT_HTTP_COMPLETE ? "it ended early" : detail);
    }
}
