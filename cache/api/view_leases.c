#include "cache/api/view_leases.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "common/fd_thread.h"
#include "common/fork.h"
#include "common/list.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/syscall.h"

/* A description of an entry's map. */
typedef struct holder {
    nt_list link;
    nt_list leases;
    dev_t device; /* of the map: a copy of the cache has the same nonces, and locks of its own */
    ino_t inode;
    nt_lock_keeper keeper; /* to change the locks by, and for a child to inherit */
    nt_fd_thread thread;   /* keeps them if the program closes that */
    bool is_forked; /* another process has the same locks, so they end only by being closed */
} holder;

struct nt_view_lease {
    nt_list link;
    holder *holder;
    nt_spans blocks;
    nt_span pages;
};

static nt_lock lock = NT_LOCK_INIT(NT_RANK_VIEW_LEASES);
static nt_list holders = {&holders, &holders}; /* lock, as is all that they lead to */

bool nt_view_lease_is_affordable(const nt_entry *entry)
{
    /* A descriptor is the lowest that was free. */
    return (uint64_t)entry->map_fd < nt_machine_descriptors() / 4 * 3;
}

static holder *find_holder(const nt_entry *entry)
{
    struct stat map;
    if (fstat(entry->map_fd, &map) < 0)
        return NULL;
    NT_LIST_FOR_EACH (holder, h, &holders, link) {
        if (h->device == map.st_dev && h->inode == map.st_ino && !h->is_forked &&
            nt_lock_keeper_is_open(&h->keeper))
            return h;
    }
    holder *h = calloc(1, sizeof *h);
    if (!h)
        return NULL;
    h->device = map.st_dev;
    h->inode = map.st_ino;
    if (!nt_lock_keeper_open(&h->keeper, entry->map_fd)) {
        free(h);
        return NULL;
    }
    if (nt_fd_thread_start(&h->thread, h->keeper.fd) != NT_OK) {
        nt_lock_keeper_close(&h->keeper);
        free(h);
        errno = EAGAIN;
        return NULL;
    }
    nt_list_init(&h->leases);
    nt_list_append(&holders, &h->link);
    return h;
}

nt_status nt_view_lease_keep(const nt_entry *entry, const nt_spans *blocks, nt_span pages,
                             nt_view_lease **out)
{
    nt_view_lease *lease = calloc(1, sizeof *lease);
    if (!lease)
        return nt_fail_heap();
    nt_list_init(&lease->link);
    lease->pages = pages;
    nt_lock_take(&lock);
    holder *h = lease->holder = find_holder(entry);
    bool is_kept = h && nt_spans_add_all(&lease->blocks, blocks, NT_ALL_BLOCKS);
    if (h)
        nt_list_append(&h->leases, &lease->link);
    NT_EACH_RUN (run, blocks, NT_ALL_BLOCKS)
        is_kept = is_kept && nt_filelock_try(h->keeper.fd, NT_ZONE_LEASE, run, NT_SHARED);
    int code = errno;
    nt_lock_drop(&lock);
    if (!is_kept) {
        nt_view_lease_end(lease);
        return nt_fail_errno(code, "cannot keep the blocks of a view of %s", entry->header.name);
    }
    *out = lease;
    return NT_OK;
}

static void unlease_unshared(const holder *h, nt_spans *blocks)
{
    nt_span hull = nt_spans_hull(blocks, NT_ALL_BLOCKS);
    NT_LIST_FOR_EACH (nt_view_lease, other, &h->leases, link) {
        NT_EACH_RUN (run, &other->blocks, hull) {
            if (!nt_spans_remove(blocks, run))
                return;
        }
    }
    NT_EACH_RUN (run, blocks, hull)
        nt_filelock_drop(h->keeper.fd, NT_ZONE_LEASE, run);
}

void nt_view_lease_end(nt_view_lease *lease)
{
    if (!lease)
        return;
    holder *h = lease->holder;
    nt_lock_take(&lock);
    nt_list_remove(&lease->link);
    if (h && nt_list_is_empty(&h->leases)) {
        nt_fd_thread_stop(&h->thread);
        nt_lock_keeper_close(&h->keeper);
        nt_list_remove(&h->link);
        free(h);
    } else if (h && !h->is_forked && nt_lock_keeper_is_open(&h->keeper)) {
        unlease_unshared(h, &lease->blocks);
    }
    nt_lock_drop(&lock);
    nt_spans_clear(&lease->blocks);
    free(lease);
}

/* Nobody can evict these blocks meanwhile, since the thread's description has them too. */
static void replace_keeper(holder *h)
{
    int fd = nt_fd_thread_reopen(&h->thread);
    if (fd < 0)
        return;
    bool has_all = nt_filelock_try(fd, NT_ZONE_USE, NT_WHOLE_LOCK, NT_SHARED);
    NT_LIST_FOR_EACH (nt_view_lease, lease, &h->leases, link) {
        NT_EACH_RUN (run, &lease->blocks, NT_ALL_BLOCKS)
            has_all = has_all && nt_filelock_try(fd, NT_ZONE_LEASE, run, NT_SHARED);
    }
    if (has_all)
        (void)nt_lock_keeper_open(&h->keeper, fd);
    close(fd);
}

static void before_fork(void)
{
    NT_LIST_FOR_EACH (holder, h, &holders, link) {
        h->is_forked = true;
        if (!nt_lock_keeper_is_open(&h->keeper))
            replace_keeper(h);
    }
}

/* Their blocks may be evicted at any time, and would then read as zeros. */
static void revoke_views(holder *h)
{
    NT_LIST_FOR_EACH (nt_view_lease, lease, &h->leases, link)
        (void)nt_syscall(SYS_mprotect, lease->pages.first, nt_span_count(lease->pages), PROT_NONE);
    nt_warn_once("a forked child cannot keep its views of remote files, and will crash if it reads "
                 "them: the program has closed a descriptor that they need, and it cannot be "
                 "opened again (put NT_CACHE_DIR on a volume, or take the views after the fork)");
}

/* If no thread can be started, the child still has the descriptor. */
static void resume_child(void)
{
    NT_LIST_FOR_EACH (holder, h, &holders, link) {
        h->thread.tid = 0;
        if (nt_lock_keeper_is_open(&h->keeper))
            (void)nt_fd_thread_start(&h->thread, h->keeper.fd);
        else
            revoke_views(h);
    }
}

__attribute__((constructor)) static void hook(void)
{
    nt_fork_register(
        NT_RANK_VIEW_LEASES,
        (nt_fork_hooks){.prepare = before_fork, .resume = resume_child, .lock = &lock});
}
