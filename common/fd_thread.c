#include "common/fd_thread.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/os.h"
#include "common/private_fds.h"
#include "common/syscall.h"

enum {
    STARTING,
    HOLDING,
    STOPPING
};

static void set_state(nt_fd_thread *self, uint32_t state)
{
    self->state = state;
    nt_futex_wake(&self->state);
}

static void wait_while(nt_fd_thread *self, uint32_t state)
{
    while (self->state == state)
        nt_futex_wait(&self->state, state, NT_NEVER);
}

static void hold(void *argument)
{
    nt_fd_thread *self = argument;
    self->tid = gettid();
    self->is_private = nt_take_private_fds((unsigned)self->fd + 1, 0);
    if (self->is_private) {
        nt_syscall(SYS_close_range, 0, self->fd - 1, 0);
        nt_syscall(SYS_close_range, self->fd + 1, ~0U, 0);
    }
    set_state(self, HOLDING);
    wait_while(self, HOLDING);
    if (self->is_private) /* a join returns before the kernel would close it */
        nt_syscall(SYS_close, self->fd);
}

nt_status nt_fd_thread_start(nt_fd_thread *self, int fd)
{
    *self = (nt_fd_thread){.fd = fd, .state = STARTING};
    nt_status status = nt_thread_start(&self->thread, "nt-lease", hold, self);
    if (status == NT_OK)
        wait_while(self, STARTING);
    return status;
}

void nt_fd_thread_stop(nt_fd_thread *self)
{
    if (self->tid == 0)
        return;
    set_state(self, STOPPING);
    pthread_join(self->thread, NULL);
    self->tid = 0;
}

int nt_fd_thread_reopen(const nt_fd_thread *self)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/fd/%d", (int)self->tid, self->fd);
    return self->tid && self->is_private ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}
