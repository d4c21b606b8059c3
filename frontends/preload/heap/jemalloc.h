/* The preload's own jemalloc, under the names that jemalloc.names gives it. */
#ifndef NT_FRONTENDS_PRELOAD_HEAP_JEMALLOC_H
#define NT_FRONTENDS_PRELOAD_HEAP_JEMALLOC_H

#include <jemalloc/jemalloc.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/util.h"

/* The name of a control that acts on every arena. */
#define JEMALLOC_ALL_ARENAS(control) JEMALLOC_ARENA(MALLCTL_ARENAS_ALL) "." control
#define JEMALLOC_ARENA(number) "arena." JEMALLOC_TEXT(number)
#define JEMALLOC_TEXT(number) #number

#pragma GCC visibility push(hidden)

__typeof__(malloc) jemalloc_malloc;
__typeof__(calloc) jemalloc_calloc;
__typeof__(realloc) jemalloc_realloc;
__typeof__(free) jemalloc_free;
__typeof__(memalign) jemalloc_memalign;
__typeof__(malloc_usable_size) jemalloc_malloc_usable_size;
__typeof__(mallocx) jemalloc_mallocx;
__typeof__(rallocx) jemalloc_rallocx;
__typeof__(xallocx) jemalloc_xallocx;
__typeof__(dallocx) jemalloc_dallocx;
__typeof__(nallocx) jemalloc_nallocx;
__typeof__(mallctl) jemalloc_mallctl;
__typeof__(mallctlnametomib) jemalloc_mallctlnametomib;
__typeof__(mallctlbymib) jemalloc_mallctlbymib;
__typeof__(malloc_stats_print) jemalloc_malloc_stats_print;

extern const char *jemalloc_malloc_conf;

/* jemalloc calls these with its locks held, and while it starts. So they pass the preload by. */
__typeof__(mmap) jemalloc_calls_mmap;
__typeof__(munmap) jemalloc_calls_munmap;
__typeof__(mprotect) jemalloc_calls_mprotect;
__typeof__(madvise) jemalloc_calls_madvise;
__typeof__(readlink) jemalloc_calls_readlink;
int jemalloc_calls_pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void));

#pragma GCC visibility pop

#endif
