/* How much of the machine this process may use. A cgroup's limit is the tightest of its own and of
 * those above it. */
#ifndef NT_COMMON_MACHINE_H
#define NT_COMMON_MACHINE_H

#include "common/util.h"

/* The RAM, or the cgroup's limit. */
uint64_t nt_machine_memory_bytes(void);

/* The cores that this thread may run on, or the cgroup's quota, rounded up. */
uint64_t nt_machine_cores(void);

/* The soft RLIMIT_NOFILE, as it is now. */
uint64_t nt_machine_descriptors(void);

#endif
