/* Listing, verifying and pruning the cache: see private/cli.h. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cache/origin/origin.h"
#include "cache/origin/policy/secret.h"
#include "cache/prefetch/profile_file.h"
#include "cache/store/blocks.h"
#include "cache/store/filelock.h"
#include "cache/store/index.h"
#include "cache/store/pins.h"
#include "cache/store/space.h"
#include "common/options.h"
#include "common/os.h"
#include "common/text.h"
#include "private/cli.h"

enum {
    REMOVE_ROUNDS = 5 /* a reader lets go of what it was just reading a moment later */
};

/* NT_ERR_NOT_FOUND if the directory holds no cache. */
static nt_status find_store(nt_store *store)
{
    nt_status status = nt_store_locate(store);
    return status == NT_OK ? nt_store_check(store) : status;
}

static nt_status unless_missing(nt_status status)
{
    return status == NT_ERR_NOT_FOUND ? NT_OK : status;
}

static nt_status find_entry(nt_store *store, const char *text, nt_key *key, nt_entry **entry)
{
    if (!text || !nt_key_parse(text, key) || text[NT_KEY_DIGITS])
        return nt_fail(NT_ERR_INVALID, "\"%s\" is not the key of an entry", text ? text : "");
    nt_status status = find_store(store);
    return status == NT_OK ? nt_entry_inspect(store, *key, entry) : status;
}

