#include "cache/store/evict.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/store/blocks.h"
#include "common/os.h"
#include "common/stats/stats.h"
#include "common/units.h"

enum {
    FIRST_CHOICE_WAIT_MS = 25, /* for the best victims, when others would do */
    LAST_CHOICE_WAIT_MS = 200,
    ASK_AGAIN_MS = 20,
    SLOW_ENTRIES =
        8, /* so many, of under 1 MiB each, that take so long are slower than a network */
    SLOW_MS = 30,
    BEING_READ_US = 500000 /* a block mapped this lately is not worth asking for, at first */
};

typedef struct eviction {
    const nt_store *store;
    nt_ledger *ledger;
    nt_scan *scan;
    nt_entry *open; /* the entry of the last victim: they mostly come in runs */
    size_t open_index;
    bool *is_behind;
    uint64_t began_ms;
    uint64_t entries_taken; /* all that they held */
    uint64_t evicted_bytes; /* in whole blocks */
    uint64_t freed_bytes;   /* of disk, with metadata */
} eviction;

static nt_entry *entry_of(eviction *e, size_t index)
{
    if (e->open_index != index) {
        const nt_scanned_entry *scanned = &e->scan->entries[index];
        nt_entry_close(e->open);
        e->open = NULL;
        e->open_index = index;
        nt_entry_inspect(e->store, scanned->key, &e->open);
    }
    return e->open && e->open->header.nonce == e->scan->entries[index].nonce ? e->open : NULL;
}

/* Litter may be a fetch in flight, which has been marked since the scan. */
static nt_span still_litter(const nt_entry *entry, nt_span span)
{
    nt_spans present = {0};
    span = nt_blocks_first_unclaimed(entry, span);
    span = nt_blocks_find(entry, span, &present) == NT_OK ? nt_spans_first_gap(&present, span)
                                                          : NT_NO_BLOCKS;
    nt_spans_clear(&present);
    return span;
}

/* Freeing a file's disk can take milliseconds, whatever its size. */
static bool is_behind(const eviction *e)
{
    if (e->is_behind && e->entries_taken >= SLOW_ENTRIES &&
        e->evicted_bytes < e->entries_taken * NT_MIB && nt_now_ms() > e->began_ms + SLOW_MS)
        *e->is_behind = true;
    return e->is_behind && *e->is_behind;
}

/* If `victim` is all that its entry holds, and no history is kept, the entry goes with it. */
static bool take_entry(eviction *e, nt_victim *victim, uint64_t goal_bytes)
{
    const nt_scanned_entry *scanned = &e->scan->entries[victim->entry];
    uint64_t bytes = nt_blocks_disk_bytes(scanned->size, victim->span);
    if (!e->scan->drops_history || scanned->in_use || scanned->pinned_bytes > 0 ||
        nt_span_is_empty(victim->span) || nt_span_count(victim->span) != scanned->disk_blocks ||
        bytes > nt_round_up(goal_bytes - e->freed_bytes, NT_BLOCK_BYTES) ||
        nt_entry_remove(e->store, scanned->key) != NT_OK)
        return false;
    e->evicted_bytes += nt_span_bytes(victim->span);
    victim->span = NT_NO_BLOCKS;
    e->entries_taken++;
    e->freed_bytes += bytes + NT_ENTRY_METADATA_BYTES;
    return true;
}

/* Evicts from the end of `victim`, and leaves in it what is still to be had. */
static void take(eviction *e, nt_victim *victim, uint64_t goal_bytes)
{
    if (is_behind(e) || take_entry(e, victim, goal_bytes))
        return;
    nt_scanned_entry *scanned = &e->scan->entries[victim->entry];
    nt_entry *entry = nt_span_is_empty(victim->span) ? NULL : entry_of(e, victim->entry);
    nt_span span = entry ? victim->span : NT_NO_BLOCKS;
    if (entry && victim->standing == NT_LITTER)
        span = still_litter(entry, span);
    uint64_t wanted = nt_div_up(goal_bytes - e->freed_bytes, NT_BLOCK_BYTES);
    span.first = nt_max(span.first, nt_less(span.end, wanted));

    uint64_t evicted = nt_span_is_empty(span) ? 0 : nt_blocks_evict(entry, span);
    if (evicted > 0 && evicted == nt_span_count(span))
        victim->span.end = span.first;
    else if (evicted > 0 || !entry || victim->standing == NT_LITTER)
        victim->span = NT_NO_BLOCKS; /* what is left of it, the next scan will say */
    uint64_t bytes = nt_blocks_disk_bytes(scanned->size, (nt_span){span.end - evicted, span.end});
    scanned->disk_blocks -= evicted;
    e->entries_taken += evicted > 0 && scanned->disk_blocks == 0;
    e->evicted_bytes += evicted * NT_BLOCK_BYTES;
    e->freed_bytes += bytes;
}

/* One ask for each run of victims in one entry. Asking for too much costs a holder little. */
static void ask(const eviction *e, const nt_victim *victims, size_t count)
{
    nt_span hull = NT_NO_BLOCKS;
    for (size_t i = 0; i < count; i++) {
        hull = nt_span_hull(hull, victims[i].span);
        if (i + 1 < count && victims[i + 1].entry == victims[i].entry)
            continue;
        if (!nt_span_is_empty(hull))
            nt_ledger_request_eviction(
                e->ledger, (nt_evict_request){.nonce = e->scan->entries[victims[i].entry].nonce,
                                              .span = hull});
        hull = NT_NO_BLOCKS;
    }
}

