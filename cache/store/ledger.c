#include "cache/store/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "common/os.h"
#include "common/units.h"

#define SLOT_BYTES ((uint64_t)1 << 44)
#define SLOTS ((uint64_t)1 << 11) /* in each half */
#define NO_SLOT UINT64_MAX

struct nt_ledger {
    int fd;
    uint64_t slot;
    uint64_t reserved_bytes;
    uint32_t heard; /* the bell when we last listened */

    /* Only the kernel looks here, for the futex. An access of ours would be a bus error once
     * someone had cut the file short. */
    nt_ledger_page *mapped;
};

static bool read_bell(const nt_ledger *ledger, uint32_t *bell)
{
    return nt_read_at(ledger->fd, bell, sizeof *bell, offsetof(nt_ledger_page, bell)) ==
           sizeof *bell;
}

/* Through a description of its own: a mapping keeps its description's locks alive. */
static nt_ledger_page *map_bell(const nt_path *path)
{
    int fd = nt_store_open(path, O_RDONLY);
    if (fd < 0)
        return NULL;
    void *mapped = mmap(NULL, sizeof(nt_ledger_page), PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
    if (mapped == MAP_FAILED)
        return NULL;
    madvise(mapped, sizeof(nt_ledger_page), MADV_DONTFORK);
    return mapped;
}

nt_status nt_ledger_open(const nt_store *store, bool writable, nt_ledger **out)
{
    nt_path path = nt_store_ledger_path(store);
    nt_ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger)
        return nt_fail_heap();
    ledger->slot = NO_SLOT;
    ledger->fd = nt_store_open(&path, writable ? O_RDWR : O_RDONLY);
    if (ledger->fd >= 0)
        ledger->mapped = map_bell(&path);
    if (!ledger->mapped) {
        nt_status status = nt_fail_errno(errno, "cannot open %s", path.text);
        nt_ledger_close(ledger);
        return status;
    }
    read_bell(ledger, &ledger->heard);
    *out = ledger;
    return NT_OK;
}

void nt_ledger_close(nt_ledger *ledger)
{
    if (!ledger)
        return;
    if (ledger->mapped)
        munmap(ledger->mapped, sizeof *ledger->mapped);
    if (ledger->fd >= 0)
        close(ledger->fd);
    free(ledger);
}

void nt_ledger_forget(nt_ledger *ledger, bool inherited)
{
    if (ledger && inherited)
        close(ledger->fd);
    free(ledger);
}

bool nt_ledger_is_current(const nt_ledger *ledger)
{
    struct stat status;
    return fstat(ledger->fd, &status) == 0 && status.st_nlink > 0 &&
           status.st_size == sizeof(nt_ledger_page);
}

static bool lock_slot(const nt_ledger *ledger, uint64_t slot, uint64_t bytes)
{
    errno = EFBIG;
    return bytes < SLOT_BYTES - 1 &&
           nt_filelock_try(ledger->fd, NT_ZONE_RESERVE, nt_span_of(slot * SLOT_BYTES, 1 + bytes),
                           NT_EXCLUSIVE);
}

static bool take_slot(nt_ledger *ledger, uint64_t first_slot, uint64_t bytes)
{
    uint64_t start = nt_random();
    for (uint64_t i = 0; i < SLOTS; i++) {
        uint64_t slot = first_slot + (start + i) % SLOTS;
        if (lock_slot(ledger, slot, bytes)) {
            ledger->slot = slot;
            return true;
        }
        if (errno != EAGAIN)
            break;
    }
    return false;
}

nt_status nt_ledger_reserve(nt_ledger *ledger, uint64_t bytes)
{
    if (bytes < ledger->reserved_bytes) {
        uint64_t base = ledger->slot * SLOT_BYTES;
        nt_filelock_drop(ledger->fd, NT_ZONE_RESERVE,
                         (nt_span){base + 1 + bytes, base + SLOT_BYTES});
    } else if (bytes > ledger->reserved_bytes &&
               !(ledger->slot == NO_SLOT ? take_slot(ledger, 0, bytes)
                                         : lock_slot(ledger, ledger->slot, bytes))) {
        return nt_fail_errno(errno, "cannot reserve %s in the cache", NT_SIZE(bytes));
    }
    ledger->reserved_bytes = bytes;
    return NT_OK;
}

