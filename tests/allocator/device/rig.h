/* What a device's user does for themselves: streams and kernels. One program is built from the same
 * tests for each rig: OpenCL, real CUDA, and the CUDA module over a stand-in for its runtime. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_RIG_H
#define NT_TESTS_ALLOCATOR_DEVICE_RIG_H

#include "common/util.h"

/* Chooses the runtime, and exits as skipped if it has no device. */
void rig_start(void);

void *rig_stream_new(int device);

/* Waits for the stream first. */
void rig_stream_free(int device, void *stream);

/* into[i] = into[i] * keep + from[i] + add. It reads no `into` if `keep` is 0; `from` may be NULL.
 */
typedef struct rig_kernel {
    uint32_t *into;
    const uint32_t *from;
    size_t count;
    uint32_t keep;
    uint32_t add;
} rig_kernel;

void rig_launch(int device, void *stream, rig_kernel kernel);

/* What is queued on the stream from now on waits for rig_resume, which any thread may call. */
void rig_stall(int device, void *stream);
void rig_resume(void);

/* The same sum on the host. */
static inline void rig_compute(rig_kernel kernel)
{
    for (size_t i = 0; i < kernel.count; i++)
        kernel.into[i] = (kernel.keep ? kernel.into[i] * kernel.keep : 0) +
                         (kernel.from ? kernel.from[i] : 0) + kernel.add;
}

#endif
