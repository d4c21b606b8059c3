/* OpenCL behind backend.h. Device memory is shared virtual memory (OpenCL 2.0), so that a device
 * pointer is a real pointer; a device without it is passed over. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdio.h>

#include "allocator/device/backends/backend.h"

enum {
    MAX_PLATFORMS = 16
};

static cl_device_id devices[NT_MAX_DEVICES];

static const char *explain(int code)
{
    static _Thread_local char text[32];
    switch (code) {
    case CL_PLATFORM_NOT_FOUND_KHR:
        return "no OpenCL driver is installed";
    case CL_DEVICE_NOT_FOUND:
        return "no device has shared virtual memory";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
        return "out of memory";
    case CL_OUT_OF_RESOURCES:
        return "out of resources";
    case CL_INVALID_COMMAND_QUEUE:
    case CL_INVALID_CONTEXT:
        return "the queue is not one of this device's context";
    default:
        (void)snprintf(text, sizeof text, "OpenCL error %d", code);
        return text;
    }
}

static nt_status classify(int code)
{
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE ? NT_ERR_NO_MEMORY : NT_ERR_DEVICE;
}

static cl_device_svm_capabilities sharing_of(cl_device_id device)
{
    cl_device_svm_capabilities sharing = 0;
    cl_int code =
        clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof sharing, &sharing, NULL);
    return code == CL_SUCCESS ? sharing : 0;
}

static void add_devices(cl_platform_id platform, cl_device_type types, int *count)
{
    cl_device_id found[NT_MAX_DEVICES];
    cl_uint found_count = 0;
    if (clGetDeviceIDs(platform, types, NT_MAX_DEVICES, found, &found_count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < found_count && i < NT_MAX_DEVICES && *count < NT_MAX_DEVICES; i++) {
        if (sharing_of(found[i]) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER)
            devices[(*count)++] = found[i];
    }
}

static void discover(nt_discovery *found)
{
    static const cl_device_type best_first[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                                CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    cl_int code = clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    for (size_t type = 0; code == CL_SUCCESS && type < sizeof best_first / sizeof *best_first;
         type++) {
        for (cl_uint i = 0; i < platform_count && i < MAX_PLATFORMS; i++)
            add_devices(platforms[i], best_first[type], &found->count);
    }
    (void)snprintf(found->text, sizeof found->text, "%s",
                   found->count > 0 ? "shared virtual memory"
                                    : explain(code ? code : CL_DEVICE_NOT_FOUND));
}

static int describe(int device, nt_device_facts *facts)
{
    cl_device_id id = devices[device];
    char name[1024] = "";
    cl_ulong memory_bytes = 0;
    cl_bool is_unified = CL_FALSE;
    (void)clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name, name, NULL);
    (void)clGetDeviceInfo(id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof is_unified, &is_unified, NULL);
    cl_int code =
        clGetDeviceInfo(id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory_bytes, &memory_bytes, NULL);
    (void)snprintf(facts->name, sizeof facts->name, "%.127s", name);
    facts->memory_bytes = memory_bytes;
    facts->is_host_ram = is_unified;
    facts->reaches_host = sharing_of(id) & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM;
    return code;
}

static int start(int device, nt_device_handles *handles)
{
    cl_int code = CL_SUCCESS;
    cl_context context = clCreateContext(NULL, 1, &devices[device], NULL, NULL, &code);
    cl_command_queue queues[3] = {NULL};
    for (size_t i = 0; code == CL_SUCCESS && i < 3; i++)
        queues[i] = clCreateCommandQueueWithProperties(context, devices[device], NULL, &code);
    if (code == CL_SUCCESS) {
        *handles = (nt_device_handles){context, devices[device], queues[0], queues[1], queues[2]};
        return code;
    }
    for (size_t i = 0; i < 3 && queues[i]; i++)
        (void)clReleaseCommandQueue(queues[i]);
    if (context)
        (void)clReleaseContext(context);
    return code;
}

static int alloc(const nt_device_handles *handles, size_t bytes, void **address)
{
    *address = clSVMAlloc(handles->context, CL_MEM_READ_WRITE, bytes, 0);
    return *address ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

static int free_memory(const nt_device_handles *handles, void *address)
{
    clSVMFree(handles->context, address);
    return CL_SUCCESS;
}

static int copy(void *into, const void *from, size_t bytes, void *stream)
{
    return clEnqueueSVMMemcpy(stream, CL_FALSE, into, from, bytes, 0, NULL, NULL);
}

static int record(int device, void *stream, void **event)
{
    (void)device;
    cl_event marker = NULL;
    cl_int code = clEnqueueMarkerWithWaitList(stream, 0, NULL, &marker);
    if (code != CL_SUCCESS)
        return code;
    code = clFlush(stream); /* or the queue may wait for a call that we never make */
    if (code == CL_SUCCESS)
        *event = marker;
    else
        (void)clReleaseEvent(marker);
    return code;
}

static int query(void *event, bool *is_done)
{
    cl_int state = CL_QUEUED;
    cl_int code =
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    *is_done = state == CL_COMPLETE;
    return state < 0 ? state : code;
}

static int follow(void *stream, void *event)
{
    cl_event awaited = event;
    return clEnqueueBarrierWithWaitList(stream, 1, &awaited, NULL);
}

static void drop(int device, void *event)
{
    (void)device;
    (void)clReleaseEvent(event);
}

static int drain(void *stream)
{
    return clFinish(stream);
}

__attribute__((visibility("default"))) const nt_backend nt_backend_2 = {
    .name = "opencl",
    .explain = explain,
    .classify = classify,
    .discover = discover,
    .describe = describe,
    .start = start,
    .alloc = alloc,
    .free = free_memory,
    .copy = copy,
    .record = record,
    .query = query,
    .follow = follow,
    .drop = drop,
    .drain = drain,
};
