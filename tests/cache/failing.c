#include "tests/cache/failing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

static _Atomic uint64_t calls;
static _Atomic uint64_t first_failing;
static _Atomic uint64_t failing_count;
static _Atomic file_system acting_as;

void fail_calls(uint64_t nth, uint64_t count)
{
    first_failing = 0;
    calls = 0;
    failing_count = count;
    first_failing = nth;
}

bool a_call_failed(void)
{
    return first_failing != 0 && calls >= first_failing;
}

void act_as(file_system kind)
{
    acting_as = kind;
}

static bool fails(int code)
{
    uint64_t call = ++calls;
    uint64_t first = first_failing;
    bool failing = first != 0 && call >= first && call - first < failing_count;
    if (failing)
        errno = code;
    return failing;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types and lists of arguments */
#define DECLARE(type, name, parameters)                                                            \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;

#define WRAP(type, name, failure, code, parameters, arguments)                                     \
    DECLARE(type, name, parameters)                                                                \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(code) ? failure : __real_##name arguments;                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WRAP(void *, malloc, NULL, ENOMEM, (size_t n), (n))
WRAP(void *, calloc, NULL, ENOMEM, (size_t n, size_t size), (n, size))
WRAP(void *, reallocarray, NULL, ENOMEM, (void *p, size_t n, size_t size), (p, n, size))
WRAP(char *, strdup, NULL, ENOMEM, (const char *text), (text))
WRAP(ssize_t, pread, -1, EIO, (int fd, void *p, size_t n, off_t at), (fd, p, n, at))
WRAP(ssize_t, pwrite, -1, ENOSPC, (int fd, const void *p, size_t n, off_t at), (fd, p, n, at))
WRAP(int, fstat, -1, EIO, (int fd, struct stat *s), (fd, s))
WRAP(int, stat, -1, EIO, (const char *path, struct stat *s), (path, s))
WRAP(int, lstat, -1, EIO, (const char *path, struct stat *s), (path, s))
WRAP(int, fstatat, -1, EIO, (int fd, const char *path, struct stat *s, int f), (fd, path, s, f))
WRAP(int, statvfs, -1, EIO, (const char *path, struct statvfs *s), (path, s))
WRAP(int, mkdir, -1, ENOSPC, (const char *path, mode_t mode), (path, mode))
WRAP(int, unlink, -1, EIO, (const char *path), (path))
WRAP(int, link, -1, ENOSPC, (const char *from, const char *to), (from, to))
WRAP(int, rename, -1, ENOSPC, (const char *from, const char *to), (from, to))
WRAP(int, renameat2, -1, EINVAL, (int a, const char *from, int b, const char *to, unsigned f),
     (a, from, b, to, f))
WRAP(int, ftruncate, -1, EFBIG, (int fd, off_t size), (fd, size))
WRAP(int, memfd_create, -1, EMFILE, (const char *name, unsigned f), (name, f))
WRAP(off_t, lseek, -1, EIO, (int fd, off_t at, int whence), (fd, at, whence))
WRAP(DIR *, opendir, NULL, EMFILE, (const char *path), (path))
DECLARE(int, open, (const char *path, int flags, ...))
DECLARE(int, fcntl, (int fd, int command, ...))
DECLARE(int, fallocate, (int fd, int mode, off_t at, off_t length))
DECLARE(int, statfs, (const char *path, struct statfs *status))
/* clang-format on */

int __wrap_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails(EMFILE) ? -1 : __real_open(path, flags, mode);
}

int __wrap_fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (acting_as == IGNORES_LOCKS && command == F_OFD_SETLK)
        return 0;
    return fails(ENOLCK) ? -1 : __real_fcntl(fd, command, argument);
}

int __wrap_fallocate(int fd, int mode, off_t at, off_t length)
{
    if (acting_as == CANNOT_PUNCH) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (acting_as != PUNCHES_WITH_ZEROS)
        return fails(EIO) ? -1 : __real_fallocate(fd, mode, at, length);
    void *zeros = __real_calloc(1, (size_t)length);
    ssize_t written = __real_pwrite(fd, zeros, (size_t)length, at);
    free(zeros);
    return written == length ? 0 : -1;
}

int __wrap_statfs(const char *path, struct statfs *status)
{
    int result = fails(EIO) ? -1 : __real_statfs(path, status);
    if (acting_as == IS_NFS)
        status->f_type = 0x6969;
    return result;
}
