/* The calls for streams, the work on them, their events, and capturing. */
#include <stdlib.h>

#include "tests/allocator/device/standin/state.h"

enum {
    POLLS_BEFORE_RUNNING = 6
};

typedef struct CUevent_st {
    int device;
    stream *stream;
    uint64_t mark;
    unsigned polls;
    bool is_captured;
} event;

static stream *legacy_streams[STANDIN_DEVICES];
static _Thread_local stream *thread_streams[STANDIN_DEVICES];

static stream *resolve(stream *handle)
{
    bool is_legacy = !handle || handle == CUDA_LEGACY_STREAM;
    if (is_legacy || handle == CUDA_THREAD_STREAM) {
        stream **place = &(is_legacy ? legacy_streams : thread_streams)[current_device];
        if (!*place)
            *place = stream_new(current_device, is_legacy ? LEGACY : BLOCKING);
        return *place;
    }
    if (handle->is_destroyed || handle->device != current_device)
        standin_violation("a stream was destroyed, or is not the current device's");
    return handle;
}

static bool are_joined(const stream *a, const stream *b)
{
    return a->device == b->device && a->kind != b->kind && a->kind != NON_BLOCKING &&
           b->kind != NON_BLOCKING;
}

/* The capturing stream that makes the legacy one unusable, if `self` is that; or NULL. */
static stream *implicit_capture(const stream *self)
{
    NT_LIST_FOR_EACH (stream, other, &all_streams, link) {
        if (self->kind == LEGACY && are_joined(self, other) && other->is_capturing)
            return other;
    }
    return NULL;
}

static unsigned spoil(stream *self, unsigned code)
{
    self->is_spoilt |= self->is_capturing;
    return code;
}

bool captures_spoil_global(void)
{
    bool found = false;
    NT_LIST_FOR_EACH (stream, self, &all_streams, link) {
        if (self->is_capturing && self->capture_mode == CUDA_GLOBAL_CAPTURE)
            found = self->is_spoilt = true;
    }
    return found;
}

/* Queues `item`, if not NULL, behind what the stream waits for by its kind. */
static unsigned submit(stream *self, const work *item)
{
    stream *capturing = implicit_capture(self);
    if (capturing)
        return spoil(capturing, NT_CUDA_IMPLICIT_CAPTURE);
    if (self->is_capturing) {
        tally.captured++;
        return self->is_spoilt ? CUDA_SPOILT_CAPTURE : 0;
    }
    NT_LIST_FOR_EACH (stream, other, &all_streams, link) {
        if (are_joined(self, other) && other->done < other->queued)
            stream_push(self,
                        (work){.kind = FOLLOW, .leader = other, .leader_mark = other->queued});
    }
    if (item)
        stream_push(self, *item);
    return 0;
}

static unsigned synchronize(stream *self)
{
    unsigned code = self->is_capturing ? spoil(self, CUDA_NOT_IN_CAPTURE) : submit(self, NULL);
    if (code == 0)
        stream_await(self);
    return code;
}

/* ---- Streams */

unsigned cudaStreamCreateWithFlags(stream **made, unsigned flags)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    *made = stream_new(current_device, flags == NT_CUDA_NON_BLOCKING ? NON_BLOCKING : BLOCKING);
    return call_end(0);
}

unsigned cudaStreamDestroy(stream *handle)
{
    BEGIN(IN_CONTEXT);
    resolve(handle)->is_destroyed = true;
    return call_end(0);
}

unsigned cudaStreamSynchronize(stream *handle)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    return call_end(synchronize(resolve(handle)));
}

unsigned cudaDeviceSynchronize(void)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    device_await(current_device);
    return call_end(0);
}

/* ---- Capturing. A graph is never launched, so there is none. */

unsigned cudaStreamBeginCapture(stream *handle, unsigned mode)
{
    BEGIN(IN_CONTEXT);
    stream *self = resolve(handle);
    if (self->kind == LEGACY || self->is_capturing)
        return call_end(CUDA_NOT_IN_CAPTURE);
    self->is_capturing = true;
    self->is_spoilt = false;
    self->capture_mode = mode;
    return call_end(0);
}

unsigned cudaStreamEndCapture(stream *handle, struct CUgraph_st **graph)
{
    BEGIN(IN_CONTEXT);
    stream *self = resolve(handle);
    self->is_capturing = false;
    *graph = NULL;
    return call_end(self->is_spoilt ? CUDA_SPOILT_CAPTURE : 0);
}

unsigned cudaStreamIsCapturing(stream *handle, unsigned *state)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    const stream *self = resolve(handle);
    if (implicit_capture(self))
        return call_end(NT_CUDA_IMPLICIT_CAPTURE);
    *state = self->is_capturing ? 1 + self->is_spoilt : NT_CUDA_NOT_CAPTURING;
    return call_end(0);
}

