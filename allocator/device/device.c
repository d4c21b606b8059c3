#include "allocator/device/device.h"

#include <stdlib.h>

#include "allocator/core/gc.h"
#include "allocator/core/thread.h"
#include "allocator/device/lifetime.h"
#include "allocator/device/memory.h"
#include "allocator/host/init.h"
#include "common/log.h"
#include "common/module.h"
#include "common/options.h"
#include "common/stats/monitor_hook.h"
#include "nettensors/device.h"
#include "private/common.h"

/* In the order of NT_DEVICE's choices. */
typedef enum choice {
    CHOOSE_ANY,
    CHOOSE_CUDA,
    CHOOSE_OPENCL,
    CHOOSE_NONE
} choice;

typedef struct runtime {
    const char *name;
    bool was_tried;
    nt_discovery found;
    int count;
    nt_device *devices;
    nt_error why_none;
} runtime;

static nt_lock runtime_lock = NT_LOCK_INIT(NT_RANK_RUNTIME);
static runtime cuda = {.name = "cuda"};
static runtime opencl = {.name = "opencl"};
static runtime *_Atomic chosen; /* has devices, and never changes again */
static nt_device *_Atomic newest;
static bool has_loaded;
static atomic_bool are_lost;

static void lose_devices(void)
{
    are_lost = has_loaded;
}

NT_HOLD_ACROSS_FORK(runtime_lock, lose_devices)

bool nt_devices_are_lost(void)
{
    return NT_LOAD(are_lost);
}

nt_device *nt_device_newest(void)
{
    return nt_devices_are_lost() ? NULL : NT_LOAD(newest);
}

void nt_devices_forget_choice(void)
{
    chosen = NULL;
}

static nt_status fail_lost(void)
{
    return nt_fail(NT_ERR_UNSUPPORTED, "cannot use a device in a child that was forked after its "
                                       "parent had used one: start it with exec or spawn");
}

/* ---- Calls */

static nt_status status_of(const nt_device *device, int code, const char *verb)
{
    if (code == 0)
        return NT_OK;
    const nt_backend *backend = device->backend;
    return nt_fail(backend->classify(code), "cannot %s on %s device %d: %s", verb, backend->name,
                   device->number, backend->explain(code));
}

static nt_status enter(const nt_device *device, nt_thread_state *saved)
{
    if (nt_devices_are_lost())
        return fail_lost();
    if (!nt_gc_enter_runtime())
        return nt_fail(NT_ERR_CANCELLED, "the process is exiting");
    int code = device->backend->enter ? device->backend->enter(device->number, saved) : 0;
    if (code == 0)
        return NT_OK;
    nt_gc_leave_runtime();
    return status_of(device, code, "work");
}

static nt_status leave(const nt_device *device, nt_thread_state *saved, int code, const char *verb)
{
    if (device->backend->leave)
        device->backend->leave(device->number, saved);
    nt_status status = status_of(device, code, verb);
    nt_gc_leave_runtime();
    return status;
}

/* The body of a function that makes one call into the back end. */
#define RETURN_CALL(device, verb, call)                                                            \
    nt_thread_state saved = {0};                                                                   \
    nt_status status = enter(device, &saved);                                                      \
    return status == NT_OK ? leave(device, &saved, (device)->backend->call, verb) : status

static nt_status start_runtime(nt_device *device)
{
    RETURN_CALL(device, "start", start(device->number, &device->handles));
}

static nt_status measure_free(nt_device *device, size_t *bytes)
{
    RETURN_CALL(device, "measure free memory", measure_free(bytes));
}

nt_status nt_device_measure_free(nt_device *device, uint64_t *bytes)
{
    size_t found = nt_less(device->facts.memory_bytes, device->used_bytes);

    /* An integrated GPU counts the page cache as used, though that gives way. */
    bool can_ask = device->backend->measure_free && !device->facts.is_host_ram;
    nt_status status = can_ask ? measure_free(device, &found) : NT_OK;
    *bytes = found;
    return status;
}

