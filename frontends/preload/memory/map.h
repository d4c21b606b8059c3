/* Making and unmaking the program's mappings. All take whole pages, and fail with errno. */
#ifndef NT_FRONTENDS_PRELOAD_MEMORY_MAP_H
#define NT_FRONTENDS_PRELOAD_MEMORY_MAP_H

#include <sys/mman.h>

#include "frontends/preload/memory/memory.h"

/* The arguments of an mmap, which the kernel has found no fault with. */
typedef struct preload_map_request {
    void *address;
    size_t length;
    int protection;
    int flags;
    uint64_t offset;
} preload_map_request;

/* Maps the file of the lazy mapping that has `of`. MAP_FAILED on failure. */
void *preload_map_duplicate(const void *of, uint64_t file_size, const preload_map_request *request);

/* Before the kernel puts something else in their place: gives up the remote pages of a range. */
bool preload_make_way(void *address, size_t length);

/* A protection as the library has them. */
int preload_plain_protection(int protection);

/* The preload's own, even where the program or an earlier library defines the public name. */
__typeof__(mmap) preload_mmap;
__typeof__(munmap) preload_munmap;
__typeof__(mremap) preload_mremap;
__typeof__(mprotect) preload_mprotect;
__typeof__(pkey_mprotect) preload_pkey_mprotect;
__typeof__(madvise) preload_madvise;
__typeof__(mlock) preload_mlock;
__typeof__(mlock2) preload_mlock2;
__typeof__(munlock) preload_munlock;
__typeof__(mlockall) preload_mlockall;
__typeof__(munlockall) preload_munlockall;

#endif
