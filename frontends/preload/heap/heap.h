/* Which of three heaps a block comes from, and goes back to.
 *
 *     asked for by              size                       heap
 *     a thread of the library   any                        internal_heap.h
 *     the program               NT_HEAP_THRESHOLD or more  tracked points: allocator/large.c
 *     anyone                    any other, or left over    jemalloc
 *
 * A thread takes the locks of its own side only. What it frees of the other side's waits on a
 * deferred list. (But for two cases. A thread of the library that resizes one of jemalloc's blocks
 * must ask its size, and jemalloc takes a lock the first time that it sees a thread. And a GC
 * thread, for which no fault waits, has jemalloc release idle pages.)
 *
 * The two tests below are all that the usual malloc and free pay before they jump to jemalloc. */
#ifndef NT_FRONTENDS_PRELOAD_HEAP_HEAP_H
#define NT_FRONTENDS_PRELOAD_HEAP_HEAP_H

#include "frontends/preload/preload.h"

#define HEAP_HIDDEN __attribute__((visibility("hidden")))

enum {
    HEAP_ZONE_SHIFT = 21,
    HEAP_ZONES = 1 << 16
};

/* The threshold; or 0 while there is a deferred list to clear, or decay to start. */
extern HEAP_HIDDEN _Atomic size_t heap_usual_below_bytes;

/* Addresses fall into zones of 2 MiB, which repeat every 128 GiB. A zone is marked, for good, once
 * a block that is not jemalloc's has started in it. */
extern HEAP_HIDDEN atomic_bool heap_zone_is_mixed[HEAP_ZONES];

static inline atomic_bool *heap_zone_of(const void *block)
{
    return &heap_zone_is_mixed[((uintptr_t)block >> HEAP_ZONE_SHIFT) % HEAP_ZONES];
}

static inline bool heap_is_usual_size(size_t bytes)
{
    size_t below_bytes = atomic_load_explicit(&heap_usual_below_bytes, memory_order_relaxed);
    return __builtin_expect(bytes < below_bytes, 1) && __builtin_expect(!preload_is_own_thread, 1);
}

/* `block` may be NULL. */
static inline bool heap_is_usual_block(const void *block)
{
    bool is_mixed = atomic_load_explicit(heap_zone_of(block), memory_order_relaxed);
    return __builtin_expect(!is_mixed, 1) && __builtin_expect(!preload_is_own_thread, 1);
}

/* Begins to track large blocks. The options must be in force. */
void heap_start(void);

/* These are right for every size and block. A failure is NULL with ENOMEM; else errno is kept.
 * `alignment` is a power of two, or 0. */
void *heap_alloc(size_t bytes, size_t alignment, bool is_zeroed);
void *heap_resize(void *block, size_t bytes);
void heap_free(void *block);
size_t heap_block_bytes(const void *block);

bool heap_is_jemallocs(const void *block);

/* jemalloc maps this much more. Takes no lock. */
void heap_note_jemalloc_growth(size_t bytes);

/* Empties the chunk cache. False if it was empty. */
bool heap_trim(void);

#endif
