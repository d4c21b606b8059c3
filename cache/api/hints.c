#include "cache/api/hints.h"

#include <stdlib.h>

#include "cache/api/cache.h"
#include "cache/api/mman.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/placement.h"
#include "cache/mapping/fault_service.h"

enum {
    ZIP_HEADER_BYTES = 512 /* with the name and the padding that PyTorch writes */
};

/* Nobody waits for the answer. */
typedef struct prefetch_message {
    nt_message message;
    const void *ptr;
    size_t length;
    bool is_sequential;
} prefetch_message;

static void on_prefetch(nt_message *message)
{
    prefetch_message *p = NT_CONTAINER_OF(message, prefetch_message, message);
    nt_mapping *mapping = nt_mapping_find(p->ptr);
    if (mapping) {
        nt_span blocks = nt_mapping_blocks_of(mapping, nt_span_of((uintptr_t)p->ptr, p->length));
        if (p->is_sequential)
            blocks = nt_readahead_sequential(blocks, nt_placement_capacity_blocks(mapping->file));
        nt_fault_service_ahead(mapping, blocks);
    }
    free(p);
}

static nt_status prefetch(const void *ptr, size_t length, bool is_sequential)
{
    if (!nt_is_lazy(ptr, length))
        return NT_OK;
    prefetch_message *p = malloc(sizeof *p);
    if (!p)
        return nt_fail_heap();
    *p = (prefetch_message){{.run = on_prefetch}, ptr, length, is_sequential};
    nt_inbox_post(&p->message);
    return NT_OK;
}

nt_status nt_cache_prefetch(const void *ptr, size_t length)
{
    return prefetch(ptr, length, false);
}

void ntx_hint_sequential(const void *ptr, size_t length)
{
    (void)prefetch(ptr, length, true);
}

void nt_hint_tensor_taken(nt_tensor_scan *scan, size_t place)
{
    nt_span fresh = nt_tensor_scan_take(scan, place, nt_option(NT_OPT_AHEAD_MOST)->ratio,
                                        nt_option(NT_OPT_READ_AHEAD)->number);
    for (uint64_t i = fresh.first; i < fresh.end; i++)
        (void)prefetch(scan->order[i]->data, scan->order[i]->bytes, false);
}

/* The pager swaps what it is given for what it had. */
typedef struct tensors_call {
    nt_call call;
    const void *address;
    nt_boundaries *boundaries;
    nt_model_load model_load;
} tensors_call;

static void on_tensors(nt_message *message)
{
    tensors_call *c = NT_CONTAINER_OF(message, tensors_call, call.message);
    nt_mapping *mapping = NULL;
    nt_status status = nt_mapping_require(c->address, &mapping);
    if (status == NT_OK) {
        nt_boundaries *boundaries = mapping->file->readahead.boundaries;
        nt_model_load model_load = mapping->model_load;
        mapping->file->readahead.boundaries = c->boundaries;
        mapping->model_load = c->model_load;
        c->boundaries = boundaries;
        c->model_load = model_load;
    }
    nt_call_answer(&c->call, status);
}

static bool reads_ahead(void)
{
    return nt_option(NT_OPT_READ_AHEAD)->number > 0 && nt_option(NT_OPT_AHEAD_MOST)->ratio > 1;
}

/* A buffered read of a member's header runs on for as much as stat advises: a block. */
static void prefetch_zip_headers(const char *file, const nt_tensor *tensors, size_t count)
{
    for (const nt_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        uint64_t from = nt_less(tensor->offset, ZIP_HEADER_BYTES);
        (void)prefetch(file + from, tensor->offset - from + NT_BLOCK_BYTES, false);
    }
}

nt_status nt_hint_tensors(const void *address, const nt_tensor *tensors, size_t count,
                          nt_tensor_use use)
{
    if (!nt_is_lazy(address, count) || !reads_ahead())
        return NT_OK;
    tensors_call c = {.address = address, .boundaries = nt_boundaries_new(tensors, count)};
    bool is_made = c.boundaries && (use != NT_TENSORS_TAKEN_FIRST ||
                                    nt_model_load_init(&c.model_load, tensors, count));
    nt_status status = is_made ? nt_call_make(&c.call, on_tensors) : nt_fail_heap();
    free(c.boundaries);
    nt_model_load_clear(&c.model_load);
    if (status == NT_OK && use == NT_TENSORS_IN_ZIP)
        prefetch_zip_headers(address, tensors, count);
    return status;
}
