/* CUDA behind backend.h. The runtime is the program's own, so nothing here may change what that
 * keeps for a thread: its device, its capture mode, or its last error. */
#include <pthread.h>

#include "allocator/device/backends/cuda_loader.h"

enum {
    SPARE_EVENTS = 256
};

static nt_cuda cuda;

/* Each is set when its device is first entered, which is under the core's lock. */
static struct CUctx_st *contexts[NT_MAX_DEVICES];

/* Making an event costs more than recording one. Recording one again does not disturb a stream that
 * was told to wait for its earlier use. */
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    size_t count;
    struct CUevent_st *events[SPARE_EVENTS];
} spare[NT_MAX_DEVICES];

/* The result of a runtime call. Left as the thread's last error, it would be blamed on the
 * program's next kernel launch. */
static int result(unsigned code)
{
    if (code != 0 && cuda.cudaPeekAtLastError() == code)
        (void)cuda.cudaGetLastError();
    return (int)code;
}

static const char *explain(int code)
{
    return cuda.cudaGetErrorString((unsigned)code);
}

static nt_status classify(int code)
{
    if (code == NT_CUDA_UNLOADING)
        return NT_ERR_CANCELLED;
    return code == NT_CUDA_NO_MEMORY ? NT_ERR_NO_MEMORY : NT_ERR_DEVICE;
}

static void discover(nt_discovery *found)
{
    nt_cuda_load(&cuda, found);
}

static int read_flag(int device, unsigned attribute, bool *flag)
{
    int value = 0;
    int code = result(cuda.cudaDeviceGetAttribute(&value, attribute, device));
    *flag = value != 0;
    return code;
}

static int describe(int device, nt_device_facts *facts)
{
    int handle = 0;
    size_t memory_bytes = 0;
    bool can_pin = false;
    int code = (int)cuda.cuDeviceGet(&handle, device);
    if (code == 0)
        code = (int)cuda.cuDeviceGetName(facts->name, sizeof facts->name - 1, handle);
    if (code == 0)
        code = (int)cuda.cuDeviceTotalMem_v2(&memory_bytes, handle);
    if (code == 0)
        code = read_flag(device, NT_CUDA_IS_INTEGRATED, &facts->is_host_ram);
    if (code == 0)
        code = read_flag(device, NT_CUDA_CAN_MAP_HOST, &facts->reaches_host);
    if (code == 0)
        code = read_flag(device, NT_CUDA_CAN_PIN, &can_pin);
    facts->memory_bytes = memory_bytes;
    facts->reaches_host &= can_pin;
    return code;
}

static int retain_context(int device)
{
    int handle = 0;
    unsigned code = cuda.cuDeviceGet(&handle, device);
    return (int)(code ? code : cuda.cuDevicePrimaryCtxRetain(&contexts[device], handle));
}

static void restore_context(int device, const nt_thread_state *saved)
{
    if (saved->context != contexts[device])
        (void)cuda.cuCtxSetCurrent(saved->context);
}

/* The runtime works in the driver's current context. cudaSetDevice could not be undone: a thread
 * with no device is said to be on 0, and to go back there would make a context on it.
 *
 * In the default capture mode, a poll or an allocation would spoil any thread's graph. */
static int enter(int device, nt_thread_state *saved)
{
    struct CUctx_st *current = NULL;
    int code = contexts[device] ? 0 : retain_context(device);
    if (code == 0)
        code = (int)cuda.cuCtxGetCurrent(&current);
    if (code == 0 && current != contexts[device])
        code = (int)cuda.cuCtxSetCurrent(contexts[device]);
    if (code != 0)
        return code;
    *saved = (nt_thread_state){current, NT_CUDA_RELAXED};
    code = result(cuda.cudaThreadExchangeStreamCaptureMode(&saved->mode));
    if (code != 0)
        restore_context(device, saved);
    return code;
}

static void leave(int device, nt_thread_state *saved)
{
    (void)result(cuda.cudaThreadExchangeStreamCaptureMode(&saved->mode));
    restore_context(device, saved);
}

