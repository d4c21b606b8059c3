/* The calls for device memory and pinned memory. */
#include <unistd.h>

#include "tests/allocator/device/standin/state.h"

static uint64_t room_bytes = DEVICE_BYTES;

void standin_set_room(uint64_t bytes)
{
    standin_lock();
    room_bytes = bytes;
    standin_unlock();
}

unsigned cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    *free_bytes = nt_less(room_bytes, region_total(current_device));
    *total_bytes = DEVICE_BYTES;
    return call_end(0);
}

unsigned cudaMalloc(void **address, size_t bytes)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    tally.allocations++;
    if (region_total(current_device) + bytes > room_bytes)
        return call_end(NT_CUDA_NO_MEMORY);
    *address = region_add(current_device, NULL, bytes)->address;
    return call_end(0);
}

/* The documents say only that these two may wait, so the region is checked before they do. */
unsigned cudaFree(void *address)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    region *found = region_find(address, 1);
    if (!found || found->device == PINNED || found->address != address)
        standin_violation("cudaFree was given what cudaMalloc did not return");
    tally.frees++;
    int device = found->device;
    region_remove(found);
    device_await(device);
    return call_end(0);
}

unsigned cudaHostUnregister(void *host)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    region *found = region_find(host, 1);
    if (!found || found->device != PINNED || found->bytes != host)
        standin_violation("cudaHostUnregister was given what cudaHostRegister was not");
    tally.unpins++;
    region_remove(found);
    device_await(PINNED);
    return call_end(0);
}

unsigned cudaHostRegister(void *host, size_t bytes, unsigned flags)
{
    BEGIN(IN_CONTEXT | MAY_FAIL | UNSAFE_IN_CAPTURE);
    if (((uintptr_t)host | bytes) % (size_t)getpagesize() || !(flags & NT_CUDA_PIN_PORTABLE))
        standin_violation("memory must be pinned in whole pages, and for every device");
    if (region_find(host, bytes))
        standin_violation("memory was pinned twice");
    tally.pins++;
    (void)region_add(PINNED, host, bytes);
    device_await(PINNED);
    return call_end(0);
}

unsigned cudaHostGetDevicePointer(void **address, void *host, unsigned flags)
{
    BEGIN(IN_CONTEXT | MAY_FAIL);
    const region *found = region_find(host, 1);
    if (flags || !found || found->device != PINNED)
        return call_end(CUDA_BAD_VALUE);
    *address = current_device == 0 ? host : found->address + ((char *)host - found->bytes);
    return call_end(0);
}
