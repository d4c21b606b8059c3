#include "cache/fetch/fetcher.h"

#include <inttypes.h>

#include "cache/fetch/disk_credit.h"
#include "cache/fetch/evict_listener.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/memory_reclaim.h"
#include "cache/fetch/placement.h"
#include "cache/fetch/plan.h"
#include "cache/fetch/request.h"
#include "cache/store/blocks.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    TOUCH_CONNECTIONS =
        16, /* beyond NT_CONNECTIONS, so that an access never queues behind a scan */
    MIN_LEAD_BLOCKS = 2048,
    STEPS_IN_A_TURN = 512, /* a long prefetch of what is cached must not hold up accesses */
    FILES_IN_A_TURN = 32,  /* beyond those that have requests */
    POLL_OTHERS_MS = 2,    /* nothing tells us when another process has marked a block */
    RECHECK_DEFERRED_MS = 20
};

static struct {
    uint64_t next_start_ns; /* for NT_BANDWIDTH */
    unsigned fills;
    uint64_t fill_began_us;
} fetcher;

static void hide_what_is_not_being_read(void)
{
    NT_EACH_FILE (file)
        nt_remote_file_let_go(file, NT_ALL_BLOCKS, false);
}

void nt_fetcher_start(void)
{
    nt_disk_credit_start(&nt_open_files.store, hide_what_is_not_being_read);
}

static bool ignores_range(const nt_remote_file *file)
{
    return file->origin && nt_origin_ignores_range(file->origin);
}

void nt_fetcher_want(nt_remote_file *file, nt_span span, nt_priority priority)
{
    if (file->whole)
        return;
    nt_spans_add(&file->queue.wanted[priority], nt_span_meet(span, nt_span_of(0, file->blocks)));
    nt_fetch_queue_schedule(&file->queue, false);
}

void nt_fetcher_prefetch(nt_remote_file *file, nt_span span)
{
    uint64_t capacity = nt_placement_capacity_blocks(file);
    uint64_t room = nt_less(capacity - capacity / 8, file->queue.wanted[NT_AHEAD].blocks);
    nt_fetcher_want(file, nt_span_head(span, room), NT_AHEAD);
}

uint64_t nt_fetcher_lead_blocks(const nt_remote_file *file)
{
    return nt_min(nt_max(nt_site_pace(file->site).window_blocks, MIN_LEAD_BLOCKS),
                  nt_placement_capacity_blocks(file) / 8 * 5);
}

uint64_t nt_fetcher_window_blocks(const nt_remote_file *file)
{
    /* The window also sets the steps in which a scan is mapped, and a warm one uses no network. */
    uint64_t most = file->queue.has_fetched ? nt_site_pace(file->site).window_blocks
                                            : nt_option(NT_OPT_READ_AHEAD)->number / NT_BLOCK_BYTES;
    return nt_min(nt_fetcher_lead_blocks(file), most);
}

void nt_fetcher_observe(nt_remote_file *file, nt_span span)
{
    nt_profile_file_observe(&file->profile_file, span);
    for (;;) {
        nt_span next = nt_replay_next(&file->profile_file.replay, nt_fetcher_window_blocks(file));
        if (nt_span_is_empty(next))
            return;
        nt_stats_add(NT_STAT_AHEAD_PROFILE_BYTES, nt_span_bytes_in(next, file->size));
        nt_fetcher_want(file, next, NT_AHEAD);
    }
}

void nt_fetcher_begin_fill(void)
{
    nt_disk_credit_reconsider();
    if (fetcher.fills++ == 0)
        fetcher.fill_began_us = nt_wall_us();
}

void nt_fetcher_end_fill(void)
{
    if (--fetcher.fills == 0)
        fetcher.fill_began_us = 0;
}

