#include "cache/store/blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "cache/store/index.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    MAX_TO_VERIFY = 64 /* blocks in one lease, so that an access waits for little else */
};

/* The map is read and written by system calls, never mapped: on a full disk, or once someone has
 * cut it short, a mapping would give a bus error where these give an error. */

static uint64_t page_offset(uint64_t block)
{
    return (1 + block / NT_PAGE_BLOCKS) * NT_STORE_PAGE_BYTES;
}

static uint64_t mark_offset(uint64_t block)
{
    return page_offset(block) + block % NT_PAGE_BLOCKS * sizeof(nt_mark);
}

static uint64_t stamp_offset(uint64_t block)
{
    return page_offset(block) + offsetof(nt_map_page, stamps) +
           block % NT_PAGE_BLOCKS * sizeof(uint64_t);
}

/* The start of `span`, as far as one map page describes it. */
static nt_span page_part(const void *unused, nt_span span)
{
    (void)unused;
    return nt_span_head(span, NT_PAGE_BLOCKS - span.first % NT_PAGE_BLOCKS);
}

#define EACH_PAGE_PART(part, span) NT_EACH_SPAN_BY (page_part, part, NULL, span)

/* What lies past the end of the map reads as zeros. */
static bool read_map(const nt_entry *entry, void *into, size_t length, uint64_t offset)
{
    memset(into, 0, length);
    return nt_read_at(entry->map_fd, into, length, offset) >= 0;
}

static bool read_marks(const nt_entry *entry, nt_span part, nt_mark *marks)
{
    return read_map(entry, marks, nt_span_count(part) * sizeof *marks, mark_offset(part.first));
}

static bool write_marks(const nt_entry *entry, nt_span part, const nt_mark *marks)
{
    return entry->writable && nt_write_at(entry->map_fd, marks, nt_span_count(part) * sizeof *marks,
                                          mark_offset(part.first));
}

static nt_status fail_io(const nt_entry *entry, const char *verb)
{
    return nt_fail_errno(errno, "cannot %s %s", verb, entry->store->entries.text);
}

static nt_status fail_damaged(const nt_entry *entry)
{
    return nt_fail(NT_ERR_FORMAT, "the cache's entry %s is damaged", entry->key.hex);
}

nt_status nt_blocks_find(const nt_entry *entry, nt_span span, nt_spans *present)
{
    EACH_PAGE_PART (part, span) {
        nt_mark marks[NT_PAGE_BLOCKS];
        if (!read_marks(entry, part, marks))
            return fail_io(entry, "read from");
        for (uint64_t block = part.first; block < part.end; block++) {
            nt_span run = {block, block};
            while (run.end < part.end && marks[run.end - part.first].epoch != 0)
                run.end++;
            if (!nt_spans_add(present, run))
                return nt_fail_heap();
            block = run.end;
        }
    }
    return NT_OK;
}

static ssize_t read_and_compare(const nt_entry *entry, uint64_t block, void *into, nt_mark *mark)
{
    nt_span span = nt_span_of(block, 1);
    if (!read_marks(entry, span, mark) || mark->epoch == 0)
        return 0;
    size_t length = nt_span_bytes_in(span, entry->header.size);
    bool good =
        nt_read_at(entry->data_fd, into, length, block * NT_BLOCK_BYTES) == (ssize_t)length &&
        nt_checksum(into, length, block) == mark->checksum;
    return good ? (ssize_t)length : -1;
}

ssize_t nt_blocks_read(const nt_entry *entry, uint64_t block, void *into)
{
    nt_mark mark;
    ssize_t length = read_and_compare(entry, block, into, &mark);
    nt_span span = nt_span_of(block, 1);
    if (length < 0)
        nt_stats_add(NT_STAT_CACHE_CORRUPT_BYTES, nt_span_bytes_in(span, entry->header.size));
    if (length < 0 || (length > 0 && mark.epoch != entry->epoch)) {
        mark = length > 0 ? (nt_mark){mark.checksum, entry->epoch} : (nt_mark){0};
        write_marks(entry, span, &mark);
    }
    return length;
}

/* Keeps the part of `span` on `block`'s side of `bad`. */
static nt_span cut_at(nt_span span, uint64_t block, uint64_t bad)
{
    if (bad == block)
        return NT_NO_BLOCKS;
    return bad < block ? (nt_span){bad + 1, span.end} : (nt_span){span.first, bad};
}

