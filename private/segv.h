/* What the host of the SIGSEGV handler calls: see cache/mapping/segv.h. All are safe in a signal
 * handler. */
#ifndef NT_PRIVATE_SEGV_H
#define NT_PRIVATE_SEGV_H

#include <signal.h>

#include "private/common.h"

typedef struct ntx_segv_host {
    __typeof__(sigaction) *sigaction; /* the one that reaches the kernel */
    int stand_in; /* what is blocked where the program's handler would have SIGSEGV blocked */

    /* If not NULL, runs in place of ntx_segv_serve, with every signal blocked but those two.
     * False passes the signal to the program's action. */
    bool (*handle)(siginfo_t *info, ucontext_t *context);
} ntx_segv_host;

/* Before the others. A host that has a `handle` must be set before the first mapping. */
NT_API void ntx_segv_set_host(const ntx_segv_host *given);

/* Installs the handler, unless that has been done. */
NT_API void ntx_segv_ensure(void);

/* The program's sigaction for SIGSEGV. `old` is not NULL, and neither lies in remote memory. */
NT_API int ntx_segv_exchange(const struct sigaction *action, struct sigaction *old);

/* In a SIGSEGV handler. If the fault is ours, waits until the access can be tried again, and
 * returns true. Keeps errno. */
NT_API bool ntx_segv_serve(const siginfo_t *info, const void *context);

#endif
