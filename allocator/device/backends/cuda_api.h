/* The part of CUDA that the module uses, so that it builds with no toolkit. Nothing here takes a
 * structure, and all of it is the same in versions 12 and 13. An enumeration is `unsigned`.
 * tests/allocator/device/check_cuda_api.c holds this file to NVIDIA's headers. */
#ifndef NT_ALLOCATOR_DEVICE_BACKENDS_CUDA_API_H
#define NT_ALLOCATOR_DEVICE_BACKENDS_CUDA_API_H

#include <stddef.h>

struct CUctx_st;
struct CUevent_st;
struct CUstream_st;

/* X(our name, NVIDIA's, value) */
#define NT_CUDA_CONSTANTS(X)                                                                       \
    X(NT_CUDA_NO_MEMORY, cudaErrorMemoryAllocation, 2)                                             \
    X(NT_CUDA_UNLOADING, cudaErrorCudartUnloading, 4)                                              \
    X(NT_CUDA_OLD_DRIVER, cudaErrorInsufficientDriver, 35)                                         \
    X(NT_CUDA_NOT_READY, cudaErrorNotReady, 600)                                                   \
    X(NT_CUDA_IMPLICIT_CAPTURE, cudaErrorStreamCaptureImplicit, 906)                               \
    X(NT_CUDA_IS_INTEGRATED, cudaDevAttrIntegrated, 18)                                            \
    X(NT_CUDA_CAN_MAP_HOST, cudaDevAttrCanMapHostMemory, 19)                                       \
    X(NT_CUDA_CAN_PIN, cudaDevAttrHostRegisterSupported, 99)                                       \
    X(NT_CUDA_PIN_PORTABLE, cudaHostRegisterPortable, 1)                                           \
    X(NT_CUDA_PIN_MAPPED, cudaHostRegisterMapped, 2)                                               \
    X(NT_CUDA_COPY_ANY, cudaMemcpyDefault, 4)                                                      \
    X(NT_CUDA_NON_BLOCKING, cudaStreamNonBlocking, 1)                                              \
    X(NT_CUDA_NO_TIMING, cudaEventDisableTiming, 2)                                                \
    X(NT_CUDA_RELAXED, cudaStreamCaptureModeRelaxed, 2)                                            \
    X(NT_CUDA_NOT_CAPTURING, cudaStreamCaptureStatusNone, 0)

/* X(result, name, parameters), of libcudart. */
#define NT_CUDA_RUNTIME_CALLS(X)                                                                   \
    X(unsigned, cudaRuntimeGetVersion, (int *))                                                    \
    X(const char *, cudaGetErrorString, (unsigned))                                                \
    X(unsigned, cudaGetLastError, (void))                                                          \
    X(unsigned, cudaPeekAtLastError, (void))                                                       \
    X(unsigned, cudaGetDeviceCount, (int *))                                                       \
    X(unsigned, cudaDeviceGetAttribute, (int *, unsigned, int))                                    \
    X(unsigned, cudaDeviceSynchronize, (void))                                                     \
    X(unsigned, cudaThreadExchangeStreamCaptureMode, (unsigned *))                                 \
    X(unsigned, cudaMemGetInfo, (size_t *, size_t *))                                              \
    X(unsigned, cudaMalloc, (void **, size_t))                                                     \
    X(unsigned, cudaFree, (void *))                                                                \
    X(unsigned, cudaHostRegister, (void *, size_t, unsigned))                                      \
    X(unsigned, cudaHostUnregister, (void *))                                                      \
    X(unsigned, cudaHostGetDevicePointer, (void **, void *, unsigned))                             \
    X(unsigned, cudaMemcpyAsync, (void *, const void *, size_t, unsigned, struct CUstream_st *))   \
    X(unsigned, cudaStreamCreateWithFlags, (struct CUstream_st **, unsigned))                      \
    X(unsigned, cudaStreamDestroy, (struct CUstream_st *))                                         \
    X(unsigned, cudaStreamSynchronize, (struct CUstream_st *))                                     \
    X(unsigned, cudaStreamIsCapturing, (struct CUstream_st *, unsigned *))                         \
    X(unsigned, cudaStreamWaitEvent, (struct CUstream_st *, struct CUevent_st *, unsigned))        \
    X(unsigned, cudaEventCreateWithFlags, (struct CUevent_st **, unsigned))                        \
    X(unsigned, cudaEventDestroy, (struct CUevent_st *))                                           \
    X(unsigned, cudaEventRecord, (struct CUevent_st *, struct CUstream_st *))                      \
    X(unsigned, cudaEventQuery, (struct CUevent_st *))

/* The same, of the driver's libcuda. The runtime has an equal code for each of their errors. */
#define NT_CUDA_DRIVER_CALLS(X)                                                                    \
    X(unsigned, cuDriverGetVersion, (int *))                                                       \
    X(unsigned, cuDeviceGet, (int *, int))                                                         \
    X(unsigned, cuDeviceGetName, (char *, int, int))                                               \
    X(unsigned, cuDeviceTotalMem_v2, (size_t *, int))                                              \
    X(unsigned, cuDevicePrimaryCtxRetain, (struct CUctx_st **, int))                               \
    X(unsigned, cuCtxGetCurrent, (struct CUctx_st **))                                             \
    X(unsigned, cuCtxSetCurrent, (struct CUctx_st *))

#define NT_CUDA_ENUMERATOR(ours, theirs, value) ours = (value),
enum {
    NT_CUDA_CONSTANTS(NT_CUDA_ENUMERATOR)
};

#endif
