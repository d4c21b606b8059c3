/* How every call begins and ends; and devices, contexts and errors. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/allocator/device/standin/state.h"

standin_counts tally;
_Thread_local int current_device;
_Thread_local unsigned capture_mode;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner;
static pid_t exiting_thread;
static unsigned calls_until_failure;
static bool has_failed;
static bool has_sticky_error;
static _Thread_local bool has_context;
static _Thread_local int chosen_device; /* by cudaSetDevice: it outlasts the context */
static _Thread_local unsigned last_error;

static void unload(void)
{
    if (owner != getpid())
        return;
    standin_lock();
    exiting_thread = gettid();
    standin_unlock();
}

void standin_lock(void)
{
    if (atomic_compare_exchange_strong(&owner, &(pid_t){0}, getpid()) && atexit(unload) != 0)
        standin_violation("it has no exit handler");
    if (owner != getpid())
        standin_violation("a forked child made a call");
    pthread_mutex_lock(&lock);
}

void standin_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void bind_context(int device)
{
    tally.contexts[device] = 1;
    current_device = device;
    has_context = true;
}

unsigned call_begin(unsigned traits)
{
    standin_lock();
    tally.calls++;
    if (exiting_thread && exiting_thread != gettid())
        standin_violation("another thread made a call while the runtime was unloading");
    if (exiting_thread)
        return NT_CUDA_UNLOADING;
    if (traits & IN_CONTEXT && !has_context)
        bind_context(chosen_device);
    if (traits & IN_CONTEXT && has_sticky_error)
        return CUDA_ILLEGAL_ACCESS;
    if (traits & MAY_FAIL && calls_until_failure > 0 && --calls_until_failure == 0) {
        has_failed = true;
        return CUDA_UNKNOWN;
    }
    bool is_forbidden = traits & UNSAFE_IN_CAPTURE && capture_mode != NT_CUDA_RELAXED;
    return is_forbidden && captures_spoil_global() ? CUDA_NOT_IN_CAPTURE : 0;
}

unsigned call_end(unsigned code)
{
    last_error = code ? code : last_error;
    standin_unlock();
    return code;
}

/* The driver's calls leave the last error alone. */
static unsigned driver_call_end(unsigned code)
{
    standin_unlock();
    return code;
}

/* ---- For the tests */

void standin_fail(unsigned nth)
{
    standin_lock();
    calls_until_failure = nth;
    has_failed = false;
    standin_unlock();
}

bool standin_has_failed(void)
{
    standin_lock();
    bool result = has_failed;
    standin_unlock();
    return result;
}

void standin_set_sticky_error(bool is_set)
{
    standin_lock();
    has_sticky_error = is_set;
    standin_unlock();
}

standin_counts standin_count(void)
{
    standin_lock();
    standin_counts result = tally;
    standin_unlock();
    return result;
}

/* ---- Errors */

const char *cudaGetErrorString(unsigned code)
{
    switch (code) {
    case NT_CUDA_NO_MEMORY:
        return "out of memory";
    case NT_CUDA_UNLOADING:
        return "driver shutting down";
    case CUDA_NO_DEVICE:
        return "no CUDA-capable device is detected";
    case CUDA_ILLEGAL_ACCESS:
        return "an illegal memory access was encountered";
    default:
        return "the stand-in failed";
    }
}

unsigned cudaPeekAtLastError(void)
{
    (void)driver_call_end(call_begin(0));
    return last_error;
}

unsigned cudaGetLastError(void)
{
    unsigned code = cudaPeekAtLastError();
    last_error = 0;
    return code;
}

/* ---- Devices */

unsigned cuDriverGetVersion(int *version)
{
    const char *text = getenv("NT_STANDIN_DRIVER");
    *version = text ? (int)strtol(text, NULL, 10) : 13000;
    return 0;
}

/* A driver serves every runtime of its major version, and all that are older. */
unsigned standin_count_devices(int runtime_version, int *count)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int driver_version = 0;
    (void)cuDriverGetVersion(&driver_version);
    BEGIN(0);
    if (driver_version / 1000 < runtime_version / 1000)
        return call_end(NT_CUDA_OLD_DRIVER);
    if (visible && !visible[0])
        return call_end(CUDA_NO_DEVICE);
    *count = STANDIN_DEVICES;
    return call_end(0);
}

unsigned cuDeviceGet(int *handle, int device)
{
    *handle = device;
    return driver_call_end(call_begin(MAY_FAIL));
}

unsigned cuDeviceGetName(char *name, int length, int handle)
{
    (void)snprintf(name, (size_t)length, "stand-in %d", handle);
    return driver_call_end(call_begin(MAY_FAIL));
}

unsigned cuDeviceTotalMem_v2(size_t *bytes, int handle)
{
    (void)handle;
    *bytes = DEVICE_BYTES;
    return driver_call_end(call_begin(MAY_FAIL));
}

unsigned cudaDeviceGetAttribute(int *value, unsigned attribute, int device)
{
    (void)device;
    *value = attribute == NT_CUDA_CAN_MAP_HOST || attribute == NT_CUDA_CAN_PIN;
    return call_end(call_begin(MAY_FAIL));
}

/* ---- Contexts. A device's is the place where it is counted. */

unsigned cuDevicePrimaryCtxRetain(struct CUctx_st **context, int handle)
{
    unsigned code = call_begin(MAY_FAIL);
    if (code == 0) {
        tally.contexts[handle] = 1;
        *context = (void *)&tally.contexts[handle];
    }
    return driver_call_end(code);
}

unsigned cuCtxGetCurrent(struct CUctx_st **context)
{
    *context = has_context ? (void *)&tally.contexts[current_device] : NULL;
    return driver_call_end(call_begin(MAY_FAIL));
}

unsigned cuCtxSetCurrent(struct CUctx_st *context)
{
    unsigned code = call_begin(0);
    has_context = false;
    if (context)
        bind_context((int)((size_t *)(void *)context - tally.contexts));
    return driver_call_end(code);
}

unsigned cudaSetDevice(int device)
{
    BEGIN(0);
    if (device < 0 || device >= STANDIN_DEVICES)
        return call_end(CUDA_BAD_DEVICE);
    chosen_device = device;
    bind_context(device);
    return call_end(0);
}

unsigned cudaGetDevice(int *device)
{
    *device = has_context ? current_device : chosen_device;
    return call_end(call_begin(0));
}

unsigned cudaThreadExchangeStreamCaptureMode(unsigned *mode)
{
    BEGIN(0);
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return call_end(0);
}
