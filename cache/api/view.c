/* Views: see private/python.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cache/api/batch.h"
#include "cache/api/view_leases.h"
#include "cache/fetch/disk_credit.h"
#include "cache/fetch/inbox.h"
#include "cache/mapping/mapping.h"
#include "cache/pager/interrupt.h"
#include "cache/store/blocks.h"
#include "cache/store/filelock.h"
#include "common/error_history.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "common/stats/read_window.h"
#include "common/units.h"
#include "private/python.h"

#define HUGE_PAGE_BYTES (2 * NT_MIB)

enum {
    MAX_LEASE_BLOCKS = 2048 /* a lease reads all their marks, however few it then covers */
};

typedef struct making {
    nt_batch batch;
    nt_call call;
    ntx_view *view;
    const char *ptr;
    size_t length;
    uint64_t offset; /* of `ptr` in the file */
    nt_span blocks;
    nt_spans placed;
    nt_spans leased; /* those of them that are not copies */

    /* What the pager says of the file's entry. */
    uint64_t max_disk_bytes;
    bool is_stored;
    bool is_writable;
    nt_key key;
    nt_entry_header header;

    nt_entry *entry; /* our own, on the caller's thread; NULL while the store cannot be used */
    bool needs_keeper;
} making;

static char *page_of(const making *m, uint64_t block)
{
    return m->view->pages + (block - m->blocks.first) * NT_BLOCK_BYTES;
}

/* What was asked for of these blocks. */
static nt_range range_of(const making *m, nt_span span)
{
    uint64_t from = nt_less(span.first * NT_BLOCK_BYTES, m->offset);
    uint64_t to = nt_min(span.end * NT_BLOCK_BYTES - m->offset, m->length);
    return (nt_range){.ptr = m->ptr + from, .length = to - from};
}

static nt_status fail_pages(const making *m)
{
    int code = errno;
    return nt_fail_errno(code, "cannot map a view of %s", NT_SIZE(m->length));
}

/* The kernel maps a file's huge pages whole only where addresses and offsets agree. */
static nt_status reserve(making *m)
{
    size_t bytes = nt_span_bytes(m->blocks) + nt_page_bytes();
    size_t slack = bytes > HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *start = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return fail_pages(m);
    size_t lead = slack ? (m->blocks.first * NT_BLOCK_BYTES - (uintptr_t)start) % slack : 0;
    if (lead > 0)
        munmap(start, lead);
    if (slack > 0)
        munmap(start + lead + bytes, slack - lead);
    *m->view = (ntx_view){start + lead + m->offset % NT_BLOCK_BYTES, start + lead, bytes, 0, NULL};
    return NT_OK;
}

static void on_identify(nt_message *message)
{
    making *m = NT_CONTAINER_OF(message, making, call.message);
    nt_mapping *mapping = NULL;
    nt_status status = nt_mapping_require(m->ptr, &mapping);
    if (status == NT_OK)
        nt_remote_file_attach(mapping->file);
    const nt_entry *entry = status == NT_OK ? mapping->file->entry : NULL;

    /* A capacity of 0 may say only that the cache is full just now. */
    uint64_t capacity_bytes = nt_disk_credit_capacity_bytes();
    m->max_disk_bytes = capacity_bytes > 0 || !nt_store_is_wanted() ? capacity_bytes : UINT64_MAX;
    m->is_stored = entry != NULL;
    if (entry) {
        m->key = entry->key;
        m->header = entry->header;
        m->is_writable = entry->writable;
    }
    nt_call_answer(&m->call, status);
}

/* To have no entry is no failure: the blocks are then copied. */
static nt_status open_entry(making *m)
{
    nt_status status = nt_call_make(&m->call, on_identify);
    nt_entry_facts facts = {m->key, m->header.size, m->header.name, m->header.sha256};
    if (status != NT_OK || !m->is_stored ||
        nt_entry_open(&nt_open_files.store, &facts, m->is_writable, &m->entry) != NT_OK)
        return status;
    m->needs_keeper = nt_filelock_needs_keeper(m->entry->map_fd);
    if (m->needs_keeper && !nt_view_lease_is_affordable(m->entry)) {
        nt_entry_close(m->entry);
        m->entry = NULL;
        return NT_OK;
    }
    if (mmap(page_of(m, m->blocks.end), nt_page_bytes(), PROT_NONE, MAP_SHARED | MAP_FIXED,
             m->entry->map_fd, 0) == MAP_FAILED)
        return fail_pages(m);
    return NT_OK;
}

/* Maps as much of the start of `*run` as is right to read, and narrows `*run` to that. */
static nt_status map_run(making *m, nt_span *run)
{
    nt_span leased;
    nt_blocks_lease(m->entry, run->first, run, &leased);
    nt_span spare = {nt_max(leased.first, run->end), leased.end};
    if (!nt_span_is_empty(spare))
        nt_blocks_unlease(m->entry, spare);
    if (nt_span_is_empty(*run))
        return NT_OK;
    if (mmap(page_of(m, run->first), nt_span_bytes(*run), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, m->entry->data_fd,
             (off_t)(run->first * NT_BLOCK_BYTES)) == MAP_FAILED)
        return fail_pages(m);
    nt_blocks_stamp(m->entry, *run, false);
    return nt_spans_add(&m->placed, *run) && nt_spans_add(&m->leased, *run) ? NT_OK
                                                                            : nt_fail_heap();
}

