#include "cache/store/scan.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/store/blocks.h"
#include "cache/store/filelock.h"
#include "cache/store/index.h"
#include "cache/store/pins.h"
#include "common/array.h"
#include "common/os.h"

enum {
    TEMPORARY_LIFE_S = 60
};

typedef struct directory_read {
    nt_scan *scan;
    const nt_entry *entry;
    nt_scanned_entry summary;
    nt_spans pins;
    nt_spans on_disk;
} directory_read;

static bool add_victim(nt_scan *scan, nt_victim victim)
{
    if (nt_array_reserve(&scan->victims, sizeof victim, scan->victim_count) != NT_OK)
        return false;
    scan->victims[scan->victim_count++] = victim;
    return true;
}

static bool add_run(directory_read *r, nt_span run, uint64_t stamp, bool marked)
{
    r->summary.last_use_us = nt_max(r->summary.last_use_us, stamp & NT_STAMP_TIME);
    if (!marked && !(stamp & NT_STAMP_ON_DISK))
        return true;
    if (!nt_spans_add(&r->on_disk, run))
        return false;
    r->summary.disk_blocks += nt_span_count(run);
    r->summary.held_bytes += marked ? nt_span_bytes_in(run, r->entry->header.size) : 0;
    NT_EACH_GAP (unpinned, &r->pins, run) {
        nt_victim victim = {.entry = r->scan->entry_count,
                            .span = unpinned,
                            .stamp = stamp,
                            .marked = marked,
                            .entry_in_use = r->summary.in_use};
        if (!add_victim(r->scan, victim))
            return false;
    }
    return true;
}

static nt_status add_page(const nt_map_page *page, nt_span span, void *context)
{
    size_t count = nt_span_count(span);
    for (size_t from = 0, to = 0; from < count; from = to) {
        bool marked = page->marks[from].epoch != 0;
        while (to < count && page->stamps[to] == page->stamps[from] &&
               (page->marks[to].epoch != 0) == marked)
            to++;
        if (!add_run(context, (nt_span){span.first + from, span.first + to}, page->stamps[from],
                     marked))
            return nt_fail_heap();
    }
    return NT_OK;
}

/* Data whose map pages were lost, in a power cut or to a cleaner. What the file system calls data
 * is taken only for something to punch, never for something to read. */
static nt_status add_strays(directory_read *r)
{
    int fd = r->entry->data_fd;
    struct stat data;
    uint64_t known_bytes = r->on_disk.blocks * NT_BLOCK_BYTES;
    if (fstat(fd, &data) < 0 ||
        nt_disk_bytes(&data) < known_bytes + known_bytes / 256 + NT_BLOCK_BYTES)
        return NT_OK;
    for (off_t from, to = 0; (from = lseek(fd, to, SEEK_DATA)) >= 0;) {
        to = lseek(fd, from, SEEK_HOLE);
        if (to <= from)
            break;
        nt_span span = nt_span_meet(nt_span_covering((uint64_t)from, (uint64_t)(to - from)),
                                    nt_span_of(0, r->entry->blocks));
        if (nt_span_bytes(span) > nt_disk_bytes(&data) + 2 * NT_BLOCK_BYTES)
            break; /* it calls everything data */
        NT_EACH_GAP (stray, &r->on_disk, span) {
            if (!add_run(r, stray, NT_STAMP_ON_DISK, false))
                return nt_fail_heap();
        }
    }
    return NT_OK;
}

nt_status nt_scan_add(nt_scan *scan, const nt_entry *entry)
{
    if (nt_array_reserve(&scan->entries, sizeof *scan->entries, scan->entry_count) != NT_OK)
        return nt_failure();

    size_t victims_before = scan->victim_count;
    directory_read r = {scan, entry,
                        .summary = {entry->key, entry->header.nonce, entry->header.size,
                                    .in_use = nt_entry_is_in_use(entry)}};
    nt_status status = nt_pins_read(entry, &r.pins);
    if (status == NT_OK)
        status = nt_blocks_walk(entry, add_page, &r);
    if (status == NT_OK)
        status = add_strays(&r);
    NT_EACH_RUN (pin, &r.pins, NT_ALL_BLOCKS)
        r.summary.pinned_bytes += nt_span_bytes_in(pin, entry->header.size);
    nt_spans_clear(&r.pins);
    nt_spans_clear(&r.on_disk);
    if (status == NT_OK)
        scan->entries[scan->entry_count++] = r.summary;
    else
        scan->victim_count = victims_before;
    return status;
}

