#include <unistd.h>

#include "tests/allocator/device/cuda_kernels.h"

static __global__ void fold(rig_kernel kernel)
{
    size_t step = size_t{gridDim.x} * blockDim.x;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < kernel.count; i += step)
        kernel.into[i] = (kernel.keep ? kernel.into[i] * kernel.keep : 0) +
                         (kernel.from ? kernel.from[i] : 0) + kernel.add;
}

unsigned cuda_queue_kernel(cudaStream_t stream, rig_kernel kernel)
{
    fold<<<256, 256, 0, stream>>>(kernel);
    return cudaGetLastError();
}

/* Gives up after 20 s: a call that waits for the whole device would otherwise hang the test. */
static void wait_at_gate(void *is_open)
{
    for (int ms = 0; ms < 20000 && !__atomic_load_n(static_cast<int *>(is_open), __ATOMIC_ACQUIRE);
         ms++)
        usleep(1000);
}

unsigned cuda_queue_gate(cudaStream_t stream, int *is_open)
{
    return cudaLaunchHostFunc(stream, wait_at_gate, is_open);
}
