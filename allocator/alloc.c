/* nt_alloc in all its forms, and nt_free. */
#include "allocator/alloc.h"

#include <string.h>

#include "allocator/core/index.h"
#include "allocator/core/tag.h"
#include "allocator/device/lifetime.h"
#include "allocator/device/pending.h"
#include "allocator/device/promote.h"
#include "allocator/file/file.h"
#include "allocator/host/init.h"
#include "cache/api/cache.h"
#include "common/error_history.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "nettensors.h"

#define MIN_ALIGNMENT 64
#define MAX_ALIGNMENT NT_GIB
#define MAX_BYTES ((uint64_t)1 << 47) /* no address space is larger, so sums cannot overflow */

/* So that nt_alloc and nt_free get copies without the choices that they never make. */
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* ---- Allocating */

static nt_status check_size(size_t bytes)
{
    if (bytes < MAX_BYTES)
        return NT_OK;
    return nt_fail(
        NT_ERR_NO_MEMORY,
        "cannot allocate %zu bytes, which no address space holds: has a size overflowed?", bytes);
}

static ALWAYS_INLINE nt_point *alloc_block(nt_thread *self, const nt_heap_request *request)
{
    size_t block_bytes = nt_small_bytes(request->bytes, request->alignment);
    char *block = nt_small_take(self, block_bytes);
    if (!block)
        return NULL;
    char *base = nt_small_base(block, request->alignment);
    nt_point *point = nt_point_new(self, base, request->bytes, NT_FROM_MALLOC, block);
    if (!point)
        nt_small_give(self, block, block_bytes);
    else if (request->is_zeroed)
        memset(base, 0, request->bytes);
    return point;
}

static nt_point *alloc_chunk(nt_thread *self, const nt_heap_request *request)
{
    if (check_size(request->bytes) != NT_OK)
        return NULL;
    size_t used_bytes = 0;
    nt_chunk *chunk = nt_host_take_chunk(self, request->bytes, request->alignment, &used_bytes);
    if (!chunk)
        return NULL;
    nt_point *point = nt_point_new(self, chunk->base, request->bytes, NT_FROM_POOL, chunk);
    if (!point)
        nt_host_give_chunk(self, chunk);
    else if (request->is_zeroed)
        memset(chunk->base, 0, nt_min(used_bytes, request->bytes));
    return point;
}

/* Called with the error that says why there is no memory. */
static nt_point *spill(const nt_heap_request *request)
{
    if (!nt_option(NT_OPT_SPILL)->number || nt_last_status() != NT_ERR_NO_MEMORY ||
        request->bytes >= MAX_BYTES || request->alignment > nt_page_bytes())
        return NULL;
    nt_error no_room;
    nt_error_save(&no_room, NT_ERR_NO_MEMORY);
    nt_point *point = nt_file_alloc_temporary(request->bytes);
    if (!point) {
        nt_error_set(nt_failure(), "%s; nor can it spill: %s", no_room.message, nt_last_error());
        return NULL;
    }
    nt_info("%s; it spills to a file", no_room.message);
    nt_stats_add(NT_STAT_ALLOC_SPILLS, 1);
    point->flags |= NT_POINT_SPILLED;
    return point;
}

static ALWAYS_INLINE nt_point *alloc(const nt_heap_request *request)
{
    nt_thread *self = nt_ensure_init() == NT_OK ? nt_thread_self() : NULL;
    if (!self)
        return NULL;
    nt_point *point = nt_host_is_small(request->bytes, request->alignment)
                          ? alloc_block(self, request)
                          : alloc_chunk(self, request);
    if (!point && !(point = spill(request))) {
        (void)nt_error_history_note(nt_failure());
        return NULL;
    }
    NT_STORE(point->alignment_shift, (uint8_t)__builtin_ctzll(request->alignment));
    NT_STORE(point->tag, request->tag);
    return point;
}

nt_point *nt_heap_alloc(const nt_heap_request *request)
{
    return alloc(request);
}

static inline void *hand_over(nt_point *point, bool is_promoted)
{
    if (!point)
        return NULL;
    if ((is_promoted || nt_option(NT_OPT_PROMOTION)->number) && nt_promote_room(point) != NT_OK) {
        (void)nt_error_history_note(nt_failure());
        (void)nt_point_free(point);
        return NULL;
    }
    return NT_LOAD(point->base);
}

void *nt_alloc(size_t bytes)
{
    return hand_over(alloc(&(nt_heap_request){.bytes = bytes, .alignment = MIN_ALIGNMENT}), false);
}

void *nt_alloc_with(size_t bytes, size_t alignment, const char *tag, unsigned flags)
{
    nt_heap_request request = {.bytes = bytes,
                               .alignment = nt_max(alignment, MIN_ALIGNMENT),
                               .is_zeroed = flags & NT_ALLOC_ZEROED};
    if (alignment & (alignment - 1) || alignment > MAX_ALIGNMENT)
        nt_error_set(NT_ERR_INVALID, "cannot align to %zu: that is no power of two up to 1 GiB",
                     alignment);
    else if (flags & ~(unsigned)(NT_ALLOC_ZEROED | NT_ALLOC_PROMOTED))
        nt_error_set(NT_ERR_INVALID, "nt_alloc_with: the flags %#x are not all known", flags);
    else if (nt_tag_intern(tag, &request.tag) == NT_OK)
        return hand_over(nt_heap_alloc(&request), flags & NT_ALLOC_PROMOTED);
    return NULL;
}