/* ---- Work */

/* Where work on the current device finds these bytes. */
static void *reach(const void *address, size_t bytes, bool is_kernel, region **found)
{
    *found = region_find(address, bytes);
    if (!*found && !is_kernel)
        return (void *)address;
    char *real = *found ? region_resolve(*found, address, bytes) : NULL;
    if (!real)
        standin_violation("work reaches outside of one allocation or pinned range");
    if ((*found)->device == PINNED ? is_kernel && (real == address) != (current_device == 0)
                                   : (*found)->device != current_device)
        standin_violation("work uses an address that is another device's");
    return real;
}

static unsigned copy(void *into, const void *from, size_t bytes, stream *self, bool waits)
{
    work item = {.kind = COPY, .kernel.count = bytes};
    item.kernel.into = reach(into, bytes, false, &item.regions[0]);
    item.kernel.from = reach(from, bytes, false, &item.regions[1]);
    bool is_pageable = !item.regions[0] || !item.regions[1];
    tally.pageable_copies += is_pageable;
    unsigned code = submit(self, &item);
    return code == 0 && (waits || is_pageable) ? synchronize(self) : code;
}

unsigned cudaMemcpyAsync(void *into, const void *from, size_t bytes, unsigned kind, stream *handle)
{
    (void)kind;
    BEGIN(IN_CONTEXT | MAY_FAIL);
    return call_end(copy(into, from, bytes, resolve(handle), false));
}

unsigned cudaMemcpy(void *into, const void *from, size_t bytes, unsigned kind)
{
    (void)kind;
    BEGIN(IN_CONTEXT | UNSAFE_IN_CAPTURE);
    return call_end(copy(into, from, bytes, resolve(NULL), true));
}

unsigned cuda_queue_kernel(stream *handle, rig_kernel kernel)
{
    BEGIN(IN_CONTEXT);
    work item = {.kind = KERNEL, .kernel = kernel};
    if (kernel.count > 0)
        item.kernel.into = reach(kernel.into, kernel.count * 4, true, &item.regions[0]);
    if (kernel.count > 0 && kernel.from)
        item.kernel.from = reach(kernel.from, kernel.count * 4, true, &item.regions[1]);
    (void)call_end(submit(resolve(handle), &item));
    return cudaGetLastError(); /* as a launch is checked */
}

unsigned cuda_queue_gate(stream *handle, int *is_open)
{
    BEGIN(IN_CONTEXT);
    return call_end(submit(resolve(handle), &(work){.kind = GATE, .is_open = is_open}));
}

/* ---- Events */

unsigned cudaEventCreateWithFlags(event **made, unsigned flags)
{
    (void)flags;
    BEGIN(IN_CONTEXT | MAY_FAIL);
    *made = calloc(1, sizeof **made);
    if (*made)
        (*made)->device = current_device;
    return call_end(*made ? 0 : NT_CUDA_NO_MEMORY);
}

unsigned cudaEventDestroy(event *self)
{
    unsigned code = call_begin(IN_CONTEXT);
    free(self);
    return call_end(code);
}

unsigned cudaEventRecord(event *self, stream *handle)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    stream *on = resolve(handle);
    if (self->device != on->device)
        standin_violation("an event was recorded on another device's stream");
    unsigned code = submit(on, NULL);
    if (code == 0)
        *self = (event){on->device, on, on->queued, 0, on->is_capturing};
    return call_end(code);
}

unsigned cudaEventQuery(event *self)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    if (capture_mode != NT_CUDA_RELAXED)
        standin_violation("a poll would have spoilt another thread's graph capture");
    if (!self->stream)
        standin_violation("an event was polled that was never recorded");
    if (self->is_captured)
        return call_end(spoil(self->stream, CUDA_CAPTURED_EVENT));
    bool is_done = self->stream->done >= self->mark ||
                   (++self->polls >= POLLS_BEFORE_RUNNING && stream_run(self->stream, self->mark));
    return call_end(is_done ? 0 : NT_CUDA_NOT_READY);
}

unsigned cudaStreamWaitEvent(stream *handle, event *awaited, unsigned flags)
{
    (void)flags;
    BEGIN(IN_CONTEXT | MAY_FAIL);
    stream *self = resolve(handle);
    if (self->is_capturing != awaited->is_captured)
        return call_end(
            spoil(self, self->is_capturing ? CUDA_OUTSIDE_CAPTURE : CUDA_CAPTURED_EVENT));
    work item = {.kind = FOLLOW, .leader = awaited->stream, .leader_mark = awaited->mark};
    return call_end(submit(self, &item));
}
