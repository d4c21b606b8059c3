/* Which granules of the host pool ask for transparent huge pages.
 *
 * A huge page is several times cheaper to fill than 512 small ones, but one touched byte takes all
 * of it. A tensor is there to be filled, and gets them at once. Of a block from malloc nothing is
 * known, so its granules get them on credit, in groups. One granule of each group, chosen at
 * random, stays on small pages as a probe: the group is paid off once the program has filled that.
 * The credit is a constant and an eighth of the memory in use, and so bounds what is wasted.
 *
 * What got no credit when it was allocated gets it later, from the GC thread, just ahead of where
 * the program is filling memory. */
#ifndef NT_ALLOCATOR_HOST_HUGE_PAGES_H
#define NT_ALLOCATOR_HOST_HUGE_PAGES_H

#include "allocator/pool/pool.h"

#define NT_HUGE_PAGE_BYTES (2 * NT_MIB)

typedef enum nt_expected_use {
    NT_USE_DENSE,
    NT_USE_UNKNOWN,
    NT_USE_SPARSE /* also calloc's: a page that was only read cannot be told from one in use */
} nt_expected_use;

/* Makes a new segment one that may have huge pages, and keeps its state in `cookie`. Without this,
 * the calls below leave the segment alone. */
nt_status nt_huge_pages_open(nt_extent *extent);
void nt_huge_pages_close(const nt_extent *extent);

/* Chooses the pages of the granules that were cold, in a taken chunk from `from_bytes` on. */
void nt_huge_pages_assign(const nt_chunk *chunk, size_t from_bytes, nt_expected_use use);

/* Keeps the granules that a taken chunk touches on small pages, warm or not. */
void nt_huge_pages_refuse(const nt_chunk *chunk);

/* Call it under the pool's lock, before [start, end) of a segment is purged. */
void nt_huge_pages_forget(const nt_extent *extent, size_t start, size_t end);

#endif