typedef struct store_walk {
    nt_scan *scan;
    const nt_store *store;
    const nt_index_header *index;
    uint64_t wanted_bytes;
    size_t entries_left;
    bool is_leased; /* some of the entry that was added last */
} store_walk;

/* An entry that cannot be read is passed over: the others can still make room. */
static const nt_scanned_entry *add_by_key(store_walk *w, nt_key key)
{
    nt_entry *entry = NULL;
    const nt_scanned_entry *added = NULL;
    nt_status status = nt_entry_inspect(w->store, key, &entry);
    if (status == NT_OK && w->scan->drops_history)
        nt_blocks_forget_history(entry);
    if (status == NT_OK && nt_scan_add(w->scan, entry) == NT_OK)
        added = &w->scan->entries[w->scan->entry_count - 1];
    w->is_leased = added && added->in_use &&
                   !nt_span_is_empty(nt_filelock_find(entry->map_fd, NT_ZONE_LEASE, NT_ALL_BLOCKS));
    nt_entry_close(entry);
    if (status == NT_ERR_FORMAT ||
        (added && w->scan->drops_history && added->disk_blocks + added->pinned_bytes == 0))
        nt_entry_remove(w->store, key);
    return added;
}

static nt_status visit(const nt_found *found, void *context)
{
    store_walk *w = context;
    if (found->kind == NT_FILE_MAP)
        add_by_key(w, found->key);
    else
        nt_scan_clear_away(w->store, found);
    return NT_OK;
}

void nt_scan_clear_away(const nt_store *store, const nt_found *found)
{
    if (found->kind == NT_FILE_DATA)
        nt_entry_remove_orphan(store, found->key, found->nonce);
    else if (found->kind == NT_FILE_TEMPORARY &&
             found->status.st_mtime + TEMPORARY_LIFE_S < (time_t)(nt_wall_us() / 1000000))
        unlink(nt_store_path(store->entries.text, found->key, found->kind, found->nonce).text);
}

nt_status nt_scan_store(nt_scan *scan, const nt_store *store)
{
    return nt_store_walk(store, visit, &(store_walk){.scan = scan, .store = store});
}

static nt_row_verdict visit_row(nt_key key, void *context)
{
    store_walk *w = context;
    for (size_t i = 0; i < NT_INDEX_RECENT; i++) {
        if (!memcmp(w->index->recent[i].hex, key.hex, NT_KEY_DIGITS))
            return NT_ROW_KEEP;
    }
    size_t first = w->scan->victim_count;
    const nt_scanned_entry *added = add_by_key(w, key);
    if (!added || w->scan->victim_count == first)
        return NT_ROW_SPENT;

    /* One that was used since the walk is no longer among the oldest. */
    if (added->last_use_us > w->index->walked_us)
        return NT_ROW_SPENT;
    if (w->is_leased)
        return NT_ROW_KEEP;
    uint64_t bytes = w->scan->drops_history ? NT_ENTRY_METADATA_BYTES : 0;
    for (size_t i = first; i < w->scan->victim_count; i++)
        bytes += nt_blocks_disk_bytes(added->size, w->scan->victims[i].span);
    w->wanted_bytes = nt_less(w->wanted_bytes, bytes);
    return w->wanted_bytes > 0 && --w->entries_left > 0 ? NT_ROW_KEEP : NT_ROW_LAST;
}

void nt_scan_by_index(nt_scan *scan, const nt_store *store, const nt_index_header *index,
                      uint64_t bytes, size_t most)
{
    store_walk w = {
        .scan = scan, .store = store, .index = index, .wanted_bytes = bytes, .entries_left = most};
    for (size_t i = 0; i < NT_INDEX_RECENT; i++) {
        nt_key key;
        if (nt_index_row_key(&index->recent[i], &key))
            add_by_key(&w, key);
    }
    nt_index_each_oldest(store->entries.text, visit_row, &w);
}

void nt_scan_clear(nt_scan *scan)
{
    free(scan->entries);
    free(scan->victims);
    *scan = (nt_scan){0};
}
