#include "cache/api/mman.h"

#include <sys/mman.h>

#include "cache/api/cache.h"
#include "cache/api/snapshot.h"
#include "cache/fetch/placement.h"
#include "cache/mapping/dirty.h"
#include "cache/mapping/fault_service.h"
#include "cache/mapping/hold.h"
#include "cache/mapping/segv_host.h"
#include "cache/mapping/unmap_policy.h"
#include "cache/mapping/vm.h"
#include "cache/pager/lifecycle.h"
#include "common/log.h"
#include "common/stats/budget.h"
#include "common/units.h"

nt_span ntx_mman_first(nt_span addresses)
{
    return nt_faults_first_served(addresses);
}

/* ---- Visiting each run of our pages in a range, with one call to the pager for each */

typedef struct mapping_visit mapping_visit;
struct mapping_visit {
    nt_call call;
    void (*act)(mapping_visit *v, nt_mapping *mapping, nt_span pages); /* sees to the answer */
    nt_span rest;
    void *context;
};

static void on_visit(nt_message *message)
{
    mapping_visit *v = NT_CONTAINER_OF(message, mapping_visit, call.message);
    nt_span ours = ntx_mman_first(v->rest);
    nt_mapping *lowest = nt_span_is_empty(ours) ? NULL : nt_mapping_find(nt_pages_start(ours));
    nt_span pages = lowest ? nt_spans_first(&lowest->layout.mapped, ours) : v->rest;
    v->rest.first = pages.end;
    if (lowest)
        v->act(v, lowest, pages);
    else
        nt_call_answer(&v->call, NT_OK);
}

static nt_status visit_each(nt_span within, void (*act)(mapping_visit *, nt_mapping *, nt_span),
                            void *context)
{
    mapping_visit v = {.act = act, .rest = within, .context = context};
    nt_status status = NT_OK;
    while (status == NT_OK && !nt_span_is_empty(ntx_mman_first(v.rest)))
        status = nt_call_make(&v.call, on_visit);
    return status;
}

static void stop_after_this(mapping_visit *v)
{
    v->rest = NT_NO_BLOCKS;
}

/* ---- Mapping, unmapping and protecting */

typedef struct mapping_duplicate {
    const nt_map_params *map_params;
    char *address;
} mapping_duplicate;

static void map_duplicate(mapping_visit *v, nt_mapping *of, nt_span pages)
{
    (void)pages;
    mapping_duplicate *again = v->context;
    nt_mapping *made = NULL;
    nt_status status = nt_vm_map_duplicate(of, again->map_params, &made);
    again->address = status == NT_OK ? made->address : NULL;
    nt_call_answer(&v->call, status);
}

typedef struct whole_call {
    nt_call call;
    nt_whole_file *whole;
    mapping_duplicate *duplicate;
} whole_call;

static void on_map_whole(nt_message *message)
{
    whole_call *c = NT_CONTAINER_OF(message, whole_call, call.message);
    nt_mapping *made = NULL;
    nt_status status = nt_vm_map_whole(c->whole, c->duplicate->map_params, &made);
    c->duplicate->address = status == NT_OK ? made->address : NULL;
    nt_call_answer(&c->call, status);
}

static nt_status map_file_of(const void *of, mapping_duplicate *duplicate)
{
    nt_region region;
    if (!nt_regions_find(of, &region) || !region.snapshot)
        return visit_each(nt_pages_around(of, 1), map_duplicate, duplicate);
    whole_call c = {.whole = nt_snapshot_file(region.snapshot), .duplicate = duplicate};
    return nt_call_make(&c.call, on_map_whole);
}

nt_status nt_mman_map(const void *of, const nt_map_params *map_params, char **address)
{
    mapping_duplicate again = {map_params, NULL};
    nt_status status = nt_lifecycle_enter(); /* and the mapping stays entered */
    if (status != NT_OK)
        return status;
    status = map_file_of(of, &again);
    if (status == NT_OK && !again.address)
        status = nt_fail(NT_ERR_INVALID, "cannot map %p again: it is not mapped", of);
    if (status == NT_OK)
        nt_segv_host_start();
    else
        nt_lifecycle_leave();
    *address = again.address;
    return status;
}

