#include "cache/mapping/dirty.h"

#include <sys/mman.h>

#include "cache/mapping/pages.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "common/stats/stats.h"
#include "common/units.h"

enum {
    RECLAIM_MS = 1000
};

static char *new_writable_pages(size_t bytes)
{
    char *pages = nt_pages_new(bytes);
    if (pages && !nt_pages_protect(pages, bytes, PROT_READ | PROT_WRITE)) {
        nt_pages_free(pages, bytes);
        return NULL;
    }
    return pages;
}

/* Blocks that come from the same offsets of one shadow merge into one kernel mapping. From pages of
 * their own they would not, and 4 GiB of writes would use up vm.max_map_count. */
static bool move_in_from_shadow(nt_mapping *mapping, uint64_t block)
{
    nt_span pages = nt_mapping_pages(mapping, nt_span_of(block, 1));
    if (nt_span_count(nt_spans_first(&mapping->layout.writable, pages)) < NT_BLOCK_BYTES)
        return false;
    if (!mapping->shadow)
        mapping->shadow = new_writable_pages(nt_span_bytes(mapping->blocks));
    char *shadow = mapping->shadow ? mapping->shadow + (pages.first - mapping->base) : NULL;
    return shadow && nt_remote_file_read(mapping->file, block, shadow) &&
           nt_pages_move(shadow, nt_pages_start(pages), NT_BLOCK_BYTES, true);
}

/* Puts a copy of the file's bytes in the place of `pages`, which lie in `block`. `*moved` is false
 * if that failed, or the bytes are not at hand. */
static nt_status move_in_by_pieces(nt_mapping *mapping, uint64_t block, nt_span pages, bool *moved)
{
    char *own = new_writable_pages(NT_BLOCK_BYTES);
    *moved = own && nt_remote_file_read(mapping->file, block, own);
    nt_status status = own ? NT_OK : nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
    uint64_t start = nt_mapping_pages(mapping, nt_span_of(block, 1)).first;
    size_t spent = 0; /* what is before this has been moved or freed, and may be another's now */
    NT_EACH_PIECE(piece, &mapping->layout, pages)
    {
        if (!*moved)
            break;
        size_t at = piece.first - start;
        size_t bytes = nt_span_count(piece);
        int protection = nt_layout_protection(&mapping->layout, piece.first);
        *moved = nt_pages_protect(own + at, bytes, protection) &&
                 nt_pages_move(own + at, nt_pages_start(piece), bytes, false);
        if (*moved) {
            nt_pages_free(own + spent, at - spent);
            spent = at + bytes;
        } else {
            status = nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
        }
    }
    if (own)
        nt_pages_free(own + spent, NT_BLOCK_BYTES - spent);
    return status;
}

static nt_status move_in(nt_mapping *mapping, uint64_t block, bool *moved)
{
    if (!nt_spans_reserve(&mapping->dirty) || !nt_spans_reserve(&mapping->viewer.mapped))
        return nt_fail_heap();
    *moved = move_in_from_shadow(mapping, block);
    nt_span pages = nt_mapping_pages(mapping, nt_span_of(block, 1));
    return *moved ? NT_OK : move_in_by_pieces(mapping, block, pages, moved);
}

nt_status nt_dirty_make(nt_mapping *mapping, uint64_t block)
{
    nt_span span = nt_span_of(block, 1);
    if (!nt_host_take(NT_BLOCK_BYTES))
        return nt_fail(
            NT_ERR_NO_MEMORY,
            "a private write needs %s, and %s of the %s that NT_HOST_LIMIT allows is in use",
            NT_SIZE(NT_BLOCK_BYTES), NT_SIZE(nt_host_used_bytes()), NT_SIZE(nt_host_limit_bytes()));
    bool moved = false;
    nt_status status = move_in(mapping, block, &moved);
    if (!moved) {
        /* If the block has gone meanwhile, the writer accesses it again, and it is fetched. */
        nt_host_give(NT_BLOCK_BYTES);
        nt_mapping_unmap_blocks(mapping, span);
        return status;
    }
    nt_spans_add(&mapping->dirty, span);
    nt_stats_add(NT_STAT_MAP_DIRTY_BYTES, NT_BLOCK_BYTES);
    nt_mapping_no_longer_mapped(mapping, span);
    return NT_OK;
}

bool nt_dirty_may_retry(uint64_t *refused_ms)
{
    uint64_t now_ms = nt_now_ms();
    *refused_ms = *refused_ms ? *refused_ms : now_ms;
    return nt_failure() == NT_ERR_NO_MEMORY && now_ms - *refused_ms <= RECLAIM_MS;
}

nt_status nt_dirty_revert(nt_mapping *mapping, nt_span *pages)
{
    nt_span whole = nt_mapping_blocks_within(mapping, *pages);
    nt_span touched = nt_mapping_blocks_of(mapping, *pages);
    for (nt_span run; !nt_span_is_empty(run = nt_spans_first(&mapping->dirty, touched));) {
        bool is_whole = nt_span_has(whole, run.first);
        run = is_whole ? nt_span_meet(run, whole) : nt_span_head(run, 1);
        nt_span part = nt_span_meet(nt_mapping_pages(mapping, run), *pages);
        pages->first = part.first;
        bool done = true;
        nt_status status = is_whole ? nt_mapping_drop_dirty(mapping, run)
                                    : move_in_by_pieces(mapping, run.first, part, &done);
        if (status != NT_OK || !done)
            return status;
        touched.first = run.end;
    }
    pages->first = pages->end;
    return NT_OK;
}