/* Of the nearest directory that exists. */
static uint64_t free_bytes_at(nt_path path)
{
    struct statvfs disk;
    while (statvfs(path.text[0] ? path.text : "/", &disk) < 0) {
        char *slash = strrchr(path.text, '/');
        if (!slash)
            return 0;
        *slash = '\0';
    }
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

nt_status ntx_cache_measure(ntx_cache_usage *usage)
{
    nt_store store;
    nt_ledger *ledger = NULL;
    nt_space space = {0};
    nt_status status = find_store(&store);
    if (status == NT_ERR_NOT_FOUND) {
        space.free_bytes = free_bytes_at(store.root);
        space.limit_bytes = nt_size_resolve(nt_option(NT_OPT_CACHE_LIMIT)->size, space.free_bytes);
    }
    if (status == NT_OK)
        status = nt_ledger_open(&store, false, &ledger);
    if (status == NT_OK)
        status = nt_space_measure(&store, ledger, &space);
    nt_ledger_close(ledger);
    *usage = (ntx_cache_usage){"", space.disk_bytes, space.reserved_bytes, space.limit_bytes,
                               space.free_bytes};
    snprintf(usage->directory, sizeof usage->directory, "%s", store.root.text);
    return unless_missing(status);
}

typedef struct visitor {
    nt_store store;
    nt_status (*visit)(const ntx_cached *, void *);
    void *context;
} visitor;

static nt_status describe(const visitor *v, const nt_entry *entry)
{
    nt_scan scan = {0};
    nt_status status = nt_scan_add(&scan, entry);
    if (status == NT_OK) {
        const nt_entry_header *header = &entry->header;
        nt_path profile = nt_store_path(nt_profile_file_directory(&v->store),
                                        nt_key_of(header->name), NT_FILE_PROFILE, 0);
        char name[sizeof header->name];
        memcpy(name, header->name, sizeof name);
        nt_secret_renew_name(name);
        ntx_cached cached = {.key = entry->key.hex,
                             .name = name,
                             .sha256 = header->sha256[0] ? header->sha256 : NULL,
                             .profile = access(profile.text, F_OK) == 0 ? profile.text : NULL,
                             .size = header->size,
                             .held_bytes = scan.entries->held_bytes,
                             .pinned_bytes = scan.entries->pinned_bytes,
                             .last_use_us = scan.entries->last_use_us,
                             .in_use = scan.entries->in_use};
        status = v->visit(&cached, v->context);
    }
    nt_scan_clear(&scan);
    return status;
}

static nt_status visit_map(const nt_found *found, void *context)
{
    const visitor *v = context;
    nt_entry *entry = NULL;
    if (found->kind != NT_FILE_MAP)
        return NT_OK;
    nt_status status = nt_entry_inspect(&v->store, found->key, &entry);
    if (status == NT_ERR_FORMAT)
        return v->visit(&(ntx_cached){.key = found->key.hex, .name = "", .damaged = true},
                        v->context);
    status = status == NT_OK ? describe(v, entry) : unless_missing(status);
    nt_entry_close(entry);
    return status;
}

nt_status ntx_cache_each(nt_status (*visit)(const ntx_cached *, void *), void *context)
{
    visitor v = {.visit = visit, .context = context};
    nt_status status = find_store(&v.store);
    return status == NT_OK ? nt_store_walk(&v.store, visit_map, &v) : unless_missing(status);
}

nt_status ntx_cache_name(const char *url, char **name)
{
    nt_locator *locator = NULL;
    nt_status status = nt_locator_new(url, &locator);
    if (status != NT_OK)
        return status;
    *name = nt_text_format("%s", nt_locator_name(locator));
    nt_locator_free(locator);
    return *name ? NT_OK : nt_failure();
}

typedef struct verifier {
    nt_entry *entry;
    void (*good)(const void *, size_t, void *);
    void *context;
    ntx_verdict *verdict;
    nt_span bad;
    char buffer[NT_BLOCK_BYTES];
} verifier;

/* Under a lease, or a block that is being evicted would pass for a bad one. */
static nt_status verify_page(const nt_map_page *page, nt_span span, void *context)
{
    verifier *v = context;
    for (uint64_t block = span.first; block < span.end; block++) {
        nt_span one = nt_span_of(block, 1);
        if (page->marks[block - span.first].epoch == 0 ||
            !nt_filelock_try(v->entry->map_fd, NT_ZONE_LEASE, one, NT_SHARED))
            continue;
        ssize_t length = nt_blocks_read(v->entry, block, v->buffer);
        nt_blocks_unlease(v->entry, one);
        v->verdict->good_blocks += length > 0;
        v->verdict->bad_blocks += length < 0;
        v->bad = nt_span_hull(v->bad, nt_span_of(block, length < 0));
        if (length > 0 && v->good)
            v->good(v->buffer, (size_t)length, v->context);
    }
    return NT_OK;
}

nt_status ntx_cache_verify(const char *key_text, void (*good)(const void *, size_t, void *),
                           void *context, ntx_verdict *verdict)
{
    nt_store store;
    nt_key key;
    verifier v = {.good = good, .context = context, .verdict = verdict};
    *verdict = (ntx_verdict){0};
    nt_status status = find_entry(&store, key_text, &key, &v.entry);
    if (status == NT_OK)
        status = nt_blocks_walk(v.entry, verify_page, &v);
    if (status == NT_OK && verdict->bad_blocks > 0 && !v.entry->writable)
        status = nt_fail(NT_ERR_DENIED, "%s has bad blocks, and %s is read-only",
                         v.entry->header.name, store.root.text);

    /* Whoever maps a bad block should fetch it again. */
    nt_ledger *ledger = NULL;
    if (status == NT_OK && verdict->bad_blocks > 0 &&
        nt_ledger_open(&store, true, &ledger) == NT_OK)
        nt_ledger_request_eviction(
            ledger,
            (nt_evict_request){.spoilt = true, .nonce = v.entry->header.nonce, .span = v.bad});
    nt_ledger_close(ledger);
    verdict->whole = status == NT_OK && verdict->good_blocks == v.entry->blocks;
    nt_entry_close(v.entry);
    return status;
}

/* For an entry that somebody has open. */
static nt_status evict_all(const nt_store *store, const nt_entry *entry)
{
    nt_ledger *ledger = NULL;
    nt_status status = nt_ledger_open(store, true, &ledger);
    uint64_t began_us = nt_wall_us();
    for (int round = 0; status == NT_OK; round++) {
        nt_scan scan = {0};
        status = nt_scan_add(&scan, entry);
        nt_need need = {0};
        for (size_t i = 0; i < scan.victim_count; i++) {
            if ((scan.victims[i].stamp & NT_STAMP_TIME) <= began_us) /* not fetched again since */
                need.bytes += nt_span_bytes(scan.victims[i].span);
        }
        need = (nt_need){need.bytes, need.bytes, began_us + 1, false, NULL};
        if (need.bytes > 0 && round == REMOVE_ROUNDS)
            status = nt_fail(NT_ERR_BUSY, "%s of %s is held by a running process",
                             NT_SIZE(need.bytes), entry->header.name);
        else if (need.bytes > 0)
            nt_evict(store, ledger, &scan, &need);
        nt_scan_clear(&scan);
        if (need.bytes == 0)
            break;
    }
    nt_ledger_close(ledger);
    return status;
}

static void remove_leftovers(const nt_store *store)
{
    nt_scan scan = {0};
    nt_scan_store(&scan, store);
    nt_scan_clear(&scan);
}

nt_status ntx_cache_remove(const char *key_text)
{
    nt_store store;
    nt_key key;
    nt_entry *entry = NULL;
    nt_status status = find_entry(&store, key_text, &key, &entry);
    bool damaged = status == NT_ERR_FORMAT;
    if (status == NT_OK || damaged)
        status = nt_pins_drop(&store, key);
    if (status == NT_OK)
        status = nt_entry_remove(&store, key);
    if (status == NT_ERR_BUSY && entry)
        status = evict_all(&store, entry);
    nt_entry_close(entry);
    if (status == NT_OK && damaged)
        remove_leftovers(&store);
    if (status == NT_OK)
        nt_space_drop_names(&store);
    return status;
}

nt_status ntx_cache_set_pinned(const char *key_text, bool pinned)
{
    nt_store store;
    nt_key key;
    nt_entry *entry = NULL;
    nt_status status = find_entry(&store, key_text, &key, &entry);
    if (status == NT_OK) {
        nt_span all = nt_span_of(0, entry->blocks);
        status = pinned ? nt_pins_add(entry, &(nt_spans){&all, 1, 1, entry->blocks})
                        : nt_pins_drop(&store, key);
    }
    nt_entry_close(entry);
    return status;
}

static nt_status prune(const nt_store *store, nt_ledger *ledger, uint64_t keep_bytes,
                       uint64_t unused_ms, uint64_t *freed_bytes)
{
    nt_space before;
    nt_space space;
    uint64_t freed = 0;
    uint64_t now_us = nt_wall_us();
    nt_need need = {.bytes = INT64_MAX, .urgent_bytes = INT64_MAX, .stale_only = true};
    need.horizon_us = unused_ms < now_us / 1000 ? now_us - unused_ms * 1000 : 1;
    nt_status status = nt_space_measure(store, ledger, &before);
    nt_index_discard(store->entries.text); /* the next fetch makes it anew, if it is still needed */
    if (status == NT_OK)
        status = nt_space_free(store, ledger, &need, &freed);
    nt_space_tidy(store, false);
    if (status == NT_OK)
        status = nt_space_measure(store, ledger, &space);
    if (status != NT_OK)
        return status;

    /* Eviction counts whole blocks, and a file's last one gives back less, so this may take several
     * rounds. They end if others fill the cache as fast. */
    need.horizon_us = UINT64_MAX;
    uint64_t last_bytes = 0;
    do {
        last_bytes = space.disk_bytes;
        need.bytes = nt_less(space.disk_bytes, nt_min(keep_bytes, space.limit_bytes));
        if (need.bytes > 0)
            status = nt_space_free(store, ledger, &need, &freed);
        nt_space_tidy(store, keep_bytes == 0);
        if (status == NT_OK)
            status = nt_space_measure(store, ledger, &space);
    } while (status == NT_OK && need.bytes > 0 && space.disk_bytes < last_bytes);
    *freed_bytes = nt_less(before.disk_bytes, space.disk_bytes);
    return status;
}

nt_status ntx_cache_prune(uint64_t keep_bytes, uint64_t unused_ms, uint64_t *freed_bytes)
{
    nt_store store;
    nt_ledger *ledger = NULL;
    *freed_bytes = 0;
    nt_status status = find_store(&store);
    if (status == NT_OK)
        status = nt_ledger_open(&store, true, &ledger);
    if (status == NT_OK)
        status = prune(&store, ledger, keep_bytes, unused_ms, freed_bytes);
    nt_ledger_close(ledger);
    return unless_missing(status);
}