typedef struct unmapping {
    bool keep_place;
    size_t mappings_freed;
} unmapping;

static void unmap(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    unmapping *u = v->context;
    bool is_last = mapping->layout.mapped.blocks == nt_span_count(pages);
    nt_status status = nt_vm_unmap(mapping, pages, u->keep_place);
    u->mappings_freed += is_last && status == NT_OK;
    nt_call_answer(&v->call, status);
}

nt_status nt_mman_unmap(nt_span pages, bool keep_place)
{
    unmapping u = {keep_place, 0};
    nt_status status = visit_each(pages, unmap, &u);
    for (; u.mappings_freed > 0; u.mappings_freed--)
        nt_lifecycle_leave();
    return status;
}

static void describe(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    pages = nt_layout_first_piece(&mapping->layout, pages);
    nt_span blocks = nt_mapping_blocks_of(mapping, pages);
    blocks = nt_spans_around(&mapping->dirty, blocks.first, blocks);
    *(nt_piece *)v->context =
        (nt_piece){.pages = nt_span_meet(pages, nt_mapping_pages(mapping, blocks)),
                   .offset = nt_mapping_offset(mapping, nt_pages_start(pages)),
                   .file = mapping->file,
                   .file_size = mapping->file->size,
                   .protection = nt_layout_protection(&mapping->layout, pages.first),
                   .is_shared = mapping->is_shared,
                   .is_dirty = nt_spans_has(&mapping->dirty, blocks.first)};
    stop_after_this(v);
    nt_call_answer(&v->call, NT_OK);
}

bool ntx_mman_describe(nt_span pages, nt_piece *piece)
{
    *piece = (nt_piece){0};
    return visit_each(pages, describe, piece) == NT_OK && !nt_span_is_empty(piece->pages);
}

static void protect(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    nt_call_answer(&v->call, nt_vm_protect(mapping, pages, *(int *)v->context));
}

nt_status ntx_mman_protect(nt_span pages, int protection)
{
    return visit_each(pages, protect, &protection);
}

/* ---- Advice */

static void prefetch(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    nt_fault_service_ahead(mapping, nt_mapping_blocks_of(mapping, pages));
    nt_call_answer(&v->call, NT_OK);
}

nt_status ntx_mman_prefetch(nt_span pages)
{
    return visit_each(pages, prefetch, NULL);
}

/* Stops at a page whose block has to be fetched first, and leaves the rest in its context. */
static void discard(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    uint64_t dirty_blocks = mapping->dirty.blocks;
    nt_unmap_policy_let_go(mapping, nt_mapping_blocks_within(mapping, pages));
    nt_status status = nt_dirty_revert(mapping, &pages);
    if (mapping->dirty.blocks < dirty_blocks)
        nt_holds_restore(mapping);
    if (!nt_span_is_empty(pages)) {
        *(nt_span *)v->context = (nt_span){pages.first, v->rest.end};
        stop_after_this(v);
    }
    nt_call_answer(&v->call, status);
}

static nt_status discard_what_is_at_hand(nt_span *pages)
{
    nt_span all = *pages;
    *pages = NT_NO_BLOCKS;
    return visit_each(all, discard, pages);
}

/* A dirty block is never fetched, so a second mapping holds it meanwhile. */
static nt_status discard_after_fetching(nt_span *pages)
{
    nt_piece piece;
    if (!ntx_mman_describe(*pages, &piece))
        return discard_what_is_at_hand(pages);
    nt_map_params map_params = {.offset = piece.offset, .length = 1, .protection = PROT_READ};
    char *second = NULL;
    nt_status status = nt_mman_map(nt_pages_start(piece.pages), &map_params, &second);
    if (status != NT_OK)
        return status;
    status = ntx_borrow_all(&(struct iovec){second, 1}, 1, &(ntx_loan){0});
    if (status == NT_OK)
        status = discard_what_is_at_hand(pages);
    (void)nt_mman_unmap(nt_pages_around(second, 1), false); /* which ends the loan */
    return status;
}