/* A lease that has checksums to compare covers only a few blocks, so a run may take many. */
static nt_status map_runs(making *m, const nt_spans *present)
{
    nt_status status = NT_OK;
    nt_span run = nt_spans_first(present, m->blocks);
    while (status == NT_OK && !nt_span_is_empty(run)) {
        uint64_t next = run.first + 1;
        run = nt_span_head(run, MAX_LEASE_BLOCKS);
        status = map_run(m, &run);
        if (status == NT_OK)
            status = nt_interrupt_check();
        run = nt_spans_first(present, (nt_span){nt_max(next, run.end), m->blocks.end});
    }
    return status;
}

static nt_status map_what_is_stored(making *m, nt_span within)
{
    nt_status status = m->entry ? NT_OK : open_entry(m);
    if (!m->entry)
        return status;
    nt_spans present = {0};
    NT_EACH_GAP (gap, &m->placed, within)
        status = status == NT_OK ? nt_blocks_find(m->entry, gap, &present) : status;
    if (status == NT_OK)
        status = map_runs(m, &present);
    nt_spans_clear(&present);
    return status;
}

static nt_status fail_too_large(const making *m)
{
    return nt_fail(NT_ERR_NO_MEMORY,
                   "a view of %s fits neither the cache nor the %s that NT_HOST_LIMIT allows, "
                   "of which %s is in use (drop other views, or take a lazy one)",
                   NT_SIZE(m->length), NT_SIZE(nt_host_limit_bytes()),
                   NT_SIZE(nt_host_used_bytes()));
}

static nt_status copy(making *m, nt_span span)
{
    if (!nt_host_take(nt_span_bytes(span)))
        return fail_too_large(m);
    m->view->host_bytes += nt_span_bytes(span);
    nt_range range = range_of(m, span);
    memcpy(m->view->address + ((const char *)range.ptr - m->ptr), range.ptr, range.length);
    return nt_spans_add(&m->placed, span) ? NT_OK : nt_fail_heap();
}

static nt_status place_slice(nt_batch *batch, nt_span slice)
{
    making *m = NT_CONTAINER_OF(batch, making, batch);
    nt_status status = map_what_is_stored(m, slice);
    NT_EACH_GAP (gap, &m->placed, slice)
        status = status == NT_OK ? copy(m, gap) : status;
    return status;
}

static nt_status fetch_the_rest(making *m, nt_progress_fn progress, void *context)
{
    uint64_t missing_bytes = nt_span_bytes(m->blocks) - m->placed.blocks * NT_BLOCK_BYTES;
    if (nt_less(missing_bytes, m->max_disk_bytes) > nt_host_limit_bytes())
        return fail_too_large(m);
    nt_range *ranges = calloc(m->placed.count + 1, sizeof *ranges);
    if (!ranges)
        return nt_fail_heap();
    size_t count = 0;
    NT_EACH_GAP (gap, &m->placed, m->blocks)
        ranges[count++] = range_of(m, gap);
    nt_status status = nt_batch_sort(&m->batch, ranges, count);
    free(ranges);
    m->batch.use_slice = place_slice;
    m->batch.done_bytes += m->length - m->batch.total_bytes;
    m->batch.total_bytes = m->length;
    if (status == NT_OK)
        status = nt_batch_read(&m->batch, progress, context);
    nt_batch_clear(&m->batch);
    return status;
}

static bool find_lazy(const void *ptr, nt_region *region)
{
    return nt_regions_find(ptr, region) && !region->pages;
}

bool ntx_view_is_possible(const void *ptr)
{
    return find_lazy(ptr, &(nt_region){0});
}

nt_status ntx_view_new(const void *ptr, size_t length, nt_progress_fn progress, void *context,
                       ntx_view **out)
{
    *out = NULL;
    nt_region region;
    size_t before =
        find_lazy(ptr, &region) ? (size_t)((const char *)ptr - region.address) : SIZE_MAX;
    if (before == SIZE_MAX || length == 0 || length > region.length - before)
        return nt_fail(NT_ERR_INVALID, "%zu bytes at %p are not in one remote mapping", length,
                       ptr);
    making m = {.view = calloc(1, sizeof *m.view),
                .ptr = ptr,
                .length = length,
                .offset = region.offset + before,
                .blocks = nt_span_covering(region.offset + before, length)};
    nt_read_begin(NT_READS_CALLS)->asked_cache = true;
    nt_status status = m.view ? reserve(&m) : nt_fail_heap();
    if (status == NT_OK)
        status = map_what_is_stored(&m, m.blocks);
    if (status == NT_OK)
        status = fetch_the_rest(&m, progress, context);
    nt_read_end();
    if (status == NT_OK && m.leased.count > 0 && m.needs_keeper)
        status = nt_view_lease_keep(m.entry, &m.leased,
                                    nt_span_of((uintptr_t)m.view->pages, m.view->page_bytes),
                                    &m.view->lease);
    nt_entry_close(m.entry);
    nt_spans_clear(&m.leased);
    nt_spans_clear(&m.placed);
    if (status == NT_OK)
        *out = m.view;
    else
        ntx_view_free(m.view);
    return nt_error_history_note(status);
}

void ntx_view_free(ntx_view *view)
{
    if (view && view->pages) {
        nt_view_lease_end(view->lease);
        munmap(view->pages, view->page_bytes);
        nt_host_give(view->host_bytes);
    }
    free(view);
}
