/* Moving tensors to a GPU and back. Include <nettensors.h>.
 *
 *     nt_acquire(x, bytes, 0, NT_WRITE, stream, &on_device);   uploads what is stale
 *     ... queue kernels on `stream` ...
 *     nt_release(x, bytes, 0, stream);                         does not wait
 *     nt_acquire(x, bytes, NT_HOST, NT_READ, NULL, NULL);      waits, and downloads
 *
 * Once any of an allocation has been acquired on a device, or promoted, the host must acquire those
 * bytes too before it accesses them, unless they are read-only. NT_CHECK_ACCESS enforces that.
 *
 * A stream is a cudaStream_t or a cl_command_queue of that device, and NULL is its default one. The
 * first call that names a device loads its runtime. A child that is forked after that cannot use
 * any device, nor read what was newer on one. */
#ifndef NETTENSORS_DEVICE_H
#define NETTENSORS_DEVICE_H

#include "remote.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Devices are numbered from 0. These stand in for a number. */
enum {
    NT_HOST = -1,
    NT_THREAD_DEVICE = -2 /* the one that this thread gave to nt_set_device, or else 0 */
};

typedef enum nt_access {
    NT_READ = 1,
    NT_WRITE = 2,    /* and read */
    NT_OVERWRITE = 3 /* every byte will be written before it is read, so none is copied */
} nt_access;

/* Makes a range of one allocation (`length` may be NT_TO_END) current on `device`, and holds it
 * there. On the host it is ready on return; on a device, for work queued on `stream` from now on.
 * It may wait for earlier work on the allocation, if it has to copy. `address` (may be NULL) gets
 * the place of the range's first byte, valid until the release.
 *
 * Any number of holds may overlap, but one that writes may overlap only those on the same copy:
 * anything else is NT_ERR_BUSY. A device with no room makes some; failing that, `address` may be
 * host memory that it can reach (NT_ZERO_COPY).
 *
 * This and nt_release fail with NT_ERR_UNSUPPORTED on a stream that is capturing a CUDA graph.
 * Acquire before the capture, and release after the graph's last launch. */
NT_API nt_status nt_acquire(const void *ptr, size_t length, int device, nt_access access,
                            void *stream, void **address);

/* Ends one hold of the same range and device, from any thread, and returns at once. All work that
 * uses the range must be on `stream` by now, or be something that `stream` waits for. */
NT_API nt_status nt_release(const void *ptr, size_t length, int device, void *stream);

/* Takes room for a range on a device, and has a GC thread fetch and upload it ahead of its acquire.
 * A failure to do that shows at the acquire. It displaces nothing that was promoted lately and is
 * still to be acquired: if there is no other room, it fails with NT_ERR_NO_MEMORY. */
NT_API nt_status nt_promote(const void *ptr, size_t length, int device);

/* Writes back and drops each device copy that overlaps the range and that nobody holds. */
NT_API nt_status nt_demote(const void *ptr, size_t length);

/* A device's memory is kept for reuse, since freeing it may wait for all the device's work. This
 * gives back what is unused, and unused pinned memory. If that is less than `wanted_bytes`, it
 * demotes copies that nobody holds, and waits for their streams, until it is enough or none is left
 * that would help. `given_bytes` (may be NULL) gets the device's part. */
NT_API nt_status nt_device_trim(int device, uint64_t wanted_bytes, uint64_t *given_bytes);

/* The number of devices. If it is 0, nt_last_error says why. */
NT_API int nt_device_count(void);

/* Sets and gets NT_THREAD_DEVICE. The runtime's own current device is left alone. */
NT_API nt_status nt_set_device(int device);
NT_API int nt_get_device(void);

typedef struct nt_device_info {
    const char *runtime; /* "cuda" or "opencl"; the texts last for good */
    const char *name;
    uint64_t memory_bytes;
    uint64_t limit_bytes;
    uint64_t used_bytes;   /* against the limit: copies, cached chunks and pending frees */
    uint64_t thread_bytes; /* the copies that this thread caused */
    int is_host_ram;       /* so it counts against NT_HOST_LIMIT too */
    int reaches_host;      /* so it can fall back on host memory */
    void *context;       /* OpenCL: the cl_context for your kernels and queues. Do not release it */
    void *handle;        /* OpenCL: the cl_device_id */
    void *stream;        /* what a NULL stream stands for */
    uint64_t free_bytes; /* that no process has taken; OpenCL knows only of this one */
} nt_device_info;

/* Starts a device if need be, and describes it. Pass sizeof *info: later releases may add fields.
 */
NT_API nt_status nt_device_query(int device, nt_device_info *info, size_t info_bytes);

#ifdef __cplusplus
}
#endif
#endif
