#include "allocator/device/pending.h"

#include <stdlib.h>

#include "allocator/core/gc.h"
#include "allocator/pool/pool.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"

/* Callbacks may not call the runtime, so a GC thread polls, ever more slowly while nothing ends. */
enum {
    MIN_POLL_MS = 1,
    MAX_POLL_MS = 128
};

typedef struct pending {
    nt_list link;
    nt_device *device;
    nt_memory memory;
    nt_fences fences;
} pending;

static nt_lock queue_lock = NT_LOCK_INIT(NT_RANK_PENDING);
static nt_list queue = {&queue, &queue}; /* oldest first */
static _Atomic size_t queue_length;      /* with those that a thread has taken out to poll */
static _Atomic uint64_t host_bytes;

static void retire_in_background(void);
static nt_gc_task task = {.run = retire_in_background};

/* No stream uses a child's memory. What another thread had taken out to poll is lost to it. */
static void drop_fences_in_child(void)
{
    queue_length = 0;
    NT_LIST_FOR_EACH (pending, entry, &queue, link) {
        entry->fences.count = 0;
        queue_length++;
    }
}

NT_HOLD_ACROSS_FORK(queue_lock, drop_fences_in_child)

static bool has_any(void)
{
    return NT_LOAD(queue_length) > 0;
}

uint64_t nt_pending_bytes(const nt_device *device)
{
    if (nt_devices_are_lost())
        return 0;
    return device ? device->pending_bytes : host_bytes;
}

/* `sign` is 1, or -1 wrapped around. */
static void account(const pending *entry, uint64_t sign)
{
    uint64_t change = sign * nt_memory_bytes(entry->memory);
    nt_stats_add(NT_STAT_PENDING_BYTES, change);
    if (entry->device) {
        entry->device->pending_bytes += change;
        nt_stats_add_on(entry->device->number, NT_STAT_DEVICE_PENDING_BYTES, change);
    }
    if (!entry->device || entry->device->facts.is_host_ram)
        host_bytes += change;
}

void nt_pending_add(nt_device *device, nt_memory memory, nt_fences *fences)
{
    if (device)
        NT_STORE(memory.chunk->holder, NULL);
    (void)nt_fences_prune(fences);
    pending *entry = fences->count > 0 ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        if (nt_fences_wait(fences, true) == NT_OK)
            nt_memory_give(nt_this_thread, memory);
        else
            nt_warn("%s of freed memory is lost: %s", NT_SIZE(nt_memory_bytes(memory)),
                    nt_last_error());
        return;
    }
    *entry = (pending){.device = device, .memory = memory, .fences = *fences};
    fences->count = 0;
    account(entry, 1);
    nt_lock_take(&queue_lock);
    nt_list_append(&queue, &entry->link);
    queue_length++;
    nt_lock_drop(&queue_lock);
    nt_gc_schedule(&task, MIN_POLL_MS);
}

/* Moves all of one list to the front of another. */
static void move_to_front(nt_list *from, nt_list *to)
{
    if (nt_list_is_empty(from))
        return;
    from->prev->next = to->next;
    to->next->prev = from->prev;
    from->next->prev = to;
    to->next = from->next;
    nt_list_init(from);
}

static void give_back(pending *entry)
{
    nt_list_remove(&entry->link);
    nt_in_transit++;
    account(entry, UINT64_MAX);
    nt_memory_give(NULL, entry->memory);
    nt_in_transit--;
    free(entry);
    queue_length--;
}

/* Takes the queue for itself, so as not to call the runtime under a lock that fork needs. Another
 * thread then retires nothing, but still sees the bytes as pending, and waits. */
static nt_status retire(bool only_oldest, size_t *retired)
{
    nt_list taken = {&taken, &taken};
    nt_status result = NT_OK;
    nt_lock_take(&queue_lock);
    move_to_front(&queue, &taken);
    nt_lock_drop(&queue_lock);
    NT_LIST_FOR_EACH (pending, entry, &taken, link) {
        nt_status status = nt_fences_prune(&entry->fences);
        result = status != NT_OK ? status : result;
        if (entry->fences.count == 0) {
            give_back(entry);
            ++*retired;
        } else if (only_oldest) {
            break;
        }
    }
    nt_lock_take(&queue_lock);
    move_to_front(&taken, &queue);
    nt_lock_drop(&queue_lock);
    return *retired > 0 ? NT_OK : result;
}

void nt_pending_retire_oldest(void)
{
    if (has_any())
        (void)retire(true, &(size_t){0});
}

nt_status nt_pending_retire(size_t *count)
{
    *count = 0;
    return has_any() ? retire(false, count) : NT_OK;
}

static void retire_in_background(void)
{
    static _Atomic uint64_t poll_ms;
    size_t retired = 0;
    if (nt_pending_retire(&retired) == NT_ERR_DEVICE)
        nt_warn_once("%s", nt_last_error());
    poll_ms = retired > 0 ? MIN_POLL_MS : nt_clamp(2 * poll_ms, MIN_POLL_MS, MAX_POLL_MS);
    if (has_any())
        nt_gc_schedule(&task, poll_ms);
}

void nt_pending_finish(void)
{
    uint64_t timeout_ms = nt_option(NT_OPT_TIMEOUT)->number;
    uint64_t deadline_ms = nt_now_ms() + timeout_ms;
    size_t retired = 0;
    nt_status status = NT_OK;
    for (unsigned round = 0; (status = nt_pending_retire(&retired)) == NT_OK && has_any();) {
        if (retired > 0)
            deadline_ms = nt_now_ms() + timeout_ms;
        else if (nt_now_ms() >= deadline_ms)
            break;
        nt_pause_between_polls(&round);
    }
    if (has_any() && status != NT_ERR_CANCELLED)
        nt_warn("%s of freed memory still waits for a stream",
                NT_SIZE(nt_stats_get(NT_STAT_PENDING_BYTES)));
}
