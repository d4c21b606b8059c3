/* Dirty blocks: the private copies that writes to a copy-on-write mapping make. On the pager. */
#ifndef NT_CACHE_MAPPING_DIRTY_H
#define NT_CACHE_MAPPING_DIRTY_H

#include "cache/mapping/mapping.h"

/* Makes a mapped block dirty; or absent, if its bytes are no longer at hand. */
nt_status nt_dirty_make(nt_mapping *mapping, uint64_t block);

enum {
    NT_DIRTY_RETRY_MS = 10
};

/* After that has failed: whether memory may yet come back, from a GC thread or a cancelled request.
 * `*refused_ms` starts as 0. Any thread. */
bool nt_dirty_may_retry(uint64_t *refused_ms);

/* Brings the file's bytes back to the dirty pages of `*pages`, from the front, and leaves in it
 * what is still to do. A block that keeps other writes has to be read: it stops at one that is not
 * at hand. */
nt_status nt_dirty_revert(nt_mapping *mapping, nt_span *pages);

#endif
