/* The ledger: what processes that share a store tell each other. It carries their reservations of
 * disk, and their asks to let go of blocks. Both vanish harmlessly with a process that dies. */
#ifndef NT_CACHE_STORE_LEDGER_H
#define NT_CACHE_STORE_LEDGER_H

#include "cache/store/filelock.h"
#include "cache/store/store.h"

typedef struct nt_ledger nt_ledger;

/* The store must have been prepared, or checked if not `writable`. */
nt_status nt_ledger_open(const nt_store *store, bool writable, nt_ledger **out);
void nt_ledger_close(nt_ledger *ledger);

/* In a forked child, which may have `inherited` the descriptor. */
void nt_ledger_forget(nt_ledger *ledger, bool inherited);

/* False once the file has been deleted or cut short: open it again. */
bool nt_ledger_is_current(const nt_ledger *ledger);

/* Makes this handle's reservation `bytes`. One thread at a time. Lowering it cannot fail. */
nt_status nt_ledger_reserve(nt_ledger *ledger, uint64_t bytes);

/* The sum of every other handle's reservation. */
uint64_t nt_ledger_reserved_by_others(const nt_ledger *ledger);

/* Says that the reserved bytes are now on disk, in an unlinked file. They count, after the handle
 * is closed and in forked children too, until the page that this returns is unmapped and
 * `keeper`, which only some file systems need, is closed. NULL on failure. */
void *nt_ledger_anchor(nt_ledger *ledger, nt_lock_keeper *keeper);
uint64_t nt_ledger_anchored_by_others(const nt_ledger *ledger);

/* Asks every process to let go of some blocks of an entry. May be lost: ask again. */
void nt_ledger_request_eviction(nt_ledger *ledger, nt_evict_request ask);

/* Sleeps until there may be new asks, or an interrupt, and then passes them to `heard`. False if
 * the ledger can no longer be listened to. */
bool nt_ledger_listen(nt_ledger *ledger, void (*heard)(nt_evict_request ask));

/* False if the file has been cut short, which puts those who listen out of reach. */
bool nt_ledger_interrupt(const nt_ledger *ledger);

#endif
