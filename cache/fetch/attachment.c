#include "cache/fetch/attachment.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cache/fetch/disk_credit.h"
#include "cache/fetch/evict_listener.h"
#include "cache/fetch/remote_file.h"
#include "cache/store/names.h"
#include "common/machine.h"
#include "common/options.h"
#include "common/os.h"

enum {
    ENTRY_DESCRIPTORS = 2,    /* the map and the data */
    SPARE_DESCRIPTORS = 128,  /* for accesses' and probes' sockets, the ledger and the evictor */
    ASSURED_CONNECTIONS = 64, /* more are made only where descriptors are plenty */
    SHARED_TABLE_SHARE = 4,   /* idle entries take one part in so many of the program's table */
    MIN_ENTRIES = 4,
    ATTACH_AGAIN_MS = 2000,
    REPAIR_AGAIN_MS = 5 /* so that a store which spoils each new entry cannot keep us from memory */
};

static nt_list attached = {&attached, &attached}; /* least recently used first */
static uint64_t attached_count;
static uint64_t descriptor_limit;

#define EACH_ATTACHED(file) NT_LIST_FOR_EACH (nt_remote_file, file, &attached, attached_link)

static uint64_t connections_within(uint64_t descriptors)
{
    return nt_clamp(nt_option(NT_OPT_CONNECTIONS)->number, 1,
                    nt_max(ASSURED_CONNECTIONS, descriptors / 4));
}

uint64_t nt_remote_files_connections(void)
{
    return connections_within(descriptor_limit);
}

uint64_t nt_attachment_entries_within(uint64_t descriptors)
{
    uint64_t entries = nt_less(descriptors, SPARE_DESCRIPTORS + connections_within(descriptors)) /
                       ENTRY_DESCRIPTORS;
    return entries < MIN_ENTRIES ? 0 : entries;
}

uint64_t nt_attachment_capacity(void)
{
    uint64_t most = nt_attachment_entries_within(descriptor_limit);
    uint64_t share = descriptor_limit / SHARED_TABLE_SHARE / ENTRY_DESCRIPTORS;
    return nt_open_files.shares_descriptors ? nt_min(most, share) : most;
}

bool nt_attachment_has_room(void)
{
    return attached_count < nt_attachment_capacity();
}

nt_status nt_attachment_budget(const char *name)
{
    uint64_t limit = nt_machine_descriptors();
    if (nt_attachment_entries_within(limit) > 0) {
        descriptor_limit = limit;
        return NT_OK;
    }
    /* Now, while it can be an error: an access that finds no descriptor can only crash. The files
     * that are open keep their budget, since with none their accesses would wait for good. */
    return nt_fail(NT_ERR_SYSTEM,
                   "cannot open %s: remote files need %" PRIu64 " descriptors, and the limit is "
                   "%" PRIu64 " (raise ulimit -n)",
                   name,
                   SPARE_DESCRIPTORS + connections_within(limit) + MIN_ENTRIES * ENTRY_DESCRIPTORS,
                   limit);
}

static void on_ask(nt_evict_request ask)
{
    EACH_ATTACHED (file) {
        if (file->entry->header.nonce == ask.nonce)
            nt_remote_file_let_go(file, ask.span, ask.spoilt);
    }
}

static nt_status open_entry(nt_remote_file *file)
{
    const nt_store *store = &nt_open_files.store;
    if (!nt_store_is_wanted())
        return nt_fail(NT_ERR_UNSUPPORTED, "NT_CACHE_LIMIT is 0");
    if (file->is_unstorable)
        return nt_fail(NT_ERR_UNSUPPORTED,
                       "its origin says no-store (NT_IMMUTABLE=1 overrides that)");

    nt_entry_facts facts = {file->key, file->size, nt_remote_file_name(file), file->sha256};
    nt_status status = nt_store_prepare(store);
    if (status == NT_OK)
        status = nt_entry_open(store, &facts, true, &file->entry);
    if (status == NT_OK)
        return NT_OK;

    /* What a read-only cache holds is still good. */
    nt_error why;
    nt_error_save(&why, status);
    if (status == NT_ERR_DENIED && nt_store_check(store) == NT_OK)
        nt_entry_open(store, &facts, false, &file->entry);
    return nt_error_raise(&why);
}

