/* The statistics of what the store holds. Other processes change that, so it is measured. */
#include "cache/store/space.h"

#include <stdlib.h>
#include <string.h>

#include "common/stats/export.h"

/* Never changed or freed, so that any thread may measure it. */
typedef struct watched {
    nt_store store;
    const struct watched *older;
} watched;

static const watched *_Atomic newest;

void nt_space_stats_note(const nt_space *space)
{
    nt_stats_set(NT_STAT_CACHE_DISK_BYTES, space->disk_bytes);
    nt_stats_set(NT_STAT_CACHE_DISK_BLOCKS,
                 nt_less(space->disk_bytes, space->metadata_bytes) / NT_BLOCK_BYTES);
    nt_stats_set(NT_STAT_CACHE_LIMIT_BYTES, space->limit_bytes);
}

/* A store that is not there holds nothing. After any other failure the last measure stands. */
static void measure(void)
{
    nt_error before;
    nt_error_save(&before, nt_last_status());
    const nt_store *store = &atomic_load(&newest)->store;
    nt_ledger *ledger = NULL;
    nt_space space = {0};
    nt_status status = nt_store_check(store);
    if (status == NT_OK)
        status = nt_ledger_open(store, false, &ledger);
    if (status == NT_OK)
        status = nt_space_estimate(store, ledger, NULL, &space);
    nt_ledger_close(ledger);
    if (status == NT_OK || status == NT_ERR_NOT_FOUND)
        nt_space_stats_note(&space);
    (void)nt_error_raise(&before);
}

void nt_space_stats_watch(const nt_store *store)
{
    const watched *older = newest;
    if (older && !strcmp(older->store.root.text, store->root.text))
        return;
    watched *made = malloc(sizeof *made);
    if (!made)
        return;
    *made = (watched){*store, older};
    newest = made;
    nt_export_set_disk_measure(measure);
}
