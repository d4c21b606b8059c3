#include "cache/fetch/block_wait.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "cache/fetch/fetcher.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/request.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    LOOK_AGAIN_MS = 50,
    QUIET_CLAIM_MS = 2000, /* a claim is ignored after this long if nothing is being written, */
    BUSY_CLAIM_MS = 10000, /* and after this long in any case */
    OVERDUE_MS = 300,
    DESPERATE_MS = 600,
    STARVED_MS = 2000
};

static bool is_queued(const nt_remote_file *file, uint64_t block)
{
    for (nt_priority priority = 0; priority < NT_PRIORITIES; priority++) {
        if (nt_spans_has(&file->queue.wanted[priority], block))
            return true;
    }
    return false;
}

static bool is_quiet(const nt_entry *entry, uint64_t for_ms)
{
    struct stat data;
    if (fstat(entry->data_fd, &data) < 0)
        return true;
    uint64_t changed_ms =
        (uint64_t)data.st_ctim.tv_sec * 1000 + (uint64_t)data.st_ctim.tv_nsec / 1000000;
    return changed_ms + for_ms < nt_wall_us() / 1000;
}

/* Whoever stands in our way may have been stopped. Its other claims are then no better. */
static void take_over_if_due(nt_remote_file *file, nt_span demand, uint64_t waited_ms)
{
    uint64_t max_ms = nt_option(NT_OPT_TIMEOUT)->number / 2;
    uint64_t quiet_ms = nt_min(QUIET_CLAIM_MS, max_ms);
    if (!file->entry || waited_ms < quiet_ms ||
        nt_spans_has(&file->queue.taken_over, demand.first) ||
        (waited_ms < nt_min(BUSY_CLAIM_MS, max_ms) && !is_quiet(file->entry, quiet_ms / 2)))
        return;
    nt_spans_add(&file->queue.taken_over, nt_span_head(demand, 1));
    nt_spans_add_all(&file->queue.taken_over, &file->queue.deferred, NT_ALL_BLOCKS);
    file->queue.recheck_ms = 0;
    nt_stats_add(NT_STAT_CACHE_TAKEOVERS, 1);
}

nt_status nt_block_wait_poll(nt_block_wait *block_wait, nt_remote_file *file, nt_span demand,
                             nt_priority priority, nt_span also)
{
    uint64_t block = demand.first;
    uint64_t now_ms = nt_now_ms();
    bool first_turn = block_wait->hopeful_ms == 0 || block_wait->block != block;
    if (first_turn)
        *block_wait = (nt_block_wait){block, now_ms, now_ms, 0};
    file->queue.stalled = true;
    nt_fetch_queue_schedule(&file->queue, true);
    if (nt_spans_has(&file->queue.failed, block))
        return nt_error_raise(&file->queue.failure);
    if (nt_requests_await(file, block)) { /* which has a deadline of its own */
        *block_wait = (nt_block_wait){block, block_wait->began_ms, now_ms, 0};
        return NT_OK;
    }

    file->queue.overdue |= now_ms - block_wait->began_ms > OVERDUE_MS;
    bool queued = is_queued(file, block);
    if (!queued && !nt_spans_has(&file->queue.deferred, block))
        nt_fetcher_want(file, also, NT_AHEAD);
    nt_fetcher_want(file, demand, priority);
    if (file->site->slow_link.requests > 0) /* where its turn could be minutes away */
        nt_fetcher_want(file, nt_span_head(demand, NT_BULK_BLOCKS), NT_TOUCHED);
    nt_inbox_alarm(now_ms + LOOK_AGAIN_MS);

    if (file->queue.starved) {
        block_wait->starved_ms = block_wait->starved_ms ? block_wait->starved_ms : now_ms;
        if (now_ms - block_wait->starved_ms > STARVED_MS)
            return nt_error_raise(&file->queue.failure);
    } else if (queued && (nt_requests_count() > 0 || nt_option(NT_OPT_BANDWIDTH)->number > 0)) {
        *block_wait = (nt_block_wait){block, block_wait->began_ms, now_ms, 0};
    }

    uint64_t waited_ms = now_ms - block_wait->hopeful_ms;
    take_over_if_due(file, demand, waited_ms);
    if (waited_ms > nt_option(NT_OPT_TIMEOUT)->number + STARVED_MS)
        return nt_fail(NT_ERR_TIMEOUT,
                       "the cache in %s has not answered for %" PRIu64 " s (see NT_TIMEOUT) while "
                       "we waited for %s",
                       nt_open_files.store.root.text, waited_ms / 1000, nt_remote_file_name(file));
    return NT_OK;
}

bool nt_block_wait_is_desperate(const nt_block_wait *block_wait)
{
    return block_wait->starved_ms != 0 && nt_now_ms() - block_wait->starved_ms > DESPERATE_MS;
}
