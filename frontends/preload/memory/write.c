#include "frontends/preload/memory/write.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "frontends/preload/files/files.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/memory/output.h"

#undef fwrite_unlocked

enum {
    SMALL_BYTES = 2048 /* to copy this much costs less than to borrow it */
};

/* A remote file is open only to read, which the socket that stands for it does not know. */
ssize_t preload_after_write(int fd, ssize_t result)
{
    if (result < 0 && (errno == ENOTCONN || errno == ESPIPE) && !preload_is_inside() &&
        preload_is_remote(fd))
        errno = EBADF;
    return result;
}

typedef struct file_output {
    preload_output output;
    __typeof__(pwritev2) *put;
    off_t offset;
    int flags;
} file_output;

static ssize_t put_in_file(const preload_output *output, const struct iovec *slice, size_t count,
                           size_t done)
{
    const file_output *file = NT_CONTAINER_OF(output, const file_output, output);
    off_t offset =
        file->offset == PRELOAD_AT_POSITION ? PRELOAD_AT_POSITION : file->offset + (off_t)done;
    return file->put(output->fd, slice, (int)count, offset, file->flags);
}

ssize_t preload_write_remote(__typeof__(pwritev2) *put, int fd, const struct iovec *buffers,
                             int count, off_t offset, int flags)
{
    file_output file = {{.put = put_in_file, .fd = fd}, put, offset, flags};
    return preload_output_write(&file.output, buffers, (size_t)count);
}

static ssize_t write_remote(int fd, const struct iovec *buffers, int count, off_t offset, int flags)
{
    return preload_write_remote(NEXT(pwritev2), fd, buffers, count, offset, flags);
}

static ssize_t write_one(int fd, const void *bytes, size_t length, off_t offset)
{
    return write_remote(fd, &(struct iovec){(void *)bytes, length}, 1, offset, 0);
}

typedef struct pipe_output {
    preload_output output;
    unsigned flags;
} pipe_output;

static ssize_t put_in_pipe(const preload_output *output, const struct iovec *slice, size_t count,
                           size_t done)
{
    (void)done;
    const pipe_output *pipe = NT_CONTAINER_OF(output, const pipe_output, output);
    return NEXT(vmsplice)(output->fd, slice, count, pipe->flags);
}

typedef struct stream_output {
    preload_output output;
    FILE *stream;
} stream_output;

static ssize_t put_in_stream(const preload_output *output, const struct iovec *slice, size_t count,
                             size_t done)
{
    (void)count;
    (void)done;
    FILE *stream = NT_CONTAINER_OF(output, const stream_output, output)->stream;
    return (ssize_t)NEXT(fwrite_unlocked)(slice->iov_base, 1, slice->iov_len, stream);
}

/* stdio gives what does not fit its buffer straight to the kernel, where we cannot see it. */
static size_t fwrite_remote(const void *items, size_t size, size_t count, FILE *stream)
{
    size_t length = size * count;
    if (length <= SMALL_BYTES) {
        char copy[SMALL_BYTES];
        return NEXT(fwrite_unlocked)(memcpy(copy, items, length), size, count, stream);
    }
    stream_output to = {{.put = put_in_stream, .fd = -1}, stream};
    ssize_t put = preload_output_write(&to.output, &(struct iovec){(void *)items, length}, 1);
    if ((size_t)put != length)
        stream->_flags |= _IO_ERR_SEEN;
    return put > 0 ? (size_t)put / size : 0;
}

static void unlock_stream(void *stream)
{
    funlockfile(stream);
}

static void fwrite_remote_locked(const void *items, size_t size, size_t *count, FILE *stream)
{
    flockfile(stream);
    pthread_cleanup_push(unlock_stream, stream);
    *count = fwrite_remote(items, size, *count, stream);
    pthread_cleanup_pop(true);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PRELOAD_API ssize_t write(int fd, const void *bytes, size_t length)
{
    return preload_after_write(fd, preload_has_remote(bytes, length)
                                       ? write_one(fd, bytes, length, PRELOAD_AT_POSITION)
                                       : NEXT(write)(fd, bytes, length));
}

PRELOAD_API ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    return preload_after_write(fd, offset >= 0 && preload_has_remote(bytes, length)
                                       ? write_one(fd, bytes, length, offset)
                                       : NEXT(pwrite)(fd, bytes, length, offset));
}

PRELOAD_API ssize_t writev(int fd, const struct iovec *buffers, int count)
{
    return preload_after_write(fd, preload_any_is_remote(buffers, (size_t)count)
                                       ? write_remote(fd, buffers, count, PRELOAD_AT_POSITION, 0)
                                       : NEXT(writev)(fd, buffers, count));
}

PRELOAD_API ssize_t pwritev(int fd, const struct iovec *buffers, int count, off_t offset)
{
    return preload_after_write(fd, offset >= 0 && preload_any_is_remote(buffers, (size_t)count)
                                       ? write_remote(fd, buffers, count, offset, 0)
                                       : NEXT(pwritev)(fd, buffers, count, offset));
}

PRELOAD_API ssize_t pwritev2(int fd, const struct iovec *buffers, int count, off_t offset,
                             int flags)
{
    return preload_after_write(fd, preload_any_is_remote(buffers, (size_t)count)
                                       ? write_remote(fd, buffers, count, offset, flags)
                                       : NEXT(pwritev2)(fd, buffers, count, offset, flags));
}

PRELOAD_ALIAS(pwrite64, pwrite);
PRELOAD_ALIAS(pwritev64, pwritev);
PRELOAD_ALIAS(pwritev64v2, pwritev2);

PRELOAD_API ssize_t vmsplice(int fd, const struct iovec *buffers, size_t count, unsigned flags)
{
    int pipe_bytes = preload_any_is_remote(buffers, count) ? fcntl(fd, F_GETPIPE_SZ) : 0;
    if (pipe_bytes > 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY) {
        pipe_output pipe = {{put_in_pipe, fd, (size_t)pipe_bytes}, flags};
        return preload_output_write(&pipe.output, buffers, count);
    }
    if (pipe_bytes > 0 && !preload_make_all_writable(buffers, count))
        return -1;
    return NEXT(vmsplice)(fd, buffers, count, flags);
}

PRELOAD_API size_t fwrite(const void *items, size_t size, size_t count, FILE *stream)
{
    if (!preload_has_remote(items, size * count))
        return NEXT(fwrite)(items, size, count, stream);
    fwrite_remote_locked(items, size, &count, stream);
    return count;
}

PRELOAD_API size_t fwrite_unlocked(const void *items, size_t size, size_t count, FILE *stream)
{
    return preload_has_remote(items, size * count)
               ? fwrite_remote(items, size, count, stream)
               : NEXT(fwrite_unlocked)(items, size, count, stream);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
