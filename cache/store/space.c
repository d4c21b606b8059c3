#include "cache/store/space.h"

#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>

#include "cache/store/index.h"
#include "cache/store/names.h"
#include "common/array.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"

#define LEFT_FREE_BYTES (2 * NT_MIB) /* so that marks can still be written */

enum {
    METADATA_SHARE = 16,   /* history is dropped once metadata takes this part of the limit */
    SPARE_NAMES_SHARE = 8, /* names are looked through once they pass the entries by this part */
    WALK_AGAIN_US_A_FILE = 100, /* so that a store with nothing to evict is not always walked */
    MAX_SCANNED = 128,          /* entries in a round that a reader may be waiting for */
    EVICTION_ROUNDS = 3
};

/* What the walks of a store add up. */
typedef struct totals {
    nt_index_walk walk;
    uint64_t most_files;
    uint64_t kinds[NT_FILE_KINDS];
} totals;

static nt_status add_file(const nt_found *found, void *context)
{
    totals *t = context;
    nt_index_walk *walk = &t->walk;
    if (++walk->file_count > t->most_files)
        return NT_ERR_RANGE;
    t->kinds[found->kind]++;
    walk->disk_bytes += nt_disk_bytes(&found->status);
    walk->metadata_bytes += found->kind == NT_FILE_DATA ? 0 : nt_disk_bytes(&found->status);
    if (walk->fd < 0 || found->kind != NT_FILE_MAP)
        return NT_OK;
    if (nt_array_reserve(&walk->entries, sizeof *walk->entries, walk->entry_count) != NT_OK)
        return nt_failure();
    walk->entries[walk->entry_count++] =
        (nt_dated_entry){found->key, nt_timespec_ns(found->status.st_mtim)};
    return NT_OK;
}

/* Reservations come before files: bytes that move from one to the other count twice, never not. */
static nt_status begin_measure(const nt_store *store, const nt_ledger *ledger, uint64_t own_bytes,
                               nt_space *space)
{
    *space = (nt_space){.reserved_bytes = own_bytes + nt_ledger_reserved_by_others(ledger)};
    uint64_t unlinked_bytes = nt_ledger_anchored_by_others(ledger);
    struct stat directory;
    struct statvfs disk;
    if (stat(store->entries.text, &directory) < 0 || statvfs(store->entries.text, &disk) < 0)
        return nt_fail_errno(errno, "cannot measure %s", store->entries.text);
    space->metadata_bytes =
        2 * sizeof(nt_ledger_page) + nt_disk_bytes(&directory); /* and the root */
    space->disk_bytes = space->metadata_bytes + unlinked_bytes;
    space->free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    return NT_OK;
}

static void end_measure(nt_space *space, uint64_t disk_bytes, uint64_t metadata_bytes)
{
    space->disk_bytes += disk_bytes;
    space->metadata_bytes += metadata_bytes;
    space->limit_bytes =
        nt_size_resolve(nt_option(NT_OPT_CACHE_LIMIT)->size, space->free_bytes + space->disk_bytes);
}

static nt_status walk(const nt_store *store, totals *t, nt_space *space)
{
    nt_status status = nt_store_walk(store, add_file, t);
    end_measure(space, t->walk.disk_bytes, t->walk.metadata_bytes);
    return status;
}

nt_status nt_space_measure(const nt_store *store, const nt_ledger *ledger, nt_space *space)
{
    nt_status status = begin_measure(store, ledger, 0, space);
    return status == NT_OK ? walk(store, &(totals){.walk.fd = -1, .most_files = UINT64_MAX}, space)
                           : status;
}

static nt_status clear_away(const nt_found *found, void *store)
{
    nt_scan_clear_away(store, found);
    return NT_OK;
}

