#include "cache/origin/credential_renewal.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/origin/locator.h"
#include "cache/origin/net.h"
#include "cache/origin/policy/reply_body.h"
#include "cache/origin/policy/retry.h"
#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "common/log.h"
#include "common/options.h"

enum {
    MAX_BODY_BYTES = 64 * 1024,
    MIN_REPLY_WAIT_MS = 2000
};

/* A command, or else a request. */
typedef struct renewal {
    nt_list node;
    nt_net_thread *thread;
    nt_credential_provider *provider;
    const nt_credential_source *source;
    nt_command command;

    nt_http_request *request;
    char token[NT_TOKEN_BYTES]; /* the one that it presents */
    uint64_t deadline_ms;
    nt_reply reply;
    nt_buffer body;
    bool is_over;
    nt_http_result result;
    char detail[256];
} renewal;

static void on_sent(void *context)
{
    (void)context;
}

static bool on_head_line(void *context, const char *line, size_t length)
{
    renewal *self = context;
    return self->reply.is_complete || nt_reply_add_line(&self->reply, (nt_slice){line, length});
}

static nt_http_flow on_body(void *context, const char *bytes, size_t length)
{
    renewal *self = context;
    nt_buffer_add(&self->body, bytes, length);
    return self->body.length <= MAX_BODY_BYTES && !self->body.failed ? NT_HTTP_MORE : NT_HTTP_STOP;
}

static void on_end(void *context, nt_http_result result, const char *detail)
{
    renewal *self = context;
    self->is_over = true;
    self->result = result;
    (void)snprintf(self->detail, sizeof self->detail, "%s", detail);
}

/* The token's file is read each time: a cluster rotates it. */
static nt_status load_token(renewal *self)
{
    const nt_credential_source *source = self->source;
    nt_status status = source->files[0][0] ? nt_token_read(self->token, source->files[0])
                                           : nt_token_set(self->token, nt_slice_of(source->token),
                                                          "the environment");
    if (status == NT_OK && source->files[0][0] && !self->token[0])
        status = nt_fail(NT_ERR_INVALID, "%s is empty", source->files[0]);
    return status == NT_OK ? NT_OK
                           : nt_fail(NT_ERR_DENIED, "%s: %s", source->name, nt_last_error());
}

static nt_status send_request(renewal *self, const nt_route *route)
{
    static const nt_http_events events = {on_sent, on_head_line, on_body, on_end};
    const nt_credential_source *source = self->source;
    nt_http_client *client = nt_net_client(self->thread);
    if (!client || load_token(self) != NT_OK)
        return nt_failure();

    nt_buffer headers = {0};
    nt_buffer body = {0};
    source->make_request(source, self->token, &headers, &body);
    const char *proxy = nt_url_is_secure(source->url) ? route->https_proxy : route->http_proxy;
    nt_http_spec spec = {.url = source->url,
                         .headers = nt_buffer_text(&headers),
                         .body = body.bytes,
                         .proxy = source->avoids_proxy ? NULL : proxy,
                         .no_proxy = route->no_proxy,
                         .ca_file = route->ca_file,
                         .ca_directory = route->ca_directory,
                         .wants_new_connection = true, /* a kept one has long been idle */
                         .events = &events,
                         .context = self};
    if (!headers.failed && !body.failed)
        self->request = nt_http()->start(client, &spec);
    nt_buffer_clear(&headers);
    nt_buffer_clear(&body);
    self->deadline_ms =
        nt_now_ms() + nt_max(nt_option(NT_OPT_TIMEOUT)->number / 6, MIN_REPLY_WAIT_MS);
    return self->request ? NT_OK : nt_fail_heap();
}

