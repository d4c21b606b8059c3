/* glibc's calls that tune or describe its heap. Left alone, they would act on internal_heap.c's. */
#include <limits.h>
#include <stdio.h>

#include "frontends/preload/heap/heap.h"
#include "frontends/preload/heap/jemalloc.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PRELOAD_API int mallopt(int parameter, int value)
{
    (void)parameter;
    (void)value;
    return 1;
}

PRELOAD_API int malloc_trim(size_t kept_bytes)
{
    (void)kept_bytes;
    (void)jemalloc_mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
    (void)jemalloc_mallctl(JEMALLOC_ALL_ARENAS("purge"), NULL, NULL, NULL, 0);
    return heap_trim();
}

static size_t of_jemalloc(const char *name)
{
    size_t value = 0;
    (void)jemalloc_mallctl(name, &value, &(size_t){sizeof value}, NULL, 0);
    return value;
}

static size_t of_library(const char *name)
{
    uint64_t value = 0;
    (void)nt_stat(name, &value);
    return value;
}

/* jemalloc's memory stands for glibc's arenas, and tracked blocks for those that it maps. */
static struct mallinfo2 describe(void)
{
    (void)jemalloc_mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t));
    size_t cached_bytes = of_library("chunk.cached_bytes");
    size_t held_bytes = of_jemalloc("stats.mapped") + cached_bytes;
    size_t used_bytes = of_jemalloc("stats.allocated");
    return (struct mallinfo2){.arena = held_bytes,
                              .hblks =
                                  nt_less(of_library("alloc.calls"), of_library("alloc.frees")),
                              .hblkhd = of_library("alloc.bytes"),
                              .uordblks = used_bytes,
                              .fordblks = nt_less(held_bytes, used_bytes),
                              .keepcost = cached_bytes};
}

PRELOAD_API struct mallinfo2 mallinfo2(void)
{
    return describe();
}

static int narrow(size_t value)
{
    return (int)nt_min(value, INT_MAX);
}

PRELOAD_API struct mallinfo mallinfo(void)
{
    struct mallinfo2 wide = describe();
    return (struct mallinfo){.arena = narrow(wide.arena),
                             .hblks = narrow(wide.hblks),
                             .hblkhd = narrow(wide.hblkhd),
                             .uordblks = narrow(wide.uordblks),
                             .fordblks = narrow(wide.fordblks),
                             .keepcost = narrow(wide.keepcost)};
}

PRELOAD_API void malloc_stats(void)
{
    struct mallinfo2 now = describe();
    fprintf(stderr, "system bytes     = %10zu\nin use bytes     = %10zu\n", now.arena + now.hblkhd,
            now.uordblks + now.hblkhd);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
