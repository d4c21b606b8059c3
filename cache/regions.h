/* Everything that nt_cache_map has handed out, as the program's threads look it up. */
#ifndef NT_CACHE_REGIONS_H
#define NT_CACHE_REGIONS_H

#include "common/error.h"

typedef struct nt_region {
    char *address;
    size_t length;
    uint64_t offset; /* in the file */

    /* NULL for a lazy mapping, which is the pager's. Otherwise the bytes are simply there. */
    void *pages;
    size_t page_bytes;
    uint64_t host_bytes;          /* drawn from the host budget for it */
    struct nt_snapshot *snapshot; /* what it is a view of, if anything */
} nt_region;

nt_status nt_regions_add(const nt_region *region);

/* The region that holds `address`. False if there is none. */
bool nt_regions_find(const void *address, nt_region *region);
bool nt_regions_remove(const void *address, nt_region *region);

/* The first snapshot in view that `take` accepts. It cannot go while `take` runs. */
struct nt_snapshot *nt_regions_find_snapshot(bool (*take)(struct nt_snapshot *, const char *name),
                                             const char *name);

#endif
