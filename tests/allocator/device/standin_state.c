#include "tests/allocator/device/standin_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static nt_list regions = {&regions, &regions};
static nt_list streams = {&streams, &streams}; /* never freed: an event may outlive its stream */

void standin_violation(const char *rule)
{
    fprintf(stderr, "the CUDA stand-in was misused: %s\n", rule);
    abort();
}

static void *checked(void *memory)
{
    if (!memory || memory == MAP_FAILED)
        standin_violation("it has run out of host memory");
    return memory;
}

region *region_add(int device, char *pinned, size_t length)
{
    region *self = checked(malloc(sizeof *self));
    *self = (region){.device = device, .bytes = pinned, .length = length};
    self->address = checked(mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (!pinned)
        self->bytes = memset(checked(malloc(length)), 0xcd, length);
    nt_list_append(&regions, &self->link);
    return self;
}

void region_remove(region *self)
{
    if (self->users > 0)
        standin_violation("memory was freed or unpinned while a stream had work queued on it");
    nt_list_remove(&self->link);
    munmap(self->address, self->length);
    if (self->device != PINNED)
        free(self->bytes);
    free(self);
}

uint64_t region_total(int device)
{
    uint64_t bytes = 0;
    NT_LIST_FOR_EACH (region, self, &regions, link)
        bytes += self->device == device ? self->length : 0;
    return bytes;
}

static bool overlaps(const region *self, const char *base, const void *address, size_t length)
{
    return (uintptr_t)address < (uintptr_t)base + self->length &&
           (uintptr_t)base < (uintptr_t)address + length;
}

region *region_find(const void *address, size_t length)
{
    NT_LIST_FOR_EACH (region, self, &regions, link) {
        if (overlaps(self, self->address, address, length) ||
            (self->device == PINNED && overlaps(self, self->bytes, address, length)))
            return self;
    }
    return NULL;
}

char *region_resolve(const region *self, const void *address, size_t length)
{
    const char *base = overlaps(self, self->address, address, length) ? self->address : self->bytes;
    size_t offset = (uintptr_t)address - (uintptr_t)base;
    return offset < self->length && length <= self->length - offset ? self->bytes + offset : NULL;
}

cudaStream_t stream_new(int device)
{
    cudaStream_t stream = checked(calloc(1, sizeof *stream));
    stream->device = device;
    nt_list_init(&stream->queue);
    nt_list_append(&streams, &stream->link);
    return stream;
}

static void count_use(const work *item, size_t change)
{
    for (size_t i = 0; i < NT_COUNT_OF(item->regions); i++) {
        if (item->regions[i])
            item->regions[i]->users += change;
    }
}

void stream_push(cudaStream_t stream, work item)
{
    work *queued = checked(malloc(sizeof *queued));
    *queued = item;
    count_use(queued, 1);
    nt_list_append(&stream->queue, &queued->link);
    stream->queued++;
}

bool stream_run(cudaStream_t stream, uint64_t mark) /* NOLINT(misc-no-recursion) */
{
    while (stream->done < mark) {
        work *item = NT_CONTAINER_OF(stream->queue.next, work, link);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the one that was freed has left the queue */
        if (item->kind == GATE && !__atomic_load_n(item->is_open, __ATOMIC_ACQUIRE))
            return false;
        if (item->kind == FOLLOW && !stream_run(item->leader, item->leader_mark))
            return false;
        if (item->kind == COPY)
            memcpy(item->kernel.into, item->kernel.from, item->kernel.count);
        if (item->kind == KERNEL)
            rig_compute(item->kernel);
        count_use(item, SIZE_MAX);
        nt_list_remove(&item->link);
        free(item);
        stream->done++;
    }
    return true;
}
