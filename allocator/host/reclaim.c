#include "allocator/host/reclaim.h"

#include <stdio.h>

#include "allocator/core/point.h"
#include "allocator/host/host.h"
#include "allocator/pool/pool.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/budget.h"

enum {
    MAX_TIMEOUT_MS = 1000 /* step 3 */
};

const nt_tier *_Atomic nt_upper_tier;

static uint64_t pending_bytes_of(const struct nt_device *device)
{
    return nt_upper_tier ? nt_upper_tier->pending_bytes(device) : 0;
}

/* ---- Errors */

nt_use_text nt_describe_use(nt_tally *tally, uint64_t pending_bytes)
{
    nt_use_text made;
    char tags[256];
    nt_tally_describe(tally, tags, sizeof tags);
    if (pending_bytes > 0)
        (void)snprintf(made.text, sizeof made.text,
                       "%s is freed, but its streams have not finished; largest tags: %s",
                       NT_SIZE(pending_bytes), tags);
    else
        (void)snprintf(made.text, sizeof made.text, "largest tags: %s", tags);
    return made;
}

static void tally_heap(const nt_point_view *view, void *tally)
{
    if (nt_source_is_heap(view->source))
        nt_tally_add(tally, view->tag, view->bytes);
}

nt_status nt_fail_host_limit(uint64_t bytes)
{
    nt_tally tally = {0};
    nt_point_walk(tally_heap, &tally);
    if (nt_upper_tier)
        nt_upper_tier->tally_host_ram(&tally);
    return nt_fail(NT_ERR_NO_MEMORY,
                   "cannot allocate %s: NT_HOST_LIMIT is %s and %s is in use (%s)", NT_SIZE(bytes),
                   NT_SIZE(nt_host_limit_bytes()), NT_SIZE(nt_host_used_bytes()),
                   nt_describe_use(&tally, pending_bytes_of(NULL)).text);
}

nt_status nt_reclaim_fail(const nt_reclaim_state *reclaim, nt_shortage shortage)
{
    return shortage.device ? nt_upper_tier->fail(shortage, reclaim->asked_bytes)
                           : nt_fail_host_limit(reclaim->asked_bytes);
}

/* ---- Steps */

/* What is live leaves no more than this, whatever we do. */
static uint64_t max_bytes(struct nt_device *device)
{
    return device ? nt_upper_tier->max_bytes(device)
                  : nt_less(nt_host_limit_bytes(), nt_stats_get(NT_STAT_ALLOC_BYTES));
}

static uint64_t missing_bytes(nt_shortage shortage)
{
    return shortage.device ? nt_upper_tier->missing_bytes(shortage)
                           : nt_host_missing_bytes(shortage.bytes);
}

static bool trim_device(nt_shortage shortage)
{
    uint64_t bytes = missing_bytes(shortage);
    return bytes == 0 || nt_upper_tier->trim(shortage.device, bytes) > 0;
}

/* Others may take what we free before we can, so freeing anything at all counts as a step. */
static bool trim_host(nt_shortage shortage)
{
    if (nt_this_thread)
        nt_thread_return_credit(nt_this_thread);
    uint64_t bytes = missing_bytes(shortage);
    uint64_t given = nt_host_trim(bytes);
    given += nt_upper_tier ? nt_upper_tier->trim(NULL, nt_less(bytes, given)) : 0;
    if (given > 0)
        return true;
    if (!nt_host_take(shortage.bytes)) /* asks the cache too */
        return false;
    nt_host_give(shortage.bytes);
    return true;
}

void nt_reclaim_extend_wait(nt_reclaim_state *reclaim)
{
    uint64_t timeout_ms = nt_option(NT_OPT_TIMEOUT)->number;
    reclaim->wait_until_ms = nt_now_ms() + nt_min(timeout_ms / 2, MAX_TIMEOUT_MS);
}

/* False if there was no step to take. */
static bool take_step(nt_reclaim_state *reclaim, nt_shortage shortage, nt_status *status)
{
    bool was_in_transit = nt_in_transit > 0;
    size_t retired = 0;
    *status = nt_upper_tier ? nt_upper_tier->retire(&retired) : NT_OK;
    uint64_t pending_bytes = pending_bytes_of(shortage.device);
    if (*status != NT_OK || retired > 0 ||
        (shortage.device ? trim_device(shortage) : trim_host(shortage)))
        return true;
    bool is_coming = was_in_transit || nt_in_transit > 0;
    bool is_worth_waiting = nt_now_ms() < reclaim->wait_until_ms &&
                            (is_coming || pending_bytes >= nt_max(missing_bytes(shortage), 1));
    if (!is_worth_waiting && nt_upper_tier &&
        nt_upper_tier->demote(shortage.device, reclaim->spare_awaited, status)) {
        if (*status == NT_ERR_BUSY) {
            *status = NT_OK;
            nt_pause_between_polls(&reclaim->pauses);
        } else {
            nt_reclaim_extend_wait(reclaim); /* or one slow kernel would empty the device */
        }
        return true;
    }
    if (!is_coming && pending_bytes == 0)
        return false;
    nt_pause_between_polls(&reclaim->pauses);
    return true;
}

nt_status nt_reclaim_check(nt_reclaim_state *reclaim, nt_shortage shortage)
{
    uint64_t now_ms = nt_now_ms();
    if (!reclaim->deadline_ms) {
        reclaim->deadline_ms = now_ms + nt_option(NT_OPT_TIMEOUT)->number;
        nt_reclaim_extend_wait(reclaim);
    }
    if (now_ms >= reclaim->deadline_ms || reclaim->asked_bytes > max_bytes(shortage.device))
        return nt_reclaim_fail(reclaim, shortage);
    return NT_OK;
}

nt_status nt_reclaim_step(nt_reclaim_state *reclaim, nt_shortage shortage)
{
    nt_status status = nt_reclaim_check(reclaim, shortage);
    if (status != NT_OK)
        return status;

    /* Another thread may have made room since the caller looked, so one empty step proves nothing.
     */
    bool found_nothing_before = reclaim->found_nothing;
    reclaim->found_nothing = !take_step(reclaim, shortage, &status);
    return reclaim->found_nothing && found_nothing_before ? nt_reclaim_fail(reclaim, shortage)
                                                          : status;
}
