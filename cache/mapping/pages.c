#include "cache/mapping/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/mapping/address_set.h"
#include "common/os.h"
#include "common/syscall.h"

#define HUGE_PAGE_BYTES (2 * NT_MIB)
#define FOLIO_BYTES (512 * NT_KIB) /* what our writes leave in the page cache */
#define POPULATE_READ 22           /* MADV_POPULATE_READ, of Linux 5.14, which older headers lack */
#define MAX_TRIES 8
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static void *map(void *address, size_t bytes, int protection, int flags, int fd, uint64_t offset)
{
    long result = nt_syscall(SYS_mmap, address, bytes, protection, flags, fd, offset);
    return result == -1 ? NULL : (void *)result;
}

static bool keep_from_children(void *address, size_t bytes)
{
    return nt_syscall(SYS_madvise, address, bytes, MADV_DONTFORK) == 0;
}

/* The kernel fills the address space from the top, so it is long before it comes this far down.
 * Places are used again: the tracker's index grows with the addresses that it has ever seen. */
static char *reserve_far(size_t bytes, nt_district district)
{
    static uint64_t sixteenth;
    if (sixteenth == 0)
        sixteenth = nt_round_down((uintptr_t)__builtin_frame_address(0) / 16, HUGE_PAGE_BYTES);
    uint64_t end = sixteenth * (district == NT_DISTRICT_DUPLICATE ? 15 : 14);
    for (int tries = 1;; tries++) {
        /* libc's mmap, this once: a sanitizer has to approve of the place. */
        uint64_t wish = nt_less(nt_address_set_room_below(end, bytes), bytes);
        char *start = mmap((void *)wish, bytes, PROT_NONE, ANONYMOUS, -1, 0);
        if (start == MAP_FAILED || (uintptr_t)start == wish || tries == MAX_TRIES)
            return start;
        munmap(start, bytes); /* something of the program's is there */
        end = nt_less(wish, NT_GIB << tries);
    }
}

void *nt_pages_reserve(size_t bytes, uint64_t offset, nt_district district)
{
    char *start = reserve_far(bytes + HUGE_PAGE_BYTES, district);
    if (start == MAP_FAILED)
        return NULL;
    size_t before = (offset - (uintptr_t)start) % HUGE_PAGE_BYTES;
    nt_pages_free(start, before);
    nt_pages_free(start + before + bytes, HUGE_PAGE_BYTES - before);
    return start + before;
}

void *nt_pages_new(size_t bytes)
{
#ifdef __SANITIZE_THREAD__
    /* Unless it sees the mmap, TSan remembers accesses to what lay here before. */
    void *address = mmap(NULL, bytes, PROT_NONE, ANONYMOUS, -1, 0);
    address = address == MAP_FAILED ? NULL : address;
#else
    void *address = map(NULL, bytes, PROT_NONE, ANONYMOUS, -1, 0);
#endif
    if (address) {
        nt_syscall(SYS_munlock, address, bytes);
        nt_syscall(SYS_madvise, address, bytes, MADV_NOHUGEPAGE);
    }
    return address;
}

void nt_pages_free(void *address, size_t bytes)
{
    int saved_errno = errno;
    if (bytes > 0)
        nt_syscall(SYS_munmap, address, bytes);
    errno = saved_errno;
}

bool nt_pages_protect(void *address, size_t bytes, int protection)
{
    return nt_syscall(SYS_mprotect, address, bytes, protection) == 0;
}

/* Once the pages are replaced, there is no going back, so a failure of the advice cannot be one of
 * the call. It then turns up in a child, which cannot retake the range, and says so. */

bool nt_pages_blank(void *address, size_t bytes)
{
    if (!map(address, bytes, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0))
        return false;
    keep_from_children(address, bytes);
    return true;
}

bool nt_pages_map_file(void *address, size_t bytes, int protection, int fd, uint64_t offset)
{
    if (!map(address, bytes, protection, MAP_PRIVATE | MAP_FIXED, fd, offset))
        return false;
    keep_from_children(address, bytes);
    return true;
}

bool nt_pages_map_shared(void *address, size_t bytes, int protection, const void *of)
{
    /* To "move" no bytes of a shared mapping maps its pages a second time. */
    if (nt_syscall(SYS_mremap, of, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) == -1)
        return false;
    keep_from_children(address, bytes);
    return nt_pages_protect(address, bytes, protection);
}

static bool is_resident(char *page)
{
    unsigned char flags = 0;
    return nt_syscall(SYS_mincore, page, 1, &flags) == 0 && flags & 1;
}

void nt_pages_populate(void *address, size_t bytes)
{
    /* Reading them from the disk is for the thread that wants them: the caller has others to serve.
     */
    char *start = address;
    if (!is_resident(start + bytes - nt_page_bytes()))
        return;
    /* One fault maps a whole folio, and asking for every page would take longer than the scan. The
     * reader is already busy with the first few. */
    for (size_t at = 2 * FOLIO_BYTES; at < bytes; at += FOLIO_BYTES) {
        if (nt_syscall(SYS_madvise, start + at, nt_page_bytes(), POPULATE_READ) < 0)
            return;
    }
}

bool nt_pages_retake(void *address, size_t bytes)
{
    void *taken = map(address, bytes, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (taken && taken != address) { /* a kernel that does not know the flag */
        nt_pages_free(taken, bytes);
        errno = EEXIST;
    }
    return taken == address && keep_from_children(address, bytes);
}

bool nt_pages_move(void *from, void *to, size_t bytes, bool keep_range)
{
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED | (keep_range ? MREMAP_DONTUNMAP : 0);
    return nt_syscall(SYS_mremap, from, bytes, bytes, flags, to) != -1;
}
