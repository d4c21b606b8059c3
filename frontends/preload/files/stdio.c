/* stdio. glibc's streams reach the kernel where no preload can see them, but they do so through a
 * table of functions, which it exports. We put ours in three of its slots. So every FILE stays
 * glibc's own, and stdin, fdopen, wide streams and std::cin need nothing more.
 *
 * fopencookie would not do: it cannot make over a FILE that the program already holds. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "frontends/preload/files/deliver.h"
#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/open.h"
#include "frontends/preload/files/read.h"
#include "frontends/preload/memory/memory.h"

ssize_t _IO_file_read(FILE *stream, void *into, ssize_t length);
off_t _IO_file_seek(FILE *stream, off_t offset, int whence);
int _IO_file_stat(FILE *stream, void *about);

enum {
    TABLE_SLOTS = 21 /* of struct _IO_jump_t, which is part of glibc's ABI */
};

static ssize_t on_read(FILE *stream, void *into, ssize_t length)
{
    if (!preload_make_writable(into, (size_t)length))
        return -1;
    if (preload_deliver_lent(stream->_fileno, NULL, into, (size_t)length))
        return length;
    ssize_t result = _IO_file_read(stream, into, length);
    return preload_read_instead(result, stream->_fileno, into, (size_t)length, NULL);
}

static off_t on_seek(FILE *stream, off_t offset, int whence)
{
    off_t result = _IO_file_seek(stream, offset, whence);
    return preload_failed_on_remote(result, stream->_fileno)
               ? preload_descriptor_seek(stream->_fileno, offset, whence)
               : result;
}

static int on_stat(FILE *stream, void *about)
{
    int result = _IO_file_stat(stream, about);
    return result == 0 && S_ISSOCK(((struct stat *)about)->st_mode) &&
                   preload_is_remote(stream->_fileno)
               ? preload_descriptor_stat(stream->_fileno, about)
               : result;
}

/* Whether the loader has made the page that holds `slot` read-only. */
static int is_protected(struct dl_phdr_info *object, size_t size, void *slot)
{
    (void)size;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uint64_t start = object->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_GNU_RELRO && (uintptr_t)slot >= start &&
            (uintptr_t)slot < nt_round_down(start + part->p_memsz, (uint64_t)getpagesize()))
            return 1;
    }
    return 0;
}

typedef void function(void);

/* Finds each slot by what it holds, so a table of another layout is left alone. */
static bool hook_table(const char *name)
{
    const struct {
        function *theirs;
        function *ours;
    } hooks[] = {{(function *)_IO_file_read, (function *)on_read},
                 {(function *)_IO_file_seek, (function *)on_seek},
                 {(function *)_IO_file_stat, (function *)on_stat}};
    function **table = dlsym(RTLD_DEFAULT, name);
    if (!table)
        return false;
    char *pages = (char *)table - (uintptr_t)table % (uintptr_t)getpagesize();
    size_t bytes = (size_t)((char *)(table + TABLE_SLOTS) - pages);
    bool was_protected = dl_iterate_phdr(is_protected, table);
    if (was_protected && NEXT(mprotect)(pages, bytes, PROT_READ | PROT_WRITE) < 0)
        return false;

    size_t hooked = 0;
    for (function **slot = table; slot < table + TABLE_SLOTS; slot++) {
        for (size_t i = 0; i < NT_COUNT_OF(hooks); i++) {
            if (*slot == hooks[i].theirs) {
                *slot = hooks[i].ours;
                hooked++;
            }
        }
    }
    if (was_protected)
        NEXT(mprotect)(pages, bytes, PROT_READ);
    return hooked == NT_COUNT_OF(hooks);
}

static bool is_hooked;

static void hook_tables(void)
{
    int saved_errno = errno;
    preload_enter();
    is_hooked = hook_table("_IO_file_jumps") && hook_table("_IO_wfile_jumps");
    preload_leave();
    errno = saved_errno;
}

/* Also from fopen, which another library's constructor may call before ours has run. */
__attribute__((constructor)) static void ensure_hooks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hook_tables);
}

/* A descriptor for a stream that the real call could not open; or -1. */
static int open_for_stream(const char *path, const char *mode)
{
    size_t length = strcspn(mode, ",");
    int flags = (mode[0] != 'r' || memchr(mode, '+', length) ? O_RDWR : O_RDONLY) |
                (memchr(mode, 'e', length) ? O_CLOEXEC : 0);
    int fd = preload_open_instead(-1, AT_FDCWD, path, flags);
    if (fd >= 0)
        ensure_hooks();
    if (fd < 0 || is_hooked)
        return fd;
    close(fd);
    ntx_log(NT_LOG_ALWAYS, "cannot read a remote file through the stdio of this C library");
    return preload_refuse(EIO);
}

PRELOAD_API FILE *fopen(const char *path, const char *mode)
{
    FILE *stream = NEXT(fopen)(path, mode);
    int fd = stream ? -1 : open_for_stream(path, mode);
    if (fd < 0)
        return stream;
    stream = fdopen(fd, "r");
    if (!stream)
        close(fd);
    return stream;
}

/* Makes `stream` a stream on `fd`, under the number that it has, and closes `fd`. */
static FILE *reopen_on(int fd, FILE *stream)
{
    int flags = NEXT(fcntl)(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
    if (fd == fileno(stream)) /* the program had closed it, and freopen is about to */
        fd = NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, 0);
    stream = NEXT(freopen)("/dev/null", "r", stream);
    if (stream && dup3(fd, fileno(stream), flags) < 0)
        stream = NULL;
    close(fd);
    return stream;
}

/* A real call that fails closes the stream, so here we must look first. */
PRELOAD_API FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    int saved_errno = errno;
    char own[sizeof "/proc/self/fd/2147483647"];
    snprintf(own, sizeof own, "/proc/self/fd/%d", fileno(stream));
    const char *name = path ? path : own;

    /* As open would fail, but with no effect on a device or a FIFO. */
    struct stat about;
    bool is_found = NEXT(stat)(name, &about) == 0;
    if (is_found)
        errno = S_ISSOCK(about.st_mode) ? ENXIO : 0;
    int real_errno = errno;
    int fd = open_for_stream(name, mode);
    if (fd >= 0)
        return reopen_on(fd, stream);

    int our_errno = errno;
    errno = saved_errno;
    stream = NEXT(freopen)(path, mode, stream);
    if (!stream && our_errno != real_errno)
        errno = our_errno;
    return stream;
}

PRELOAD_ALIAS(fopen64, fopen);
PRELOAD_ALIAS(freopen64, freopen);