nt_status nt_device_alloc(nt_device *device, size_t bytes, void **address)
{
    RETURN_CALL(device, "allocate", alloc(&device->handles, bytes, address));
}

nt_status nt_device_free(nt_device *device, void *address)
{
    RETURN_CALL(device, "free memory", free(&device->handles, address));
}

nt_status nt_device_pin(nt_device *device, void *host, size_t bytes)
{
    RETURN_CALL(device, "pin host memory", pin(host, bytes));
}

nt_status nt_device_unpin(nt_device *device, void *host)
{
    RETURN_CALL(device, "unpin host memory", unpin(host));
}

nt_status nt_device_address_of_host(nt_device *device, void *host, void **address)
{
    *address = host;
    if (!device->backend->address_of_pinned)
        return NT_OK;
    RETURN_CALL(device, "map host memory", address_of_pinned(host, address));
}

nt_status nt_device_copy(nt_device *device, void *into, const void *from, size_t bytes,
                         void *stream)
{
    RETURN_CALL(device, "queue a copy", copy(into, from, bytes, stream));
}

static nt_status is_capturing(nt_device *device, void *stream, bool *answer)
{
    RETURN_CALL(device, "use a stream", is_capturing(stream, answer));
}

nt_status nt_device_refuse_capture(nt_device *device, void *stream)
{
    if (!device->backend->is_capturing || stream == device->handles.upload_stream ||
        stream == device->handles.download_stream)
        return NT_OK;
    bool answer = false;
    nt_status status = is_capturing(device, stream, &answer);
    if (status != NT_OK || !answer)
        return status;
    return nt_fail(NT_ERR_UNSUPPORTED,
                   "cannot use a stream of device %d while it captures a graph: acquire before the "
                   "capture, and release after the graph's last launch",
                   device->number);
}

nt_status nt_device_record(nt_device *device, void *stream, void **event)
{
    RETURN_CALL(device, "record an event", record(device->number, stream, event));
}

nt_status nt_device_poll(nt_device *device, void *event, bool *is_done)
{
    RETURN_CALL(device, "finish work", query(event, is_done));
}

nt_status nt_device_follow(nt_device *device, void *stream, void *event)
{
    RETURN_CALL(device, "order two streams", follow(stream, event));
}

nt_status nt_device_drain(nt_device *device, void *stream)
{
    RETURN_CALL(device, "wait for a stream", drain(stream));
}

nt_status nt_device_drain_all(nt_device *device)
{
    if (!device->backend->drain_all)
        return NT_OK;
    RETURN_CALL(device, "wait for all streams", drain_all());
}

void nt_device_drop(nt_device *device, void *event)
{
    if (!nt_devices_are_lost() && nt_gc_enter_runtime()) {
        device->backend->drop(device->number, event);
        nt_gc_leave_runtime();
    }
}

/* ---- Finding and starting, under runtime_lock */

static nt_status load(runtime *self)
{
    const nt_backend *backend = NULL;
    nt_status status = nt_module_load(self->name, NT_BACKEND_SYMBOL, (const void **)&backend);
    if (status != NT_OK)
        return status;
    has_loaded = true;
    backend->discover(&self->found);
    if (self->found.count <= 0)
        return nt_fail(NT_ERR_NOT_FOUND, "%s", self->found.text);
    nt_info("found %s: %s", self->name, self->found.text);
    int count = self->found.count < NT_MAX_DEVICES ? self->found.count : NT_MAX_DEVICES;
    self->devices = calloc((size_t)count, sizeof *self->devices);
    if (!self->devices)
        return nt_fail_heap();
    for (int i = 0; i < count; i++) {
        self->devices[i].number = i;
        self->devices[i].backend = backend;
    }
    self->count = count;
    return NT_OK;
}

static bool try_runtime(runtime *self)
{
    if (!self->was_tried)
        nt_error_save(&self->why_none, load(self));
    self->was_tried = true;
    if (self->count > 0)
        chosen = self;
    return self->count > 0;
}

