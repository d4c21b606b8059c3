/* A library that builds the C library's functions on syscall, as libuv and tcmalloc do. In front of
 * the preload, it turns any program into one that makes its calls that way. */
#include <linux/fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

long syscall(long number, ...);

#define DEFINE(name, value)                                                                        \
    __attribute__((visibility("default"))) long via_##name(long a, long b, long c, long d, long e, \
                                                           long f) __asm__(#name);                 \
    long via_##name(long a, long b, long c, long d, long e, long f)                                \
    {                                                                                              \
        (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;                                      \
        return value;                                                                              \
    }
#define AS(name, call) DEFINE(name, syscall(SYS_##call, a, b, c, d, e, f))
#define SAME(name) AS(name, name)

static long open_with_how(long directory, long path, int flags, unsigned mode)
{
    struct open_how how = {.flags = (unsigned)flags};
    if (flags & (O_CREAT | __O_TMPFILE))
        how.mode = mode;
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

#ifdef SYS_open
SAME(open)
SAME(access)
AS(stat64, stat)
AS(lstat64, lstat)
#endif
DEFINE(open64, syscall(SYS_openat, AT_FDCWD, a, b, c))
DEFINE(openat64, open_with_how(a, b, (int)c, (unsigned)d))
AS(fstat64, fstat)
AS(fstatat64, newfstatat)
AS(faccessat, faccessat2)
AS(truncate64, truncate)
SAME(statx)
SAME(listxattr)
SAME(flistxattr)
SAME(getxattr)

AS(lseek64, lseek)
AS(fcntl64, fcntl)
AS(sendfile64, sendfile)
AS(posix_fadvise64, fadvise64)
SAME(ioctl)
SAME(fsync)
SAME(splice)
SAME(copy_file_range)

SAME(read)
SAME(pread64)
SAME(readv)
DEFINE(preadv64v2, syscall(SYS_preadv2, a, b, c, d, 0, e))
SAME(write)
AS(pwrite, pwrite64)
SAME(writev)
SAME(pwritev)
DEFINE(pwritev2, syscall(SYS_pwritev2, a, b, c, d, 0, e))

SAME(mmap)
SAME(munmap)
SAME(mremap)
SAME(mprotect)
SAME(madvise)
SAME(mlock)
SAME(mlock2)
SAME(munlock)