static uint64_t add_up_slots(const nt_ledger *ledger, uint64_t first_slot)
{
    uint64_t total = 0;
    nt_span rest = nt_span_of(first_slot * SLOT_BYTES, SLOTS * SLOT_BYTES);
    while (!nt_span_is_empty(rest)) {
        nt_span free_run = nt_filelock_first_free(ledger->fd, NT_ZONE_RESERVE, rest);
        if (nt_span_is_empty(free_run))
            return total + nt_span_count(rest);
        total += nt_less(free_run.first - rest.first, 1);
        rest.first = free_run.end;
    }
    return total;
}

uint64_t nt_ledger_reserved_by_others(const nt_ledger *ledger)
{
    return add_up_slots(ledger, 0);
}

uint64_t nt_ledger_anchored_by_others(const nt_ledger *ledger)
{
    return add_up_slots(ledger, SLOTS);
}

void *nt_ledger_anchor(nt_ledger *ledger, nt_lock_keeper *keeper)
{
    if (!take_slot(ledger, SLOTS, ledger->reserved_bytes))
        return NULL;
    nt_filelock_drop(ledger->fd, NT_ZONE_RESERVE, nt_span_of(0, SLOTS * SLOT_BYTES));
    if (nt_filelock_needs_keeper(ledger->fd) && !nt_lock_keeper_open(keeper, ledger->fd))
        return NULL;
    void *page = mmap(NULL, nt_page_bytes(), PROT_NONE, MAP_SHARED, ledger->fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

void nt_ledger_request_eviction(nt_ledger *ledger, nt_evict_request ask)
{
    /* If a stopped process has the lock, go on without: at worst one ask overwrites another. */
    bool locked = nt_filelock_try(ledger->fd, NT_ZONE_WRITER, NT_WHOLE_LOCK, NT_EXCLUSIVE);
    if (!locked) {
        nt_sleep_ms(1);
        locked = nt_filelock_try(ledger->fd, NT_ZONE_WRITER, NT_WHOLE_LOCK, NT_EXCLUSIVE);
    }
    uint32_t bell = 0;
    if (read_bell(ledger, &bell)) {
        ask.number = ++bell;
        size_t at = offsetof(nt_ledger_page, asks) + bell % NT_LEDGER_REQUESTS * sizeof ask;
        if (nt_write_at(ledger->fd, &ask, sizeof ask, at))
            nt_write_at(ledger->fd, &bell, sizeof bell, offsetof(nt_ledger_page, bell));
    }
    if (locked)
        nt_filelock_drop(ledger->fd, NT_ZONE_WRITER, NT_WHOLE_LOCK);
    nt_ledger_interrupt(ledger);
}

bool nt_ledger_listen(nt_ledger *ledger, void (*heard)(nt_evict_request ask))
{
    if (syscall(SYS_futex, &ledger->mapped->bell, FUTEX_WAIT, ledger->heard, NULL) < 0 &&
        errno != EAGAIN && errno != EINTR)
        return false;
    nt_ledger_page page;
    if (nt_read_at(ledger->fd, &page, sizeof page, 0) != sizeof page)
        return false;
    uint32_t unheard = (uint32_t)nt_min(page.bell - ledger->heard, NT_LEDGER_REQUESTS);
    for (uint32_t back = 0; back < unheard; back++) {
        const nt_evict_request *ask = &page.asks[(page.bell - back) % NT_LEDGER_REQUESTS];
        if (ask->number == page.bell - back)
            heard(*ask);
    }
    ledger->heard = page.bell;
    return true;
}

bool nt_ledger_interrupt(const nt_ledger *ledger)
{
    return syscall(SYS_futex, &ledger->mapped->bell, FUTEX_WAKE, INT_MAX) >= 0;
}