/* The run around `block` that is marked. Those of another epoch are added to `doubtful`. */
static nt_span marked_around(const nt_entry *entry, uint64_t block, nt_span span, nt_span *doubtful)
{
    EACH_PAGE_PART (part, span) {
        nt_mark marks[NT_PAGE_BLOCKS];
        if (!read_marks(entry, part, marks))
            return NT_NO_BLOCKS;
        for (uint64_t at = part.first; at < nt_min(part.end, span.end); at++) {
            uint64_t epoch = marks[at - part.first].epoch;
            if (epoch == 0)
                span = cut_at(span, block, at);
            else if (epoch != entry->epoch)
                *doubtful = nt_span_hull(*doubtful, nt_span_of(at, 1));
        }
    }
    return span;
}

/* Narrows `span` to blocks that need no check, or have passed one. */
static nt_span verified_around(const nt_entry *entry, uint64_t block, nt_span span,
                               nt_span doubtful)
{
    if (nt_span_is_empty(nt_span_meet(span, doubtful)))
        return span;
    void *buffer = malloc(NT_BLOCK_BYTES);
    if (!buffer)
        return NT_NO_BLOCKS;
    span = nt_span_head((nt_span){block, span.end}, MAX_TO_VERIFY);
    for (uint64_t at = span.first; at < span.end; at++) {
        if (!nt_span_has(doubtful, at))
            continue;
        ssize_t length = nt_blocks_read(entry, at, buffer);
        if (length > 0)
            nt_stats_add(NT_STAT_CACHE_VERIFIED_BYTES, (uint64_t)length);
        else
            span = cut_at(span, block, at);
    }
    free(buffer);
    return span;
}

void nt_blocks_lease(nt_entry *entry, uint64_t block, nt_span *span, nt_span *leased)
{
    nt_span doubtful = NT_NO_BLOCKS;
    nt_span run = marked_around(entry, block, *span, &doubtful);
    *span = NT_NO_BLOCKS;
    *leased = NT_NO_BLOCKS;
    if (nt_span_is_empty(run))
        return;
    if (!nt_filelock_try(entry->map_fd, NT_ZONE_LEASE, run, NT_SHARED)) {
        run = nt_span_of(block, 1);
        if (!nt_filelock_try(entry->map_fd, NT_ZONE_LEASE, run, NT_SHARED))
            return;
    }
    *leased = run;

    /* Only what is read under the lease counts (invariant 3). */
    if (!nt_entry_check(entry))
        return;
    doubtful = NT_NO_BLOCKS;
    run = marked_around(entry, block, run, &doubtful);
    run = verified_around(entry, block, run, doubtful);
    *span = nt_entry_follow_copy(entry) ? run : NT_NO_BLOCKS;
}

void nt_blocks_unlease(const nt_entry *entry, nt_span span)
{
    nt_filelock_drop(entry->map_fd, NT_ZONE_LEASE, span);
}

nt_span nt_blocks_first_unclaimed(const nt_entry *entry, nt_span span)
{
    return nt_filelock_first_free(entry->map_fd, NT_ZONE_CLAIM, span);
}

static bool write_stamps(const nt_entry *entry, nt_span span, uint64_t stamp)
{
    uint64_t stamps[NT_PAGE_BLOCKS];
    for (size_t i = 0; i < NT_PAGE_BLOCKS; i++)
        stamps[i] = stamp;
    EACH_PAGE_PART (part, span) {
        if (!nt_write_at(entry->map_fd, stamps, nt_span_count(part) * sizeof stamp,
                         stamp_offset(part.first)))
            return false;
    }
    return true;
}

void nt_blocks_stamp(const nt_entry *entry, nt_span span, bool expected)
{
    if (entry->writable)
        write_stamps(entry, span,
                     nt_wall_us() | NT_STAMP_ON_DISK | (expected ? NT_STAMP_EXPECTED : 0));
}

void nt_blocks_give_up(nt_entry *entry, nt_span span)
{
    nt_spans present = {0};
    if (entry->writable)
        nt_blocks_find(entry, span, &present);
    NT_EACH_RUN (run, &present, span)
        write_stamps(entry, run, NT_STAMP_GIVEN_UP | NT_STAMP_ON_DISK);
    nt_spans_clear(&present);
}

uint64_t nt_blocks_read_stamp(const nt_entry *entry, uint64_t block)
{
    uint64_t stamp = 0;
    read_map(entry, &stamp, sizeof stamp, stamp_offset(block));
    return stamp;
}

uint64_t nt_blocks_last_read_us(const nt_entry *entry, uint64_t block)
{
    uint64_t stamp = nt_blocks_read_stamp(entry, block);
    return stamp & NT_STAMP_EXPECTED ? 0 : stamp & NT_STAMP_TIME;
}

uint64_t nt_blocks_disk_bytes(uint64_t file_size, nt_span span)
{
    return nt_round_up(nt_span_bytes_in(span, file_size), NT_STORE_PAGE_BYTES);
}