static int start(int device, nt_device_handles *handles)
{
    (void)device;
    struct CUstream_st *upload = NULL;
    struct CUstream_st *download = NULL;
    int code = result(cuda.cudaStreamCreateWithFlags(&upload, NT_CUDA_NON_BLOCKING));
    if (code != 0)
        return code;
    code = result(cuda.cudaStreamCreateWithFlags(&download, NT_CUDA_NON_BLOCKING));
    if (code != 0) {
        (void)result(cuda.cudaStreamDestroy(upload));
        return code;
    }
    *handles = (nt_device_handles){.upload_stream = upload, .download_stream = download};
    return 0;
}

static int measure_free(size_t *bytes)
{
    return result(cuda.cudaMemGetInfo(bytes, &(size_t){0}));
}

static int alloc(const nt_device_handles *handles, size_t bytes, void **address)
{
    (void)handles;
    return result(cuda.cudaMalloc(address, bytes));
}

static int free_memory(const nt_device_handles *handles, void *address)
{
    (void)handles;
    return result(cuda.cudaFree(address));
}

static int pin(void *host, size_t bytes)
{
    return result(cuda.cudaHostRegister(host, bytes, NT_CUDA_PIN_PORTABLE | NT_CUDA_PIN_MAPPED));
}

static int unpin(void *host)
{
    return result(cuda.cudaHostUnregister(host));
}

static int address_of_pinned(void *host, void **address)
{
    return result(cuda.cudaHostGetDevicePointer(address, host, 0));
}

static int copy(void *into, const void *from, size_t bytes, void *stream)
{
    return result(cuda.cudaMemcpyAsync(into, from, bytes, NT_CUDA_COPY_ANY, stream));
}

/* The legacy stream may not be used while any stream that it would wait for is capturing. */
static int is_capturing(void *stream, bool *answer)
{
    unsigned state = NT_CUDA_NOT_CAPTURING;
    int code = result(cuda.cudaStreamIsCapturing(stream, &state));
    *answer = code == NT_CUDA_IMPLICIT_CAPTURE || (code == 0 && state != NT_CUDA_NOT_CAPTURING);
    return *answer ? 0 : code;
}

static void drop(int device, void *event)
{
    pthread_mutex_lock(&spare_lock);
    bool is_kept = spare[device].count < SPARE_EVENTS;
    if (is_kept)
        spare[device].events[spare[device].count++] = event;
    pthread_mutex_unlock(&spare_lock);
    nt_thread_state saved;
    if (!is_kept && enter(device, &saved) == 0) {
        (void)result(cuda.cudaEventDestroy(event));
        leave(device, &saved);
    }
}

static int record(int device, void *stream, void **event)
{
    pthread_mutex_lock(&spare_lock);
    struct CUevent_st *made =
        spare[device].count > 0 ? spare[device].events[--spare[device].count] : NULL;
    pthread_mutex_unlock(&spare_lock);
    int code = made ? 0 : result(cuda.cudaEventCreateWithFlags(&made, NT_CUDA_NO_TIMING));
    if (code != 0)
        return code;
    code = result(cuda.cudaEventRecord(made, stream));
    if (code == 0)
        *event = made;
    else
        drop(device, made);
    return code;
}

static int query(void *event, bool *is_done)
{
    int code = result(cuda.cudaEventQuery(event));
    *is_done = code == 0;
    return code == NT_CUDA_NOT_READY ? 0 : code;
}

static int follow(void *stream, void *event)
{
    return result(cuda.cudaStreamWaitEvent(stream, event, 0));
}

static int drain(void *stream)
{
    return result(cuda.cudaStreamSynchronize(stream));
}

static int drain_all(void)
{
    return result(cuda.cudaDeviceSynchronize());
}

__attribute__((visibility("default"))) const nt_backend nt_backend_2 = {
    .name = "cuda",
    .explain = explain,
    .classify = classify,
    .discover = discover,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .start = start,
    .measure_free = measure_free,
    .alloc = alloc,
    .free = free_memory,
    .pin = pin,
    .unpin = unpin,
    .address_of_pinned = address_of_pinned,
    .copy = copy,
    .is_capturing = is_capturing,
    .record = record,
    .query = query,
    .follow = follow,
    .drop = drop,
    .drain = drain,
    .drain_all = drain_all,
};