/* For a cache that was deleted under us. A note that is there may be of a newer version. */
static void restore_note(const nt_remote_file *file)
{
    const nt_store *store = &nt_open_files.store;
    if (file->entry && file->entry->writable && file->index_key &&
        !nt_names_seen_ns(store, file->index_key, NT_FILE_NAME))
        nt_names_remember_version(store, file->index_key, &file->key, file->version_token);
}

static bool is_mapped(const nt_remote_file *file)
{
    NT_LIST_FOR_EACH (nt_viewer, viewer, &file->viewers, link) {
        if (viewer->mapped.count > 0)
            return true;
    }
    return false;
}

static bool is_held(nt_remote_file *file)
{
    nt_spans held = {0};
    bool known = true;
    NT_LIST_FOR_EACH (nt_viewer, viewer, &file->viewers, link)
        known = known && viewer->ops->add_held(viewer, &held);
    bool any = !known || held.count > 0;
    nt_spans_clear(&held);
    return any;
}

static void note_use(nt_remote_file *file)
{
    nt_list_remove(&file->attached_link);
    nt_list_append(&attached, &file->attached_link);
}

void nt_remote_file_detach(nt_remote_file *file, bool has_descriptors)
{
    attached_count -= file->entry != NULL;
    nt_list_remove(&file->attached_link);
    if (has_descriptors)
        nt_entry_close(file->entry);
    else
        free(file->entry);
    file->entry = NULL;
}

static nt_status make_room(void)
{
    for (uint64_t tries = attached_count; tries > 0 && !nt_attachment_has_room(); tries--) {
        nt_remote_file *file = NT_CONTAINER_OF(attached.next, nt_remote_file, attached_link);
        note_use(file);
        if (file->queue.is_active || is_held(file))
            continue;
        nt_remote_file_let_go(file, NT_ALL_BLOCKS, true);
        if (is_mapped(file))
            continue;
        nt_remote_file_detach(file, true);
        file->is_dormant = true;
        file->attach_ms = 0;
    }
    if (attached_count < nt_attachment_entries_within(descriptor_limit))
        return NT_OK;
    return nt_fail(NT_ERR_SYSTEM,
                   "%" PRIu64 " cached files are pinned or being read, which is all that a limit "
                   "of %" PRIu64 " descriptors allows (raise ulimit -n)",
                   attached_count, descriptor_limit);
}

void nt_remote_file_attach(nt_remote_file *file)
{
    if (file->entry && file->entry->damaged) {
        bool spoilt = !nt_entry_is_only_deleted(file->entry);
        nt_remote_file_let_go(file, NT_ALL_BLOCKS, spoilt);
        if (!nt_list_is_empty(&file->queue.requests) || (spoilt && is_mapped(file)))
            return;
        nt_remote_file_detach(file, true);
        nt_error_save(&file->no_entry,
                      nt_fail(NT_ERR_FORMAT, "something keeps damaging the cache in %s",
                              nt_open_files.store.root.text));
    }
    if (file->entry)
        note_use(file);
    if (file->entry || file->whole || nt_now_ms() < file->attach_ms)
        return;

    file->is_dormant = false;
    bool has_room = make_room() == NT_OK;
    nt_error_save(&file->no_entry, has_room ? open_entry(file) : nt_failure());
    restore_note(file);
    if (file->entry) {
        if (file->entry->used_before_ns == 0)
            nt_disk_credit_reconsider(); /* it is new, and its files took disk unasked */
        attached_count++;
        note_use(file);
        nt_evict_listener_ensure(&nt_open_files.store, on_ask);
    }
    file->attach_ms = nt_now_ms() + (file->entry || !has_room ? REPAIR_AGAIN_MS : ATTACH_AGAIN_MS);
}
