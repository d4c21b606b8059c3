#include "frontends/preload/heap/heap.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "frontends/preload/heap/deferred_free.h"
#include "frontends/preload/heap/internal_heap.h"
#include "frontends/preload/heap/jemalloc.h"
#include "private/preload.h"

#define DECAY_FROM_BYTES (64 * NT_MIB)

enum {
    MIN_THRESHOLD_PAGES = 16 /* above nt_alloc's small blocks, which it takes from malloc */
};

_Atomic size_t heap_usual_below_bytes = SIZE_MAX;
atomic_bool heap_zone_is_mixed[HEAP_ZONES];

static _Atomic size_t threshold_bytes = SIZE_MAX;

/* What the library's threads have freed of the program's heaps. */
static heap_deferred small_deferred;
static heap_deferred large_deferred;

void heap_start(void)
{
    size_t min_bytes = MIN_THRESHOLD_PAGES * (size_t)getpagesize();
    threshold_bytes = nt_max(ntx_option(NT_OPT_HEAP_THRESHOLD)->number, min_bytes);
    heap_usual_below_bytes = 0;
}

/* For each block that is not jemalloc's, before anybody has it. */
static void *mark(void *block)
{
    if (!*heap_zone_of(block))
        *heap_zone_of(block) = true;
    return block;
}

/* 0 if the block is not tracked. */
static size_t large_bytes(const void *block)
{
    bool may_be_large = (uintptr_t)block % 4096 == 0 && *heap_zone_of(block);
    return may_be_large ? ntx_large_bytes(block) : 0;
}

static bool is_tracked_size(size_t bytes)
{
    return bytes >= threshold_bytes && !preload_is_inside();
}

bool heap_is_jemallocs(const void *block)
{
    return !heap_internal_holds(block) && large_bytes(block) == 0;
}

size_t heap_block_bytes(const void *block)
{
    if (heap_internal_holds(block))
        return heap_internal_bytes(block);
    size_t bytes = large_bytes(block);
    return bytes > 0 ? bytes : jemalloc_malloc_usable_size((void *)block);
}

/* Around a call of the library, which may read a file or log: malloc is no cancellation point. */
static int enter(void)
{
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    preload_enter();
    return cancel_state;
}

static void leave(int cancel_state)
{
    preload_leave();
    pthread_setcancelstate(cancel_state, NULL);
}

/* ---- jemalloc releases free pages only while it is being called, so an idle program would keep
 * them. Once that can be much, a GC thread calls it. */

static atomic_bool is_decay_wanted;

void heap_note_jemalloc_growth(size_t bytes)
{
    static _Atomic size_t mapped_bytes;
    if (atomic_fetch_add(&mapped_bytes, bytes) + bytes < DECAY_FROM_BYTES)
        return;
    is_decay_wanted = true;
    heap_usual_below_bytes = 0;
}

static void decay(void)
{
    (void)jemalloc_mallctl(JEMALLOC_ALL_ARENAS("decay"), NULL, NULL, NULL, 0);
}

static void start_decay_if_wanted(void)
{
    if (!is_decay_wanted || threshold_bytes == SIZE_MAX || preload_is_inside())
        return;
    int cancel_state = enter();
    is_decay_wanted = !ntx_heap_start_decay(decay);
    leave(cancel_state);
}

/* ---- Freeing */

static void free_large(void *block)
{
    int saved_errno = errno;
    int cancel_state = enter();
    ntx_large_free(block);
    leave(cancel_state);
    errno = saved_errno;
}

void heap_free(void *block)
{
    if (!block)
        return;
    if (heap_internal_holds(block)) {
        heap_internal_free(block);
    } else if (preload_is_own_thread) {
        heap_deferred_add(large_bytes(block) > 0 ? &large_deferred : &small_deferred, block);
        heap_usual_below_bytes = 0;
    } else if (large_bytes(block) > 0) {
        free_large(block);
    } else {
        jemalloc_free(block);
    }
}

/* ---- Allocating */

/* jemalloc maps with MAP_NORESERVE, and so is granted a terabyte that the kernel would refuse to
 * glibc. A program should get its NULL now, not the OOM killer later. */
static bool would_kernel_grant(size_t bytes)
{
    if (bytes < NT_GIB)
        return true;
    void *trial = jemalloc_calls_mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && jemalloc_calls_munmap(trial, bytes) == 0;
}

