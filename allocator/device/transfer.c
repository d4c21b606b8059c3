#include "allocator/device/transfer.h"

#include "allocator/core/gc.h"
#include "allocator/device/memory.h"
#include "cache/api/cache.h"
#include "common/options.h"
#include "common/os.h"

/* Pinning stalls the runtime's other threads for as long as it takes. */
#define MAX_PINNED_AT_ONCE (256 * NT_MIB)

bool nt_transfer_needs_staging(const nt_pair *pair, const nt_device *device)
{
    return device->backend->pin || pair->is_checked || !nt_source_is_heap(pair->source);
}

nt_status nt_transfer_pin(nt_pair *pair, nt_device *device)
{
    if (!device->backend->pin)
        return NT_OK;
    nt_chunk *chunk = pair->point->backing;
    nt_status status = nt_pinned_adopt(device, &chunk);
    pair->point->backing = chunk;
    return status;
}

/* Whether the device can copy straight from the host's memory. Pins it if that is what it takes. */
static bool is_direct(nt_pair *pair, nt_device *device)
{
    if (!nt_transfer_needs_staging(pair, device))
        return true;
    if (pair->source != NT_FROM_POOL || pair->is_checked)
        return false;
    const nt_chunk *chunk = pair->point->backing;
    return nt_chunk_is_pinned(chunk) ||
           (chunk->bytes <= MAX_PINNED_AT_ONCE && nt_transfer_pin(pair, device) == NT_OK);
}

static char *on_device(const nt_replica *replica, size_t offset)
{
    return replica->address + (offset - replica->span.first);
}

/* A failure has come first, so it is the one to report. */
static nt_status first_failure(nt_status first, nt_status second)
{
    return first != NT_OK ? first : second;
}

/* ---- Waiting for the program's streams
 *
 * The copies below wait for whatever they must, but with the fair lock. So we first wait without
 * it. */

bool nt_transfer_write_back_would_wait(nt_replica *replica, nt_span span)
{
    return !nt_span_is_empty(nt_spans_first(&replica->dirty, span)) &&
           (nt_fences_block(&replica->fences, false, NULL) ||
            nt_fences_block(&replica->pair->host_fences, true, NULL));
}

typedef struct need {
    nt_pair *pair;
    nt_span span; /* to be current on the host */
    bool writes_host;
    nt_replica *target; /* to be written on the upload stream, or NULL */
    bool
        orders_itself; /* the caller's own stream does the copy, and can wait for the host's side */
} need;

static bool would_wait(const need *self)
{
    nt_pair *pair = self->pair;
    size_t cursor = SIZE_MAX;
    for (nt_replica *replica; (replica = nt_pair_next_replica(pair, self->span, &cursor));) {
        if (nt_transfer_write_back_would_wait(replica, self->span))
            return true;
    }
    if (self->orders_itself)
        return false;
    nt_replica *target = self->target;
    return nt_fences_block(&pair->host_fences, self->writes_host, NULL) ||
           (target &&
            nt_fences_block(&target->fences, true, target->device->handles.upload_stream));
}

/* Others who keep queueing work on the pair could starve us, so after some of that we go ahead. */
static nt_status await_streams(const need *self)
{
    nt_pair *pair = self->pair;
    uint64_t max_releases = pair->release_count + 16;
    uint64_t deadline_ms = nt_now_ms() + nt_option(NT_OPT_TIMEOUT)->number;
    for (unsigned round = 0; pair->release_count < max_releases && would_wait(self);) {
        if (nt_now_ms() >= deadline_ms)
            return nt_fail_stalled();
        nt_pair_end(pair);
        nt_pause_between_polls(&round);
        nt_pair_begin(pair);
    }
    return NT_OK;
}

nt_status nt_transfer_await_host(nt_pair *pair, const nt_hold *hold, bool reads)
{
    return await_streams(
        &(need){pair, reads ? hold->span : (nt_span){0}, hold->writes, NULL, false});
}

/* ---- To the host */

