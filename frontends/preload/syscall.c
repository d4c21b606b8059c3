/* syscall, by which libuv, Rust and some allocators make the calls that the C library lacks or that
 * they mean to go around. Each is served as the function of its name is.
 *
 * Nothing here calls such a function, or its NEXT: another library may have built that on syscall.
 * Allocators come here before any constructor, so dlsym is out of bounds too. */
#include "common/syscall.h"

#include <fcntl.h>

#include "frontends/preload/files/control.h"
#include "frontends/preload/files/copy.h"
#include "frontends/preload/files/files.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/names.h"
#include "frontends/preload/files/open.h"
#include "frontends/preload/files/read.h"
#include "frontends/preload/files/stat.h"
#include "frontends/preload/memory/map.h"
#include "frontends/preload/memory/output.h"
#include "frontends/preload/memory/write.h"

/* An argument, as each of the types that it may have. Both machines are little-endian. */
typedef union argument {
    long word;
    int i;
    unsigned u;
    size_t size;
    off_t offset;
    void *pointer;
} argument;

enum {
    MAX_ARGUMENTS = 6
};

static long ask_kernel(long number, const argument *a)
{
    return nt_syscall6(number, a[0].word, a[1].word, a[2].word, a[3].word, a[4].word, a[5].word);
}

/* ---- Paths */

/* The start of openat2's struct open_how. */
typedef struct open_request {
    uint64_t flags;
    uint64_t mode;
    uint64_t resolve;
} open_request;

static long after_openat2(int result, int directory, const char *path, const open_request *how)
{
    /* A URL lies outside whatever `resolve` confines the path to. The kernel has read `how` if it
     * came as far as these errors. */
    if (result >= 0 || (errno != ENOENT && errno != ENXIO) || how->resolve != 0)
        return result;
    return preload_open_instead(result, directory, path, (int)how->flags);
}

static long serve_path(long number, const argument *a)
{
    long result = ask_kernel(number, a);
    switch (number) {
#ifdef SYS_open
    case SYS_open:
        return preload_open_instead((int)result, AT_FDCWD, a[0].pointer, a[1].i);
    case SYS_creat:
        return preload_open_instead((int)result, AT_FDCWD, a[0].pointer, O_WRONLY);
    case SYS_stat:
        return preload_after_stat((int)result, AT_FDCWD, a[0].pointer, a[1].pointer, 0);
    case SYS_lstat:
        return preload_after_stat((int)result, AT_FDCWD, a[0].pointer, a[1].pointer,
                                  AT_SYMLINK_NOFOLLOW);
    case SYS_access:
        return preload_after_access((int)result, AT_FDCWD, a[0].pointer, a[1].i, 0);
#endif
    case SYS_openat:
        return preload_open_instead((int)result, a[0].i, a[1].pointer, a[2].i);
    case SYS_openat2:
        return after_openat2((int)result, a[0].i, a[1].pointer, a[2].pointer);
    case SYS_newfstatat:
        return preload_after_stat((int)result, a[0].i, a[1].pointer, a[2].pointer, a[3].i);
    case SYS_statx:
        return preload_after_statx((int)result, a[0].i, a[1].pointer, a[4].pointer, a[2].i);
    case SYS_faccessat:
        return preload_after_access((int)result, a[0].i, a[1].pointer, a[2].i, 0);
    case SYS_faccessat2:
        return preload_after_access((int)result, a[0].i, a[1].pointer, a[2].i, a[3].i);
    case SYS_truncate:
        return preload_failed_on_url(result, AT_FDCWD, a[0].pointer, true) ? preload_refuse(EROFS)
                                                                           : result;
    case SYS_listxattr:
        return preload_missed_file(result, AT_FDCWD, a[0].pointer, true) ? 0 : result;
    default: /* getxattr */
        return preload_missed_file(result, AT_FDCWD, a[0].pointer, true) ? preload_refuse(ENODATA)
                                                                         : result;
    }
}

/* ---- Descriptors */

static long serve_descriptor(long number, const argument *a)
{
    int fd = a[0].i;
    long result = ask_kernel(number, a);
    switch (number) {
    case SYS_fstat:
        return preload_after_stat((int)result, fd, "", a[1].pointer, 0);
    case SYS_lseek:
        return preload_after_lseek(result, fd, a[1].offset, a[2].i);
    case SYS_fcntl:
        return preload_after_fcntl((int)result, fd, a[1].i, a[2].pointer);
    case SYS_ioctl:
        return preload_after_ioctl((int)result, fd, a[1].u, a[2].pointer);
    case SYS_fadvise64:
        return preload_after_fadvise((int)result, fd, a[1].offset, a[2].offset, a[3].i);
    case SYS_readahead:
        return preload_after_readahead(result, fd, a[1].offset, a[2].size);
    case SYS_sendfile:
        return preload_after_sendfile(result, fd, a[1].i, a[2].pointer, a[3].size);
    case SYS_splice:
        return preload_after_splice(result, fd, a[1].pointer, a[2].i, a[3].pointer, a[4].size,
                                    a[5].u);
    case SYS_copy_file_range:
        return preload_after_copy_file_range(result, fd, a[1].pointer, a[2].i, a[3].pointer,
                                             a[4].size, a[5].u);
    case SYS_flistxattr:
        return result > 0 && preload_is_remote(fd) ? 0 : result;
    default: /* fsync, fdatasync */
        return preload_after_sync((int)result, fd);
    }
}

/* ---- Reading and writing */