static bool link_is_full(const nt_remote_file *file, nt_span span, nt_priority priority)
{
    const nt_site *site = file->site;
    nt_pace pace = nt_site_pace(site);
    if (ignores_range(file) && !nt_list_is_empty(&file->queue.requests))
        return true;
    uint64_t extra = priority == NT_TOUCHED ? TOUCH_CONNECTIONS : 0;
    if (nt_requests_count() >= nt_remote_files_connections() + extra ||
        site->requests >= pace.requests + extra ||
        (priority != NT_TOUCHED && nt_span_count(span) >= NT_BULK_BLOCKS &&
         (site->flying_blocks >= pace.flight_blocks ||
          (pace.streams && site->requests >= pace.streams))))
        return true;
    if (nt_now_ns() >= fetcher.next_start_ns)
        return false;
    nt_stats_add(NT_STAT_AHEAD_HELD_BANDWIDTH, 1);
    nt_inbox_alarm(nt_div_up(fetcher.next_start_ns, 1000000));
    return true;
}

static uint64_t request_blocks(const nt_remote_file *file, nt_priority priority)
{
    nt_pace pace = nt_site_pace(file->site);
    uint64_t backlog = file->queue.stalled || pace.streams
                           ? file->queue.wanted[priority].blocks + file->site->flying_blocks
                           : NT_MAX_BLOCKS;
    uint64_t blocks = nt_plan_request_blocks(pace, backlog, nt_placement_capacity_blocks(file));
    uint64_t rate = nt_option(NT_OPT_BANDWIDTH)->number;
    return rate ? nt_clamp(rate / 16 / NT_BLOCK_BYTES, 1, blocks) : blocks;
}

static void pay_for_bandwidth(uint64_t bytes)
{
    uint64_t rate = nt_option(NT_OPT_BANDWIDTH)->number;
    if (rate == 0)
        return;
    /* A start that came a little late does not push back the next. */
    uint64_t from_ns = nt_max(fetcher.next_start_ns, nt_less(nt_now_ns(), 5000000));
    fetcher.next_start_ns = from_ns + bytes * 1000000000 / rate;
}

bool nt_fetcher_can_read_exactly(const nt_remote_file *file)
{
    return !file->whole && !ignores_range(file) && !nt_locator_is_offline(file->locator);
}

bool nt_fetcher_admit(const nt_remote_file *file, uint64_t bytes)
{
    if (link_is_full(file, NT_NO_BLOCKS, NT_AWAITED))
        return false;
    pay_for_bandwidth(bytes);
    return true;
}

/* The next step for the file, given what the store, the copies and the requests hold. */
static nt_plan_step plan(nt_remote_file *file, nt_priority priority)
{
    const nt_spans *wanted = &file->queue.wanted[priority];
    uint64_t most = request_blocks(file, priority);
    nt_span reach = nt_span_head((nt_span){wanted->items[0].first, file->blocks}, most);
    nt_spans held = {0};
    if (file->entry)
        nt_blocks_find(file->entry, reach, &held);
    NT_EACH_RUN (run, &file->queue.taken_over, reach)
        nt_spans_remove(&held, run);
    nt_span on_disk = nt_spans_first(&held, reach);

    nt_plan_step step = {NT_NO_BLOCKS, false};
    if (nt_spans_add_all(&held, &file->memory.copied, reach) &&
        nt_requests_add_spans(file, reach, &held))
        step = nt_plan_next(wanted, &held, most);
    nt_spans_clear(&held);

    /* Keep it from being evicted just before its reader comes. */
    if (step.held && priority != NT_TOUCHED && on_disk.first == step.span.first &&
        !nt_span_is_empty(on_disk)) {
        step.span = nt_span_meet(step.span, on_disk);
        nt_blocks_stamp(file->entry, step.span, true);
    }
    return step;
}