/* If the wait times out, the fences keep both sides from being used under the copy. */
static nt_status download_in_place(nt_replica *replica, nt_span run)
{
    nt_pair *pair = replica->pair;
    nt_device *device = replica->device;
    void *stream = device->handles.download_stream;
    nt_status status = nt_device_copy(device, pair->host + run.first, on_device(replica, run.first),
                                      nt_span_count(run), stream);
    if (status == NT_OK)
        status = nt_fences_add(&pair->host_fences, device, stream, true);
    return status == NT_OK ? nt_fences_wait(&pair->host_fences, true) : status;
}

nt_status nt_transfer_write_back(nt_replica *replica, nt_span span)
{
    nt_pair *pair = replica->pair;
    nt_device *device = replica->device;
    NT_EACH_RUN (run, &replica->dirty, span) {
        nt_status status = nt_spans_prepare(&replica->dirty);
        if (status == NT_OK)
            status = nt_fences_wait(&replica->fences, false);
        if (status == NT_OK)
            status = nt_fences_wait(&pair->host_fences, true);
        if (status != NT_OK)
            return status;
        status = is_direct(pair, device)
                     ? download_in_place(replica, run)
                     : nt_staging_download(device, pair->host + run.first,
                                           on_device(replica, run.first), nt_span_count(run));
        if (status != NT_OK) {
            (void)nt_fences_add(&replica->fences, device, device->handles.download_stream, false);
            return status;
        }
        (void)nt_spans_remove(&replica->dirty, run);
        nt_stats_add_on(device->number, NT_STAT_DOWNLOAD_BYTES, nt_span_count(run));
    }
    return NT_OK;
}

nt_status nt_transfer_to_host(nt_pair *pair, nt_span span)
{
    nt_status status = NT_OK;
    size_t cursor = SIZE_MAX;
    for (nt_replica *replica;
         status == NT_OK && (replica = nt_pair_next_replica(pair, span, &cursor));)
        status = nt_transfer_write_back(replica, span);
    return status;
}

/* ---- To a device */

typedef struct upload {
    nt_pair *pair;
    nt_device *device;
    nt_replica *replica; /* for a promotion: found anew in each turn, and NULL to stop */
    nt_span span;
    void *stream;
    bool is_ahead;
} upload;

static nt_status upload_run(const upload *self, nt_span run)
{
    nt_pair *pair = self->pair;
    nt_device *device = self->device;
    nt_replica *replica = self->replica;
    bool direct = is_direct(pair, device);

    /* The staging buffer and the upload stream are everyone's, so neither may be left behind a
     * kernel. */
    void *own_stream = device->handles.upload_stream;
    void *stream = direct ? self->stream : own_stream;
    nt_status status = NT_OK;
    if (stream != own_stream || !nt_fences_block(&replica->fences, true, own_stream))
        status = nt_fences_order(&replica->fences, true, device, stream);
    else
        status = nt_fences_wait(&replica->fences, true);
    if (status == NT_OK)
        status = stream != own_stream ? nt_fences_order(&pair->host_fences, false, device, stream)
                                      : nt_fences_wait(&pair->host_fences, false);
    if (status != NT_OK)
        return status;

    char *into = on_device(replica, run.first);
    const char *from = pair->host + run.first;
    status = direct ? nt_device_copy(device, into, from, nt_span_count(run), stream)
                    : nt_staging_upload(device, into, from, nt_span_count(run), stream);
    if (direct)
        status = first_failure(status, nt_fences_add(&pair->host_fences, device, stream, false));
    return first_failure(status, nt_fences_add(&replica->fences, device, stream, true));
}

static nt_status upload_gaps(const upload *self, nt_span piece)
{
    NT_EACH_GAP (gap, &self->replica->valid, piece) {
        nt_status status = nt_spans_prepare(&self->replica->valid);
        if (status == NT_OK)
            status = nt_transfer_to_host(self->pair, gap);
        if (status == NT_OK)
            status = upload_run(self, gap);
        if (status != NT_OK)
            return status;
        (void)nt_spans_add(&self->replica->valid, gap);
        nt_stats_add_on(self->replica->device->number, NT_STAT_UPLOAD_BYTES, nt_span_count(gap));
    }
    return NT_OK;
}

