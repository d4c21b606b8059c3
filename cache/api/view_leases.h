/* The leases of views in a cache on a stacked file system, such as overlayfs or FUSE. A mapping may
 * not keep its description's locks alive there, so a descriptor must. The views of one entry share
 * one. Any thread may call these. */
#ifndef NT_CACHE_API_VIEW_LEASES_H
#define NT_CACHE_API_VIEW_LEASES_H

#include "cache/store/entry.h"

typedef struct nt_view_lease nt_view_lease;

/* False if the program has too few descriptors left for one to stay open. */
bool nt_view_lease_is_affordable(const nt_entry *entry);

/* Keeps the leases that `entry` has on `blocks` after it is closed, in forked children too. A child
 * that cannot have them loses access to the view's `pages`. */
nt_status nt_view_lease_keep(const nt_entry *entry, const nt_spans *blocks, nt_span pages,
                             nt_view_lease **out);

/* Just before the view is unmapped. `lease` may be NULL. */
void nt_view_lease_end(nt_view_lease *lease);

#endif
