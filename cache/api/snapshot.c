#include "cache/api/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/fetch/remote_file.h"
#include "cache/store/space.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "common/units.h"

#define SMALL_BYTES (16 * NT_MIB) /* not worth a file */

struct nt_snapshot {
    _Atomic unsigned references; /* those of the program's threads */
    _Atomic unsigned owners;     /* one for all of those, and the pager's */
    nt_whole_file file; /* a shared mapping, so that views can be made of it with no descriptor */
    nt_key key;
    _Atomic bool is_replaced;
    size_t capacity_bytes;
    uint64_t host_bytes;
    void *anchor;          /* of its reservation, if it is on disk */
    nt_lock_keeper keeper; /* of the same; the pager's table does not have it */
};

static void destroy(nt_snapshot *snapshot)
{
    nt_lock_keeper_close(&snapshot->keeper);
    if (snapshot->file.bytes)
        munmap(snapshot->file.bytes, snapshot->capacity_bytes);
    if (snapshot->anchor)
        munmap(snapshot->anchor, nt_page_bytes());
    nt_host_give(snapshot->host_bytes);
    free(snapshot->file.name);
    free(snapshot);
}

static void disown(nt_snapshot *snapshot)
{
    if (--snapshot->owners == 0)
        destroy(snapshot);
}

void nt_snapshot_retain(nt_snapshot *snapshot)
{
    snapshot->references++;
}

void nt_snapshot_release(nt_snapshot *snapshot)
{
    if (!snapshot || --snapshot->references > 0)
        return;
    nt_lock_keeper_close(&snapshot->keeper);
    disown(snapshot);
}

static void retain_file(nt_whole_file *file)
{
    NT_CONTAINER_OF(file, nt_snapshot, file)->owners++;
}

static void release_file(nt_whole_file *file)
{
    disown(NT_CONTAINER_OF(file, nt_snapshot, file));
}

nt_whole_file *nt_snapshot_file(nt_snapshot *snapshot)
{
    return &snapshot->file;
}

const char *nt_snapshot_name(const nt_snapshot *snapshot)
{
    return snapshot->file.name;
}

static bool map_shared(nt_snapshot *snapshot, uint64_t capacity_bytes, int fd)
{
    snapshot->capacity_bytes = nt_round_up(nt_max(capacity_bytes, 1), nt_page_bytes());
    void *bytes = mmap(NULL, snapshot->capacity_bytes, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS | MAP_NORESERVE : 0), fd, 0);
    snapshot->file.bytes = bytes == MAP_FAILED ? NULL : bytes;
    return snapshot->file.bytes != NULL;
}

static bool reserve_disk(const nt_store *store, nt_ledger *ledger, uint64_t bytes)
{
    nt_space space;
    nt_claim_on_space claim = {.own_bytes = bytes};
    return nt_ledger_reserve(ledger, bytes) == NT_OK &&
           nt_space_estimate(store, ledger, &claim, &space) == NT_OK && bytes < space.limit_bytes &&
           nt_space_make_room(store, ledger, &claim, &space, NULL) == NT_OK &&
           nt_space_excess(&space) == 0;
}

