/* nt_alloc and nt_free. */
#include "nettensors/alloc.h"

#include "allocator/host.h"
#include "allocator/index.h"
#include "allocator/init.h"
#include "allocator/pressure.h"
#include "cache/cache.h"
#include "common/budget.h"
#include "common/log.h"

void *nt_alloc(size_t bytes)
{
    nt_thread *self = nt_ensure_init() == NT_OK ? nt_thread_self() : NULL;
    if (!self)
        return NULL;
    nt_point_view view = {.bytes = bytes};
    if (nt_host_is_small(bytes, 64)) {
        void *block = nt_host_take_block(self, bytes, 64, &view.base);
        if (block && !nt_point_new(self, &view, block)) {
            nt_host_give_block(self, block, bytes, 64);
            return NULL;
        }
        return view.base;
    }
    if (bytes > nt_min(nt_host_limit_bytes(), (uint64_t)1 << 47)) {
        (void)nt_fail_host_limit(bytes);
        return NULL;
    }
    size_t used_bytes = 0;
    nt_chunk *chunk = nt_host_take_chunk(self, bytes, 64, &used_bytes);
    if (!chunk)
        return NULL;
    view.base = chunk->base;
    view.source = NT_FROM_POOL;
    if (nt_point_new(self, &view, chunk))
        return view.base;
    nt_host_give_chunk(self, chunk);
    return NULL;
}

void nt_free(void *ptr)
{
    if (!ptr)
        return;
    nt_thread *self = nt_thread_self();
    nt_point *point = nt_index_find_start(ptr);
    nt_point_view view;
    void *backing = point ? point->backing : NULL;
    if (!point || !nt_point_read(point, &view) || !nt_point_delete(self, point)) {
        nt_error_set(NT_ERR_INVALID, "cannot free %p: it was freed already, or is not ours", ptr);
        nt_warn("%s", nt_last_error());
    } else if (view.source == NT_FROM_MALLOC) {
        nt_host_give_block(self, backing, view.bytes, 64);
    } else if (view.source == NT_FROM_POOL) {
        nt_host_give_chunk(self, backing);
#ifdef NT_HAVE_CACHE
    } else {
        nt_cache_unmap(ptr);
#endif
    }
}
