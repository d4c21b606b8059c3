/* Free chunks by size, for a best fit in constant time: each power of two is cut into 32 bins, and
 * two levels of bitmaps say which bins hold anything. Start it zeroed. The caller locks. */
#ifndef NT_ALLOCATOR_POOL_BINS_H
#define NT_ALLOCATOR_POOL_BINS_H

#include "common/util.h"

/* A piece of a segment. `base`, `bytes` and `segment` are its holder's to read. */
typedef struct nt_chunk {
    struct nt_chunk *bin_next;
    struct nt_chunk *bin_prev;
    struct nt_chunk *before; /* its neighbours in the segment, or NULL */
    struct nt_chunk *after;
    struct nt_segment *segment;
    char *base;
    size_t bytes;         /* at least 64 */
    void *_Atomic holder; /* of a device's chunk, while it is taken: see device/eviction.h */
    bool is_free;
} nt_chunk;

enum {
    NT_BIN_ROWS = 64,
    NT_BIN_COLUMNS = 32
};

typedef struct nt_bins {
    uint64_t rows_in_use;
    uint32_t columns_in_use[NT_BIN_ROWS];
    nt_chunk *first[NT_BIN_ROWS * NT_BIN_COLUMNS];
} nt_bins;

void nt_bins_add(nt_bins *bins, nt_chunk *chunk);
void nt_bins_remove(nt_bins *bins, nt_chunk *chunk);

/* About the smallest chunk of at least `bytes`, or NULL. */
nt_chunk *nt_bins_fit(const nt_bins *bins, size_t bytes);

/* From the largest bin down: the chunk after `chunk`, or the first if that is NULL. */
nt_chunk *nt_bins_next_down(const nt_bins *bins, const nt_chunk *chunk);

#endif
