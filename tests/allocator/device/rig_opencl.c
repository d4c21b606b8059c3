#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "nettensors.h"
#include "tests/allocator/device/rig.h"
#include "tests/support/process.h"

enum {
    DEVICES = 2,
    GROUP = 64 /* always the same, or PoCL would compile the kernel again for each size */
};

static const char *source =
    "kernel void fold(global uint *into, global const uint *from, ulong count, uint keep, uint add,"
    "                uint has_from) {"
    "    ulong step = (count + get_global_size(0) - 1) / get_global_size(0);"
    "    ulong end = min(count, (get_global_id(0) + 1) * step);"
    "    for (ulong i = get_global_id(0) * step; i < end; i++)"
    "        into[i] = (keep ? into[i] * keep : 0) + (has_from ? from[i] : 0) + add;"
    "}";

static pthread_mutex_t kernel_lock = PTHREAD_MUTEX_INITIALIZER;
static nt_device_info infos[DEVICES];
static cl_kernel kernels[DEVICES];
static cl_event gate;

static void check(cl_int code)
{
    if (code != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", code);
        abort();
    }
}

void rig_start(void)
{
    setenv("NT_DEVICE", "opencl", 1);
    setenv("POCL_DEVICES", "pthread pthread", 0);
    setenv("POCL_CACHE_DIR", NT_KERNEL_CACHE, 0);
    int count = nt_device_count();
    if (count == 0)
        nt_test_skip(nt_last_error());
    for (int device = 0; device < DEVICES && device < count; device++) {
        cl_int code = CL_SUCCESS;
        check((cl_int)nt_device_query(device, &infos[device], sizeof infos[device]));
        cl_program program =
            clCreateProgramWithSource(infos[device].context, 1, &source, NULL, &code);
        check(code);
        check(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
        kernels[device] = clCreateKernel(program, "fold", &code);
        check(code);
        check(clReleaseProgram(program));

        /* PoCL compiles at the first launch, which must not count against a test's timeout. */
        uint32_t *word = clSVMAlloc(infos[device].context, CL_MEM_READ_WRITE, sizeof *word, 0);
        rig_launch(device, NULL, (rig_kernel){.into = word, .count = 1});
        check(clFinish(infos[device].stream));
        clSVMFree(infos[device].context, word);
    }
}

void *rig_stream_new(int device)
{
    cl_int code = CL_SUCCESS;
    cl_command_queue queue = clCreateCommandQueueWithProperties(infos[device].context,
                                                                infos[device].handle, NULL, &code);
    check(code);
    return queue;
}

void rig_stream_free(int device, void *stream)
{
    (void)device;
    check(clFinish(stream));
    check(clReleaseCommandQueue(stream));
}

void rig_launch(int device, void *stream, rig_kernel kernel)
{
    cl_kernel fold = kernels[device];
    cl_ulong count = kernel.count;
    cl_uint has_from = kernel.from != NULL;
    pthread_mutex_lock(&kernel_lock);
    check(clSetKernelArgSVMPointer(fold, 0, kernel.into));
    check(clSetKernelArgSVMPointer(fold, 1, has_from ? kernel.from : kernel.into));
    check(clSetKernelArg(fold, 2, sizeof count, &count));
    check(clSetKernelArg(fold, 3, sizeof kernel.keep, &kernel.keep));
    check(clSetKernelArg(fold, 4, sizeof kernel.add, &kernel.add));
    check(clSetKernelArg(fold, 5, sizeof has_from, &has_from));
    check(clEnqueueNDRangeKernel(stream ? stream : infos[device].stream, fold, 1, NULL,
                                 &(size_t){2 * GROUP}, &(size_t){GROUP}, 0, NULL, NULL));
    pthread_mutex_unlock(&kernel_lock);
}

void rig_stall(int device, void *stream)
{
    cl_int code = CL_SUCCESS;
    gate = clCreateUserEvent(infos[device].context, &code);
    check(code);
    check(clEnqueueBarrierWithWaitList(stream, 1, &gate, NULL));
}

void rig_resume(void)
{
    cl_event opened = gate;
    check(clSetUserEventStatus(opened, CL_COMPLETE));
    check(clReleaseEvent(opened));
}
