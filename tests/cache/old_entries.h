/* A cache that has been lived in, made without an origin. */
#ifndef NT_TESTS_CACHE_OLD_ENTRIES_H
#define NT_TESTS_CACHE_OLD_ENTRIES_H

#include "cache/store/store.h"

/* Puts `count` files of `bytes`, at most a block, in NT_CACHE_DIR. The first was last read `age_s`
 * ago, and each of the others a millisecond after the one before. Leaves no index, as release 0.1.0
 * does not. */
void make_old_entries(uint64_t count, size_t bytes, uint64_t age_s);

nt_key old_entry_key(uint64_t number);

#endif
