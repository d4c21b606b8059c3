/* mremap. A remote mapping grows or moves by being made anew, with a copy of what was written. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "common/syscall.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/memory/map.h"

typedef struct remapping {
    char *from;
    size_t old_bytes;
    size_t new_bytes;
    int flags;
    char *to;
    nt_piece first; /* of the old mapping */
} remapping;

static void *fail(int code)
{
    errno = code;
    return MAP_FAILED;
}

static bool describe(nt_span pages, nt_piece *piece)
{
    return PRELOAD_PAGER_CALL(ntx_mman_describe(pages, piece));
}

/* The kernel's rules, for sizes in whole pages. */
static bool is_valid(const remapping *r)
{
    if (!preload_is_page_aligned(r->from) || r->new_bytes == 0 ||
        r->flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) ||
        (r->flags != 0 && !(r->flags & MREMAP_MAYMOVE)) ||
        (r->flags & MREMAP_DONTUNMAP && r->old_bytes != r->new_bytes))
        return false;
    nt_span overlap =
        nt_span_meet(nt_pages_around(r->from, r->old_bytes), nt_pages_around(r->to, r->new_bytes));
    return !(r->flags & MREMAP_FIXED) ||
           (preload_is_page_aligned(r->to) && nt_span_is_empty(overlap));
}

/* The old pages that are kept, less those past the end of the file. */
static nt_span kept_pages(const remapping *r)
{
    uint64_t bytes = nt_min(r->old_bytes, r->new_bytes);
    return nt_pages_around(r->from, nt_min(bytes, r->first.file_size - r->first.offset));
}

/* Whether the kernel would have them in one mapping. */
static bool is_one_mapping(const remapping *r)
{
    nt_piece piece;
    for (nt_span rest = kept_pages(r); !nt_span_is_empty(rest); rest.first = piece.pages.end) {
        if (!describe(rest, &piece) || piece.pages.first != rest.first ||
            piece.file != r->first.file || piece.protection != r->first.protection ||
            piece.offset - r->first.offset != rest.first - (uintptr_t)r->from)
            return false;
    }
    return true;
}

/* Maps the new mapping, less its first `skipped` bytes. */
static void *map_anew(const remapping *r, size_t skipped, void *at, int placing)
{
    preload_map_request request = {at, r->new_bytes - skipped, r->first.protection,
                                   placing | (r->first.is_shared ? MAP_SHARED : MAP_PRIVATE),
                                   r->first.offset + skipped};
    return preload_map_duplicate(r->from, r->first.file_size, &request);
}

static bool copy_pages(char *into, char *from, size_t bytes, int protection)
{
    if (mprotect(from, bytes, protection | PROT_READ) < 0)
        return false;
    bool copied = mprotect(into, bytes, PROT_WRITE) == 0 && preload_make_writable(into, bytes);
    if (copied)
        memcpy(into, from, bytes);
    return mprotect(from, bytes, protection) == 0 && copied &&
           mprotect(into, bytes, protection) == 0;
}

static bool copy_writes(const remapping *r, char *to)
{
    nt_piece piece;
    for (nt_span rest = kept_pages(r); describe(rest, &piece);) {
        char *from = nt_pages_start(piece.pages);
        if (piece.is_dirty &&
            !copy_pages(to + (from - r->from), from, nt_span_count(piece.pages), piece.protection))
            return false;
        rest.first = piece.pages.end;
    }
    return true;
}

static void *move(const remapping *r)
{
    bool is_fixed = r->flags & MREMAP_FIXED;
    if (is_fixed && !preload_make_way(r->to, r->new_bytes))
        return MAP_FAILED;
    char *to = map_anew(r, 0, is_fixed ? r->to : NULL, is_fixed ? MAP_FIXED : 0);
    if (to == MAP_FAILED || r->old_bytes == 0)
        return to;
    if (!copy_writes(r, to)) {
        munmap(to, r->new_bytes);
        return fail(ENOMEM);
    }
    if (r->flags & MREMAP_DONTUNMAP)
        madvise(r->from, r->old_bytes, MADV_DONTNEED);
    else
        munmap(r->from, r->old_bytes);
    return to;
}

static void *remap_remote(remapping *r)
{
    if (!is_valid(r))
        return fail(EINVAL);
    bool may_stay = !(r->flags & (MREMAP_FIXED | MREMAP_DONTUNMAP));
    if (may_stay && r->new_bytes <= r->old_bytes) {
        size_t spare = r->old_bytes - r->new_bytes;
        return spare == 0 || munmap(r->from + r->new_bytes, spare) == 0 ? r->from : MAP_FAILED;
    }
    if (!describe(nt_pages_around(r->from, 1), &r->first) || !is_one_mapping(r))
        return fail(EFAULT);
    if (r->old_bytes == 0 && !r->first.is_shared)
        return fail(EINVAL);
    if (may_stay &&
        map_anew(r, r->old_bytes, r->from + r->old_bytes, MAP_FIXED_NOREPLACE) != MAP_FAILED)
        return r->from;
    return r->flags & MREMAP_MAYMOVE ? move(r) : fail(ENOMEM);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
PRELOAD_API void *mremap(void *from, size_t old_length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *to = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);

    bool is_remote = preload_has_remote(from, nt_max(old_length, 1));
    if (is_remote || (flags & MREMAP_FIXED && preload_has_remote(to, new_length))) {
        remapping r = {.from = from,
                       .old_bytes = nt_span_count(nt_pages_around(NULL, old_length)),
                       .new_bytes = nt_span_count(nt_pages_around(NULL, new_length)),
                       .flags = flags,
                       .to = to};
        if (is_remote)
            return remap_remote(&r);
        if (is_valid(&r) && !preload_make_way(to, new_length))
            return MAP_FAILED;
    }
    return (void *)nt_syscall(SYS_mremap, from, old_length, new_length, flags, to);
}

PRELOAD_OWN_ALIAS(preload_mremap, mremap);
