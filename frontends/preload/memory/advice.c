/* mprotect, madvise and mlock. The kernel must never act on our pages by itself: it would open up
 * blocks that are not there yet, or hand them to a child, and those would read as zeros.
 *
 * msync and mincore need no help. */
#include <errno.h>
#include <sys/mman.h>

#include "common/syscall.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/memory/map.h"
#include "private/preload.h"

/* Advice that older headers lack. */
enum {
    POPULATE_READ = 22,
    POPULATE_WRITE = 23,
    DONTNEED_LOCKED = 24
};

/* Does to remote pages what a system call does to others. False with errno. */
typedef bool action(nt_span pages, int argument);

static bool refuse(int code)
{
    errno = code;
    return false;
}

static bool ask_kernel(long call, nt_span pages, int argument)
{
    return nt_syscall(call, pages.first, nt_span_count(pages), argument) == 0;
}

/* Makes a system call that takes a range and one more argument, with `act` in its place for the
 * remote parts. As in the kernel, a failure leaves the parts before it done; but madvise goes on
 * past a hole, and fails at the end. */
static int call_by_parts(long call, action *act, const void *address, size_t length, int argument)
{
    nt_span rest = nt_pages_around(address, length);
    if (nt_span_is_empty(preload_first_remote(rest)))
        return (int)nt_syscall(call, address, length, argument);
    bool has_hole = false;
    while (!nt_span_is_empty(rest)) {
        nt_span remote = preload_first_remote(rest);
        bool is_remote = nt_span_has(remote, rest.first);
        nt_span other = {rest.first, nt_span_is_empty(remote) ? rest.end : remote.first};
        if (is_remote ? !act(remote, argument) : !ask_kernel(call, other, argument)) {
            if (is_remote || call != SYS_madvise || errno != ENOMEM)
                return -1;
            has_hole = true;
        }
        rest.first = is_remote ? remote.end : other.end;
    }
    return has_hole ? preload_refuse(ENOMEM) : 0;
}

/* The same for a call that the kernel refuses unless its address starts a page. */
static int call_by_pages(long call, action *act, void *address, size_t length, int argument)
{
    return preload_is_page_aligned(address) ? call_by_parts(call, act, address, length, argument)
                                            : (int)nt_syscall(call, address, length, argument);
}

static bool protect(nt_span pages, int protection)
{
    if (protection & ~(PROT_READ | PROT_WRITE))
        return refuse(protection & PROT_EXEC ? EACCES : EINVAL);
    nt_status status =
        PRELOAD_PAGER_CALL(ntx_mman_protect(pages, preload_plain_protection(protection)));
    return status == NT_ERR_DENIED ? refuse(EACCES) : preload_memory_check(status, ENOMEM);
}

static bool advise(nt_span pages, int advice)
{
    switch (advice) {
    case MADV_WILLNEED:
    case POPULATE_READ:
        return preload_memory_check(PRELOAD_PAGER_CALL(ntx_mman_prefetch(pages)), EAGAIN);
    case POPULATE_WRITE:
        return preload_make_writable(nt_pages_start(pages), nt_span_count(pages));
    case MADV_DONTNEED:
    case DONTNEED_LOCKED:
        return preload_memory_check(PRELOAD_PAGER_CALL(ntx_mman_discard(pages)), EIO);
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_DONTFORK:
    case MADV_DOFORK:
    case MADV_MERGEABLE:
    case MADV_UNMERGEABLE:
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    case MADV_KEEPONFORK:
    case MADV_COLD:
    case MADV_PAGEOUT:
        return true; /* none changes a byte */
    default:
        return refuse(advice == MADV_REMOVE ? EACCES : EINVAL);
    }
}

static bool unlock(nt_span pages, int unused)
{
    (void)unused;
    return preload_memory_check(PRELOAD_PAGER_CALL(ntx_mman_unlock(pages)), EAGAIN) &&
           ask_kernel(SYS_munlock, pages, 0);
}

static bool lock(nt_span pages, int flags)
{
    /* This fetches nothing, so RLIMIT_MEMLOCK has its say first. */
    if (!ask_kernel(SYS_mlock2, pages, flags | (int)MLOCK_ONFAULT))
        return false;
    if (flags & (int)MLOCK_ONFAULT)
        return true;
    bool is_locked = false;
    if (!preload_memory_check(PRELOAD_PAGER_CALL(ntx_mman_lock(pages, &is_locked)), EAGAIN))
        return false;
    return ask_kernel(is_locked ? SYS_mlock : SYS_munlock, pages, 0);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PRELOAD_API int mprotect(void *address, size_t length, int protection)
{
    ntx_large_note_altered(address);
    return call_by_pages(SYS_mprotect, protect, address, length, protection);
}

PRELOAD_API int pkey_mprotect(void *address, size_t length, int protection, int key)
{
    if (key == -1)
        return preload_mprotect(address, length, protection);
    ntx_large_note_altered(address);
    if (!preload_has_remote(address, length))
        return (int)nt_syscall(SYS_pkey_mprotect, address, length, protection, key);
    errno = EINVAL; /* the next block to arrive would not have the key */
    return -1;
}

PRELOAD_API int madvise(void *address, size_t length, int advice)
{
    if (advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP)
        ntx_large_note_altered(address);
    return call_by_pages(SYS_madvise, advise, address, length, advice);
}

PRELOAD_API int posix_madvise(void *address, size_t length, int advice)
{
    /* Unlike Linux's, POSIX's DONTNEED loses no write. */
    int saved_errno = errno;
    int code = advice == POSIX_MADV_DONTNEED || madvise(address, length, advice) == 0 ? 0 : errno;
    errno = saved_errno;
    return code;
}

PRELOAD_API int mlock(const void *address, size_t length)
{
    ntx_large_note_altered(address);
    return call_by_parts(SYS_mlock, lock, address, length, 0);
}

PRELOAD_API int mlock2(const void *address, size_t length, unsigned flags)
{
    ntx_large_note_altered(address);
    return call_by_parts(flags ? SYS_mlock2 : SYS_mlock, lock, address, length, (int)flags);
}

PRELOAD_API int munlock(const void *address, size_t length)
{
    return call_by_parts(SYS_munlock, unlock, address, length, 0);
}

PRELOAD_API int mlockall(int flags)
{
    /* The kernel would fetch every file that is open, block by block, however large. */
    if (flags & MCL_CURRENT && preload_has_remote(NULL, SIZE_MAX))
        flags |= MCL_ONFAULT;
    return (int)nt_syscall(SYS_mlockall, flags);
}

PRELOAD_API int munlockall(void)
{
    if (preload_has_remote(NULL, SIZE_MAX))
        (void)PRELOAD_PAGER_CALL(ntx_mman_unlock(nt_span_of(0, SIZE_MAX)));
    return (int)nt_syscall(SYS_munlockall);
}

PRELOAD_OWN_ALIAS(preload_mprotect, mprotect);
PRELOAD_OWN_ALIAS(preload_pkey_mprotect, pkey_mprotect);
PRELOAD_OWN_ALIAS(preload_madvise, madvise);
PRELOAD_OWN_ALIAS(preload_mlock, mlock);
PRELOAD_OWN_ALIAS(preload_mlock2, mlock2);
PRELOAD_OWN_ALIAS(preload_munlock, munlock);
PRELOAD_OWN_ALIAS(preload_mlockall, mlockall);
PRELOAD_OWN_ALIAS(preload_munlockall, munlockall);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