/* What the blocks of `span` that are marked, or are not, take on disk. 0 if that is not known. */
static uint64_t disk_bytes_where(const nt_entry *entry, nt_span span, bool marked)
{
    nt_spans present = {0};
    bool is_known = nt_blocks_find(entry, span, &present) == NT_OK;
    uint64_t bytes = 0;
    NT_EACH_RUN (run, &present, span)
        bytes += nt_blocks_disk_bytes(entry->header.size, run);
    nt_spans_clear(&present);
    return !is_known ? 0 : marked ? bytes : nt_blocks_disk_bytes(entry->header.size, span) - bytes;
}

/* Tells the index what the claimed blocks, and their map pages, are about to take. */
static void add_to_index(const nt_entry *entry, nt_span span)
{
    uint64_t bytes =
        nt_blocks_disk_bytes(entry->header.size, span) - disk_bytes_where(entry, span, true);
    EACH_PAGE_PART (part, span) {
        off_t page = (off_t)page_offset(part.first);
        bytes += lseek(entry->map_fd, page, SEEK_DATA) == page ? 0 : NT_STORE_PAGE_BYTES;
    }
    nt_index_add(entry->store->entries.text, &entry->key, bytes);
}

nt_status nt_blocks_claim(nt_entry *entry, nt_span span, bool take_over)
{
    if (nt_entry_allow_changes(entry) != NT_OK)
        return nt_failure();
    if (!nt_entry_check(entry))
        return fail_damaged(entry);

    /* Exclusive to learn that we are first; then shared, so that others can take over from us. */
    if (!take_over && !nt_filelock_try(entry->map_fd, NT_ZONE_CLAIM, span, NT_EXCLUSIVE))
        return errno == EAGAIN ? NT_ERR_BUSY : fail_io(entry, "take a lock in");
    nt_status status = NT_OK;
    if (!nt_filelock_try(entry->map_fd, NT_ZONE_CLAIM, span, NT_SHARED))
        status = errno == EAGAIN ? NT_ERR_BUSY : fail_io(entry, "take a lock in");

    if (status == NT_OK)
        add_to_index(entry, span);

    /* If we die, the stamp leads the evictor to what we wrote (invariant 7). */
    if (status == NT_OK &&
        !write_stamps(entry, span, nt_wall_us() | NT_STAMP_ON_DISK | NT_STAMP_EXPECTED))
        status = fail_io(entry, "write to");
    if (status != NT_OK)
        nt_filelock_drop(entry->map_fd, NT_ZONE_CLAIM, span);
    return status;
}

void nt_blocks_unclaim(const nt_entry *entry, nt_span span)
{
    /* A writer that stopped part way may have allocated the rest of its extent. */
    uint64_t bytes = disk_bytes_where(entry, span, false);
    bool has_begun = bytes < nt_blocks_disk_bytes(entry->header.size, span);
    nt_index_take_back(entry->store->entries.text, nt_less(bytes, has_begun ? NT_EXTENT_BYTES : 0));
    nt_filelock_drop(entry->map_fd, NT_ZONE_CLAIM, span);
}

nt_status nt_blocks_write(nt_entry *entry, nt_writer *writer, const void *bytes, size_t length,
                          uint64_t *checksums)
{
    uint64_t first = writer->offset / NT_BLOCK_BYTES;
    for (size_t at = 0; at < length; at += NT_BLOCK_BYTES)
        checksums[at / NT_BLOCK_BYTES] =
            nt_checksum((const char *)bytes + at, nt_min(NT_BLOCK_BYTES, length - at),
                        first + at / NT_BLOCK_BYTES);

    /* To grow a cut file again would turn others' bus errors into zeros (invariant 6). */
    if (!nt_entry_begin_change(entry))
        return fail_damaged(entry);
    bool written = nt_writer_put(writer, bytes, length);
    nt_entry_end_change(entry);
    return written ? NT_OK : fail_io(entry, "write to");
}

nt_status nt_blocks_mark(const nt_entry *entry, nt_span span, const uint64_t *checksums)
{
    EACH_PAGE_PART (part, span) {
        nt_mark marks[NT_PAGE_BLOCKS];
        for (uint64_t block = part.first; block < part.end; block++)
            marks[block - part.first] = (nt_mark){checksums[block - span.first], entry->epoch};
        if (!write_marks(entry, part, marks))
            return fail_io(entry, "write to");
    }
    return NT_OK;
}

static bool punch(int fd, uint64_t offset, uint64_t length)
{
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                     (off_t)length) == 0;
}

/* Shuts out readers and writers. False if there is one. */
static bool lock_out(const nt_entry *entry, nt_span span)
{
    if (!entry->writable || !nt_filelock_try(entry->map_fd, NT_ZONE_CLAIM, span, NT_EXCLUSIVE))
        return false;
    if (nt_filelock_try(entry->map_fd, NT_ZONE_LEASE, span, NT_EXCLUSIVE))
        return true;
    nt_filelock_drop(entry->map_fd, NT_ZONE_CLAIM, span);
    return false;
}