static nt_status choose_runtime(void)
{
    choice wanted = (choice)nt_option(NT_OPT_DEVICE)->number;
    runtime *only = wanted == CHOOSE_CUDA ? &cuda : &opencl;
    if (chosen)
        return NT_OK;
    if (wanted == CHOOSE_NONE)
        return nt_fail(NT_ERR_NOT_FOUND, "there is no device: NT_DEVICE is none");
    if (wanted != CHOOSE_ANY)
        return try_runtime(only) ? NT_OK
                                 : nt_fail(NT_ERR_NOT_FOUND, "there is no %s device: %s",
                                           only->name, only->why_none.message);
    if (try_runtime(&cuda))
        return NT_OK;

    /* NVIDIA's OpenCL would pass for a device, and then be given CUDA's streams as queues. */
    if (cuda.found.has_driver)
        return nt_fail(NT_ERR_NOT_FOUND, "there is no cuda device: %s", cuda.why_none.message);
    if (try_runtime(&opencl))
        return NT_OK;
    return nt_fail(NT_ERR_NOT_FOUND, "there is no device (cuda: %s; opencl: %s)",
                   cuda.why_none.message, opencl.why_none.message);
}

static nt_status start(nt_device *device)
{
    if (device->is_started)
        return NT_OK;
    int code = device->backend->describe(device->number, &device->facts);
    nt_status status = code ? status_of(device, code, "start") : start_runtime(device);
    if (status != NT_OK)
        return status;
    nt_list_init(&device->replicas_by_use);
    device->available_bytes = device->facts.memory_bytes;
    nt_device_memory_configure(device);
    device->older = newest;
    newest = device;
    device->is_started = true;

    /* Registered after the runtime's own exit handlers, so that it runs before them. */
    if (atexit(nt_devices_exit) != 0)
        nt_warn(
            "cannot register an exit handler: free named files, and call nt_shutdown, before exit");
    nt_info("using %s device %d: %s", device->backend->name, device->number, device->facts.name);
    return NT_OK;
}

/* NULL with the error set. */
static runtime *get_runtime(void)
{
    nt_status status = nt_devices_are_lost() ? fail_lost() : nt_ensure_init();
    if (status == NT_OK && !NT_LOAD(chosen)) {
        nt_upper_tier = &nt_device_tier;
        nt_lock_take(&runtime_lock);
        status = choose_runtime();
        nt_lock_drop(&runtime_lock);
    }
    return status == NT_OK ? NT_LOAD(chosen) : NULL;
}

/* `number`, or the one that NT_THREAD_DEVICE stands for. */
static int resolve(int number)
{
    if (number != NT_THREAD_DEVICE)
        return number;
    return nt_this_thread ? nt_this_thread->device : 0;
}

/* Starts nothing. */
static nt_status find(int number, nt_device **device)
{
    const runtime *self = get_runtime();
    if (!self)
        return nt_failure();
    number = resolve(number);
    if (number < 0 || number >= self->count)
        return nt_fail(NT_ERR_NOT_FOUND, "there is no device %d: %s has %d, numbered from 0",
                       number, self->name, self->count);
    *device = &self->devices[number];
    return NT_OK;
}

nt_status nt_device_get(int number, nt_device **device)
{
    if (find(number, device) != NT_OK)
        return nt_failure();
    if (NT_LOAD((*device)->is_started))
        return NT_OK;
    nt_lock_take(&runtime_lock);
    nt_status status = start(*device);
    nt_lock_drop(&runtime_lock);
    nt_monitor_hook_wake();
    return status;
}

int nt_device_count(void)
{
    const runtime *self = get_runtime();
    return self ? self->count : 0;
}

const char *ntx_device_runtime(void)
{
    const runtime *self = get_runtime();
    return self ? self->name : NULL;
}

int nt_get_device(void)
{
    return resolve(NT_THREAD_DEVICE);
}

nt_status nt_set_device(int device)
{
    nt_device *found = NULL;
    nt_thread *self = find(device, &found) == NT_OK ? nt_thread_self() : NULL;
    if (!self)
        return nt_failure();
    self->device = found->number;
    return NT_OK;
}
