/* The preload's large blocks: see private/preload.h. */
#include <string.h>
#include <sys/mman.h>

#include "allocator/alloc.h"
#include "allocator/core/gc.h"
#include "allocator/core/index.h"
#include "allocator/host/host.h"
#include "allocator/host/maintenance.h"
#include "allocator/host/reclaim.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "nettensors.h"
#include "private/preload.h"

/* From this size glibc always maps a block afresh, so programs count on paying only for the pages
 * that they touch. */
#define SPARSE_BYTES (32 * NT_MIB)
#define MOVE_STEP_BYTES (2 * NT_MIB)
#define MIN_SKIPPED_BYTES (64 * NT_KIB) /* a shorter run of zeros is cheaper to copy */
#define MAX_ALIGNMENT NT_GIB

static bool is_limit_given(void)
{
    return nt_option(NT_OPT_HOST_LIMIT)->given;
}

static size_t whole_pages(size_t bytes)
{
    return nt_round_up(bytes, nt_page_bytes());
}

/* A block counts in full though it may never be touched. What jemalloc could serve as well must
 * not take the last of the budget from private writes to remote memory, which have no other way. */
static bool has_room_for(size_t more_bytes)
{
    uint64_t limit_bytes = nt_host_limit_bytes();
    if (!is_limit_given())
        return more_bytes <= nt_less(limit_bytes / 4 * 3, nt_stats_get(NT_STAT_ALLOC_BYTES));
    if (more_bytes > limit_bytes)
        (void)nt_fail_host_limit(more_bytes);
    return more_bytes <= limit_bytes;
}

/* If the limit was given, the error is set. */
static ntx_large give_up(size_t bytes)
{
    if (is_limit_given())
        nt_warn_once("malloc fails: %s", nt_last_error());
    else
        nt_stats_add(NT_STAT_HEAP_UNTRACKED_BYTES, nt_min(bytes, (uint64_t)1 << NT_ADDRESS_BITS));
    return (ntx_large){.is_refused = is_limit_given()};
}

/* The budget does not see the rest of the program, or its neighbours. So once we hold a good part
 * of the machine, new memory takes the place of cached memory instead of coming on top of it. */
static void note_growth(size_t cold_bytes)
{
    if (nt_host_used_bytes() > nt_machine_memory_bytes() / 4)
        (void)nt_host_trim(cold_bytes);
    nt_host_limit_growth();
    /* Starts the GC thread now, since free may be called with a lock that pthread_create takes. */
    nt_maintenance_note_cached();
}

/* NULL with the error set. */
static nt_point *take_point(size_t bytes, nt_take *take, nt_expected_use use)
{
    nt_thread *self = nt_thread_self();
    take->bytes = whole_pages(bytes);
    nt_chunk *chunk = self ? nt_host_take_plain(self, take, use) : NULL;
    if (!chunk)
        return NULL;
    nt_point *point = nt_point_new(self, chunk->base, bytes, NT_FROM_POOL, chunk);
    if (!point) {
        nt_host_give_chunk(self, chunk);
        return NULL;
    }
    NT_STORE(point->alignment_shift, (uint8_t)__builtin_ctzll(nt_page_bytes()));
    if (take->cold_bytes > 0)
        note_growth(take->cold_bytes);
    return point;
}

static bool is_all_zero(const char *bytes, size_t length)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0;
}

/* The length of the run of pages at `from` that are all zeros, or else of which none is. */
static size_t run_bytes(const char *from, size_t bytes, bool is_zero)
{
    size_t page_bytes = nt_page_bytes();
    size_t at = 0;
    while (at < bytes && is_all_zero(from + at, page_bytes) == is_zero)
        at += page_bytes;
    return at;
}

/* Writes only to pages that are not zeros, since the others may never have been touched. */
static void clear(const nt_point *point, const nt_take *take)
{
    char *base = point->base;
    if (take->bytes >= SPARSE_BYTES) {
        nt_huge_pages_refuse(point->backing);
        if (madvise(base, take->used_bytes, MADV_DONTNEED) == 0)
            return;
    }
    for (size_t at = 0; at < take->used_bytes;) {
        at += run_bytes(base + at, take->used_bytes - at, true);
        size_t length = run_bytes(base + at, take->used_bytes - at, false);
        memset(base + at, 0, length);
        at += length;
    }
}

ntx_large ntx_large_alloc(size_t bytes, size_t alignment, bool is_zeroed)
{
    if (alignment > MAX_ALIGNMENT)
        return (ntx_large){0};
    if (!has_room_for(bytes))
        return give_up(bytes);
    nt_take take = {.alignment = alignment > nt_page_bytes() ? alignment : 0};
    nt_point *point = take_point(bytes, &take, is_zeroed ? NT_USE_SPARSE : NT_USE_UNKNOWN);
    if (!point)
        return give_up(bytes);
    if (is_zeroed)
        clear(point, &take);
    return (ntx_large){.base = point->base};
}