nt_status ntx_mman_discard(nt_span pages)
{
    enum {
        MAX_FETCHES = 8 /* two ends, of a cache that somebody may be destroying */
    };
    nt_status status = discard_what_is_at_hand(&pages);
    for (int fetches = 0; status == NT_OK && !nt_span_is_empty(pages); fetches++) {
        status = fetches < MAX_FETCHES
                     ? discard_after_fetching(&pages)
                     : nt_fail(NT_ERR_BUSY, "the bytes at %p keep leaving the cache",
                               (void *)nt_pages_start(pages));
    }
    return status;
}

/* ---- Holding */

/* Takes over `*blocks`, unless the heap was too full to make it. */
static void hold(mapping_visit *v, nt_mapping *mapping, nt_hold_name name, nt_spans *blocks,
                 bool is_whole)
{
    if (!is_whole || blocks->count == 0) {
        nt_spans_clear(blocks);
        nt_call_answer(&v->call, is_whole ? NT_OK : nt_fail_heap());
        return;
    }
    nt_fault_service_by_call(mapping, blocks->items[0].first * NT_BLOCK_BYTES, blocks->items[0]);
    nt_hold_begin(mapping, name, blocks, &v->call);
}

static void lock(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    nt_span span = nt_mapping_blocks_of(mapping, pages);
    nt_holds_shrink(mapping, span, true);
    uint64_t max_blocks = nt_min(nt_placement_capacity_blocks(mapping->file),
                                 nt_host_limit_bytes() / NT_BLOCK_BYTES) /
                          2;
    if (nt_holds_locked_blocks() + nt_span_count(span) > max_blocks) {
        nt_warn_once("mlock may keep %s, half of the cache or of NT_HOST_LIMIT; the rest of %s is "
                     "fetched when it is used",
                     NT_SIZE(max_blocks * NT_BLOCK_BYTES), nt_remote_file_name(mapping->file));
        *(bool *)v->context = false;
        prefetch(v, mapping, pages);
        return;
    }
    nt_spans blocks = {0};
    bool is_whole = nt_spans_add(&blocks, span);
    hold(v, mapping, (nt_hold_name){.kind = NT_HOLD_LOCKED}, &blocks, is_whole);
}

nt_status ntx_mman_lock(nt_span pages, bool *is_locked)
{
    *is_locked = true;
    return visit_each(pages, lock, is_locked);
}

static void unlock(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    nt_holds_shrink(mapping, nt_mapping_blocks_of(mapping, pages), true);
    nt_call_answer(&v->call, NT_OK);
}

nt_status ntx_mman_unlock(nt_span pages)
{
    return visit_each(pages, unlock, NULL);
}

nt_status ntx_mman_make_writable(nt_span pages)
{
    nt_status status = NT_OK;
    for (nt_piece piece; status == NT_OK && ntx_mman_describe(pages, &piece);) {
        if (piece.protection & PROT_WRITE && !piece.is_dirty)
            status = nt_cache_make_private(nt_pages_start(piece.pages), nt_span_count(piece.pages));
        pages.first = piece.pages.end;
    }
    return status;
}

typedef struct lending {
    const struct iovec *buffers;
    size_t count;
    nt_hold_name name;
} lending;

static nt_span pages_of(const struct iovec *buffer)
{
    return nt_pages_around(buffer->iov_base, buffer->iov_len);
}

static void lend(mapping_visit *v, nt_mapping *mapping, nt_span pages)
{
    const lending *l = v->context;
    nt_spans blocks = {0};
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < l->count; i++) {
        nt_span part = nt_span_meet(pages_of(&l->buffers[i]), pages);
        is_whole = nt_spans_add(&blocks, nt_mapping_blocks_of(mapping, part));
    }
    hold(v, mapping, l->name, &blocks, is_whole);
}

nt_status ntx_borrow_all(const struct iovec *buffers, size_t count, const ntx_loan *loan)
{
    nt_span hull = NT_NO_BLOCKS;
    for (size_t i = 0; i < count; i++) {
        if (!nt_span_is_empty(ntx_mman_first(pages_of(&buffers[i]))))
            hull = nt_span_hull(hull, pages_of(&buffers[i]));
    }
    return visit_each(hull, lend, &(lending){buffers, count, {NT_HOLD_LENT, gettid(), loan, 0}});
}
