/* What the CUDA rig queues: cuda_kernels.cu has it for a GPU, and standin.c for the stand-in. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_CUDA_KERNELS_H
#define NT_TESTS_ALLOCATOR_DEVICE_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#include "tests/allocator/device/rig.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t cuda_queue_kernel(cudaStream_t stream, rig_kernel kernel);

/* Stalls the stream until *is_open, which is read atomically, is not 0. */
cudaError_t cuda_queue_gate(cudaStream_t stream, int *is_open);

#ifdef __cplusplus
}
#endif
#endif
