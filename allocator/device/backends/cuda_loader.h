/* Finding the user's CUDA: the driver, and a runtime of version 12 or 13 that works with it. */
#ifndef NT_ALLOCATOR_DEVICE_BACKENDS_CUDA_LOADER_H
#define NT_ALLOCATOR_DEVICE_BACKENDS_CUDA_LOADER_H

#include "allocator/device/backends/backend.h"
#include "allocator/device/backends/cuda_api.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a declaration */
#define NT_CUDA_POINTER(result, name, parameters) result(*name) parameters;

typedef struct nt_cuda {
    NT_CUDA_RUNTIME_CALLS(NT_CUDA_POINTER)
    NT_CUDA_DRIVER_CALLS(NT_CUDA_POINTER)
} nt_cuda;

/* Tries the runtime that is in the process already, then pip's, then the system's. `cuda` is ready
 * for use if that finds a device. */
void nt_cuda_load(nt_cuda *cuda, nt_discovery *found);

#endif