static nt_status make_index(const nt_store *store, const nt_ledger *ledger,
                            const nt_claim_on_space *claim, nt_space *space)
{
    totals t = {.most_files = UINT64_MAX};
    nt_index_begin_walk(store->entries.text, &t.walk);
    nt_status status = begin_measure(store, ledger, claim->own_bytes, space);
    if (status == NT_OK)
        status = walk(store, &t, space);
    t.walk.disk_bytes += space->reserved_bytes - claim->own_bytes + claim->taken_bytes;
    nt_index_end_walk(store->entries.text, &t.walk, status == NT_OK);

    /* A scan by the index would never find these. */
    if (t.kinds[NT_FILE_DATA] > t.kinds[NT_FILE_MAP] || t.kinds[NT_FILE_TEMPORARY] > 0)
        nt_store_walk(store, clear_away, (void *)store);
    if (t.kinds[NT_FILE_NAME] > t.kinds[NT_FILE_MAP] + t.kinds[NT_FILE_MAP] / SPARE_NAMES_SHARE)
        nt_space_drop_names(store);
    return status;
}

static nt_status estimate(const nt_store *store, const nt_ledger *ledger,
                          const nt_claim_on_space *claim, nt_space *space)
{
    nt_index_header index = {0};
    nt_status status = begin_measure(store, ledger, claim ? claim->own_bytes : 0, space);
    if (status != NT_OK)
        return status;
    if (nt_index_read(store->entries.text, &index)) {
        end_measure(space, index.disk_bytes, index.metadata_bytes);
        return NT_OK;
    }
    totals t = {.walk.fd = -1, .most_files = claim ? NT_INDEX_MIN_FILES : UINT64_MAX};
    status = walk(store, &t, space);
    bool needs_index = t.walk.file_count > t.most_files || t.kinds[NT_FILE_INDEX] > 0;
    return claim && needs_index ? make_index(store, ledger, claim, space) : status;
}

nt_status nt_space_estimate(const nt_store *store, const nt_ledger *ledger,
                            const nt_claim_on_space *claim, nt_space *space)
{
    nt_status status = estimate(store, ledger, claim, space);
    if (claim && claim->stale_only)
        space->headroom_bytes = nt_min(space->limit_bytes / 8, NT_MIB);
    return status;
}

uint64_t nt_space_excess(const nt_space *space)
{
    return nt_max(nt_less(space->disk_bytes + space->reserved_bytes + space->headroom_bytes,
                          space->limit_bytes),
                  nt_less(space->reserved_bytes + LEFT_FREE_BYTES, space->free_bytes));
}

static bool can_punch(const nt_store *store)
{
    /* A yes is remembered. A no is asked again, in case the directory has changed. */
    static _Atomic uint64_t proven_for;
    uint64_t directory = nt_checksum(store->root.text, strlen(store->root.text), 0);
    if (proven_for != directory && nt_evict_can_punch(store))
        proven_for = directory;
    if (proven_for != directory)
        nt_warn_once("the file system of %s cannot punch holes, so only whole files that nobody "
                     "has open are evicted",
                     store->root.text);
    return proven_for == directory;
}

static uint64_t evict(const nt_store *store, nt_ledger *ledger, nt_scan *scan, const nt_need *need)
{
    return can_punch(store) ? nt_evict(store, ledger, scan, need)
                            : nt_evict_entries(store, scan, need);
}

nt_status nt_space_free(const nt_store *store, nt_ledger *ledger, const nt_need *need,
                        uint64_t *freed_bytes)
{
    nt_scan scan = {0};
    nt_status status = nt_scan_store(&scan, store);
    *freed_bytes = status == NT_OK ? evict(store, ledger, &scan, need) : 0;
    nt_scan_clear(&scan);
    return status;
}

typedef struct tidying {
    const nt_store *store;
    bool all_notes;
    bool found_pins; /* offline, a pinned model opens only by its listing */
} tidying;

static nt_status look_for_pins(const nt_found *found, void *context)
{
    ((tidying *)context)->found_pins |= found->kind == NT_FILE_PINS;
    return NT_OK;
}

