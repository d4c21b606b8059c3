#include "cache/fetch/memory_blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/fetch/remote_file.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "common/stats/stats.h"
#include "common/units.h"
#include "private/python.h"

#define MAX_BYTES (512 * NT_MIB)

#define MAX_RESERVE_BYTES NT_MIB
#define MAX_SHARED_BLOCKS (INT64_MAX / NT_BLOCK_BYTES)

/* The budget is charged with the larger of the two. */
static _Atomic uint64_t taken_bytes;
static uint64_t reserve_bytes;

static _Atomic uint64_t drawing_bytes; /* perhaps charged already, and not yet among the taken */

static int shared_fd = -1;
static nt_spans ranges;        /* the blocks of it that belong to some file */
static uint64_t shared_blocks; /* its length */

static uint64_t charge_for(uint64_t bytes)
{
    return nt_max(bytes, reserve_bytes);
}

nt_status nt_memory_blocks_reserve(void)
{
    /* At least two blocks: one instruction may read across an edge. */
    uint64_t bytes = nt_clamp(nt_round_down(nt_host_limit_bytes() / 64, NT_BLOCK_BYTES),
                              2 * NT_BLOCK_BYTES, MAX_RESERVE_BYTES);
    if (reserve_bytes == 0 && !nt_host_take(bytes))
        return nt_fail(NT_ERR_NO_MEMORY,
                       "remote memory needs %s to fall back on, and %s of the %s that "
                       "NT_HOST_LIMIT allows is in use",
                       NT_SIZE(bytes), NT_SIZE(nt_host_used_bytes()),
                       NT_SIZE(nt_host_limit_bytes()));
    reserve_bytes = reserve_bytes ? reserve_bytes : bytes;
    return NT_OK;
}

void nt_memory_blocks_unreserve(void)
{
    nt_host_give(reserve_bytes);
    reserve_bytes = 0;
}

static uint64_t share_of(uint64_t room_bytes)
{
    return nt_min(room_bytes / 2, MAX_BYTES);
}

uint64_t nt_memory_blocks_capacity_bytes(void)
{
    uint64_t others = nt_less(nt_host_used_bytes(), charge_for(taken_bytes));
    return share_of(nt_less(nt_host_limit_bytes(), others));
}

uint64_t ntx_bypass_max_bytes(void)
{
    return share_of(nt_host_limit_bytes());
}

uint64_t nt_memory_blocks_bytes(void)
{
    uint64_t bytes = drawing_bytes; /* first, since it is cleared last */
    return bytes + taken_bytes;
}

uint64_t nt_memory_blocks_refundable_bytes(void)
{
    return drawing_bytes + nt_less(taken_bytes, reserve_bytes);
}

static bool draw(uint64_t bytes)
{
    /* Whole at first, because making room may drop copies, and so change what is owed. */
    drawing_bytes = taken_bytes + bytes <= reserve_bytes ? 0 : bytes;
    uint64_t drawn = drawing_bytes > 0 && nt_host_take(bytes) ? bytes : 0;
    bool fits = drawn > 0 || taken_bytes + bytes <= reserve_bytes;
    if (fits) {
        nt_host_give(drawn - (charge_for(taken_bytes + bytes) - charge_for(taken_bytes)));
        taken_bytes += bytes;
        nt_stats_add(NT_STAT_MAP_COPIED_BYTES, bytes);
    }
    drawing_bytes = 0;
    return fits;
}

static void give_back(uint64_t bytes)
{
    nt_host_give(charge_for(taken_bytes) - charge_for(taken_bytes - bytes));
    taken_bytes -= bytes;
    nt_stats_sub(NT_STAT_MAP_COPIED_BYTES, bytes);
}

static void punch(const nt_remote_file *file, nt_span span)
{
    if (file->memory.fd >= 0)
        fallocate(file->memory.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(file->memory.offset + span.first * NT_BLOCK_BYTES),
                  (off_t)nt_span_bytes(span));
}

void nt_memory_blocks_return(nt_remote_file *file, nt_span span)
{
    if (nt_span_is_empty(span))
        return;
    punch(file, span);
    give_back(nt_span_bytes(span));
}

/* From the end of the file, which in a loop is the part whose turn is furthest off. */
static uint64_t drop_from(nt_remote_file *file, const nt_spans *victims, uint64_t blocks,
                          bool by_force)
{
    uint64_t dropped = 0;
    nt_span rest = NT_ALL_BLOCKS;
    while (dropped < blocks) {
        nt_span hull = nt_spans_hull(victims, rest);
        if (nt_span_is_empty(hull))
            break;
        nt_span last = {nt_less(hull.end, blocks - dropped), hull.end};
        last = nt_spans_around(victims, hull.end - 1, last);
        nt_remote_file_let_go(file, last, by_force);
        NT_EACH_SPAN_BY (nt_remote_file_first_unseen, unseen, file, last) {
            if (!nt_spans_reserve(&file->memory.copied_and_read) ||
                !nt_spans_remove(&file->memory.copied, unseen))
                return dropped;
            nt_spans_remove(&file->memory.copied_and_read, unseen);
            nt_memory_blocks_return(file, unseen);
            dropped += nt_span_count(unseen);
        }
        rest.end = last.first;
    }
    return dropped;
}

