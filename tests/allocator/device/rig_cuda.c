#include <stdio.h>
#include <stdlib.h>

#include "nettensors.h"
#include "tests/allocator/device/cuda_kernels.h"

static int gates[64];
static size_t gate_count;

static void check(unsigned code)
{
    if (code != 0) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(code));
        abort();
    }
}

void rig_start(void)
{
    setenv("NT_DEVICE", "cuda", 1);
    if (nt_device_count() == 0) {
        printf("skipped: %s\n", nt_last_error());
        exit(77); /* in CI too, which has no GPU */
    }

    /* A kernel is loaded at its first launch, which may wait for a stream that a test has stalled.
     */
    check(cuda_queue_kernel(NULL, (rig_kernel){0}));
    check(cudaStreamSynchronize(NULL));
}

void *rig_stream_new(int device)
{
    struct CUstream_st *stream = NULL;
    check(cudaSetDevice(device));
    check(cudaStreamCreateWithFlags(&stream, NT_CUDA_NON_BLOCKING));
    return stream;
}

void rig_stream_free(int device, void *stream)
{
    check(cudaSetDevice(device));
    check(cudaStreamSynchronize(stream));
    check(cudaStreamDestroy(stream));
}

void rig_launch(int device, void *stream, rig_kernel kernel)
{
    check(cudaSetDevice(device));
    check(cuda_queue_kernel(stream, kernel));
}

void rig_stall(int device, void *stream)
{
    check(gate_count < NT_COUNT_OF(gates) ? cudaSetDevice(device) : CUDA_BAD_VALUE);
    check(cuda_queue_gate(stream, &gates[gate_count++]));
}

void rig_resume(void)
{
    __atomic_store_n(&gates[gate_count - 1], 1, __ATOMIC_RELEASE);
}
