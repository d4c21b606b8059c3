/* An entry: one version of one file in the store, as a map file and a data file.
 *
 * This header is its life: making, opening, noticing damage, removing. blocks.h is what happens to
 * its blocks. Each handle has its own descriptions, so handles in one process treat each other as
 * other processes do. One thread at a time uses a handle. */
#ifndef NT_CACHE_STORE_ENTRY_H
#define NT_CACHE_STORE_ENTRY_H

#include <stdatomic.h>

#include "cache/store/format.h"
#include "cache/store/store.h"
#include "common/lock.h"

/* The least that an entry with a block takes beside it: two pages of the map, and the nonce's. */
#define NT_ENTRY_METADATA_BYTES ((uint64_t)3 * NT_STORE_PAGE_BYTES)

typedef struct nt_entry {
    const nt_store *store;
    nt_key key;
    int map_fd;  /* carries the locks, which end once it is neither open nor mapped */
    int data_fd; /* for reading and mapping blocks that are leased and present */
    bool is_data_writable;
    uint64_t data_ctime_ns; /* just before it was opened for reading only */
    bool writable;
    bool damaged;   /* noticed by a check, for good */
    uint64_t epoch; /* marks of this epoch can be believed */
    uint64_t blocks;
    uint64_t used_before_ns; /* the map's mtime when it was opened; 0 if this handle made it */
    bool is_inspected;
    nt_entry_header header; /* as it was when opened */

    /* Threads between nt_entry_begin_change and its end. They share one writer lock. */
    _Atomic unsigned changers;
    nt_lock changers_lock; /* for changing that number */
} nt_entry;

/* What an entry is made from. */
typedef struct nt_entry_facts {
    nt_key key;
    uint64_t size;
    const char *name;
    const char *sha256; /* may be NULL */
} nt_entry_facts;

/* Opens an entry for use. If `writable`, makes it where it is missing or damaged. */
nt_status nt_entry_open(const nt_store *store, const nt_entry_facts *facts, bool writable,
                        nt_entry **out);

/* Opens an entry to look after it, which does not count as a use. NT_ERR_FORMAT if it is damaged.
 */
nt_status nt_entry_inspect(const nt_store *store, nt_key key, nt_entry **out);

void nt_entry_close(nt_entry *entry);

/* Whether both files are still what was opened. Starts a new epoch if a stranger wrote to them. */
bool nt_entry_check(nt_entry *entry);

/* Whether the data file has been unlinked but is whole, so that what is mapped of it stays right.
 */
bool nt_entry_is_only_deleted(const nt_entry *entry);

/* The data file is opened for reading only, because overlayfs copies a file that is opened for
 * writing out of its image layer, whole. Call this before the first change. */
nt_status nt_entry_allow_changes(nt_entry *entry);

/* After such a copy, an older descriptor still maps the image's file, in which new blocks are
 * holes. Call this between reading marks and mapping their blocks. False if the entry is damaged.
 */
bool nt_entry_follow_copy(nt_entry *entry);

/* Around each change to the data file, which is then known to be ours. False, with nothing to end,
 * if the entry is damaged. Other threads may use these two beside the handle's own. */
bool nt_entry_begin_change(nt_entry *entry);
void nt_entry_end_change(nt_entry *entry);

/* The size of a whole data file. */
uint64_t nt_entry_data_bytes(const nt_entry *entry);

/* Whether another handle has it open for use. */
bool nt_entry_is_in_use(const nt_entry *entry);

/* Unlinks the entry, damaged or not. NT_ERR_BUSY if it is in use. */
nt_status nt_entry_remove(const nt_store *store, nt_key key);

/* Gives an entry, with its pins, another key and name. NT_ERR_BUSY if it is in use, and
 * NT_ERR_EXISTS if the key is taken. A crash part way loses the entry. */
nt_status nt_entry_rename(const nt_store *store, nt_key from, nt_key to, const char *name);

/* Unlinks a data file that no map names and nobody has open. */
void nt_entry_remove_orphan(const nt_store *store, nt_key key, uint64_t nonce);

#endif
