#include "frontends/preload/files/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "frontends/preload/files/deliver.h"
#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"

typedef struct destination {
    int fd;
    off_t *offset; /* NULL for the descriptor's own */
} destination;

static ssize_t write_out(const char *bytes, size_t length, size_t place, void *context)
{
    (void)place;
    const destination *to = context;
    if (!to->offset)
        return NEXT(write)(to->fd, bytes, length);
    ssize_t written = NEXT(pwrite)(to->fd, bytes, length, *to->offset);
    *to->offset += written > 0 ? written : 0;
    return written;
}

/* The kernel's calls return once a pipe is full, and a program may count on that to empty the pipe
 * itself. A write would wait, so it gets no more than surely fits. */
static size_t fit_to_pipe(int fd, size_t length)
{
    int waiting_bytes = 0;
    int capacity_bytes = NEXT(fcntl)(fd, F_GETPIPE_SZ);
    if (capacity_bytes < 0 || NEXT(ioctl)(fd, FIONREAD, &waiting_bytes) < 0)
        return length;
    return nt_min(length, waiting_bytes == 0 ? (size_t)capacity_bytes : PIPE_BUF);
}

static ssize_t copy(int from, off_t *offset, destination to, size_t length)
{
    preload_sink sink = {.take = write_out, .context = &to, .is_final = true};
    return preload_deliver(from, offset, fit_to_pipe(to.fd, length), &sink);
}

static bool is_of_type(int fd, mode_t type)
{
    struct stat about;
    return NEXT(fstat)(fd, &about) == 0 && (about.st_mode & S_IFMT) == type;
}

ssize_t preload_after_sendfile(ssize_t result, int to, int from, off_t *offset, size_t length)
{
    if (!preload_failed_on_remote(result, from))
        return result;
    return copy(from, offset, (destination){to, NULL}, length);
}

ssize_t preload_after_splice(ssize_t result, int from, off_t *offset, int to,
                             const off_t *to_offset, size_t length, unsigned flags)
{
    if (!preload_failed_on_remote(result, from) || to_offset || !is_of_type(to, S_IFIFO))
        return result;
    if ((flags & SPLICE_F_NONBLOCK) && poll(&(struct pollfd){to, POLLOUT, 0}, 1, 0) == 0)
        return preload_refuse(EAGAIN);
    return copy(from, offset, (destination){to, NULL}, length);
}

ssize_t preload_after_copy_file_range(ssize_t result, int from, off_t *offset, int to,
                                      off_t *to_offset, size_t length, unsigned flags)
{
    if (!preload_failed_on_remote(result, from) || flags || !is_of_type(to, S_IFREG))
        return result;
    if (NEXT(fcntl)(to, F_GETFL) & O_APPEND)
        return preload_refuse(EBADF);
    return copy(from, offset, (destination){to, to_offset}, length);
}

PRELOAD_API ssize_t sendfile(int to, int from, off_t *offset, size_t length)
{
    ssize_t result = NEXT(sendfile)(to, from, offset, length);
    return preload_after_sendfile(result, to, from, offset, length);
}

PRELOAD_API ssize_t splice(int from, off64_t *offset, int to, off64_t *to_offset, size_t length,
                           unsigned flags)
{
    ssize_t result = NEXT(splice)(from, offset, to, to_offset, length, flags);
    return preload_after_splice(result, from, offset, to, to_offset, length, flags);
}

PRELOAD_API ssize_t copy_file_range(int from, off64_t *offset, int to, off64_t *to_offset,
                                    size_t length, unsigned flags)
{
    ssize_t result = NEXT(copy_file_range)(from, offset, to, to_offset, length, flags);
    return preload_after_copy_file_range(result, from, offset, to, to_offset, length, flags);
}

PRELOAD_ALIAS(sendfile64, sendfile);