static void fail_offline(nt_remote_file *file, nt_span span)
{
    uint64_t from = span.first * NT_BLOCK_BYTES;
    if (!file->entry && file->no_entry.status != NT_ERR_NOT_FOUND) {
        nt_remote_file_fail(file, span,
                            nt_fail(NT_ERR_OFFLINE,
                                    "we are offline, and the cache cannot be used for %s: %s",
                                    nt_remote_file_name(file), file->no_entry.message));
        return;
    }
    nt_remote_file_fail(file, span,
                        nt_fail(NT_ERR_OFFLINE,
                                "bytes %" PRIu64 " to %" PRIu64 " of %s are not cached, and we are "
                                "offline (unset NT_OFFLINE and HF_HUB_OFFLINE to fetch them)",
                                from, from + nt_span_bytes_in(span, file->size) - 1,
                                nt_remote_file_name(file)));
}

/* Returns the blocks, from the start of `span`, that have been dealt with. */
static nt_span request(nt_remote_file *file, nt_span span, nt_priority priority)
{
    if (nt_locator_is_offline(file->locator)) {
        if (priority != NT_AHEAD)
            fail_offline(file, span);
        return span;
    }
    file->queue.has_fetched = true;
    nt_profile_file_go_cold(&file->profile_file, &nt_open_files.store, nt_remote_file_name(file),
                            file->blocks);
    nt_placement place =
        nt_placement_find(file, &span, priority != NT_AHEAD, fetcher.fill_began_us);
    if (place == NT_PLACE_NOT_YET)
        return NT_NO_BLOCKS;
    if (place == NT_PLACE_CLAIMED) {
        nt_spans_add(&file->queue.deferred, span);
        return span;
    }
    nt_spans_remove(&file->queue.deferred, span);
    nt_status status = nt_request_start(file, span, priority, place == NT_PLACE_MEMORY);
    if (status == NT_OK)
        pay_for_bandwidth(nt_span_bytes(span));
    else
        nt_remote_file_fail(file, span, status);
    return span;
}

/* False if the file can do no more at this priority for now. */
static bool take_step(nt_remote_file *file, nt_priority priority)
{
    nt_spans *wanted = &file->queue.wanted[priority];
    if (wanted->count == 0 || (file->entry && file->entry->damaged) ||
        (priority == NT_AHEAD && nt_memory_reclaim_is_waiting()))
        return false;
    nt_plan_step step = plan(file, priority);
    if (nt_span_is_empty(step.span) || (!step.held && link_is_full(file, step.span, priority)))
        return false;
    if (step.held && priority != NT_AHEAD && !nt_requests_bring(file, step.span.first))
        nt_inbox_alarm(nt_now_ms() + 1); /* it came after its reader looked */
    if (step.held)
        nt_spans_remove(&file->queue.deferred, step.span);
    nt_span done = step.held ? step.span : request(file, step.span, priority);
    nt_spans_remove(wanted, done);
    return !nt_span_is_empty(done);
}

/* One reply, read from front to back, has to serve everybody. If the file fits, take all of it. */
static void merge_wants(nt_remote_file *file)
{
    uint64_t capacity = nt_placement_capacity_blocks(file);
    if (!file->queue.swept && file->blocks <= capacity - capacity / 8)
        nt_fetcher_want(file, NT_ALL_BLOCKS, NT_AWAITED);
    file->queue.swept = true;
    nt_spans_add_all(&file->queue.wanted[NT_AWAITED], &file->queue.wanted[NT_TOUCHED],
                     NT_ALL_BLOCKS);
    nt_spans_add_all(&file->queue.wanted[NT_AWAITED], &file->queue.wanted[NT_AHEAD], NT_ALL_BLOCKS);
    nt_spans_clear(&file->queue.wanted[NT_TOUCHED]);
    nt_spans_clear(&file->queue.wanted[NT_AHEAD]);
}

static void drop_wants(nt_remote_file *file)
{
    for (nt_priority priority = 0; priority < NT_PRIORITIES; priority++)
        nt_spans_clear(&file->queue.wanted[priority]);
    nt_spans_clear(&file->queue.deferred);
}

