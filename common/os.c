#include "common/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/log.h"
#include "private/preload.h"

static uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t nt_now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

uint64_t nt_now_ms(void)
{
    return nt_now_ns() / 1000000;
}

uint64_t nt_wall_us(void)
{
    return clock_ns(CLOCK_REALTIME) / 1000;
}

struct timespec nt_timespec(uint64_t ms)
{
    return (struct timespec){.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000) * 1000000};
}

void nt_sleep_ms(uint64_t ms)
{
    struct timespec left = nt_timespec(ms);
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

size_t nt_page_bytes(void)
{
    return (size_t)getpagesize();
}

uint64_t nt_random(void)
{
    uint64_t value = 0;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value)
        return value;
    return (clock_ns(CLOCK_REALTIME) ^ (uint64_t)gettid() << 40) * 0x9e3779b97f4a7c15;
}

typedef struct thread_launch {
    const char *name;
    void (*run)(void *);
    void *argument;
    nt_log_sink *sink;
} thread_launch;

static void *thread_main(void *argument)
{
    thread_launch self = *(thread_launch *)argument;
    free(argument);
    prctl(PR_SET_NAME, self.name);
    nt_log_set_sink(self.sink);
    self.run(self.argument);
    return NULL;
}

bool ntx_is_thread_main(void *(*start)(void *))
{
    return start == thread_main;
}

nt_status nt_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument)
{
    thread_launch *self = malloc(sizeof *self);
    if (!self)
        return nt_fail_heap();
    *self = (thread_launch){name, run, argument, nt_log_get_sink()};

    /* A fault that is blocked kills the process without reaching any handler. */
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int code = pthread_create(thread, NULL, thread_main, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code == 0)
        return NT_OK;
    free(self);
    return nt_fail_errno(code, "cannot start the thread %s", name);
}

void nt_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline_ms)
{
    struct timespec until = nt_timespec(deadline_ms);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline_ms == NT_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void nt_futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

int nt_fd_above_standard(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int code = errno;
    close(fd);
    errno = code;
    return moved;
}

ssize_t nt_read_at(int fd, void *into, size_t length, uint64_t offset)
{
    size_t done = 0;
    while (done < length) {
        ssize_t got = pread(fd, (char *)into + done, length - done, (off_t)(offset + done));
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

bool nt_write_at(int fd, const void *bytes, size_t length, uint64_t offset)
{
    size_t done = 0;
    while (done < length) {
        ssize_t put = pwrite(fd, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (put == 0)
            errno = ENOSPC;
        if (put <= 0 && errno != EINTR)
            return false;
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool nt_read_small_file(const char *path, char *into, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = nt_read_at(fd, into, size - 1, 0);
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    into[length > 0 ? length : 0] = '\0';
    return length >= 0;
}

nt_status nt_make_directories(const char *path)
{
    char partial[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof partial)
        return nt_fail_errno(ENAMETOOLONG, "cannot make the directory %.200s...", path);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        memcpy(partial, path, end);
        partial[end] = '\0';
        if (access(partial, F_OK) < 0 && mkdir(partial, 0700) < 0 && errno != EEXIST)
            return nt_fail_errno(errno, "cannot make the directory %s", partial);
    }
    return NT_OK;
}
