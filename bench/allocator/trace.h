/* A trace: a CSV file with the header id,lower,upper,size, where each buffer lives from step
 * `lower` until step `upper`. */
#ifndef NT_BENCH_ALLOCATOR_TRACE_H
#define NT_BENCH_ALLOCATOR_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct trace_event {
    uint64_t moment;
    size_t buffer;
    size_t bytes;
    bool is_birth;
} trace_event;

typedef struct trace {
    trace_event *events; /* two for each buffer, in order; for free() */
    size_t buffer_count;
} trace;

/* Says what is wrong with a bad file, and exits. */
trace trace_read(const char *path);

#endif
