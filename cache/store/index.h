/* The index of a store that has too many files to walk for each fetch: what they take, and which
 * entries eviction should look at. A smaller store has none, and these calls then do nothing.
 *
 * A walk makes it. From then on the total is raised before each write and lowered after each
 * removal, so a crash can only leave it too high (invariant 9). Whoever cannot update it deletes
 * it, and the next measure walks again. All calls take the path of `entries`. */
#ifndef NT_CACHE_STORE_INDEX_H
#define NT_CACHE_STORE_INDEX_H

#include "cache/store/format.h"
#include "cache/store/store.h"

enum {
    NT_INDEX_MIN_FILES = 512
};

/* False if there is none, or it is due to be made again: after a reboot, a day, or enough changes
 * to pay for a walk. That is how it learns of what other programs did to the files. */
bool nt_index_read(const char *directory, nt_index_header *header);

void nt_index_discard(const char *directory);

/* Before `bytes` are written: to the entry `key`, or to a note if that is NULL. */
void nt_index_add(const char *directory, const nt_key *key, uint64_t bytes);

/* For added bytes that will not be written, while their space is still reserved. */
void nt_index_take_back(const char *directory, uint64_t bytes);

/* Around a removal. The first returns 0 if there is no index. */
uint64_t nt_index_begin_removal(const char *directory);
void nt_index_end_removal(const char *directory, uint64_t begun, uint64_t bytes);

/* Unlinks a file of ours as such a removal. False with errno. */
bool nt_index_unlink(const char *directory, const nt_path *path);

typedef struct nt_dated_entry {
    nt_key key;
    uint64_t used_ns;
} nt_dated_entry;

/* What a walk found. */
typedef struct nt_index_walk {
    int fd; /* -1 if there is no index to write */
    uint64_t added_before_bytes;
    uint64_t file_count;
    uint64_t disk_bytes; /* with what was reserved, and may have been added, before it began */
    uint64_t metadata_bytes;
    nt_dated_entry *entries;
    size_t entry_count;
} nt_index_walk;

/* Around a walk. The end frees it, and makes the index from it if it `is_whole`. */
void nt_index_begin_walk(const char *directory, nt_index_walk *walk);
void nt_index_end_walk(const char *directory, nt_index_walk *walk, bool is_whole);

typedef enum nt_row_verdict {
    NT_ROW_SPENT, /* pass over it until the next walk */
    NT_ROW_KEEP,
    NT_ROW_LAST /* keep it, and visit no more */
} nt_row_verdict;

/* Visits the entries that are not spent, least recently used first. */
void nt_index_each_oldest(const char *directory, nt_row_verdict (*visit)(nt_key key, void *context),
                          void *context);

/* False for a row that is empty or torn. */
bool nt_index_row_key(const nt_index_row *row, nt_key *key);

#endif