static void let_in(const nt_entry *entry, nt_span span)
{
    nt_filelock_drop(entry->map_fd, NT_ZONE_LEASE, span);
    nt_filelock_drop(entry->map_fd, NT_ZONE_CLAIM, span);
}

/* The marks go first (invariant 2), and the stamps last (invariant 7). */
static bool evict_part(nt_entry *entry, nt_span part)
{
    static const nt_mark absent[NT_PAGE_BLOCKS];
    if (nt_entry_allow_changes(entry) != NT_OK || !nt_entry_begin_change(entry))
        return false;
    uint64_t bytes = disk_bytes_where(entry, part, true);
    uint64_t begun = nt_index_begin_removal(entry->store->entries.text);
    bool punched = write_marks(entry, part, absent) &&
                   punch(entry->data_fd, part.first * NT_BLOCK_BYTES, nt_span_bytes(part));
    nt_entry_end_change(entry);
    nt_index_end_removal(entry->store->entries.text, begun, punched ? bytes : 0);

    uint64_t stamps[NT_PAGE_BLOCKS];
    size_t length = nt_span_count(part) * sizeof *stamps;
    if (punched && read_map(entry, stamps, length, stamp_offset(part.first))) {
        for (size_t i = 0; i < nt_span_count(part); i++)
            stamps[i] &= ~NT_STAMP_ON_DISK;
        nt_write_at(entry->map_fd, stamps, length, stamp_offset(part.first));
    }
    return punched;
}

static nt_span first_idle(const nt_entry *entry, nt_span span)
{
    while (!nt_span_is_empty(span)) {
        nt_span unleased = nt_filelock_first_free(entry->map_fd, NT_ZONE_LEASE, span);
        nt_span idle = nt_filelock_first_free(entry->map_fd, NT_ZONE_CLAIM, unleased);
        if (!nt_span_is_empty(idle) || nt_span_is_empty(unleased))
            return idle;
        span.first = unleased.end;
    }
    return NT_NO_BLOCKS;
}

uint64_t nt_blocks_evict(nt_entry *entry, nt_span span)
{
    uint64_t evicted = 0;
    NT_EACH_SPAN_BY (first_idle, idle, entry, span) {
        if (!lock_out(entry, idle))
            continue;
        EACH_PAGE_PART (part, idle)
            evicted += evict_part(entry, part) ? nt_span_count(part) : 0;
        let_in(entry, idle);
    }
    return evicted;
}

nt_status nt_blocks_walk(const nt_entry *entry,
                         nt_status (*visit)(const nt_map_page *, nt_span, void *), void *context)
{
    static const nt_map_page empty;
    nt_status status = NT_OK;
    for (uint64_t block = 0; status == NT_OK && block < entry->blocks; block += NT_PAGE_BLOCKS) {
        nt_map_page page;
        if (!read_map(entry, &page, sizeof page, page_offset(block)))
            return fail_io(entry, "read from");
        if (memcmp(&page, &empty, sizeof page) != 0) {
            status = visit(&page, nt_span_head((nt_span){block, entry->blocks}, NT_PAGE_BLOCKS),
                           context);
            continue;
        }
        /* Only a short cut: a page that it wrongly skips is never read as data because of it. */
        off_t next = lseek(entry->map_fd, (off_t)page_offset(block + NT_PAGE_BLOCKS), SEEK_DATA);
        if (next < 0 && errno == ENXIO)
            break;
        if (next > 0)
            block =
                nt_max(block, nt_less((uint64_t)next / NT_STORE_PAGE_BYTES, 2) * NT_PAGE_BLOCKS);
    }
    return status;
}

static bool is_history(const nt_map_page *page)
{
    for (size_t i = 0; i < NT_PAGE_BLOCKS; i++) {
        if (page->marks[i].epoch != 0 || page->stamps[i] & NT_STAMP_ON_DISK)
            return false;
    }
    return true;
}

static nt_status forget_page(const nt_map_page *page, nt_span span, void *context)
{
    nt_entry *entry = context;
    if (is_history(page) && lock_out(entry, span)) {
        nt_map_page now;
        uint64_t begun = nt_index_begin_removal(entry->store->entries.text);
        if (read_map(entry, &now, sizeof now, page_offset(span.first)) && is_history(&now) &&
            punch(entry->map_fd, page_offset(span.first), sizeof now))
            nt_index_end_removal(entry->store->entries.text, begun, sizeof now);
        let_in(entry, span);
    }
    return NT_OK;
}

void nt_blocks_forget_history(nt_entry *entry)
{
    nt_blocks_walk(entry, forget_page, entry);
}
