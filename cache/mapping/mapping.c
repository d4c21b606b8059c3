#include "cache/mapping/mapping.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/fetch/usage_stats.h"
#include "cache/mapping/faults.h"
#include "cache/mapping/pages.h"
#include "common/array.h"
#include "common/stats/budget.h"
#include "common/stats/stats.h"

nt_list nt_mappings = {&nt_mappings, &nt_mappings};
uint64_t nt_mapped_runs;

static nt_mapping **by_address; /* highest first, as they are mostly made */
static size_t mapping_count;

/* ---- Addresses */

nt_span nt_mapping_pages(const nt_mapping *mapping, nt_span blocks)
{
    blocks = nt_span_meet(blocks, mapping->blocks);
    return nt_span_of(mapping->base + (blocks.first - mapping->blocks.first) * NT_BLOCK_BYTES,
                      nt_span_bytes(blocks));
}

uint64_t nt_mapping_offset(const nt_mapping *mapping, const void *address)
{
    return mapping->blocks.first * NT_BLOCK_BYTES + ((uintptr_t)address - mapping->base);
}

nt_span nt_mapping_blocks_of(const nt_mapping *mapping, nt_span addresses)
{
    addresses = nt_span_meet(addresses, nt_mapping_pages(mapping, mapping->blocks));
    return nt_span_covering(nt_mapping_offset(mapping, nt_pages_start(addresses)),
                            nt_span_count(addresses));
}

static bool has_pages(const nt_mapping *mapping, nt_span within)
{
    return !nt_span_is_empty(nt_spans_first(&mapping->layout.mapped, within));
}

nt_span nt_mapping_blocks_within(const nt_mapping *mapping, nt_span pages)
{
    nt_span blocks = nt_mapping_blocks_of(mapping, pages);
    if (nt_span_is_empty(blocks))
        return blocks;
    nt_span all = nt_mapping_pages(mapping, blocks);
    blocks.first += has_pages(mapping, (nt_span){all.first, pages.first});
    blocks.end -= has_pages(mapping, (nt_span){pages.end, all.end});
    return blocks;
}

