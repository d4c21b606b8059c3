/* ntx_fill: a batch whose point is to be on disk afterwards. */
#include "cache/api/batch.h"
#include "cache/fetch/disk_credit.h"
#include "cache/fetch/fetcher.h"
#include "cache/fetch/inbox.h"
#include "cache/mapping/mapping.h"
#include "cache/store/blocks.h"
#include "cache/store/pins.h"
#include "common/error_history.h"
#include "common/units.h"
#include "private/cli.h"

typedef struct fill_call {
    nt_call call;
    const nt_batch *batch;
    bool keep;
} fill_call;

static nt_status find_entry(const nt_group *group, nt_remote_file **file)
{
    nt_mapping *mapping = NULL;
    nt_status status = nt_mapping_require(group->region.address, &mapping);
    if (status != NT_OK)
        return status;
    *file = mapping->file;
    nt_remote_file_attach(*file);
    if (mapping->file->entry)
        return NT_OK;
    return nt_fail(NT_ERR_NO_SPACE, "cannot keep %s: %s", nt_remote_file_name(mapping->file),
                   mapping->file->no_entry.message);
}

/* Pinned first, so that the start of the batch is not evicted for its end. */
static void on_begin(nt_message *message)
{
    fill_call *fill = NT_CONTAINER_OF(message, fill_call, call.message);
    nt_status status = NT_OK;
    for (size_t i = 0; status == NT_OK && i < fill->batch->group_count; i++) {
        nt_remote_file *file = NULL;
        status = find_entry(&fill->batch->groups[i], &file);
        if (status == NT_OK && fill->keep)
            status = nt_pins_add(file->entry, &fill->batch->groups[i].blocks);
    }
    if (status == NT_OK)
        nt_fetcher_begin_fill();
    nt_call_answer(&fill->call, status);
}

static nt_status check_on_disk(const nt_group *group)
{
    nt_remote_file *file = NULL;
    nt_spans present = {0};
    nt_status status = find_entry(group, &file);
    NT_EACH_RUN (run, &group->blocks, NT_ALL_BLOCKS) {
        if (status == NT_OK)
            status = nt_blocks_find(file->entry, run, &present);
    }
    uint64_t missing_bytes = (group->blocks.blocks - present.blocks) * NT_BLOCK_BYTES;
    nt_spans_clear(&present);
    if (status != NT_OK || missing_bytes == 0)
        return status;
    const char *why =
        file->entry->writable ? nt_disk_credit_last_refusal() : file->no_entry.message;
    return nt_fail(NT_ERR_NO_SPACE, "%s of %s could not be kept: %s", NT_SIZE(missing_bytes),
                   nt_remote_file_name(file),
                   *why ? why
                        : "the cache has too little space that is not pinned or in use "
                          "(raise NT_CACHE_LIMIT)");
}

static void on_end(nt_message *message)
{
    fill_call *fill = NT_CONTAINER_OF(message, fill_call, call.message);
    nt_fetcher_end_fill();
    nt_status status = NT_OK;
    for (size_t i = 0; fill->batch && status == NT_OK && i < fill->batch->group_count; i++)
        status = check_on_disk(&fill->batch->groups[i]);
    nt_call_answer(&fill->call, status);
}

static nt_status check_that_it_fits(const nt_batch *batch)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < batch->group_count; i++)
        bytes += batch->groups[i].blocks.blocks * NT_BLOCK_BYTES;
    ntx_cache_usage usage;
    if (ntx_cache_measure(&usage) != NT_OK)
        return nt_failure();
    if (bytes <= nt_min(usage.limit_bytes, usage.disk_bytes + usage.free_bytes))
        return NT_OK;
    return nt_fail(
        NT_ERR_NO_SPACE, "cannot keep %s in %s: NT_CACHE_LIMIT allows %s, and its disk has %s free",
        NT_SIZE(bytes), usage.directory, NT_SIZE(usage.limit_bytes), NT_SIZE(usage.free_bytes));
}

static nt_status fill_batch(nt_batch *batch, bool keep, nt_progress_fn progress, void *context)
{
    if (batch->has_snapshot)
        return nt_fail(NT_ERR_UNSUPPORTED,
                       "a file whose origin gives no ETag or usable Last-Modified "
                       "cannot be kept: a later run could not tell its version");
    if (batch->group_count == 0)
        return nt_batch_read(batch, progress, context);

    fill_call fill = {.batch = batch, .keep = keep};
    nt_status status = check_that_it_fits(batch);
    if (status == NT_OK)
        status = nt_call_make(&fill.call, on_begin);
    if (status != NT_OK)
        return status;
    status = nt_batch_read(batch, progress, context);
    fill.batch = status == NT_OK ? batch : NULL;
    return nt_call_make(&fill.call, on_end) == NT_OK ? status : nt_failure();
}

nt_status ntx_fill(const nt_range *ranges, size_t count, bool keep, nt_progress_fn progress,
                   void *context)
{
    nt_batch batch;
    nt_status status = nt_batch_sort(&batch, ranges, count);
    if (status == NT_OK)
        status = fill_batch(&batch, keep, progress, context);
    nt_batch_clear(&batch);
    return nt_error_history_note(status);
}
