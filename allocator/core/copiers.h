/* memcpy on several cores, since one fills a fraction of a GPU's bus. The copier threads start at
 * the first large copy, sleep when idle, and do nothing else. Whoever waits for a copy works on it
 * too, so it needs none of them. */
#ifndef NT_ALLOCATOR_CORE_COPIERS_H
#define NT_ALLOCATOR_CORE_COPIERS_H

#include "common/list.h"

typedef struct nt_copy {
    nt_list link; /* among those with parts that nobody has taken */
    char *into;
    const char *from;
    size_t bytes;
    size_t taken_bytes;
    size_t done_bytes;
} nt_copy;

/* Each copy that is started must be finished, by the same thread. `bytes` is not 0. Hold no lock.
 */
void nt_copy_start(nt_copy *copy, void *into, const void *from, size_t bytes);
void nt_copy_finish(nt_copy *copy);

/* Ends the threads, for shutdown. */
void nt_copiers_stop(void);

#endif