static void *try_jemalloc(size_t bytes, size_t alignment, bool is_zeroed)
{
    int flags = (alignment > 0 ? MALLOCX_ALIGN(alignment) : 0) | (is_zeroed ? MALLOCX_ZERO : 0);
    return would_kernel_grant(bytes) ? jemalloc_mallocx(nt_max(bytes, 1), flags) : NULL;
}

bool heap_trim(void)
{
    if (threshold_bytes == SIZE_MAX) /* there is no chunk cache yet */
        return false;
    int cancel_state = enter();
    bool has_given = ntx_large_trim();
    leave(cancel_state);
    return has_given;
}

static void *from_jemalloc(size_t bytes, size_t alignment, bool is_zeroed)
{
    void *block = try_jemalloc(bytes, alignment, is_zeroed);
    /* Not for a small block, which the library may be asking for with its locks held. */
    if (!block && is_tracked_size(bytes) && heap_trim())
        block = try_jemalloc(bytes, alignment, is_zeroed);
    return block;
}

static void *for_library(size_t bytes, size_t alignment, bool is_zeroed)
{
    void *block = heap_internal_alloc(bytes, alignment);
    if (block && is_zeroed)
        memset(block, 0, bytes);
    return block ? mark(block) : try_jemalloc(bytes, alignment, is_zeroed);
}

static void *for_program(size_t bytes, size_t alignment, bool is_zeroed)
{
    if (heap_usual_below_bytes == 0) {
        heap_usual_below_bytes = threshold_bytes;
        heap_deferred_clear(&small_deferred, jemalloc_free);
    }
    if (!is_zeroed) /* calloc does not tell the loader, which must start no thread, from others */
        start_decay_if_wanted();
    ntx_large large = {0};
    if (is_tracked_size(bytes)) {
        heap_deferred_clear(&large_deferred, free_large);
        int cancel_state = enter();
        large = ntx_large_alloc(bytes, alignment, is_zeroed);
        leave(cancel_state);
    }
    if (large.base)
        return mark(large.base);
    return large.is_refused ? NULL : from_jemalloc(bytes, alignment, is_zeroed);
}

void *heap_alloc(size_t bytes, size_t alignment, bool is_zeroed)
{
    int saved_errno = errno;
    void *block = NULL;
    if (bytes <= PTRDIFF_MAX && alignment <= PTRDIFF_MAX)
        block = (preload_is_own_thread ? for_library : for_program)(bytes, alignment, is_zeroed);
    errno = block ? saved_errno : ENOMEM;
    return block;
}

/* ---- Resizing */

static void *move(void *block, void *into, size_t bytes)
{
    if (into) {
        memcpy(into, block, nt_min(bytes, heap_block_bytes(block)));
        heap_free(block);
    }
    return into;
}

static void *resize_large(void *block, size_t bytes)
{
    int cancel_state = enter();
    ntx_large large = ntx_large_resize(block, bytes);
    leave(cancel_state);
    if (large.base)
        return mark(large.base);
    return large.is_refused ? NULL : move(block, from_jemalloc(bytes, 0, false), bytes);
}

static void *resize_for_program(void *block, size_t bytes)
{
    /* Down to half the threshold, so that a size which wavers about it is not copied each time. */
    if (large_bytes(block) > 0 && bytes >= threshold_bytes / 2)
        return resize_large(block, bytes);
    /* A large block that was left to jemalloc stays there, where it may grow in place. */
    if (heap_is_jemallocs(block) &&
        (!is_tracked_size(bytes) || heap_block_bytes(block) > 2 * threshold_bytes))
        return would_kernel_grant(nt_less(bytes, heap_block_bytes(block)))
                   ? jemalloc_realloc(block, bytes)
                   : NULL;
    return move(block, for_program(bytes, 0, false), bytes);
}

void *heap_resize(void *block, size_t bytes)
{
    if (!block)
        return heap_alloc(bytes, 0, false);
    if (bytes == 0) {
        heap_free(block);
        return NULL;
    }
    int saved_errno = errno;
    void *resized = NULL;
    if (bytes <= PTRDIFF_MAX)
        resized = preload_is_own_thread ? move(block, for_library(bytes, 0, false), bytes)
                                        : resize_for_program(block, bytes);
    errno = resized ? saved_errno : ENOMEM;
    return resized;
}