/* STS says with a 400 that it is busy, or that the token's issuer is. */
static nt_status fail_refused(const renewal *self)
{
    nt_buffer reason = {0};
    nt_reply_body_reason(nt_slice_of(self->body.bytes), &reason);
    if (reason.bytes)
        nt_secret_mask(reason.bytes, nt_slice_of(self->token));
    nt_slice text = nt_slice_of(reason.bytes);
    bool may_pass = nt_retry_meaning(self->reply.status) == NT_ERR_NETWORK ||
                    nt_slice_holds(text, "Throttling") ||
                    nt_slice_holds(text, "IDPCommunicationError");
    nt_error_set(may_pass ? NT_ERR_NETWORK : NT_ERR_DENIED, "%s answers %u%s%.300s%s",
                 self->source->name, self->reply.status, reason.length ? " (" : "",
                 nt_buffer_text(&reason), reason.length ? ")" : "");
    nt_buffer_clear(&reason);
    return nt_failure();
}

/* As nt_command_poll. No redirect is followed: the token is for this URL alone. */
static nt_status poll_request(const renewal *self)
{
    const char *name = self->source->name;
    if (!self->is_over)
        return nt_now_ms() < self->deadline_ms
                   ? NT_ERR_BUSY
                   : nt_fail(NT_ERR_TIMEOUT, "%s has gone silent", name);
    if (self->reply.is_complete && !nt_reply_is_success(&self->reply))
        return fail_refused(self);
    if (self->result == NT_HTTP_COMPLETE)
        return NT_OK;
    bool may_pass = self->result == NT_HTTP_BROKEN || self->result == NT_HTTP_UNREACHABLE;
    return nt_fail(may_pass ? NT_ERR_NETWORK : NT_ERR_DENIED, "%s cannot be reached (%s)", name,
                   self->detail);
}

static void destroy(renewal *self)
{
    if (self->request)
        nt_http()->close(self->request);
    nt_command_end(&self->command);
    nt_reply_clear(&self->reply);
    nt_buffer_clear(&self->body);
    nt_provider_release(self->provider);
    nt_list_remove(&self->node);
    free(self);
}

static void end(renewal *self, nt_status status)
{
    if (status == NT_OK)
        status =
            nt_provider_parse(self->provider, self->request ? &self->body : &self->command.output);
    else
        nt_provider_fail(self->provider, self->result == NT_HTTP_UNREACHABLE);
    if (status == NT_OK)
        nt_info("got credentials from %s", self->source->name);
    else
        nt_info("got no credentials: %s", nt_last_error());
    destroy(self);
}

void nt_renewal_start(nt_net *net, nt_net_thread *thread, nt_credential_provider *provider,
                      const nt_route *route)
{
    const nt_credential_source *source = nt_provider_source(provider);
    if (source->read) {
        nt_provider_read(provider);
        return;
    }
    NT_LIST_FOR_EACH (renewal, each, nt_net_renewals(net), node) {
        if (each->provider == provider)
            return;
    }
    renewal *self = calloc(1, sizeof *self);
    if (!self) {
        (void)nt_fail_heap();
        nt_provider_fail(provider, false);
        return;
    }
    nt_provider_retain(provider);
    self->thread = thread;
    self->provider = provider;
    self->source = source;
    self->command = nt_provider_command(provider);
    nt_list_append(nt_net_renewals(net), &self->node);
    nt_status status =
        source->make_request ? send_request(self, route) : nt_command_start(&self->command);
    if (status != NT_OK)
        end(self, status);
}

void nt_renewals_step(nt_list *renewals, const nt_net_thread *thread)
{
    NT_LIST_FOR_EACH (renewal, each, renewals, node) {
        if (each->thread != thread)
            continue;
        nt_status status = each->request ? poll_request(each) : nt_command_poll(&each->command);
        if (status != NT_ERR_BUSY)
            end(each, status);
    }
}

void nt_renewals_cancel(nt_list *renewals, const nt_net_thread *thread)
{
    NT_LIST_FOR_EACH (renewal, each, renewals, node) {
        if (each->thread == thread)
            destroy(each);
    }
}
