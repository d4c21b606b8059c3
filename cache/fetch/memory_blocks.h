/* Bypassing the disk cache: blocks that the disk has no room for are copied into anonymous memory,
 * drawn from the host budget. The memory is a memfd, so that such a block is written, mapped,
 * shared between mappings and dropped just as one in the store is. Each file has a range of it. */
#ifndef NT_CACHE_FETCH_MEMORY_BLOCKS_H
#define NT_CACHE_FETCH_MEMORY_BLOCKS_H

#include "common/error.h"
#include "common/spans.h"

typedef struct nt_remote_file nt_remote_file;

/* Of one file. */
typedef struct nt_memory_blocks {
    int fd; /* -1 until the file has its range */
    uint64_t offset;
    nt_spans copied;
    nt_spans copied_and_read;
    nt_spans bypassing; /* to be fetched into memory, even if the disk has room */
} nt_memory_blocks;

/* Sets a little of the budget aside while any file is open, so that allocations cannot take the
 * last place that an accessed block could go. */
nt_status nt_memory_blocks_reserve(void);
void nt_memory_blocks_unreserve(void);

/* How much the copies keep to. Only blocks that somebody waits for or holds take them past it. */
uint64_t nt_memory_blocks_capacity_bytes(void);

/* What they take now, or are about to. Any thread. */
uint64_t nt_memory_blocks_bytes(void);

/* The same on the pager, less the reserve, which stays charged whatever is dropped. */
uint64_t nt_memory_blocks_refundable_bytes(void);

/* Takes memory for `*span`, which it may shorten, by dropping other copies if it must. */
nt_status nt_memory_blocks_take(nt_remote_file *file, nt_span *span, bool urgent);

/* Gives back memory that was taken for blocks which did not arrive. */
void nt_memory_blocks_return(nt_remote_file *file, nt_span span);

/* How far to go. Each takes in those before it. */
typedef enum nt_drop_reach {
    NT_DROP_READ,
    NT_DROP_UNREAD,
    NT_DROP_BEING_READ /* never for another block, or two readers could undo each other's faults */
} nt_drop_reach;

/* Drops about `bytes` of copies that no call holds. */
void nt_memory_blocks_drop(uint64_t bytes, nt_drop_reach reach);

/* Drops the copies within `span` that no call holds. */
void nt_memory_blocks_drop_span(nt_remote_file *file, nt_span span);

/* Drops all of a file's copies, which no viewer may map. */
void nt_memory_blocks_close(nt_remote_file *file);

/* In a forked child, which may have `inherited` the memfd. Its pages are still the parent's. */
void nt_memory_blocks_forget(nt_remote_file *file, bool inherited);

#endif
