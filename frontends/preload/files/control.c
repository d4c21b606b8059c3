#include "frontends/preload/files/control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/syscall.h"
#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "private/preload.h"

off_t preload_after_lseek(off_t result, int fd, off_t offset, int whence)
{
    return preload_failed_on_remote(result, fd) ? preload_descriptor_seek(fd, offset, whence)
                                                : result;
}

int preload_after_fcntl(int result, int fd, int command, void *argument)
{
    if (command == F_GETFL && result >= 0 && (result & O_ACCMODE) == O_RDWR &&
        preload_is_remote(fd))
        return (result & ~O_ACCMODE) | O_RDONLY;
    if (command == F_SETFL && preload_failed_on_remote(result, fd))
        return (int)nt_syscall(SYS_fcntl, fd, command, (int)(intptr_t)argument & ~O_DIRECT);
    return result;
}

int preload_after_ioctl(int result, int fd, unsigned long request, void *argument)
{
    int *waiting_bytes = argument;
    if (request != FIONREAD || result < 0 || *waiting_bytes != 0 || !preload_is_remote(fd))
        return result;
    struct stat about;
    if (preload_descriptor_stat(fd, &about) < 0)
        return -1;
    uint64_t offset = (uint64_t)preload_descriptor_seek(fd, 0, SEEK_CUR);
    *waiting_bytes = (int)nt_min(nt_less((uint64_t)about.st_size, offset), INT_MAX);
    return 0;
}

int preload_after_sync(int result, int fd)
{
    return preload_failed_on_remote(result, fd) ? 0 : result;
}

/* A `length` of 0 is to the end. */
static void fetch_ahead(int fd, off_t offset, size_t length)
{
    preload_file *file = offset >= 0 ? preload_file_of(fd) : NULL;
    if (!file)
        return;
    uint64_t left_bytes = nt_less(file->size, (uint64_t)offset);
    preload_step step = preload_step_in();
    size_t bytes = length > 0 ? nt_min(length, left_bytes) : left_bytes;
    if (bytes > 0)
        (void)ntx_mman_prefetch(nt_pages_around(file->address + offset, bytes));
    preload_step_out(step);
    preload_file_release(file);
}

int preload_after_fadvise(int result, int fd, off_t offset, off_t length, int advice)
{
    if (result == 0 && advice == POSIX_FADV_WILLNEED && preload_is_remote(fd))
        fetch_ahead(fd, offset, (size_t)length);
    return result;
}

ssize_t preload_after_readahead(ssize_t result, int fd, off_t offset, size_t length)
{
    if (!preload_failed_on_remote(result, fd))
        return result;
    fetch_ahead(fd, offset, length);
    return 0;
}

PRELOAD_API off_t lseek(int fd, off_t offset, int whence)
{
    return preload_after_lseek(NEXT(lseek)(fd, offset, whence), fd, offset, whence);
}

/* Here and in ioctl, the C library too takes a pointer's worth, whatever the command. */
PRELOAD_API int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return preload_after_fcntl(NEXT(fcntl)(fd, command, argument), fd, command, argument);
}

PRELOAD_API int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return preload_after_ioctl(NEXT(ioctl)(fd, request, argument), fd, request, argument);
}

PRELOAD_API int fsync(int fd)
{
    return preload_after_sync(NEXT(fsync)(fd), fd);
}

PRELOAD_API int fdatasync(int fd)
{
    return preload_after_sync(NEXT(fdatasync)(fd), fd);
}

PRELOAD_API int posix_fadvise(int fd, off_t offset, off_t length, int advice)
{
    int code = NEXT(posix_fadvise)(fd, offset, length, advice);
    return preload_after_fadvise(code, fd, offset, length, advice);
}

PRELOAD_API ssize_t readahead(int fd, off64_t offset, size_t length)
{
    return preload_after_readahead(NEXT(readahead)(fd, offset, length), fd, offset, length);
}

PRELOAD_ALIAS(posix_fadvise64, posix_fadvise);
PRELOAD_ALIAS(lseek64, lseek);
PRELOAD_ALIAS(fcntl64, fcntl);
