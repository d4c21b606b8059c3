/* ntx_upload: from any memory, remote or not, to device memory that is the caller's own. */
#include "allocator/device/device.h"
#include "cache/api/cache.h"
#include "common/options.h"
#include "private/python.h"

typedef struct upload_batch {
    nt_device *device;
    const nt_range *end;
    const nt_range *unasked; /* the first that nobody has begun to fetch */
    uint64_t asked_bytes;    /* of those before it */
    uint64_t done_bytes;
    uint64_t total_bytes;
    nt_progress_fn progress;
    void *context;
} upload_batch;

static nt_status await_stream(nt_device *device, void *stream)
{
    nt_fences fences = {0};
    nt_status status = nt_fences_add(&fences, device, stream, true);
    if (status == NT_OK)
        status = nt_fences_wait(&fences, true);
    nt_fences_forget(&fences);
    return status;
}

static nt_status report(const upload_batch *self)
{
    if (self->progress && self->progress(self->done_bytes, self->total_bytes, self->context))
        return nt_fail(NT_ERR_CANCELLED, "the upload was cancelled");
    return NT_OK;
}

/* Read-ahead goes no further than a range, so the start of each is asked for as it comes near. */
static void ask_ahead(upload_batch *self)
{
    uint64_t window_bytes = nt_option(NT_OPT_READ_AHEAD)->number;
    for (; self->unasked < self->end && self->asked_bytes < self->done_bytes + window_bytes;
         self->asked_bytes += self->unasked++->length)
        (void)nt_cache_prefetch(self->unasked->ptr, nt_min(self->unasked->length, window_bytes));
}

static nt_status upload_range(upload_batch *self, nt_range range)
{
    nt_status status = NT_OK;
    size_t piece_bytes = nt_staging_piece_bytes(self->device);
    for (size_t at = 0; status == NT_OK && at < range.length; at += piece_bytes) {
        const char *from = (const char *)range.ptr + at;
        size_t bytes = nt_min(range.length - at, piece_bytes);
        ask_ahead(self);
        nt_staging_fetch_ahead(from, bytes, range.length - at);
        if ((status = report(self)) != NT_OK || (status = nt_cache_pin(from, bytes)) != NT_OK)
            break;
        status = nt_staging_upload(self->device, (char *)range.into + at, from, bytes,
                                   self->device->handles.upload_stream);
        (void)nt_cache_unpin(from, bytes);
        self->done_bytes += bytes;
    }
    return status;
}

nt_status ntx_upload(const nt_range *ranges, size_t count, int device, void *stream,
                     nt_progress_fn progress, void *context)
{
    upload_batch self = {
        .end = ranges + count, .unasked = ranges, .progress = progress, .context = context};
    for (size_t i = 0; i < count; i++)
        self.total_bytes += ranges[i].length;

    /* The upload stream is everyone's, and must not be left behind a kernel: so this thread waits.
     */
    if (nt_device_get(device, &self.device) != NT_OK ||
        await_stream(self.device, stream ? stream : self.device->handles.default_stream) != NT_OK ||
        nt_staging_open(self.device) != NT_OK)
        return nt_failure();

    /* After a failure too, since the caller will free what the queued copies write to. */
    nt_status status = NT_OK;
    for (size_t i = 0; status == NT_OK && i < count; i++)
        status = upload_range(&self, ranges[i]);
    nt_status arrived = await_stream(self.device, self.device->handles.upload_stream);
    if (status != NT_OK || arrived != NT_OK)
        return nt_failure();
    nt_stats_add_on(self.device->number, NT_STAT_UPLOAD_BYTES, self.total_bytes);
    return report(&self);
}