/* ---- Freeing */

static nt_status fail_not_live(const char *verb, const void *ptr)
{
    nt_point_view view;
    const nt_point *around = nt_index_find(ptr);
    if (around && nt_point_read(around, &view) && view.base != ptr)
        return nt_fail(NT_ERR_INVALID, "cannot %s %p: it is %td bytes into an allocation", verb,
                       ptr, (const char *)ptr - view.base);
    return nt_fail(NT_ERR_INVALID, "cannot %s %p: it was freed already, or is not from nettensors",
                   verb, ptr);
}

/* Deletes a point that has no pair. `fences`, if not NULL, hold its memory back. */
static ALWAYS_INLINE nt_status delete_point(nt_point *point, nt_fences *fences)
{
    nt_thread *self = nt_thread_self();
    nt_backing source = NT_LOAD(point->source);
    char *base = NT_LOAD(point->base);
    size_t bytes = NT_LOAD(point->bytes);
    void *backing = point->backing;
    nt_memory memory = {source == NT_FROM_POOL ? backing : NULL, backing,
                        nt_small_bytes(bytes, (size_t)1 << point->alignment_shift)};
    if (!nt_point_delete(self, point))
        return fail_not_live("free", base);
    if (source == NT_FROM_FILE)
        nt_file_unmap(backing, base + bytes);
    else if (source == NT_FROM_CACHE)
        nt_cache_unmap(base);
    else if (fences)
        nt_pending_add(NULL, memory, fences);
    else
        nt_memory_give(self, memory);
    return NT_OK;
}

static nt_status free_paired(nt_point *point)
{
    nt_fences fences;
    nt_status status = nt_point_unpair(point, &fences);
    return status == NT_OK ? delete_point(point, &fences) : status;
}

nt_status nt_point_free(nt_point *point)
{
    return NT_LOAD(point->pair) ? free_paired(point) : delete_point(point, NULL);
}

void nt_free(void *ptr)
{
    if (!ptr)
        return;
    nt_point *point = nt_index_find_start(ptr);
    nt_status status = NT_OK;
    if (!point)
        status = fail_not_live("free", ptr);
    else if (!point->flags && !NT_LOAD(point->pair))
        status = delete_point(point, NULL);
    else if (point->flags & NT_POINT_WORKSPACE)
        status = nt_fail(NT_ERR_INVALID, "cannot free %p: it goes with its workspace's scope", ptr);
    else if (!(point->flags & NT_POINT_SHARED) || nt_constant_disown(point))
        status = nt_point_free(point);
    if (status != NT_OK)
        nt_warn("%s", nt_last_error());
}

/* ---- Resizing */

bool nt_point_resize_in_place(nt_point *point, size_t bytes, nt_expected_use use)
{
    nt_thread *self = nt_thread_self();
    if (!self || point->pair || point->source != NT_FROM_POOL ||
        nt_host_is_small(bytes, (size_t)1 << point->alignment_shift))
        return false;

    /* The point must never reach past its chunk, where another may be made at any time. */
    nt_chunk *chunk = point->backing;
    bool grows = bytes > chunk->bytes;
    if ((grows && !nt_host_resize_chunk(chunk, bytes, use)) ||
        nt_point_resize(self, point, bytes) != NT_OK)
        return false;
    if (!grows)
        (void)nt_host_resize_chunk(chunk, bytes, use);
    return true;
}

static nt_status copy_newest(char *into, const nt_point *from, size_t bytes)
{
    bool is_paired = from->pair != NULL;
    nt_status status =
        is_paired ? nt_acquire(from->base, bytes, NT_HOST, NT_READ, NULL, NULL) : NT_OK;
    if (status != NT_OK)
        return status;
    memcpy(into, from->base, bytes);
    return is_paired ? nt_release(from->base, bytes, NT_HOST, NULL) : NT_OK;
}

static void *move(nt_point *old, size_t bytes)
{
    nt_point *point = nt_heap_alloc(&(nt_heap_request){
        .bytes = bytes, .alignment = (size_t)1 << old->alignment_shift, .tag = old->tag});
    if (!point)
        return NULL;
    if (copy_newest(point->base, old, nt_min(bytes, old->bytes)) == NT_OK &&
        nt_point_free(old) == NT_OK)
        return point->base;
    (void)nt_point_free(point);
    return NULL;
}

void *nt_realloc(void *ptr, size_t bytes)
{
    if (!ptr)
        return nt_alloc(bytes);
    nt_point *point = nt_index_find_start(ptr);
    if (!point) {
        (void)fail_not_live("resize", ptr);
        return NULL;
    }
    if (point->flags != (nt_source_is_heap(point->source) ? 0 : NT_POINT_SPILLED)) {
        nt_error_set(NT_ERR_INVALID, "cannot resize %p: it is not plain heap memory", ptr);
        return NULL;
    }
    if (nt_ensure_init() != NT_OK || check_size(bytes) != NT_OK ||
        nt_point_check_unheld(point, 0, "resize") != NT_OK)
        return NULL;
    void *resized = nt_point_resize_in_place(point, bytes, NT_USE_DENSE) ? ptr : move(point, bytes);
    nt_host_limit_growth();
    return resized;
}
