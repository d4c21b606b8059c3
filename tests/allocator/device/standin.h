/* A strict stand-in for the CUDA runtime, with two devices. It is a test double, not a GPU: it
 * knows the rules that the runtime's documents state, and none that they do not.
 *
 *   - Device memory faults if the host touches it, and starts out as junk.
 *   - Work runs as late as it may: only once an event behind it has been polled several times, and
 *     then only what that event depends on. A missing wait thus gives wrong bytes every time.
 *   - It aborts if memory is freed or unpinned under queued work, if work touches memory that its
 *     device cannot reach, if an event meets another device's stream, or on any call after fork.
 *   - Device 1 sees pinned memory at another address than the host does. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_STANDIN_H
#define NT_TESTS_ALLOCATOR_DEVICE_STANDIN_H

#include "common/util.h"

/* Makes the `nth` call from now fail; 0 for none. Those that a launch is made of do not count. */
void standin_fail(unsigned nth);
bool standin_has_failed(void);

/* As if another process had taken all but this much of each device. */
void standin_set_room(uint64_t bytes);

/* It stands in for the driver's library too. */
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);

typedef struct standin_counts {
    size_t pins;
    size_t pageable_copies;
} standin_counts;

standin_counts standin_count(void);

#endif
