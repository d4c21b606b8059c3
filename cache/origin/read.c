/* Reading over HTTP: a range of one version, or a whole file from one reply. */
#include <inttypes.h>

#include "cache/origin/net.h"
#include "cache/origin/state.h"
#include "common/log.h"

enum {
    FAILURES_A_TARGET = 4 /* after which the host that we were sent to may be the trouble */
};

static nt_step send_read(nt_transfer *transfer)
{
    nt_origin *origin = transfer->origin;
    const nt_service *service = transfer->locator->service;
    unsigned failures = transfer->failures + transfer->stalls;
    if (failures && failures % FAILURES_A_TARGET == 0 && !transfer->has_renewed)
        nt_origin_forget_target(origin, transfer->generation);

    if (origin->is_indirect && !origin->target) {
        if (origin->finder && origin->finder != transfer) {
            transfer->has_renewed = service->resolve;
            transfer->resume_ms = NT_NEVER;
            nt_list_append(&origin->waiters, &transfer->waiting);
            return NT_STEP_WAIT;
        }
        origin->finder = transfer;
        transfer->has_renewed = true;
        if (service->resolve) {
            transfer->task = service->resolve;
            return NT_STEP_AGAIN;
        }
    }
    bool is_ranged = transfer->job->kind == NT_JOB_READ;
    transfer->is_head = false;
    transfer->range_start = transfer->position;
    transfer->range_end = is_ranged ? transfer->end : 0;
    transfer->generation = origin->generation;
    return nt_transfer_send(transfer, origin->target ? nt_slice_dup(nt_slice_of(origin->target))
                                                     : service->file_url(origin));
}

/* A target that refuses, or shows something else, may only have expired. */
static bool renew(nt_transfer *transfer)
{
    if (!transfer->origin->is_indirect || transfer->has_renewed)
        return false;
    nt_origin_forget_target(transfer->origin, transfer->generation);
    transfer->is_retry = true;
    return true;
}

/* What to do about a reply that failed its check. */
static nt_step reject(nt_transfer *transfer)
{
    if (renew(transfer))
        return NT_STEP_AGAIN;
    return nt_last_status() == NT_ERR_CHANGED ? NT_STEP_FAIL : NT_STEP_DOUBT;
}

/* Some origins answer HEAD themselves, and send GET on to their storage. The first such reply whose
 * validator holds says where that is. */
static nt_status check_reply(nt_transfer *transfer, nt_content_range *extent)
{
    nt_origin *origin = transfer->origin;
    nt_file_version trial = origin->version;
    if (transfer->redirects && !origin->is_indirect && !trial.alias &&
        (trial.proof == NT_PROOF_TAG || trial.proof == NT_PROOF_DATE))
        trial.alias = nt_version_target(transfer->url, trial.seed);
    nt_status status = nt_version_check(&trial, &transfer->exchange->reply, transfer->url,
                                        transfer->position, extent);
    if (status == NT_OK)
        origin->version.alias = trial.alias;
    return status;
}

static nt_step accept_payload(nt_transfer *transfer, nt_content_range extent)
{
    nt_origin *origin = transfer->origin;
    nt_exchange *exchange = transfer->exchange;
    nt_file_version *version = &origin->version;
    if (version->proof == NT_PROOF_ADDRESS && !version->tag[0] &&
        nt_version_place(transfer->url) == version->place)
        nt_slice_copy(nt_version_tag(&exchange->reply), version->tag, sizeof version->tag);
    if (!transfer->locator->service->resolve &&
        (transfer->redirects || origin->finder == transfer) &&
        nt_origin_set_target(origin, transfer->redirects ? transfer->url : NULL) != NT_OK)
        return NT_STEP_FAIL;
    exchange->is_payload = true;
    exchange->position = extent.start;
    exchange->end = extent.end;
    return NT_STEP_WAIT;
}

static nt_step conclude_refusal(nt_transfer *transfer)
{
    const nt_reply *reply = &transfer->exchange->reply;
    nt_content_range extent;
    if (reply->status == 416) {
        (void)check_reply(transfer, &extent);
        return reject(transfer);
    }
    bool is_lasting = reply->status >= 400 && nt_retry_meaning(reply->status) != NT_ERR_NETWORK;
    return is_lasting && renew(transfer) ? NT_STEP_AGAIN : NT_STEP_USUAL;
}

/* A range. */

