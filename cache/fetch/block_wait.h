/* Waiting for a block: what to do each turn that it is still missing, and when to give up. */
#ifndef NT_CACHE_FETCH_BLOCK_WAIT_H
#define NT_CACHE_FETCH_BLOCK_WAIT_H

#include "cache/fetch/remote_file.h"

/* All zero before the first turn. */
typedef struct nt_block_wait {
    uint64_t block;
    uint64_t began_ms;
    uint64_t hopeful_ms; /* when the block was last on its way, or in line behind others */
    uint64_t starved_ms; /* since when there has been no place for it; 0 if there is */
} nt_block_wait;

/* Sees to it that the first block of `demand` is coming. If nothing knew of it, `also` has probably
 * been lost too, and is fetched ahead. A failure ends the wait. */
nt_status nt_block_wait_poll(nt_block_wait *block_wait, nt_remote_file *file, nt_span demand,
                             nt_priority priority, nt_span also);

/* Whether it has gone without a place for long enough that others should give up theirs. */
bool nt_block_wait_is_desperate(const nt_block_wait *block_wait);

#endif