static size_t count_above(uint64_t address)
{
    size_t low = 0;
    for (size_t high = mapping_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (by_address[middle]->base > address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

nt_status nt_mappings_reserve(void)
{
    return nt_array_reserve(&by_address, sizeof(nt_mapping *), mapping_count);
}

void nt_mappings_add(nt_mapping *mapping)
{
    size_t at = count_above(mapping->base);
    memmove(by_address + at + 1, by_address + at, (mapping_count++ - at) * sizeof(nt_mapping *));
    by_address[at] = mapping;
    nt_list_append(&nt_mappings, &mapping->link);
}

void nt_mappings_remove(nt_mapping *mapping)
{
    size_t at = count_above(mapping->base);
    while (by_address[at] != mapping)
        at++;
    memmove(by_address + at, by_address + at + 1, (--mapping_count - at) * sizeof(nt_mapping *));
    nt_list_remove(&mapping->link);
}

nt_mapping *nt_mapping_find(const void *address)
{
    /* It is the first of these, unless others lie in its holes. */
    for (size_t i = count_above((uintptr_t)address); i < mapping_count; i++) {
        if (nt_spans_has(&by_address[i]->layout.mapped, (uintptr_t)address))
            return by_address[i];
    }
    return NULL;
}

nt_status nt_mapping_require(const void *address, nt_mapping **mapping)
{
    *mapping = nt_mapping_find(address);
    return *mapping ? NT_OK
                    : nt_fail(NT_ERR_INVALID, "%p was freed while another thread used it", address);
}

/* ---- States */

nt_status nt_mapping_fail_pages(const char *name)
{
    int code = errno;
    nt_status status = nt_fail_errno(code, "cannot map %s", name);
    if (code != ENOMEM)
        return status;
    return nt_fail(status, "%s (see ulimit -v and vm.max_map_count)", nt_last_error());
}

bool nt_mapping_cover(const nt_mapping *mapping, nt_span pages)
{
    NT_EACH_PIECE(piece, &mapping->layout, pages)
    {
        bool is_readable = nt_layout_protection(&mapping->layout, piece.first) != PROT_NONE;
        if (!(is_readable ? nt_faults_cover : nt_pages_blank)(nt_pages_start(piece),
                                                              nt_span_count(piece)))
            return false;
    }
    return true;
}

static bool cover(const nt_mapping *mapping, nt_span blocks)
{
    return nt_mapping_cover(mapping, nt_mapping_pages(mapping, blocks));
}

/* Each page gets as much of its protection as `most` has. */
static bool map_file(const nt_mapping *mapping, nt_block_source source, int most)
{
    nt_span pages = nt_mapping_pages(mapping, source.span);
    NT_EACH_PIECE(piece, &mapping->layout, pages)
    {
        char *start = nt_pages_start(piece);
        int protection = nt_layout_protection(&mapping->layout, piece.first) & most;
        uint64_t offset = nt_mapping_offset(mapping, start);
        size_t bytes = nt_span_count(piece);
        if (!(source.fd < 0
                  ? nt_pages_map_shared(start, bytes, protection,
                                        mapping->file->whole->bytes + offset)
                  : nt_pages_map_file(start, bytes, protection, source.fd, source.offset + offset)))
            return false;
    }
    return true;
}

nt_span nt_mapping_first_absent(const nt_mapping *mapping, nt_span within)
{
    NT_EACH_GAP (unshown, &mapping->viewer.mapped, within) {
        nt_span absent = nt_spans_first_gap(&mapping->dirty, unshown);
        if (!nt_span_is_empty(absent))
            return absent;
    }
    return NT_NO_BLOCKS;
}

nt_status nt_mapping_map_blocks(nt_mapping *mapping, uint64_t block, nt_span *span)
{
    nt_span within = nt_spans_around(&mapping->viewer.mapped, block, *span);
    within = nt_spans_around(&mapping->dirty, block, within);
    *span = NT_NO_BLOCKS;
    nt_block_source source;
    if (!nt_remote_file_acquire(mapping->file, block, within, &source))
        return NT_OK;

    if (!nt_spans_reserve(&mapping->viewer.mapped) ||
        (mapping->poisoned.count > 0 && !nt_spans_reserve(&mapping->poisoned))) {
        nt_remote_file_release(mapping->file, source.span);
        return nt_fail_heap();
    }
    if (!map_file(mapping, source, PROT_READ)) {
        /* Some pieces may be in place, and those must not lose their lease. */
        nt_status status = nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
        if (cover(mapping, source.span))
            nt_remote_file_release(mapping->file, source.span);
        return status;
    }
    nt_mapped_runs -= mapping->viewer.mapped.count;
    nt_spans_add(&mapping->viewer.mapped, source.span);
    nt_mapped_runs += mapping->viewer.mapped.count;
    nt_spans_remove(&mapping->poisoned, source.span);
    nt_stats_add(NT_STAT_MAP_SHOWN_BYTES, nt_span_bytes(source.span));
    nt_usage_note_mapped(mapping->file, source.span, source.fd != mapping->file->memory.fd);
    *span = source.span;
    return NT_OK;
}

void nt_mapping_populate(const nt_mapping *mapping, nt_span span)
{
    /* On an absent block, this would be a fault for the pager itself to serve. */
    nt_span pages = nt_mapping_pages(mapping, nt_spans_first(&mapping->viewer.mapped, span));
    NT_EACH_RUN (run, &mapping->layout.readable, pages)
        nt_pages_populate(nt_pages_start(run), nt_span_count(run));
}

void nt_mapping_no_longer_mapped(nt_mapping *mapping, nt_span span)
{
    uint64_t before = mapping->viewer.mapped.blocks;
    nt_mapped_runs -= mapping->viewer.mapped.count;
    nt_spans_remove(&mapping->viewer.mapped, span);
    nt_mapped_runs += mapping->viewer.mapped.count;
    nt_stats_sub(NT_STAT_MAP_SHOWN_BYTES,
                 (before - mapping->viewer.mapped.blocks) * NT_BLOCK_BYTES);
    nt_remote_file_release(mapping->file, span);
}

void nt_mapping_unmap_blocks(nt_mapping *mapping, nt_span span)
{
    NT_EACH_GAP (clean, &mapping->dirty, span) {
        NT_EACH_GAP (sound, &mapping->poisoned, clean) {
            nt_span hull = nt_spans_hull(&mapping->viewer.mapped, sound);
            if (!nt_span_is_empty(hull) && nt_spans_reserve(&mapping->viewer.mapped) &&
                cover(mapping, hull))
                nt_mapping_no_longer_mapped(mapping, hull);
        }
    }
}

nt_status nt_mapping_drop_dirty(nt_mapping *mapping, nt_span span)
{
    NT_EACH_RUN (run, &mapping->dirty, span) {
        if (!nt_spans_reserve(&mapping->dirty))
            return nt_fail_heap();
        if (!cover(mapping, run))
            return nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
        nt_spans_remove(&mapping->dirty, run);
        nt_host_give(nt_span_bytes(run));
        nt_stats_sub(NT_STAT_MAP_DIRTY_BYTES, nt_span_bytes(run));
    }
    return NT_OK;
}

bool nt_mapping_poison(nt_mapping *mapping, uint64_t block)
{
    nt_span span = nt_span_of(block, 1);
    int empty = memfd_create("nettensors: could not be fetched", MFD_CLOEXEC);
    if (empty < 0)
        return false;
    bool poisoned = nt_spans_reserve(&mapping->poisoned) &&
                    nt_spans_reserve(&mapping->viewer.mapped) &&
                    map_file(mapping, (nt_block_source){span, empty, 0}, PROT_READ | PROT_WRITE);
    close(empty);
    if (!poisoned)
        return false;
    nt_spans_add(&mapping->poisoned, span);
    nt_mapping_no_longer_mapped(mapping, span);
    return true;
}

void nt_mapping_unpoison(nt_mapping *mapping)
{
    NT_EACH_RUN (run, &mapping->poisoned, mapping->blocks) {
        if (cover(mapping, run))
            nt_spans_remove(&mapping->poisoned, run);
    }
}

/* ---- Forks */

void nt_mapping_forget_mapped(nt_mapping *mapping)
{
    nt_stats_sub(NT_STAT_MAP_SHOWN_BYTES, mapping->viewer.mapped.blocks * NT_BLOCK_BYTES);
    nt_mapped_runs -= mapping->viewer.mapped.count;
    nt_spans_clear(&mapping->viewer.mapped);
    nt_spans_clear(&mapping->poisoned);
}

nt_status nt_mapping_retake(nt_mapping *mapping)
{
    nt_mapping_forget_mapped(mapping);
    NT_EACH_GAP (clean, &mapping->dirty, mapping->blocks) {
        nt_span pages = nt_mapping_pages(mapping, clean);
        NT_EACH_RUN (run, &mapping->layout.mapped, pages) {
            if (!nt_pages_retake(nt_pages_start(run), nt_span_count(run)))
                return nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
        }
    }
    return NT_OK;
}

nt_status nt_mapping_rearm(nt_mapping *mapping)
{
    NT_EACH_GAP (clean, &mapping->dirty, mapping->blocks) {
        if (!cover(mapping, clean))
            return nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
    }
    return nt_faults_prepare(mapping->layout.writable.count > 0);
}
