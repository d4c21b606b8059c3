#include "frontends/preload/heap/jemalloc.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "common/syscall.h"
#include "frontends/preload/heap/heap.h"

enum {
    START_BYTES = 10 << 20, /* 8 MiB of metadata and first extents, and 2 to align them */
    STATUS_CANNOT_LOAD = 127
};

/* What lies below the program break is internal_heap.c's. Sweeping each thread's cache a quarter as
 * often as usual wins back some of the time that our own tests take. Free pages last
 * about as long as in the chunk cache. */
const char *jemalloc_malloc_conf = "dss:disabled,tcache_gc_incr_bytes:262144,dirty_decay_ms:3000";

/* jemalloc does not survive a failure while it starts, so this ends the process as the loader does
 * when a library does not fit. There is no heap yet to format a message with. */
static void check_room_to_start(void)
{
    static const char message[] =
        "nettensors: ulimit -v or -d leaves less than the 10 MiB that the preload's heap needs to "
        "start (raise the limit, or use 'nt run --no-heap')\n";
    static atomic_bool is_checked;
    if (is_checked || atomic_exchange(&is_checked, true))
        return;
    long trial = nt_syscall(SYS_mmap, NULL, START_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (trial == -1) {
        nt_syscall(SYS_write, STDERR_FILENO, message, sizeof message - 1);
        nt_syscall(SYS_exit_group, STATUS_CANNOT_LOAD);
    }
    nt_syscall(SYS_munmap, trial, START_BYTES);
}

void *jemalloc_calls_mmap(void *address, size_t length, int protection, int flags, int fd,
                          off_t offset)
{
    check_room_to_start();
    heap_note_jemalloc_growth(length);
    return (void *)nt_syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

int jemalloc_calls_munmap(void *address, size_t length)
{
    return (int)nt_syscall(SYS_munmap, address, length);
}

int jemalloc_calls_mprotect(void *address, size_t length, int protection)
{
    return (int)nt_syscall(SYS_mprotect, address, length, protection);
}

/* It fails on locked pages, and free must keep errno. */
int jemalloc_calls_madvise(void *address, size_t length, int advice)
{
    int saved_errno = errno;
    int result = (int)nt_syscall(SYS_madvise, address, length, advice);
    errno = saved_errno;
    return result;
}

static bool is_limited(int resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    nt_syscall(SYS_prlimit64, 0, resource, NULL, &limit);
    return limit.rlim_cur != RLIM_INFINITY;
}

/* For its options, which are the target of /etc/malloc.conf. jemalloc crashes when there is no
 * address space for a new thread's arena, so under a limit it gets only the first. */
ssize_t jemalloc_calls_readlink(const char *path, char *into, size_t size)
{
    static const char one_arena[] = "narenas:1";
    ssize_t length = nt_syscall(SYS_readlinkat, AT_FDCWD, path, into, size);
    if (length >= 0 || size < sizeof one_arena ||
        !(is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA)))
        return length;
    return stpcpy(into, one_arena) - into;
}

int jemalloc_calls_pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    return preload_hook_fork_at_once(prepare, parent, child);
}
