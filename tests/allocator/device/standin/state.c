#include "tests/allocator/device/standin/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    DEADLOCK_MS = 30000
};

static nt_list regions = {&regions, &regions};
nt_list all_streams = {&all_streams, &all_streams};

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

stream *stream_new(int device, stream_kind kind)
{
    stream *self = checked(calloc(1, sizeof *self));
    self->device = device;
    self->kind = kind;
    nt_list_init(&self->queue);
    nt_list_append(&all_streams, &self->link);
    return self;
}

static void count_use(const work *item, size_t change)
{
    for (size_t i = 0; i < NT_COUNT_OF(item->regions); i++) {
        if (item->regions[i])
            item->regions[i]->users += change;
    }
}

void stream_push(stream *self, work item)
{
    work *queued = checked(malloc(sizeof *queued));
    *queued = item;
    count_use(queued, 1);
    nt_list_append(&self->queue, &queued->link);
    self->queued++;
}

bool stream_run(stream *self, uint64_t mark) /* NOLINT(misc-no-recursion) */
{
    while (self->done < mark) {
        work *item = NT_CONTAINER_OF(self->queue.next, work, link);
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
        self->done++;
    }
    return true;
}

void stream_await(stream *self)
{
    uint64_t mark = self->queued;
    for (int waited_ms = 0; !stream_run(self, mark); waited_ms++) {
        if (waited_ms == DEADLOCK_MS)
            standin_violation("a call has waited for a stream that nobody resumes");
        standin_unlock();
        usleep(1000);
        standin_lock();
    }
}

void device_await(int device)
{
    NT_LIST_FOR_EACH (stream, self, &all_streams, link) {
        if (device == PINNED || self->device == device)
            stream_await(self);
    }
}