/* Blocks that a call waits for may land before their turn to be mapped. */
static uint64_t drop_unheld(nt_remote_file *file, nt_span within, uint64_t blocks, bool by_force)
{
    nt_spans held = {0};
    nt_spans unheld = {0};
    bool known = blocks > 0 && file->memory.copied.count > 0;
    NT_LIST_FOR_EACH (nt_viewer, viewer, &file->viewers, link)
        known = known && viewer->ops->add_held(viewer, &held);
    NT_EACH_GAP (gap, &held, within)
        known = known && nt_spans_add_all(&unheld, &file->memory.copied, gap);
    uint64_t dropped = known ? drop_from(file, &unheld, blocks, by_force) : 0;
    nt_spans_clear(&held);
    nt_spans_clear(&unheld);
    return dropped;
}

void nt_memory_blocks_drop(uint64_t bytes, nt_drop_reach reach)
{
    uint64_t blocks = nt_div_up(bytes, NT_BLOCK_BYTES);
    if (blocks == 0)
        return;
    NT_EACH_FILE (file)
        blocks -= drop_from(file, &file->memory.copied_and_read, blocks, false);
    for (nt_drop_reach step = NT_DROP_UNREAD; step <= reach; step++) {
        NT_EACH_FILE (file)
            blocks -= drop_unheld(file, NT_ALL_BLOCKS, blocks, step == NT_DROP_BEING_READ);
    }
}

void nt_memory_blocks_drop_span(nt_remote_file *file, nt_span span)
{
    drop_unheld(file, span, nt_span_count(span), false);
}

static nt_span first_free_range(uint64_t blocks)
{
    NT_EACH_GAP (gap, &ranges, nt_span_of(0, MAX_SHARED_BLOCKS)) {
        if (nt_span_count(gap) >= blocks)
            return nt_span_head(gap, blocks);
    }
    return NT_NO_BLOCKS;
}

static void close_if_unused(bool has_descriptor)
{
    if (ranges.count > 0)
        return;
    if (has_descriptor && shared_fd >= 0)
        close(shared_fd);
    nt_spans_clear(&ranges);
    shared_fd = -1;
    shared_blocks = 0;
}

static nt_status open_memory(nt_remote_file *file)
{
    if (file->memory.fd >= 0)
        return NT_OK;
    nt_span range = first_free_range(file->blocks);
    errno = EFBIG;
    if (shared_fd < 0)
        shared_fd = nt_fd_above_standard(memfd_create("nettensors", MFD_CLOEXEC));
    if (shared_fd < 0 || nt_span_is_empty(range) ||
        (range.end > shared_blocks &&
         ftruncate(shared_fd, (off_t)(range.end * NT_BLOCK_BYTES)) < 0) ||
        !nt_spans_add(&ranges, range)) {
        nt_status status =
            nt_fail_errno(errno, "cannot read %s into memory", nt_remote_file_name(file));
        close_if_unused(true);
        return status;
    }
    shared_blocks = nt_max(shared_blocks, range.end);
    file->memory.fd = shared_fd;
    file->memory.offset = range.first * NT_BLOCK_BYTES;
    return NT_OK;
}

static uint64_t excess_bytes(nt_span span)
{
    return nt_less(taken_bytes + nt_span_bytes(span), nt_memory_blocks_capacity_bytes());
}

nt_status nt_memory_blocks_take(nt_remote_file *file, nt_span *span, bool urgent)
{
    nt_status status = open_memory(file);
    if (status != NT_OK)
        return status;
    nt_memory_blocks_drop(excess_bytes(*span), NT_DROP_READ);

    /* A reader who waits while the copies are full of unread blocks has gone another way. */
    if (urgent && excess_bytes(*span) > 0)
        nt_memory_blocks_drop(excess_bytes(*span) + nt_memory_blocks_capacity_bytes() / 4,
                              NT_DROP_UNREAD);

    bool taken = (urgent || excess_bytes(*span) == 0) && draw(nt_span_bytes(*span));
    if (!taken && urgent) {
        *span = nt_span_head(*span, 1);
        taken = draw(NT_BLOCK_BYTES);
    }
    if (!taken)
        return nt_fail(NT_ERR_NO_MEMORY, "%s of the %s that NT_HOST_LIMIT allows is in use",
                       NT_SIZE(nt_host_used_bytes()), NT_SIZE(nt_host_limit_bytes()));
    return NT_OK;
}

static void clear(nt_remote_file *file)
{
    give_back(file->memory.copied.blocks * NT_BLOCK_BYTES);
    nt_spans_clear(&file->memory.copied);
    nt_spans_clear(&file->memory.copied_and_read);
    nt_spans_clear(&file->memory.bypassing);
    file->memory.fd = -1;
}

void nt_memory_blocks_close(nt_remote_file *file)
{
    if (file->memory.fd >= 0) {
        punch(file, nt_span_of(0, file->blocks));
        nt_spans_remove(&ranges, nt_span_of(file->memory.offset / NT_BLOCK_BYTES, file->blocks));
        close_if_unused(true);
    }
    clear(file);
}

void nt_memory_blocks_forget(nt_remote_file *file, bool inherited)
{
    nt_spans_clear(&ranges);
    close_if_unused(inherited);
    clear(file);
}
