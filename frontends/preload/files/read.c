#include "frontends/preload/files/read.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "frontends/preload/files/deliver.h"
#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/memory/memory.h"
#include "frontends/preload/memory/output.h"

/* What fortified programs call. */
ssize_t __read_chk(int fd, void *into, size_t length, size_t size);
ssize_t __pread_chk(int fd, void *into, size_t length, off_t offset, size_t size);
__typeof__(__pread_chk) __pread64_chk;

/* A place in the program's buffers. */
typedef struct cursor {
    const struct iovec *first;
    const struct iovec *part;
    size_t used;
} cursor;

static ssize_t scatter(const char *bytes, size_t length, size_t place, void *context)
{
    cursor *at = context;
    if (place == 0)
        *at = (cursor){at->first, at->first, 0};
    for (size_t done = 0; done < length;) {
        while (at->used == at->part->iov_len)
            *at = (cursor){at->first, at->part + 1, 0};
        size_t count = nt_min(length - done, at->part->iov_len - at->used);
        memcpy((char *)at->part->iov_base + at->used, bytes + done, count);
        at->used += count;
        done += count;
    }
    return (ssize_t)length;
}

ssize_t preload_readv_instead(ssize_t result, int fd, const struct iovec *parts, int count,
                              off_t *offset)
{
    if (!preload_failed_on_remote(result, fd))
        return result;
    if (count < 0 || count > IOV_MAX)
        return preload_refuse(EINVAL);
    ssize_t length = 0;
    for (int i = 0; i < count; i++) {
        if (__builtin_add_overflow(length, parts[i].iov_len, &length))
            return preload_refuse(EINVAL);
        if (!parts[i].iov_base && parts[i].iov_len > 0)
            return preload_refuse(EFAULT);
    }
    preload_sink sink = {.take = scatter, .context = &(cursor){.first = parts}};
    return preload_deliver(fd, offset, (size_t)length, &sink);
}

ssize_t preload_read_instead(ssize_t result, int fd, void *into, size_t length, off_t *offset)
{
    return result >= 0
               ? result
               : preload_readv_instead(result, fd, &(struct iovec){into, length}, 1, offset);
}

PRELOAD_API ssize_t read(int fd, void *into, size_t length)
{
    if (!preload_make_writable(into, length))
        return -1;
    if (preload_deliver_lent(fd, NULL, into, length))
        return (ssize_t)length;
    return preload_read_instead(NEXT(read)(fd, into, length), fd, into, length, NULL);
}

PRELOAD_API ssize_t __read_chk(int fd, void *into, size_t length, size_t size)
{
    if (!preload_make_writable(into, length))
        return -1;
    if (length <= size && preload_deliver_lent(fd, NULL, into, length))
        return (ssize_t)length;
    return preload_read_instead(NEXT(__read_chk)(fd, into, length, size), fd, into, length, NULL);
}

PRELOAD_API ssize_t pread(int fd, void *into, size_t length, off_t offset)
{
    if (!preload_make_writable(into, length))
        return -1;
    if (preload_deliver_lent(fd, &offset, into, length))
        return (ssize_t)length;
    ssize_t result = NEXT(pread)(fd, into, length, offset);
    return preload_read_instead(result, fd, into, length, &offset);
}

PRELOAD_API ssize_t __pread_chk(int fd, void *into, size_t length, off_t offset, size_t size)
{
    if (!preload_make_writable(into, length))
        return -1;
    if (length <= size && preload_deliver_lent(fd, &offset, into, length))
        return (ssize_t)length;
    ssize_t result = NEXT(__pread_chk)(fd, into, length, offset, size);
    return preload_read_instead(result, fd, into, length, &offset);
}

PRELOAD_API ssize_t readv(int fd, const struct iovec *parts, int count)
{
    if (!preload_make_all_writable(parts, (size_t)count))
        return -1;
    return preload_readv_instead(NEXT(readv)(fd, parts, count), fd, parts, count, NULL);
}

PRELOAD_API ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!preload_make_all_writable(parts, (size_t)count))
        return -1;
    ssize_t result = NEXT(preadv)(fd, parts, count, offset);
    return preload_readv_instead(result, fd, parts, count, &offset);
}

PRELOAD_API ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    if (!preload_make_all_writable(parts, (size_t)count))
        return -1;
    ssize_t result = NEXT(preadv2)(fd, parts, count, offset, flags);
    return preload_readv_instead(result, fd, parts, count, offset == -1 ? NULL : &offset);
}

PRELOAD_ALIAS(pread64, pread);
PRELOAD_ALIAS(__pread64_chk, __pread_chk);
PRELOAD_ALIAS(preadv64, preadv);
PRELOAD_ALIAS(preadv64v2, preadv2);
