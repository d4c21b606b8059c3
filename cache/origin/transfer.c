#include "cache/origin/transfer.h"

#include <stdlib.h>

#include "cache/origin/deadline.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/standby.h"
#include "cache/origin/state.h"
#include "common/log.h"

static const char *verb_of(const nt_job *job)
{
    if (job->kind == NT_JOB_PROBE)
        return "open";
    return job->kind == NT_JOB_LIST ? "list" : "read";
}

static nt_status check_read(const nt_job *job)
{
    const nt_origin *origin = job->origin;
    if (!origin->identity)
        return nt_fail(NT_ERR_INVALID, "cannot read a range of %s: its version is not known",
                       origin->locator->name);
    if (job->offset > origin->facts.size || job->length > origin->facts.size - job->offset)
        return nt_fail(NT_ERR_RANGE, "cannot read past the end of %s", origin->locator->name);
    return NT_OK;
}

nt_status nt_transfer_new(nt_job *job, nt_transfer **transfer)
{
    bool is_read = job->kind == NT_JOB_READ;
    nt_status status = is_read ? check_read(job) : NT_OK;
    if (status != NT_OK)
        return status;
    nt_transfer *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    nt_list_init(&self->waiting);
    self->job = job;
    self->origin = job->origin;
    self->locator = job->origin->locator;
    self->task = self->locator->service->tasks[job->kind];
    self->position = is_read ? job->offset : 0;
    self->end = is_read ? job->offset + job->length : NT_SIZE_UNKNOWN;
    self->timeout_ms = nt_min(job->timeout_ms, NT_NEVER / 4);
    self->progress.at_ms = nt_now_ms();
    self->was_planned_for_ranges = is_read && !nt_origin_ignores_range(job->origin);
    *transfer = self;
    return NT_OK;
}

void nt_transfer_free(nt_transfer *transfer)
{
    nt_listing_clear(&transfer->listing);
    free(transfer->url);
    free(transfer);
}

static void close_exchange(nt_transfer *self)
{
    if (self->work)
        self->task->stop(self);
    nt_exchange_close(self->exchange);
    self->exchange = NULL;
}

static nt_step follow(nt_transfer *self)
{
    if (++self->redirects > NT_MAX_REDIRECTS)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_PROTOCOL,
                            "the origin redirects in a loop (more than %d times)",
                            NT_MAX_REDIRECTS);
    char *url = NULL;
    nt_slice location = nt_reply_field(&self->exchange->reply, "Location");
    if (nt_url_follow(self->url, location, &url) != NT_OK)
        return NT_STEP_FAIL;
    return nt_transfer_send(self, url);
}

static nt_step conclude(nt_transfer *self)
{
    const nt_reply *reply = &self->exchange->reply;
    if (!reply->is_complete)
        return nt_transfer_broke(self);
    nt_exchange_keep_cookies(self->exchange);
    const nt_task *task = self->task;
    nt_step step = NT_STEP_USUAL;
    if (!nt_reply_is_success(reply) && self->locator->service->explain)
        step = self->locator->service->explain(self);
    if (step == NT_STEP_USUAL)
        step = task->conclude(self);
    if (step == NT_STEP_AGAIN) /* the task has had its answer, and has moved on */
        nt_standby_dismiss(self, task);
    if (step != NT_STEP_USUAL)
        return step;
    if (nt_reply_is_redirect(reply))
        return follow(self);
    nt_status meaning = nt_retry_meaning(reply->status);
    return nt_step_with(meaning == NT_ERR_NETWORK ? NT_STEP_RETRY : NT_STEP_FAIL, meaning, "%s%s",
                        meaning == NT_ERR_NOT_FOUND ? "it is not found: " : "",
                        nt_transfer_answer(self).text);
}

static uint64_t start_ms(const nt_transfer *self)
{
    return nt_max(self->resume_ms, self->origin->quiet_until_ms);
}

uint64_t nt_transfer_wake_ms(const nt_transfer *transfer)
{
    const nt_exchange *exchange = transfer->exchange;
    if (transfer->verdict != NT_STEP_WAIT || (exchange && exchange->is_over))
        return 0;
    if (transfer->work)
        return nt_deadline_ms(transfer);
    nt_stall stall = NT_STALL_NONE;
    return nt_min(nt_deadline_ms(transfer),
                  exchange ? nt_deadline_stall_ms(transfer, &stall) : start_ms(transfer));
}

static nt_step poll_work(nt_transfer *self, uint64_t now_ms)
{
    nt_step step = self->task->poll(self);
    return step == NT_STEP_WAIT && now_ms >= nt_deadline_ms(self) ? nt_deadline_expire(self) : step;
}

