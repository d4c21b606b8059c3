#include "cache/fetch/copies.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/budget.h"
#include "common/stats.h"
#include "common/units.h"

#define MOST_BYTES (512 * NT_MIB)

static _Atomic uint64_t taken_bytes;

uint64_t nt_copies_capacity_bytes(void)
{
    uint64_t others = nt_less(nt_host_used_bytes(), taken_bytes);
    return nt_min(nt_less(nt_host_limit_bytes(), others) / 2, MOST_BYTES);
}

uint64_t nt_copies_bytes(void)
{
    return taken_bytes;
}

static void give_back(uint64_t bytes)
{
    taken_bytes -= bytes;
    nt_host_give(bytes);
    nt_stats_sub(NT_STAT_MAP_COPIED_BYTES, bytes);
}

void nt_copies_return(nt_file *file, nt_span span)
{
    if (nt_span_is_empty(span))
        return;
    if (file->memory_fd >= 0)
        fallocate(file->memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(span.first * NT_BLOCK_BYTES), (off_t)nt_span_bytes(span));
    give_back(nt_span_bytes(span));
}

/* From the end of the file, which in a loop is the part whose turn is furthest off. */
static uint64_t drop_from(nt_file *file, const nt_spans *victims, uint64_t blocks)
{
    uint64_t dropped = 0;
    nt_span rest = NT_ALL_BLOCKS;
    while (dropped < blocks) {
        nt_span hull = nt_spans_hull(victims, rest);
        if (nt_span_is_empty(hull))
            break;
        nt_span last = {nt_less(hull.end, blocks - dropped), hull.end};
        last = nt_spans_around(victims, hull.end - 1, last);
        nt_file_let_go(file, last, false);
        NT_EACH_SPAN_BY (nt_file_first_unseen, unseen, file, last) {
            if (!nt_spans_reserve(&file->copied_and_read) ||
                !nt_spans_remove(&file->copied, unseen))
                return dropped;
            nt_spans_remove(&file->copied_and_read, unseen);
            nt_copies_return(file, unseen);
            dropped += nt_span_count(unseen);
        }
        rest.end = last.first;
    }
    return dropped;
}

void nt_copies_drop(uint64_t bytes, bool unread_too)
{
    uint64_t blocks = nt_div_up(bytes, NT_BLOCK_BYTES);
    NT_EACH_FILE (file)
        blocks -= drop_from(file, &file->copied_and_read, blocks);
    NT_EACH_FILE (file)
        blocks -= drop_from(file, &file->copied, unread_too ? blocks : 0);
}

static nt_status open_memory(nt_file *file)
{
    if (file->memory_fd >= 0)
        return NT_OK;
    int fd = memfd_create("nettensors", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)(file->blocks * NT_BLOCK_BYTES)) == 0) {
        file->memory_fd = fd;
        return NT_OK;
    }
    nt_status status = nt_fail_errno(errno, "cannot read %s into memory", nt_file_name(file));
    if (fd >= 0)
        close(fd);
    return status;
}

static uint64_t excess_bytes(nt_span span)
{
    return nt_less(taken_bytes + nt_span_bytes(span), nt_copies_capacity_bytes());
}

nt_status nt_copies_take(nt_file *file, nt_span *span, bool urgent)
{
    nt_status status = open_memory(file);
    if (status != NT_OK)
        return status;
    nt_copies_drop(excess_bytes(*span), false);

    /* A reader who waits while the copies are full of unread blocks has gone another way. */
    if (urgent && excess_bytes(*span) > 0)
        nt_copies_drop(excess_bytes(*span) + nt_copies_capacity_bytes() / 4, true);

    bool taken = (urgent || excess_bytes(*span) == 0) && nt_host_take(nt_span_bytes(*span));
    if (!taken && urgent) {
        *span = nt_span_head(*span, 1);
        taken = nt_host_take(NT_BLOCK_BYTES);
    }
    if (!taken)
        return nt_fail(NT_ERR_NO_MEMORY, "%s of the %s that NT_HOST_LIMIT allows is in use",
                       NT_SIZE(nt_host_used_bytes()), NT_SIZE(nt_host_limit_bytes()));
    taken_bytes += nt_span_bytes(*span);
    nt_stats_add(NT_STAT_MAP_COPIED_BYTES, nt_span_bytes(*span));
    return NT_OK;
}

void nt_copies_close(nt_file *file)
{
    give_back(file->copied.blocks * NT_BLOCK_BYTES);
    nt_spans_clear(&file->copied);
    nt_spans_clear(&file->copied_and_read);
    if (file->memory_fd >= 0)
        close(file->memory_fd);
    file->memory_fd = -1;
}
