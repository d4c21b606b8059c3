/* Compiles only if our declarations of CUDA agree with NVIDIA's. test_cuda_runtimes.py tries it. */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "allocator/device/backends/cuda_api.h"

#define CHECK_CALL(result, name, parameters)                                                       \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
NT_CUDA_RUNTIME_CALLS(CHECK_CALL)
NT_CUDA_DRIVER_CALLS(CHECK_CALL)

#include "tests/allocator/device/cuda_kernels.h"

#define CHECK_CONSTANT(ours, theirs, value) _Static_assert((int)(ours) == (int)(theirs), #ours);
NT_CUDA_CONSTANTS(CHECK_CONSTANT)
TEST_CUDA_CONSTANTS(CHECK_CONSTANT)
CHECK_CONSTANT(NT_CUDA_UNLOADING, CUDA_ERROR_DEINITIALIZED, 4)
CHECK_CONSTANT(NT_CUDA_NO_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)