/* Takes what is free, and returns whether any victim is left to ask for. */
static bool take_free(eviction *e, nt_victim *victims, size_t count, uint64_t goal_bytes)
{
    bool held = false;
    for (size_t i = 0; i < count && e->freed_bytes < goal_bytes; i++) {
        take(e, &victims[i], goal_bytes);
        held |= !nt_span_is_empty(victims[i].span);
    }
    return held && e->freed_bytes < goal_bytes && !is_behind(e);
}

static void take_by_asking(eviction *e, nt_victim *victims, size_t count, uint64_t goal_bytes,
                           uint64_t wait_ms)
{
    uint64_t deadline_ms = nt_now_ms() + wait_ms;
    uint64_t ask_ms = 0;
    while (take_free(e, victims, count, goal_bytes) && nt_now_ms() < deadline_ms) {
        if (nt_now_ms() >= ask_ms) {
            ask(e, victims, count);
            ask_ms = nt_now_ms() + ASK_AGAIN_MS;
        }
        nt_sleep_ms(1);
    }
}

static size_t count_up_to(const nt_scan *scan, nt_standing last)
{
    size_t count = 0;
    while (count < scan->victim_count && scan->victims[count].standing <= last)
        count++;
    return count;
}

/* The best victims, as far as they are worth a short wait. Returns how many were passed. */
static size_t take_first_choice(eviction *e, size_t count, uint64_t goal_bytes, uint64_t now_us)
{
    nt_victim *victims = e->scan->victims;
    size_t first_held = count;
    uint64_t held_bytes = 0;
    size_t i = 0;
    for (; i < count && e->freed_bytes + held_bytes < goal_bytes; i++) {
        take(e, &victims[i], goal_bytes);
        if (!nt_span_is_empty(victims[i].span) &&
            (victims[i].stamp & NT_STAMP_TIME) + BEING_READ_US < now_us) {
            first_held = nt_min(first_held, i);
            held_bytes += nt_span_bytes(victims[i].span);
        }
    }
    if (first_held < i)
        take_by_asking(e, victims + first_held, i - first_held, goal_bytes, FIRST_CHOICE_WAIT_MS);
    return i;
}

uint64_t nt_evict(const nt_store *store, nt_ledger *ledger, nt_scan *scan, const nt_need *need)
{
    eviction e = {store,
                  ledger,
                  scan,
                  .open_index = SIZE_MAX,
                  .is_behind = need->is_behind,
                  .began_ms = nt_now_ms()};
    uint64_t now_us = nt_wall_us();
    if (scan->victim_count == 0)
        return 0;
    nt_victims_rank(scan->victims, scan->victim_count, need->horizon_us, now_us);

    size_t usual = count_up_to(scan, need->stale_only ? NT_STALE : NT_RECENT);
    size_t passed = take_first_choice(&e, usual, need->bytes, now_us);
    take_free(&e, scan->victims + passed, usual - passed, need->bytes);

    /* Half of what was wanted is enough to go on with, and better than a long wait. */
    if (need->stale_only ? need->urgent_bytes > 0
                         : e.freed_bytes < nt_max(need->urgent_bytes, need->bytes / 2))
        take_by_asking(&e, scan->victims, usual, need->bytes, LAST_CHOICE_WAIT_MS);
    if (!need->stale_only)
        take_by_asking(&e, scan->victims + usual, scan->victim_count - usual, need->urgent_bytes,
                       FIRST_CHOICE_WAIT_MS);

    nt_entry_close(e.open);
    nt_stats_add(NT_STAT_CACHE_EVICTED_BYTES, e.evicted_bytes);
    return e.freed_bytes;
}

static int compare_last_use(const void *left, const void *right)
{
    const nt_scanned_entry *a = left;
    const nt_scanned_entry *b = right;
    return (a->last_use_us > b->last_use_us) - (a->last_use_us < b->last_use_us);
}

uint64_t nt_evict_entries(const nt_store *store, nt_scan *scan, const nt_need *need)
{
    uint64_t freed_bytes = 0;
    scan->victim_count = 0; /* they name entries by index */
    if (scan->entry_count > 0)
        qsort(scan->entries, scan->entry_count, sizeof *scan->entries, compare_last_use);
    for (size_t i = 0; i < scan->entry_count && freed_bytes < need->bytes; i++) {
        const nt_scanned_entry *entry = &scan->entries[i];
        if (need->stale_only && entry->last_use_us >= need->horizon_us)
            break;
        if (entry->pinned_bytes == 0 && nt_entry_remove(store, entry->key) == NT_OK)
            freed_bytes += entry->disk_blocks * NT_BLOCK_BYTES;
    }
    nt_stats_add(NT_STAT_CACHE_EVICTED_BYTES, freed_bytes);
    return freed_bytes;
}

bool nt_evict_can_punch(const nt_store *store)
{
    nt_path path =
        nt_store_path(store->entries.text, nt_key_of(""), NT_FILE_TEMPORARY, nt_random());
    int fd = nt_store_open(&path, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0)
        return true; /* a full disk, most likely: trying to punch is the best that we can do */
    unlink(path.text);
    static const char page[NT_STORE_PAGE_BYTES] = "not all zeros";
    struct stat after = {0};
    bool can = !nt_write_at(fd, page, sizeof page, 0) ||
               (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, NT_BLOCK_BYTES) == 0 &&
                fstat(fd, &after) == 0 && nt_disk_bytes(&after) < sizeof page);
    close(fd);
    return can;
}