void nt_fetcher_release(nt_remote_file *file)
{
    if (!nt_list_is_empty(&file->viewers))
        return;
    drop_wants(file);
    nt_requests_cancel(file);
    nt_profile_file_save(&file->profile_file, &nt_open_files.store, nt_remote_file_name(file));
    if (nt_list_is_empty(&file->queue.requests))
        nt_remote_file_close(file);
    else
        nt_fetch_queue_schedule(&file->queue, true);
}

static void prepare(nt_remote_file *file)
{
    nt_spans_clear(&file->queue.failed);
    file->queue.starved = false;
    if (nt_list_is_empty(&file->viewers)) {
        nt_fetcher_release(file);
        return;
    }
    if (file->entry && file->entry->damaged)
        nt_requests_cancel(file);

    /* Whoever claimed them may have died, or given up. */
    if (file->queue.stalled && file->queue.deferred.count > 0 &&
        nt_now_ms() >= file->queue.recheck_ms) {
        nt_spans_add_all(&file->queue.wanted[NT_AHEAD], &file->queue.deferred, NT_ALL_BLOCKS);
        file->queue.recheck_ms = nt_now_ms() + RECHECK_DEFERRED_MS;
    }
    if (ignores_range(file))
        merge_wants(file);
    if (file->queue.stalled || nt_fetch_queue_has_wants(&file->queue) ||
        (file->entry && file->entry->damaged))
        nt_remote_file_attach(file);
}

void nt_fetcher_pump(void)
{
    nt_sites_sample(nt_open_files.net ? nt_net_threads(nt_open_files.net) : 1);
    bool more_files = nt_fetch_queues_admit(
        nt_min(nt_requests_count() + FILES_IN_A_TURN, nt_attachment_capacity() / 4 * 3));
    NT_EACH_ACTIVE_FILE (file)
        prepare(file);

    /* The files take turns, so that the headers of many shards come together. */
    unsigned steps = 0;
    for (nt_priority priority = 0; priority < NT_PRIORITIES; priority++) {
        for (unsigned before = UINT_MAX; steps != before && steps < STEPS_IN_A_TURN;) {
            before = steps;
            NT_EACH_ACTIVE_FILE (file)
                steps += take_step(file, priority);
        }
    }
    if (steps >= STEPS_IN_A_TURN || (more_files && steps > 0))
        nt_inbox_alarm(0);

    NT_EACH_ACTIVE_FILE (file) {
        if (file->queue.stalled && file->queue.deferred.count > 0)
            nt_inbox_alarm(nt_now_ms() + POLL_OTHERS_MS);
        file->queue.stalled = file->queue.overdue = false;
        if (!ignores_range(file))
            nt_requests_preempt(file);
        if (!nt_list_is_empty(&file->viewers) && nt_fetch_queue_retire(&file->queue) && more_files)
            nt_inbox_alarm(0);
    }
    if (nt_requests_count() > 0)
        nt_inbox_alarm(nt_now_ms() + NT_SLOW_LINK_SAMPLE_MS);
    nt_disk_credit_tick();
}

void nt_fetcher_settle(void)
{
    NT_EACH_FILE (file) {
        drop_wants(file);
        nt_requests_cancel(file); /* whoever still waits asks again */
        nt_profile_file_save(&file->profile_file, &nt_open_files.store, nt_remote_file_name(file));
    }
}

bool nt_fetcher_is_idle(void)
{
    return nt_requests_count() == 0 && nt_disk_credit_is_idle();
}

void nt_fetcher_stop(void)
{
    nt_disk_credit_stop();
    nt_evict_listener_stop();
    if (nt_open_files.net)
        nt_net_stop(nt_open_files.net);
    nt_open_files.net = NULL;
    fetcher.next_start_ns = 0;
}

void nt_fetcher_forget(bool inherited)
{
    nt_open_files.net = NULL;
    fetcher.fills = 0;
    fetcher.fill_began_us = 0;
    nt_disk_credit_forget(inherited);
    nt_evict_listener_forget(inherited);
    NT_EACH_FILE (file) {
        nt_requests_forget(file);
        nt_remote_file_forget(file, inherited);
    }
}
