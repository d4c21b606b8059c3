#include "cache/mapping/vm.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cache/fetch/fetcher.h"
#include "cache/mapping/address_set.h"
#include "cache/mapping/fault_service.h"
#include "cache/mapping/hold.h"
#include "cache/mapping/pages.h"
#include "cache/mapping/unmap_policy.h"
#include "common/os.h"

/* ---- Mapping */

/* Of a mapping that has no file yet. */
static void abandon(nt_mapping *mapping, const nt_map_params *map_params)
{
    nt_span pages = nt_pages_around(mapping->address, map_params->length);
    if (mapping->address && map_params->at)
        nt_pages_blank(nt_pages_start(pages), nt_span_count(pages));
    else if (mapping->address)
        nt_pages_free(nt_pages_start(pages), nt_span_count(pages));
    nt_layout_clear(&mapping->layout);
    free(mapping);
}

static nt_status place(nt_mapping *mapping, const nt_map_params *map_params, nt_district district,
                       const char *name)
{
    if (!nt_layout_reserve(&mapping->layout) || !nt_address_set_reserve() ||
        nt_mappings_reserve() != NT_OK)
        return nt_fail_heap();
    uint64_t skipped = map_params->offset % nt_page_bytes();
    uint64_t page_offset = map_params->offset - skipped;
    size_t bytes = nt_round_up(skipped + map_params->length, nt_page_bytes());
    char *start = map_params->at ? map_params->at : nt_pages_reserve(bytes, page_offset, district);
    if (!start)
        return nt_mapping_fail_pages(name);

    nt_span pages = nt_span_of((uintptr_t)start, bytes);
    mapping->address = start + skipped;
    mapping->base = pages.first - page_offset % NT_BLOCK_BYTES;
    nt_layout_set(&mapping->layout, pages, map_params->protection);
    return nt_mapping_cover(mapping, pages) ? nt_faults_prepare(map_params->protection & PROT_WRITE)
                                            : nt_mapping_fail_pages(name);
}

static nt_status begin(const nt_map_params *map_params, nt_district district, const char *name,
                       nt_mapping **out)
{
    nt_mapping *mapping = calloc(1, sizeof *mapping);
    if (!mapping)
        return nt_fail_heap();
    mapping->blocks = nt_span_covering(map_params->offset, map_params->length);
    mapping->is_shared = map_params->is_shared;
    mapping->viewer.ops = &nt_unmap_policy_ops;
    nt_list_init(&mapping->holds);
    nt_status status = place(mapping, map_params, district, name);
    if (status == NT_OK)
        *out = mapping;
    else
        abandon(mapping, map_params);
    return status;
}

static void enlist(nt_mapping *mapping)
{
    nt_mappings_add(mapping);
    nt_address_set_add(mapping->layout.mapped.items[0]);
}

nt_status nt_vm_map(nt_locator **locator, nt_origin **origin, const nt_map_params *map_params,
                    nt_mapping **out)
{
    nt_status status = begin(map_params, NT_DISTRICT_FIRST, nt_locator_name(*locator), out);
    if (status != NT_OK)
        return status;
    status = nt_remote_file_open(locator, origin, &(*out)->viewer, &(*out)->file);
    if (status == NT_OK)
        enlist(*out);
    else
        abandon(*out, map_params);
    return status;
}

nt_status nt_vm_map_whole(nt_whole_file *whole, const nt_map_params *map_params, nt_mapping **out)
{
    nt_status status = begin(map_params, NT_DISTRICT_DUPLICATE, whole->name, out);
    if (status != NT_OK)
        return status;
    status = nt_remote_file_open_whole(whole, &(*out)->viewer, &(*out)->file);
    if (status == NT_OK)
        enlist(*out);
    else
        abandon(*out, map_params);
    return status;
}

nt_status nt_vm_map_duplicate(const nt_mapping *of, const nt_map_params *map_params,
                              nt_mapping **out)
{
    nt_status status = begin(map_params, NT_DISTRICT_DUPLICATE, nt_remote_file_name(of->file), out);
    if (status != NT_OK)
        return status;
    (*out)->file = of->file;
    nt_list_append(&of->file->viewers, &(*out)->viewer.link);
    enlist(*out);
    return NT_OK;
}

/* ---- Protecting */