/* No walk of the store sees an unlinked file, so the ledger says how large it is. */
static bool place_on_disk(nt_snapshot *snapshot, uint64_t size)
{
    const nt_store *store = &nt_open_files.store;
    nt_ledger *ledger = NULL;
    int fd = -1;
    if (nt_store_is_wanted() && nt_store_prepare(store) == NT_OK &&
        nt_ledger_open(store, true, &ledger) == NT_OK && reserve_disk(store, ledger, size))
        fd = nt_fd_above_standard(open(store->entries.text, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (fd >= 0 && fallocate(fd, 0, 0, (off_t)size) == 0)
        snapshot->anchor = nt_ledger_anchor(ledger, &snapshot->keeper);
    if (snapshot->anchor && !map_shared(snapshot, size, fd)) {
        munmap(snapshot->anchor, nt_page_bytes());
        snapshot->anchor = NULL;
    }
    if (!snapshot->anchor)
        nt_lock_keeper_close(&snapshot->keeper);
    if (fd >= 0)
        close(fd);
    nt_ledger_close(ledger);
    return snapshot->anchor != NULL;
}

static nt_status fail_too_large(const nt_snapshot *snapshot, uint64_t bytes)
{
    return nt_fail(
        NT_ERR_NO_MEMORY,
        "%s has no validator, so it must be held whole, and %s fit neither the cache nor "
        "NT_HOST_LIMIT (%s)",
        snapshot->file.name, NT_SIZE(bytes), NT_SIZE(nt_host_limit_bytes()));
}

static nt_status place(nt_snapshot *snapshot, uint64_t size)
{
    bool known = size != NT_SIZE_UNKNOWN;
    if (known && size > SMALL_BYTES && place_on_disk(snapshot, size))
        return NT_OK;
    if (known && !nt_host_take(size))
        return fail_too_large(snapshot, size);
    snapshot->host_bytes = known ? size : 0;
    if (!map_shared(snapshot, known ? size : nt_host_limit_bytes(), -1))
        return nt_fail_errno(errno, "cannot hold %s in memory", snapshot->file.name);
    return NT_OK;
}

typedef struct download {
    nt_net_job net_job;
    nt_snapshot *snapshot;
    bool size_known;
} download;

/* On the net's thread. */
static nt_status on_data(nt_job *job, const void *bytes, size_t length)
{
    const download *d = NT_CONTAINER_OF(job, download, net_job.job);
    nt_snapshot *snapshot = d->snapshot;
    bool fits = length <= snapshot->capacity_bytes - snapshot->file.size;
    if (d->size_known && !fits)
        return nt_fail(NT_ERR_CHANGED, "%s grew while it was being opened", snapshot->file.name);
    uint64_t unpaid_bytes =
        d->size_known ? 0 : nt_less(snapshot->file.size + length, snapshot->host_bytes);
    if (!fits || (unpaid_bytes > 0 && !nt_host_try_take(unpaid_bytes)))
        return fail_too_large(snapshot, snapshot->file.size + length);
    snapshot->host_bytes += unpaid_bytes;
    memcpy(snapshot->file.bytes + snapshot->file.size, bytes, length);
    snapshot->file.size += length;
    return NT_OK;
}

/* The net's thread cannot wait for memory to be reclaimed. This does, for up to as much again. */
static bool pay_ahead(nt_snapshot *snapshot)
{
    uint64_t wanted_bytes = nt_max(snapshot->host_bytes, NT_MIB);
    uint64_t paid_bytes = 0;
    for (uint64_t bytes = wanted_bytes; bytes >= NT_MIB / 4 && paid_bytes < wanted_bytes;
         bytes /= 2)
        paid_bytes += nt_host_take(bytes) ? bytes : 0;
    snapshot->host_bytes += paid_bytes;
    return paid_bytes > 0;
}

static nt_status fill(nt_snapshot *snapshot, const nt_net_job *probed)
{
    enum {
        TRIES = 3
    };
    download d = {
        .net_job = {.locator = probed->locator, .origin = probed->origin, .job.data = on_data},
        .snapshot = snapshot};
    uint64_t size = nt_origin_facts(probed->origin)->size;
    d.size_known = size != NT_SIZE_UNKNOWN;
    nt_status status = place(snapshot, size);
    /* A reply that has ended early cannot be resumed, but it can be begun again. */
    for (int tries = 1, again = status == NT_OK; again;) {
        if (!d.size_known) /* this reply may be shorter than the last */
            madvise(snapshot->file.bytes, snapshot->file.size, MADV_REMOVE);
        snapshot->file.size = 0;
        nt_net_job_send(&d.net_job, NT_JOB_WHOLE, false);
        status = nt_net_job_wait(&d.net_job);
        again = status == NT_ERR_NETWORK
                    ? snapshot->file.size > 0 && tries++ < TRIES
                    : status == NT_ERR_NO_MEMORY && !d.size_known && pay_ahead(snapshot);
    }
    if (!d.size_known) {
        nt_host_give(snapshot->host_bytes - snapshot->file.size);
        snapshot->host_bytes = snapshot->file.size;
    }
    if (status == NT_OK && mprotect(snapshot->file.bytes, snapshot->capacity_bytes, PROT_READ) < 0)
        status = nt_fail_errno(errno, "cannot hold %s", snapshot->file.name);
    return status;
}

static bool take_if_named(nt_snapshot *snapshot, const char *key)
{
    bool named = !snapshot->is_replaced && !strcmp(snapshot->key.hex, key);
    snapshot->references += named;
    return named;
}

/* `*out` is NULL if this process has none that is still good. */
static nt_status take_held(const nt_net_job *probed, nt_key key, nt_snapshot **out)
{
    const nt_version_facts *facts = nt_origin_facts(probed->origin);
    nt_snapshot *held = NULL;
    *out = NULL;
    while ((held = nt_regions_find_snapshot(take_if_named, key.hex))) {
        bool fits = facts->size == NT_SIZE_UNKNOWN || facts->size == held->file.size;
        nt_status status = fits ? NT_OK : NT_ERR_CHANGED;
        if (fits && facts->needs_confirming)
            status = nt_snapshot_confirm(held, probed);
        if (status == NT_OK)
            break;
        if (status == NT_ERR_CHANGED)
            held->is_replaced = true;
        nt_snapshot_release(held);
        if (status != NT_ERR_CHANGED)
            return status;
    }
    *out = held;
    return NT_OK;
}

nt_status nt_snapshot_take(nt_net_job *probed, nt_snapshot **out)
{
    const char *name = nt_locator_name(probed->locator);
    nt_key key = nt_key_of(nt_locator_key(probed->locator));
    nt_status status = take_held(probed, key, out);
    if (status != NT_OK || *out)
        return status;

    nt_warn_once("%s has no ETag or date that would show a change, so it is downloaded whole, and "
                 "not kept for the next run (NT_IMMUTABLE=1 says that it never changes)",
                 name);
    nt_snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return nt_fail_heap();
    snapshot->references = 1;
    snapshot->owners = 1;
    snapshot->key = key;
    snapshot->file =
        (nt_whole_file){.name = strdup(name), .retain = retain_file, .release = release_file};
    status = snapshot->file.name ? fill(snapshot, probed) : nt_fail_heap();
    if (status == NT_OK)
        *out = snapshot;
    else
        destroy(snapshot);
    return status;
}

typedef struct comparison {
    nt_net_job net_job;
    const nt_snapshot *snapshot;
    uint64_t matched_bytes;
} comparison;

static nt_status fail_replaced(const nt_snapshot *snapshot)
{
    return nt_fail(NT_ERR_CHANGED, "%s has changed since it was downloaded", snapshot->file.name);
}

/* On the net's thread. */
static nt_status on_data_again(nt_job *job, const void *bytes, size_t length)
{
    comparison *c = NT_CONTAINER_OF(job, comparison, net_job.job);
    if (length > c->snapshot->file.size - c->matched_bytes ||
        memcmp(c->snapshot->file.bytes + c->matched_bytes, bytes, length) != 0)
        return fail_replaced(c->snapshot);
    c->matched_bytes += length;
    return NT_OK;
}

nt_status nt_snapshot_confirm(nt_snapshot *snapshot, const nt_net_job *probed)
{
    comparison c = {.net_job = {.locator = probed->locator,
                                .origin = probed->origin,
                                .job.data = on_data_again},
                    .snapshot = snapshot};
    nt_net_job_send(&c.net_job, NT_JOB_WHOLE, false);
    nt_status status = nt_net_job_wait(&c.net_job);
    if (status == NT_OK && c.matched_bytes != snapshot->file.size)
        status = fail_replaced(snapshot);
    if (status == NT_ERR_CHANGED)
        snapshot->is_replaced = true;
    return status;
}

nt_status nt_snapshot_view(nt_snapshot *snapshot, uint64_t page_offset, bool writable,
                           nt_region *region)
{
    char *from = snapshot->file.bytes + page_offset;
    size_t bytes = region->page_bytes;
    region->snapshot = snapshot;
    if (writable && !nt_host_take(bytes))
        return fail_too_large(snapshot, bytes);
    region->host_bytes = writable ? bytes : 0;

    /* To "move" no bytes of a shared mapping maps its pages a second time. */
    void *pages =
        writable ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : mremap(from, 0, bytes, MREMAP_MAYMOVE);
    if (pages == MAP_FAILED)
        return nt_fail_errno(errno, "cannot map %s", snapshot->file.name);
    if (writable)
        memcpy(pages, from, bytes);
    region->pages = pages;
    return NT_OK;
}