size_t ntx_large_bytes(const void *base)
{
    /* One of nt_alloc's small points may start where its block from malloc does. */
    const nt_point *point = nt_index_find_start(base);
    return point && NT_LOAD(point->source) != NT_FROM_MALLOC ? NT_LOAD(point->bytes) : 0;
}

void ntx_large_note_altered(const void *address)
{
    nt_point *point = nt_index_find(address);
    if (point && NT_LOAD(point->source) == NT_FROM_POOL)
        NT_STORE(point->may_be_altered, true);
}

/* Makes the pages past `kept_bytes` fit for the next block: writable, possible to purge, and there
 * in a forked child and a core dump. Their bytes stay, since a device may still be reading them. */
static void restore(nt_point *point, size_t kept_bytes)
{
    static const int undoing[] = {MADV_DOFORK, MADV_KEEPONFORK, MADV_DODUMP};
    size_t bytes = nt_less(whole_pages(point->bytes), whole_pages(kept_bytes));
    if (!NT_LOAD(point->may_be_altered) || point->source != NT_FROM_POOL || bytes == 0)
        return;
    char *start = point->base + whole_pages(kept_bytes);
    if (pkey_mprotect(start, bytes, PROT_READ | PROT_WRITE, 0) < 0) /* the machine has no keys */
        (void)mprotect(start, bytes, PROT_READ | PROT_WRITE);
    (void)munlock(start, bytes);
    for (size_t i = 0; i < NT_COUNT_OF(undoing); i++)
        (void)madvise(start, bytes, undoing[i]);
    NT_STORE(point->may_be_altered, kept_bytes > 0);
}

void ntx_large_free(void *base)
{
    nt_point *point = nt_index_find_start(base);
    if (point)
        restore(point, 0);
    nt_free(base);
}

/* Copies whole pages, but for runs of zeros, which may never have been touched: those are dropped
 * on both sides. Past `used_bytes`, `into` holds zeros. */
static void copy_sparsely(char *into, char *from, size_t bytes, size_t used_bytes)
{
    for (size_t at = 0; at < bytes;) {
        size_t length = run_bytes(from + at, bytes - at, true);
        if (length >= MIN_SKIPPED_BYTES &&
            (at >= used_bytes || madvise(into + at, length, MADV_DONTNEED) == 0)) {
            (void)madvise(from + at, length, MADV_DONTNEED);
        } else {
            length += run_bytes(from + at + length, bytes - at - length, false);
            memcpy(into + at, from + at, length);
        }
        at += length;
    }
}

/* Step by step, so that a huge block never takes its memory twice. */
static void move_pages(char *into, char *from, size_t bytes, size_t used_bytes)
{
    for (size_t at = 0; at < bytes; at += MOVE_STEP_BYTES) {
        size_t length = nt_min(bytes - at, MOVE_STEP_BYTES);
        copy_sparsely(into + at, from + at, length, nt_less(used_bytes, at));
        if (bytes >= SPARSE_BYTES)
            (void)madvise(from + at, length, MADV_DONTNEED);
    }
}

/* A block that has grown once will grow again, so it goes where it has as much room again. */
static void *move(nt_point *old, size_t bytes)
{
    nt_take take = {.spare_bytes = whole_pages(bytes)};
    nt_point *point = take_point(bytes, &take, NT_USE_UNKNOWN);
    if (!point && take.cold_bytes == 0) {
        take.spare_bytes = 0;
        point = take_point(bytes, &take, NT_USE_UNKNOWN);
    }
    if (!point)
        return NULL;
    NT_STORE(point->tag, NT_LOAD(old->tag));
    move_pages(point->base, old->base, whole_pages(nt_min(bytes, old->bytes)), take.used_bytes);
    ntx_large_free(old->base);
    return point->base;
}

ntx_large ntx_large_resize(void *base, size_t bytes)
{
    nt_point *point = nt_index_find_start(base);
    if (NT_LOAD(point->pair)) { /* a device may have the newest bytes */
        restore(point, 0);
        void *moved = nt_realloc(base, bytes);
        return (ntx_large){.base = moved, .is_refused = !moved};
    }
    if (bytes > point->bytes && !has_room_for(bytes - point->bytes))
        return give_up(bytes);
    restore(point, bytes);
    void *resized =
        nt_point_resize_in_place(point, bytes, NT_USE_UNKNOWN) ? base : move(point, bytes);
    nt_host_limit_growth();
    return resized ? (ntx_large){.base = resized} : give_up(bytes);
}

bool ntx_large_trim(void)
{
    return nt_host_trim(UINT64_MAX) > 0;
}

static void (*_Atomic decay_small_blocks)(void);

static void keep_decaying(void);
static nt_gc_task decay_task = {.run = keep_decaying};

static void keep_decaying(void)
{
    decay_small_blocks();
    nt_gc_schedule(&decay_task, nt_option(NT_OPT_CHUNK_IDLE)->number);
}

bool ntx_heap_start_decay(void (*decay)(void))
{
    decay_small_blocks = decay;
    return nt_gc_try_enqueue(&decay_task, 0);
}
