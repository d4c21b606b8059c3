/* A network link: the way to one site, shared by the open files that come from there. */
#ifndef NT_CACHE_FETCH_SITE_H
#define NT_CACHE_FETCH_SITE_H

#include <stdatomic.h>

#include "cache/fetch/slow_link.h"
#include "common/list.h"

typedef struct nt_site {
    nt_list node;
    uint64_t files;
    bool is_mount; /* it stands for all mounted file systems */
    nt_congestion congestion;
    nt_slow_link slow_link;

    uint64_t requests;
    uint64_t cancelled_requests; /* of those */
    uint64_t flying_blocks;      /* asked for, and not yet landed */

    /* Ever; the network threads add to them. */
    _Atomic uint64_t brought_bytes;
    _Atomic uint64_t bringing_ns; /* that those took each reply, from its head on */

    /* The same, when the present sample began. */
    uint64_t sampled_ms;
    uint64_t sampled_bytes;
    uint64_t sampled_ns;
    char name[];
} nt_site;

/* For the file at `url`. NULL if the heap is full. */
nt_site *nt_site_join(const char *url);
void nt_site_leave(nt_site *site);

/* Samples what has arrived, where that is due. Call it each turn. */
void nt_sites_sample(unsigned net_threads);

/* Within NT_READ_AHEAD, if that was given. */
nt_pace nt_site_pace(const nt_site *site);

#endif
