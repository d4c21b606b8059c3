/* The calls of cache.h that act on one range of one mapping. Each is a message to the pager. */
#include "cache/api/cache.h"

#include <unistd.h>

#include "cache/api/mman.h"
#include "cache/mapping/dirty.h"
#include "cache/mapping/fault_service.h"
#include "cache/mapping/hold.h"
#include "cache/pager/lifecycle.h"
#include "common/os.h"
#include "common/stats/read_window.h"
#include "common/text.h"

#define PRIVATE_STEP_BYTES NT_MIB

typedef struct range_call {
    nt_call call;
    nt_hold_name name; /* its range is the call's */
} range_call;

static nt_span blocks_of(const nt_mapping *mapping, const void *ptr, size_t length)
{
    return nt_mapping_blocks_of(mapping, nt_span_of((uintptr_t)ptr, length));
}

static void on_hold(nt_message *message)
{
    range_call *range = NT_CONTAINER_OF(message, range_call, call.message);
    nt_mapping *mapping = NULL;
    nt_spans blocks = {0};
    nt_status status = nt_mapping_require(range->name.ptr, &mapping);
    if (status == NT_OK &&
        !nt_spans_add(&blocks, blocks_of(mapping, range->name.ptr, range->name.length)))
        status = nt_fail_heap();
    if (status == NT_OK && range->name.kind == NT_HOLD_FETCHED)
        nt_fault_service_by_call(mapping, nt_mapping_offset(mapping, range->name.ptr),
                                 nt_spans_hull(&blocks, NT_ALL_BLOCKS));
    if (status == NT_OK)
        nt_hold_begin(mapping, range->name, &blocks, &range->call);
    else
        nt_call_answer(&range->call, status);
}

static void on_unpin(nt_message *message)
{
    range_call *range = NT_CONTAINER_OF(message, range_call, call.message);
    nt_status status = NT_OK;
    if (!nt_hold_release(range->name))
        status = nt_fail(NT_ERR_INVALID, "cannot unpin %zu bytes at %p: that range is not pinned",
                         range->name.length, range->name.ptr);
    nt_call_answer(&range->call, status);
}

static nt_status read_range(nt_hold_kind kind, const void *ptr, size_t length)
{
    if (!nt_is_lazy(ptr, length))
        return NT_OK;
    range_call range = {.call.read = nt_read_begin(NT_READS_CALLS),
                        .name = {kind, gettid(), ptr, length}};
    nt_status status = nt_call_make(&range.call, on_hold);
    nt_read_end();
    return status;
}

nt_status nt_cache_fetch(const void *ptr, size_t length)
{
    return read_range(NT_HOLD_FETCHED, ptr, length);
}

nt_status nt_cache_pin(const void *ptr, size_t length)
{
    return read_range(NT_HOLD_PINNED, ptr, length);
}

nt_status nt_cache_unpin(const void *ptr, size_t length)
{
    range_call range = {.name = {NT_HOLD_PINNED, gettid(), ptr, length}};
    return nt_is_lazy(ptr, length) ? nt_call_make(&range.call, on_unpin) : NT_OK;
}

typedef struct private_call {
    range_call range;
    bool done; /* false if a block went from under its hold */
} private_call;

/* Ends the hold that has brought the range in. */
static void on_make_private(nt_message *message)
{
    private_call *step = NT_CONTAINER_OF(message, private_call, range.call.message);
    nt_hold_name name = step->range.name;
    nt_mapping *mapping = NULL;
    nt_status status = nt_mapping_require(name.ptr, &mapping);
    nt_span span = status == NT_OK ? blocks_of(mapping, name.ptr, name.length) : NT_NO_BLOCKS;
    step->done = true;
    for (uint64_t block = span.first; status == NT_OK && block < span.end; block++) {
        if (nt_spans_has(&mapping->viewer.mapped, block))
            status = nt_dirty_make(mapping, block);
        step->done &= nt_spans_has(&mapping->dirty, block);
    }
    nt_hold_release(name);
    nt_call_answer(&step->range.call, status);
}

static nt_status make_step_private(const char *ptr, size_t bytes)
{
    for (uint64_t refused_ms = 0;;) {
        private_call step = {.range.name = {NT_HOLD_READING, gettid(), ptr, bytes}};
        nt_status status = nt_call_make(&step.range.call, on_hold);
        if (status != NT_OK)
            return status;
        status = nt_call_make(&step.range.call, on_make_private);
        if (status == NT_OK ? step.done : !nt_dirty_may_retry(&refused_ms))
            return status;
        if (status != NT_OK)
            nt_sleep_ms(NT_DIRTY_RETRY_MS);
    }
}

nt_status nt_cache_make_private(void *ptr, size_t length)
{
    if (!nt_is_lazy(ptr, length))
        return NT_OK;
    nt_status status = nt_cache_prefetch(ptr, length);
    for (size_t done = 0; status == NT_OK && done < length; done += PRIVATE_STEP_BYTES)
        status = make_step_private((char *)ptr + done, nt_min(length - done, PRIVATE_STEP_BYTES));
    return status;
}

char *nt_cache_directory(void)
{
    nt_store store;
    if (nt_store_locate(&store) != NT_OK)
        return NULL;
    return nt_text_format("%s", store.root.text);
}

void nt_cache_shutdown(void)
{
    nt_lifecycle_shutdown();
}