static long serve_read(long number, const argument *a)
{
    bool is_plain = number == SYS_read || number == SYS_pread64;
    struct iovec only = {a[1].pointer, a[2].size};
    const struct iovec *parts = is_plain ? &only : a[1].pointer;
    int count = is_plain ? 1 : a[2].i;
    off_t offset = a[3].offset;
    bool is_at_position = number == SYS_read || number == SYS_readv ||
                          (number == SYS_preadv2 && offset == PRELOAD_AT_POSITION);
    if (!preload_make_all_writable(parts, (size_t)count))
        return -1;
    return preload_readv_instead(ask_kernel(number, a), a[0].i, parts, count,
                                 is_at_position ? NULL : &offset);
}

static ssize_t kernel_pwritev2(int fd, const struct iovec *parts, int count, off_t offset,
                               int flags)
{
    return nt_syscall(SYS_pwritev2, fd, parts, count, offset, 0, flags);
}

static long serve_write(long number, const argument *a)
{
    bool is_plain = number == SYS_write || number == SYS_pwrite64;
    struct iovec only = {a[1].pointer, a[2].size};
    const struct iovec *parts = is_plain ? &only : a[1].pointer;
    int count = is_plain ? 1 : a[2].i;
    off_t offset = number == SYS_write || number == SYS_writev ? PRELOAD_AT_POSITION : a[3].offset;
    bool is_invalid = offset < 0 && (number == SYS_pwrite64 || number == SYS_pwritev);
    if (is_invalid || !preload_any_is_remote(parts, (size_t)count))
        return preload_after_write(a[0].i, ask_kernel(number, a));
    int flags = number == SYS_pwritev2 ? a[5].i : 0;
    return preload_after_write(
        a[0].i, preload_write_remote(kernel_pwritev2, a[0].i, parts, count, offset, flags));
}

/* ---- Memory */

static long serve_memory(long number, const argument *a)
{
    void *address = a[0].pointer;
    size_t length = a[1].size;
    switch (number) {
    case SYS_mmap:
        return (long)preload_mmap(address, length, a[2].i, a[3].i, a[4].i, a[5].offset);
    case SYS_munmap:
        return preload_munmap(address, length);
    case SYS_mremap:
        return (long)preload_mremap(address, length, a[2].size, a[3].i, a[4].pointer);
    case SYS_mprotect:
        return preload_mprotect(address, length, a[2].i);
    case SYS_pkey_mprotect:
        return preload_pkey_mprotect(address, length, a[2].i, a[3].i);
    case SYS_madvise:
        return preload_madvise(address, length, a[2].i);
    case SYS_mlock:
        return preload_mlock(address, length);
    case SYS_mlock2:
        return preload_mlock2(address, length, a[2].u);
    case SYS_munlock:
        return preload_munlock(address, length);
    case SYS_mlockall:
        return preload_mlockall(a[0].i);
    default: /* munlockall */
        return preload_munlockall();
    }
}

/* ---- The entry */

typedef long server(long number, const argument *a);

static server *const servers[] = {
#ifdef SYS_open
    [SYS_open] = serve_path,
    [SYS_creat] = serve_path,
    [SYS_stat] = serve_path,
    [SYS_lstat] = serve_path,
    [SYS_access] = serve_path,
#endif
    [SYS_openat] = serve_path,
    [SYS_openat2] = serve_path,
    [SYS_newfstatat] = serve_path,
    [SYS_statx] = serve_path,
    [SYS_faccessat] = serve_path,
    [SYS_faccessat2] = serve_path,
    [SYS_truncate] = serve_path,
    [SYS_listxattr] = serve_path,
    [SYS_getxattr] = serve_path,
    [SYS_fstat] = serve_descriptor,
    [SYS_lseek] = serve_descriptor,
    [SYS_fcntl] = serve_descriptor,
    [SYS_ioctl] = serve_descriptor,
    [SYS_fadvise64] = serve_descriptor,
    [SYS_readahead] = serve_descriptor,
    [SYS_sendfile] = serve_descriptor,
    [SYS_splice] = serve_descriptor,
    [SYS_copy_file_range] = serve_descriptor,
    [SYS_flistxattr] = serve_descriptor,
    [SYS_fsync] = serve_descriptor,
    [SYS_fdatasync] = serve_descriptor,
    [SYS_read] = serve_read,
    [SYS_pread64] = serve_read,
    [SYS_readv] = serve_read,
    [SYS_preadv] = serve_read,
    [SYS_preadv2] = serve_read,
    [SYS_write] = serve_write,
    [SYS_pwrite64] = serve_write,
    [SYS_writev] = serve_write,
    [SYS_pwritev] = serve_write,
    [SYS_pwritev2] = serve_write,
    [SYS_mmap] = serve_memory,
    [SYS_munmap] = serve_memory,
    [SYS_mremap] = serve_memory,
    [SYS_mprotect] = serve_memory,
    [SYS_pkey_mprotect] = serve_memory,
    [SYS_madvise] = serve_memory,
    [SYS_mlock] = serve_memory,
    [SYS_mlock2] = serve_memory,
    [SYS_munlock] = serve_memory,
    [SYS_mlockall] = serve_memory,
    [SYS_munlockall] = serve_memory,
};

/* Like the C library's, it takes six arguments whatever it was given. Both machines pass them to a
 * variadic function as to any other. */
PRELOAD_API long preload_syscall(long number, long a, long b, long c, long d, long e,
                                 long f) __asm__("syscall");

long preload_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if ((unsigned long)number >= NT_COUNT_OF(servers) || !servers[number])
        return nt_syscall6(number, a, b, c, d, e, f);
    return servers[number](number, (argument[MAX_ARGUMENTS]){{a}, {b}, {c}, {d}, {e}, {f}});
}
