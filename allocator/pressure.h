/* What happens at a limit. A caller that finds no room asks for relief and tries again, until it
 * has its memory or relief fails. */
#ifndef NT_ALLOCATOR_PRESSURE_H
#define NT_ALLOCATOR_PRESSURE_H

#include "common/error.h"

/* One request's progress. Start it zeroed but for `asked_bytes`. */
typedef struct nt_relief {
    uint64_t asked_bytes;
    uint64_t deadline_ms;
} nt_relief;

/* Takes a step toward `bytes` more of the host budget, or fails with the whole story. */
nt_status nt_relieve_host(nt_relief *relief, uint64_t bytes);

/* The error for a request that NT_HOST_LIMIT has no room for. */
nt_status nt_fail_host_limit(uint64_t bytes);

#endif