/* Gives the pages what the layout says of them, as far as the states of their blocks allow. */
static bool apply_protection(const nt_mapping *mapping, nt_span pages, int protection)
{
    for (nt_span rest = nt_mapping_blocks_of(mapping, pages); !nt_span_is_empty(rest);) {
        uint64_t block = rest.first;
        nt_span alike = nt_spans_around(&mapping->viewer.mapped, block, rest);
        alike = nt_spans_around(&mapping->dirty, block, alike);
        alike = nt_spans_around(&mapping->poisoned, block, alike);
        rest.first = alike.end;

        nt_span part = nt_span_meet(nt_mapping_pages(mapping, alike), pages);
        bool is_mapped = nt_spans_has(&mapping->viewer.mapped, block);
        bool has_pages = is_mapped || nt_spans_has(&mapping->dirty, block) ||
                         nt_spans_has(&mapping->poisoned, block);
        if (has_pages ? !nt_pages_protect(nt_pages_start(part), nt_span_count(part),
                                          is_mapped ? protection & PROT_READ : protection)
                      : !nt_mapping_cover(mapping, part))
            return false;
    }
    return true;
}

nt_status nt_vm_protect(nt_mapping *mapping, nt_span pages, int protection)
{
    const char *name = nt_remote_file_name(mapping->file);
    if (protection & PROT_WRITE && mapping->is_shared)
        return nt_fail(NT_ERR_DENIED, "cannot write to a shared mapping of %s", name);
    if (protection & PROT_WRITE && nt_faults_prepare(true) != NT_OK)
        return nt_failure();

    nt_status status = NT_OK;
    for (nt_span piece; status == NT_OK && !nt_span_is_empty(pages); pages.first = piece.end) {
        piece = nt_layout_first_piece(&mapping->layout, pages);
        int before = nt_layout_protection(&mapping->layout, piece.first);
        if (before == protection)
            continue;
        if (!nt_layout_reserve(&mapping->layout))
            return nt_fail_heap();
        nt_layout_set(&mapping->layout, piece, protection);
        if (apply_protection(mapping, piece, protection))
            continue;

        /* A page that the layout allows and the kernel does not would fault for ever. */
        status = nt_mapping_fail_pages(name);
        nt_layout_set(&mapping->layout, piece, before);
        apply_protection(mapping, piece, before);
    }
    nt_fault_service_abandon(mapping);
    return status;
}

/* ---- Unmapping */

static void destroy(nt_mapping *mapping)
{
    nt_remote_file *file = mapping->file;
    nt_holds_drop_all(mapping);
    (void)nt_mapping_drop_dirty(mapping, mapping->blocks); /* a write may have bridged a hole */
    nt_mappings_remove(mapping);
    nt_list_remove(&mapping->viewer.link);
    nt_mapping_forget_mapped(mapping);
    nt_remote_file_release(file, mapping->blocks);
    if (mapping->shadow)
        nt_pages_free(mapping->shadow, nt_span_bytes(mapping->blocks));
    nt_spans_clear(&mapping->dirty);
    nt_model_load_clear(&mapping->model_load);
    nt_layout_clear(&mapping->layout);
    free(mapping);
    nt_fetcher_release(file);
}

nt_status nt_vm_unmap(nt_mapping *mapping, nt_span pages, bool keep_place)
{
    if (!nt_layout_reserve(&mapping->layout) || !nt_address_set_reserve())
        return nt_fail_heap();
    if (keep_place && !nt_pages_blank(nt_pages_start(pages), nt_span_count(pages)))
        return nt_mapping_fail_pages(nt_remote_file_name(mapping->file));
    nt_span emptied = nt_mapping_blocks_within(mapping, pages);
    nt_layout_set(&mapping->layout, pages, NT_UNMAPPED);
    nt_address_set_remove(pages);
    if (!keep_place)
        nt_pages_free(nt_pages_start(pages), nt_span_count(pages));

    nt_fault_service_abandon(mapping);
    (void)nt_mapping_drop_dirty(mapping, emptied);
    if (mapping->layout.mapped.count == 0) {
        destroy(mapping);
        return NT_OK;
    }
    nt_holds_shrink(mapping, emptied, false);
    nt_mapping_unmap_blocks(mapping, emptied);
    return NT_OK;
}
