#include "cache/origin/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cache/origin/net.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/standby.h"
#include "cache/origin/state.h"
#include "common/log.h"
#include "common/stats/stats.h"

enum {
    MAX_ERROR_BYTES = 8192
};

static void note_activity(nt_exchange *self)
{
    nt_origin *origin = self->owner->origin;
    uint64_t now_ms = nt_now_ms();
    if (now_ms - self->active_ms >= origin->usual_wait_ms)
        origin->usual_wait_ms = now_ms - self->active_ms + 1;
    self->active_ms = now_ms;
}

/* It answers after all, so its origin was only slow. */
static void promote(nt_exchange *self)
{
    self->owner->origin->is_uneven = true;
    self->flowing_ms = 0;
    nt_standby_promote(self->owner);
}

/* Whether its transfer wants more of the reply; a standby that is `answering` then takes over. Only
 * a standby needs the lock: see transfer.h, 4. */
static bool is_wanted(nt_exchange *self, bool is_answering)
{
    nt_transfer *owner = self->owner;
    if (!owner || self == owner->exchange)
        return owner && owner->verdict == NT_STEP_WAIT;
    nt_net_lock(owner->origin->net);
    bool wanted = owner->verdict == NT_STEP_WAIT;
    if (wanted && is_answering)
        promote(self);
    nt_net_unlock(owner->origin->net);
    return wanted;
}

static void note_body(nt_exchange *self, size_t length)
{
    note_activity(self);
    self->owner->received_ms = self->active_ms;
    if (!self->flowing_ms)
        self->flowing_ms = self->active_ms;
    nt_retry_note_bytes(&self->progress, length, self->active_ms, self->owner->timeout_ms);
}

static void note_answer(nt_exchange *self)
{
    nt_origin *origin = self->owner->origin;
    nt_job *job = self->owner->job;
    job->story.was_throttled |= nt_retry_is_throttling(self->reply.status);

    /* A shared cache holds a request back while it fetches the same bytes for another. Such a wait
     * is neither silence nor distance: it is the time that the bytes take. */
    bool is_cache = nt_reply_field(&self->reply, "Cache-Status").length > 0;
    if (self->owner->position <= job->offset) {
        job->story.asked_ns = self->made_ns;
        job->story.answered_ns = is_cache ? self->made_ns : nt_now_ns();
        origin->wait_ns = job->story.answered_ns - self->made_ns;
    }
    uint64_t usual_ms = origin->usual_wait_ms; /* once: another thread may lower it meanwhile */
    origin->usual_wait_ms =
        nt_max(usual_ms - usual_ms / 8, is_cache ? self->owner->timeout_ms / 5 : 0);

    /* How long a gateway took to give up says nothing of how long an answer takes. */
    if (nt_retry_meaning(self->reply.status) == NT_ERR_NETWORK)
        self->active_ms = nt_now_ms();
    note_activity(self);
}

/* An object store never compresses: it sends the Content-Encoding that an object was stored with.
 * So a label that the version's first reply lacked comes from a proxy, as does one with no length.
 */
static bool is_stored_object(const nt_exchange *self)
{
    const nt_transfer *owner = self->owner;
    return (owner->locator->service->is_object_store ||
            nt_reply_field(&self->reply, "x-amz-request-id").length) &&
           nt_reply_is_success(&self->reply) &&
           nt_reply_field(&self->reply, "Content-Length").length &&
           (owner->job->kind == NT_JOB_PROBE || owner->origin->version.is_labelled);
}

static void on_sent(void *context)
{
    nt_exchange *self = context;
    nt_stats_add(NT_STAT_FETCH_REQUESTS, 1);
    nt_stats_add(NT_STAT_FETCH_RETRIES, self->is_retry);
    self->is_retry = true;
}

static bool on_head_line(void *context, const char *line, size_t length)
{
    nt_exchange *self = context;
    nt_transfer *owner = self->owner;
    if (self->reply.is_complete)
        return true;
    if (!is_wanted(self, false) || !nt_reply_add_line(&self->reply, (nt_slice){line, length}))
        return false;
    if (!self->reply.is_complete)
        return true;
    if (!is_wanted(self, true))
        return false;

    nt_net_lock(owner->origin->net);
    note_answer(self);
    self->reply.is_stored = is_stored_object(self);
    if (nt_reply_is_success(&self->reply) && owner->task->take_head)
        nt_transfer_rule(owner, owner->task->take_head(owner));
    nt_net_unlock(owner->origin->net);
    return owner->verdict == NT_STEP_WAIT || self->is_stream;
}

static nt_http_flow on_text(nt_exchange *self, const char *bytes, size_t length)
{
    bool is_success = nt_reply_is_success(&self->reply);
    if (is_success)
        note_body(self, length);
    const nt_task *task = self->owner->task;
    size_t max_bytes = is_success && task->max_text_bytes ? task->max_text_bytes : MAX_ERROR_BYTES;
    nt_buffer_add(&self->text, bytes, length);
    return self->text.length <= max_bytes && !self->text.failed ? NT_HTTP_MORE : NT_HTTP_STOP;
}

