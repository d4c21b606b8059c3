#include <stdlib.h>

#include "cache/origin/identity.h"
#include "cache/origin/net.h"
#include "cache/origin/state.h"
#include "common/text.h"

static void clear_facts(nt_origin *origin)
{
    char **texts[] = {&origin->identity, &origin->public_identity, &origin->version_token,
                      &origin->path,     &origin->pinned_url,      &origin->pinned_key};
    for (size_t i = 0; i < NT_COUNT_OF(texts); i++) {
        free(*texts[i]);
        *texts[i] = NULL;
    }
}

static void publish_facts(nt_origin *origin)
{
    nt_version_facts *facts = &origin->facts;
    facts->identity = origin->identity;
    facts->public_identity = origin->public_identity ? origin->public_identity : origin->identity;
    facts->version_token = origin->version_token;
    facts->path = origin->path;
    facts->pinned_url = origin->pinned_url;
    facts->needs_confirming = origin->version.reuse != NT_REUSE_ALWAYS;
    facts->is_unstorable = origin->version.reuse == NT_REUSE_NEVER;
    if (origin->identity && !origin->version.is_old && !facts->is_unstorable)
        facts->index_key =
            origin->pinned_key ? origin->pinned_key : nt_locator_key(origin->locator);
}

nt_status nt_origin_set_version(nt_origin *origin, const nt_file_version *version)
{
    const nt_service *service = origin->locator->service;
    clear_facts(origin);
    origin->version = *version;
    origin->facts = (nt_version_facts){.size = version->size};
    if (version->proof != NT_PROOF_NONE) {
        origin->version_token = nt_version_token(version);
        if (!origin->version_token)
            return nt_failure();
    }
    nt_status status = (service->describe ? service->describe : nt_identity_describe)(origin);
    publish_facts(origin);
    return status;
}

static nt_status recall(nt_origin *origin, const char *version_token)
{
    const nt_locator *locator = origin->locator;
    nt_file_version version;
    if (!nt_version_recall(&version, version_token))
        return nt_fail(NT_ERR_FORMAT, "the record of the version of %s is damaged", locator->name);
    if (locator->service->file_url) {
        char *url = locator->service->file_url(origin);
        if (!url)
            return nt_failure();
        origin->is_indirect =
            locator->service->resolve || version.target || nt_version_place(url) != version.place;
        origin->forgivable_wholes = 1;
        free(url);
    }
    return nt_origin_set_version(origin, &version);
}

nt_status nt_origin_new(nt_net *net, const nt_locator *locator, const char *version_token,
                        nt_origin **origin)
{
    nt_origin *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    self->net = net;
    self->locator = locator;
    nt_list_init(&self->waiters);
    self->version = (nt_file_version){.proof = NT_PROOF_NONE, .size = NT_SIZE_UNKNOWN};
    self->facts.size = NT_SIZE_UNKNOWN;
    nt_status status = version_token ? recall(self, version_token) : NT_OK;
    if (status != NT_OK) {
        nt_origin_destroy(self);
        return status;
    }
    nt_net_enrol(net, self);
    *origin = self;
    return NT_OK;
}

void nt_origin_free(nt_origin *origin)
{
    if (origin)
        nt_net_retire(origin->net, origin);
}

void nt_origin_destroy(nt_origin *origin)
{
    nt_exchange_close(origin->parked);
    clear_facts(origin);
    nt_cookies_free(origin->cookies);
    free(origin->target);
    free(origin);
}

const nt_version_facts *nt_origin_facts(const nt_origin *origin)
{
    return &origin->facts;
}

uint64_t nt_origin_wait_ns(const nt_origin *origin)
{
    return origin->wait_ns;
}

bool nt_origin_ignores_range(const nt_origin *origin)
{
    return origin->streamer != NULL;
}

void nt_origin_note_ranges(nt_origin *origin, const nt_reply *reply)
{
    if (reply->status == 206)
        origin->forgivable_wholes = 4;
    else if (!origin->forgivable_wholes &&
             nt_slice_is(nt_reply_field(reply, "Accept-Ranges"), "bytes"))
        origin->forgivable_wholes = 2;
}

nt_status nt_origin_set_target(nt_origin *origin, const char *url)
{
    char *copy = url ? nt_text_format("%s", url) : NULL;
    if (url && !copy)
        return nt_failure();
    free(origin->target);
    origin->target = copy;
    origin->is_indirect = url;
    origin->generation++;
    nt_origin_release_waiters(origin, NULL);
    return NT_OK;
}

void nt_origin_forget_target(nt_origin *origin, uint64_t generation)
{
    if (generation == origin->generation) {
        free(origin->target);
        origin->target = NULL;
    }
}

void nt_origin_release_waiters(nt_origin *origin, const nt_error *refusal)
{
    origin->finder = NULL;
    if (!nt_list_is_empty(&origin->waiters))
        nt_net_wake(origin->net);
    NT_LIST_FOR_EACH (nt_transfer, each, &origin->waiters, waiting) {
        nt_list_remove(&each->waiting);
        each->resume_ms = 0;
        if (refusal) {
            each->verdict = NT_STEP_FAIL;
            each->cause = *refusal;
        }
    }
}
