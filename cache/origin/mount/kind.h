/* What the type of a file system says about it. */
#ifndef NT_CACHE_ORIGIN_MOUNT_KIND_H
#define NT_CACHE_ORIGIN_MOUNT_KIND_H

#include <sys/vfs.h>

#include "common/util.h"

typedef struct nt_mount_kind {
    const char *network_name; /* if its files may lie on another machine; else NULL */
    bool renumbers_inodes;    /* at each mount, or whenever it has forgotten one */

    /* A long read reaches it as several at once, in any order. A daemon with one stream for each
     * descriptor takes those for seeks. */
    bool splits_reads;
} nt_mount_kind;

nt_mount_kind nt_mount_kind_of(const struct statfs *system);

#endif
