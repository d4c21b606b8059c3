/* Host memory under NT_HOST_LIMIT: the host pool's provider, and the chunks that come from it. */
#ifndef NT_ALLOCATOR_HOST_HOST_H
#define NT_ALLOCATOR_HOST_HOST_H

#include "allocator/host/huge_pages.h"
#include "allocator/host/small.h"
#include "allocator/pool/pool.h"

/* Takes up the options in force. */
void nt_host_configure(void);

uint64_t nt_pinned_limit_bytes(void);

/* NT_CHUNK_CACHE_LIMIT and NT_CHUNK_LARGEST, for a pool whose tier has this limit. */
nt_pool_limits nt_chunk_limits(uint64_t tier_limit_bytes);

/* A chunk of any pool, or else a block from malloc. */
typedef struct nt_memory {
    nt_chunk *chunk;
    void *block;
    size_t block_bytes;
} nt_memory;

static inline size_t nt_memory_bytes(nt_memory memory)
{
    return memory.chunk ? memory.chunk->bytes : memory.block_bytes;
}

extern size_t nt_small_below_bytes;

/* Whether this is for a block and not a chunk. */
static inline bool nt_host_is_small(size_t bytes, size_t alignment)
{
    return bytes < nt_small_below_bytes && alignment < 4096;
}

/* In these two, `self` may be NULL, and a chunk may be of any pool. */
void nt_host_give_chunk(nt_thread *self, nt_chunk *chunk);

static inline void nt_memory_give(nt_thread *self, nt_memory memory)
{
    if (memory.chunk)
        nt_host_give_chunk(self, memory.chunk);
    else
        nt_small_give(self, memory.block, memory.block_bytes);
}

/* Whole pages, pinned ones if such are cached; or NULL with the error set. Makes room and waits if
 * it must. Past *used_bytes the chunk holds zeros. */
nt_chunk *nt_host_take_chunk(nt_thread *self, size_t bytes, size_t alignment, size_t *used_bytes);

/* The same for malloc, whose caller may hold any lock, a device runtime's among them: the chunk is
 * never pinned, and no stream is asked or waited for. The sizes in `take` are whole pages. */
nt_chunk *nt_host_take_plain(nt_thread *self, nt_take *take, nt_expected_use use);

bool nt_host_resize_chunk(nt_chunk *chunk, size_t bytes, nt_expected_use use);

/* Blocks that keep growing never fit what the smaller ones before them left in the cache. So call
 * this after taking new memory: it trims what is above 6/5 of the most that was ever in use, and a
 * constant. */
void nt_host_limit_growth(void);

/* As nt_pool_trim. Calls no device and starts no thread. */
uint64_t nt_host_trim(uint64_t bytes);

/* The same for the pager, which does not wait long for the pool's lock: its holder may be in a
 * signal handler, and waiting for a fault. */
uint64_t nt_host_reclaim(uint64_t bytes);

/* As nt_pool_age. */
bool nt_host_age(void);

#endif