static nt_step next_step(nt_transfer *self, uint64_t now_ms)
{
    nt_exchange *exchange = self->exchange;
    nt_step verdict = self->verdict;
    self->verdict = NT_STEP_WAIT;
    if (verdict >= NT_STEP_RETRY)
        (void)nt_error_raise(&self->cause);
    if (self->is_cancelled && !self->cause_is_the_jobs)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_CANCELLED, "it was cancelled");
    if (verdict != NT_STEP_FAIL && nt_transfer_check_plan(self) != NT_STEP_WAIT)
        return NT_STEP_FAIL;
    if (verdict != NT_STEP_WAIT)
        return verdict;
    if (self->work)
        return poll_work(self, now_ms);

    nt_stall stall = NT_STALL_NONE;
    if (exchange && !exchange->is_over && now_ms >= nt_deadline_stall_ms(self, &stall)) {
        exchange->is_over = true;
        exchange->stall = stall;
        exchange->result = NT_HTTP_BROKEN;
        self->stalls++;
    }
    if (exchange && exchange->is_over)
        return conclude(self);
    if (now_ms >= nt_deadline_ms(self))
        return nt_deadline_expire(self);
    return !exchange && now_ms >= start_ms(self) ? NT_STEP_AGAIN : NT_STEP_WAIT;
}

static nt_step attempt(nt_transfer *self)
{
    close_exchange(self);
    self->redirects = 0;
    self->has_progressed = false;
    self->is_refused = false;
    return self->task->attempt(self);
}

static nt_step back_off(nt_transfer *self, nt_step step)
{
    uint64_t now_ms = nt_now_ms();
    const nt_exchange *exchange = self->exchange;
    bool is_refused = exchange && exchange->reply.status >= 400;
    uint64_t asked_ms = is_refused ? nt_reply_wait_ms(&exchange->reply) : 0;
    if (step == NT_STEP_DOUBT && ++self->doubts >= NT_MAX_DOUBTS)
        return NT_STEP_FAIL;
    nt_stall stall = exchange ? exchange->stall : NT_STALL_NONE;
    self->is_refused = step == NT_STEP_RETRY && stall == NT_STALL_NONE;
    if (asked_ms && !nt_deadline_grant_wait(self, now_ms, asked_ms))
        return NT_STEP_FAIL;

    nt_error_save(&self->cause, nt_failure());
    nt_info("trying %s again: %s", self->locator->name, self->cause.message);
    self->resume_ms = now_ms;
    if (!self->has_progressed && stall == NT_STALL_NONE)
        self->resume_ms +=
            nt_retry_fit_delay_ms(nt_retry_delay_ms(++self->failures, asked_ms, nt_random()),
                                  nt_less(nt_deadline_ms(self), now_ms), self->timeout_ms);
    /* What has been renewed may expire again while we wait. */
    self->has_renewed &= step == NT_STEP_DOUBT;
    self->access.renewals = 0;
    self->is_retry = true;
    if (stall == NT_STALL_SILENT && !is_refused)
        nt_standby_keep(self);
    close_exchange(self);
    return NT_STEP_WAIT;
}

nt_step nt_transfer_pause(nt_transfer *transfer, uint64_t wait_ms)
{
    nt_standby_dismiss(transfer, NULL);
    close_exchange(transfer);
    transfer->resume_ms = nt_now_ms() + wait_ms;
    transfer->progress.at_ms = transfer->resume_ms;
    return NT_STEP_WAIT;
}

static void park_stream(nt_transfer *self)
{
    nt_exchange *exchange = self->exchange;
    if (!exchange || !exchange->is_stream || exchange->is_over ||
        exchange->position >= exchange->end)
        return;
    nt_exchange_close(self->origin->parked);
    self->origin->parked = exchange;
    exchange->owner = NULL;
    self->exchange = NULL;
}

static void end(nt_transfer *self, nt_status status, nt_error *outcome)
{
    nt_error_save(outcome, status);
    nt_list_remove(&self->waiting);
    bool is_refusal = status == NT_ERR_DENIED || status == NT_ERR_NOT_FOUND ||
                      status == NT_ERR_CHANGED || status == NT_ERR_PROTOCOL;
    if (self->origin->finder == self)
        nt_origin_release_waiters(self->origin, is_refusal ? outcome : NULL);
    if (status != NT_OK && !self->cause_is_the_jobs)
        nt_error_save(outcome, nt_fail(status, "cannot %s %s: %s", verb_of(self->job),
                                       self->locator->name, outcome->message));
    if (status != NT_ERR_TIMEOUT)
        park_stream(self);
    close_exchange(self);
    nt_standby_dismiss(self, NULL);
    nt_standby_sweep(self);
}

bool nt_transfer_step(nt_transfer *transfer, uint64_t now_ms, nt_error *outcome)
{
    nt_standby_sweep(transfer);
    nt_deadline_suspend(transfer, nt_now_ms());
    nt_step step = next_step(transfer, now_ms);
    if (step == NT_STEP_AGAIN && now_ms >= nt_deadline_ms(transfer))
        step = nt_deadline_expire(transfer);
    while (step == NT_STEP_AGAIN)
        step = attempt(transfer);
    if (step == NT_STEP_RETRY || step == NT_STEP_DOUBT)
        step = back_off(transfer, step);
    if (step == NT_STEP_WAIT)
        return false;
    end(transfer, step == NT_STEP_DONE ? NT_OK : nt_failure(), outcome);
    return true;
}
