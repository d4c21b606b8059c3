#include "tests/allocator/device/standin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/allocator/device/standin_state.h"

enum {
    DEVICES = 2,
    POLLS_BEFORE_RUNNING = 6
};

struct CUevent_st {
    int device;
    cudaStream_t stream;
    uint64_t mark;
    unsigned polls;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current;
static _Thread_local bool has_context;
static _Thread_local enum cudaStreamCaptureMode capture_mode;
static _Atomic pid_t owner;
static cudaStream_t default_streams[DEVICES];
static uint64_t room_bytes = NT_GIB;
static standin_counts counts;
static unsigned calls_until_failure;
static bool has_failed;

static void enter(void)
{
    if (!owner)
        owner = getpid();
    if (owner != getpid())
        standin_violation("a forked child made a call");
    pthread_mutex_lock(&lock);
}

static cudaError_t leave(cudaError_t code)
{
    pthread_mutex_unlock(&lock);
    return code;
}

/* As enter, unless this call is one to fail. */
static bool try_enter(void)
{
    enter();
    if (calls_until_failure == 0 || --calls_until_failure > 0)
        return true;
    has_failed = true;
    (void)leave(cudaErrorUnknown);
    return false;
}

void standin_fail(unsigned nth)
{
    enter();
    calls_until_failure = nth;
    has_failed = false;
    (void)leave(cudaSuccess);
}

bool standin_has_failed(void)
{
    enter();
    bool result = has_failed;
    (void)leave(cudaSuccess);
    return result;
}

void standin_set_room(uint64_t bytes)
{
    enter();
    room_bytes = bytes;
    (void)leave(cudaSuccess);
}

standin_counts standin_count(void)
{
    enter();
    standin_counts result = counts;
    (void)leave(cudaSuccess);
    return result;
}

/* ---- Devices */

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the stand-in failed";
}

cudaError_t cudaGetDeviceCount(int *count)
{
    enter();
    *count = DEVICES;
    return leave(cudaSuccess);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    if (!try_enter())
        return cudaErrorUnknown;
    *prop = (struct cudaDeviceProp){
        .totalGlobalMem = NT_GIB, .canMapHostMemory = 1, .hostRegisterSupported = 1};
    (void)snprintf(prop->name, sizeof prop->name, "stand-in %d", device);
    return leave(cudaSuccess);
}

/* The driver's two calls. A device's context is the place of its default stream. */
int cuCtxGetCurrent(void **context)
{
    if (!try_enter())
        return cudaErrorUnknown;
    *context = has_context ? &default_streams[current] : NULL;
    return (int)leave(cudaSuccess);
}

int cuCtxSetCurrent(void *context)
{
    has_context = context != NULL;
    current = context ? (int)((cudaStream_t *)context - default_streams) : 0;
    return 0;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    enum cudaStreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    enter();
    if (device < 0 || device >= DEVICES)
        return leave(cudaErrorInvalidDevice);
    current = device;
    has_context = true;
    return leave(cudaSuccess);
}

/* ---- Memory */

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (!try_enter())
        return cudaErrorUnknown;
    if (region_total(current) + size > room_bytes)
        return leave(cudaErrorMemoryAllocation);
    *devPtr = region_add(current, NULL, size)->address;
    return leave(cudaSuccess);
}

cudaError_t cudaFree(void *devPtr)
{
    if (!try_enter())
        return cudaErrorUnknown;
    region *found = region_find(devPtr, 1);
    if (!found || found->device == PINNED || found->address != devPtr)
        standin_violation("cudaFree was given what cudaMalloc did not return");
    region_remove(found);
    return leave(cudaSuccess);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags)
{
    if (!try_enter())
        return cudaErrorUnknown;
    if (((uintptr_t)ptr | size) % (size_t)getpagesize() || !(flags & cudaHostRegisterPortable))
        standin_violation("memory must be pinned in whole pages, and for every device");
    if (region_find(ptr, size))
        standin_violation("memory was pinned twice");
    counts.pins++;
    (void)region_add(PINNED, ptr, size);
    return leave(cudaSuccess);
}

