/* The blocks of an entry. docs/internals/store.md has the invariants, and this life keeps them:
 *
 *              claim, write, mark, unclaim            lease, confirm
 *     absent -------------------------------> present --------------> mapped
 *        ^                                     |   ^                    |
 *        +-------------- evict ----------------+   +----- unlease ------+
 *              (needs no claim and no lease)
 *
 * A claim keeps the evictor from a block between its write and its mark. It also tells others not
 * to fetch the block, but they may: two writers of one version write the same bytes. */
#ifndef NT_CACHE_STORE_BLOCKS_H
#define NT_CACHE_STORE_BLOCKS_H

#include <sys/types.h>

#include "cache/store/entry.h"
#include "cache/store/writer.h"

/* Adds the blocks within `span` that are marked. Without a lease, that is only a hint. */
nt_status nt_blocks_find(const nt_entry *entry, nt_span span, nt_spans *present);

/* Leases a run of present blocks around `block`, within `*span`, and narrows `*span` to those that
 * are right to read: none if `block` is not. `*leased` is what must be unleased in either case. */
void nt_blocks_lease(nt_entry *entry, uint64_t block, nt_span *span, nt_span *leased);
void nt_blocks_unlease(const nt_entry *entry, nt_span span);

/* The first run within `span` that nobody else has claimed. */
nt_span nt_blocks_first_unclaimed(const nt_entry *entry, nt_span span);

/* Claims blocks that this handle has no claim on. NT_ERR_BUSY if another has claimed any of them;
 * with `take_over`, only if they are being evicted. */
nt_status nt_blocks_claim(nt_entry *entry, nt_span span, bool take_over);
void nt_blocks_unclaim(const nt_entry *entry, nt_span span);

/* Writes the next claimed blocks by a writer of the data file, and computes a checksum for each.
 * Unlike the rest, it may run on other threads. NT_ERR_FORMAT if the entry is damaged. */
nt_status nt_blocks_write(nt_entry *entry, nt_writer *writer, const void *bytes, size_t length,
                          uint64_t *checksums);

/* Marks blocks that are written and still claimed. */
nt_status nt_blocks_mark(const nt_entry *entry, nt_span span, const uint64_t *checksums);

/* Records that the blocks were just read, or are `expected` to be. */
void nt_blocks_stamp(const nt_entry *entry, nt_span span, bool expected);

/* Makes the blocks of `span` that are present the first to be evicted. */
void nt_blocks_give_up(nt_entry *entry, nt_span span);

/* 0 if it has none. */
uint64_t nt_blocks_read_stamp(const nt_entry *entry, uint64_t block);

/* When `block` was last read, whether or not it is still present; 0 if never. */
uint64_t nt_blocks_last_read_us(const nt_entry *entry, uint64_t block);

/* Reads a leased block into `into`, and checks it. Returns its length; 0 if it is absent; or -1 if
 * it was bad, and is now absent. */
ssize_t nt_blocks_read(const nt_entry *entry, uint64_t block, void *into);

/* What these blocks take on disk, once they are written. */
uint64_t nt_blocks_disk_bytes(uint64_t file_size, nt_span span);

/* Evicts those blocks of `span` that nobody leases or claims, and returns how many they were. */
uint64_t nt_blocks_evict(nt_entry *entry, nt_span span);

/* Calls `visit` for each map page that holds anything, with the blocks that it describes. */
nt_status nt_blocks_walk(const nt_entry *entry,
                         nt_status (*visit)(const nt_map_page *, nt_span span, void *context),
                         void *context);

/* Gives back the disk of map pages that hold only stamps of blocks that are gone. */
void nt_blocks_forget_history(nt_entry *entry);

#endif
