/* The system calls and allocations of the cache, made to fail. The linker sends them here. */
#ifndef NT_TESTS_CACHE_FAILING_H
#define NT_TESTS_CACHE_FAILING_H

#include <stdbool.h>
#include <stdint.h>

/* Fails the `nth` call from now, and the `count - 1` after it, on whichever threads.
 * An `nth` of 0 fails none. */
void fail_calls(uint64_t nth, uint64_t count);

/* Whether the nth call has come. */
bool a_call_failed(void);

typedef enum file_system {
    SOUND,
    CANNOT_PUNCH,
    PUNCHES_WITH_ZEROS,
    IGNORES_LOCKS,
    IS_NFS
} file_system;

void act_as(file_system kind);

#endif
