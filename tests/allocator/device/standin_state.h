/* Between the stand-in's two halves: standin.c has the calls, and standin_state.c the machine. One
 * lock, which standin.c takes, guards everything here. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_STANDIN_STATE_H
#define NT_TESTS_ALLOCATOR_DEVICE_STANDIN_STATE_H

#include "common/list.h"
#include "tests/allocator/device/cuda_kernels.h"

enum {
    PINNED = -1 /* in place of a region's device */
};

typedef struct region {
    nt_list link;
    int device;
    char *address; /* faults; for pinned memory, where device 1 sees it */
    char *bytes;   /* for pinned memory, the host's own */
    size_t length;
    size_t users; /* queued work */
} region;

typedef struct work {
    nt_list link;
    enum {
        COPY,
        KERNEL,
        FOLLOW,
        GATE
    } kind;
    rig_kernel kernel; /* with addresses that the host can use; a copy counts bytes */
    region *regions[2];
    cudaStream_t leader;
    uint64_t leader_mark;
    int *is_open;
} work;

struct CUstream_st {
    nt_list link;
    int device;
    bool is_destroyed;
    nt_list queue;
    uint64_t queued;
    uint64_t done;
};

_Noreturn void standin_violation(const char *rule);

region *region_add(int device, char *pinned, size_t length);
void region_remove(region *self);
uint64_t region_total(int device);

/* The first region that the range overlaps, by either of its addresses; or NULL. */
region *region_find(const void *address, size_t length);

/* Where the range's bytes really are, or NULL if they are not all in `self`. */
char *region_resolve(const region *self, const void *address, size_t length);

cudaStream_t stream_new(int device);
void stream_push(cudaStream_t stream, work item);

/* Runs the stream until `mark` items are done. False if a gate is in the way. */
bool stream_run(cudaStream_t stream, uint64_t mark);

#endif