static nt_status tidy_note(const nt_found *found, void *context)
{
    const tidying *t = context;
    const char *directory = t->store->entries.text;
    bool spare =
        found->kind == NT_FILE_PROFILE || (found->kind == NT_FILE_LISTING && !t->found_pins);
    nt_path path = nt_store_path(directory, found->key, found->kind, 0);
    if ((spare && t->all_notes) ||
        (found->kind == NT_FILE_NAME &&
         nt_names_leads_nowhere(t->store, found->key, t->all_notes && !t->found_pins)))
        nt_index_unlink(directory, &path);
    return NT_OK;
}

static void tidy_notes(const nt_store *store, bool all_notes)
{
    tidying t = {.store = store, .all_notes = all_notes};
    if (all_notes)
        nt_store_walk(store, look_for_pins, &t);
    nt_store_walk(store, tidy_note, &t);
}

void nt_space_tidy(const nt_store *store, bool all_notes)
{
    nt_scan scan = {.drops_history = true};
    nt_scan_store(&scan, store);
    nt_scan_clear(&scan);
    tidy_notes(store, all_notes);
}

void nt_space_drop_names(const nt_store *store)
{
    tidy_notes(store, false);
}

/* `*may_find_more` says whether another round is worth its while. */
static nt_status evict_round(const nt_store *store, nt_ledger *ledger, const nt_need *need,
                             const nt_space *space, uint64_t *unpinned_bytes, bool *may_find_more)
{
    nt_index_header index;
    nt_scan scan = {.drops_history = space->metadata_bytes > space->limit_bytes / METADATA_SHARE};
    bool is_indexed = nt_index_read(store->entries.text, &index);
    nt_status status = NT_OK;
    if (is_indexed)
        nt_scan_by_index(&scan, store, &index, need->bytes,
                         need->is_behind ? MAX_SCANNED : SIZE_MAX);
    else
        status = nt_scan_store(&scan, store);
    *may_find_more = status == NT_OK && evict(store, ledger, &scan, need) > 0;
    *unpinned_bytes = 0;
    for (size_t i = 0; i < scan.victim_count; i++)
        *unpinned_bytes += nt_span_bytes(scan.victims[i].span);
    if (scan.drops_history && !is_indexed)
        tidy_notes(store, space->metadata_bytes > space->limit_bytes / 2);
    nt_scan_clear(&scan);

    /* The index may be out of date: files were deleted, or unpinned, or came since. */
    if (is_indexed && !*may_find_more &&
        nt_wall_us() - index.walked_us > index.file_count * WALK_AGAIN_US_A_FILE) {
        nt_index_discard(store->entries.text);
        *may_find_more = true;
    }
    return status;
}

nt_status nt_space_make_room(const nt_store *store, nt_ledger *ledger,
                             const nt_claim_on_space *claim, nt_space *space, nt_obstacle *obstacle)
{
    /* Others write and reserve meanwhile, so one round may fall short of what it set out to do. */
    nt_status status = NT_OK;
    bool may_find_more = true;
    nt_obstacle met = {0};
    for (int round = 0;
         status == NT_OK && may_find_more && !met.is_behind && round < EVICTION_ROUNDS; round++) {
        uint64_t excess = nt_space_excess(space);
        if (excess <= claim->spare_bytes)
            break;
        /* Notes and maps take their disk unasked, and a limit can be lowered. */
        uint64_t half_bytes = space->headroom_bytes / 2;
        uint64_t over_bytes =
            claim->stale_only ? nt_less(space->disk_bytes + half_bytes, space->limit_bytes) : 0;
        nt_need need = {.bytes = over_bytes > 0 ? over_bytes + half_bytes : excess,
                        .urgent_bytes = claim->urgent ? excess - claim->spare_bytes : 0,
                        .horizon_us = claim->horizon_us,
                        .stale_only = claim->stale_only && over_bytes == 0,
                        .is_behind = obstacle ? &met.is_behind : NULL};
        status = evict_round(store, ledger, &need, space, &met.unpinned_bytes, &may_find_more);
        if (status == NT_OK)
            status = nt_space_estimate(store, ledger, claim, space);
    }
    if (obstacle)
        *obstacle = met;
    return status;
}
