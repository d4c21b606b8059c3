/* ntx_bypass_begin and ntx_bypass_end. Each is a message to the pager. */
#include <stdlib.h>

#include "cache/fetch/fetcher.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/mapping/mapping.h"
#include "cache/store/blocks.h"
#include "private/python.h"

typedef struct bypass_message {
    nt_message message;
    nt_span addresses;
    size_t ahead_bytes;
    void (*apply)(nt_mapping *mapping, const struct bypass_message *hint);
    const void *ptr;
} bypass_message;

static void begin(nt_mapping *mapping, const bypass_message *hint)
{
    nt_spans_add(&mapping->file->memory.bypassing, nt_mapping_blocks_of(mapping, hint->addresses));
    nt_span ahead = nt_mapping_blocks_of(mapping, nt_span_head(hint->addresses, hint->ahead_bytes));
    NT_EACH_SPAN_BY (nt_mapping_first_absent, absent, mapping, ahead)
        nt_fetcher_want(mapping->file, absent, NT_AHEAD);
}

static void end(nt_mapping *mapping, const bypass_message *hint)
{
    nt_remote_file *file = mapping->file;
    uint64_t offset = nt_mapping_offset(mapping, hint->ptr);
    nt_span whole = {nt_div_up(offset, NT_BLOCK_BYTES),
                     (offset + nt_span_count(hint->addresses)) / NT_BLOCK_BYTES};
    if (nt_span_is_empty(whole))
        return;
    nt_spans_remove(&file->memory.bypassing, whole);
    nt_spans_remove(&file->queue.wanted[NT_AHEAD], whole);
    nt_remote_file_let_go(file, whole, false);
    nt_memory_blocks_drop_span(file, whole);
    nt_remote_file_attach(file);
    if (file->entry)
        nt_blocks_give_up(file->entry, whole);
}

static void on_hint(nt_message *message)
{
    bypass_message *hint = NT_CONTAINER_OF(message, bypass_message, message);
    nt_mapping *mapping = nt_mapping_find(hint->ptr);
    if (mapping)
        hint->apply(mapping, hint);
    free(hint);
}

static nt_status post(bypass_message hint, size_t length)
{
    if (length == 0 || !ntx_view_is_possible(hint.ptr))
        return NT_OK;
    bypass_message *copy = malloc(sizeof *copy);
    if (!copy)
        return nt_fail_heap();
    *copy = hint;
    copy->message.run = on_hint;
    copy->addresses = nt_span_of((uintptr_t)hint.ptr, length);
    nt_inbox_post(&copy->message);
    return NT_OK;
}

nt_status ntx_bypass_begin(const void *ptr, size_t length, size_t ahead_bytes)
{
    return post((bypass_message){.apply = begin, .ptr = ptr, .ahead_bytes = ahead_bytes}, length);
}

nt_status ntx_bypass_end(const void *ptr, size_t length)
{
    return post((bypass_message){.apply = end, .ptr = ptr}, length);
}