static int is_cancelled(uint64_t done_bytes, uint64_t total_bytes, void *context)
{
    (void)done_bytes;
    (void)total_bytes;
    const nt_pair *pair = context;
    return pair->promotions_are_cancelled || nt_gc_is_stopping();
}

/* Pins a piece in the cache, so that reading it cannot fail. Unlike nt_cache_fetch, that leaves
 * alone whatever the calling thread has fetched for itself. */
static nt_status fetch(const upload *self, nt_span piece)
{
    nt_range range = {self->pair->host + piece.first, nt_span_count(piece), NULL};
    nt_staging_fetch_ahead(range.ptr, range.length, self->span.end - piece.first);
    nt_status status = self->is_ahead ? nt_cache_read(&range, 1, is_cancelled, self->pair) : NT_OK;
    return status == NT_OK ? nt_cache_pin(range.ptr, range.length) : status;
}

static void refind(upload *self)
{
    if (!self->is_ahead)
        return;
    self->replica = nt_pair_find_replica(self->pair, self->device, self->span);
    nt_hold reader = {self->span, self->device, self->replica, false};
    if (is_cancelled(0, 0, self->pair) || nt_pair_find_conflict(self->pair, &reader))
        self->replica = NULL;
}

/* A promotion does not wait: it stops, and leaves the rest to the acquire. */
static nt_status upload_piece(upload *self, nt_span piece)
{
    if (!self->replica)
        return NT_OK;
    bool orders_itself = !self->is_ahead && is_direct(self->pair, self->device);
    need wanted = {self->pair, piece, false, self->replica, orders_itself};
    if (self->is_ahead && would_wait(&wanted)) {
        self->replica = NULL;
        return NT_OK;
    }
    nt_status status = self->is_ahead ? NT_OK : await_streams(&wanted);
    return status == NT_OK ? upload_gaps(self, piece) : status;
}

static nt_status upload_all(upload *self)
{
    nt_pair *pair = self->pair;
    bool is_remote = pair->source == NT_FROM_CACHE;
    nt_status status = NT_OK;
    nt_span rest = self->span;
    refind(self);
    while (status == NT_OK && self->replica) {
        nt_span piece = nt_spans_first_gap(&self->replica->valid, rest);
        if (nt_span_is_empty(piece))
            break;
        if (!is_direct(pair, self->device))
            piece = nt_span_head(piece, nt_staging_piece_bytes(self->device));
        if (is_remote || rest.first > self->span.first) {
            nt_pair_end(pair);
            status = is_remote ? fetch(self, piece) : NT_OK;
            nt_pair_begin(pair);
            if (status != NT_OK)
                break;
            refind(self);
        }
        status = upload_piece(self, piece);
        rest.first = piece.end;
        if (is_remote)
            (void)nt_cache_unpin(pair->host + piece.first, nt_span_count(piece));
    }
    return status;
}

nt_status nt_transfer_to_device(nt_replica *replica, nt_span span, void *stream)
{
    return upload_all(&(upload){replica->pair, replica->device, replica, span, stream, false});
}

nt_status nt_transfer_ahead(nt_pair *pair, nt_device *device, nt_span span)
{
    return upload_all(&(upload){pair, device, NULL, span, device->handles.upload_stream, true});
}

/* ---- Writes */

nt_status nt_transfer_note_write(nt_pair *pair, nt_replica *writer, nt_span span)
{
    size_t cursor = SIZE_MAX;
    for (nt_replica *replica; (replica = nt_pair_next_replica(pair, span, &cursor));) {
        if (nt_spans_prepare(&replica->valid) != NT_OK ||
            nt_spans_prepare(&replica->dirty) != NT_OK)
            return nt_failure();
    }
    cursor = SIZE_MAX;
    for (nt_replica *replica; (replica = nt_pair_next_replica(pair, span, &cursor));) {
        bool (*change)(nt_spans *, nt_span) = replica == writer ? nt_spans_add : nt_spans_remove;
        (void)change(&replica->valid, span);
        (void)change(&replica->dirty, span);
    }
    return NT_OK;
}