static nt_step attempt_range(nt_transfer *transfer)
{
    nt_origin *origin = transfer->origin;
    nt_exchange *parked = origin->parked;
    if (transfer->position == transfer->end)
        return NT_STEP_DONE;
    if (nt_transfer_check_plan(transfer) != NT_STEP_WAIT)
        return NT_STEP_FAIL;

    origin->parked = NULL;
    if (parked && !parked->is_over && parked->position <= transfer->position) {
        nt_exchange_adopt(parked, transfer);
        return NT_STEP_WAIT;
    }
    nt_exchange_close(parked);
    return send_read(transfer);
}

static nt_step discover_ignored_range(nt_transfer *transfer)
{
    nt_origin *origin = transfer->origin;
    origin->streamer = transfer->thread;
    nt_warn("%s: the origin ignores Range, so the file is streamed from its start",
            transfer->locator->name);
    nt_net_wake(origin->net); /* its other reads are to end too */
    return nt_transfer_check_plan(transfer);
}

static nt_step take_range_head(nt_transfer *transfer)
{
    nt_origin *origin = transfer->origin;
    const nt_reply *reply = &transfer->exchange->reply;
    nt_content_range extent;
    if (nt_transfer_check_plan(transfer) != NT_STEP_WAIT)
        return NT_STEP_FAIL;
    if (check_reply(transfer, &extent) != NT_OK)
        return reject(transfer);

    bool is_stream = reply->status == 200 && !nt_reply_field(reply, "Content-Range").length &&
                     (transfer->position > 0 || transfer->end < origin->version.size);
    if (is_stream && !origin->streamer && transfer->wholes++ < origin->forgivable_wholes)
        return nt_step_with(NT_STEP_RETRY, NT_ERR_PROTOCOL,
                            "the origin answers a range with the whole file");
    nt_origin_note_ranges(origin, reply);
    nt_step step = accept_payload(transfer, extent);
    transfer->exchange->is_stream = is_stream && step == NT_STEP_WAIT;
    if (transfer->exchange->is_stream && !origin->streamer)
        return discover_ignored_range(transfer);
    return step;
}

static nt_step conclude_range(nt_transfer *transfer)
{
    const nt_exchange *exchange = transfer->exchange;
    if (!exchange->is_payload)
        return conclude_refusal(transfer);
    if (transfer->position == transfer->end)
        return NT_STEP_DONE;
    /* A 206 may hold less than was asked. */
    return transfer->position == exchange->end ? NT_STEP_AGAIN : nt_transfer_broke(transfer);
}

const nt_task nt_read_task = {
    .attempt = attempt_range, .take_head = take_range_head, .conclude = conclude_range};

/* The whole file. */

static nt_step take_whole_head(nt_transfer *transfer)
{
    const nt_file_version *version = &transfer->origin->version;
    const nt_reply *reply = &transfer->exchange->reply;
    nt_content_range extent;
    nt_status status = version->proof == NT_PROOF_NONE ? nt_version_check_form(reply, &extent)
                                                       : check_reply(transfer, &extent);
    if (status != NT_OK)
        return reject(transfer);
    if (extent.size == NT_SIZE_UNKNOWN && reply->status == 200)
        extent.size = extent.end = version->size;
    if (extent.start != 0 || extent.end != extent.size)
        return nt_step_with(NT_STEP_DOUBT, NT_ERR_PROTOCOL, "the origin sends only a part of it");
    if (version->size != NT_SIZE_UNKNOWN && extent.size != version->size)
        return nt_step_with(NT_STEP_DOUBT, NT_ERR_CHANGED,
                            "it has changed on the origin, from %" PRIu64 " to %" PRIu64 " bytes",
                            version->size, extent.size);
    return accept_payload(transfer, extent);
}

static nt_step conclude_whole(nt_transfer *transfer)
{
    const nt_exchange *exchange = transfer->exchange;
    if (!exchange->is_payload)
        return conclude_refusal(transfer);
    if (exchange->result == NT_HTTP_COMPLETE &&
        (exchange->end == NT_SIZE_UNKNOWN || transfer->position == exchange->end))
        return NT_STEP_DONE;
    nt_step step = nt_transfer_broke(transfer);
    if (transfer->position == 0)
        return step;
    return nt_step_with(NT_STEP_FAIL, NT_ERR_NETWORK, "%s", nt_last_error());
}

const nt_task nt_whole_task = {
    .attempt = send_read, .take_head = take_whole_head, .conclude = conclude_whole};
