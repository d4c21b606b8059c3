/* A strict stand-in for CUDA's runtime and driver, with two devices. It is a test double, not a
 * GPU: it knows the rules that their documents state, and none that they do not.
 *
 *   - Device memory faults if the host touches it, and starts out as junk.
 *   - Work runs as late as it may: only once an event behind it has been polled several times, and
 *     then only what that event depends on. A missing wait thus gives wrong bytes every time.
 *   - cudaFree waits for its device, pinning and unpinning for all, a pageable copy for its stream.
 *   - The legacy stream and the blocking ones, such as a thread's own, wait for each other.
 *   - A stream can capture a graph, which most calls on it, or on its events, then spoil.
 *   - A call makes a context if its thread has none, and a failure is the thread's last error.
 *   - From its own exit handler on, every call fails.
 *   - It aborts if memory is freed or unpinned under queued work, if work touches memory that its
 *     device cannot reach, if an event meets another device's stream, on any call after fork, and
 *     on another thread's call at exit.
 *   - Device 1 sees pinned memory at another address than the host does.
 *
 * It is testbin/standin/libcuda.so.1, with a libcudart.so.12 and .13 beside it. Any program gets it
 * with one of those in LD_PRELOAD. NT_STANDIN_DRIVER=12040 makes the driver one for CUDA 12.4. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_STANDIN_H
#define NT_TESTS_ALLOCATOR_DEVICE_STANDIN_H

#include "tests/allocator/device/cuda_kernels.h"

enum {
    STANDIN_DEVICES = 2
};

/* Makes the `nth` call from now fail; 0 for none. Those that a launch is made of do not count. */
void standin_fail(unsigned nth);
bool standin_has_failed(void);

/* As after a kernel's illegal access: each call that needs a context fails, until this is undone.
 */
void standin_set_sticky_error(bool is_set);

/* As if another process had taken all but this much of each device. */
void standin_set_room(uint64_t bytes);

typedef struct standin_counts {
    size_t calls;       /* of the runtime and the driver */
    size_t allocations; /* calls of cudaMalloc, also those that fail */
    size_t frees;
    size_t pins;
    size_t unpins;
    size_t pageable_copies;
    size_t captured; /* what has gone into graphs */
    size_t contexts[STANDIN_DEVICES];
} standin_counts;

standin_counts standin_count(void);

#endif
