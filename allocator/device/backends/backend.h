/* The seam between the allocator and a device's runtime. A module exports one nt_backend, as
 * NT_BACKEND_SYMBOL, and keeps no policy: it only translates.
 *
 * Each function returns 0 or the runtime's own error code, and may be called from any thread. */
#ifndef NT_ALLOCATOR_DEVICE_BACKENDS_BACKEND_H
#define NT_ALLOCATOR_DEVICE_BACKENDS_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nettensors/core.h"

#define NT_BACKEND_SYMBOL "nt_backend_2"

enum {
    NT_MAX_DEVICES = 64
};

typedef struct nt_discovery {
    int count;
    bool has_driver; /* so that a count of 0 is a fault, and no reason to try another back end */
    char text[480];  /* which runtime it is; or why there is no device */
} nt_discovery;

typedef struct nt_device_facts {
    char name[128];
    uint64_t memory_bytes;
    bool is_host_ram;
    bool reaches_host; /* kernels can use host memory, once pinned if the back end pins */
} nt_device_facts;

typedef struct nt_device_handles {
    void *context;
    void *device;
    void *default_stream;
    void *upload_stream; /* these two wait for no other stream unless told to */
    void *download_stream;
} nt_device_handles;

typedef struct nt_thread_state {
    void *context;
    unsigned mode;
} nt_thread_state;

typedef struct nt_backend {
    const char *name;
    const char *(*explain)(int code);
    nt_status (*classify)(int code); /* NT_ERR_NO_MEMORY, _CANCELLED (at exit) or _DEVICE */

    /* These two start no device. The first is called once, before all else, with zeros. */
    void (*discover)(nt_discovery *found);
    int (*describe)(int device, nt_device_facts *facts);

    /* Each function below, but for `drop`, is called between these two, which make `device` the
     * thread's and then put all back as it was. NULL if the runtime keeps nothing by thread. */
    int (*enter)(int device, nt_thread_state *saved);
    void (*leave)(int device, nt_thread_state *saved);

    int (*start)(int device, nt_device_handles *handles);
    int (*measure_free)(size_t *bytes); /* NULL if the runtime cannot say */
    int (*alloc)(const nt_device_handles *handles, size_t bytes, void **address);
    int (*free)(const nt_device_handles *handles, void *address);

    /* All NULL if the runtime copies from any host memory alike. Pinning is for every device. */
    int (*pin)(void *host, size_t bytes);
    int (*unpin)(void *host);
    int (*address_of_pinned)(void *host, void **address);

    /* Queues a copy. It lies within one allocation or one pinned range on each side. */
    int (*copy)(void *into, const void *from, size_t bytes, void *stream);

    /* Whether work on the stream would go into a graph, and not run. NULL if it never does. */
    int (*is_capturing)(void *stream, bool *answer);

    /* An event is done once all that was queued on its stream before it is. It gets there without
     * further calls, and may be dropped sooner, even while a stream is to follow it. */
    int (*record)(int device, void *stream, void **event);
    int (*query)(void *event, bool *is_done);
    int (*follow)(void *stream, void *event); /* of the same device */
    void (*drop)(int device, void *event);

    /* Waits for a stream, with no deadline: only for when an event cannot be had. */
    int (*drain)(void *stream);

    /* The same for every stream of the device, as a free may. NULL if they cannot be known. */
    int (*drain_all)(void);
} nt_backend;

#endif
