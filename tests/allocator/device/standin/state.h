/* What the stand-in's files share. state.c is the machine, and the others have the calls. One lock
 * guards everything here. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_STANDIN_STATE_H
#define NT_TESTS_ALLOCATOR_DEVICE_STANDIN_STATE_H

#include "common/list.h"
#include "tests/allocator/device/standin.h"

#define DEVICE_BYTES NT_GIB

enum {
    PINNED = -1 /* in place of a region's device */
};

typedef struct CUstream_st stream;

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
    stream *leader;
    uint64_t leader_mark;
    int *is_open;
} work;

typedef enum stream_kind {
    LEGACY,
    BLOCKING,
    NON_BLOCKING
} stream_kind;

struct CUstream_st {
    nt_list link;
    int device;
    stream_kind kind;
    bool is_destroyed;
    bool is_capturing;
    bool is_spoilt; /* its capture */
    unsigned capture_mode;
    nt_list queue;
    uint64_t queued;
    uint64_t done;
};

extern standin_counts tally;
extern nt_list all_streams; /* never freed: an event may outlive its stream */
extern _Thread_local int current_device;
extern _Thread_local unsigned capture_mode;

_Noreturn void standin_violation(const char *rule);
void standin_lock(void);
void standin_unlock(void);

/* The traits of a call. */
enum {
    IN_CONTEXT = 1,
    MAY_FAIL = 2, /* by standin_fail */
    UNSAFE_IN_CAPTURE = 4
};

/* The first takes the lock, and returns the call's error if it has one already. The second drops
 * the lock, and returns `code`. */
unsigned call_begin(unsigned traits);
unsigned call_end(unsigned code);

#define BEGIN(traits)                                                                              \
    do {                                                                                           \
        unsigned refusal = call_begin(traits);                                                     \
        if (refusal != 0)                                                                          \
            return call_end(refusal);                                                              \
    } while (0)

unsigned standin_count_devices(int runtime_version, int *count);

/* Spoils the captures that are in the global mode. False if there is none. */
bool captures_spoil_global(void);

region *region_add(int device, char *pinned, size_t length);
void region_remove(region *self);
uint64_t region_total(int device);

/* The first region that the range overlaps, by either of its addresses; or NULL. */
region *region_find(const void *address, size_t length);

/* Where the range's bytes really are, or NULL if they are not all in `self`. */
char *region_resolve(const region *self, const void *address, size_t length);

stream *stream_new(int device, stream_kind kind);
void stream_push(stream *self, work item);

/* Runs the stream until `mark` items are done. False if a gate is in the way. */
bool stream_run(stream *self, uint64_t mark);

/* Both run all that is queued now, and drop the lock while a gate is in the way. PINNED stands for
 * every device. */
void stream_await(stream *self);
void device_await(int device);

#endif
