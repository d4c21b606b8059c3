/* What every function of this directory does around its work on a remote file. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_GUARD_H
#define NT_FRONTENDS_PRELOAD_FILES_GUARD_H

#include <pthread.h>

#include "frontends/preload/preload.h"
#include "private/preload.h"

/* Gives the function `name` a second name. On 64-bit Linux, open64 is open, and so on. */
#define PRELOAD_ALIAS(other, name)                                                                 \
    PRELOAD_API extern __typeof__(other)(other) __attribute__((alias(#name)))

/* A second name that no other library can take over, for a function that has no NEXT. */
#define PRELOAD_OWN_ALIAS(other, name)                                                             \
    extern __typeof__(other)(other) __THROW __attribute__((alias(#name), visibility("hidden")))

/* What a thread was before it stepped in. */
typedef struct preload_step {
    int cancel_state;
    uint64_t held; /* the signals that this step has blocked */
    ntx_interrupt interrupt;
} preload_step;

/* As preload_enter. Until it steps out, the thread cannot be cancelled and runs no handler of the
 * program's, since the pager may hold a message that lies on its stack. But a signal that asks the
 * program to end calls its waits off, with NT_ERR_CANCELLED: the caller is to fail with EINTR.
 * Both keep errno. */
preload_step preload_step_in(void);
void preload_step_out(preload_step step);

/* Steps out. True if the work `has_failed` with EINTR, and is to be done again now that the handler
 * has returned: as in the kernel, that is up to SA_RESTART. */
bool preload_step_out_to_restart(preload_step step, bool has_failed);

/* Whether the library may be called. Not while an option is bad; nor in a child of vfork or clone,
 * which has none of its threads and must not start them. Sets nt_last_error. */
bool preload_can_serve(void);

/* Guards the tables of this directory, across a fork too. Nothing slow is done under it. */
void preload_lock_files(void);
void preload_unlock_files(void);

/* Differs in a forked child from what it was in the parent. */
unsigned preload_fork_count(void);

/* Differs in a forked child too, and is 0 in one that was made without the fork handlers, or before
 * preload_can_serve. Unlike that, it makes no system call, and so cannot tell a child of vfork. */
uint64_t preload_generation(void);

/* Sets errno, and returns -1. */
int preload_refuse(int code);

#endif