cudaError_t cudaHostUnregister(void *ptr)
{
    if (!try_enter())
        return cudaErrorUnknown;
    region *found = region_find(ptr, 1);
    if (!found || found->device != PINNED || found->bytes != ptr)
        standin_violation("cudaHostUnregister was given what cudaHostRegister was not");
    region_remove(found);
    return leave(cudaSuccess);
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned int flags)
{
    if (!try_enter())
        return cudaErrorUnknown;
    const region *found = region_find(pHost, 1);
    if (flags || !found || found->device != PINNED)
        return leave(cudaErrorInvalidValue);
    *pDevice = current == 0 ? pHost : found->address + ((char *)pHost - found->bytes);
    return leave(cudaSuccess);
}

/* ---- Streams */

static cudaStream_t resolve(cudaStream_t stream)
{
    if (!stream && !default_streams[current])
        default_streams[current] = stream_new(current);
    stream = stream ? stream : default_streams[current];
    if (stream->is_destroyed || stream->device != current)
        standin_violation("a stream was destroyed, or is not the current device's");
    return stream;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    if (!try_enter())
        return cudaErrorUnknown;
    if (flags != cudaStreamNonBlocking)
        standin_violation("a stream that waits for the default one is not modelled");
    *pStream = stream_new(current);
    return leave(cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    enter();
    resolve(stream)->is_destroyed = true;
    return leave(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    if (!try_enter())
        return cudaErrorUnknown;
    stream = resolve(stream);
    for (uint64_t mark = stream->queued; !stream_run(stream, mark); enter()) {
        (void)leave(cudaSuccess);
        usleep(1000);
    }
    return leave(cudaSuccess);
}

/* Where work on the current device finds these bytes. */
static void *reach(const void *address, size_t bytes, bool is_kernel, region **found)
{
    *found = region_find(address, bytes);
    if (!*found && !is_kernel) {
        counts.pageable_copies++;
        return (void *)address;
    }
    char *real = *found ? region_resolve(*found, address, bytes) : NULL;
    if (!real)
        standin_violation("work reaches outside of one allocation or pinned range");
    if ((*found)->device == PINNED ? is_kernel && (real == address) != (current == 0)
                                   : (*found)->device != current)
        standin_violation("work uses an address that is another device's");
    return real;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (!try_enter())
        return cudaErrorUnknown;
    if (kind != cudaMemcpyDefault)
        standin_violation("only cudaMemcpyDefault is modelled");
    work item = {.kind = COPY, .kernel.count = count};
    item.kernel.into = reach(dst, count, false, &item.regions[0]);
    item.kernel.from = reach(src, count, false, &item.regions[1]);
    stream_push(resolve(stream), item);
    return leave(cudaSuccess);
}

cudaError_t cuda_queue_kernel(cudaStream_t stream, rig_kernel kernel)
{
    enter();
    work item = {.kind = KERNEL, .kernel = kernel};
    if (kernel.count > 0)
        item.kernel.into = reach(kernel.into, kernel.count * 4, true, &item.regions[0]);
    if (kernel.count > 0 && kernel.from)
        item.kernel.from = reach(kernel.from, kernel.count * 4, true, &item.regions[1]);
    stream_push(resolve(stream), item);
    return leave(cudaSuccess);
}

cudaError_t cuda_queue_gate(cudaStream_t stream, int *is_open)
{
    enter();
    stream_push(resolve(stream), (work){.kind = GATE, .is_open = is_open});
    return leave(cudaSuccess);
}

/* ---- Events */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    (void)flags;
    if (!try_enter())
        return cudaErrorUnknown;
    *event = calloc(1, sizeof **event);
    if (*event)
        (*event)->device = current;
    return leave(*event ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    enter();
    free(event);
    return leave(cudaSuccess);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (!try_enter())
        return cudaErrorUnknown;
    stream = resolve(stream);
    if (event->device != stream->device)
        standin_violation("an event was recorded on another device's stream");
    *event = (struct CUevent_st){stream->device, stream, stream->queued, 0};
    return leave(cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    if (!try_enter())
        return cudaErrorUnknown;
    if (capture_mode != cudaStreamCaptureModeRelaxed)
        standin_violation("a poll would have spoilt another thread's graph capture");
    if (!event->stream)
        standin_violation("an event was polled that was never recorded");
    bool is_done = event->stream->done >= event->mark || (++event->polls >= POLLS_BEFORE_RUNNING &&
                                                          stream_run(event->stream, event->mark));
    return leave(is_done ? cudaSuccess : cudaErrorNotReady);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    (void)flags;
    if (!try_enter())
        return cudaErrorUnknown;
    stream_push(resolve(stream),
                (work){.kind = FOLLOW, .leader = event->stream, .leader_mark = event->mark});
    return leave(cudaSuccess);
}
