/* What the CUDA rig calls. cuda_kernels.cu and the toolkit have it for a GPU, and standin/ for the
 * stand-in, which builds with no toolkit. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_CUDA_KERNELS_H
#define NT_TESTS_ALLOCATOR_DEVICE_CUDA_KERNELS_H

#include "allocator/device/backends/cuda_api.h"
#include "tests/allocator/device/rig.h"

struct CUgraph_st;

/* As in cuda_api.h: what tests need, and the module does not. */
#define TEST_CUDA_CONSTANTS(X)                                                                     \
    X(CUDA_BAD_VALUE, cudaErrorInvalidValue, 1)                                                    \
    X(CUDA_NO_DEVICE, cudaErrorNoDevice, 100)                                                      \
    X(CUDA_BAD_DEVICE, cudaErrorInvalidDevice, 101)                                                \
    X(CUDA_ILLEGAL_ACCESS, cudaErrorIllegalAddress, 700)                                           \
    X(CUDA_NOT_IN_CAPTURE, cudaErrorStreamCaptureUnsupported, 900)                                 \
    X(CUDA_SPOILT_CAPTURE, cudaErrorStreamCaptureInvalidated, 901)                                 \
    X(CUDA_OUTSIDE_CAPTURE, cudaErrorStreamCaptureIsolation, 905)                                  \
    X(CUDA_CAPTURED_EVENT, cudaErrorCapturedEvent, 907)                                            \
    X(CUDA_UNKNOWN, cudaErrorUnknown, 999)                                                         \
    X(CUDA_GLOBAL_CAPTURE, cudaStreamCaptureModeGlobal, 0)

#define TEST_CUDA_CALLS(X)                                                                         \
    X(unsigned, cudaSetDevice, (int))                                                              \
    X(unsigned, cudaGetDevice, (int *))                                                            \
    X(unsigned, cudaMemcpy, (void *, const void *, size_t, unsigned))                              \
    X(unsigned, cudaStreamBeginCapture, (struct CUstream_st *, unsigned))                          \
    X(unsigned, cudaStreamEndCapture, (struct CUstream_st *, struct CUgraph_st **))

#define CUDA_LEGACY_STREAM ((struct CUstream_st *)1)
#define CUDA_THREAD_STREAM ((struct CUstream_st *)2)

#ifdef __cplusplus
extern "C" {
#else
#define CUDA_PROTOTYPE(result, name, parameters) result name parameters;
NT_CUDA_RUNTIME_CALLS(CUDA_PROTOTYPE)
NT_CUDA_DRIVER_CALLS(CUDA_PROTOTYPE)
TEST_CUDA_CALLS(CUDA_PROTOTYPE)

enum {
    TEST_CUDA_CONSTANTS(NT_CUDA_ENUMERATOR)
};
#endif

unsigned cuda_queue_kernel(struct CUstream_st *handle, rig_kernel kernel);

/* Stalls the stream until *is_open, which is read atomically, is not 0. */
unsigned cuda_queue_gate(struct CUstream_st *handle, int *is_open);

#ifdef __cplusplus
}
#endif
#endif
