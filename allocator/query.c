/* nt_query, nt_set_tag and nt_device_query. */
#include "allocator/query.h"

#include <string.h>

#include "allocator/core/index.h"
#include "allocator/device/memory.h"
#include "allocator/device/replicas.h"
#include "common/os.h"
#include "nettensors.h"

/* The caller's struct may be of an earlier or a later release. */
static void copy_out(void *into, size_t into_bytes, const void *from, size_t from_bytes)
{
    memset(into, 0, into_bytes);
    memcpy(into, from, nt_min(into_bytes, from_bytes));
}

static nt_kind kind_of(nt_backing source)
{
    if (nt_source_is_heap(source))
        return NT_HEAP_MEMORY;
    return source == NT_FROM_FILE ? NT_FILE_MEMORY : NT_REMOTE_MEMORY;
}

static void describe_pair(nt_pair *pair, size_t offset, nt_info *info)
{
    int number = nt_get_device();
    size_t longest_bytes = 0;
    info->holds = pair->hold_count;
    for (size_t i = 0; i < pair->replica_count; i++) {
        const nt_replica *replica = pair->replicas[i];
        nt_span span = replica->span;
        nt_state state = NT_ON_BOTH;
        if (replica->dirty.count > 0)
            state = NT_DEVICE_NEWER;
        else if (!nt_span_is_empty(nt_spans_first_gap(&replica->valid, span)))
            state = NT_HOST_NEWER;
        info->state = state > info->state ? state : info->state;
        info->device_bytes += nt_span_count(span);
        if (replica->device->number == number && nt_span_count(span) > longest_bytes &&
            nt_span_covers(span, (nt_span){offset, offset + 1})) {
            longest_bytes = nt_span_count(span);
            info->device_ptr = replica->address + (offset - span.first);
        }
    }
}

/* Takes the fair lock of the pair of the point of `view`. NULL if that has none, or is gone. */
static nt_pair *begin_pair(const nt_point_view *view)
{
    if (!NT_LOAD(view->point->pair))
        return NULL;

    /* A pair leaves its point before it dies, and dies under this lock. */
    nt_lock_take(&nt_pairs_lock);
    nt_pair *pair = NT_LOAD(view->point->pair);
    if (pair && NT_LOAD(view->point->id) == view->id) {
        nt_pair_begin_locked(pair);
        return pair;
    }
    nt_lock_drop(&nt_pairs_lock);
    return NULL;
}

nt_info nt_point_describe(const nt_point_view *view, size_t offset)
{
    nt_info found = {.id = view->id,
                     .base = view->base,
                     .bytes = view->bytes,
                     .tag = view->tag ? view->tag : "",
                     .kind = kind_of(view->source),
                     .state = NT_ON_HOST,
                     .device_ptr = view->base + offset,
                     .idle_ms = nt_less(nt_now_ms(), view->last_use_ms)};
    nt_pair *pair = begin_pair(view);
    if (pair) {
        describe_pair(pair, offset, &found);
        nt_pair_end(pair);
    }
    return found;
}

nt_status nt_query(const void *ptr, nt_info *info, size_t info_bytes)
{
    if (!info)
        return nt_fail(NT_ERR_INVALID, "nt_query needs a place for its answer");
    nt_point *point = nt_index_find(ptr);
    nt_point_view view;
    if (!point || !nt_point_read(point, &view))
        return nt_fail(NT_ERR_NOT_FOUND, "%p is not in a live allocation of nettensors", ptr);
    nt_info found = nt_point_describe(&view, (size_t)((const char *)ptr - view.base));
    copy_out(info, info_bytes, &found, sizeof found);
    return NT_OK;
}

nt_status nt_set_tag(const void *ptr, const char *tag)
{
    nt_point *point = NULL;
    nt_status status = nt_point_of_range("nt_set_tag", ptr, &(size_t){0}, &point, &(size_t){0});
    if (status == NT_OK && (status = nt_tag_intern(tag, &tag)) == NT_OK)
        NT_STORE(point->tag, tag);
    return status;
}

nt_status nt_device_query(int device, nt_device_info *info, size_t info_bytes)
{
    if (!info)
        return nt_fail(NT_ERR_INVALID, "nt_device_query needs a place for its answer");
    nt_device *self = NULL;
    nt_status status = nt_device_get(device, &self);
    uint64_t free_bytes = 0;
    if (status == NT_OK)
        status = nt_device_survey(self, &free_bytes);
    if (status != NT_OK)
        return status;
    nt_census census;
    nt_replicas_count(self, &census);
    nt_device_info found = {.runtime = self->backend->name,
                            .name = self->facts.name,
                            .memory_bytes = self->facts.memory_bytes,
                            .limit_bytes = nt_device_limit_bytes(self),
                            .used_bytes = self->used_bytes,
                            .thread_bytes = census.thread_bytes,
                            .is_host_ram = self->facts.is_host_ram,
                            .reaches_host = self->facts.reaches_host,
                            .context = self->handles.context,
                            .handle = self->handles.device,
                            .stream = self->handles.default_stream,
                            .free_bytes = free_bytes};
    copy_out(info, info_bytes, &found, sizeof found);
    return NT_OK;
}
