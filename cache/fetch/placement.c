#include "cache/fetch/placement.h"

#include "cache/fetch/disk_credit.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/request.h"
#include "cache/store/blocks.h"
#include "common/log.h"
#include "common/stats/stats.h"
#include "common/units.h"

static bool can_write(const nt_remote_file *file)
{
    return file->entry && file->entry->writable;
}

/* Such a cache would be slower than none, if blocks had to pass through it. So it keeps what fits,
 * and gives up only what is stale. The rest go to memory. */
static bool is_smaller_than_memory(void)
{
    return nt_disk_credit_limit_bytes() < nt_memory_blocks_capacity_bytes();
}

uint64_t nt_placement_capacity_blocks(const nt_remote_file *file)
{
    uint64_t disk_bytes = can_write(file) || file->is_dormant ? nt_disk_credit_capacity_bytes() : 0;
    return nt_max(disk_bytes, nt_memory_blocks_capacity_bytes()) / NT_BLOCK_BYTES;
}

static nt_disk_credit_answer take_credit(nt_remote_file *file, nt_span *span, bool urgent,
                                         uint64_t stale_before_us)
{
    bool is_fill = stale_before_us != 0;
    nt_disk_credit_need need = {.urgent = urgent,
                                .stale_only = !is_fill && is_smaller_than_memory()};
    /* Blocks that go to memory leave no stamps, so the file's last use stands in for theirs. */
    if (need.stale_only)
        stale_before_us = file->entry->used_before_ns / 1000;
    need.horizon_us = nt_max(nt_blocks_last_read_us(file->entry, span->first), stale_before_us);
    nt_disk_credit_answer answer = nt_disk_credit_take(span, need);
    bool is_late =
        nt_disk_credit_is_behind() || (urgent && file->queue.overdue && nt_disk_credit_is_tight());
    return answer == NT_DISK_CREDIT_SOON && is_late && !is_fill ? NT_DISK_CREDIT_NONE : answer;
}

/* NT_PLACE_MEMORY here means "not in the store", with this thread's error saying why. */
static nt_placement find_in_store(nt_remote_file *file, nt_span *span, bool urgent,
                                  uint64_t stale_before_us)
{
    if (!can_write(file)) {
        nt_error_raise(&file->no_entry);
        return NT_PLACE_MEMORY;
    }
    bool take_over = nt_spans_has(&file->queue.taken_over, span->first);
    nt_span ours = take_over ? nt_spans_first(&file->queue.taken_over, *span)
                             : nt_blocks_first_unclaimed(file->entry, *span);
    if (nt_span_is_empty(ours) || ours.first > span->first) {
        span->end = nt_span_is_empty(ours) ? span->end : ours.first;
        return NT_PLACE_CLAIMED;
    }
    *span = ours;

    nt_disk_credit_answer answer = take_credit(file, span, urgent, stale_before_us);
    if (answer == NT_DISK_CREDIT_SOON)
        return NT_PLACE_NOT_YET;
    if (answer == NT_DISK_CREDIT_TAKEN) {
        nt_status status = nt_blocks_claim(file->entry, *span, take_over);
        if (status == NT_OK)
            return NT_PLACE_STORE;
        nt_disk_credit_return(nt_disk_credit_cost(*span));
        if (status == NT_ERR_FORMAT || (status == NT_ERR_BUSY && !take_over)) {
            nt_inbox_alarm(0); /* a repair, or a lost race: look again */
            return NT_PLACE_NOT_YET;
        }
        if (status == NT_ERR_BUSY) {
            nt_error_set(status, "another process has stopped while it evicted from the cache");
            return NT_PLACE_MEMORY;
        }
        nt_disk_credit_back_off();
    }
    nt_error_set(NT_ERR_NO_SPACE, "%s", nt_disk_credit_last_refusal());
    return NT_PLACE_MEMORY;
}

/* Another process may have fetched, marked and unclaimed them since the plan was made. */
static bool came_meanwhile(nt_remote_file *file, nt_span span)
{
    nt_spans present = {0};
    if (!nt_spans_has(&file->queue.taken_over, span.first))
        nt_blocks_find(file->entry, span, &present);
    bool came = present.count > 0;
    nt_spans_clear(&present);
    if (came) {
        nt_blocks_unclaim(file->entry, span);
        nt_disk_credit_return(nt_disk_credit_cost(span));
        nt_inbox_alarm(0);
    }
    return came;
}

/* Narrows `*span` to blocks that all bypass the disk, or of which none does. */
static bool is_bypassing(const nt_remote_file *file, nt_span *span)
{
    bool bypasses = nt_spans_has(&file->memory.bypassing, span->first);
    *span = (bypasses ? nt_spans_first : nt_spans_first_gap)(&file->memory.bypassing, *span);
    return bypasses;
}

nt_placement nt_placement_find(nt_remote_file *file, nt_span *span, bool urgent,
                               uint64_t stale_before_us)
{
    /* A fill asks for the disk, and a reader who waits takes it rather than fail. */
    if (stale_before_us == 0 && is_bypassing(file, span)) {
        if (nt_memory_blocks_take(file, span, urgent) == NT_OK)
            return NT_PLACE_MEMORY;
        if (!urgent) {
            nt_stats_add(NT_STAT_AHEAD_HELD_ROOM, 1);
            return NT_PLACE_NOT_YET;
        }
    }

    nt_placement place = find_in_store(file, span, urgent, stale_before_us);
    if (place == NT_PLACE_STORE && came_meanwhile(file, *span))
        return NT_PLACE_NOT_YET;
    if (place != NT_PLACE_MEMORY)
        return place;

    /* Memory is no use to a fill. What is on its way may be all that stands in the way of more. */
    if (stale_before_us != 0 && can_write(file) && (!urgent || nt_requests_count() > 0))
        return NT_PLACE_NOT_YET;

    /* A store that is full of blocks not yet read has read far enough ahead, unless we are late. */
    nt_error no_disk;
    nt_error_save(&no_disk, nt_failure());
    bool worth_memory = urgent || file->queue.stalled || !can_write(file) ||
                        is_smaller_than_memory() || nt_disk_credit_is_behind();
    nt_status status = worth_memory ? nt_memory_blocks_take(file, span, urgent) : NT_ERR_NO_SPACE;
    if (status == NT_OK && nt_store_is_wanted() && (!can_write(file) || nt_disk_credit_is_stuck()))
        nt_warn_once("%s; the run goes on, but %s (%s) bypasses the disk cache, and is not kept "
                     "for the next",
                     no_disk.message, nt_remote_file_name(file), NT_SIZE(file->size));
    if (status == NT_OK)
        return NT_PLACE_MEMORY;

    if (urgent) {
        file->queue.starved = true;
        nt_error_save(&file->queue.failure,
                      nt_fail(status, "there is no space for a block of %s: %s; and %s",
                              nt_remote_file_name(file), no_disk.message, nt_last_error()));
    } else {
        nt_stats_add(NT_STAT_AHEAD_HELD_ROOM, 1);
    }
    return NT_PLACE_NOT_YET;
}
