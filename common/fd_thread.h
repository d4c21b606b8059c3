/* A thread that only keeps an open file description alive, in a descriptor table of its own. The
 * description's locks then outlast whatever the program does to its descriptors. */
#ifndef NT_COMMON_FD_THREAD_H
#define NT_COMMON_FD_THREAD_H

#include <pthread.h>
#include <sys/types.h>

#include "common/error.h"

typedef struct nt_fd_thread {
    pthread_t thread;
    pid_t tid; /* 0 if there is no thread; a forked child must set that */
    int fd;
    bool is_private;
    _Atomic uint32_t state;
} nt_fd_thread;

/* `fd` is above 0. Where the kernel refuses a private table, the thread keeps nothing. */
nt_status nt_fd_thread_start(nt_fd_thread *self, int fd);

/* Returns once its descriptor is closed. */
void nt_fd_thread_stop(nt_fd_thread *self);

/* A new, read-only description of the same file in the caller's table; or -1. */
int nt_fd_thread_reopen(const nt_fd_thread *self);

#endif