static nt_http_flow on_body(void *context, const char *bytes, size_t length)
{
    nt_exchange *self = context;
    if (!self->is_payload)
        return is_wanted(self, nt_reply_is_success(&self->reply)) ? on_text(self, bytes, length)
                                                                  : NT_HTTP_STOP;

    nt_stats_add(NT_STAT_FETCH_BYTES, nt_less(length, self->counted_bytes));
    self->counted_bytes = nt_max(length, self->counted_bytes);
    if (is_wanted(self, true)) {
        note_body(self, length);
        if (nt_transfer_take_payload(self->owner, bytes, length)) {
            self->position += length;
            self->counted_bytes -= length;
            return NT_HTTP_MORE;
        }
    }
    return self->is_stream ? NT_HTTP_PAUSE : NT_HTTP_STOP;
}

static void on_end(void *context, nt_http_result result, const char *detail)
{
    nt_exchange *self = context;
    if (self->owner && self->is_payload && result == NT_HTTP_COMPLETE) {
        nt_origin *origin = self->owner->origin;
        origin->last_served_made_ms = nt_max(origin->last_served_made_ms, self->made_ns / 1000000);
    }
    self->is_over = true;
    self->result = result;
    (void)snprintf(self->detail, sizeof self->detail, "%s", detail);
}

static nt_status make_headers(nt_transfer *transfer, nt_buffer *headers)
{
    const nt_locator *locator = transfer->locator;
    nt_buffer_add_text(headers, "Accept-Encoding: identity\n");
    if (transfer->range_end)
        nt_buffer_format(headers, "Range: bytes=%" PRIu64 "-%" PRIu64 "\n", transfer->range_start,
                         transfer->range_end - 1);
    nt_route_add_headers(&locator->route, transfer->url, headers);

    nt_status status = NT_OK;
    if (locator->service->authorize &&
        !nt_slice_holds(nt_slice_of(headers->bytes), "\nAuthorization:"))
        status = locator->service->authorize(transfer, headers);
    return status == NT_OK && headers->failed ? nt_fail_heap() : status;
}

static nt_http_request *send_request(nt_exchange *self, nt_http_client *client, const char *headers)
{
    static const nt_http_events events = {on_sent, on_head_line, on_body, on_end};
    const nt_transfer *transfer = self->owner;
    const nt_locator *locator = transfer->locator;
    const nt_route *route = &locator->route;
    bool is_own_site = locator->url && nt_url_same_site(transfer->url, locator->url);
    nt_http_spec spec = {
        .url = transfer->url,
        .headers = headers,
        .user = is_own_site ? locator->user : NULL,
        .cookies = nt_cookies_for(transfer->origin->cookies, transfer->url),
        .proxy = nt_url_is_secure(transfer->url) ? route->https_proxy : route->http_proxy,
        .no_proxy = route->no_proxy,
        .ca_file = route->ca_file,
        .ca_directory = route->ca_directory,
        .is_head = transfer->is_head,
        /* What silenced one kept connection may have silenced them all. */
        .wants_new_connection = transfer->stalls > 0,
        .expected_bytes = transfer->job->kind == NT_JOB_WHOLE
                              ? UINT64_MAX
                              : transfer->range_end - transfer->range_start,
        .events = &events,
        .context = self,
    };
    nt_debug("%s %s [%" PRIu64 ", %" PRIu64 ") at %.*s", spec.is_head ? "HEAD" : "GET",
             locator->name, transfer->range_start, transfer->range_end,
             NT_SLICE_ARGS(nt_url_site(spec.url)));
    nt_http_request *request = nt_http()->start(client, &spec);
    if (!request)
        (void)nt_fail_heap();
    return request;
}

nt_exchange *nt_exchange_open(nt_transfer *transfer)
{
    nt_exchange *self = calloc(1, sizeof *self);
    if (!self) {
        (void)nt_fail_heap();
        return NULL;
    }
    self->owner = transfer;
    self->is_retry = transfer->is_retry;
    self->made_ns = nt_now_ns();
    self->active_ms = nt_now_ms();
    transfer->job->story.was_retried |= transfer->is_retry;

    nt_buffer headers = {0};
    nt_http_client *client = nt_net_client(transfer->thread);
    if (client && make_headers(transfer, &headers) == NT_OK)
        self->request = send_request(self, client, headers.bytes);
    nt_buffer_clear(&headers);
    if (self->request)
        return self;
    free(self);
    return NULL;
}

void nt_exchange_keep_cookies(nt_exchange *exchange)
{
    const nt_transfer *transfer = exchange->owner;
    /* A long reply would put back the cookies that it began with. */
    if (!exchange->is_payload && nt_reply_field(&exchange->reply, "Set-Cookie").length)
        nt_cookies_set(&transfer->origin->cookies, transfer->url,
                       nt_http()->cookies(exchange->request));
}

void nt_exchange_adopt(nt_exchange *exchange, nt_transfer *transfer)
{
    transfer->exchange = exchange;
    exchange->owner = transfer;
    exchange->active_ms = nt_now_ms();
    nt_http()->resume(exchange->request);
}

void nt_exchange_close(nt_exchange *exchange)
{
    if (!exchange)
        return;
    exchange->owner = NULL;
    exchange->is_stream = false;
    nt_http()->close(exchange->request);
    nt_reply_clear(&exchange->reply);
    nt_buffer_clear(&exchange->text);
    free(exchange);
}
